"""`foldwise run`."""

from typing import Annotated, Any

from typer import Option

from foldwise.cli import options as o
from foldwise.cli.options import with_training_options
from foldwise.cli.printing import show
from foldwise.errors import InputError


@with_training_options
def run(
    refit: o.Refit = False,
    out: o.Out = None,
    only: Annotated[
        list[str] | None,
        Option(
            metavar="FIT",
            help="Train only this fit, or `refit`, into --out, as a job of an array. May repeat.",
        ),
    ] = None,
    json: o.Json = False,
    **options: Any,
) -> None:
    """Cross-validate a model on a data set.

    \b
    Examples:
      foldwise run digits --folds 6 --hidden 64,32 --epochs 30
      foldwise run customers.csv --target churn
      foldwise run visits.xlsx --target outcome --group patient
      foldwise run sales.parquet --target units --time day
      foldwise run photos/ --backbone facebook/dinov2-small
      foldwise run digits --model network.py:build --epochs 20
      foldwise run big.parquet --out runs/big --only $SLURM_ARRAY_TASK_ID
    """
    from foldwise.api.cross_validation import cross_validate
    from foldwise.cli import arguments
    from foldwise.cli.models import make_model

    if only and out is None:
        raise InputError("--only needs --out, the folder that all the jobs fill.")
    fits = [int(fit) if fit.isdecimal() else fit for each in only or () for fit in each.split(",")]
    folder, model = out or arguments.new_folder(options["data"]), make_model(options)
    with arguments.for_library(options) as given:
        result = cross_validate(model, **given, refit=refit, out=folder, only=fits or None)
    show(result, json, None if only else folder)
