"""`load`: a stored run or search."""

from os import PathLike
from pathlib import Path
from typing import Any

from foldwise.errors import InputError
from foldwise.results.folder import read_folds, read_result, read_search
from foldwise.results.result import Result
from foldwise.storage.folder import read_manifest


def load(folder: str | PathLike[str], *, trust: bool = False) -> Result | Any:
    """What `cross_validate`, `search`, `from_predictions` or `split` returned, given this folder as `out`.

    Args:
        folder: A finished run, search or split.
        trust: Whether pickles in the folder may be loaded, which can run any code. Only predicting with a
            framework's model or a transformer, and scoring a custom metric anew, need them.

    Raises:
        InputError: If the folder is not a run, or is unfinished or damaged.
    """
    if not isinstance(trust, bool):
        raise InputError(f"trust must be True or False, not {trust!r}.")
    path = Path(folder).expanduser().absolute()
    return {"search": read_search, "split": read_folds}.get(read_manifest(path)["kind"], read_result)(
        path, trust
    )
