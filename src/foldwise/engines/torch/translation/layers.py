"""Torch's operations as the compiled engine's layers. Only those listed here are translated."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from foldwise.engines.protocol import Untranslatable
from foldwise.engines.torch.model import Learner, tensors_of
from foldwise.engines.torch.translation.tracing import Step, name_of
from foldwise.engines.torch.translation.weights import NamedParameter
from foldwise.graph import network as net
from foldwise.graph.shapes import Shape, same_window


def _require(is_met: object, what: str) -> None:
    if not is_met:
        raise Untranslatable(f"the module uses {what}")


def _channels_last(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape[1:], shape[0])


class Translation:
    """A traced chain of steps as layers.

    Each handler has the signature of the torch function that it stands for, less the input.
    """

    def __init__(self, learner: Learner, row_shape: tuple[int, ...], steps: Sequence[Step]) -> None:
        self._unused = {tensor: name for name, tensor in tensors_of(learner.module).items()}
        self._trainable = learner.trainable
        groups = learner.optimizer.param_groups
        self._decays = {p: float(group["weight_decay"]) for group in groups for p in group["params"]}
        self._groups = {p: place for place, group in enumerate(groups) for p in group["params"]}
        self.layers: list[net.Layer] = []
        self.ends_in_softmax = False
        self._shape = self._next_shape = self._input_shape = row_shape
        self._is_laid_out = self._came_channels_last = False
        self._flattened: tuple[int, ...] | None = None
        """The image that the present features came from. Torch orders them by channel, we by pixel."""
        for step in steps:
            handler, self._next_shape = _HANDLERS[step.function], step.shape
            _require(handler is Translation.reshape or not self.ends_in_softmax, "a softmax before its end")
            try:
                handler(self, *step.arguments, **step.options)
            except TypeError as error:
                raise Untranslatable(
                    f"the module uses {name_of(step.function)} with other options"
                ) from error
            self._shape = step.shape
        _require(len(self._shape) == 1 and not self._flattened, "an image as its output")

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of a row, with its channels last."""
        return _channels_last(self._input_shape)

    @property
    def channels_first(self) -> bool:
        """Whether the data stores each row with its channels first."""
        return len(self._input_shape) > 1 and self._input_shape[0] > 1 and not self._came_channels_last

    def _add(self, layer: net.Layer) -> None:
        self._is_laid_out |= not isinstance(layer, net.Activation | net.Dropout)
        self.layers.append(layer)

    def _take(self, tensor: Tensor, shape: Sequence[int], axes: Sequence[int], form: Sequence[int]) -> Any:
        """The tensor as a parameter: viewed as `shape`, transposed to `axes`, and reshaped to `form`."""
        _require(tensor in self._unused, "a weight that is shared, or that is not one of its parameters")
        _require(tensor.dtype == torch.float32, f"{tensor.dtype} weights")
        return NamedParameter(
            np.array(tensor.detach().numpy().reshape(shape).transpose(axes).reshape(form), order="C"),
            decay=self._decays.get(tensor, 0.0) * (tensor in self._trainable),
            trainable=tensor in self._trainable,
            group=self._groups.get(tensor, 0),
            name=self._unused.pop(tensor),
            shape=tuple(shape),
            axes=tuple(axes),
            torch_shape=tuple(tensor.shape),
        )

    def _vector(self, tensor: Tensor | None, image: tuple[int, ...] | None = None) -> Any:
        if tensor is None:
            return None
        shape = image or tensor.shape
        return self._take(tensor, shape, [*range(1, len(shape)), 0], [-1])

    def _filters(self, weight: Tensor, image: Sequence[int], form: Sequence[int]) -> Any:
        """From (outputs, channels, pixels...) to (pixels..., channels, outputs)."""
        return self._take(weight, [len(weight), *image], [*range(2, len(image) + 1), 1, 0], form)

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> None:
        _require(len(self._shape) == 1 and weight.ndim == 2, "Linear on rows with several axes")
        weights = self._filters(weight, self._flattened or self._shape, [-1, len(weight)])
        self._flattened = None
        self._add(net.Dense(weights, self._vector(bias)))

    def conv(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> None:
        _require(len(self._shape) == weight.ndim - 1, "a convolution on rows without channels")
        _require(groups == 1 and self._pair(dilation) == (1, 1), "a grouped or dilated convolution")
        size, stride = self._pair(weight.shape[2:]), self._pair(stride)
        if padding == "same":
            window = same_window(size, stride, Shape.of(_channels_last(self._shape)))
        else:
            pad = self._pair(0 if padding == "valid" else padding, 0)
            window = net.Window(size, stride, pad, pad)
        weights = self._filters(weight, weight.shape[1:], [*size, -1, len(weight)])
        self._add(net.Conv(weights, self._vector(bias), window))

    def _pair(self, value: Any, down: int = 1) -> tuple[int, int]:
        """An option as (down, across). A sequence is an image of height one, and takes the default `down`."""
        first, *rest = map(int, np.broadcast_to(value, len(self._shape) - 1))
        return (first, rest[0]) if rest else (down, first)

    def _pool(self, kind: Literal["max", "average"], size: Any, stride: Any, padding: Any) -> None:
        pad = self._pair(padding, 0)
        self._add(net.Pool(kind, net.Window(self._pair(size), self._pair(stride or size), pad, pad)))

    def max_pool(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> None:
        _require(not ceil_mode and self._pair(dilation) == (1, 1), "pooling with ceil_mode or dilation")
        self._pool("max", kernel_size, stride, padding)

    def avg_pool(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        _require(not ceil_mode and not divisor_override, "pooling with ceil_mode or divisor_override")
        _require(not (count_include_pad and np.any(padding)), "average pooling that counts its padding")
        self._pool("average", kernel_size, stride, padding)

    def adaptive_pool(self, output_size: Any, return_indices: bool = False, *, kind: Any) -> None:
        _require(math.prod(self._next_shape[1:]) == 1, "adaptive pooling to more than one pixel")
        self._pool(kind, self._shape[1:], None, 0)

    def mean(self, dim: Any = None, keepdim: bool = False) -> None:
        axes = sorted(axis % (len(self._shape) + 1) for axis in np.atleast_1d(dim).tolist())
        _require(len(self._shape) in (2, 3), "a mean over features")
        _require(axes == list(range(2, len(self._shape) + 1)), "a mean that is not over all pixels")
        self._pool("average", self._shape[1:], None, 0)
        if not keepdim:
            self._add(net.Flatten())

    def batch_norm(
        self,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> None:
        _require(running_mean is not None and running_var is not None, "BatchNorm without running statistics")
        _require(len(self._shape) <= 3, "BatchNorm on volumes")
        scale, shift, mean, variance = (
            self._vector(tensor, self._flattened) for tensor in (weight, bias, running_mean, running_var)
        )
        scale = scale or net.Parameter(np.ones(self._shape[0], np.float32), trainable=False)
        shift = shift or net.Parameter(np.zeros(self._shape[0], np.float32), trainable=False)
        self._add(net.BatchNorm(scale, shift, mean, variance, 1 - momentum, eps, True, not training))

    def dropout(self, p: float = 0.5, training: bool = True, inplace: bool = False) -> None:
        _require(p < 1, "Dropout at a rate of 1")
        if training and p:
            self._add(net.Dropout(p))

    def reshape(self, *arguments: Any, **options: Any) -> None:
        old, new = self._shape, self._next_shape
        if not self._is_laid_out:
            _require(len(new) <= 3, "rows with more than three axes")
            self._input_shape = new
        elif len(new) == 1 and len(old) > 1:
            self._flattened = old if 1 < old[0] < new[0] else None
            self._add(net.Flatten())
        elif new != old:
            _require(len(old) > 1 and math.prod(old) == old[0] == new[0], "a reshape between its layers")

    def permute(self, *arguments: Any, **options: Any) -> None:
        order, last = np.ravel([*arguments, *options.values()]).tolist(), len(self._shape)
        is_for_torch = order == [0, last, *range(1, last)] and last in (2, 3)
        _require(is_for_torch and not self._is_laid_out, "a change of axes other than to channels first")
        self._is_laid_out = self._came_channels_last = True
        self._input_shape = self._next_shape

    def transpose(self, dim0: int, dim1: int) -> None:
        order = list(range(len(self._shape) + 1))
        order[dim0], order[dim1] = order[dim1], order[dim0]
        self.permute(order)

    def softmax(self, dim: int | None = None, _stacklevel: int = 3, dtype: Any = None) -> None:
        _require(len(self._shape) == 1 and dim in (None, 1, -1), "a softmax that is not over its outputs")
        self.ends_in_softmax = True

    def activation(self, inplace: bool = False, *, name: net.ActivationName) -> None:
        self._add(net.Activation(name))

    def leaky_relu(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self._add(net.Activation("leaky_relu", negative_slope))

    def elu(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self._add(net.Activation("elu", alpha))

    def gelu(self, approximate: str = "none") -> None:
        self._add(net.Activation("gelu" if approximate == "none" else "gelu_tanh"))

    def softplus(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        _require(beta == 1 and threshold >= 20, "Softplus with another beta or threshold")
        self._add(net.Activation("softplus"))


def _with_axes(count: int, handler: Callable[..., None]) -> Callable[..., None]:
    """The handler, for rows with `count` axes of pixels. Torch reads a batch that lacks one as a sample."""

    def checked(translation: Translation, *arguments: Any, **options: Any) -> None:
        _require(len(translation._shape) == count + 1, "pooling on rows without channels")
        handler(translation, *arguments, **options)

    return checked


def _list_handlers() -> dict[Any, Callable[..., None]]:
    handlers: dict[Any, Callable[..., None]] = {F.conv1d: Translation.conv, F.conv2d: Translation.conv}
    for name in "linear", "batch_norm", "dropout", "leaky_relu", "elu", "gelu", "softplus":
        handlers[getattr(F, name)] = getattr(Translation, name)
    pools: dict[str, Callable[..., None]] = {
        "max_pool": Translation.max_pool,
        "avg_pool": Translation.avg_pool,
        "adaptive_max_pool": partial(Translation.adaptive_pool, kind="max"),
        "adaptive_avg_pool": partial(Translation.adaptive_pool, kind="average"),
    }
    handlers |= {
        getattr(F, f"{name}{n}d"): _with_axes(n, pool) for name, pool in pools.items() for n in (1, 2)
    }

    spelled_many_ways: dict[str, Callable[..., None]] = {"log_softmax": Translation.softmax}
    for name in "softmax", "mean", "permute", "transpose":
        spelled_many_ways[name] = getattr(Translation, name)
    for name in "view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "contiguous":
        spelled_many_ways[name] = Translation.reshape
    activations: tuple[net.ActivationName, ...] = "relu", "selu", "silu", "mish", "tanh", "sigmoid"
    spelled_many_ways |= {name: partial(Translation.activation, name=name) for name in activations}
    for name, handler in spelled_many_ways.items():
        handlers |= {getattr(home, name): handler for home in (torch, Tensor, F) if hasattr(home, name)}
    return handlers | {Tensor.float: Translation.reshape}


_HANDLERS = _list_handlers()
is_known = _HANDLERS.__contains__
