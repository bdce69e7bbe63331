"""`foldwise split`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from foldwise.cli import options as o
from foldwise.cli.printing import show


def split(
    data: o.Data,
    out: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Where to store the folds. [default: a new folder under runs/]"),
    ] = None,
    json: o.Json = False,
    target: o.Target = None,
    drop: o.Drop = None,
    keep: o.Keep = None,
    task: o.Task = None,
    positive: o.Positive = None,
    weight: o.Weight = None,
    folds: o.Folds = None,
    folds_from: o.FoldsFrom = None,
    repeats: o.Repeats = None,
    group: o.Group = None,
    group_pattern: o.GroupPattern = None,
    no_groups: o.NoGroups = False,
    time: o.Time = None,
    gap: o.Gap = 0,
    backbone: o.Backbone = None,
    image_size: o.ImageSize = None,
    header: o.Header = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
    seed: o.Seed = 0,
) -> None:
    """Store the folds that `run` would use, for training elsewhere.

    FOLDER/folds.csv has a line for each row that each fit uses: fit, repeat, fold, row (from 0), and role
    (train or test). `score` and `run` take the folder as --folds-from.

    \b
    Examples:
      foldwise split visits.csv --target outcome --group patient --out folds
      foldwise split sales.parquet --target units --time day --folds 5 --out folds
    """
    options = dict(locals())
    from foldwise.api.split import make_folds
    from foldwise.cli import arguments

    folder = out or arguments.new_folder(data)
    given = arguments.split_arguments(options) | arguments.data_arguments(options) | {"out": folder}
    show(make_folds(given.pop("X"), given.pop("y"), given), json, folder)
