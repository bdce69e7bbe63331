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
    from foldwise.cli.arguments import load_result
    from foldwise.reporting.text import printable
    from foldwise.storage.records import replacing

    result = load_result(run)
    if out is None:
        # Someone else's folder may hold links under these names, and nothing must be written through them.
        with replacing(out := run / "report.html") as partial:
            partial.unlink(missing_ok=True)
            result.report(partial)
    else:
        result.report(out)
    print(printable(out))
