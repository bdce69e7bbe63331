"""`y` becomes a `Target`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.sources import Given
from foldwise.data.target import Target, make_target
from foldwise.data.task import Predicts
from foldwise.errors import InputError


def read_target(
    given: Given, task: str | None, predicts: Predicts, positive: Any
) -> tuple[np.ndarray, Target]:
    """The rows that have a target, and their target."""
    known = ~np.any([pd.isna(column) for column in given.targets.values()], axis=0)
    columns = {name: column[known] for name, column in given.targets.items()}
    try:
        if (count := known.sum()) < 2:
            raise InputError(
                f"Only {count} of the {len(known):,} rows has a target. At least two are needed."
            )
        target = make_target(columns, task, predicts)
        if positive is not None:
            target = replace(target, positive=target.labels.tolist().index(positive))
        return np.flatnonzero(known), target
    except InputError as error:
        if not given.target_is_guessed:
            raise
        raise InputError(
            f"{error} The last column was taken for the target; name another as y (--target)."
        ) from None
