"""What reports read from an evaluation."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
import pandas as pd

from foldwise.checks import Finding
from foldwise.execution.run import Metadata
from foldwise.execution.trainer import Outcome
from foldwise.metrics.definition import Metric
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.stats import Estimate


class Evaluated(Protocol):
    """As `results.Evaluation` offers it."""

    @property
    def metadata(self) -> Metadata: ...
    @property
    def out_of_fold(self) -> OutOfFold: ...
    @property
    def metrics(self) -> tuple[Metric, ...]: ...
    @property
    def estimates(self) -> Mapping[str, Estimate]: ...
    @property
    def findings(self) -> list[Finding]: ...
    @property
    def thumbnails(self) -> Mapping[int, np.ndarray]: ...
    @property
    def file_names(self) -> Mapping[int, str]: ...
    @property
    def outcomes(self) -> Sequence[Outcome]: ...
    @property
    def summary(self) -> pd.DataFrame: ...
    @property
    def scores(self) -> pd.DataFrame: ...
