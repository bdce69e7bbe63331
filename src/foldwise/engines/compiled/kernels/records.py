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

LayerKind = IntEnum("LayerKind", "dense conv relu activation dropout batch_norm max average repack")
ActivationKind = IntEnum(
    "ActivationKind", "relu leaky_relu elu selu gelu gelu_tanh silu mish tanh sigmoid softplus"
)
LossKind = IntEnum("LossKind", "softmax sigmoid squared absolute huber")
OptimizerKind = IntEnum("OptimizerKind", "sgd adam rmsprop")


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


class Weights(Record):
    """One trainable array. Its gradient and two optimiser slots follow at intervals of `State.size`."""

    address: Address
    size: int
    l1: float
    l2: float
    decay: float


class State(Record):
    """Every weight and running statistic, in one block."""

    address: Address
    size: int
    best: Address


class Source(Record):
    """The rows of the data, shared by all fits, and one fit's encoding of them."""

    byte_address: int
    is_bytes: bool
    width: int
    numbers: int
    """The leading columns that are numbers. The rest are category codes."""
    channels_first: bool
    center: Address
    """Zero for no encoding."""
    scale: Address
    reach: Address
    slots: Address
    """Where each category code puts its one, or −1."""
    targets: Address
    target_width: int
    weights: Address
    """Zero for equal weights."""


class Loss(Record):
    """The loss, and its buffers. These hold a row per output, so that a vector spans 16 samples."""

    kind: int
    scale: float
    huber_delta: float
    label_smoothing: float
    clip: float
    soft: bool
    """Whether softmax's targets are a probability for each class, and not a class code."""
    divide_by_weights: bool
    divide_penalty: bool
    capacity: int
    """The most samples in a batch, and the stride of the buffers."""
    outputs: Address
    gradient: Address
    targets: Address
    weights: Address


class Optimizer(Record):
    """The settings of `graph.training.Optimizer`, less the rate, which is given for each step."""

    kind: int
    momentum: float
    square_momentum: float
    epsilon: float
    nesterov: bool
    rate_in_momentum: bool
    early_epsilon: bool
    decoupled_decay: bool
    in_backward_pass: bool
    """Plain SGD needs no pass of its own: gradients times −rate are summed straight into the weights."""


class Progress(Record):
    """What changes as a fit goes on."""

    steps: int
    epochs: int
    random: int
    best_score: float
    best_epoch: int
    waited: int
    finished: bool


class Setup(Record):
    """All that a fit's kernels need besides its layers and trainable arrays."""

    input: Tensor
    output: Tensor
    state: State
    source: Source
    loss: Loss
    optimizer: Optimizer
    batch_size: int
    batches: int
    shuffle: bool
    patience: int
    """Zero for no early stopping."""
    watched: int
    """The column of the history that decides on stopping."""
    direction: float
    """1 if that figure should fall, −1 if it should rise."""
    min_gain: float
    progress: Progress
