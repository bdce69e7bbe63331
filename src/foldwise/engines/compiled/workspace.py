"""One network with its data attached: Python's handle on the kernels.

The kernels check no bounds, so every length and index is checked here.
"""

import math
from collections.abc import Callable

import numpy as np

from foldwise.data.preprocessing.inputs import Inputs
from foldwise.engines.compiled.kernels import fit_records
from foldwise.engines.compiled.kernels.loop import evaluate, train_epochs
from foldwise.engines.compiled.kernels.vectors import address_of, padded
from foldwise.engines.compiled.layout import Layout, Placement
from foldwise.engines.outputs import compiled_output_kind, threshold_of
from foldwise.engines.protocol import HISTORY
from foldwise.graph.network import Network, Targets
from foldwise.graph.policies import Checkpoint, Snapshot, Stopping
from foldwise.graph.training import Loss, Training
from foldwise.splits import Fit

SCORING_BATCH = 32
SNAPSHOT_ROOM = 1 << 18
"""In floats. A network too large for it runs one epoch in each call, which then takes long enough."""
_NO_RATES = np.empty((0, 2))


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(f"{problem}.")


def _are_indices(values: np.ndarray, length: int) -> bool:
    return values.size == 0 or bool(values.min() >= 0 and values.max() < length)


def _weights_record(placed: Placement) -> tuple:
    parameter, constraint = placed.parameter, placed.parameter.constraint
    fields = {name: getattr(parameter, name) for name in ("l1", "l2", "decay", "group")}
    if constraint:
        shape, options = parameter.value.shape, dict(vars(constraint))
        axes = sorted(set(options.pop("axes")) - {-1})
        end = axes[-1] + 1 if axes else -1
        start = end - len(axes)
        _require(
            axes == list(range(start, end)) and -len(shape) <= start <= end < 0,
            f"A norm cannot run over the axes {constraint.axes} of {shape}",
        )
        options |= {"span": math.prod(shape[start:end]), "step": math.prod(shape[end:-1])}
        options |= {"kind": fit_records.ConstraintKind[constraint.kind], "across": -1 in constraint.axes}
        fields["constraint"] = fit_records.Constraint.row(pitch=placed.pitch, **options)
    return fit_records.Weights.row(address=placed.address, size=placed.rows * placed.pitch, **fields)


class Workspace:
    """A network laid out in memory with its inputs: enough to predict."""

    def __init__(
        self,
        network: Network,
        inputs: Inputs,
        batch_size: int = 0,
        plain_sgd: bool = False,
        loss: Network | None = None,
    ) -> None:
        self.network = network
        capacity = padded(max(batch_size, SCORING_BATCH))
        self._layout = layout = Layout(network, capacity, batch_size > 0, plain_sgd, loss)
        self._setup = fit_records.Setup.array(
            [fit_records.Setup.row(input=layout.input, output=layout.output)]
        )
        self._setup["loss"]["capacity"] = layout.capacity
        self._arrays = fit_records.Weights.array(list(map(_weights_record, layout.trainable)))
        self._attach(inputs)

    def outputs(self, rows: np.ndarray, halt: np.ndarray) -> tuple[np.ndarray, float]:
        """The logits or values for these rows, and their loss if there are targets."""
        outputs = np.empty((len(rows), self._layout.output.channels), np.float32)
        rows = self._checked_rows(rows)
        return outputs, evaluate(*self._tables(), rows, _NO_RATES, address_of(outputs), halt)

    def _tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self._setup, self._layout.layers, self._arrays

    def _checked_rows(self, rows: np.ndarray) -> np.ndarray:
        """A checked copy of the rows, which the kernels may shuffle."""
        rows, count = np.array(rows, np.int64), len(self._matrix)
        _require(rows.ndim == 1 and _are_indices(rows, count), f"A row lies outside the {count:,} inputs")
        return rows

    def _attach(self, inputs: Inputs) -> None:
        self._matrix = matrix = inputs.source.matrix  # The kernels hold only its address.
        encoding, layout, shape = inputs.encoding, self._layout, self.network.input_shape
        width = math.prod(encoding.shape) if encoding else matrix.shape[1]
        _require(width == math.prod(shape), f"The network takes rows of shape {shape}, not of {width} values")
        _require(
            matrix.dtype in (np.float32, np.uint8) and matrix.flags.c_contiguous and matrix.flags.aligned,
            "The inputs are not contiguous rows of float32 or bytes",
        )
        fields = {"numbers": matrix.shape[1]}
        if encoding:
            numbers = len(encoding.center)
            _require(
                numbers == len(encoding.scale) == len(encoding.reaches) <= min(width, matrix.shape[1])
                and _are_indices(matrix[:, numbers:], len(encoding.slots))
                and _are_indices(encoding.slots + 1, width + 1),
                "The encoding does not fit the inputs",
            )
            fields = {"numbers": numbers, "slots": self._stored(encoding.slots, len(encoding.slots))}
            scaling = {"center": encoding.center, "scale": encoding.scale, "reach": encoding.reaches}
            for name, values in scaling.items():
                fields[name] = self._stored(values, layout.input.stride)
        self._setup["source"][0] = fit_records.Source.row(
            byte_address=matrix.ctypes.data,
            is_bytes=matrix.dtype == np.uint8,
            width=matrix.shape[1],
            **fields,
        )

    def _stored(self, values: np.ndarray, length: int) -> int:
        buffer = self._layout.allocate(length)
        buffer[: len(values)] = values
        return address_of(buffer)


