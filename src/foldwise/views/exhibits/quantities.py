"""Regression: predicted against true, residuals, and the scores of each target."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from foldwise.stats import OutOfFold, score
from foldwise.stats.built_in import BUILT_IN, DEFAULTS
from foldwise.views import canvas
from foldwise.views.exhibits.dots import dot_plot
from foldwise.views.exhibits.exhibit import Exhibit
from foldwise.views.scored import Scored
from foldwise.views.text import shortened, spaced

MOST_POINTS, MOST_TARGETS, ALWAYS_DRAWN = 1_200, 4, 10


def predicted(result: Scored) -> Exhibit | None:
    hint = "Perfect predictions lie on the dashed line."
    return _scatter(result, "Predicted against true", hint, "true", "predicted")


def residuals(result: Scored) -> Exhibit | None:
    hint = "A residual is true minus predicted. A bend or a funnel is a pattern that the model missed."
    return _scatter(result, "Residuals", hint, "predicted", "residual")


def _scatter(result: Scored, title: str, caption: str, across: str, up: str) -> Exhibit | None:
    oof = result.run.out_of_fold
    if oof.task != "regression":
        return None
    names = oof.labels[:MOST_TARGETS]
    samples = [_sample(oof, output, result.run.setup.positions) for output in range(len(names))]
    if len(samples[0]) < len(oof.rows):
        caption += f" An even sample of the {len(oof.rows):,} predictions is drawn, with the largest errors."
    if len(names) < len(oof.labels):
        caption += f" These are the first {len(names)} of {len(oof.labels):,} targets."

    def draw() -> Figure:
        for axes, name, points in zip(canvas.panels(len(names)), names, samples, strict=True):
            alpha = float(np.clip(200 / len(points), 0.3, 0.8))
            axes.plot(points[across], points[up], "o", color=canvas.BLUE, ms=3.5, mew=0, alpha=alpha)
            if up == "residual":
                axes.axhline(0, **canvas.GUIDE)
            else:
                limits = canvas.padded(points[across], points[up])
                axes.plot(limits, limits, **canvas.GUIDE)
                axes.set(xlim=limits, ylim=limits)
            sheet = canvas.finish(axes, f"{across} {shortened(name, 40)}", up)
        return sheet

    return Exhibit(title, caption, pd.concat(samples, ignore_index=True), draw)


def _sample(oof: OutOfFold, output: int, positions: np.ndarray) -> pd.DataFrame:
    true, guess = oof.actual[:, output], oof.predicted[:, output]
    largest = np.argsort(np.abs(true - guess))[-ALWAYS_DRAWN:]
    shown = np.union1d(spaced(len(true), MOST_POINTS), largest)
    table = pd.DataFrame({"row": positions[oof.rows[shown]], "true": true[shown], "predicted": guess[shown]})
    if len(oof.labels) > 1:
        table.insert(0, "target", oof.labels[output])
    return table.assign(residual=table["true"] - table["predicted"])


def targets(result: Scored) -> Exhibit | None:
    oof = result.run.out_of_fold
    if oof.task != "regression" or len(oof.labels) == 1:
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
    scores = {name: [score(BUILT_IN[name], part) for part in alone] for name in DEFAULTS["regression"]}
    table = pd.DataFrame({"target": oof.labels} | scores).sort_values("r2", ignore_index=True)
    caption = "Weakest first. The headline scores are the means of these."
    return Exhibit(
        "Scores of each target",
        caption,
        table,
        lambda: dot_plot(table, ["r2"], "R²"),
        "table",
        is_ranked=True,
    )
