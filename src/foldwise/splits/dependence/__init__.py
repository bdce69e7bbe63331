"""Finding out which rows depend on each other. docs/data.md describes the probe and gives its error rates."""

from foldwise.splits.dependence.inference import with_dependence

__all__ = ["with_dependence"]
