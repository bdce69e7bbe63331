"""What a result says about scoring by group, and about the baseline of the last known value."""

import pandas as pd

from foldwise.execution.run import Metadata
from foldwise.reporting import prose, terminal
from foldwise.reporting.protocols import Evaluated
from foldwise.reporting.text import counted, interval_texts
from foldwise.splits import Plan


def scoring_account(plan: Plan, score_by: str) -> list[tuple[str, str]]:
    """The account's line on what is scored, unless that is the rows."""
    if score_by != "group" or plan.groups is None:
        return []
    against = "" if plan.target.task.is_discrete else ", against their mean target"
    period = "" if plan.time is None else " in each test period"
    groups = counted(int(plan.groups.max()) + 1, "group")
    return [("Scored", f"{groups}, each by its rows' predictions averaged{period}{against}")]


def notes(metadata: Metadata, summary: pd.DataFrame) -> list[str]:
    """Sentences that explain a summary of groups, or one with a `last_value`."""
    plan = metadata.plan
    sentences = [f"The scores are of {line}." for _, line in scoring_account(plan, metadata.score_by)]
    if "last_value" in summary:
        when = f"at least {plan.gap + 1:,} time steps earlier" if plan.gap else "before its own"
        whose = "" if plan.groups is None else ", from its own group where that has one"
        sentences.append(
            f"The last value is a second baseline: each {metadata.score_by} gets the target of the "
            f"latest time {when}{whose}."
        )
    return sentences


def small_print(result: Evaluated) -> str:
    return " ".join([prose.small_print(result), *notes(result.metadata, result.summary), *_unbeaten(result)])


def methods(result: Evaluated) -> str:
    sentences, summary = notes(result.metadata, result.summary), result.summary
    if "last_value" in summary and len(known := summary.dropna(subset="last_value")):
        scores = (f"{prose.spoken(name)} {interval_texts(*line)[-1]}" for name, *line in known.itertuples())
        sentences.append(f"It scored {', '.join(scores)}.")
    return " ".join([prose.methods(result), *sentences])


def summary_text(summary: pd.DataFrame) -> str:
    header = ["", "estimate", "95% interval", *(name.replace("_", " ") for name in summary.columns[3:])]
    return terminal.grid(
        header, ([str(name), *interval_texts(*line)] for name, *line in summary.itertuples())
    )


def _unbeaten(result: Evaluated) -> list[str]:
    """A warning if the headline's estimate is no better than the last value."""
    metric, line = result.metrics[0], result.summary.iloc[0]
    gain = (line["estimate"] - line.get("last_value", float("nan"))) * (1 if metric.higher_is_better else -1)
    return [f"The model does not beat it on {prose.spoken(metric.name)}."] if gain <= 0 else []
