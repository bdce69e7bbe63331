"""A torch module's loss and last layer, in the terms of `engines.outputs`, and the form of its targets."""

import copy
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foldwise.data.target import Target
from foldwise.data.task import Predicts
from foldwise.engines.outputs import (
    REFUSED,
    Ending,
    Family,
    LossType,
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
    threshold_of,
)
from foldwise.engines.seeding import declared_parameters
from foldwise.engines.torch.calls import main_output, main_tensor
from foldwise.engines.torch.copying import Copier
from foldwise.engines.torch.environment import isolated
from foldwise.engines.torch.probing import Probe, find_link, reads_codes, takes_signs
from foldwise.errors import InputError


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
_TYPES = {  # A subclass comes before its base.
    ProbabilityLoss: LossType("categorical"),
    nn.CrossEntropyLoss: LossType("categorical", "logits"),
    nn.NLLLoss: LossType("categorical", "log_probabilities"),
    nn.BCELoss: LossType("binary"),
    nn.BCEWithLogitsLoss: LossType("binary", "logits"),
    **dict.fromkeys((nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss), LossType("distance")),
}
_FUNCTIONS: dict[Family, set[str]] = {
    "categorical": {"cross_entropy", "nll_loss"},
    "binary": {"binary_cross_entropy", "binary_cross_entropy_with_logits", "multilabel_soft_margin_loss"},
    "margin": {"soft_margin_loss", "multi_margin_loss"},
    "distance": {
        f"{name}_loss" for name in ("mse", "l1", "huber", "smooth_l1", "poisson_nll", "gaussian_nll")
    },
}
_ACTIVATING = {"softmax", "log_softmax", "sigmoid", "log_sigmoid", "one_hot"}
_ON_CODES = nn.CrossEntropyLoss | nn.NLLLoss
_GIVES = {
    "scores": "logits",
    "softmax": "probabilities from a softmax",
    "log_softmax": "log-probabilities",
    "sigmoid": "probabilities from a sigmoid",
}
_RANGE_KEPT = "View", "Reshape", "UnsafeView", "Squeeze", "Unsqueeze", "Select", "Slice", "Clone", "Clamp"


def as_loss(loss: Any) -> Any:
    """The loss as something to call on a batch: classes, and torch's own functions, become modules."""
    loss = next((kind for function, kind in _CLASSES.items() if loss is function), loss)
    return loss() if isinstance(loss, type) else loss


def _type_of(loss: Any) -> LossType | None:
    return next((loss_type for kind, loss_type in _TYPES.items() if isinstance(loss, kind)), None)


def loss_predicts(loss: Any) -> Predicts:
    """What a loss says about the task. The user's own shows it by which of torch's losses it calls."""
    if (loss := as_loss(loss)) is None:
        return None
    if loss_type := _type_of(loss):
        return predicted_by({loss_type.family}, is_activated=False)
    with isolated(0):
        codes, outputs = torch.arange(7) % 2, torch.rand(7, 2)
        labels = codes.to(outputs)
        forms = (outputs, codes), (outputs[:, :1], labels[:, None]), (outputs[:, 0], labels)
        called = {name for form in forms for name in Probe(loss, *form).calls}
    families = {family for family, names in _FUNCTIONS.items() if called & names}
    return predicted_by(families, is_activated=bool(called & _ACTIVATING))


def ending_of(outputs: Tensor) -> Ending:
    """What the module ends in. A sigmoid is known by its node, since logits too can lie between 0 and 1."""
    names = (node.name() for node in _nodes_behind(outputs))
    last = next((name for name in names if not name.startswith(_RANGE_KEPT)), "")
    if last.startswith(("Sigmoid", "Hardsigmoid")):
        return "sigmoid"
    if outputs.shape[1] == 1 and "Softmax" not in last:
        return "scores"
    return ending_from_values(outputs.detach().cpu().double().numpy(), tolerance=1e-4)


def _mixes_probabilities(outputs: Tensor) -> bool:
    """Whether the outputs are made from probabilities and stay in their range, as a mean of sigmoids does."""
    is_activated = any(node.name().startswith(("Sigmoid", "Softmax")) for node in _nodes_behind(outputs))
    return is_activated and are_probabilities(outputs)


