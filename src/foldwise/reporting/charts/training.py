"""How loss and accuracy moved over the epochs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from foldwise.engines.protocol import HISTORY
from foldwise.execution.trainer import Outcome
from foldwise.reporting import plotting
from foldwise.reporting.charts.chart import Chart
from foldwise.reporting.protocols import Evaluated
from foldwise.reporting.text import spaced

MOST_LINES, MOST_EPOCHS = 60, 150
BAND = (0.1, 0.9)
_SIDES = {"training": ("", plotting.BLUE), "validation": ("val_", plotting.ORANGE)}
_COLORS = {side: color for side, (_, color) in _SIDES.items()} | {"stopping": plotting.ORANGE}


def loss_curves(result: Evaluated) -> Chart | None:
    return _curves(result.outcomes, "loss")


def accuracy_curves(result: Evaluated) -> Chart | None:
    return _curves(result.outcomes, "accuracy") if result.out_of_fold.task.is_discrete else None


def _curves(outcomes: Sequence[Outcome], measure: str) -> Chart | None:
    if not outcomes:
        return None
    lengths = np.array([len(outcome.history) for outcome in outcomes])
    epochs = spaced(lengths.max(), MOST_EPOCHS)
    by_side = {side: _by_fit(outcomes, prefix + measure, epochs) for side, (prefix, _) in _SIDES.items()}
    by_side = {side: values for side, values in by_side.items() if np.isfinite(values).any()}
    stopping = _by_fit(outcomes, f"stop_{measure}", epochs)
    if "validation" not in by_side and np.isfinite(stopping).any():  # A user's own loop sees no test rows.
        by_side["stopping"] = stopping
    if not by_side:
        return None
    # The few fits that ran longest are not typical, so the mean ends when half have stopped.
    is_typical = (lengths[:, None] > epochs).mean(axis=0) >= 0.5
    columns = {"epoch": epochs[is_typical] + 1}
    for side, values in by_side.items():
        mean, low, high = _mean_and_band(values[:, is_typical])
        columns |= {side: mean, f"{side}_low": low, f"{side}_high": high}
    table, drawn = pd.DataFrame(columns), spaced(len(lengths), MOST_LINES)

    def draw() -> Figure:
        axes, marker = plotting.panel(), "o" if len(table) == 1 else ""
        for side, values in by_side.items():
            color = _COLORS[side]
            lines = [np.column_stack([epochs + 1, line])[np.isfinite(line)] for line in values[drawn]]
            alpha = float(np.clip(2.5 / len(lines), 0.1, 0.35))
            axes.add_collection(
                LineCollection(lines, colors=color, linewidths=0.6, alpha=alpha), autolim=False
            )
            band = columns[f"{side}_low"], columns[f"{side}_high"]
            axes.fill_between(columns["epoch"], *band, color=color, alpha=0.15, linewidth=0)
            axes.plot(columns["epoch"], columns[side], color=color, linewidth=1.8, marker=marker)
        axes.set(xlim=(0, epochs[-1] + 1.5), ylim=plotting.padded(table.iloc[:, 1:].to_numpy()))
        plotting.whole_numbers(axes.xaxis)
        plotting.legend(axes, [(side, _COLORS[side]) for side in by_side])
        return plotting.finish(axes, "epoch", measure)

    return Chart(f"{measure.capitalize()} by epoch", _caption(lengths, "validation" in by_side), table, draw)


def _by_fit(outcomes: Sequence[Outcome], column: str, epochs: np.ndarray) -> np.ndarray:
    """(fits, epochs), with NaN once a fit has stopped."""
    values = np.full((len(outcomes), len(epochs)), np.nan)
    for line, outcome in zip(values, outcomes, strict=True):
        reached = epochs[epochs < len(outcome.history)]
        line[: len(reached)] = outcome.history[reached, HISTORY.index(column)]
    return values


def _mean_and_band(values: np.ndarray) -> np.ndarray:
    summary, known = np.full((3, values.shape[1]), np.nan), np.isfinite(values).any(axis=0)
    summary[0, known] = np.nanmean(values[:, known], axis=0)
    summary[1:, known] = np.nanquantile(values[:, known], BAND, axis=0)
    return summary


def _caption(lengths: np.ndarray, has_validation: bool) -> str:
    sentences = []
    if len(lengths) > 1:
        which = "each fit" if len(lengths) <= MOST_LINES else f"{MOST_LINES} of the {len(lengths):,} fits"
        sentences.append(f"Thin lines are {which}, thick ones the mean, and bands the middle 80% of fits.")
    if lengths.min() < lengths.max():
        sentences.append("The mean ends when half have stopped.")
    if has_validation:
        sentences.append("Validation is the test fold, which is only watched.")
    return " ".join(sentences)
