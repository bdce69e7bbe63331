"""Running trained Keras models. All the fits of one architecture share one compiled copy of it."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from foldwise.data.preprocessing.inputs import Inputs
from foldwise.data.task import Task
from foldwise.engines.keras.batches import arrays_of, chunks, rows_per_pass
from foldwise.engines.keras.copying import Replica, Template, Values
from foldwise.engines.keras.environment import Environment, current_config
from foldwise.engines.outputs import OutputKind, interpret
from foldwise.engines.protocol import Prediction


class Runner:
    """Runs one template with any fit's values, under Keras's `config` as it was in training."""

    def __init__(
        self,
        template: Template,
        batch_size: int,
        device: str | None = None,
        config: dict[str, Any] | None = None,
    ) -> None:
        self.template, self._batch_size = template, batch_size
        self._environment = Environment(device, {}, config or current_config())
        self._replica: Replica | None = None
        self._loaded: Values | None = None

    def outputs(self, values: Values, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        """The model's raw outputs for these rows."""
        size = rows_per_pass(inputs, self._batch_size)
        # A short pass is filled up with repeats, since each new shape would be compiled anew.
        passes = (inputs.take(np.resize(part, size)) for part in chunks(rows, size) or [np.zeros(1, int)])
        with self._environment.seeded(0):
            self._loaded = None
            return np.concatenate([self.batch_outputs(values, batch) for batch in passes])[: len(rows)]

    def batch_outputs(self, values: Values, batch: Any) -> np.ndarray:
        """The model's raw outputs for one batch."""
        with self._environment.seeded(0):
            if self._replica is None:
                self._replica = self.template.instantiate(values)
                # With more, `predict_on_batch` on JAX takes the rows for as many batches.
                self._replica.model.steps_per_execution = 1
            elif values is not self._loaded:
                self._replica.assign(values)
            self._loaded = values
            return np.asarray(keras.tree.flatten(self._replica.model.predict_on_batch(arrays_of(batch)))[0])

    def release(self) -> None:
        """Give up the compiled copy until it is next needed."""
        with self._environment.seeded(0):
            self._replica = self._loaded = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the device, which the machine that loads it may lack."""
        return Runner, (self.template, self._batch_size, None, self._environment.config)


@dataclass(frozen=True, eq=False)
class KerasPredictor:
    """One fit's values, and the runner that it shares with the other fits."""

    runner: Runner
    values: Values
    task: Task
    output_kind: OutputKind

    def predict(self, inputs: Inputs, rows: np.ndarray) -> Prediction:
        return interpret(self.runner.outputs(self.values, inputs, rows), self.task, self.output_kind)
