"""`foldwise report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

RunFolder = Annotated[Path, Argument(metavar="RUN", help="The folder of a finished run.")]


def report(
    run: RunFolder,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Where to write. [default: RUN/report.html]")
    ] = None,
) -> None:
    """Write a run's report again, without training.

    \b
    Examples:
      foldwise report runs/churn
      foldwise report runs/churn --out churn.html
    """
    from foldwise import load
    from foldwise.views.text import printable

    print(printable(load(run).report(out or run / "report.html")))
