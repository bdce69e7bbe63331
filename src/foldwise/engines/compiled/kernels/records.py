"""What kernels are told, as NumPy records. Each class declares the fields of one record type."""

from enum import IntEnum
from typing import Any, ClassVar

import numpy as np

from foldwise.engines.compiled.kernels.vectors import Address


class Record:
    """A NumPy record type, declared by the annotations of a subclass."""

    dtype: ClassVar[np.dtype]
    defaults: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        fields = cls.__annotations__
        cls.dtype = np.dtype([(name, _FIELD_TYPES.get(kind) or kind.dtype) for name, kind in fields.items()])
        cls.defaults = dict(zip(fields, np.zeros((), cls.dtype).item(), strict=True))

    @classmethod
    def row(cls, **fields: Any) -> tuple:
        """One record's values, with zero for those left out."""
        return tuple((cls.defaults | fields).values())

    @classmethod
    def array(cls, rows: list[tuple]) -> np.ndarray:
        """An array of records, from what `row` returns."""
        return np.array(rows, cls.dtype)


_FIELD_TYPES = {int: np.int64, bool: np.int64, float: np.float64}

LayerKind = IntEnum(
    "LayerKind", "dense conv relu activation dropout batch_norm max average repack channels_last"
)
ActivationKind = IntEnum(
    "ActivationKind", "relu leaky_relu elu selu gelu gelu_tanh silu mish tanh sigmoid softplus"
)


class Tensor(Record):
    """A batch of samples. Flat samples have one pixel."""

    address: Address
    gradient: Address
    """Laid out like the values. Zero where nothing before this point is trained."""
    height: int
    width: int
    channels: int
    pitch: int
    """Floats from one pixel to the next."""
    stride: int
    """Floats from one sample to the next: always whole vectors."""


class Window(Record):
    """A sliding window's size, its steps and the padding before the image."""

    height: int
    width: int
    down: int
    across: int
    top: int
    left: int


class Layer(Record):
    """One step of the forward pass. Each kind reads only the fields that it needs."""

    kind: int
    input: Tensor
    output: Tensor
    window: Window
    weights: Address
    """Rows of `output.pitch` floats. BatchNorm's scale."""
    bias: Address
    """BatchNorm's shift."""
    mean: Address
    variance: Address
    weights_gradient: Address
    bias_gradient: Address
    steps_itself: bool
    """Whether gradients are added to what is at those addresses. See `Optimizer.in_backward_pass`."""
    depth: int
    """The inputs of each unit."""
    flipped: Address
    """Room for the transposed weights, in rows of `flipped_stride`."""
    flipped_stride: int
    zeros: Address
    frame: Address
    """Room for one image with its padding."""
    frame_stride: int
    frame_size: int
    memo: Address
    """What the forward pass leaves for the backward pass, or a convolution's patches."""
    activation: int
    rate: float
    """Dropout's rate, BatchNorm's momentum or an activation's alpha."""
    epsilon: float
    unbiased: bool
    frozen: bool
