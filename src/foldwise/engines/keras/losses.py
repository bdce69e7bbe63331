"""A Keras model's loss and last layer, in the terms of `engines.outputs`, and the form of its targets."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from foldwise.data.target import Target
from foldwise.data.task import Predicts
from foldwise.engines.keras.graph import is_stock, last_activation, overridden
from foldwise.engines.keras.internals import all_layers
from foldwise.engines.outputs import (
    GIVES_PROBABILITIES,
    REFUSED,
    Ending,
    Family,
    LossType,
    Mismatch,
    OutputKind,
    are_probabilities,
    check_width,
    describe_doubt,
    ending_from_values,
    find_mismatch,
    loss_targets,
    output_kind_of,
    predicted_by,
    rows_unlike,
)
from foldwise.errors import InputError

PAIRED_ROWS = 6

_FAMILIES: dict[str | None, Family] = {
    "sparse_categorical_crossentropy": "categorical",
    "categorical_crossentropy": "categorical",
    "categorical_focal_crossentropy": "categorical",
    "kl_divergence": "categorical",
    "binary_crossentropy": "binary",
    "binary_focal_crossentropy": "binary",
    "hinge": "margin",
    "squared_hinge": "margin",
    "categorical_hinge": "margin",
    "mean_squared_error": "distance",
    "mean_absolute_error": "distance",
    "mean_absolute_percentage_error": "distance",
    "mean_squared_logarithmic_error": "distance",
    "huber": "distance",
    "log_cosh": "distance",
    "poisson": "distance",
}
_REMEDIES: dict[Mismatch, str] = {
    "regression": 'it is for classes, and the task is regression. Use "mse", or another task',
    "activated twice": "it has from_logits=True, but the model ends in a {ending}. Take one of the two away",
    "several labels": "a row can have several labels. Use a sigmoid and binary_crossentropy",
    "one output": "there is only one output. Use a sigmoid and binary_crossentropy",
    "needs softmax": "it takes probabilities that sum to 1. End the model in a softmax, "
    "or set from_logits=True",
    "needs probabilities": "it takes probabilities. End the model in a sigmoid, or set from_logits=True",
    "gives no probabilities": "its outputs would not be probabilities. Use a cross-entropy, "
    'or task="regression"',
}


@dataclass(frozen=True)
class KnownLoss:
    """One of Keras's own losses."""

    name: str
    options: dict[str, Any]
    reduction: str | None = "sum_over_batch_size"
    dtype: str = "float32"

    @property
    def from_logits(self) -> bool:
        return bool(self.options.get("from_logits"))


@dataclass(frozen=True)
class Contract:
    """The form in which the loss takes targets, and the meaning of the outputs."""

    shape: tuple[int, ...]
    output_kind: OutputKind
    as_codes: bool
    gives_probabilities: bool = True
    as_column: bool | None = None
    """Whether a single target for each row comes as (n, 1) or as (n,). None where the loss takes either."""
    doubt: str | None = None
    """Why the loss may not be the one that the user meant."""

    def targets(self, target: Target) -> np.ndarray:
        """All the targets, in that form."""
        dtype = np.float32 if target.task.is_discrete else keras.config.floatx()
        values = loss_targets(target, int(np.prod(self.shape)), self.as_codes, dtype)
        values = values[:, 0].astype(np.int32) if self.as_codes else values.reshape(-1, *self.shape)
        return values if self.as_column is None else values.reshape((-1, 1) if self.as_column else -1)


def loss_of(model: Any) -> Any:
    """The compiled loss, or else one that a model with its own training step keeps."""
    losses = keras.tree.flatten(getattr(getattr(model, "_compile_loss", None), "_user_loss", None) or [])
    losses = losses or [value for value in vars(model).values() if isinstance(value, keras.Loss)]
    losses = [loss for loss in losses if type(loss).__name__ != "CompileLoss"]
    if len(losses) != 1:
        return None
    try:
        return keras.losses.get(losses[0])
    except ValueError as error:
        raise InputError(f"Keras knows no loss named {losses[0]!r}. Compile with another.") from error


