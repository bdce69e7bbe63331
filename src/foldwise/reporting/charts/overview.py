"""The estimates, the fits' scores and the split."""

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from foldwise.reporting import plotting
from foldwise.reporting.charts.chart import Chart
from foldwise.reporting.forest import forest
from foldwise.reporting.prose import spoken
from foldwise.reporting.protocols import Evaluated
from foldwise.reporting.text import interval_texts, spaced
from foldwise.splits import Plan, Split

MOST_DOTS = 200
FEWEST_FITS_FOR_OUTLIERS = 5
FEWEST_ROWS_FOR_OUTLIERS = 5
MOST_FITS_PICTURED, MOST_ROWS_PICTURED = 30, 150
_TRAINING = "#cfdcec"
_UNITS = "#5f6b7a", "#c9ced6"


def estimates(result: Evaluated) -> Chart:
    """The metrics' intervals, on a scale that runs from the baseline to a perfect score."""
    summary = result.summary.rename(index=spoken)
    best = np.array([metric.range[metric.higher_is_better] for metric in result.metrics])
    room = best - summary["baseline"].to_numpy()
    fits = np.isfinite(room) & (room != 0)
    caption = "Bars are the training recipe's 95% intervals."

    def draw() -> Figure:
        if not fits[0]:
            baseline = summary["baseline"].iloc[0]
            return forest(
                summary[:1], summary.index[0], {"baseline": baseline} if np.isfinite(baseline) else {}
            )
        shown = summary[fits]
        texts = ["{}  ({})".format(*interval_texts(*line[:3])) for line in shown.to_numpy()]
        gained = shown.sub(shown["baseline"], axis=0).div(room[fits], axis=0)
        return forest(
            gained, "share of the way from baseline to perfect", {"baseline": 0, "perfect": 1}, texts
        )

    return Chart("Against the baseline", caption, result.summary.reset_index(), draw)


def folds(result: Evaluated) -> Chart | None:
    scored = [name for name, found in result.estimates.items() if np.isfinite(found.scores).sum() > 1]
    if not scored:
        return None
    name, found, sizes = spoken(scored[0]), result.estimates[scored[0]], result.out_of_fold.fit_sizes
    scores = found.scores
    # The quartiles of a few fits can lie close by luck, so a score inside the interval is never marked.
    is_outlier = _outliers(scores, sizes) & ((scores < found.low) | (scores > found.high))
    table = result.scores.assign(outlier=is_outlier)
    as_dots = len(scores) <= MOST_DOTS

    def draw_dots() -> Figure:
        axes, places = plotting.panel(), np.arange(len(scores))
        limits = plotting.padded(scores, found.low, found.high)
        axes.axhspan(*np.clip([found.low, found.high], *limits), color=plotting.BLUE, alpha=0.1, linewidth=0)
        axes.axhline(found.estimate, color=plotting.BLUE, linewidth=1)
        for chosen, color, marker in (~is_outlier, plotting.BLUE, "o"), (is_outlier, plotting.ORANGE, "D"):
            axes.plot(places[chosen], scores[chosen], marker, color=color, markersize=5, markeredgewidth=0)
        axes.set(ylim=limits, xlim=(-0.5 - len(scores) / 50, len(scores) * 1.02 - 0.5))
        plotting.whole_numbers(axes.xaxis)
        return plotting.finish(axes, "fit", name)

    def draw_histogram() -> Figure:
        axes, defined = plotting.panel(), scores[np.isfinite(scores)]
        axes.stairs(*np.histogram(defined, 40, plotting.padded(defined)), fill=True, color=_TRAINING)
        axes.axvline(found.estimate, color=plotting.BLUE, linewidth=1)
        marked = np.unique(scores[is_outlier])
        marked = marked[spaced(len(marked), MOST_DOTS)]
        axes.plot(marked, np.zeros(len(marked)), "D", color=plotting.ORANGE, markersize=4, clip_on=False)
        return plotting.finish(axes, name, "fits")

    caption = "The line is the estimate" + (", and the band is the recipe's interval." if as_dots else ".")
    if is_outlier.any():
        marked = table[is_outlier]
        names = [f"repeat {r}, fold {f}" for r, f in zip(marked["repeat"], marked["fold"], strict=True)]
        which = "; ".join(names) if len(names) <= 4 else f"{len(names):,} fits"
        caption += f" Diamonds are outliers, outside both the interval and Tukey's fences: {which}."
    return Chart("Score of each fit", caption, table, draw_dots if as_dots else draw_histogram)


