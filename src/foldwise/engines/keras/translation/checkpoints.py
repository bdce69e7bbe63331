"""Writing a compiled fit to the file that Keras's ModelCheckpoint would write.

Saving takes Keras longer than a small fit takes to train. So it saves each architecture once, with a
different number in each variable. That shows where in the file each lies, and fits fill in copies.
"""

import collections
import io
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from foldwise.engines.keras import internals
from foldwise.engines.keras.copying import Template, Values, make_template, value_of
from foldwise.engines.keras.environment import Environment
from foldwise.engines.keras.translation.network import as_tensor
from foldwise.graph.network import Network, Parameter
from foldwise.graph.policies import Snapshot

FIRST_MARK = 1000
LARGEST_FORM = 1 << 24
"""In bytes. Beyond this, writing takes the time, and a form would only hold memory."""

_WEIGHTS_MEMBER = "model.weights.h5"
# The optimisers' lists of variables, by the field of `Snapshot` that has their values.
_SLOTS = {"momentums": "means", "_momentums": "means", "_velocities": "squares"}
_recent_forms: collections.deque["_Form"] = collections.deque(maxlen=4)


class CheckpointWriter:
    """Writes snapshots of one model's network. Unlike the model, it can go to a worker."""

    def __init__(
        self, model: Any, network: Network, variables: Mapping[Parameter, Any], weights_only: bool
    ) -> None:
        self._template, self._initial = make_template(model)
        self._weights_only, self._environment = weights_only, Environment()
        places = {id(weight): place for place, weight in enumerate(model.weights)}
        self._parameters = {
            places[id(variables[parameter])]: (index, parameter)
            for index, parameter in enumerate(network.parameters())
            if parameter in variables
        }
        """For the model's weights, by their places: their parameters, and the places of those."""

    def __call__(self, path: str, snapshot: Snapshot) -> None:
        suffix = ".weights.h5" if self._weights_only else Path(path).suffix
        with self._environment.seeded(0):
            known = (f for f in _recent_forms if f.suffix == suffix and f.template.matches(self._template))
            if (form := next(known, None)) is None:
                _recent_forms.append(form := _Form(self._template, self._initial, suffix))
        values = list(self._initial) + [np.zeros(())] * (len(form.shapes) - len(self._initial))
        for place, field, weight, sign in form.sources:
            if weight in self._parameters:
                index, parameter = self._parameters[weight]
                values[place] = sign * as_tensor(
                    parameter, getattr(snapshot, field)[index], form.shapes[place]
                )
        values[form.steps] = np.array(snapshot.steps)
        if form.rate is not None:
            values[form.rate] = np.array(snapshot.rate)
        if form.offsets:
            form.fill(path, values)
        else:
            with self._environment.seeded(0):
                form.save(path, values)


class _Form:
    """A saved model, and where its variables lie. They are the template's, and then the optimiser's slots."""

    def __init__(self, template: Template, initial: Values, suffix: str) -> None:
        self.template, self.suffix, self._count = template, suffix, len(initial)
        model, variables = self._instantiate(initial)
        optimizer, places = model.optimizer, {id(variable): i for i, variable in enumerate(variables)}
        weights = {id(weight): place for place, weight in enumerate(model.weights)}
        self.shapes = [tuple(variable.shape) for variable in variables]
        self.sources = [(places[id(weight)], "values", weights[id(weight)], 1) for weight in model.weights]
        """A variable's place, and the field, weight and sign of its values."""
        for name, field in _SLOTS.items():
            sign = -1 if isinstance(optimizer, keras.optimizers.SGD) else 1  # Its momentum is a change of w.
            for slot, weight in zip(getattr(optimizer, name, ()), model.trainable_variables, strict=False):
                if slot is not None:
                    self.sources.append((places[id(slot)], field, weights[id(weight)], sign))
        self.steps = places[id(internals.step_counter(optimizer))]
        self.rate = places.get(id(internals.learning_rate(optimizer)))
        self.offsets: list[tuple[int, int, np.dtype]] = []
        """A variable's place, and its first byte and type in the file. Empty if Keras must save each fit."""
        if sum(4 * np.prod(shape) for shape in self.shapes) <= LARGEST_FORM:
            self._locate(model, variables)

    def _instantiate(self, values: Values) -> tuple[Any, list[Any]]:
        replica = self.template.instantiate(values[: self._count])
        model, known = replica.model, set(map(id, replica.variables))
        model.optimizer.build(model.trainable_variables)
        return model, replica.variables + [v for v in model.optimizer.variables if id(v) not in known]

    def _save(self, model: Any, path: str) -> None:
        (model.save_weights if self.suffix == ".weights.h5" else model.save)(path)

    def _locate(self, model: Any, variables: list[Any]) -> None:
        import h5py

        marks = {}
        for place, variable in enumerate(variables):
            if place != self.rate:  # The configuration that is saved reads the rate.
                variable.assign(np.full(variable.shape, FIRST_MARK + place).astype(variable.dtype))
            marks[float(value_of(variable).flat[0]), self.shapes[place]] = place
        with tempfile.TemporaryDirectory() as folder:
            self._save(model, path := f"{folder}/model{self.suffix}")
            self._members = {}
            if self.suffix == ".keras":
                with zipfile.ZipFile(path) as archive:
                    self._members = {name: archive.read(name) for name in archive.namelist()}
            self._content = self._members.pop(_WEIGHTS_MEMBER, b"") or Path(path).read_bytes()
        datasets: list[Any] = []
        with h5py.File(io.BytesIO(self._content)) as file:
            file.visititems(lambda _, item: datasets.append(item) if isinstance(item, h5py.Dataset) else None)
            found = [(dataset.id.get_offset(), dataset.dtype, dataset.shape) for dataset in datasets]
        offsets = []
        for offset, dtype, shape in found:
            if offset is None or dtype.kind not in "fiu":
                return
            saved = np.frombuffer(self._content, dtype, int(np.prod(shape)), offset)
            if (marked := marks.get((float(saved[0]), shape))) is None or (saved != saved[0]).any():
                return  # A layer saves something other than its variables.
            offsets.append((marked, offset, dtype))
        self.offsets = offsets

    def fill(self, path: str, values: Values) -> None:
        """Write a copy of the form with these values."""
        content = bytearray(self._content)
        for place, offset, dtype in self.offsets:
            value = np.broadcast_to(values[place], self.shapes[place])
            np.frombuffer(content, dtype, value.size, offset)[:] = value.ravel()
        if self.suffix != ".keras":
            Path(path).write_bytes(content)
            return
        with zipfile.ZipFile(path, "w") as archive:
            for name, member in (self._members | {_WEIGHTS_MEMBER: content}).items():
                archive.writestr(name, member)

    def save(self, path: str, values: Values) -> None:
        """Have Keras save a model with these values."""
        model, variables = self._instantiate(values)
        for variable, value in list(zip(variables, values, strict=True))[self._count :]:
            variable.assign(np.broadcast_to(value, variable.shape).astype(variable.dtype))
        self._save(model, path)
