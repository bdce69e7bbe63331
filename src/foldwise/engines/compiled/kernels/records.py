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

Mode = IntEnum("Mode", "predict train backward")
Status = IntEnum("Status", "done unknown_kind index_out_of_range")
LayerKind = IntEnum(
    "LayerKind",
    "dense conv relu activation dropout batch_norm max average gather "
    "unary binary reduce softmax layer_norm product embedding depthwise noise recurrent batch_sum",
)
UnaryKind = IntEnum("UnaryKind", "affine clip power exp log sqrt abs truncate stop_gradient sine")
BinaryKind = IntEnum("BinaryKind", "add subtract multiply divide maximum mask greater equal")
ReduceKind = IntEnum("ReduceKind", "sum max first_max")
CellKind = IntEnum("CellKind", "simple gru lstm")
RECURRENT_BLOCKS = 6
ActivationKind = IntEnum(
    "ActivationKind", "relu leaky_relu elu selu gelu gelu_tanh silu mish tanh sigmoid softplus"
)


class Tensor(Record):
    """A batch of samples, or weights. Flat samples have one pixel.

    The lanes that pad a pixel or sample to whole vectors hold finite values, and their gradient is zero.
    """

    address: Address
    gradient: Address
    """Laid out like the values. Zero where they do not depend on anything that is trained."""
    height: int
    width: int
    channels: int
    pitch: int
    """Floats from one pixel to the next."""
    stride: int
    """Floats from one sample to the next: always whole vectors."""
    accumulates: bool
    """Whether this layer adds to the gradient, which another has set, and does not overwrite it."""


class Window(Record):
    """A sliding window's size, its steps, the padding before the image, and the steps between its taps."""

    height: int
    width: int
    down: int
    across: int
    top: int
    left: int
    tap_down: int
    tap_across: int


class Layer(Record):
    """One step of the forward pass. Each kind reads only the fields that it needs."""

    kernel: int
    """The address of the function that runs it, forward and backward."""
    kind: int
    variant: int
    """Which activation, cell or other function of its kind."""
    is_shared: bool
    """Whether it runs once, and not for each sample."""
    draws: bool
    """Whether it needs random numbers in training."""
    input: Tensor
    other: Tensor
    """A second operand, or a recurrent layer's first state."""
    mask: Tensor
    input_factors: Tensor
    state_factors: Tensor
    weights: Tensor
    """Or a normalisation's scale."""
    bias: Tensor
    """Or a normalisation's shift."""
    recurrent_weights: Tensor
    recurrent_bias: Tensor
    output: Tensor
    window: Window
    mean: Address
    variance: Address
    depth: int
    """The inputs of each unit, the runs of a gather, or the samples that a recurrent layer has room for."""
    flipped: Address
    """Room for transposed matrices, in rows of `flipped_stride`."""
    flipped_stride: int
    zeros: Address
    frame: Address
    """Room for one image with its padding, or other scratch space."""
    frame_stride: int
    frame_size: int
    memo: Address
    """What the forward pass leaves for the backward pass, a convolution's patches, or a gather's runs."""
    alpha: float
    """A function's first constant, Dropout's rate, BatchNorm's momentum, or a factor."""
    beta: float
    """A function's second constant, or a normalisation's ε."""
    flag: bool
    """The kind's one switch, which its kernel names."""
    frozen: bool
    rectifies: bool
    """Whether a recurrent layer uses ReLU for tanh."""
    gives_cell: bool
    """Whether anything reads an LSTM's cell."""
