"""What a module's last layer gives, and the loss that goes with it."""

import contextlib
import copy
import itertools
import math
import warnings
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from foldwise.data.target import Target
from foldwise.data.task import Predicts
from foldwise.engines.outputs import OutputKind, check_width, loss_targets
from foldwise.engines.seeding import declared_parameters
from foldwise.engines.torch.calls import main_output, main_tensor
from foldwise.engines.torch.copying import Copier
from foldwise.engines.torch.environment import borrowed
from foldwise.errors import InputError

_ON_CLASSES = {
    *("cross_entropy", "nll_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits"),
    *("soft_margin_loss", "multi_margin_loss", "multilabel_soft_margin_loss"),
}
_VALUE_FUNCTIONS = {
    "mse_loss",
    "l1_loss",
    "huber_loss",
    "smooth_l1_loss",
    "poisson_nll_loss",
    "gaussian_nll_loss",
}
_SQUASHING = {"softmax", "log_softmax", "sigmoid", "log_sigmoid", "one_hot"}


def rows_unlike(width: int) -> int:
    """A size of batch that cannot be mistaken for the number of outputs."""
    return 7 if width != 7 else 5


class LossProbe(TorchFunctionMode):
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
        called = {name for form in forms for name in LossProbe(loss, *form).calls}
    if called & _ON_CLASSES:
        return None if called & _VALUE_FUNCTIONS else "classes"
    return "values" if called & _VALUE_FUNCTIONS and not called & _SQUASHING else None


def reads_codes(loss: Any, outputs: Tensor, column: Tensor) -> bool:
    """Whether it favours the right classes. A loss for one-hot rows may broadcast the column instead."""
    right = torch.full_like(outputs, 0.1).scatter(1, column, 0.8)
    return LossProbe(loss, right, column).value < LossProbe(loss, right, column.roll(1, 0)).value - 1e-4


def takes_signs(loss: Any, outputs: Tensor, labels: Tensor) -> bool:
    """Whether, as for a hinge, swapping the classes and negating the outputs takes -1 and 1, not 0 and 1."""
    logits = torch.linspace(-0.9, 0.6, outputs.numel()).to(outputs).view_as(outputs)

    def is_even(targets: Tensor, swapped: Tensor) -> bool:
        values = LossProbe(loss, logits, targets).value, LossProbe(loss, -logits, swapped).value
        return math.isclose(*values, rel_tol=1e-5)

    return is_even(2 * labels - 1, 1 - 2 * labels) and not is_even(labels, 1 - labels)


Ending = Literal["logits", "softmax", "log_softmax", "sigmoid"]


class ProbabilityLoss(nn.NLLLoss):
    """Cross-entropy for a module that ends in a softmax."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        logs = input.clamp_min(torch.finfo(input.dtype).tiny).log()
        if target.is_floating_point():
            return F.cross_entropy(logs, target, reduction=self.reduction)
        return super().forward(logs, target)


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
_INDEPENDENT = nn.BCEWithLogitsLoss | nn.MultiLabelSoftMarginLoss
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
    if isinstance(loss, _ON_VALUES):
        return "values"
    return None if loss is None else predicted_by(loss)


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


class _Form(NamedTuple):
    """How a loss takes its arguments. By default both are floats of shape (rows, outputs)."""

    codes: bool = False
    flat_targets: bool = False
    flat_outputs: bool = False
    signs: bool = False


def _ignored_code(index: int, target: Target) -> int:
    """Where y holds numbers, `ignore_index` is one of those. The loss is given the classes' codes."""
    labels = target.labels.tolist()
    if not target.task.is_exclusive or not all(isinstance(label, int | float) for label in labels):
        return index
    if index not in labels:
        return -100 if 0 <= index < len(labels) else index
    if index < 0 or max(labels) - min(labels) >= len(labels):
        raise InputError(
            f"The loss ignores the label {index} (its ignore_index), so the rows that have it cannot be "
            "scored. Leave those rows out."
        )
    return labels.index(index)


def _is_first_class_positive(target: Target) -> bool:
    """Labels of 0 and 1 reach the loss as they are."""
    return target.task.is_exclusive and target.positive == 0 and target.labels.tolist() != [0, 1]


