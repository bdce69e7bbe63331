"""A comparison in words, tables and pictures."""

from collections.abc import Mapping
from itertools import islice
from math import isnan
from typing import Any, Protocol

import pandas as pd

from foldwise.checks import Finding
from foldwise.checks.finding import listed
from foldwise.metrics.definition import Metric
from foldwise.reporting import scoring
from foldwise.reporting.document import Document, Panel, forest_of
from foldwise.reporting.prose import INTERVAL_MEANING, spoken, variance_in_words
from foldwise.reporting.text import counted, interval_header, interval_texts
from foldwise.stats import why_no_interval

SIGNIFICANT = 0.05
SURE_OF_TIE = 0.95


class Compared(Protocol):
    entries: Mapping[str, Any]
    metric: Metric
    summary: pd.DataFrame
    pairs: pd.DataFrame

    @property
    def findings(self) -> list[Finding]: ...


def verdict(comparison: Compared) -> str:
    """How the result with the best score stands to each of the others."""
    metric, leader, pairs = spoken(comparison.metric.name), comparison.summary.index[0], comparison.pairs
    if len(pairs) == 1:
        return _verdict_on_two(next(pairs.itertuples()), leader, metric)
    rivals: dict[str, list[str]] = {"better": [], "equal": [], "open": []}
    for pair in pairs.itertuples():
        if leader in (pair.a, pair.b):
            rivals[_standing(pair)].append(str(pair.b if pair.a == leader else pair.a))
    claims = [
        f"{claim} {listed(rivals[standing])}"
        for standing, claim in (("better", "better than"), ("equal", "practically equal to"))
        if rivals[standing]
    ]
    sentence = f"{leader} has the best {metric}" + (f": it is {' and '.join(claims)}" if claims else "")
    return sentence + (
        f", but these data cannot tell it from {listed(rivals['open'])}." if rivals["open"] else "."
    )


def _standing(pair: Any) -> str:
    return "equal" if pair.tie >= SURE_OF_TIE else "better" if pair.p_value < SIGNIFICANT else "open"


def _verdict_on_two(pair: Any, leader: str, metric: str) -> str:
    other, sign = (pair.b, 1) if pair.a == leader else (pair.a, -1)
    gap, interval = interval_texts(sign * pair.difference, *sorted([sign * pair.low, sign * pair.high]))
    evidence = f"the difference is {gap} (95% interval {interval}, {_p(pair.p_value)})"
    if isnan(pair.low):
        evidence = f"the difference is {gap}, and no interval holds for it"
    return {
        "better": f"{leader} is better than {other} on {metric}: {evidence}.",
        "equal": f"{leader} and {other} are practically equal on {metric} (±{pair.margin:.2g}): {evidence}.",
        "open": f"These data cannot tell {leader} and {other} apart on {metric}: {evidence}.",
    }[_standing(pair)]


def _p(value: float) -> str:
    return "-" if isnan(value) else "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def _chance(value: float) -> str:
    return "-" if isnan(value) else "<1%" if value < 0.01 else ">99%" if value > 0.99 else f"{value:.0%}"


def _notes(comparison: Compared) -> list[str]:
    entries = comparison.entries
    notes = [f"For {name}, {note}." for name, entry in entries.items() for note in entry.notes]
    lacking = filter(None, (why_no_interval(entry.out_of_fold) for entry in entries.values()))
    return [*notes, *islice(lacking, 1)]


def _margin(pairs: pd.DataFrame) -> str:
    return f"±{pairs['margin'].iloc[0]:.2g}" if pairs["margin"].nunique() == 1 else "1% of the better score"


