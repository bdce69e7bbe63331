"""Which classes are mistaken for which, and how well each is predicted."""

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from foldwise.metrics.arrays import divide
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.reporting import plotting
from foldwise.reporting.charts.chart import Chart
from foldwise.reporting.charts.dots import dot_plot
from foldwise.reporting.protocols import Evaluated
from foldwise.reporting.text import shortened, spaced

MOST_CLASSES_IN_FULL, MOST_CELLS_ACROSS = 12, 200
_SHADES = LinearSegmentedColormap.from_list("shades", ["white", plotting.BLUE])


def confusion(result: Evaluated) -> Chart | None:
    oof = result.out_of_fold
    if not oof.task.is_exclusive:
        return None
    count, repeats = len(oof.labels), len(oof.repeat_bounds) - 1
    caption = "Rows are the true classes and columns the predicted ones."
    if result.metadata.score_by == "group":
        caption += " Each group counts once."
    if repeats > 1:
        caption += f" Counts are summed over {repeats} repeats."
    if oof.weights is not None:
        caption += f" {result.metadata.score_by.title()}s count by their weights."
    cells = _cells(oof, min(count, MOST_CELLS_ACROSS))

    def draw() -> Figure:
        return _draw_matrix(cells, oof.labels)

    if count <= MOST_CLASSES_IN_FULL:
        table = pd.DataFrame(cells, pd.Index(oof.labels, name="true"), pd.Index(oof.labels, name="predicted"))
        return Chart("Confusion matrix", caption, table, draw, "matrix")
    if count > MOST_CELLS_ACROSS:
        caption += " Neighbouring classes share a cell."
    caption += " Shades are shares of a row. The table lists the commonest confusions."
    return Chart("Confusion matrix", caption, _confusions(oof), draw, is_ranked=True)


def _cells(oof: OutOfFold, side: int) -> np.ndarray:
    down, across = (codes.astype(np.int64) * side // len(oof.labels) for codes in (oof.actual, oof.predicted))
    return np.bincount(down * side + across, _weights(oof), side**2).reshape(side, side)


def _weights(oof: OutOfFold) -> np.ndarray | None:
    """The predictions' weights, or None so that counts stay whole."""
    return None if oof.weights is None else oof.prediction_weights


def _confusions(oof: OutOfFold) -> pd.DataFrame:
    pairs, which = np.unique(oof.actual * len(oof.labels) + oof.predicted, return_inverse=True)
    true, predicted = np.divmod(pairs, len(oof.labels))
    table = pd.DataFrame(
        {
            "true": oof.labels[true],
            "predicted": oof.labels[predicted],
            "count": np.bincount(which, _weights(oof)),
        }
    )
    return table[true != predicted].sort_values("count", ascending=False, kind="stable", ignore_index=True)


def _draw_matrix(cells: np.ndarray, labels: np.ndarray) -> Figure:
    shares, in_full = divide(cells, cells.sum(axis=1, keepdims=True)), len(labels) <= MOST_CLASSES_IN_FULL
    ticks = spaced(len(cells), MOST_CLASSES_IN_FULL if in_full else 4)
    first_in_cell = np.ceil(ticks * len(labels) / len(cells)).astype(int)
    names = [shortened(name, 12) for name in labels[first_in_cell]]
    longest = max(map(len, names))
    margin, is_crowded = 0.45 + 0.09 * longest, longest * len(names) > 30
    bottom = margin if is_crowded else 0.5
    axes = plotting.panel(plotting.WIDTH - margin + bottom, left=margin, top=0.16, bottom=bottom)
    axes.imshow(np.sqrt(shares), _SHADES, vmin=0, vmax=1, interpolation="none", aspect="auto")
    axes.set_yticks(ticks, names)
    axes.set_xticks(ticks, names, rotation=90 * is_crowded)
    if in_full:
        for row, column in np.argwhere(cells):
            color = "white" if shares[row, column] > 0.6 else plotting.INK
            axes.text(column, row, f"{cells[row, column]:.6g}", ha="center", va="center", color=color, size=8)
    return plotting.finish(axes, "predicted", "true", bottom)


def class_scores(oof: OutOfFold) -> pd.DataFrame:
    """Each class's precision, recall and F1, weakest first and indexed by code. NaN where undefined."""
    weights, count = oof.prediction_weights, len(oof.labels)
    if not oof.task.is_exclusive:
        rows = oof.truth.sum(axis=0)
        hits, actual, chosen = (
            weights @ flags for flags in (oof.actual * oof.predicted, oof.actual, oof.predicted)
        )
    else:
        rows = np.bincount(oof.truth, minlength=count)
        hits = np.bincount(oof.actual, weights * (oof.actual == oof.predicted), count)
        actual, chosen = (np.bincount(codes, weights, count) for codes in (oof.actual, oof.predicted))
    return pd.DataFrame(
        {
            oof.task.output: oof.labels,
            "rows": rows,
            "precision": divide(hits, chosen, np.nan),
            "recall": divide(hits, actual, np.nan),
            "f1": divide(2 * hits, actual + chosen, np.nan),
        }
    ).sort_values("f1", kind="stable")


def classes(result: Evaluated) -> Chart | None:
    oof = result.out_of_fold
    if not oof.task.is_discrete:
        return None
    table = class_scores(oof)
    if result.metadata.score_by == "group":
        counts = oof.task.as_columns(oof.truth[np.unique(oof.rows)], len(oof.labels)).sum(axis=0)
        table = table.assign(rows=counts[table.index]).rename(columns={"rows": "groups"})
    table = table.reset_index(drop=True)
    return Chart(
        f"Scores of each {table.columns[0]}",
        "Weakest first, from all test predictions together.",
        table,
        lambda: dot_plot(table, ["precision", "recall"], "score"),
        "table",
        is_ranked=True,
    )