class Objective:
    """A loss, fitted to the task and to the outputs of the module."""

    def __init__(self, loss: Any, outputs: Tensor, target: Target) -> None:
        self.task, self.width, self.ending = target.task, outputs.shape[1], ending_of(outputs)
        if isinstance(loss, _ON_CODES):
            loss.ignore_index = _ignored_code(loss.ignore_index, target)
        check_width(self.width, target)
        self._picks_one = self.task.is_exclusive and self.width > 1
        if self.task.is_discrete and "softmax" in self.ending and not self._picks_one:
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
        if target.soft is not None and type(self.loss) is nn.NLLLoss:  # The same, on log-probabilities.
            self.loss = nn.CrossEntropyLoss(self.loss.weight, reduction=self.loss.reduction)
        if target.soft is not None and getattr(self.loss, "ignore_index", -1) >= 0:
            raise InputError(
                "ignore_index needs one class for each row, but y holds soft labels. Leave it out."
            )
        self.is_custom = not isinstance(self.loss, _ON_CODES | _ON_LABELS | _ON_VALUES)
        takes_codes = isinstance(self.loss, _ON_CODES) and target.soft is None
        self._form = _Form(takes_codes, takes_codes)
        is_lopsided = self.is_custom or getattr(self.loss, "pos_weight", None) is not None
        self.is_flipped = is_lopsided and self.width == 1 and _is_first_class_positive(target)
        """Whether the one output stands for the first class, because the loss singles out the positive."""
        self.is_summed = getattr(self.loss, "reduction", None) == "sum"

    @property
    def name(self) -> str:
        if isinstance(self.loss, ProbabilityLoss):
            return "cross-entropy"
        return getattr(self.loss, "__name__", type(self.loss).__name__)

    @property
    def output_kind(self) -> OutputKind:
        if self.ending == "logits":
            return "independent_logits" if isinstance(self.loss, _INDEPENDENT) else "logits"
        return "log_probabilities" if self.ending == "log_softmax" else "probabilities"

    def _usual_loss(self) -> nn.Module:
        if not self.task.is_discrete:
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
                return self.task.is_discrete and self.ending == "logits"
            case nn.BCELoss():
                return gives_probabilities
        return not isinstance(self.loss, _ON_VALUES) or not self.task.is_discrete or gives_probabilities

    def find_form(self, returned: Any, target: Target) -> None:
        """Try which targets the user's own loss takes, on what the module `returned` for `rows_unlike`.

        Of the forms that work and broadcast nothing, the one nearest to y and the module's output is chosen.
        """
        rows = rows_unlike(self.width)
        outputs = main_output(returned, rows)
        codes = torch.arange(rows, device=outputs.device) % max(self.width, 2)
        labels = (F.one_hot(codes, self.width) if self.width > 1 else codes[:, None]).to(outputs)
        forms = [_Form()]
        if self.width == 1:
            flat_outputs = (True, False) if main_tensor(returned).ndim == 1 else (False,)
            flat_targets = not target.is_column, target.is_column
            forms = [_Form(False, *each) for each in itertools.product(flat_targets, flat_outputs)]
        elif self._picks_one and target.soft is None:
            is_read = isinstance(returned, tuple | list) or reads_codes(self.loss, outputs, codes[:, None])
            column = [_Form(codes=True)] * is_read
            forms = [_Form(True, True), *(column + forms if target.is_column else forms + column)]

        def arguments(form: _Form) -> tuple[Any, Tensor]:
            return self._arguments(returned, codes if form.codes else labels, form)

        trials = {form: LossProbe(self.loss, *arguments(form)) for form in forms}
        self._form = min(forms, key=lambda form: trials[form].misfit)
        for options in trials[self._form].calls.values():
            if (index := options.get("ignore_index")) is not None and _ignored_code(index, target) != index:
                raise InputError(
                    f"The loss {self.name} has ignore_index={index}, but is given the classes as 0, 1, 2... "
                    "Number y's classes that way, or pass nn.CrossEntropyLoss(ignore_index=...) itself."
                )
        given, targets = arguments(self._form)
        if self.task.is_discrete and self.ending == "logits" and not self._form.codes:
            is_signed = isinstance(given, Tensor) and takes_signs(self.loss, given, targets)
            self._form = self._form._replace(signs=is_signed)

    def targets(self, target: Target, floats: torch.dtype) -> Tensor:
        if self._form.codes:
            return torch.tensor(target.values)
        if target.soft is not None:
            values = target.soft[:, -self.width :]
        else:
            values = target.values if not self.task.is_discrete else loss_targets(target, self.width, False)
        return torch.tensor(np.ascontiguousarray(1 - values if self.is_flipped else values), dtype=floats)

    def for_scoring(self, module: nn.Module) -> "Objective":
        """A loss may keep figures of the targets that it sees, so held-out rows go through a copy of it."""
        if type(self.loss).__module__ in (nn.modules.loss.__name__, __name__):
            return self
        twin = copy.copy(self)
        twin.loss = Copier(shared=module).copy(self.loss)
        for part in twin.loss.modules() if isinstance(twin.loss, nn.Module) else ():
            part.training = False
        return twin

    def _arguments(self, returned: Any, targets: Tensor, form: "_Form") -> tuple[Any, Tensor]:
        """The user's own loss gets all of a tuple, which may hold more than predictions."""
        if not (self.is_custom and isinstance(returned, tuple | list)):
            returned = main_output(returned, targets.shape[0])
            returned = returned[:, 0] if form.flat_outputs else returned
        if form.flat_targets != (targets.ndim == 1):
            targets = targets[:, 0] if form.flat_targets else targets[:, None]
        return returned, 2 * targets - 1 if form.signs else targets

    def __call__(self, returned: Any, targets: Tensor, weights: Tensor | None) -> Tensor:
        """A batch's loss."""
        returned, targets = self._arguments(returned, targets, self._form)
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
        if isinstance(self.loss, _ON_CODES) and self._form.codes:  # As torch takes its mean.
            counts = (targets != self.loss.ignore_index).to(weighted)
            return (
                weighted.mean()
                / (counts if self.loss.weight is None else counts * self.loss.weight[targets]).mean()
            )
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
            return outputs.argmax(-1) == (targets if self._form.codes else targets.argmax(-1))
        return ((outputs > (0.5 if self.ending == "sigmoid" else 0)) == (targets > 0.5)).all(-1)


def _are_probabilities(outputs: Tensor) -> bool:
    """Such as the mean of several sigmoids."""
    is_squashed = any(node.name().startswith(("Sigmoid", "Softmax")) for node in history_of(outputs))
    return is_squashed and bool(((outputs >= 0) & (outputs <= 1)).all())
