"""Arrays in, numbers out: metrics, intervals and tests."""

from foldwise.stats.choosing import MetricLike, WantedMetrics, choose_metrics, default_metrics
from foldwise.stats.comparison import Difference, difference, holm
from foldwise.stats.custom import metric
from foldwise.stats.definition import Metric
from foldwise.stats.estimation import Estimate, estimate
from foldwise.stats.measurement import score
from foldwise.stats.out_of_fold import OutOfFold
from foldwise.stats.selection import correct_selection

__all__ = [
    "Difference",
    "Estimate",
    "Metric",
    "MetricLike",
    "OutOfFold",
    "WantedMetrics",
    "choose_metrics",
    "correct_selection",
    "default_metrics",
    "difference",
    "estimate",
    "holm",
    "metric",
    "score",
]
