"""Findings about the data and about the outcomes."""

from foldwise.checks.finding import Finding
from foldwise.checks.inputs import check_inputs
from foldwise.checks.training import check_outcomes

__all__ = ["Finding", "check_inputs", "check_outcomes"]
