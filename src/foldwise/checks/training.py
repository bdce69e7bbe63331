"""Findings about how training went."""

from collections.abc import Iterator

import numpy as np

from foldwise.checks.finding import Finding
from foldwise.engines.protocol import HISTORY
from foldwise.execution.run import Run
from foldwise.metrics.definition import Metric
from foldwise.stats import Estimate

RISE_FROM_BEST = 0.15
RECENT_FALL = 0.02


def check_outcomes(run: Run, metric: Metric, estimate: Estimate) -> list[Finding]:
    findings = [*_against_baseline(metric, estimate), *_curves(run)]
    if run.metadata.model_info.is_linear:
        message = (
            "The hidden layers have no activation, so together they are one linear map and can learn no more "
            "than a linear model. Give them one, such as relu."
        )
        findings.append(Finding("linear-network", message))
    if doubt := run.metadata.model_info.doubt:
        findings.append(Finding("doubtful-loss", doubt))
    return findings


def _against_baseline(metric: Metric, estimate: Estimate) -> Iterator[Finding]:
    worst = estimate.low if metric.higher_is_better else estimate.high
    shown = f"interval, {estimate.low:.3g} to {estimate.high:.3g}"
    if np.isnan(worst):
        worst, shown = estimate.estimate, f"score, {estimate.estimate:.3g}"
    if worst <= estimate.baseline if metric.higher_is_better else worst >= estimate.baseline:
        yield Finding(
            "no-better-than-baseline",
            f"A constant prediction scores {estimate.baseline:.3g} on {metric.name}, and the model's "
            f"{shown}, does not beat that. "
            "There may be too few rows, too little training or nothing to learn.",
        )


def _curves(run: Run) -> Iterator[Finding]:
    """The test folds' loss only advises here. No fit was chosen by it."""
    outcomes = run.outcomes
    epochs = min(len(outcome.history) for outcome in outcomes)
    if epochs < 2:
        return
    sizes = [len(split.test) for split in run.metadata.plan.splits]
    curves = [outcome.history[:epochs, HISTORY.index("val_loss")] for outcome in outcomes]
    loss = np.average(curves, axis=0, weights=sizes)
    if not np.isfinite(loss).all():
        return
    best, lately = int(loss.argmin()), max(1, epochs // 10)
    fall = 1 - loss[-1] / loss[-1 - lately] if loss[-1 - lately] > 0 else 0.0
    if loss[-1] > (1 + RISE_FROM_BEST) * loss[best] and all(
        outcome.kept_epoch is None for outcome in outcomes
    ):
        yield Finding(
            "overfitting",
            f"The test loss was lowest in epoch {best + 1}, at {loss[best]:.3g}, and rose to {loss[-1]:.3g}. "
            "Stop early with patience (--patience), or add dropout or weight decay.",
        )
    elif fall > RECENT_FALL and best == epochs - 1 and epochs == run.metadata.model_info.epochs:
        yield Finding(
            "still-improving",
            f"The test loss fell by {fall:.0%} from epoch {epochs - lately} to the last, {epochs}. "
            "More epochs may score better.",
        )
