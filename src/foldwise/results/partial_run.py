"""What `cross_validate(..., only=...)` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foldwise.checks.finding import listed
from foldwise.reporting.terminal import paragraph


@dataclass(frozen=True)
class PartialRun:
    """The state of a run folder when one job has stored its fits. Even the last job gives no scores."""

    folder: Path
    fits: int
    """How many the whole run has, with any refit."""
    missing: list[int | str]
    """Those that no job had stored yet, as `only` takes them."""

    def to_dict(self) -> dict[str, Any]:
        """The same facts, ready for JSON."""
        return {"folder": str(self.folder), "fits": self.fits, "missing": list(self.missing)}

    def __repr__(self) -> str:
        stored = f"{self.fits - len(self.missing):,} of {self.fits:,} fits are stored in {self.folder}"
        missing = f"; not yet {listed(self.missing)}" if self.missing else ""
        return paragraph(
            f"{stored}{missing}. The same call without only (--only) trains any others and scores."
        )
