"""Every table and picture of a run, by name. Reports and `Result.plot` both draw on these."""

from collections.abc import Callable

from foldwise.errors import InputError, require_choice
from foldwise.runs.tables import with_any_text
from foldwise.views.exhibits import classes, confidence, overview, quantities, rows, training
from foldwise.views.exhibits.exhibit import Exhibit
from foldwise.views.scored import Scored

__all__ = ["MAKERS", "Exhibit", "exhibit"]

MAKERS: dict[str, Callable[[Scored], Exhibit | None]] = {
    "estimates": overview.estimates,
    "curves": training.loss_curves,
    "accuracy_curves": training.accuracy_curves,
    "folds": overview.folds,
    "split": overview.split,
    "confusion": classes.confusion,
    "classes": classes.classes,
    "roc": confidence.roc,
    "precision_recall": confidence.precision_recall,
    "calibration": confidence.calibration,
    "predicted": quantities.predicted,
    "residuals": quantities.residuals,
    "targets": quantities.targets,
    "groups": rows.groups,
    "mistakes": rows.mistakes,
}
"""Each gives None for a run that has nothing of its kind to show."""


@with_any_text
def exhibit(result: Scored, name: str) -> Exhibit:
    require_choice("name", name, MAKERS)
    if (found := MAKERS[name](result)) is None:
        others = ", ".join(other for other, make in MAKERS.items() if make(result))
        raise InputError(
            f"{name!r} does not apply to this run's task, model or splits. Choose from {others}."
        )
    return found
