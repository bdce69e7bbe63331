"""Signs that rows are not independent, so that shuffled folds would test on near-copies of training rows."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from foldwise.checks.finding import Finding
from foldwise.data.dataset import Dataset
from foldwise.data.features import is_sparse
from foldwise.data.schema import kind_of
from foldwise.data.screening import FEWEST_ROWS, is_named_like_identifier
from foldwise.data.similarity import likeness, target_series

FEWEST_GROUPS = 10
MOST_ROWS_READ = 20_000
ALIKE_IN_GROUP, ALIKE_IN_TIME, ALIKE_IN_FILE = 0.5, 0.3, 0.7

_SUBJECT_NAME = re.compile(
    r"(?i)^(subject|patient|participant|person|user|speaker|customer|session)[\W_]?(id|no|nr|nbr|num|number|code|name)?$"
)
_WITHOUT_LAST_PART = r"^(.+)[-_./ ][^-_./ ]+$"


def possible_groups(dataset: Dataset) -> Iterator[Finding]:
    if dataset.table is None or not isinstance(dataset.features, pd.DataFrame):
        return
    frame = dataset.table.head(MOST_ROWS_READ)
    identifiers = {found.column for found in dataset.unusable if found.kind == "identifier"}
    for name, dtype in frame.dtypes.items():
        is_named = is_named_like_identifier(name) or bool(_SUBJECT_NAME.match(str(name)))
        if not (is_named or kind_of(dtype) == "category"):
            continue
        evidence = _repeats_in(dataset.table[name]) if is_named else _evidence_of_groups(frame[name], dataset)
        if evidence:
            yield _groups_finding(f"{name!r}", evidence, f"groups={name!r} (--group)")
        elif name in identifiers and kind_of(dtype) == "category":
            stems = frame[name].astype(str).str.extract(_WITHOUT_LAST_PART, expand=False)
            if evidence := _evidence_of_groups(stems, dataset):
                remedy = f"groups=fw.Part({name!r}, r'{_WITHOUT_LAST_PART}') (--group with --group-pattern)"
                yield _groups_finding(
                    f"{name!r} without its last part, as in {stems.dropna().iloc[0]!r},", evidence, remedy
                )


def _groups_finding(what: str, evidence: str, remedy: str) -> Finding:
    return Finding(
        "possible-groups",
        f"{what} looks like a subject: {evidence}. If new data will come from new subjects, "
        f"this score is too good. Keep each together with {remedy}.",
    )


def _repeats_in(column: pd.Series) -> str | None:
    """All rows are read, since a subject's may lie far apart in a large file."""
    rows, values = column.count(), column.nunique()
    if values < 3 or rows - values < len(column) / 20:
        return None
    return _sizes(values, rows)


def _sizes(values: int, rows: int) -> str:
    each = rows / values
    return f"its {values:,} values have about {each:,.{1 if each < 10 else 0}f} rows each"


def _evidence_of_groups(column: pd.Series, dataset: Dataset) -> str | None:
    codes, values = pd.factorize(column)
    order = np.argsort(codes, kind="stable")[(codes < 0).sum() :]
    paired = codes[order[:-1]] == codes[order[1:]]
    if len(values) < FEWEST_GROUPS or paired.sum() < len(codes) / 4:
        return None
    evidence = _sizes(len(values), len(order))
    # Shuffled within each group, so that a file sorted by its target shows nothing.
    order = order[np.lexsort((np.random.default_rng(0).random(len(order)), codes[order]))]
    alike = _likeness_of_pairs(dataset, order[:-1][paired], order[1:][paired])
    return f"{evidence}, which tend to share a target" if alike > ALIKE_IN_GROUP else None


def _likeness_of_pairs(dataset: Dataset, before: np.ndarray, after: np.ndarray) -> float:
    return max(float(likeness(y[before], y[after], y)) for y in target_series(dataset.target))


def time_dependence(dataset: Dataset) -> Iterator[Finding]:
    if len(dataset) < 2 * FEWEST_ROWS:
        return
    schema, rows = dataset.schema, np.arange(len(dataset))
    dates = {date: schema.sources.index(date.name) for date in schema.dates} if schema else {}
    for date, index in dates.items():
        days = dataset.matrix[:, index]
        order = np.lexsort((np.random.default_rng(0).random(len(days)), days))[: np.isfinite(days).sum()]
        alike = _likeness_of_pairs(dataset, order[:-1], order[1:]) if len(order) > FEWEST_ROWS else 0
        if alike > ALIKE_IN_TIME or (_is_sorted(days) and _follows_on(dataset, rows)):
            yield _time_finding(f"Rows that are close in {date.name!r}", f"time={date.name!r} (--time)")
            return
    if _follows_on(dataset, rows) and not _is_designed(dataset.matrix):
        yield _time_finding(
            "Rows that are next to each other", "time= (--time), if they are in order of time"
        )


def _is_designed(matrix: np.ndarray) -> bool:
    """An experiment that steps through a few levels of each factor is in order too, but not of time."""
    return not is_sparse(matrix) and all(
        len(np.unique(column)) <= FEWEST_ROWS for column in matrix[:MOST_ROWS_READ].T
    )


def _is_sorted(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _follows_on(dataset: Dataset, rows: np.ndarray) -> bool:
    """Files are often sorted by class or by target, which says nothing about time."""
    if dataset.target.task.is_discrete or any(map(_is_sorted, target_series(dataset.target))):
        return False
    return _likeness_of_pairs(dataset, rows[:-1], rows[1:]) > ALIKE_IN_FILE


def _time_finding(rows: str, remedy: str) -> Finding:
    return Finding(
        "time-dependence",
        f"{rows} have like targets, so shuffled folds let the model fill gaps instead of forecasting. "
        f"To predict the future, train only on the past with {remedy}.",
    )
