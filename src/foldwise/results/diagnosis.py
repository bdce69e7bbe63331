"""What `variability` and `learning_curve` share."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from foldwise.api.experiment import Experiment, labelled
from foldwise.api.training import train_together
from foldwise.errors import FitError
from foldwise.execution.run import Run
from foldwise.reporting.document import Document, Panel
from foldwise.reporting.terminal import Prose
from foldwise.results.presentation import Presentable, plain_records

NOT_TAKEN = ("out", "refit")


def train_all(experiments: Mapping[str, Experiment], arguments: Mapping[str, Any]) -> list[Run]:
    """`studies` go by their labels. Leaving a failure out would bias the answer, so it is raised."""
    runs, each = [], [labelled(experiment, label) for label, experiment in experiments.items()]
    for run in train_together(each, arguments["n_jobs"], arguments["executor"], None, arguments["progress"]):
        if isinstance(run, FitError):
            raise run
        runs.append(run)
    return runs


class Diagnosis(Presentable):
    """An `answer` in one sentence, the `table` behind it, and its `methods` for a paper."""

    def __init__(
        self, experiment: Experiment, table: pd.DataFrame, panel: Panel, answer: str, method: str
    ) -> None:
        self.table, self.answer, self.findings = table, Prose(answer), list(experiment.findings)
        self._setup, self._panel = experiment.metadata, panel
        self.methods = Prose(
            f"{method} {answer} The analysis used foldwise {experiment.metadata.versions['foldwise']}."
        )

    def to_dict(self) -> dict[str, Any]:
        """The headline facts, ready for JSON."""
        findings = [vars(finding) for finding in self.findings]
        return {"answer": self.answer, "table": plain_records(self.table.reset_index()), "findings": findings}

    def document(self) -> Document:
        metadata = self._setup
        return Document(
            kind=self._panel.title.lower(),
            subject=metadata.plan.target.name,
            conclusion=self.answer,
            findings=self.findings,
            panels=[self._panel],
            account=metadata.account,
            methods=self.methods,
            commands=[metadata.command],
            versions=metadata.versions,
        )