def known_loss(model: Any) -> KnownLoss | None:
    """The model's loss, if it is one of Keras's own and unchanged."""
    loss = loss_of(model)
    if loss is None or not is_stock(loss):
        return None
    if inspect.isfunction(loss):
        return KnownLoss(loss.__name__, {})
    if hasattr(loss, "_fn_kwargs") and is_stock(loss.fn) and not overridden(loss):
        return KnownLoss(loss.fn.__name__, dict(loss._fn_kwargs), loss.reduction, loss.dtype)
    return None


def has_own_objective(model: Any) -> bool:
    """Whether the model replaces Keras's `compute_loss` or `train_step`, or is patched or hooked."""
    methods = (getattr(type(model), name) for name in ("compute_loss", "train_step"))
    return bool(overridden(model)) or not all(map(is_stock, methods))


def is_row_mean(model: Any) -> bool:
    """Whether the loss is known to be a mean over rows. A layer may add a sum over the batch to it."""
    loss = known_loss(model)
    if loss is None or loss.reduction not in ("sum_over_batch_size", "mean") or has_own_objective(model):
        return False
    return all(is_stock(layer) and layer.activity_regularizer is None for layer in all_layers(model))


def predicts(model: Any) -> Predicts:
    """What the model's loss says about the task."""
    function = getattr(loss := loss_of(model), "fn", loss)  # A subclass of a stock loss keeps its function.
    name = getattr(function, "__name__", None) if is_stock(function) else None
    family = _FAMILIES.get(name, "other")
    return predicted_by({family}, family == "distance" and last_activation(model) in GIVES_PROBABILITIES)


def evident_ending(model: Any) -> Ending | None:
    """What the model ends in, or None if its layers do not show it."""
    match last_activation(model):
        case "softmax" | "sigmoid" | "log_softmax" | None as name:
            return name
        case "hard_sigmoid" | "sparse_sigmoid":
            return "sigmoid"
        case "sparsemax":
            return "softmax"
    return "scores"


def observed_ending(outputs: np.ndarray) -> Ending:
    """What the model ends in, from its outputs under widely varied weights."""
    outputs = outputs.reshape(len(outputs), -1).astype(np.float64)
    outputs = outputs[np.isfinite(outputs).all(axis=1)]
    ending = ending_from_values(outputs, tolerance=0.02) if outputs.shape[1] > 1 else "scores"
    return "sigmoid" if ending != "softmax" and are_probabilities(outputs) else ending


def contract_for(model: Any, shape: tuple[int, ...], ending: Ending, target: Target) -> Contract:
    """The contract of a model whose outputs have this shape and ending. Raises InputError on a mismatch."""
    width, loss = int(np.prod(shape)), known_loss(model)
    check_width(width, target)
    if ending == "softmax" and width == 1:
        raise InputError(
            "A softmax over one unit is always 1. End the model in a sigmoid, or in no activation."
        )
    doubt = None if loss is None else _doubt(loss, ending, width, target)
    name = loss.name if loss else None
    as_codes = name == "sparse_categorical_crossentropy"
    if loss is None and target.task.is_exclusive and width > 1:
        as_codes = _takes_codes(model, shape, ending)
    if as_codes and target.soft is not None:
        raise InputError(
            "y holds soft labels, but the loss takes one class for each row. Use categorical_crossentropy."
        )
    loss_type = _type_of(loss) if loss else LossType("other")
    is_unscaled = loss_type.family == "margin" or (doubt is not None and loss_type.takes != "logits")
    gives_probabilities = ending != "scores" or not is_unscaled
    return Contract(shape, output_kind_of(ending, loss_type), as_codes, gives_probabilities, doubt=doubt)


def _type_of(loss: KnownLoss) -> LossType:
    return LossType(_FAMILIES.get(loss.name, "other"), "logits" if loss.from_logits else "probabilities")


