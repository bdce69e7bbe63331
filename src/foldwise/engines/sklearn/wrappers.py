"""What skorch's and Keras's scikit-learn wrappers need beyond the estimator interface."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from foldwise.engines.seeding import declared_parameters
from foldwise.engines.sklearn.model import all_parts, has_base
from foldwise.splits import Fit


def is_skorch_net(part: Any) -> bool:
    return has_base(part, "skorch.NeuralNet")


def is_keras_wrapper(part: Any) -> bool:
    return has_base(part, "keras.SKLBase")


def is_network(part: Any) -> bool:
    return has_base(part, "torch.Module", "keras.Layer")


def separate_checkpoints(model: Any, fit: Fit) -> None:
    """With one file, `load_best` could give this fit the weights of another that runs beside it."""
    for part in all_parts(model):
        if has_base(part, "skorch.Checkpoint", "skorch.TrainEndCheckpoint"):
            part.fn_prefix = f"fit{fit.index}_{os.getpid()}_{part.fn_prefix}"


@dataclass(frozen=True)
class TensorForm:
    """The types and shapes that a skorch net needs, since it converts nothing itself."""

    floats: str
    target_shape: tuple[int, ...] | None
    """Of one row of the module's output, if the loss compares that with floating-point targets."""
    by_column: bool
    """Whether `forward` takes a frame's columns as keywords."""

    @classmethod
    def of(cls, net: Any, features: Any, is_classes: bool) -> "TensorForm":
        """From an initialised net, and a few rows as they reach it."""
        import torch

        is_double = any(weights.dtype == torch.float64 for weights in net.module_.parameters())
        declared = declared_parameters(net.module_.forward)
        by_column = isinstance(features, pd.DataFrame) and (
            "kwargs" in declared or not declared.isdisjoint(features.columns)
        )
        form = cls("float64" if is_double else "float32", None, by_column)
        if is_classes and not has_base(net, "skorch.NeuralNetBinaryClassifier"):
            return form
        outputs = net.forward(form.features(features))
        shape = (outputs[0] if isinstance(outputs, tuple) else outputs).shape[1:]
        return cls(form.floats, tuple(shape), by_column)

    def features(self, X: Any, for_net: bool = True) -> Any:
        """Steps before the net may need a frame's names, and mostly keep the precision that they get."""
        if isinstance(X, pd.DataFrame):
            if not for_net or self.by_column:
                return X.astype(dict.fromkeys(X.select_dtypes("floating"), self.floats))
            X = X.to_numpy()
        return X.astype(self.floats, copy=False) if X.dtype.kind == "f" else X

    def targets(self, y: np.ndarray) -> np.ndarray:
        """A loss would broadcast a vector of targets against a column of outputs, and learn their mean."""
        if self.target_shape is None:
            return y.ravel().astype(np.int64)
        fits = y[0].size == np.prod(self.target_shape)
        return (y.reshape(len(y), *self.target_shape) if fits else y).astype(self.floats)
