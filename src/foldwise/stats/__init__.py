"""Intervals, tests and the correction for selection."""

from foldwise.stats.comparison import Difference, difference, holm
from foldwise.stats.estimation import Estimate, estimate
from foldwise.stats.measurement import score
from foldwise.stats.notes import why_no_interval
from foldwise.stats.selection import correct_selection

__all__ = [
    "Difference",
    "Estimate",
    "correct_selection",
    "difference",
    "estimate",
    "holm",
    "score",
    "why_no_interval",
]
