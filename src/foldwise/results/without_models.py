"""A run of predictions whose models foldwise does not hold, so that they are scored and stored as any are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from foldwise.data.preprocessing.inputs import Preprocessor
from foldwise.data.reader import Reader
from foldwise.engines.protocol import HISTORY, ModelInfo, Prediction
from foldwise.execution.run import NO_ENGINE, Metadata, Run, RunMetadata
from foldwise.execution.trainer import FoldModel, Outcome

READS_NOTHING = Reader(shape=(), columns=None, encoded=False, schema=None, allow_nan=True)
_NO_PREDICTOR: Any = None


def run_of(metadata: Metadata, predictions: Sequence[Prediction], model: str, confidence: Any) -> Run:
    """`predictions` are for each split's test rows. `model` and `confidence` are as in `ModelInfo`."""
    info, history = ModelInfo(NO_ENGINE, model, "", confidence=confidence), np.empty((0, len(HISTORY)))
    outcomes = (
        Outcome(index, FoldModel(Preprocessor(), _NO_PREDICTOR, each.threshold), each, history, None)
        for index, each in enumerate(predictions)
    )
    return Run(
        RunMetadata(**vars(metadata.without_model()), model_info=info, reader=READS_NOTHING), tuple(outcomes)
    )
