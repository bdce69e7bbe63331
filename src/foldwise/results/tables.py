"""Scores, histories and predictions as data frames."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, cast

import numpy as np
import pandas as pd

from foldwise.engines.protocol import HISTORY
from foldwise.execution.run import Metadata, Run
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.metrics.thresholds import Threshold
from foldwise.reporting.text import with_any_text
from foldwise.splits import Plan
from foldwise.stats import Estimate

_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


def cached_table(make: Callable[[Any], pd.DataFrame]) -> pd.DataFrame:
    """A property that makes its table once, and hands out copies so that the owner stays as it is."""

    @wraps(make)
    def copy(owner: Any) -> pd.DataFrame:
        if (key := f"_{make.__name__}") not in vars(owner):
            vars(owner)[key] = make(owner)
        return vars(owner)[key].copy(deep=not _COPIES_ON_WRITE)

    return cast(pd.DataFrame, property(copy))


@with_any_text
def summary_table(estimates: Mapping[str, Estimate], last_values: Mapping[str, float] = {}) -> pd.DataFrame:
    rows = np.array([[e.estimate, e.low, e.high, e.baseline] for e in estimates.values()], float)
    table = pd.DataFrame(
        rows, pd.Index(list(estimates), name="metric"), ["estimate", "low", "high", "baseline"]
    )
    return table.assign(last_value=[last_values[name] for name in estimates]) if last_values else table


@with_any_text
def thresholds_table(plan: Plan, thresholds: Threshold) -> pd.DataFrame:
    if thresholds.positive is not None:
        return pd.DataFrame(_fit_columns(plan, 1) | {"threshold": thresholds.values[:, 0]})
    return pd.DataFrame(
        _fit_columns(plan, 1) | labelled_columns("threshold", plan.target.labels, thresholds.values)
    )


def scores_table(plan: Plan, estimates: Mapping[str, Estimate]) -> pd.DataFrame:
    return pd.DataFrame(
        _fit_columns(plan, 1) | {name: estimate.scores for name, estimate in estimates.items()}
    )


def history_table(run: Run) -> pd.DataFrame:
    lengths = [len(outcome.history) for outcome in run.outcomes]
    figures = dict(zip(HISTORY, np.concatenate([outcome.history for outcome in run.outcomes]).T, strict=True))
    names = ["loss", "val_loss", *(["stop_loss"] if not np.isnan(figures["stop_loss"]).all() else [])]
    if run.metadata.plan.target.task.is_discrete:
        names += [name.replace("loss", "accuracy") for name in names]
    epochs = np.concatenate([np.arange(1, length + 1) for length in lengths])
    return pd.DataFrame(
        _fit_columns(run.metadata.plan, lengths) | {"epoch": epochs} | {name: figures[name] for name in names}
    )


@with_any_text
def predictions_table(metadata: Metadata, oof: OutOfFold) -> pd.DataFrame:
    target = metadata.plan.target
    columns = {metadata.score_by: metadata.names_of(oof.rows)} | _fit_columns(
        metadata.plan, np.diff(oof.bounds)
    )
    for name, values in ("y_true", oof.actual), ("y_pred", oof.predicted):
        decoded = target.decode(values)
        columns |= {name: decoded} if decoded.ndim == 1 else labelled_columns(name, target.labels, decoded)
    if oof.confidence is not None:
        columns |= labelled_columns("proba" if oof.is_probability else "score", target.labels, oof.confidence)
    order = np.lexsort((oof.rows, columns["repeat"]))
    return pd.DataFrame({name: values[order] for name, values in columns.items()}, copy=False)


def labelled_columns(prefix: str, labels: np.ndarray, values: np.ndarray) -> dict[str, np.ndarray]:
    return {f"{prefix}_{label}": column for label, column in zip(labels, values.T, strict=True)}


def _fit_columns(plan: Plan, rows_per_fit: int | list[int] | np.ndarray) -> dict[str, np.ndarray]:
    return {
        name: np.repeat([getattr(split, name) for split in plan.splits], rows_per_fit)
        for name in ("repeat", "fold")
    }


def plain_records(table: pd.DataFrame) -> list[Any]:
    """A table's rows as dicts, with None for the numbers that JSON cannot hold."""
    defined = table.replace([np.inf, -np.inf], np.nan).notna()
    return table.astype(object).where(defined, None).to_dict("records")
