"""The study's figures, as the tables of docs/statistics.md."""

from collections.abc import Iterable

import pandas as pd
from scipy.stats import binom

from benchmarks.coverage.settings import DESIGNS, FOLDS, HALVES
from benchmarks.timing import print_table, print_verdicts, verdict

WIDEST = {"score": 1.2, "difference": 1.3}
_HEADLINES = "accuracy", "mae"


def print_cells(cells: pd.DataFrame) -> None:
    # A cell is missed if it is under 93% by a one-sided test at the 5% level.
    chance = binom.cdf((cells.coverage * cells.data_sets).round(), cells.data_sets, 0.93)
    cells = cells.assign(missed=chance < 0.05)
    in_time, shuffled = cells[cells.units == 0], cells[cells.units > 0]
    # Widths are judged from 100 independent rows or 40 groups up.
    large = shuffled[(shuffled.units >= 100) | shuffled.units.between(40, shuffled.rows - 1)]
    in_folds = shuffled[shuffled.design.isin(FOLDS)]

    kinds = ["Scores: coverage", "Width", "Differences: coverage", "Width"]
    rows = [
        [
            design,
            _percent(part.usual[part.metric.isin(_HEADLINES) & (design != "hold-out")]),
            *_both(part, large[large.design == design]),
        ]
        for design in DESIGNS
        if len(part := shuffled[shuffled.design == design])
    ]
    print_table(["Design", "Usual t: coverage", *kinds], rows)
    rows = [
        [metric, *_both(part, large.loc[large.index.intersection(part.index)])]
        for (metric,), part in _by(in_folds, "metric")
    ]
    print_table(["Metric", *kinds], rows)
    rows = [[*case, *_both(part, part)] for case, part in _by(in_folds, "population", "rows", "pair")]
    print_table(["Population", "Rows", "Recipes", *kinds], rows)

    rows = []
    for case, part in _by(in_time[in_time.kind == "score"], "population", "rows"):
        sides = part[part.design != "hold-out"], part[part.design == "hold-out"]
        rows.append(
            [*case, *(text for each in sides for text in (_percent(each.given), _percent(1 - each.coverage)))]
        )
    print_table(["In time", "Rows", "Folds: given", "Missed", "Hold-out: given", "Missed"], rows)

    missed = cells[cells.missed]
    rows = [
        [
            *case,
            ", ".join(part.design),
            _percent(part.coverage),
            f"{part.bias.mean():.1f}",
            _ratio(part.width),
        ]
        for case, part in _by(missed, "population", "rows", "kind", "metric")
    ]
    print_table(["Missed", "Rows", "Kind", "Metric", "Designs", "Coverage", "Bias, in sd", "Width"], rows)

    differences = cells[cells.kind == "difference"]
    unequal = differences[(differences.pair != HALVES) & differences.metric.isin(_HEADLINES)]
    unequal = unequal[unequal.design.isin(["5 × 1", "10 × 5"]) & (unequal.units > 0)]
    rows = [
        [
            *case,
            f"{part.truth.mean():.3g}",
            *(f"{100 * line.found:.0f} ({100 * line.ideal_found:.0f})" for line in part.itertuples()),
        ]
        for case, part in _by(unequal, "population", "rows", "pair", "metric")
    ]
    print_table(["Power", "Rows", "Recipes", "Metric", "Difference", "5 × 1 (ideal)", "10 × 5 (ideal)"], rows)

    alarms = differences[differences.pair == HALVES]
    by_metric = alarms.groupby("metric").found.mean()
    verdicts = [verdict(f"Cells significantly below 93%, of {len(cells):,}", len(missed), 0, at_most=True)]
    for (kind, design), part in _by(large[large.design.isin(FOLDS)], "kind", "design"):
        verdicts.append(
            verdict(f"Median width of {kind}s, {design}", part.width.median(), WIDEST[kind], at_most=True)
        )
    if len(alarms):
        what = f"False alarms on the worst metric, {by_metric.idxmax()}, in percent"
        verdicts.append(verdict(what, 100 * by_metric.max(), 6, at_most=True))
    print_verdicts(verdicts)


def print_searches(lines: pd.DataFrame) -> None:
    rows = [
        [what, f"{part.estimate.mean():.3f}", f"{part.estimate.sem():.3f}", _percent(part.holds)]
        for (what,), part in _by(lines, "what")
    ]
    print_table(["Accuracy on random labels", "Mean", "Standard error", "Coverage"], rows)


def _by(frame: pd.DataFrame, *columns: str) -> Iterable[tuple[tuple, pd.DataFrame]]:
    return frame.groupby(list(columns), sort=False)


def _both(cells: pd.DataFrame, for_width: pd.DataFrame) -> list[str]:
    """The mean coverage and the median width, of scores and then of differences."""
    return [
        text
        for kind in WIDEST
        for text in (
            _percent(cells.coverage[cells.kind == kind]),
            _ratio(for_width.width[for_width.kind == kind]),
        )
    ]


def _percent(shares: pd.Series) -> str:
    return f"{100 * shares.mean():.1f}" if shares.notna().any() else ""


def _ratio(widths: pd.Series) -> str:
    return f"{widths.median():.2f}" if widths.notna().any() else ""
