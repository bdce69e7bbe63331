"""An estimator's own validation splits, made to obey the run's groups, copies and time."""

from typing import Any

import numpy as np
from sklearn.model_selection._split import GroupsConsumerMixin

from foldwise.engines.sklearn.model import all_parts, has_base, is_estimator, is_skorch_net, parts_on_all_rows
from foldwise.splits import Fit, Plan
from foldwise.splits.stratified import assign_folds
from foldwise.splits.temporal import past_of, period_starts

DEFAULT_FOLDS = 5
_PREDICT_EVERY_ROW = "sklearn._BaseStacking", "sklearn.CalibratedClassifierCV"
_TAKE_SPLITS = (
    *_PREDICT_EVERY_ROW,
    "sklearn.BaseSearchCV",
    "sklearn.LinearModelCV",
    "sklearn.LogisticRegressionCV",
    "sklearn.RFECV",
    "sklearn.SequentialFeatureSelector",
    "sklearn.TunedThresholdClassifierCV",
    "skorch.ValidSplit",
)

Splits = list[tuple[np.ndarray, np.ndarray]]


def splits_its_rows(part: Any) -> bool:
    """Whether the part sets some of its training rows aside for validation."""
    if is_skorch_net(part):
        return has_base(part.train_split, "skorch.ValidSplit")
    settings = vars(part) if is_estimator(part) else {}
    stops_early = settings.get("early_stopping", settings.get("n_iter_no_change"))
    return bool(stops_early) or not isinstance(settings.get("cv", "prefit"), str)


def set_inner_splits(model: Any, fit: Fit) -> list[str]:
    """Fill in each split that is given only as a number. Returns the parts that still split blindly."""
    plan = fit.plan
    if plan is None or (plan.clusters is None and plan.time is None):
        return []
    direct, blind = {id(part) for part in parts_on_all_rows(model)}, []
    for part in filter(splits_its_rows, all_parts(model)):
        holder = part.train_split if is_skorch_net(part) else part
        folds = _open_folds(holder, plan) if id(part) in direct else None
        if folds and (splits := _splits(plan, fit, folds)):
            holder.cv = splits
            if holder is not part:  # skorch uses the first split only, and checks that it is stratified.
                holder.cv, holder.stratified = splits[-1:], False
        elif not _is_informed(getattr(holder, "cv", None), plan):
            blind.append(type(part).__name__)
    return list(dict.fromkeys(blind))


def _is_informed(cv: Any, plan: Plan) -> bool:
    """Whether the user's own splitter heeds groups or time."""
    heeds_time = plan.time is not None and has_base(cv, "sklearn.TimeSeriesSplit")
    return heeds_time or isinstance(cv, GroupsConsumerMixin)


def _open_folds(holder: Any, plan: Plan) -> int | None:
    """How many folds it asks for, if it leaves open which and can be told."""
    needs_future = plan.time is not None and has_base(holder, *_PREDICT_EVERY_ROW)
    if needs_future or not has_base(holder, *_TAKE_SPLITS):
        return None
    if isinstance(cv := holder.cv, float) and has_base(holder, "skorch.ValidSplit"):
        return max(2, round(1 / cv))
    return DEFAULT_FOLDS if cv is None else cv if isinstance(cv, int) else None


def _splits(plan: Plan, fit: Fit, folds: int) -> Splits:
    """Splits of the fit's training rows, by position. There are none if groups or times are too few."""
    clusters = None if plan.clusters is None else plan.clusters[fit.train]
    if plan.time is not None:
        time = plan.time[fit.train]
        folds = min(folds, len(np.unique(time)) - 1)
        starts = period_starts(time, np.arange(1, folds + 1) / (folds + 1)) if folds else time[:0]
        tests = [np.searchsorted(starts, time, "right") == fold + 1 for fold in range(folds)]
        sides = [(past_of(test, time, plan.gap, clusters), test) for test in tests]
    else:
        assert clusters is not None
        folds = min(folds, len(np.unique(clusters)))
        dealt = assign_folds(plan.target.strata(fit.train), clusters, folds, np.random.default_rng(fit.seed))
        sides = [(plan.apart(fit.train, dealt == fold), dealt == fold) for fold in range(folds)]
    return [(train.nonzero()[0], test.nonzero()[0]) for train, test in sides if train.any()]
