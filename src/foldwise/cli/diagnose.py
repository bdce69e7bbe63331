"""`foldwise learning-curve` and `foldwise variability`."""

from typing import Annotated, Any

from typer import Option

from foldwise.cli import options as o
from foldwise.cli.options import with_training_options
from foldwise.cli.printing import show

Shares = Annotated[
    list[float] | None,
    Option(metavar="X", help="A part of the training rows. May repeat. [default: 0.125, 0.25, 0.5 and 1]"),
]
Draws = Annotated[int, Option(metavar="N", help="How many splits, and how many seeds.")]


@with_training_options
def learning_curve(
    share: Shares = None, out: o.ReportFile = None, json: o.Json = False, **options: Any
) -> None:
    """Say whether more data would help.

    \b
    Examples:
      foldwise learning-curve customers.csv --target churn
      foldwise learning-curve digits --share 0.5 --share 1 --out curve.html
    """
    show(_diagnose("learning_curve", options, {"shares": share} if share else {}), json, report=out)


@with_training_options
def variability(draws: Draws = 10, out: o.ReportFile = None, json: o.Json = False, **options: Any) -> None:
    """Say how far the score moves with the split and with the seed.

    \b
    Examples:
      foldwise variability customers.csv --target churn
      foldwise variability digits --folds 6 --draws 20 --out spread.html
    """
    show(
        _diagnose("variability", options, {"draws": draws, "repeats": options["repeats"] or 1}),
        json,
        report=out,
    )


def _diagnose(function: str, options: dict[str, Any], own: dict[str, Any]) -> Any:
    import foldwise
    from foldwise.cli.arguments import for_library
    from foldwise.cli.models import make_model

    model = make_model(options)
    with for_library(options) as given:
        return getattr(foldwise, function)(model, **given | own)
