"""`foldwise report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from foldwise.cli import options as o


def report(
    run: o.RunFolder,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Where to write. [default: RUN/report.html]")
    ] = None,
) -> None:
    """Write a run's or search's report again, without training.

    \b
    Examples:
      foldwise report runs/churn
      foldwise report runs/churn --out churn.html
    """
    from foldwise import load
    from foldwise.views.text import printable

    print(printable(load(run).report(out or run / "report.html")))
