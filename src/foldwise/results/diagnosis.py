"""What `variability` and `learning_curve` return."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from foldwise.checks import Finding
from foldwise.execution.run import Metadata
from foldwise.reporting.document import Document, Panel
from foldwise.reporting.terminal import Prose
from foldwise.results.presentation import Presentable
from foldwise.results.tables import plain_records


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(Presentable):
    """An `answer` in one sentence, the `table` behind it, and its `methods` for a paper."""

    metadata: Metadata
    findings: list[Finding]
    table: pd.DataFrame
    panel: Panel
    answer: Prose
    procedure: str

    @property
    def methods(self) -> str:
        """A paragraph for a paper, written from what was run."""
        version = self.metadata.versions["foldwise"]
        return Prose(f"{self.procedure} {self.answer} The analysis used foldwise {version}.")

    def to_dict(self) -> dict[str, Any]:
        """The headline facts, ready for JSON."""
        findings = [vars(finding) for finding in self.findings]
        return {"answer": self.answer, "table": plain_records(self.table.reset_index()), "findings": findings}

    def document(self) -> Document:
        metadata = self.metadata
        return Document(
            kind=self.panel.title.lower(),
            subject=metadata.plan.target.name,
            conclusion=self.answer,
            findings=self.findings,
            panels=[self.panel],
            account=metadata.account,
            methods=self.methods,
            commands=[metadata.command],
            versions=metadata.versions,
        )
