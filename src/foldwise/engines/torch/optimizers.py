"""Making a fit's optimiser."""

from typing import Any

from torch import Tensor, nn, optim

from foldwise.engines.seeding import declared_parameters
from foldwise.errors import InputError, require_choice
from foldwise.models.torch import Torch

SGD_RATE = 0.01
FUSABLE = (optim.SGD, optim.Adam, optim.AdamW)
_BY_NAME = {
    name.lower(): kind
    for name, kind in vars(optim).items()
    if isinstance(kind, type) and optim.Optimizer in kind.__mro__[1:]
}


def make_optimizer(model: Torch, parameters: list[nn.Parameter]) -> optim.Optimizer:
    """The model's optimiser for these parameters, from a name, class, function or instance."""
    given = "adam" if model.optimizer is None else model.optimizer
    if isinstance(given, str):
        require_choice("optimizer", given.lower(), _BY_NAME)
        kind = _BY_NAME[given.lower()]
        given = kind(parameters, lr=SGD_RATE) if kind is optim.SGD else kind(parameters)
    elif callable(given):
        given = given(module=model.module) if "module" in declared_parameters(given) else given(parameters)
    elif isinstance(given, optim.Optimizer) and given.state:
        given.load_state_dict(given.state_dict())  # This moves its slots to the parameters' device.
    if not isinstance(given, optim.Optimizer):
        raise InputError(
            "optimizer must be a name, a torch optimiser, its class, or a function that returns one, "
            f"not {type(given).__name__}."
        )
    if not set(parameters_in(given)) <= set(parameters):
        raise InputError(
            "The optimiser holds parameters of another module, so it would not train this one. "
            "Pass a function such as optimizer=lambda parameters: torch.optim.Adam(parameters)."
        )
    return given


def all_parameters(module: nn.Module, loss: Any) -> list[nn.Parameter]:
    """The module's parameters and the loss's, each once: a loss with a penalty may hold the module."""
    return list(nn.ModuleList([module, loss] if isinstance(loss, nn.Module) else [module]).parameters())


def parameters_in(optimizer: optim.Optimizer) -> list[Tensor]:
    """The parameters of all the optimiser's groups."""
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def has_replaced_step(optimizer: optim.Optimizer) -> bool:
    """Whether `step` was set on the instance, other than by a scheduler wrapping the class's own."""
    step: Any = vars(optimizer).get("step")
    is_wrapper = hasattr(step, "_wrapped_by_lr_sched") and step.__wrapped__ is type(optimizer).step
    return step is not None and not is_wrapper


def has_stepped(optimizer: optim.Optimizer) -> bool:
    """Whether the optimiser has taken a step. Some fill their slots at once, with a count of zero."""
    if getattr(optimizer, "_opt_called", False):  # A scheduler notes it, also where there are no slots.
        return True
    return any(slots and float(slots.get("step", 1)) > 0 for slots in optimizer.state.values())


def fuse(optimizer: optim.Optimizer) -> None:
    """Switch to torch's fused implementation of the same arithmetic, unless the user chose one."""
    if type(optimizer) not in FUSABLE or optimizer.state:
        return
    for group in optimizer.param_groups:
        is_open = group["fused"] is None and group["foreach"] is None and not group["differentiable"]
        is_able = all(p.is_floating_point() and p.device.type in ("cpu", "cuda") for p in group["params"])
        # Fused momentum cannot start late, for a parameter that had no gradient in the first step.
        if is_open and is_able and not group.get("momentum"):
            group["fused"] = True
