"""Text from the command line becomes the library's arguments."""

import contextlib
import os
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.api.loading import load
from foldwise.data.images.backbone import Backbone
from foldwise.data.images.loader import read_path
from foldwise.data.raw import Part, column_named
from foldwise.data.reader import read_file
from foldwise.data.tables import Table
from foldwise.errors import InputError, missing_extra
from foldwise.results.outside import values_of
from foldwise.results.result import Result

Parsed = Mapping[str, Any]
"""A command's options by name."""
FILE_OPTIONS = ("header", "decimal", "day_first", "sheet", "encoding")


def load_digits() -> tuple[np.ndarray, np.ndarray]:
    """scikit-learn's 1,797 handwritten digits, as rows of 64 values from 0 to 1."""
    from sklearn import datasets

    X, y = datasets.load_digits(return_X_y=True)
    return (X / 16).astype(np.float32), y


@contextlib.contextmanager
def for_library(options: Parsed) -> Iterator[dict[str, Any]]:
    """The shared options, other than the model, while any cluster is connected."""
    settings = training_arguments(options)
    with cluster(options["cluster"]) as client:
        yield settings | data_arguments(options) | {"executor": client}


def data_arguments(options: Parsed) -> dict[str, Any]:
    """X, y and whatever else comes from the data's columns."""
    groups = groups_argument(options)
    ungrouped = {"groups": False} if options["no_groups"] else {}
    if options["data"] == "digits" and not Path("digits").exists():
        refuse_given(
            options,
            ("target", "drop", "keep", "group", "time", "weight", *FILE_OPTIONS),
            "the digits",
        )
        X, y = load_digits()
        return {"X": X.reshape(-1, 8, 8) if options.get("model") == "cnn" else X, "y": y} | ungrouped
    group, dropped = options["group"], options["drop"] or ()
    table = read_path(
        Path(options["data"]), **file_format(options), text_columns=[*dropped, *filter(None, [group])]
    )
    if dropped:
        table = replace(
            table, frame=table.frame.drop(columns=[column_named(name, table.frame) for name in dropped])
        )
    targets = options["target"]
    return {
        "X": table,
        "y": (targets[0] if len(targets) == 1 else tuple(targets)) if targets else None,
        "groups": groups,
        "time": options["time"],
        "sample_weight": options["weight"],
        "keep": options["keep"] or (),
    } | ungrouped


def file_format(options: Parsed) -> dict[str, Any]:
    """The arguments that say how to read a table file."""
    return {name: options[name] for name in FILE_OPTIONS}


def groups_argument(options: Parsed) -> Any:
    """`groups`: a column's name, a `Part` of one, False or None."""
    if options["group_pattern"] and not options["group"]:
        raise InputError("--group-pattern needs --group, the column that it applies to.")
    if options.get("no_groups") and options["group"]:
        raise InputError("--no-groups and --group contradict each other. Leave one of them out.")
    if options.get("no_groups"):
        return False
    return Part(options["group"], options["group_pattern"]) if options["group_pattern"] else options["group"]


def load_result(folder: Path, trust: bool = False) -> Result:
    """A stored run or search."""
    if not isinstance(found := load(folder, trust=trust), Result):
        raise InputError(f"{folder} holds only folds. Name the folder of a run or search.")
    return found


def read_for(result: Result, options: Parsed) -> tuple[Table, Any]:
    """DATA as a run's models take it, and the values of --group."""
    result.require_models()
    groups, data = groups_argument(options), options["data"]
    rows = read_file(result.run.metadata.reader, data, file_format(options))
    if groups:  # Read again as text, so that 007 and 7 stay two groups.
        groups = values_of(groups, read_path(data, **file_format(options), text_columns=[options["group"]]))
    return rows, groups


def split_arguments(options: Parsed) -> dict[str, Any]:
    """The arguments of `split` other than the data and the folder."""
    return {name: options[name] for name in ("repeats", "gap", "task", "positive", "seed", "image_size")} | {
        "cv": _number_or_name(options["folds"]) if options["folds_from"] is None else _earlier(options),
        "backbone": options["backbone"] and Backbone(options["backbone"], str(_cache_folder() / "features")),
    }


def training_arguments(options: Parsed) -> dict[str, Any]:
    """The arguments of `cross_validate` other than the model, the data and the folder."""
    same = {name: options[name] for name in ("epochs", "batch_size", "patience", "pretrained", "device")}
    return (
        split_arguments(options)
        | same
        | {
            "class_weight": "balanced" if options["balance"] else None,
            "metrics": options["metric"] or None,
            "score_by": options["score_by"],
            "threshold": _number_or_name(options["threshold"]),
            "n_jobs": options["jobs"],
        }
    )


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "foldwise")


@contextlib.contextmanager
def cluster(address: str | None) -> Iterator[Any]:
    """A Dask client for the scheduler at this address; None without one."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ModuleNotFoundError as error:
        raise missing_extra(error) from error
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        yield client


def _earlier(options: Parsed) -> Any:
    refuse_given(options, ("folds", "repeats"), "--folds-from")
    return load(options["folds_from"])


def _number_or_name(text: str | None) -> Any:
    try:
        return text and (int(text) if text.isdecimal() else float(text))
    except ValueError:
        return text


def refuse_given(options: Parsed, names: Any, subject: str) -> None:
    for name in names:
        if options[name] not in (None, (), []):
            raise InputError(f"--{name.replace('_', '-')} does not apply to {subject}.")


def new_folder(name: str) -> Path:
    """A name under runs/ that differs even between commands which start in the same second."""
    stem = Path(name).absolute().name.split(".")[0] or "run"
    return Path("runs", f"{stem}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}")
