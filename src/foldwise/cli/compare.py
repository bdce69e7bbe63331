"""`foldwise compare`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from foldwise.cli import options as o
from foldwise.cli.printing import show
from foldwise.errors import InputError


def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN RUN...", help="Folders of finished runs or searches.")],
    metric: Annotated[
        str | None, Option(metavar="NAME", help="What to compare on. [default: the first run's headline]")
    ] = None,
    tie: Annotated[
        float | None,
        Option(metavar="X", help="The largest difference that does not matter. [default: 0.01, or 1%]"),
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
    """
    import foldwise
    from foldwise.api.compare import default_names

    if len(runs) < 2:
        raise InputError("There is nothing to compare one run with. Name two or more folders.")
    results = {
        name: foldwise.load(run, trust=trust) for name, run in zip(default_names(runs), runs, strict=True)
    }
    comparison = foldwise.compare(results, metric, tie)
    show(comparison, json, report=out)
