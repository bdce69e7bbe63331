"""What a module's last layer gives, and the loss that goes with it."""

import copy
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foldwise.data.target import Target
from foldwise.data.task import Predicts
from foldwise.engines.outputs import Head, check_width, loss_targets
from foldwise.engines.seeding import declared_parameters
from foldwise.engines.torch.calling import main_output
from foldwise.engines.torch.forms import rows_unlike, suits
from foldwise.errors import InputError

Ending = Literal["logits", "softmax", "log_softmax", "sigmoid"]


class ProbabilityLoss(nn.NLLLoss):
    """Cross-entropy for a module that ends in a softmax."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return super().forward(input.clamp_min(torch.finfo(input.dtype).tiny).log(), target)


_CLASSES = {
    F.cross_entropy: nn.CrossEntropyLoss,
    F.nll_loss: nn.NLLLoss,
    F.binary_cross_entropy: nn.BCELoss,
    F.binary_cross_entropy_with_logits: nn.BCEWithLogitsLoss,
    F.mse_loss: nn.MSELoss,
    F.l1_loss: nn.L1Loss,
    F.huber_loss: nn.HuberLoss,
    F.smooth_l1_loss: nn.SmoothL1Loss,
}
_ON_CODES = nn.CrossEntropyLoss | nn.NLLLoss
_ON_LABELS = nn.BCELoss | nn.BCEWithLogitsLoss
_ON_VALUES = nn.MSELoss | nn.L1Loss | nn.HuberLoss | nn.SmoothL1Loss
_GIVES = {
    "logits": "logits",
    "softmax": "probabilities from a softmax",
    "log_softmax": "log-probabilities",
    "sigmoid": "probabilities from a sigmoid",
}
_KEEP_THE_RANGE = (
    "View",
    "Reshape",
    "UnsafeView",
    "Squeeze",
    "Unsqueeze",
    "Select",
    "Slice",
    "Clone",
    "Clamp",
)


def as_loss(loss: Any) -> Any:
    """Classes, and torch's own functions, become modules."""
    loss = next((kind for function, kind in _CLASSES.items() if loss is function), loss)
    return loss() if isinstance(loss, type) else loss


def loss_predicts(loss: Any) -> Predicts:
    loss = as_loss(loss)
    if isinstance(loss, _ON_CODES | _ON_LABELS):
        return "classes"
    return "values" if isinstance(loss, _ON_VALUES) else None


def history_of(outputs: Tensor) -> Iterator[Any]:
    """The nodes of autograd's graph, nearest to the outputs first."""
    nodes: list[Any] = [outputs.grad_fn] if outputs.grad_fn else []
    seen = set(nodes)
    for node in nodes:
        yield node
        earlier = dict.fromkeys(n for n, _ in node.next_functions if n is not None and n not in seen)
        seen.update(earlier)
        nodes.extend(earlier)


def parameters_behind(outputs: Tensor) -> list[nn.Parameter]:
    leaves = (getattr(node, "variable", None) for node in history_of(outputs))
    return [leaf for leaf in leaves if isinstance(leaf, nn.Parameter)]


def ending_of(outputs: Tensor) -> Ending:
    """Logits can lie between 0 and 1 by chance, so a sigmoid is known by the operation itself."""
    names = (node.name() for node in history_of(outputs))
    last = next((name for name in names if not name.startswith(_KEEP_THE_RANGE)), "")
    if last.startswith(("Sigmoid", "Hardsigmoid")):
        return "sigmoid"
    values = outputs.detach().cpu().double()
    if outputs.shape[1] > 1 or "Softmax" in last:
        if (values >= 0).all() and ((values.sum(1) - 1).abs() < 1e-4).all():
            return "softmax"
        if (values.logsumexp(1).abs() < 1e-4).all():
            return "log_softmax"
    return "logits"


