"""The spread over splits and seeds, and the learning curve, in words, tables and pictures."""

from math import isnan
from typing import TYPE_CHECKING

import pandas as pd

from foldwise.checks.finding import listed
from foldwise.execution.run import RunMetadata
from foldwise.metrics.definition import Metric
from foldwise.reporting.comparison import SIGNIFICANT
from foldwise.reporting.document import Panel, forest_of
from foldwise.reporting.prose import spoken
from foldwise.reporting.text import interval_texts, number
from foldwise.stats import Difference, Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def spread_answer(table: pd.DataFrame, metric: Metric, is_clear: bool) -> str:
    name, spreads = spoken(metric.name), table["sd"]
    if "split" not in spreads:
        return (
            f"These splits are fixed; the seed moves {name} by a standard deviation of {spreads['seed']:.2g}."
        )
    figures = (
        f"standard deviations {spreads['split']:.2g} for the split and {spreads['seed']:.2g} for the seed"
    )
    if not is_clear:
        return f"Neither the split nor the seed clearly moves {name} more: {figures}."
    return f"The {spreads.idxmax()} moves {name} more than the {spreads.idxmin()} does: {figures}."


def spread_panel(table: pd.DataFrame, metric: Metric, whole: Estimate, metadata: RunMetadata) -> Panel:
    name, interval = spoken(metric.name), interval_texts(whole.estimate, whole.low, whole.high)[1]
    lines = [
        [f"another {varied}", *interval_texts(sd, low, high), f"{number(least)} to {number(most)}"]
        for varied, sd, low, high, least, most in table.itertuples()
    ]
    caption = "Both keep the same rows."
    if not isnan(whole.low):
        caption += (
            f" The 95% interval for {name}, {interval}, allows for other rows too, "
            "and no number of repeats removes that part."
        )
    if "split" in table.index:
        caption += " Another split also changes the batches, so its spread holds some of training's own."
    if metadata.model_info.shared_weights:
        caption += " The fits of a run share their first weights; to draw them for each, pass a function."
    draw = forest_of(
        table.rename(columns={"sd": "estimate"}), f"standard deviation of {name}", {"none": 0}, None
    )
    return Panel("spread", "Split and seed", ["", "sd", "95% interval", f"{name} seen"], lines, caption, draw)


def spread_method(table: pd.DataFrame, draws: int, metadata: RunMetadata) -> str:
    splits = f", and with {draws} random splits under one training seed" if "split" in table.index else ""
    return (
        f"We cross-validated {metadata.model_info.model} with {metadata.plan.description}, under {draws} "
        f"training seeds on one split{splits}. Their standard deviations have chi-squared intervals."
    )


def curve_answer(table: pd.DataFrame, metric: Metric, step: Difference) -> str:
    change, interval = interval_texts(step.difference, step.low, step.high)
    fewer, more = table["rows"].iloc[-2:]
    evidence = (
        f"going from {fewer:,} to {more:,} training rows changed {spoken(metric.name)} by {change} "
        + ("(no interval holds)" if isnan(step.low) else f"(95% interval {interval})")
    )
    if step.better < SIGNIFICANT / 2:  # The whole interval lies below a gain that matters.
        return f"Somewhat more data is unlikely to gain this recipe as much as {step.tie:.2g}: {evidence}."
    if step.p_value < SIGNIFICANT and (step.difference > 0) == metric.higher_is_better:
        return f"More data would probably help: {evidence}."
    return f"These data cannot tell whether more would help: {evidence}."


def curve_panel(table: pd.DataFrame, metric: Metric) -> Panel:
    name = spoken(metric.name)

    def draw() -> "Figure":
        from foldwise.reporting import plotting

        axes, rows = plotting.panel(), table["rows"]
        limits = plotting.padded(table[["estimate", "low", "high"]].to_numpy())
        low, high = table["low"].clip(*limits), table["high"].clip(*limits)
        axes.fill_between(rows, low, high, color=plotting.BLUE, alpha=0.12, linewidth=0)
        axes.plot(rows, table["estimate"], "o-", color=plotting.BLUE, markersize=5)
        axes.set(ylim=limits, xlim=(0, 1.05 * rows.max()))
        return plotting.finish(axes, "training rows", name)

    lines = [[f"{rows:,}", *interval_texts(*figures)] for rows, *figures in table.itertuples(index=False)]
    caption = (
        "Every size is tested on the same rows. Epochs and other settings are the same at every size, "
        "so a network also takes more steps on more rows."
    )
    return Panel(
        "curve", "Learning curve", ["training rows", name, "95% interval", "baseline"], lines, caption, draw
    )


def curve_method(table: pd.DataFrame, metadata: RunMetadata) -> str:
    plan = metadata.plan
    subsets = "nested random subsets" + ("" if plan.groups is None else " of whole groups")
    return (
        f"We cross-validated {metadata.model_info.model} with {plan.description}, training on "
        f"{listed(f'{share:.1%}' for share in table.index)} of each fit's training rows "
        f"({'the latest ones' if plan.time is not None else subsets}) and testing on the same rows. "
        "The two largest were compared with a t test on paired rows that allows for their use in training."
    )
