"""A way in which rows depend on each other, so that shuffled folds would flatter a model."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Kind = Literal["subjects", "order", "near-copies", "interpolated"]


@dataclass(frozen=True, eq=False)
class Dependence:
    """What was found, with the evidence."""

    kind: Kind
    codes: np.ndarray
    """Each row's subject, rank in the order, first near-copy, or whether it is interpolated."""
    shuffled: float
    """The probe's skill where it may use related rows, from 0 for chance to 1."""
    apart: float
    """Its skill where it may not."""
    column: Any = None
    """Where the subjects or the order came from. None stands for the paths of images, or the file's order."""
    part: str = ""
    """An example, if subjects are named by only a part of each value."""
    names: np.ndarray | None = None
    """Of the subjects."""
    gap: int = 0
    """How many ranks apart rows still depend on each other."""
    in_index: bool = False
    """Whether `column` names a level of the data frame's index instead."""
    overlaps: bool = False
    """Whether neighbours in the order are windows that share values."""
