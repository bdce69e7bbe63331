"""An engine that gives each fit of another a threshold: a fixed one, or the best on inner splits."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.engines.jobs import ResampledJob
from foldwise.engines.protocol import Engine, EngineWrapper, Job, Prediction, Trained, Watcher
from foldwise.errors import InputError
from foldwise.metrics.definition import Metric
from foldwise.metrics.grouping import by_group
from foldwise.metrics.thresholds import Threshold, best_threshold
from foldwise.splits import Fit, Plan

ENOUGH_OF_THE_RARER = 1000
"""Inner folds are trained until they have tested about so many rows of each answer, or all the rows."""


def _with_probabilities(prediction: Prediction) -> Prediction:
    """What a training function gives shows only after its first fit."""
    if prediction.confidence is None:
        raise InputError(
            "threshold needs probabilities, but the model gives labels. Have it return probabilities, "
            "or leave threshold out."
        )
    return prediction


class ThresholdEngine(EngineWrapper):
    """Trains as `engine` does, and decides at a probability or at the one that is best by a metric."""

    def __init__(
        self, engine: Engine, rule: float | Metric, plan: Plan, weights: np.ndarray | None, by_groups: bool
    ) -> None:
        super().__init__(engine)
        self._rule, self._weights = rule, weights
        self._by_groups, target = by_groups and isinstance(rule, Metric), plan.target
        self._positive = target.positive if target.task.is_exclusive else None
        self._width = 1 if target.task.is_exclusive else target.n_outputs
        of = f"class {target.labels[target.positive]}" if target.task.is_exclusive else "each label"
        if isinstance(rule, Metric):
            note = f"a threshold for {of}, chosen by {rule.name} on inner splits of each fit's training rows"
        else:
            note = f"a threshold of {rule:g} for {of}"
        training = "; ".join(filter(None, [engine.model_info.training, note]))
        self.model_info = replace(engine.model_info, training=training)

    def identity(self) -> dict[str, Any]:
        rule = self._rule
        return {
            **super().identity(),
            "threshold": (rule.scorer, rule.higher_is_better) if isinstance(rule, Metric) else rule,
            "threshold's class": self._positive,
            "threshold's unit": "group" if self._by_groups else "row",
        }

    def check(self, plan: Plan) -> None:
        """Refuse splits in which some fit could not choose."""
        for index in range(len(plan) if isinstance(self._rule, Metric) else 0):
            self._inner_fits(plan.fit(index, self.stopping_share))

    def train(self, jobs: Sequence[Job], watcher: Watcher) -> Iterator[Trained]:
        thresholds = [self._threshold(job, watcher.silenced()) for job in jobs]
        for threshold, trained in zip(thresholds, self._engine.train(jobs, watcher), strict=True):
            yield replace(trained, prediction=_with_probabilities(trained.prediction).at(threshold))

    def _threshold(self, job: Job, watcher: Watcher) -> Threshold:
        if not isinstance(self._rule, Metric):
            return Threshold(np.full(self._width, self._rule), self._positive)
        fit = job.original if isinstance(job, ResampledJob) else job.fit
        assert fit.plan is not None and job.remake is not None
        plan, inner, parts = fit.plan, self._inner_fits(fit), []
        for number, each in enumerate(inner):
            # Prepared anew, as a transformer that had seen these labels would make the model too sure.
            own = replace(job.remake(each), label=f"{job.label}/inner-{number}")
            (trained,) = self._engine.train([own], watcher)
            trained.prediction.require_finite(fit, len(trained.history))
            parts.append(_with_probabilities(trained.prediction))
        rows = np.concatenate([each.test for each in inner])
        together = Prediction(
            np.concatenate([part.predicted for part in parts]),
            np.concatenate([part.confidence for part in parts if part.confidence is not None]),
        )
        oof = replace(together.as_one_fit(plan.target, rows, is_probability=True), weights=self._weights)
        if self._by_groups and plan.groups is not None:
            oof = by_group(oof, plan.groups)
        return best_threshold(self._rule, oof)

    def _inner_fits(self, fit: Fit) -> list[Fit]:
        assert fit.plan is not None
        target = fit.plan.target

        def rarest_share(rows: np.ndarray) -> float:
            shares = target.as_columns(target.values[rows]).mean(axis=0)
            return float(np.minimum(shares, 1 - shares).min())

        share = rarest_share(fit.train)
        is_all_needed = self._by_groups or not share
        inner = fit.inner_fits(len(fit.train) if is_all_needed else int(ENOUGH_OF_THE_RARER / share))
        sides = [np.concatenate([each.test for each in inner])] if inner else []
        sides += [each.train for each in inner if target.task.is_exclusive]
        if not sides or not all(map(rarest_share, sides)):
            raise InputError(
                f"The training rows of {fit} hold too few rows, groups or times of some {target.task.output} "
                "to choose a threshold on inner splits. Give threshold a probability, or train on more rows."
            )
        return inner
