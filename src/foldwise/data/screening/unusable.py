"""A column that no model should learn from."""

from dataclasses import dataclass
from typing import Any, Literal

FEWEST_ROWS = 20
"""With fewer, any pattern that screening looks for could be chance."""
FEWEST_UNUSUAL = 5
"""With fewer rows outside the commonest class, a column may match the classes by chance."""


@dataclass(frozen=True)
class Unusable:
    """A column, what it was taken for, and why. The user has to settle one that is "unclear"."""

    column: Any
    kind: Literal["identifier", "row counter", "subject", "free text", "constant", "target", "unclear"]
    evidence: str

    @property
    def misleads(self) -> bool:
        """Whether it would mislead any model, rather than only be of no use to the automatic preparation."""
        return self.kind in ("identifier", "row counter", "subject", "target")
