"""What a metric declares about itself."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import Literal, Protocol

import numpy as np

from foldwise.metrics.out_of_fold import OutOfFold


class Scorer(Protocol):
    """One metric, bound to one `OutOfFold`.

    `bounds` cuts the P predictions into S segments, which are fits or repeats. A segment that has no
    score gets NaN.
    """

    def scores(self, bounds: np.ndarray) -> np.ndarray:
        """(S,) the score of each segment."""

    def linearise(self, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The scores, and (P,) influence values wᵢ ∂score/∂wᵢ, or None if they are unknown.

        Influence values add up to zero in each segment, and their squares to the score's variance.
        """

    def resample(self, bounds: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """(B, S) the scores when draw b holds `counts[b, i]` copies of row i of the data."""


Needs = Literal["predictions", "confidence", "probabilities", "decision values"]
Scale = Literal["proportion", "loss", "root_loss", "plain"]


@dataclass(frozen=True)
class Metric:
    """A way to score predictions, with what is needed to put an interval on the score."""

    name: str
    scorer: Callable[[OutOfFold], Scorer] = field(repr=False)
    range: tuple[float, float]
    higher_is_better: bool
    pooling: Literal["fit", "repeat"]
    """Whether the estimate averages the scores of the fits, or those of each repeat's pooled predictions."""
    tasks: tuple[str, ...]
    """The names of those that it suits."""
    needs: Needs = "predictions"
    scale: Scale = "plain"
    """The shape of the interval: that of a binomial share, a mean loss, the root of one, or symmetric."""
    trials: Callable[[OutOfFold], float] | None = field(default=None, repr=False)
    """For a proportion: how many trials it rests on, where that is fewer than the rows."""
    blunder: float = field(default=0.0, repr=False)
    """For a loss: what one confident mistake costs. The interval allows for one that was not seen."""
    squares_errors: bool = field(default=False, repr=False)
    """Whether a few large errors can decide the score."""
    baseline: Callable[[OutOfFold], float] | None = field(default=None, repr=False)
    """The score of a constant, where it is known or calls for a constant of its own."""
    fewest_rows: int = field(default=1, repr=False)
    """Fewer rows than this have no score."""
    yes_no_range: tuple[float, float] | None = field(default=None, repr=False)
    """The range for two classes and for labels, where it is narrower."""

    def range_for(self, oof: OutOfFold, *scores: float) -> tuple[float, float]:
        """The range on this task. A function's loses any end that one of the `scores` lies beyond."""
        low, high = self.range if oof.is_multiclass else self.yes_no_range or self.range
        if self.scale != "plain":
            return low, high
        is_below, is_above = any(low - s > 1e-6 for s in scores), any(s - high > 1e-6 for s in scores)
        return -inf if is_below else low, inf if is_above else high

    def most_trials(self, oof: OutOfFold) -> float:
        """The most binomial trials that a proportion can be worth."""
        share = 1.0 if self.trials is None else min(1.0, self.trials(oof) / oof.n_tested)
        return share * oof.effective_rows
