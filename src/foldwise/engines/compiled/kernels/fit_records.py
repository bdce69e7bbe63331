"""The records that describe a fit: its data, loss, optimiser and progress."""

from enum import IntEnum

from foldwise.engines.compiled.kernels.records import Record, Tensor
from foldwise.engines.compiled.kernels.vectors import Address

LossKind = IntEnum("LossKind", "softmax sigmoid squared absolute huber traced")
OptimizerKind = IntEnum("OptimizerKind", "sgd adam rmsprop")
ConstraintKind = IntEnum("ConstraintKind", "non_negative norm")


class Constraint(Record):
    """A `graph.network.Constraint` on rows of `pitch` floats. Its kind is zero for none."""

    kind: int
    low: float
    high: float
    rate: float
    epsilon: float
    pitch: int
    span: int
    """How many rows a norm runs over."""
    step: int
    """How many rows apart those are."""
    across: bool
    """Whether it also runs along them."""


class Weights(Record):
    """One trainable array. Its gradient and two optimiser slots follow at intervals of `State.size`."""

    address: Address
    size: int
    l1: float
    l2: float
    decay: float
    group: int
    constraint: Constraint


class State(Record):
    """Every weight and running statistic, in one block."""

    address: Address
    size: int
    snapshots: Address
    """Room for what the block, and perhaps the optimiser's slots, hold after each epoch of a call."""
    snapshot_size: int


class Source(Record):
    """The rows of the data, shared by all fits, and one fit's encoding of them."""

    byte_address: int
    is_bytes: bool
    width: int
    numbers: int
    """The leading columns that are numbers. The rest are category codes."""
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
    """Whether the targets are a value for each output, and not a class code."""
    divide_by_weights: bool
    divide_penalty: bool
    summed: bool
    batchwise: bool
    class_weights: Address
    """Zero for none."""
    positive_weights: Address
    from_probabilities: bool
    saturates: bool
    picks_one: bool
    threshold: float
    """The output above which a label is predicted."""
    capacity: int
    """The most samples in a batch, and the stride of the buffers."""
    outputs: Address
    gradient: Address
    targets: Address
    weights: Address
    values: Tensor
    """Each sample's loss, if layers compute it."""


class Optimizer(Record):
    """The settings of `graph.training.Optimizer`, less the rates. Each step sets the momentum."""

    kind: int
    momentum: float
    square_momentum: float
    epsilon: float
    nesterov: bool
    rate_in_momentum: bool
    early_epsilon: bool
    decoupled_decay: bool
    clip_value: float
    clip_each_norm: float
    clip_norm: float
    clip_epsilon: float
    in_backward_pass: bool
    """Plain SGD needs no pass of its own: gradients times −rate are summed straight into the weights."""


class Progress(Record):
    """What changes as a fit goes on."""

    steps: int
    epochs: int
    random: int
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
    train_outputs: Address
    """Where each epoch leaves its outputs for those rows, or zero."""
    stop_outputs: Address
    test_outputs: Address
    progress: Progress
