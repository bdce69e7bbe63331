"""A search in words, tables and pictures."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import pandas as pd

from foldwise.reporting import prose, scoring
from foldwise.reporting.document import Document, Panel, forest_of
from foldwise.reporting.prose import spoken
from foldwise.reporting.protocols import Evaluated
from foldwise.reporting.text import counted, interval_header, interval_texts


class Chosen(Protocol):
    """How the winner was chosen, as `results.Selection` offers it."""

    @property
    def params(self) -> tuple[dict[str, Any], ...]: ...
    @property
    def errors(self) -> dict[int, str]: ...
    @property
    def best(self) -> int: ...
    @property
    def is_random(self) -> bool: ...
    @property
    def nested(self) -> bool: ...


def spelled(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return getattr(value, "__name__", None) or " ".join(str(value).split())


def named(params: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={spelled(value)}" for name, value in params.items()) or "the defaults"


def _remedy(choice: Chosen) -> str:
    if len(choice.params) == 1:
        return "nothing to choose"
    return "nested cross-validation" if choice.nested else "bootstrap bias correction"


def conclusion(winner: Evaluated, choice: Chosen) -> str:
    among = counted(len(choice.params), "candidate")
    return f"The best of {among} is {named(choice.params[choice.best])}. {prose.conclusion(winner)}"


def methods(winner: Evaluated, choice: Chosen, is_refitted: bool) -> str:
    names = dict.fromkeys(name for params in choice.params for name in params)
    varied = ", ".join(_tried(choice.params, name) for name in names)
    kind, among = "random" if choice.is_random else "grid", counted(len(choice.params), "candidate")
    refit = ", and was refitted on all rows" if is_refitted else ""
    parts = [
        f"Settings were chosen by a {kind} search over {among} on shared splits, varying {varied}.",
        f"{counted(len(choice.errors), 'candidate')} failed to train or had no score, and ranked last."
        if choice.errors
        else "",
        f"The best by {spoken(winner.metrics[0].name)} had {named(choice.params[choice.best])}{refit}.",
        _correction(choice, is_forward=winner.metadata.plan.time is not None),
        scoring.methods(winner),
    ]
    return " ".join(filter(None, parts))


def _correction(choice: Chosen, is_forward: bool) -> str:
    if len(choice.params) == 1:
        return ""
    if choice.nested:
        inner = "the last third of" if is_forward else "three inner folds within"
        return (
            "The estimates below are from nested cross-validation: each outer fold was predicted by the "
            f"candidate that did best on {inner} its training rows."
        )
    return (
        "The estimates below have bootstrap bias correction (Tsamardinos et al., 2018): the candidate that "
        "was best on each resample of the out-of-fold predictions was scored on the rows left out. Each "
        "interval is the winner's, moved by that correction and widened to the resamples' percentiles."
    )


def _tried(candidates: tuple[Mapping[str, Any], ...], name: str) -> str:
    values = [params[name] for params in candidates if name in params]
    distinct = dict.fromkeys(map(spelled, values))
    if len(distinct) > 6 and all(isinstance(value, int | float) for value in values):
        return f"{name} [{spelled(min(values))} to {spelled(max(values))}]"
    return f"{name} [{'; '.join(distinct)}]"


def document(winner: Evaluated, choice: Chosen, candidates: pd.DataFrame, methods: str) -> Document:
    metadata, count = winner.metadata, counted(len(choice.params), "candidate")
    account = [("Winner" if label == "Model" else label, line) for label, line in metadata.account]
    return Document(
        kind="search",
        subject=metadata.plan.target.name,
        conclusion=conclusion(winner, choice),
        findings=winner.findings,
        panels=[_estimates(winner, choice), _candidates(winner, candidates)],
        account=[*account, ("Search", f"{count}, each on these splits; {_remedy(choice)}")],
        methods=methods,
        commands=[metadata.command],
        versions=metadata.versions,
    )


def _estimates(winner: Evaluated, choice: Chosen) -> Panel:
    summary = winner.summary
    luck = "the luck" if choice.nested else "most of the luck"
    removed = f": {_remedy(choice)} has removed {luck} of picking the best" if len(choice.params) > 1 else ""
    caption = f"These are the scores to report{removed}."
    headline = summary[:1].set_axis(["the search"])
    return Panel(
        "estimates",
        "Scores",
        ["", "estimate", *interval_header(summary)],
        [[spoken(name), *interval_texts(*figures)] for name, *figures in summary.itertuples()],
        f"{caption} {scoring.small_print(winner)}",
        forest_of(headline, spoken(winner.metrics[0].name), {"baseline": headline["baseline"].iloc[0]}),
    )


def _candidates(winner: Evaluated, candidates: pd.DataFrame) -> Panel:
    metric = spoken(winner.metrics[0].name)
    table = candidates[["score", "low", "high"]].rename(columns={"score": "estimate"})
    table.index = pd.Index(
        [f"{rank}. {named(params)}" for rank, params in enumerate(candidates["params"], 1)]
    )
    lines = [
        [name, *(["failed", ""] if np.isnan(figures[0]) else interval_texts(*figures))]
        for name, *figures in table.itertuples()
    ]
    caption = "Each candidate's own score. The top ones are partly luck, so do not report them."
    fair = {"corrected score": winner.summary["estimate"].iloc[0]}
    return Panel(
        "candidates",
        "Candidates",
        ["", metric, "95% interval"],
        lines,
        caption,
        forest_of(table.dropna(), metric, fair, is_terse=True),
    )
