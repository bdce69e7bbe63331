"""Trying the user's own loss, to learn what it computes and which targets it was written for."""

import contextlib
import math
import warnings
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from foldwise.data.task import Predicts
from foldwise.engines.torch.machine import borrowed
from foldwise.engines.torch.references import Copier

_ON_CLASSES = {
    *("cross_entropy", "nll_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits"),
    *("soft_margin_loss", "multi_margin_loss", "multilabel_soft_margin_loss"),
}
_ON_VALUES = {"mse_loss", "l1_loss", "huber_loss", "smooth_l1_loss", "poisson_nll_loss", "gaussian_nll_loss"}
_SQUASHING = {"softmax", "log_softmax", "sigmoid", "log_sigmoid", "one_hot"}


def rows_unlike(width: int) -> int:
    """A size of batch that cannot be mistaken for the number of outputs."""
    return 7 if width != 7 else 5


class Trial(TorchFunctionMode):
    """One call of a copy of the loss, which may count its calls."""

    def __init__(self, loss: Any, returned: Any, targets: Tensor) -> None:
        super().__init__()
        self._rows, self.value, self.fails = len(targets), math.nan, True
        self.calls: dict[str, dict[str, Any]] = {}
        """The keywords of each of torch's functions that it called."""
        self.crosses = False
        """Whether a column met a flat tensor, which silently sets each row against all the others."""
        # Any complaint about shapes or types means that this is not its form.
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            loss = Copier().copy(loss)
            with self:
                value = loss(returned, targets.clone())
            self.value, self.fails = float(value.sum()), False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        self.calls[name] = kwargs
        shapes = [part.shape for part in (*args, *kwargs.values()) if isinstance(part, Tensor)]
        row_axes = {len(shape) for shape in shapes if shape[:1] == (self._rows,) == (shape.numel(),)}
        result = func(*args, **kwargs)
        is_square = isinstance(result, Tensor) and result.shape.count(self._rows) > 1
        self.crosses |= len(row_axes) > 1 and (is_square or name.endswith("_loss"))  # A loss then reduces.
        return result

    @property
    def misfit(self) -> int:
        return 2 if self.fails else int(self.crosses)


def predicted_by(loss: Any) -> Predicts:
    """By which of torch's losses it calls."""
    with borrowed(0):
        rows, outputs = torch.arange(7) % 2, torch.rand(7, 2)
        forms = (
            (outputs, rows),
            (outputs[:, :1], rows[:, None].to(outputs)),
            (outputs[:, 0], rows.to(outputs)),
        )
        called = {name for form in forms for name in Trial(loss, *form).calls}
    if called & _ON_CLASSES:
        return None if called & _ON_VALUES else "classes"
    return "values" if called & _ON_VALUES and not called & _SQUASHING else None


def reads_codes(loss: Any, outputs: Tensor, column: Tensor) -> bool:
    """Whether it favours the right classes. A loss for one-hot rows may broadcast the column instead."""
    right = torch.full_like(outputs, 0.1).scatter(1, column, 0.8)
    return Trial(loss, right, column).value < Trial(loss, right, column.roll(1, 0)).value - 1e-4


def takes_signs(loss: Any, outputs: Tensor, labels: Tensor) -> bool:
    """Whether, as for a hinge, swapping the classes and negating the outputs takes -1 and 1, not 0 and 1."""
    logits = torch.linspace(-0.9, 0.6, outputs.numel()).to(outputs).view_as(outputs)

    def is_even(targets: Tensor, swapped: Tensor) -> bool:
        values = Trial(loss, logits, targets).value, Trial(loss, -logits, swapped).value
        return math.isclose(*values, rel_tol=1e-5)

    return is_even(2 * labels - 1, 1 - 2 * labels) and not is_even(labels, 1 - labels)
