"""What `split` returns: a plan's splits, for training that is done elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from foldwise.checks import Finding
from foldwise.execution.run import Metadata
from foldwise.reporting import terminal
from foldwise.results.evaluation import Evaluation


@dataclass(frozen=True, eq=False, repr=False)
class Folds(Sequence):
    """A (train, test) pair of positions in X for each fit. scikit-learn takes this as `cv`.

    It also knows the groups, blocks and times behind them, which `cross_validate` and `from_predictions` use.
    """

    metadata: Metadata
    findings: list[Finding]

    def __len__(self) -> int:
        return len(self.metadata.plan)

    def __getitem__(self, index: Any) -> Any:
        plan, positions = self.metadata.plan, self.metadata.positions
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        split = plan.splits[index]
        return positions[plan.train_rows(split)], positions[split.test]

    @property
    def table(self) -> pd.DataFrame:
        """A line for each row that each fit uses: `fit`, `repeat`, `fold`, `row`, and its `role`."""
        sides, splits = [side for pair in self for side in pair], self.metadata.plan.splits
        places = np.arange(len(sides)).repeat([len(side) for side in sides])
        fits = places // 2
        return pd.DataFrame(
            {"fit": fits}
            | {name: np.array([getattr(each, name) for each in splits])[fits] for name in ("repeat", "fold")}
            | {"row": np.concatenate(sides), "role": pd.Categorical.from_codes(places % 2, ["train", "test"])}
        )

    def unscored(self) -> Evaluation:
        """An evaluation on these folds without predictions, which lends its folds as any result does."""
        no_predictions: Any = None
        return Evaluation(
            metadata=self.metadata,
            findings=self.findings,
            out_of_fold=no_predictions,
            metrics=(),
            estimates={},
        )

    def to_dict(self) -> dict[str, Any]:
        """The headline facts, ready for JSON."""
        return {
            "task": self.metadata.plan.target.task.name,
            "rows": len(self.metadata.positions),
            "fits": len(self),
            "findings": [vars(finding) for finding in self.findings],
        }

    def __repr__(self) -> str:
        return terminal.sections(
            terminal.account_text(self.metadata.account), terminal.findings_text(self.findings)
        )
