"""`load`: a stored run or search."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from foldwise.errors import InputError
from foldwise.results.persistence import RESULT, SELECTION, _result, candidate_folder
from foldwise.results.result import Result
from foldwise.results.search import Search, Selection
from foldwise.storage.folder import read_manifest
from foldwise.storage.records import Record
from foldwise.storage.run_folder import RunFolder


def load(folder: str | PathLike[str], *, trust: bool = False) -> Result | Search:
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
    if read_manifest(path)["kind"] == "search":
        return _load_search(path, trust)
    stored = RunFolder.opened(path, trust)
    if not (stored.path / RESULT).exists():
        command = stored.read_run().metadata.command
        raise InputError(
            f"The run in {folder} is trained but not scored. Repeat this on the same folder: {command}"
        )
    record = Record.read(stored.path / RESULT, trust)
    return _result(stored.read_run(record["refit"]), record)


def _load_search(path: Path, trust: bool) -> Search:
    if not (path / SELECTION).exists():
        raise InputError(
            f"The search in {path} is unfinished. To go on, repeat the call or command that began it."
        )
    selection = Selection(**Record.read(path / SELECTION)["selection"])
    record = Record.read(path / RESULT, trust)
    run = RunFolder.opened(candidate_folder(path, "outer", selection.best), trust).read_run()
    if record["refit"]:
        refit = RunFolder.opened(candidate_folder(path, "refit", selection.best), trust).read_fit(0)
        run = replace(run, refit=refit.model)
    return Search(_result(run, record), selection)