def parameters_behind(outputs: Tensor) -> list[nn.Parameter]:
    """The parameters that the outputs depend on, nearest first."""
    leaves = (getattr(node, "variable", None) for node in _nodes_behind(outputs))
    return [leaf for leaf in leaves if isinstance(leaf, nn.Parameter)]


def _nodes_behind(outputs: Tensor) -> Iterator[Any]:
    """The nodes of autograd's graph, nearest to the outputs first."""
    nodes: list[Any] = [outputs.grad_fn] if outputs.grad_fn else []
    seen = set(nodes)
    for node in nodes:
        yield node
        earlier = dict.fromkeys(n for n, _ in node.next_functions if n is not None and n not in seen)
        seen.update(earlier)
        nodes.extend(earlier)


class _Form(NamedTuple):
    """How a loss takes its arguments. By default both are floats of shape (rows, outputs)."""

    codes: bool = False
    flat_targets: bool = False
    flat_outputs: bool = False
    signs: bool = False
    mapping: bool = False
    """Whether it takes all of a returned mapping, such as a Hugging Face model's, and not its logits."""


class Objective:
    """A loss, fitted to the task and to the module's outputs. Raises InputError on a mismatch."""

    def __init__(self, loss: Any, outputs: Tensor, target: Target) -> None:
        self.task, self.width, self.ending = target.task, outputs.shape[1], ending_of(outputs)
        if isinstance(loss, _ON_CODES):
            loss.ignore_index = _ignored_code(loss.ignore_index, target)
        check_width(self.width, target)
        self._picks_one = self.task.is_exclusive and self.width > 1
        if (
            self.task.is_discrete
            and "softmax" in self.ending
            and not self._picks_one
            and (loss is None or self.width == 1)
        ):
            raise InputError(
                "The module ends in a softmax, which needs one output for each of several exclusive classes. "
                "For one output, or for several labels, end it in a sigmoid or in nothing."
            )
        self.loss = self._usual_loss() if loss is None else loss
        if isinstance(self.loss, nn.BCELoss) and _mixes_probabilities(outputs) and self.ending == "scores":
            self.ending = "sigmoid"
        self.doubt = self._doubt(target)
        """Why the loss may not be the one that the user meant."""
        if target.soft is not None and type(self.loss) is nn.NLLLoss:  # The same, on log-probabilities.
            self.loss = nn.CrossEntropyLoss(self.loss.weight, reduction=self.loss.reduction)
        if target.soft is not None and getattr(self.loss, "ignore_index", -1) >= 0:
            raise InputError(
                "ignore_index needs one class for each row, but y holds soft labels. Leave it out."
            )
        self.is_custom = _type_of(self.loss) is None
        takes_codes = isinstance(self.loss, _ON_CODES) and target.soft is None and self.task.is_exclusive
        self._form = _Form(takes_codes, takes_codes)
        is_asymmetric = self.is_custom or getattr(self.loss, "pos_weight", None) is not None
        self.is_flipped = is_asymmetric and self.width == 1 and _is_first_class_positive(target)
        """Whether the one output stands for the first class, because the loss singles out the positive."""
        self.is_summed = getattr(self.loss, "reduction", None) == "sum"
        is_logged = self.ending == "log_softmax" and not self.task.is_discrete
        self.link = "log" if is_logged and are_probabilities(target.values) else None
        """The key in `LINKS`, if the outputs are not in the targets' units."""

    @property
    def name(self) -> str:
        """What messages call the loss."""
        if isinstance(self.loss, ProbabilityLoss):
            return "cross-entropy"
        return getattr(self.loss, "__name__", type(self.loss).__name__)

    @property
    def is_stock(self) -> bool:
        """Whether the loss is torch's or foldwise's own, and no subclass."""
        return type(self.loss).__module__ in (nn.modules.loss.__name__, __name__)

    @property
    def takes_codes(self) -> bool:
        """Whether the targets are class codes."""
        return self._form.codes

    @property
    def output_kind(self) -> OutputKind:
        """What the module's outputs are under this loss."""
        is_independent = isinstance(self.loss, nn.MultiLabelSoftMarginLoss)
        own = LossType("binary" if is_independent else "other", "logits")
        return output_kind_of(self.ending, _type_of(self.loss) or own)

    def _usual_loss(self) -> nn.Module:
        if not self.task.is_discrete:
            return nn.MSELoss()
        if self.ending == "scores":
            return nn.CrossEntropyLoss() if self._picks_one else nn.BCEWithLogitsLoss()
        return {"softmax": ProbabilityLoss, "log_softmax": nn.NLLLoss, "sigmoid": nn.BCELoss}[self.ending]()

    def _doubt(self, target: Target) -> str | None:
        """What is wrong and how to mend it, if the loss does not fit. Raises InputError if it is fatal."""
        loss_type = _type_of(self.loss)
        if (
            loss_type is None
            or (mismatch := find_mismatch(loss_type, self.ending, self.width, target)) is None
        ):
            return None
        usual = type(self._usual_loss())
        remedy = "Drop the softmax" if usual is ProbabilityLoss else f"Use {usual.__name__}"
        if mismatch == "several labels":
            remedy = "End it in nothing and use BCEWithLogitsLoss"
        gives = f"{self.width} {_GIVES[self.ending]} for {target.describe()}"
        reason = f"gives {gives}. {remedy}, or leave the loss out"
        # BCELoss fails outside 0 to 1, and NLLLoss takes only one class for each row.
        has_codes = self.task.is_exclusive and target.soft is None
        fails = mismatch == "needs probabilities" or (isinstance(self.loss, nn.NLLLoss) and not has_codes)
        if mismatch in REFUSED or fails:
            raise InputError(f"{self.name} does not fit a module that {reason}.")
        return describe_doubt(self.name, f"the module {reason}")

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

        forms += [form._replace(mapping=True) for form in forms if isinstance(returned, Mapping)]

        def arguments(form: _Form) -> tuple[Any, Tensor]:
            return self._arguments(returned, codes if form.codes else labels, form)

        probes = {form: Probe(self.loss, *arguments(form)) for form in forms}
        self._form = min(forms, key=lambda form: probes[form].badness)
        for options in probes[self._form].calls.values():
            if (index := options.get("ignore_index")) is not None and _ignored_code(index, target) != index:
                raise InputError(
                    f"The loss {self.name} has ignore_index={index}, but is given the classes as 0, 1, 2... "
                    "Number y's classes that way, or pass nn.CrossEntropyLoss(ignore_index=...) itself."
                )
        given, targets = arguments(self._form)
        if self.task.is_discrete and self.ending == "scores" and not self._form.codes:
            is_signed = isinstance(given, Tensor) and takes_signs(self.loss, given, targets)
            self._form = self._form._replace(signs=is_signed)
        if not (self.task.is_discrete or self.link):
            self.link = find_link(self.loss, given, targets)

    def targets(self, target: Target, floats: torch.dtype) -> Tensor:
        """All the targets, as class codes or as `floats`."""
        if self._form.codes:
            return torch.tensor(target.values)
        values = loss_targets(target, self.width, as_codes=False, dtype=np.float64)
        return torch.tensor(1 - values if self.is_flipped else values, dtype=floats)

    def for_scoring(self, module: nn.Module) -> "Objective":
        """The objective for held-out rows. It has a copy of any loss that may keep figures of its targets."""
        if self.is_stock:
            return self
        scorer = copy.copy(self)
        scorer.loss = Copier(shared=module).copy(self.loss)
        for part in scorer.loss.modules() if isinstance(scorer.loss, nn.Module) else ():
            part.training = False
        return scorer

    def _arguments(self, returned: Any, targets: Tensor, form: _Form) -> tuple[Any, Tensor]:
        """The loss's arguments in this form. A custom loss gets the whole of a returned tuple."""
        if not (form.mapping or (self.is_custom and isinstance(returned, tuple | list))):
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
            counts = counts if self.loss.weight is None else counts * self.loss.weight[targets]
            return weighted.mean() / counts.mean()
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
        """Whether each row's class, or all its labels, are predicted rightly."""
        if self._picks_one:
            return outputs.argmax(-1) == (targets if self._form.codes else targets.argmax(-1))
        return ((outputs > threshold_of(self.output_kind)) == (targets > 0.5)).all(-1)


def _ignored_code(index: int, target: Target) -> int:
    """The class code for an `ignore_index`, which is one of y's own labels where those are numbers."""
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
    """Whether the positive class has the code 0. Labels of 0 and 1 reach the loss as they are."""
    return target.task.is_exclusive and target.positive == 0 and target.labels.tolist() != [0, 1]
