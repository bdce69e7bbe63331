"""`load`: a stored run or search."""

from os import PathLike
from pathlib import Path

from foldwise.errors import InputError
from foldwise.results.folder import read_result, read_search
from foldwise.results.result import Result
from foldwise.storage.folder import read_manifest


def load(folder: str | PathLike[str], *, trust: bool = False) -> Result:
    """What `cross_validate(..., out=folder)` or `search(..., out=folder)` returned.

    Args:
        folder: A finished run or search.
        trust: Whether pickles in the folder may be loaded, which can run any code. Only predicting with a
            framework's model or a transformer, and scoring a custom metric anew, need them.

    Raises:
        InputError: If the folder is not a run, or is unfinished or damaged.
    """
    if not isinstance(trust, bool):
        raise InputError(f"trust must be True or False, not {trust!r}.")
    path = Path(folder).expanduser().absolute()
    return (read_search if read_manifest(path)["kind"] == "search" else read_result)(path, trust)
