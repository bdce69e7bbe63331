"""Factors on the sampling floor, for where the rows that test one fit sway the others that they train.

The spread over folds hides this, as all fits share those rows. The sizes of the factors are not derived:
they were set by the simulations in docs/statistics.md.
"""

from foldwise.stats import trials
from foldwise.stats.definition import Metric
from foldwise.stats.out_of_fold import OutOfFold


def for_rare_classes(metric: Metric, oof: OutOfFold) -> float:
    """From 1 for equal classes towards 2: a chance excess of a rare class makes every fit predict it more."""
    if metric.trials is None or metric.needs != "predictions":
        return 1.0
    return 2 - min(1.0, trials.of_every_class(oof) / oof.n_tested)


def for_few_units(metric: Metric, oof: OutOfFold) -> float:
    """From 1 to 3: a chance pattern in few groups, or in a rare class, is both learned and confirmed."""
    few = oof.n_units if metric.trials is None else min(oof.n_units, trials.of_rarest_class(oof))
    return min(1 + 40 / few, 3.0)