def _outliers(scores: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Which scores lie outside Tukey's fences. None of tiny folds, which take too few values."""
    defined = scores[np.isfinite(scores)]
    if len(defined) < FEWEST_FITS_FOR_OUTLIERS or np.median(sizes) < FEWEST_ROWS_FOR_OUTLIERS:
        return np.zeros(len(scores), bool)
    lower, upper = np.quantile(defined, [0.25, 0.75])
    reach = 1.5 * (upper - lower) or np.inf
    return (scores < lower - reach) | (scores > upper + reach)


def split(result: Evaluated) -> Chart:
    plan, oof = result.metadata.plan, result.out_of_fold
    table = pd.DataFrame(
        {name: result.scores[name] for name in ("repeat", "fold")}
        | {"training_rows": oof.train_sizes, "test_rows": oof.fit_sizes}
    )
    # The first repeat is thinned out if it is too long, and later ones are added while there is room.
    first_repeat = int((oof.repeats == 0).sum())
    fits = spaced(max(first_repeat, min(len(plan), MOST_FITS_PICTURED)), MOST_FITS_PICTURED)
    order, ordering = _order(plan)
    units = plan.clusters if plan.is_blocked else plan.groups if plan.time is None else None

    def draw() -> Figure:
        shown = _shown_rows(plan, fits, order)
        roles = np.array([_roles(plan, plan.splits[index])[shown] for index in fits])
        colors = np.array([to_rgb(color) for color in ("white", _TRAINING, plotting.ORANGE)])
        axes = plotting.panel(min(plotting.HEIGHT, 1.1 + 0.34 * len(fits)))
        axes.imshow(colors[roles], interpolation="none", aspect="auto")
        axes.hlines(
            np.arange(len(fits) + 1) - 0.5,
            -0.5,
            roles.shape[1] - 0.5,
            "white",
            linewidth=min(3, 30 / len(fits)),
        )
        if units is not None:
            changes = np.r_[0, np.diff(units[shown]) != 0].cumsum()
            strip = np.array([to_rgb(color) for color in _UNITS])[changes % 2][None]
            extent = -0.5, len(shown) - 0.5, -0.5 - 0.03 * len(fits), -0.5 - 0.1 * len(fits)
            axes.imshow(strip, interpolation="none", aspect="auto", extent=extent)
            axes.set_ylim(len(fits) - 0.5, extent[3])
        ticks = spaced(len(fits), 6 if len(fits) <= 6 else 4)
        axes.set_yticks(ticks, fits[ticks].astype(str))
        axes.set_xticks([-0.5, roles.shape[1] - 0.5], ["first", "last"])
        axes.spines[:].set_visible(False)
        plotting.legend(axes, [("training", _TRAINING), ("test", plotting.ORANGE)], "s")
        return plotting.finish(axes, f"rows, {ordering}", "fit")

    caption = f"{plan.description[0].upper()}{plan.description[1:]}."
    if units is not None:
        caption += f" The top strip changes shade with each {'block' if plan.is_blocked else 'group'}."
    if plan.gap and (plan.is_blocked or plan.time is not None):
        caption += " Rows in white are not used by that fit."
    if len(fits) < len(plan):
        caption += f" {len(fits)} of the {len(plan):,} fits are drawn."
    if len(order) > MOST_ROWS_PICTURED:
        caption += " The rows are an even sample."
    return Chart("The split", caption, table, draw)


def _order(plan: Plan) -> tuple[np.ndarray, str]:
    if plan.time is not None:
        return np.argsort(plan.time, kind="stable"), "in time order"
    if plan.order is not None:
        return np.argsort(plan.order, kind="stable"), "in their order"
    if plan.groups is not None:
        return np.argsort(plan.groups, kind="stable"), "by group"
    if plan.clusters is not None:
        return np.argsort(plan.clusters, kind="stable"), "related ones side by side"
    return np.arange(len(plan.target.values)), "as given"


def _shown_rows(plan: Plan, fits: np.ndarray, order: np.ndarray) -> np.ndarray:
    """An even sample of the rows, in that order."""
    is_shown = np.zeros(len(order), bool)
    is_shown[order[spaced(len(order), MOST_ROWS_PICTURED)]] = True
    is_shown[[plan.splits[index].test[0] for index in fits]] = True  # Or a fold of one row would seem empty.
    return order[is_shown[order]]


def _roles(plan: Plan, split: Split) -> np.ndarray:
    """For each row: 0 if unused, 1 if training, 2 if tested."""
    roles = np.zeros(len(plan.target.values), np.uint8)
    roles[plan.train_rows(split)], roles[split.test] = 1, 2
    return roles
