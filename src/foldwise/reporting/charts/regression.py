"""Regression: predicted against true, residuals, and the scores of each target."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from foldwise.execution.run import Metadata
from foldwise.metrics.builtin import BUILT_IN
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.reporting import plotting
from foldwise.reporting.charts.chart import Chart
from foldwise.reporting.charts.dots import dot_plot
from foldwise.reporting.protocols import Evaluated
from foldwise.reporting.text import shortened, spaced
from foldwise.stats import score

MOST_POINTS, MOST_TARGETS, ALWAYS_DRAWN = 1_200, 4, 10


def predicted(result: Evaluated) -> Chart | None:
    hint = "Perfect predictions lie on the dashed line."
    return _scatter(result, "Predicted against true", hint, "true", "predicted")


def residuals(result: Evaluated) -> Chart | None:
    hint = "A residual is true minus predicted. A bend or a funnel is a pattern that the model missed."
    return _scatter(result, "Residuals", hint, "predicted", "residual")


def _scatter(result: Evaluated, title: str, caption: str, across: str, up: str) -> Chart | None:
    oof = result.out_of_fold
    if oof.task.is_discrete:
        return None
    names = oof.labels[:MOST_TARGETS]
    samples = [_sample(oof, output, result.metadata) for output in range(len(names))]
    if len(samples[0]) < len(oof.rows):
        caption += f" An even sample of the {len(oof.rows):,} predictions is drawn, with the largest errors."
    if len(names) < len(oof.labels):
        caption += f" These are the first {len(names)} of {len(oof.labels):,} targets."

    def draw() -> Figure:
        for axes, name, points in zip(plotting.panels(len(names)), names, samples, strict=True):
            alpha = float(np.clip(200 / len(points), 0.3, 0.8))
            axes.plot(points[across], points[up], "o", color=plotting.BLUE, ms=3.5, mew=0, alpha=alpha)
            if up == "residual":
                axes.axhline(0, **plotting.GUIDE)
            else:
                limits = plotting.padded(points[across], points[up])
                axes.plot(limits, limits, **plotting.GUIDE)
                axes.set(xlim=limits, ylim=limits)
            sheet = plotting.finish(axes, f"{across} {shortened(name, 40)}", up)
        return sheet

    return Chart(title, caption, pd.concat(samples, ignore_index=True), draw)


def _sample(oof: OutOfFold, output: int, metadata: Metadata) -> pd.DataFrame:
    true, guess = oof.actual[:, output], oof.predicted[:, output]
    largest = np.argsort(np.abs(true - guess))[-ALWAYS_DRAWN:]
    shown = np.union1d(spaced(len(true), MOST_POINTS), largest)
    table = pd.DataFrame(
        {
            metadata.score_by: metadata.names_of(oof.rows[shown]),
            "true": true[shown],
            "predicted": guess[shown],
        }
    )
    if len(oof.labels) > 1:
        table.insert(0, "target", oof.labels[output])
    return table.assign(residual=table["true"] - table["predicted"])


def targets(result: Evaluated) -> Chart | None:
    oof = result.out_of_fold
    if oof.task.is_discrete or len(oof.labels) == 1:
        return None
    alone = [
        replace(
            oof,
            truth=oof.truth[:, [output]],
            predicted=oof.predicted[:, [output]],
            labels=oof.labels[[output]],
        )
        for output in range(len(oof.labels))
    ]
    scores = {name: [score(BUILT_IN[name], part) for part in alone] for name in oof.task.default_metrics}
    table = pd.DataFrame({"target": oof.labels} | scores).sort_values("r2", ignore_index=True)
    caption = "Weakest first. The headline scores are the means of these."
    return Chart(
        "Scores of each target",
        caption,
        table,
        lambda: dot_plot(table, ["r2"], "R²"),
        "table",
        is_ranked=True,
    )
