"""What the probabilities or decision values are worth: ROC, precision-recall and calibration."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from foldwise.metrics.arrays import divide
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.reporting import plotting
from foldwise.reporting.charts.chart import Chart
from foldwise.reporting.charts.classes import class_scores
from foldwise.reporting.protocols import Evaluated
from foldwise.reporting.text import shortened, spaced

MOST_CURVES, MOST_THRESHOLDS, BINS = 12, 150, 10


def roc(result: Evaluated) -> Chart | None:
    return _tradeoff(result.out_of_fold, "ROC curve", "false_positive_rate", "recall")


def precision_recall(result: Evaluated) -> Chart | None:
    return _tradeoff(result.out_of_fold, "Precision and recall", "recall", "precision")


def _tradeoff(oof: OutOfFold, title: str, across: str, up: str) -> Chart | None:
    if oof.confidence is None:
        return None
    codes = [oof.positive] if oof.is_binary else class_scores(oof).index[:MOST_CURVES]
    curves = {code: curve for code in codes if (curve := _curve(oof, code))}
    if not curves:
        return None
    points = {
        name: np.concatenate([curve[name] for curve in curves.values()]) for name in ("threshold", across, up)
    }
    sizes = [len(curve["threshold"]) for curve in curves.values()]
    table = pd.DataFrame({"class": oof.labels[list(curves)].repeat(sizes)} | points)

    def draw() -> Figure:
        axes, lines = (
            _unit_square(),
            [np.column_stack([curve[across], curve[up]]) for curve in curves.values()],
        )
        named = list(zip(oof.labels[list(curves)], plotting.COLORS, strict=False))
        if up == "recall":
            _chance(axes, 0, 1)
        elif oof.is_binary:
            _chance(axes, *[curves[oof.positive]["precision"][-1]] * 2)
        axes.add_collection(
            LineCollection(lines[len(named) :], colors=plotting.FAINT, linewidths=0.8), autolim=False
        )
        for line, (_, color) in zip(lines, named, strict=False):
            axes.plot(*line.T, color=color, linewidth=1.6)
        plotting.legend(axes, named)
        return plotting.finish(axes, across.replace("_", " "), up)

    return Chart(title, _caption(oof, len(curves), has_chance=up == "recall" or oof.is_binary), table, draw)


def _curve(oof: OutOfFold, code: int) -> dict[str, np.ndarray]:
    """Exact points for one class against the rest, from the strictest threshold down. Empty if undefined."""
    assert oof.confidence is not None
    scores = np.ascontiguousarray(oof.confidence[:, code])
    is_positive = oof.actual[:, code] == 1 if not oof.task.is_exclusive else oof.actual == code
    # Quantiles of each side keep the steps short along both axes, however rare the class.
    sides = [np.sort(scores[side]) for side in (is_positive, ~is_positive)]
    strictest = sides[1][-MOST_THRESHOLDS:]
    thresholds = np.unique(
        np.concatenate([strictest, *(side[spaced(len(side), MOST_THRESHOLDS)] for side in sides)])
    )
    bins = np.searchsorted(thresholds, scores, side="right") - 1
    hits, false_alarms = (
        np.bincount(bins[side], oof.prediction_weights[side], len(thresholds))[::-1].cumsum()
        for side in (is_positive, ~is_positive)
    )
    if not (hits[-1] and false_alarms[-1]):
        return {}
    precision = divide(hits, hits + false_alarms, np.nan)
    return {
        "threshold": np.append(np.inf, thresholds[::-1]),
        "recall": np.append(0, hits / hits[-1]),
        "false_positive_rate": np.append(0, false_alarms / false_alarms[-1]),
        "precision": np.append(precision[0], precision),
    }


def _caption(oof: OutOfFold, drawn: int, has_chance: bool) -> str:
    kind = "classes" if oof.task.is_exclusive else "labels"
    if oof.is_binary:
        which = f"For the class {shortened(oof.labels[oof.positive], 40)}"
    else:
        which = "One line for each of the " + (f"{drawn} weakest {kind}" if drawn < len(oof.labels) else kind)
        which += ", with the weakest named" * (drawn > len(plotting.COLORS))
    return f"{which}, from all test predictions together." + " The dashed line is chance." * has_chance


def thresholds(result: Evaluated) -> Chart | None:
    """Each fit's threshold, unless they are all one value."""
    found = [each.prediction.threshold for each in result.outcomes]
    values = np.array([each.values for each in found if each])
    if not len(values) or (len(values) > 1 and not np.ptp(values)):
        return None
    oof, fits = result.out_of_fold, np.arange(len(values))
    names = oof.labels[[oof.positive]] if oof.is_binary else oof.labels
    table = pd.DataFrame(
        {
            "fit": fits.repeat(len(names)),
            oof.task.output: np.tile(names, len(fits)),
            "threshold": values.ravel(),
        }
    )

    def draw() -> Figure:
        axes, shown = plotting.panel(), spaced(len(fits), MOST_THRESHOLDS)
        series = list(zip((shortened(name, 12) for name in names), plotting.COLORS, strict=False))
        for column, (_, color) in zip(values.T, series, strict=False):
            axes.plot(shown, column[shown], "o", color=color, markersize=5, markeredgewidth=0, clip_on=False)
        axes.set(ylim=(0, 1), xlim=(-0.5, len(fits) - 0.5))
        plotting.whole_numbers(axes.xaxis)
        plotting.legend(axes, series, "o")
        return plotting.finish(axes, "fit", "threshold")

    caption = "The probability that counts as positive. No fit's test rows had a part in choosing it."
    if len(names) > len(plotting.COLORS):
        caption += f" The first {len(plotting.COLORS)} labels are drawn."
    return Chart("Threshold of each fit", caption, table, draw)


