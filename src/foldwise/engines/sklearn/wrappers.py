"""What a skorch net needs beyond the estimator interface: tensors of its own form, and its own files."""

import contextlib
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.features import as_array
from foldwise.engines.protocol import Job
from foldwise.engines.seeding import declared_parameters
from foldwise.engines.sklearn.model import all_parts, has_base, is_skorch_net, placed_parts
from foldwise.errors import InputError
from foldwise.splits import Fit


def separate_checkpoints(model: Any, fit: Fit) -> None:
    """Give this fit its own files. With one file, `load_best` could load another fit's weights."""
    for part in all_parts(model):
        if has_base(part, "skorch.Checkpoint", "skorch.TrainEndCheckpoint"):
            part.fn_prefix = f"fit{fit.index}_{os.getpid()}_{part.fn_prefix}"


def refuse_fixed_validation(model: Any, sample: Job) -> None:
    """Refuse a `predefined_split` that callbacks can act on, unless its rows are known to lie outside X."""
    for net, before in placed_parts(model):
        valid = getattr(net.train_split, "keywords", {}).get("valid_ds") if is_skorch_net(net) else None
        if valid is None or not net.callbacks or net.callbacks == "disable":
            continue
        inputs, preprocessor = sample.data.inputs, sample.data.preprocessor
        is_comparable = not before and preprocessor.encoding is None and preprocessor.transformer is None
        with contextlib.suppress(TypeError, ValueError):  # Rows that are not plain arrays.
            held = {as_array(row[0]).astype("float32").tobytes() for row in valid}
            rows = as_array(inputs.source.features).astype("float32", copy=False)
            if is_comparable and held.isdisjoint(row.tobytes() for row in rows):
                continue
        raise InputError(
            "The rows of the net's predefined_split are in X, or cannot be compared with it, so test rows "
            "could steer its callbacks. Use train_split=ValidSplit(...), which takes training rows."
        )


@dataclass(frozen=True)
class TensorForm:
    """The types and shapes that a skorch net needs, since it converts nothing itself."""

    floats: str
    target_shape: tuple[int, ...] | None
    """Of one row of the module's output, if the loss compares that with floating-point targets."""
    by_column: bool
    """Whether `forward` takes a frame's columns as keywords."""
    width: int | None = None
    """The number of outputs, if the loss takes an output's number as the target."""

    @classmethod
    def of(cls, net: Any, features: Any, is_classes: bool) -> "TensorForm":
        """The form for an initialised net, given a few rows as they reach it."""
        import torch

        is_double = any(weights.dtype == torch.float64 for weights in net.module_.parameters())
        declared = declared_parameters(net.module_.forward)
        by_column = isinstance(features, pd.DataFrame) and (
            "kwargs" in declared or not declared.isdisjoint(features.columns)
        )
        form = cls("float64" if is_double else "float32", None, by_column)
        outputs = net.forward(form.features(features))
        shape = (outputs[0] if isinstance(outputs, tuple) else outputs).shape[1:]
        if is_classes and not has_base(net, "skorch.NeuralNetBinaryClassifier"):
            return replace(form, width=shape.numel())
        return replace(form, target_shape=tuple(shape))

    def features(self, X: Any, for_net: bool = True) -> Any:
        """X in the net's precision. A frame stays one for steps before the net, which may need its names."""
        if isinstance(X, pd.DataFrame):
            if not for_net or self.by_column:
                return X.astype(dict.fromkeys(X.select_dtypes("floating"), self.floats))
            X = X.to_numpy()
        return X.astype(self.floats, copy=False) if X.dtype.kind == "f" else X

    def targets(self, y: np.ndarray) -> np.ndarray:
        """y as the loss takes it. A vector would be broadcast against a column of outputs."""
        if self.target_shape is None:
            return y.ravel().astype(np.int64)
        fits = y[0].size == np.prod(self.target_shape)
        return (y.reshape(len(y), *self.target_shape) if fits else y).astype(self.floats)