class Objective:
    """A loss, fitted to the task and to the outputs of the module."""

    def __init__(self, loss: Any, outputs: Tensor, target: Target) -> None:
        self.task, self.width, self.ending = target.task, outputs.shape[1], ending_of(outputs)
        check_width(self.width, target)
        self._picks_one = self.task == "classification" and self.width > 1
        if self.task != "regression" and "softmax" in self.ending and not self._picks_one:
            raise InputError(
                "The module ends in a softmax, which needs one output for each of several exclusive classes. "
                "For one output, or for several labels, end it in a sigmoid or in nothing."
            )
        self.loss = self._usual_loss() if loss is None else loss
        if isinstance(self.loss, nn.BCELoss) and _are_probabilities(outputs) and self.ending == "logits":
            self.ending = "sigmoid"
        if not self._fits():
            usual = type(self._usual_loss())
            remedy = "Drop the softmax" if usual is ProbabilityLoss else f"Use {usual.__name__}"
            raise InputError(
                f"{self.name} does not fit a module that gives {self.width} {_GIVES[self.ending]} for "
                f"{target.describe()}. {remedy}, or leave the loss out."
            )
        self.is_custom = loss_predicts(self.loss) is None
        self._takes_codes = self._picks_one and not isinstance(self.loss, _ON_LABELS | _ON_VALUES)
        self._is_flat = False
        self.is_summed = getattr(self.loss, "reduction", None) == "sum"

    @property
    def name(self) -> str:
        if isinstance(self.loss, ProbabilityLoss):
            return "cross-entropy"
        return getattr(self.loss, "__name__", type(self.loss).__name__)

    @property
    def head(self) -> Head:
        if self.ending == "logits":
            return "independent_logits" if isinstance(self.loss, nn.BCEWithLogitsLoss) else "logits"
        return "log_probabilities" if self.ending == "log_softmax" else "probabilities"

    def _usual_loss(self) -> nn.Module:
        if self.task == "regression":
            return nn.MSELoss()
        if self.ending == "logits":
            return nn.CrossEntropyLoss() if self._picks_one else nn.BCEWithLogitsLoss()
        return {"softmax": ProbabilityLoss, "log_softmax": nn.NLLLoss, "sigmoid": nn.BCELoss}[self.ending]()

    def _fits(self) -> bool:
        gives_probabilities = self.ending in ("softmax", "sigmoid")
        match self.loss:
            case ProbabilityLoss():
                return True
            case nn.CrossEntropyLoss():
                return self._picks_one and not gives_probabilities
            case nn.NLLLoss():
                return self._picks_one and self.ending == "log_softmax"
            case nn.BCEWithLogitsLoss():
                return self.task != "regression" and self.ending == "logits"
            case nn.BCELoss():
                return gives_probabilities
        return not isinstance(self.loss, _ON_VALUES) or self.task == "regression" or gives_probabilities

    def find_form(self, returned: Any) -> None:
        """Try which targets the user's own loss takes, on what the module `returned` for `rows_unlike`."""
        rows = rows_unlike(self.width)
        outputs = main_output(returned, rows)
        given = returned if isinstance(returned, tuple | list) else outputs
        if self._picks_one:
            codes = torch.arange(rows, device=outputs.device) % self.width
            one_hot = F.one_hot(codes, self.width).to(outputs)
            self._takes_codes = suits(self.loss, given, codes) or not suits(self.loss, given, one_hot)
        elif self.width == 1:
            flat = (torch.arange(rows) % 2).to(outputs)
            self._is_flat = not suits(self.loss, given, flat[:, None]) and suits(self.loss, given, flat)

    def targets(self, target: Target, floats: torch.dtype) -> Tensor:
        if self._takes_codes:
            return torch.tensor(target.values)
        values = target.values if self.task == "regression" else loss_targets(target, self.width, False)
        return torch.tensor(np.ascontiguousarray(values), dtype=floats)

    def __call__(self, returned: Any, targets: Tensor, weights: Tensor | None) -> Tensor:
        """A batch's loss. The user's own loss gets all of a tuple, which may hold more than predictions."""
        if not (self.is_custom and isinstance(returned, tuple | list)):
            returned = main_output(returned, targets.shape[0])
        if self._is_flat:
            targets = targets[:, 0]
        if isinstance(self.loss, nn.BCELoss):
            # It would crash on NaN, and on a GPU for good. Passing the NaN on lets divergence be reported.
            return self._reduce(returned.nan_to_num(0.5), targets, weights) + 0 * returned.detach().sum()
        return self._reduce(returned, targets, weights)

    def _reduce(self, returned: Any, targets: Tensor, weights: Tensor | None) -> Tensor:
        if weights is None:
            loss = self.loss(returned, targets)
            return loss.mean() if loss.ndim else loss
        weighted = self._by_row(returned, targets) * weights[:, None]
        if self.is_summed:
            return weighted.sum()
        if isinstance(self.loss, _ON_CODES) and self.loss.weight is not None:
            return weighted.mean() / self.loss.weight[targets].mean()
        return weighted.mean()

    def _by_row(self, outputs: Any, targets: Tensor) -> Tensor:
        loss, options = self.loss, {}
        if hasattr(loss, "reduction"):
            loss = copy.copy(loss)
            loss.reduction = "none"
        elif "reduction" in declared_parameters(loss):
            options = {"reduction": "none"}
        losses = loss(outputs, targets, **options)
        if losses.shape[:1] != targets.shape[:1]:
            raise InputError(
                f"The loss {self.name} gives one number for a batch, so rows cannot be weighted. "
                "Have it return a value for each row."
            )
        return losses.reshape(len(targets), -1)

    def are_right(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self._picks_one:
            return outputs.argmax(-1) == (targets if self._takes_codes else targets.argmax(-1))
        return ((outputs > (0.5 if self.ending == "sigmoid" else 0)) == (targets > 0.5)).all(-1)


def _are_probabilities(outputs: Tensor) -> bool:
    """Such as the mean of several sigmoids."""
    is_squashed = any(node.name().startswith(("Sigmoid", "Softmax")) for node in history_of(outputs))
    return is_squashed and bool(((outputs >= 0) & (outputs <= 1)).all())
