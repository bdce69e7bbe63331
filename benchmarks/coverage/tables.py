"""The study's figures, as the tables of docs/statistics.md."""

import pandas as pd
from scipy.stats import binom

from benchmarks.coverage.training import DATA_SETS, DESIGNS
from benchmarks.timing import print_table, print_verdicts, verdict

# A cell below this is under 93% by a one-sided test at the 5% level.
LOWEST_COVERAGE = binom.ppf(0.05, DATA_SETS, 0.93) / DATA_SETS


def print_coverage(cells: pd.DataFrame) -> None:
    rows = []
    for (population, n), part in cells.groupby(["population", "rows"], sort=False):
        by_design = [_span(part.coverage[part.design == design]) for design in DESIGNS]
        usual, width = part.usual[part.design == "10 × 1"], part.width[part.design == "10 × 5"]
        rows.append([population, n, *by_design, _span(usual), f"{width.median():.2f}" if len(width) else ""])
    print_table(["Population", "Rows", *DESIGNS, "Usual t", "Width"], rows)

    rows = [
        [design, len(part), _percent(part.coverage), _percent(part.usual), _ratio(part.width)]
        for design, part in [*cells.groupby("design", sort=False), *cells.groupby("metric", sort=False)]
    ]
    print_table(["Design or metric", "Cells", "Mean coverage", "Usual t", "Median width"], rows)

    misses = cells[cells.coverage < LOWEST_COVERAGE]
    rows = [
        [population, metric, len(part), _span(part.coverage), _span(part.noted)]
        for (population, metric), part in misses.groupby(["population", "metric"], sort=False)
    ]
    print_table(["Population", "Metric", "Cells missed", "Coverage", "Results with a note"], rows)

    verdicts = [
        verdict(f"Mean coverage of {len(cells)} cells", 100 * cells.coverage.mean(), 95),
        verdict(f"Cells below {LOWEST_COVERAGE:.2%}", len(misses), 0, at_most=True),
    ]
    if len(widths := cells.width[cells.design == "10 × 5"]):
        verdicts.append(verdict("Median width at 10 × 5", widths.median(), 1.3, at_most=True))
    print_verdicts(verdicts)
    print(f"The truth's standard error is at most {cells.truth_error.max():.2f} of an estimate's.\n")


def print_false_alarms(verdicts: pd.DataFrame) -> None:
    rows = []
    for case, part in verdicts.groupby(["contest", "population", "rows", "design"], sort=False):
        first, rates = part[part.is_first], part.groupby("metric").alarm.mean()
        worst = f"{100 * rates.max():.1f} ({rates.idxmax()})"
        rows.append([*case, _percent(first.alarm), _percent(first.usual), worst])
    print_table(["Recipes", "Population", "Rows", "Design", "False alarms", "Usual t", "Worst metric"], rows)
    first = verdicts[verdicts.is_first]
    what = f"False alarms in {len(first):,} comparisons"
    print_verdicts([verdict(what, 100 * first.alarm.mean(), 6, at_most=True)])


def print_power(verdicts: pd.DataFrame) -> None:
    shown = verdicts[verdicts.metric.isin(["accuracy", "roc_auc"])]
    rows = [
        [*case, f"{part.difference.mean():.3f}", _percent(part.alarm), _percent(part.usual)]
        for case, part in shown.groupby(["metric", "contest"], sort=False)
    ]
    print_table(["Metric", "Recipes", "Mean difference", "Found", "Usual t"], sorted(rows))


def _span(shares: pd.Series) -> str:
    ends = [f"{100 * share:.0f}" for share in shares.agg(["min", "max"]).dropna()]
    return "–".join(dict.fromkeys(ends))


def _percent(shares: pd.Series) -> str:
    return f"{100 * shares.mean():.1f}" if shares.notna().any() else ""


def _ratio(widths: pd.Series) -> str:
    return f"{widths.median():.2f}" if widths.notna().any() else ""