def calibration(result: Evaluated) -> Chart | None:
    oof = result.out_of_fold
    if oof.confidence is None or not oof.is_probability:
        return None
    weights = oof.prediction_weights
    if oof.is_binary:
        stated, happened = oof.confidence[:, oof.positive], oof.actual == oof.positive
        of = shortened(oof.labels[oof.positive], 24)
    elif oof.is_multiclass:
        stated, of = oof.confidence.max(axis=1), "the likeliest class"
        happened = oof.confidence.argmax(axis=1) == oof.actual
    else:
        stated, happened, of = oof.confidence.ravel(), oof.actual.ravel(), "a label"
        weights = weights.repeat(len(oof.labels))
    bins = (stated * BINS).astype(np.intp).clip(0, BINS - 1)
    totals = np.bincount(bins, weights)
    table = pd.DataFrame(
        {
            "probability": divide(np.bincount(bins, weights * stated), totals),
            "observed": divide(np.bincount(bins, weights * happened), totals),
            "predictions": np.bincount(bins),
        }
    )[totals > 0].reset_index(drop=True)

    def draw() -> Figure:
        axes, share = _unit_square(), table["predictions"] / table["predictions"].max()
        _chance(axes, 0, 1)
        axes.plot(table["probability"], table["observed"], color=plotting.BLUE, linewidth=1, alpha=0.5)
        axes.scatter(
            table["probability"],
            table["observed"],
            12 + 110 * share,
            plotting.BLUE,
            linewidths=0,
            clip_on=False,
        )
        return plotting.finish(axes, f"predicted probability of {of}", "how often it was true")

    caption = "On the dashed line, probabilities mean what they say. Larger dots hold more predictions."
    return Chart("Calibration", caption, table, draw)


def _unit_square() -> Axes:
    axes = plotting.panel()
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_ticks([0, 0.5, 1], ["0", "0.5", "1"])
    return axes


def _chance(axes: Axes, start: float, end: float) -> None:
    axes.plot([0, 1], [start, end], **plotting.GUIDE)
