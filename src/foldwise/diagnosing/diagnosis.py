"""What `variability` and `learning_curve` share."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from foldwise.errors import FitError
from foldwise.labelling import labelled
from foldwise.presenting import Presented, plain_records
from foldwise.recording import train_together
from foldwise.runs.run import Run
from foldwise.study import Study
from foldwise.views.brief import Brief, Panel
from foldwise.views.terminal import Prose

NOT_TAKEN = ("out", "refit")


def train_all(studies: Mapping[str, Study], arguments: Mapping[str, Any]) -> list[Run]:
    """`studies` go by their labels. Leaving a failure out would bias the answer, so it is raised."""
    runs, each = [], [labelled(study, label) for label, study in studies.items()]
    for run in train_together(each, arguments["n_jobs"], arguments["executor"], None, arguments["progress"]):
        if isinstance(run, FitError):
            raise run
        runs.append(run)
    return runs


class Diagnosis(Presented):
    """An `answer` in one sentence, the `table` behind it, and its `methods` for a paper."""

    def __init__(self, study: Study, table: pd.DataFrame, panel: Panel, answer: str, method: str) -> None:
        self.table, self.answer, self.findings = table, Prose(answer), list(study.findings)
        self._setup, self._panel = study.setup, panel
        self.methods = Prose(
            f"{method} {answer} The analysis used foldwise {study.setup.versions['foldwise']}."
        )

    def to_dict(self) -> dict[str, Any]:
        """The headline facts, ready for JSON."""
        findings = [vars(finding) for finding in self.findings]
        return {"answer": self.answer, "table": plain_records(self.table.reset_index()), "findings": findings}

    def brief(self) -> Brief:
        setup = self._setup
        return Brief(
            kind=self._panel.title.lower(),
            subject=setup.plan.target.name,
            conclusion=self.answer,
            findings=self.findings,
            panels=[self._panel],
            account=setup.account,
            methods=self.methods,
            commands=[setup.command],
            versions=setup.versions,
        )
