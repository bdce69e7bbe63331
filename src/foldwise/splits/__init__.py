"""A `Dataset` becomes a `Plan`: every fit's training, stopping and test rows, and its seed."""

from foldwise.splits.plan import Fit, Plan, Split
from foldwise.splits.schemes import make_plan

__all__ = ["Fit", "Plan", "Split", "make_plan"]