def methods(comparison: Compared) -> str:
    entries = comparison.entries
    metadata = next(iter(entries.values())).metadata
    plan = metadata.plan
    sentences = [
        f"We compared {len(entries)} training recipes on {counted(len(metadata.positions), 'row')}, "
        f"with {plan.description} ({counted(len(plan), 'fit')} each, on the same splits).",
        f"The target was {plan.target.name}, and the task {plan.target.describe()}.",
        *(f"The recipe “{name}” was {entry.recipe}." for name, entry in entries.items()),
        *scoring.notes(metadata, comparison.summary),
        *_notes(comparison),
        *_tests(comparison),
        verdict(comparison),
    ]
    return " ".join([*sentences, f"The analysis used foldwise {metadata.versions['foldwise']}."])


def _tests(comparison: Compared) -> list[str]:
    """How the differences were tested. A pair without an interval was not."""
    pairs, oof = comparison.pairs, next(iter(comparison.entries.values())).out_of_fold
    if not (tested := int(pairs["p_value"].count())):
        return []
    return [
        f"Differences in {spoken(comparison.metric.name)} were given a two-sided paired t test, with "
        f"{variance_in_words(oof)}.",
        *([f"P-values were adjusted for {tested} pairs (Holm, 1979); intervals were not."] * (tested > 1)),
        f"A difference within {_margin(pairs)} counted as a practical tie.",
    ]


def document(comparison: Compared) -> Document:
    setups = [entry.metadata for entry in comparison.entries.values()]
    plan = setups[0].plan
    return Document(
        kind="comparison",
        subject=plan.target.name,
        conclusion=verdict(comparison),
        findings=comparison.findings,
        panels=[_scores(comparison), _differences(comparison), _chances(comparison.pairs)],
        account=[
            ("Target", f"{plan.target.name}: {plan.target.describe()}"),
            ("Splits", f"{plan.description}, {counted(len(plan), 'fit')} each"),
            *(("Recipe", f"{name}: {entry.recipe}") for name, entry in comparison.entries.items()),
        ],
        methods=methods(comparison),
        commands=[metadata.command for metadata in setups],
        versions={name: version for metadata in setups for name, version in metadata.versions.items()},
    )


def _scores(comparison: Compared) -> Panel:
    summary, metric = comparison.summary, spoken(comparison.metric.name)
    return Panel(
        "estimates",
        "Scores",
        ["", metric, *interval_header(summary)],
        [[name, *interval_texts(*figures)] for name, *figures in summary.itertuples()],
        " ".join(
            [
                INTERVAL_MEANING,
                *scoring.notes(next(iter(comparison.entries.values())).metadata, summary),
                *_notes(comparison),
            ]
        ),
        forest_of(summary, metric, {"baseline": summary["baseline"].iloc[0]}),
    )


def _differences(comparison: Compared) -> Panel:
    pairs, metric = comparison.pairs, comparison.metric
    table = pairs.set_axis(pairs["a"] + " − " + pairs["b"]).rename(columns={"difference": "estimate"})
    lines = [
        [name, *interval_texts(estimate, low, high), _p(p_value).removeprefix("p = ").removeprefix("p ")]
        for name, estimate, low, high, p_value in table[["estimate", "low", "high", "p_value"]].itertuples()
    ]
    caption = (
        "The same rows test both sides, so a difference can be clear where the scores' intervals overlap."
    )
    if not metric.higher_is_better:
        caption += f" Lower {spoken(metric.name)} is better."
    if (tested := pairs["p_value"].count()) > 1:
        caption += f" P-values allow for all {tested} pairs (Holm); each interval is for its pair alone."
    draw = forest_of(table, f"difference in {spoken(metric.name)}", {"no difference": 0}, highlight=None)
    return Panel("differences", "Differences", ["", "difference", "95% interval", "p"], lines, caption, draw)


def _chances(pairs: pd.DataFrame) -> Panel:
    lines = [
        [f"{a} against {b}", *map(_chance, chances)]
        for a, b, *chances in pairs[["a", "b", "worse", "tie", "better"]].itertuples(index=False)
    ]
    caption = f"The probability of each case. A tie is a difference within {_margin(pairs)}."
    return Panel("chances", "Does it matter?", ["", "worse", "tie", "better"], lines, caption)
