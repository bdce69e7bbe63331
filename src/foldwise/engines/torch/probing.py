"""Finding out what a user's own loss takes and means, by calling it."""

import contextlib
import math
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from foldwise.engines.torch.calls import main_tensor
from foldwise.engines.torch.copying import Copier

LINKS: dict[str, tuple[Callable[[float], float], Callable[[Tensor], Tensor]]] = {
    "log": (math.log, torch.exp),
    "log1p": (math.log1p, torch.expm1),
    "logit": (lambda share: math.log(share / (1 - share)), torch.sigmoid),
}
"""What a regression's output may be of its target, and the way back."""


class Probe(TorchFunctionMode):
    """One call of a loss, and what it showed. It calls a copy, since a loss may count its calls."""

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
    def badness(self) -> int:
        """0 if the call worked, 1 if it broadcast rows against each other, and 2 if it failed."""
        return 2 if self.fails else int(self.crosses)


def reads_codes(loss: Any, outputs: Tensor, column: Tensor) -> bool:
    """Whether it favours the right classes. A loss for one-hot rows may broadcast the column instead."""
    right = torch.full_like(outputs, 0.1).scatter(1, column, 0.8)
    return Probe(loss, right, column).value < Probe(loss, right, column.roll(1, 0)).value - 1e-4


def takes_signs(loss: Any, outputs: Tensor, labels: Tensor) -> bool:
    """Whether, as for a hinge, swapping the classes and negating the outputs takes -1 and 1, not 0 and 1."""
    logits = torch.linspace(-0.9, 0.6, outputs.numel()).to(outputs).view_as(outputs)

    def is_even(targets: Tensor, swapped: Tensor) -> bool:
        values = Probe(loss, logits, targets).value, Probe(loss, -logits, swapped).value
        return math.isclose(*values, rel_tol=1e-5)

    return is_even(2 * labels - 1, 1 - 2 * labels) and not is_even(labels, 1 - labels)


def find_link(loss: Any, given: Any, targets: Tensor) -> str | None:
    """The function of the targets at which the loss is least, as a Poisson loss is at their logarithm."""

    def value(output: float, level: float) -> float:
        outputs = torch.full_like(main_tensor(given), output)
        returned = outputs if isinstance(given, Tensor) else (outputs, *given[1:])
        return Probe(loss, returned, torch.full_like(targets, level)).value

    def is_least(output: float, level: float) -> bool:
        least = value(output, level)
        return all(least < value(output + step, level) for step in (0.03, -0.03))

    # One level could match by chance, under a penalty that shrinks the outputs.
    return next((name for name, (f, _) in LINKS.items() if all(is_least(f(y), y) for y in (0.2, 0.95))), None)
