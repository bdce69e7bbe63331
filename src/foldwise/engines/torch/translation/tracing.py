"""Recording the operations of one real call of a module, as plain data.

Unlike torch.fx, this sees true shapes and modes, freezes nothing, and touches no other thread.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from foldwise.engines.protocol import Obstacles

_PROPERTIES = "shape", "ndim", "dtype", "device", "layout", "is_cuda", "is_cpu", "is_nested", "requires_grad"
_METHODS = "size", "dim", "numel", "__len__", "is_floating_point", "is_complex", "is_contiguous", "__hash__"
_FILLED = "zeros", "ones", "full", "empty"
QUERIES = frozenset(
    [getattr(Tensor, name).__get__ for name in _PROPERTIES]
    + [getattr(Tensor, name) for name in (*_METHODS, *(f"new_{name}" for name in _FILLED))]
    + [getattr(torch, name) for name in ("is_floating_point", "numel", *(f"{name}_like" for name in _FILLED))]
    + [torch._nested_tensor_from_mask_left_aligned]
)
"""Functions of a tensor that do not look at its values, or only to choose a path that a trace rules out."""
_DTYPES = torch.float32, torch.int64, torch.int32, torch.bool


class Traced(NamedTuple):
    """A tensor that depends on the inputs or weights."""

    key: int | str
    """A weight's name, or a count of the inputs and results before it."""
    shape: tuple[int, ...]
    dtype: torch.dtype


class Constant(NamedTuple):
    """Any other tensor, as it was when it was used."""

    shape: tuple[int, ...]
    dtype: str
    data: bytes

    @property
    def array(self) -> np.ndarray:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


class Step(NamedTuple):
    """One call of a torch function, with a `Traced` or `Constant` for each tensor."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    results: tuple[Traced, ...]
    has_gradient: bool


class Trace(NamedTuple):
    """All that a call computes. Calls with equal traces differ only in the values of their weights."""

    inputs: tuple[Traced, ...]
    steps: tuple[Step, ...]
    output: Traced


def trace(call: Callable[[], Tensor], inputs: Sequence[Tensor], state: Mapping[str, Tensor]) -> Trace:
    """Record `call`, which reads `inputs` and the tensors in `state`. These are left as they were."""
    buffers = {name: tensor for name, tensor in state.items() if not isinstance(tensor, torch.nn.Parameter)}
    before = {name: buffer.clone() for name, buffer in buffers.items()}
    with Obstacles() as obstacles:
        tracer = _Tracer(state, obstacles)
        given = tuple(map(tracer.bind, inputs))
        with tracer:
            returned = call()
        for name, buffer in buffers.items():
            if id(buffer) not in tracer.statistics and not torch.equal(buffer, before[name]):
                obstacles.add(f"the module changes its buffer {name}")
            buffer.data.copy_(before[name])
        if any(isinstance(tensor.grad_fn, BackwardCFunction) for tensor in tracer.without_gradient):
            obstacles.add("the module uses a function with a gradient of its own")
        if not isinstance(output := tracer.described(returned), Traced):
            obstacles.add("the module's output does not depend on its inputs")
    return Trace(given, tuple(tracer.steps), output)


def replaced(value: Any, change: Callable[[Any], Any]) -> Any:
    """The value with `change` applied to all that its plain tuples, lists, dicts and slices hold."""
    if type(value) in (tuple, list):
        return type(value)(replaced(item, change) for item in value)
    if type(value) is dict:
        return {name: replaced(item, change) for name, item in value.items()}
    if type(value) is slice:
        return slice(change(value.start), change(value.stop), change(value.step))
    return change(value)


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class _Tracer(TorchFunctionMode):
    """Records steps. It notes obstacles and carries on, as the module could catch an exception."""

    def __init__(self, state: Mapping[str, Tensor], obstacles: Obstacles) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.without_gradient: list[Tensor] = []
        self._obstacles, self._count, self._reads_traced = obstacles, 0, False
        self._counters = {id(t) for name, t in state.items() if name.endswith("num_batches_tracked")}
        self.statistics = set(self._counters)
        """The buffers that BatchNorm may change."""
        # The tensors are kept so that no other can take their id.
        self._known = {
            id(tensor): (tensor, Traced(name, tuple(tensor.shape), tensor.dtype), 0)
            for name, tensor in state.items()
            if tensor.is_floating_point()
        }
        self._weights = {_storage(tensor) for tensor, _, _ in self._known.values()}
        self._made: dict[int, Any] = {}
        """What the call made from constants. Any gradient of those, as of a first state, goes unused."""
        self._written: dict[int, int] = {}
        """For each storage that a step wrote to, the count at which it last did."""

    def bind(self, tensor: Tensor) -> Traced:
        if tensor.dtype not in _DTYPES:
            self._obstacles.add(f"the module computes in {tensor.dtype}")
        traced = Traced(self._count, tuple(tensor.shape), tensor.dtype)
        self._count += 1
        self._known[id(tensor)] = tensor, traced, self._count
        return traced

    def described(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return Constant(value.shape, value.dtype.str, value.tobytes())
        if not isinstance(value, Tensor):
            return value
        _, traced, bound_at = self._known.get(id(value), (None, None, 0))
        if self._written and self._written.get(_storage(value), 0) > bound_at:
            self._obstacles.add("the module changes a tensor in place through another view of it")
        if traced is not None:
            self._reads_traced = True
            return traced
        if id(value) in self._made:
            value = value.detach()
        if value.requires_grad or id(value) in self._counters or value.dtype == torch.bfloat16:
            self._obstacles.add("the module uses a count of batches, or a tensor that is not its own")
            return None
        if value.numel() and _storage(value) in self._weights:
            self._obstacles.add("the module holds a view of its weights")
        return self.described(value.numpy())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in QUERIES or (func is Tensor.add_ and id(args[0]) in self._counters):
            return func(*args, **kwargs)
        if func is Tensor.new_tensor:  # Of the tensor, it takes only the type.
            args = args[0].new_empty(0), *args[1:]
        self._reads_traced = False
        arguments, options = replaced((tuple(args), kwargs), self.described)
        first = args[0] if args and isinstance(args[0], Tensor) else None
        version, random = first is not None and first._version, self._reads_traced or torch.get_rng_state()
        result = func(*args, **kwargs)
        if random is not True and torch.equal(random, torch.get_rng_state()):
            self._made[id(result)] = result
            return result
        results = [
            x for x in (result if isinstance(result, tuple | list) else [result]) if isinstance(x, Tensor)
        ]
        if first is not None and first._version != version:
            results, self._written[_storage(first)] = [first], self._count + 1
            if _storage(first) in self._weights:
                self._obstacles.add("the module changes its weights as it runs")
        if func is F.batch_norm:
            self.statistics.update(map(id, [*args, *kwargs.values()]))
        if not torch.is_grad_enabled():
            self.without_gradient += results
        self.steps.append(
            Step(func, arguments, options, tuple(map(self.bind, results)), torch.is_grad_enabled())
        )
        return result


def name_of(function: Callable[..., Any]) -> str:
    """A torch function's or property's name, for messages."""
    name = getattr(function, "__name__", repr(function))
    return getattr(function, "__self__").__name__ if name == "__get__" else name.strip("_")  # noqa: B009
