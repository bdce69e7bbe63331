"""What a result says about scoring by group, the last known value, and models that foldwise did not train."""

from collections.abc import Sequence

import pandas as pd

from foldwise.execution.run import Metadata, RunMetadata
from foldwise.reporting import prose, terminal
from foldwise.reporting.protocols import Evaluated
from foldwise.reporting.text import counted, interval_texts
from foldwise.splits import Plan

TEST_SET_MEANING = (
    "Intervals are for the weights that were tested, not for their training recipe: they cover their "
    "expected score on new rows like these. The baseline is a constant: the commonest class or the average."
)


def scoring_account(plan: Plan, score_by: str) -> list[tuple[str, str]]:
    """The account's line on what is scored, unless that is the rows."""
    if score_by != "group" or plan.groups is None:
        return []
    against = "" if plan.target.task.is_discrete else ", against their mean target"
    period = "" if plan.time is None else " in each test period"
    groups = counted(int(plan.groups.max()) + 1, "group")
    return [("Scored", f"{groups}, each by its rows' predictions averaged{period}{against}")]


def outside_account(
    plan: Plan, notes: Sequence[str], model: str | None = None, score_by: str = "row", seed: int | None = None
) -> tuple[tuple[str, str], ...]:
    """The account of rows that foldwise trains no model on."""
    groups = "" if plan.groups is None else f" in {counted(int(plan.groups.max()) + 1, 'group')}"
    fits = f", {counted(len(plan), 'fit')}" if len(plan) > 1 or plan.train_size(plan.splits[0]) else ""
    return (
        ("Data", " ".join([f"{counted(len(plan.target.values), 'row')}{groups}.", *notes])),
        ("Target", f"{plan.target.name}: {plan.target.describe()}"),
        ("Splits", plan.description + fits + ("" if seed is None else f", seed {seed}")),
        *([("Model", model)] if model else []),
        *scoring_account(plan, score_by),
    )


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
    meaning = prose.small_print(result)
    if result.metadata.is_test_set:
        meaning = meaning.replace(prose.INTERVAL_MEANING, TEST_SET_MEANING)
    return " ".join([meaning, *notes(result.metadata, result.summary), *_unbeaten(result)])


def methods(result: Evaluated) -> str:
    sentences, summary = notes(result.metadata, result.summary), result.summary
    if "last_value" in summary and len(known := summary.dropna(subset="last_value")):
        scores = (f"{prose.spoken(name)} {interval_texts(*line)[-1]}" for name, *line in known.itertuples())
        sentences.append(f"It scored {', '.join(scores)}.")
    is_own = isinstance(result.metadata, RunMetadata)
    return " ".join([prose.methods(result) if is_own else _outside_methods(result), *sentences])


def _outside_methods(result: Evaluated) -> str:
    """Of training that foldwise did not see, it claims only what the given splits show."""
    metadata, plan = result.metadata, result.metadata.plan
    account = dict(metadata.account)
    sentences = [
        f"The data were {account['Data']}",
        f"The target was {plan.target.name}, and the task {plan.target.describe()}.",
        *(["Rows were weighted in the scores."] if metadata.weights is not None else []),
    ]
    if metadata.is_test_set:
        units = "stretches of time" if plan.time is not None else "rows" if plan.groups is None else "groups"
        sentences += [
            f"They were one test set for a model that was {account['Model']}.",
            "The 95% intervals describe the expected score of those weights, not of their training recipe.",
            f"They rest on the sampling variance over test {units}.",
        ]
    else:
        sentences.append(
            f"The models were trained elsewhere, on {plan.description} ({counted(len(plan), 'fit')})."
        )
        if plan.groups is not None and plan.time is None:
            sentences.append("No group was on both sides of a split.")
        sentences += prose.interval_sentences(result)
    return " ".join([*sentences, *prose.outcome_sentences(result)])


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
