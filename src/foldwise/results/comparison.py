"""What `compare` returns."""

from collections.abc import Mapping
from functools import cached_property
from itertools import combinations
from typing import Any

import pandas as pd

from foldwise.checks import Finding
from foldwise.metrics.definition import Metric
from foldwise.metrics.resolution import can_score, choose_metrics
from foldwise.reporting import paper
from foldwise.reporting.comparison import document, methods, verdict
from foldwise.reporting.document import Document
from foldwise.reporting.terminal import Prose
from foldwise.reporting.text import with_any_text
from foldwise.results.evaluation import score_last_values
from foldwise.results.pairing import Entry
from foldwise.results.presentation import Presentable
from foldwise.results.tables import cached_table, plain_records, summary_table
from foldwise.stats import difference, estimate, holm


class Comparison(Presentable):
    """Results side by side, and the difference between each two."""

    def __init__(self, entries: Mapping[str, Entry], metric: Metric, tie: float | None) -> None:
        self.entries, self.metric = entries, metric
        estimates = {name: estimate(metric, entry.out_of_fold) for name, entry in entries.items()}
        first = next(iter(entries.values()))
        last_value = score_last_values([metric], first.out_of_fold, first.metadata.plan).values()
        last_values = {name: value for name in entries for value in last_value}
        self.summary = summary_table(estimates, last_values).rename_axis("result")
        """For each result, best first: `estimate`, `low`, `high` and `baseline` on the compared metric."""
        self.summary = self.summary.sort_values(
            "estimate", ascending=not metric.higher_is_better, kind="stable"
        )
        self.pairs = self._pairs(tie)
        """For each pair: the `difference` a − b with `low` and `high`; its `p_value`, Holm-adjusted; and the
        probabilities that a is `worse`, in a `tie` or `better`, where a tie is within ±`margin`."""

    def _pairs(self, tie: float | None) -> pd.DataFrame:
        rows = []
        for (a, first), (b, second) in combinations(self.entries.items(), 2):
            found = difference(self.metric, first.out_of_fold, second.out_of_fold, tie)
            rows.append({"a": a, "b": b, **vars(found)})
        pairs = pd.DataFrame(rows).rename(columns={"equal": "tie", "tie": "margin"})
        return pairs.assign(p_value=holm(pairs["p_value"].to_numpy()))

    @cached_property
    def findings(self) -> list[Finding]:
        """Those of all the results. One that not all of them share says whose it is."""
        owners: dict[Finding, list[str]] = {}
        for name, entry in self.entries.items():
            for finding in entry.findings:
                owners.setdefault(finding, []).append(name)
        return [
            finding
            if len(names) == len(self.entries)
            else Finding(finding.code, f"({', '.join(names)}) {finding.message}")
            for finding, names in owners.items()
        ]

    @cached_table
    @with_any_text
    def table(self) -> pd.DataFrame:
        """For a paper: "estimate (low to high)", with a row for each result and a column for each metric.

        The compared metric comes first, and then all that any result has. A dash marks one with no value.
        """
        metrics = {self.metric.name: self.metric}
        for entry in self.entries.values():
            target, oof = entry.metadata.plan.target, entry.out_of_fold
            if new := [each for each in entry.metrics if each.name not in metrics and can_score(each, oof)]:
                # A function is tried again, as the classes may have had another order in its own result.
                offers = {"has_confidence": oof.confidence is not None, "is_probability": oof.is_probability}
                metrics |= {
                    each.name: each for each in choose_metrics(new, target, weights=oof.weights, **offers)
                }
        oofs = [entry.out_of_fold for entry in self.entries.values()]
        cells = {
            name: [paper.cell(estimate(metric, oof) if can_score(metric, oof) else None) for oof in oofs]
            for name, metric in metrics.items()
        }
        return pd.DataFrame(cells, pd.Index(list(self.entries), name="result"))

    def to_markdown(self) -> str:
        """`table` as Markdown."""
        return Prose(paper.markdown(self.table))

    def to_latex(self) -> str:
        """`table` as a LaTeX tabular, which needs no packages."""
        return Prose(paper.latex(self.table))

    @property
    def verdict(self) -> str:
        """The answer, in one sentence."""
        return Prose(verdict(self))

    @property
    def methods(self) -> str:
        """A paragraph for a paper, written from what was run."""
        return Prose(methods(self))

    def to_dict(self) -> dict[str, Any]:
        """The headline facts, ready for JSON."""
        return {
            "metric": self.metric.name,
            "verdict": self.verdict,
            "summary": dict(zip(self.summary.index, plain_records(self.summary), strict=True)),
            "pairs": plain_records(self.pairs),
            "findings": [vars(finding) for finding in self.findings],
        }

    def document(self) -> Document:
        return document(self)
