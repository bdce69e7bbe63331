"""What a model's loss and last layer say about its targets and outputs."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import keras
import numpy as np

from foldwise.data.target import Target
from foldwise.data.task import Predicts
from foldwise.engines.keras.graph import is_stock, last_activation, overridden
from foldwise.engines.outputs import OutputKind, check_width, loss_targets
from foldwise.errors import InputError

Ending = Literal["softmax", "sigmoid", "log_softmax", "scores"]

PAIRED_ROWS = 6
_CATEGORICAL = {
    "sparse_categorical_crossentropy",
    "categorical_crossentropy",
    "categorical_focal_crossentropy",
    "kl_divergence",
}
_BINARY = {"binary_crossentropy", "binary_focal_crossentropy"}
_MARGINS = {"hinge", "squared_hinge", "categorical_hinge"}
_DISTANCES = {
    "mean_squared_error",
    "mean_absolute_error",
    "mean_absolute_percentage_error",
    "mean_squared_logarithmic_error",
    "huber",
    "log_cosh",
    "poisson",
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

    def targets(self, target: Target) -> np.ndarray:
        if not target.task.is_discrete:
            values = target.values.astype(keras.config.floatx())
        else:
            values = loss_targets(target, int(np.prod(self.shape)), self.as_codes)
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
    loss = loss_of(model)
    if loss is None or not is_stock(loss):
        return None
    if inspect.isfunction(loss):
        return KnownLoss(loss.__name__, {})
    if hasattr(loss, "_fn_kwargs") and is_stock(loss.fn) and not overridden(loss):
        return KnownLoss(loss.fn.__name__, dict(loss._fn_kwargs), loss.reduction, loss.dtype)
    return None


def has_own_objective(model: Any) -> bool:
    methods = (getattr(type(model), name) for name in ("compute_loss", "train_step"))
    return bool(overridden(model)) or not all(map(is_stock, methods))


def is_row_mean(model: Any) -> bool:
    """Whether the loss is known to be a mean over rows. A layer may add a sum over the batch to it."""
    loss = known_loss(model)
    if loss is None or loss.reduction not in ("sum_over_batch_size", "mean") or has_own_objective(model):
        return False
    return all(is_stock(layer) and layer.activity_regularizer is None for layer in model._flatten_layers())


def predicts(model: Any) -> Predicts:
    function = getattr(loss := loss_of(model), "fn", loss)  # A subclass of a stock loss keeps its function.
    name = getattr(function, "__name__", None) if is_stock(function) else None
    if name in _CATEGORICAL | _BINARY | _MARGINS:
        return "classes"
    return "values" if name in _DISTANCES and last_activation(model) not in ("softmax", "sigmoid") else None


def evident_ending(model: Any) -> Ending | None:
    match last_activation(model):
        case "softmax" | "sigmoid" | "log_softmax" | None as name:
            return name
        case "hard_sigmoid" | "sparse_sigmoid":
            return "sigmoid"
        case "sparsemax":
            return "softmax"
    return "scores"


def observed_ending(outputs: np.ndarray) -> Ending:
    """From what the model gives under widely varied weights."""
    outputs = outputs.reshape(len(outputs), -1).astype(np.float64)
    outputs = outputs[np.isfinite(outputs).all(axis=1)]
    is_wide = outputs.shape[1] > 1
    if ((outputs >= 0) & (outputs <= 1)).all():
        return "softmax" if is_wide and np.allclose(outputs.sum(axis=1), 1, atol=0.02) else "sigmoid"
    is_log = is_wide and np.allclose(np.logaddexp.reduce(outputs, axis=1), 0, atol=0.02)
    return "log_softmax" if is_log else "scores"


def contract_for(model: Any, shape: tuple[int, ...], ending: Ending, target: Target) -> Contract:
    """Refuses a width, loss and last layer that do not go together with these targets."""
    width, loss = int(np.prod(shape)), known_loss(model)
    check_width(width, target)
    if ending == "softmax" and width == 1:
        raise InputError(
            "A softmax over one unit is always 1. End the model in a sigmoid, or in no activation."
        )
    if loss is not None and (misfit := _misfit(loss, ending, width, target)):
        raise InputError(f"The loss {loss.name} does not fit this model: {misfit}.")
    name = loss.name if loss else None
    output_kind: OutputKind = "independent_logits" if name in _BINARY else "logits"
    if ending != "scores":
        output_kind = "log_probabilities" if ending == "log_softmax" else "probabilities"
    as_codes = name == "sparse_categorical_crossentropy"
    if loss is None and target.task.is_exclusive and width > 1:
        as_codes = _takes_codes(model, shape, ending)
    if as_codes and target.soft is not None:
        raise InputError(
            "y holds soft labels, but the loss takes one class for each row. Use categorical_crossentropy."
        )
    return Contract(shape, output_kind, as_codes, ending != "scores" or name not in _MARGINS)


def _misfit(loss: KnownLoss, ending: Ending, width: int, target: Target) -> str | None:
    is_squashed = ending in ("softmax", "sigmoid")
    if not target.task.is_discrete:
        are_shares = is_squashed and target.values.min() >= 0 and target.values.max() <= 1
        if loss.name in _CATEGORICAL | _BINARY | _MARGINS and (loss.from_logits or not are_shares):
            return 'it is for classes, and the task is regression. Use "mse", or another task'
        return None
    if _ignores_other_class(loss.options.get("ignore_class"), target.labels):
        return (
            "it gets the classes numbered from 0, so its ignore_class would mean another. "
            "Leave the rows to ignore out of the data, and ignore_class out of the loss"
        )
    if loss.from_logits and is_squashed:
        return f"it has from_logits=True, but the model ends in a {ending}. Take one of the two away"
    if not target.task.is_exclusive and (loss.name in _CATEGORICAL or "softmax" in ending):
        return "a row can have several labels. Use a sigmoid and binary_crossentropy"
    if loss.name in _CATEGORICAL and width == 1:
        return "there is only one output. Use a sigmoid and binary_crossentropy"
    if loss.name in _CATEGORICAL and not loss.from_logits and ending != "softmax":
        return "it takes probabilities that sum to 1. End the model in a softmax, or set from_logits=True"
    if loss.name in _BINARY and not loss.from_logits and not is_squashed:
        return "it takes probabilities. End the model in a sigmoid, or set from_logits=True"
    if loss.name in _DISTANCES and not is_squashed:
        return 'its outputs would not be probabilities. Use a cross-entropy, or task="regression"'
    return None


def _ignores_other_class(ignored: int | None, labels: np.ndarray) -> bool:
    if ignored is None or labels.dtype.kind not in "iuf":
        return False
    return not np.array_equal(labels == ignored, np.arange(len(labels)) == ignored)


def with_target_shape(contract: Contract, model: Any, x: Any, target: Target) -> Contract:
    """The user's own code gets single targets in y's shape, unless only the other pairs them with rows.

    `x` is a batch of `PAIRED_ROWS` rows. A loss that broadcasts (n,) against (n, 1) compares every target
    with every output, so the order of the targets makes no difference to it.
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
    """A custom loss shows its form: given the right one, it prefers right answers to wrong ones."""
    loss = loss_of(model) or (lambda y, y_pred: model.compute_loss(None, y, y_pred))
    width = int(np.prod(shape))
    sure = (np.eye(width) * 0.9 + 0.1 / width).astype(keras.config.floatx())
    outputs = (sure if ending in ("softmax", "sigmoid") else np.log(sure)).reshape(width, *shape)
    one_hot = np.eye(width, dtype=sure.dtype).reshape(width, *shape)
    codes = np.arange(width, dtype=np.int32)
    takes_codes = any(_rewards_truth(loss, form, outputs) for form in (codes, codes[:, None]))
    return takes_codes and not _rewards_truth(loss, one_hot, outputs)


def _rewards_truth(loss: Callable[..., Any], truths: np.ndarray, outputs: np.ndarray) -> bool:
    width = len(truths)

    def cost(truth: int, guess: int) -> float:
        rows = 7 if width != 7 else 5  # Unlike the width, so that a wrong form cannot broadcast by luck.
        pair = (keras.ops.convert_to_tensor(v[[c] * rows]) for v, c in ((truths, truth), (outputs, guess)))
        return float(np.mean(keras.ops.convert_to_numpy(loss(*pair))))

    try:
        return all(cost(c, c) < cost(c, (c + 1) % width) for c in {0, 1, width - 1})
    except Exception:  # Any complaint about shapes or types means that this is not its form.
        return False
