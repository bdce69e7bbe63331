"""`foldwise compare`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from foldwise.cli import options as o
from foldwise.cli.printing import show
from foldwise.errors import InputError, require_choice


def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN RUN...", help="Folders of finished runs or searches.")],
    metric: Annotated[
        str | None, Option(metavar="NAME", help="What to compare on. [default: the first run's headline]")
    ] = None,
    tie: Annotated[
        float | None,
        Option(metavar="X", help="The largest difference that does not matter. [default: 0.01, or 1%]"),
    ] = None,
    table: Annotated[
        str | None,
        Option(metavar="FORMAT", help="Print only a table of every run and metric: markdown, latex or csv."),
    ] = None,
    out: o.ReportFile = None,
    trust: o.Trust = False,
    json: o.Json = False,
) -> None:
    """Say which of several runs on the same folds is better.

    \b
    Examples:
      foldwise compare runs/network runs/linear
      foldwise compare runs/* --metric roc_auc --out comparison.html
      foldwise compare runs/* --table latex > scores.tex
    """
    import foldwise
    from foldwise.api.compare import default_names
    from foldwise.reporting.csv import write_csv
    from foldwise.reporting.text import printable

    if len(runs) < 2:
        raise InputError("There is nothing to compare one run with. Name two or more folders.")
    if table is not None:
        require_choice("--table", table, ("markdown", "latex", "csv"))
        if json:
            raise InputError("--table and --json each print only their own. Leave one of them out.")
    results = {
        name: foldwise.load(run, trust=trust) for name, run in zip(default_names(runs), runs, strict=True)
    }
    comparison = foldwise.compare(results, metric, tie)
    if table is None:
        show(comparison, json)
    elif table == "csv":
        write_csv(
            comparison.table.rename(index=printable, columns=printable).reset_index(), sys.stdout.buffer
        )
    else:
        print(comparison.to_latex() if table == "latex" else comparison.to_markdown())
    if out is not None:
        comparison.report(out)