class TrainingWorkspace(Workspace):
    """A workspace that also has the targets, optimiser and progress of one fit."""

    def __init__(
        self,
        network: Network,
        training: Training,
        fit: Fit,
        inputs: Inputs,
        targets: np.ndarray | Callable[[int], np.ndarray],
        weights: np.ndarray | None,
        decays: bool = True,
    ) -> None:
        """`targets` may be a function of the number of outputs. `decays` is whether weight decay applies."""
        _require(len(fit.train) > 0, "There are no training rows")
        batch_size = min(training.batch_size, len(fit.train))
        super().__init__(
            network,
            inputs,
            batch_size + training.join_last_row,
            training.optimizer.is_plain_sgd,
            training.loss.network,
        )
        self._arrays["decay"] *= decays
        layout, setup, optimizer = self._layout, self._setup[0], training.optimizer
        self._training = training
        self._rows = [self._checked_rows(rows) for rows in (fit.train, fit.stop, fit.test)]
        self._history = np.full((training.epochs, len(HISTORY)), np.nan)
        self._progress = setup["progress"]
        self._outputs = {}
        for name, rows in zip(("train", "stop", "test"), self._rows, strict=True):
            if name == "test" or name in training.measured_rows:
                self._outputs[name] = np.empty((len(rows), layout.output.channels), np.float32)
                setup[f"{name}_outputs"] = address_of(self._outputs[name])
        self.test_outputs = self._outputs["test"]
        groups = [placed.parameter.group for placed in layout.trainable]
        _require(min(groups, default=0) >= 0, "A parameter's group is negative")
        self.rates = np.full(1 + max(len(optimizer.group_rates), *groups, 0), optimizer.learning_rate, float)
        """Each group's learning rate, before the schedule. It may be changed between calls."""
        self.rates[1 : 1 + len(optimizer.group_rates)] = optimizer.group_rates
        self.steps_per_epoch = training.batches(len(fit.train))

        self._attach_loss(
            training.loss, targets(layout.output.channels) if callable(targets) else targets, weights
        )
        options: dict = dict(vars(optimizer), in_backward_pass=layout.steps_itself)
        del options["learning_rate"], options["group_rates"]
        setup["optimizer"] = fit_records.Optimizer.row(
            kind=fit_records.OptimizerKind[options.pop("name")], **options
        )
        self._reserve_snapshots()
        setup["progress"] = fit_records.Progress.row(random=fit.seed)
        setup["batch_size"], setup["batches"] = batch_size, self.steps_per_epoch
        setup["shuffle"] = training.shuffle

    def _reserve_snapshots(self) -> None:
        layout, policies = self._layout, self._training.policies
        size = layout.state_size * any(isinstance(p, Stopping) and p.restore_best for p in policies)
        if any(isinstance(policy, Checkpoint) for policy in policies):
            size = len(layout.state)
        count = min(SNAPSHOT_ROOM // size, self._training.epochs - 1) if size else 0
        self._snapshots, self._first_epoch = layout.allocate(count * size).reshape(count, size), 0
        self._setup["state"][0] = (
            address_of(layout.state),
            layout.state_size,
            address_of(self._snapshots),
            size,
        )

    def _attach_loss(self, loss: Loss, targets: np.ndarray, weights: np.ndarray | None) -> None:
        layout, setup = self._layout, self._setup[0]
        count, outputs = len(self._matrix), layout.output.channels
        are_codes = (loss.name == "softmax" or loss.takes_codes) and targets.shape == (count, 1)
        _require(
            _are_indices(targets, outputs) if are_codes else targets.shape == (count, outputs),
            f"Targets of shape {targets.shape} do not fit {count:,} inputs and {outputs} outputs",
        )
        _require(weights is None or weights.shape == (count,), "The weights are not one for each row")
        self._targets = np.ascontiguousarray(targets, np.float32)
        self._weights = None if weights is None else weights.astype(np.float32)
        source = setup["source"]
        source["targets"], source["target_width"] = address_of(self._targets), targets.shape[1]
        source["weights"] = 0 if self._weights is None else address_of(self._weights)

        options: dict = dict(vars(loss), capacity=layout.capacity)
        for name in "output_kind", "flipped", "doubt", "network", "takes_codes":
            del options[name]
        for name in "class_weights", "positive_weights":
            _require(len(options[name]) in (0, outputs), f"The loss's {name} are not one for each output")
            options[name] = self._stored(np.array(options[name]), outputs) if options[name] else 0
        options["threshold"] = threshold_of(compiled_output_kind(loss))
        options["soft"] = not are_codes
        for name in "outputs", "gradient", "targets", "weights":
            options[name] = layout.reserve(padded(outputs) * layout.capacity)
        if loss.network:
            widths = {layer.width for layer in loss.network.layers if isinstance(layer, Targets)}
            _require(widths <= {targets.shape[1]}, "The loss's layers do not fit the targets")
            options |= {"values": layout.losses, "targets": layout.targets or options["targets"]}
        setup["loss"] = fit_records.Loss.row(kind=fit_records.LossKind[options.pop("name")], **options)

    @property
    def history(self) -> np.ndarray:
        """A row of `HISTORY` for each epoch so far."""
        return self._history[: self._progress["epochs"]]

    @property
    def finished(self) -> bool:
        """Whether the epochs have run out, or training has stopped early."""
        return bool(self._progress["finished"]) or len(self.history) == self._training.epochs

    def finish(self) -> None:
        """Train no further."""
        self._progress["finished"] = True

    def train(self, epochs: int, halt: np.ndarray) -> None:
        """Train for up to this many more epochs: fewer if there is no room for their snapshots."""
        training, done, per_epoch = self._training, len(self.history), self.steps_per_epoch
        epochs, self._first_epoch = min(epochs, training.epochs - done), done
        if self._snapshots.shape[1]:
            epochs = min(epochs, len(self._snapshots) + 1)
        table = np.empty((epochs * per_epoch, 1 + len(self.rates)))
        table[:, 0], table[:, 1:] = training.optimizer.momentum, self.rates
        steps = np.arange(done * per_epoch, (done + epochs) * per_epoch)
        if training.schedule:
            table[:, 1:] *= training.schedule(steps, per_epoch, training.epochs).reshape(len(steps), -1)
        if training.momentum_schedule:
            table[:, 0] = training.momentum_schedule(steps, per_epoch, training.epochs)
        train_epochs(*self._tables(), *self._rows, table.reshape(epochs, per_epoch, -1), self._history, halt)

    def latest_outputs(self, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """The latest epoch's outputs for the "train" or "stop" rows, with their targets and weights."""
        rows = self._rows[name == "stop"]
        return (
            self._outputs[name],
            self._targets[rows],
            None if self._weights is None else self._weights[rows],
        )

    def state_after(self, epoch: int) -> np.ndarray:
        """A view of the state after an epoch of the latest call, for a policy that keeps weights."""
        size, is_latest = self._snapshots.shape[1], epoch + 1 == self._progress["epochs"]
        return self._layout.state[:size] if is_latest else self._snapshots[epoch - self._first_epoch]

    def restore(self, state: np.ndarray) -> None:
        """Go back to the weights in a copy of what `state_after` gave."""
        size = self._layout.state_size
        self._layout.state[:size] = state[:size]

    def snapshot(self, state: np.ndarray, epochs: int, rate: float) -> Snapshot:
        """The parameters and the optimiser's slots in a copy of what `state_after` gave."""
        size = self._layout.state_size
        present, arrays = self._layout.state[:size].copy(), []
        for block in 0, 2, 3:  # The slots are laid out like the weights.
            self.restore(state[block * size :])
            arrays.append([parameter.value for parameter in self.trained_network().parameters()])
        self.restore(present)
        return Snapshot(arrays[0], arrays[1], arrays[2], epochs * self.steps_per_epoch, rate)

    def trained_network(self) -> Network:
        """The network with its present weights."""
        return self.network.with_values(self._layout.value_of)
