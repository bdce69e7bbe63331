"""`foldwise evaluate`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from foldwise.api.provenance import command_line
from foldwise.cli import options as o
from foldwise.cli.printing import show


def evaluate(
    run: o.RunFolder,
    data: Annotated[Path, Argument(metavar="DATA", help="A table file, or a folder of images.")],
    target: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="The truth. May repeat. [default: as in the run]")
    ] = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Rows that depend on each other. [default: as in the run]")
    ] = None,
    group_pattern: o.GroupPattern = None,
    no_groups: Annotated[bool, Option("--no-groups", help="Score the rows as independent.")] = False,
    time: Annotated[
        str | None, Option(metavar="COLUMN", help="The rows' order. [default: as in the run]")
    ] = None,
    weight: Annotated[
        str | None, Option(metavar="COLUMN", help="How much each row counts. [default: as in the run]")
    ] = None,
    out: o.Out = None,
    json: o.Json = False,
    trust: o.Trust = False,
    header: o.Header = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
    sheet: o.Sheet = None,
    encoding: o.Encoding = None,
) -> None:
    """Score a run's models on outside data, with intervals for those weights.

    \b
    Examples:
      foldwise evaluate runs/churn test.csv
      foldwise evaluate runs/scans other_hospital.csv --group patient --out runs/external
    """
    options = dict(locals())
    from foldwise.cli import arguments
    from foldwise.results.folder import write_predictions

    result = arguments.load_result(run, trust)
    rows, groups = arguments.read_for(result, options)
    y = target[0] if target and len(target) == 1 else target or None
    found = result.evaluate(rows, y, groups=groups, time=time, sample_weight=weight)
    metadata = replace(found.run.metadata, command=shlex.join(command_line.get() or ()))
    found = replace(found, run=replace(found.run, metadata=metadata), metadata=metadata.without_model())
    write_predictions(found, folder := out or arguments.new_folder(str(data)))
    show(found, json, folder)
