"""What a command leaves on standard output."""

import json
from pathlib import Path
from typing import Any


def show(outcome: Any, as_json: bool, folder: Path | None = None, report: Path | None = None) -> None:
    """Print a result. `folder` is where it is stored already, and `report` a file to write."""
    from foldwise.reporting.text import printable

    stored = "" if folder is None else f"\n\nStored in {printable(folder)}"
    print(json.dumps(outcome.to_dict()) if as_json else f"{outcome}{stored}")
    if report is not None:
        outcome.report(report)
