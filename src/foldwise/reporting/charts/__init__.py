"""Every chart of an evaluation, by name. Reports and `Result.plot` both draw on these."""

from collections.abc import Callable
from dataclasses import replace

from foldwise.errors import InputError, require_choice
from foldwise.reporting.charts import classes, confidence, overview, regression, rows, training
from foldwise.reporting.charts.chart import Chart
from foldwise.reporting.protocols import Evaluated
from foldwise.reporting.text import with_any_text

__all__ = ["CHARTS", "Chart", "chart"]


def _estimates(result: Evaluated) -> Chart:
    chart = overview.estimates(result)
    is_fixed = result.metadata.is_test_set
    return (
        replace(chart, caption=chart.caption.replace("training recipe's", "tested weights'"))
        if is_fixed
        else chart
    )


def _split(result: Evaluated) -> Chart | None:
    """The split, with its sizes named for what is scored."""
    if result.metadata.is_test_set:
        return None
    chart, unit = overview.split(result), result.metadata.score_by
    return replace(chart, table=chart.table.rename(columns=lambda name: name.replace("_rows", f"_{unit}s")))


CHARTS: dict[str, Callable[[Evaluated], Chart | None]] = {
    "estimates": _estimates,
    "curves": training.loss_curves,
    "accuracy_curves": training.accuracy_curves,
    "folds": overview.folds,
    "thresholds": confidence.thresholds,
    "split": _split,
    "confusion": classes.confusion,
    "classes": classes.classes,
    "roc": confidence.roc,
    "precision_recall": confidence.precision_recall,
    "calibration": confidence.calibration,
    "predicted": regression.predicted,
    "residuals": regression.residuals,
    "targets": regression.targets,
    "groups": rows.groups,
    "mistakes": rows.mistakes,
}
"""Each gives None for a run that has nothing of its kind to show."""


@with_any_text
def chart(result: Evaluated, name: str) -> Chart:
    require_choice("name", name, CHARTS)
    if (found := CHARTS[name](result)) is None:
        others = ", ".join(other for other, make in CHARTS.items() if make(result))
        raise InputError(
            f"{name!r} does not apply to this run's task, model or splits. Choose from {others}."
        )
    return found