def _doubt(loss: KnownLoss, ending: Ending, width: int, target: Target) -> str | None:
    """What is wrong and how to mend it, if the loss does not fit. Raises InputError if it is fatal."""
    mismatch = find_mismatch(_type_of(loss), ending, width, target)
    if target.task.is_discrete and _ignores_other_class(loss.options.get("ignore_class"), target.labels):
        remedy = (
            "it gets the classes numbered from 0, so its ignore_class would mean another. "
            "Leave the rows to ignore out of the data, and ignore_class out of the loss"
        )
    elif loss.name.startswith("sparse_") and target.task.is_discrete and not target.task.is_exclusive:
        remedy = _REMEDIES["several labels"]
    elif mismatch and mismatch in REFUSED:
        remedy = _REMEDIES[mismatch]
    else:
        return mismatch and describe_doubt(loss.name, _REMEDIES[mismatch].format(ending=ending))
    raise InputError(f"The loss {loss.name} does not fit this model: {remedy}.")


def _ignores_other_class(ignored: int | None, labels: np.ndarray) -> bool:
    if ignored is None or labels.dtype.kind not in "iuf":
        return False
    return not np.array_equal(labels == ignored, np.arange(len(labels)) == ignored)


def with_target_shape(contract: Contract, model: Any, x: Any, target: Target) -> Contract:
    """The contract, with the shape in which the user's own code gets a single target for each row.

    That is y's shape, unless only the other pairs targets with rows: a loss that broadcasts (n,) against
    (n, 1) is blind to the order of the targets. `x` is a batch of `PAIRED_ROWS` rows.
    """
    width = int(np.prod(contract.shape))
    if (width > 1 and not contract.as_codes) or (known_loss(model) and not has_own_objective(model)):
        return contract
    truths = np.arange(PAIRED_ROWS) % 2
    outputs = np.eye(width)[truths] if contract.as_codes else truths
    outputs = (outputs * 0.6 + 0.4 / max(width, 2)).astype(keras.config.floatx()).reshape(-1, *contract.shape)
    truths = truths.astype(np.int32 if contract.as_codes else outputs.dtype)

    def pairs_rows(as_column: bool) -> bool:
        def cost(y: np.ndarray) -> float:
            batch = x, y[:, None] if as_column else y, outputs
            with keras.StatelessScope():
                loss = model._compute_loss(*keras.tree.map_structure(keras.ops.convert_to_tensor, batch))
            return float(np.mean(keras.ops.convert_to_numpy(loss)))

        try:
            return not np.isclose(cost(truths), cost(np.roll(truths, 1)), equal_nan=True)
        except Exception:  # Any complaint about shapes means that this is not its form.
            return False

    given = target.is_column
    return replace(contract, as_column=given if pairs_rows(given) or not pairs_rows(not given) else not given)


def _takes_codes(model: Any, shape: tuple[int, ...], ending: Ending) -> bool:
    """Whether a custom loss takes class codes. Given its own form, it prefers right answers to wrong."""
    loss = loss_of(model) or (lambda y, y_pred: model.compute_loss(None, y, y_pred))
    width = int(np.prod(shape))
    sure = (np.eye(width) * 0.9 + 0.1 / width).astype(keras.config.floatx())
    outputs = (sure if ending in GIVES_PROBABILITIES else np.log(sure)).reshape(width, *shape)
    one_hot = np.eye(width, dtype=sure.dtype).reshape(width, *shape)
    codes = np.arange(width, dtype=np.int32)
    takes_codes = any(_rewards_truth(loss, form, outputs) for form in (codes, codes[:, None]))
    return takes_codes and not _rewards_truth(loss, one_hot, outputs)


def _rewards_truth(loss: Callable[..., Any], truths: np.ndarray, outputs: np.ndarray) -> bool:
    width, rows = len(truths), rows_unlike(len(truths))

    def cost(truth: int, guess: int) -> float:
        pair = (keras.ops.convert_to_tensor(v[[c] * rows]) for v, c in ((truths, truth), (outputs, guess)))
        return float(np.mean(keras.ops.convert_to_numpy(loss(*pair))))

    try:
        return all(cost(c, c) < cost(c, (c + 1) % width) for c in {0, 1, width - 1})
    except Exception:  # Any complaint about shapes or types means that this is not its form.
        return False
