"""The jobs of an array that are filling a run folder, and the fits that each has taken on.

A job lists its fits in `jobs/NAME.json` and holds `jobs/NAME.lock`. The operating system lets go of that lock
however the process ends, so a list without a held lock is a dead job's.
"""

import contextlib
import json
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

JOBS = "jobs"


def _lock(path: Path) -> Any:
    import filelock

    return filelock.FileLock(path.with_suffix(".lock"))


@contextlib.contextmanager
def in_turn(folder: Path) -> Iterator[None]:
    """Wait for the other jobs that are starting. Each needs the whole folder for a moment."""
    (folder / JOBS).mkdir(exist_ok=True)
    with _lock(folder / JOBS / "start"):
        yield


@contextlib.contextmanager
def reserve(folder: Path, fits: Collection[int]) -> Iterator[None]:
    """Keep other writers from these fits. The folder must be claimed on entering, but not afterwards."""
    listing = folder / JOBS / f"{uuid.uuid4().hex}.json"
    try:
        with _lock(listing):
            listing.write_text(json.dumps(list(fits)))
            yield
    finally:
        _remove(listing)


def reserved(folder: Path) -> set[int]:
    """The fits that live jobs have taken on. The folder must be claimed."""
    import filelock

    fits: set[int] = set()
    for listing in list((folder / JOBS).glob("*.json")):
        try:
            with _lock(listing).acquire(blocking=False):
                pass
            _remove(listing)
        except filelock.Timeout:
            with contextlib.suppress(FileNotFoundError):  # It has just ended.
                fits.update(json.loads(listing.read_text()))
    return fits


def _remove(listing: Path) -> None:
    for path in listing, listing.with_suffix(".lock"):
        with contextlib.suppress(OSError):
            path.unlink()
