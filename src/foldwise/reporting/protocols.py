"""What the views need of a result."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
import pandas as pd

from foldwise.checks import Finding
from foldwise.execution.run import Run
from foldwise.metrics.definition import Metric
from foldwise.stats import Estimate


class Evaluated(Protocol):
    run: Run
    metrics: tuple[Metric, ...]
    estimates: Mapping[str, Estimate]
    findings: list[Finding]
    thumbnails: dict[int, np.ndarray]
    file_names: dict[int, str]

    @property
    def summary(self) -> pd.DataFrame: ...

    @property
    def scores(self) -> pd.DataFrame: ...
