"""`foldwise score`."""

import sys
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from foldwise.cli import options as o
from foldwise.cli.printing import show
from foldwise.errors import InputError


def score(
    file: Annotated[Path, Argument(metavar="FILE", help="A table with a line for each prediction.")],
    target: Annotated[list[str], Option(metavar="COLUMN", help="The truth. May repeat, or hold a *.")],
    prediction: Annotated[
        list[str],
        Option(metavar="COLUMN", help="Labels, values or probabilities. May repeat, or hold a *."),
    ],
    fold: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="The fold that tested the row; -1 if it only trained. [default: one test set]",
        ),
    ] = None,
    repeat: Annotated[str | None, Option(metavar="COLUMN", help="The repeat. It needs --row.")] = None,
    row: Annotated[
        str | None, Option(metavar="COLUMN", help="Which row of the data the line is for.")
    ] = None,
    folds_from: Annotated[
        Path | None, Option(metavar="FOLDER", help="The folds that were used: what split stored, or a run.")
    ] = None,
    group: o.Group = None,
    group_pattern: o.GroupPattern = None,
    time: Annotated[str | None, Option(metavar="COLUMN", help="The fits were trained on the past.")] = None,
    gap: o.Gap = 0,
    weight: o.Weight = None,
    task: o.Task = None,
    label: Annotated[
        list[str] | None, Option(metavar="CLASS", help="The class of each --prediction column, in turn.")
    ] = None,
    positive: o.Positive = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A target whose odd values, such as -999, are real.")
    ] = None,
    metric: o.Metric = None,
    score_by: o.ScoreBy = "row",
    threshold: Annotated[
        float | None, Option(metavar="P", help="The probability that counts as positive.")
    ] = None,
    out: o.Out = None,
    json: o.Json = False,
    header: o.Header = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
) -> None:
    """Score predictions that were made elsewhere, and store them as a run.

    \b
    Examples:
      foldwise score oof.csv --target ill --prediction p --fold fold --group patient
      foldwise score oof.csv --target kind --prediction 'proba_*' --row row --folds-from folds
      foldwise score test.csv --target price --prediction guess
    """
    options = dict(locals())
    from foldwise import from_predictions, load, read_table
    from foldwise.cli import arguments
    from foldwise.data.raw import column_named
    from foldwise.data.tables.names import folded
    from foldwise.reporting.terminal import paragraph
    from foldwise.results.outside import values_of

    groups = arguments.groups_argument(options)
    table = read_table(file, **arguments.file_format(options), text_columns=[group] if group else [])
    for note in table.notes:
        print(paragraph(note), file=sys.stderr)
    frame = table.frame

    def named(patterns: list[str]) -> list[Any]:
        matches = (
            [name for name in frame if "*" in each and fnmatchcase(folded(name), folded(each))]
            for each in patterns
        )
        found = (names or [column_named(each, frame)] for each, names in zip(patterns, matches, strict=True))
        return list(dict.fromkeys(name for names in found for name in names))

    targets, predictions = named(target), named(prediction)
    if shared := [name for name in targets if name in predictions]:
        raise InputError(f"{shared[0]!r} is both a --target and a --prediction. Name different columns.")
    for name, value in ("fold", fold or folds_from), ("repeat", repeat):
        if value is None and name in frame and frame[name].nunique() > 1:
            raise InputError(
                f"The file has a column {name!r}, without which the intervals would be wrong. "
                f"Pass --{name} {name}, or rename the column if it means something else."
            )
    truth = frame[targets]
    if len(targets) > 1 and all(name.startswith("y_true_") for name in targets):  # As a run writes them.
        truth = truth.rename(columns=lambda name: name.removeprefix("y_true_"))
    folder = out or arguments.new_folder(str(file))
    columns = {
        "fold": fold,
        "repeat": repeat,
        "row": row,
        "groups": groups,
        "time": time,
        "sample_weight": weight,
    }
    result = from_predictions(
        truth if len(targets) > 1 else frame[targets[0]],
        frame[predictions],
        **{argument: values_of(name, table) for argument, name in columns.items()},
        cv=folds_from and load(folds_from),
        gap=gap,
        task=task,
        labels=label or None,
        positive=positive,
        keep=keep or (),
        metrics=metric or None,
        score_by=score_by,
        threshold=threshold,
        out=folder,
    )
    show(result, json, folder)
