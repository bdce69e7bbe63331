"""Signs that rows are not independent, so that shuffled folds would test on near-copies of training rows."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from foldwise.checks.finding import Finding
from foldwise.data.dataset import Dataset
from foldwise.data.features import is_sparse
from foldwise.data.schema import kind_of
from foldwise.data.screening.identifiers import is_named_like_identifier
from foldwise.data.screening.similarity import is_sorted, likeness
from foldwise.data.screening.unusable import FEWEST_ROWS

FEWEST_GROUPS = 10
MOST_ROWS_READ = 20_000
ALIKE_IN_GROUP, ALIKE_IN_TIME, ALIKE_IN_FILE = 0.5, 0.3, 0.7

_SUBJECT_NAME = re.compile(
    r"(?i)^(subject|patient|participant|person|user|speaker|customer|session)[\W_]?(id|no|nr|nbr|num|number|code|name)?$"
)
_WITHOUT_LAST_PART = r"^(.+)[-_./ ][^-_./ ]+$"


def possible_groups(dataset: Dataset) -> Iterator[Finding]:
    """A finding for each column, or identifier without its last part, that looks like a subject."""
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
    """The evidence that values repeat, if any. All rows are read, since a subject's may lie far apart."""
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
    return max(float(likeness(y[before], y[after], y)) for y in dataset.target.series)


def time_dependence(dataset: Dataset) -> Iterator[Finding]:
    """A finding if rows that are close in a date, or else in the file, have like targets."""
    if len(dataset) < 2 * FEWEST_ROWS:
        return
    schema = dataset.schema
    dates = {date: schema.sources.index(date.name) for date in schema.dates} if schema else {}
    for date, index in dates.items():
        days = dataset.matrix[:, index]
        order = np.lexsort((np.random.default_rng(0).random(len(days)), days))[: np.isfinite(days).sum()]
        alike = _likeness_of_pairs(dataset, order[:-1], order[1:]) if len(order) > FEWEST_ROWS else 0
        if alike > ALIKE_IN_TIME or (is_sorted(days) and _follows_on(dataset)):
            yield _time_finding(f"Rows that are close in {date.name!r}", f"time={date.name!r} (--time)")
            return
    if _follows_on(dataset) and not _is_designed(dataset.matrix):
        yield _time_finding(
            "Rows that are next to each other", "time= (--time), if they are in order of time"
        )


def _is_designed(matrix: np.ndarray) -> bool:
    """Whether each column has few levels, as in an experiment whose rows are in order, but not of time."""
    return not is_sparse(matrix) and all(
        len(np.unique(column)) <= FEWEST_ROWS for column in matrix[:MOST_ROWS_READ].T
    )


def _follows_on(dataset: Dataset) -> bool:
    """Whether each row's quantity is like the last. A file sorted by its target says nothing about time."""
    if dataset.target.task.is_discrete or any(map(is_sorted, dataset.target.series)):
        return False
    rows = np.arange(len(dataset))
    return _likeness_of_pairs(dataset, rows[:-1], rows[1:]) > ALIKE_IN_FILE


def _time_finding(rows: str, remedy: str) -> Finding:
    return Finding(
        "time-dependence",
        f"{rows} have like targets, so shuffled folds let the model fill gaps instead of forecasting. "
        f"To predict the future, train only on the past with {remedy}.",
    )
