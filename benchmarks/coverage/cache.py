"""Keeps what was trained, so that a change to the intervals can be judged without training again."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


def cached(folder: Path, name: str, compute: Callable[[], T]) -> T:
    path = folder / f"{name}.pickle"
    if not path.exists():
        unfinished = path.with_suffix(".partial")
        unfinished.write_bytes(pickle.dumps(compute()))
        unfinished.replace(path)
    return pickle.loads(path.read_bytes())
