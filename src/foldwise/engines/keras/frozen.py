"""Splitting a model into a frozen body, which runs once, and the head that trains."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from foldwise.data.features import Features, count_rows, take
from foldwise.data.target import Target
from foldwise.engines.choosing import ModelSource
from foldwise.engines.frozen import ROWS_AT_ONCE
from foldwise.engines.keras.building import check_input, check_model, model_for, with_weights
from foldwise.engines.keras.copying import Values, take_mould
from foldwise.engines.keras.cutting import Cut, find_cut
from foldwise.engines.keras.graph import graph_of
from foldwise.engines.keras.identity import describe_model, layers_digest, weights_digest
from foldwise.engines.keras.predicting import Runner
from foldwise.engines.keras.scopes import Surroundings, device_name
from foldwise.engines.protocol import Job, Settings
from foldwise.engines.seeding import call_with
from foldwise.errors import InputError


@dataclass(frozen=True, eq=False)
class FrozenLayers:
    description: str
    fingerprint: str
    runner: Runner
    values: Values
    input_shape: Any

    def __call__(self, batch: Features) -> np.ndarray:
        # A short batch is filled up with repeats, since a new shape would be compiled anew.
        rows = count_rows(batch)
        filled = take(batch, np.arange(max(rows, ROWS_AT_ONCE)) % rows)
        return self.runner.batch_outputs(self.values, filled)[:rows]


def split_frozen(
    source: ModelSource, sample: Job, settings: Settings
) -> tuple[FrozenLayers, ModelSource] | None:
    example, inputs = source.example, sample.data.inputs
    is_layered = isinstance(example, keras.Sequential) or graph_of(example) is not None
    # A callback may save or thaw the whole model.
    if settings.callbacks or not is_layered or (example.built and not example.non_trainable_weights):
        return None
    surroundings = Surroundings(device_name(settings.device))
    with surroundings.seeded(settings.seed):
        if (cut := find_cut(with_weights(example, inputs.shape))) is None:
            return None
        if not any(weight.ndim > 1 for weight in cut.model.trainable_weights):
            return None  # The head would have no layer of its own to predict with.
        check_input(cut.model, inputs)
        fingerprint = _fingerprint(cut)
        if source.builder is not None:
            built_again = model_for(source, sample, settings, surroundings)
            if _fingerprint(find_cut(built_again)) != fingerprint:
                return None
        body = cut.body()
        mould, values = take_mould(body)
        head, _ = cut.head()
    runner = Runner(mould, ROWS_AT_ONCE, surroundings.device)
    frozen = FrozenLayers(describe_model(body), fingerprint, runner, values, inputs.shape)
    if source.builder is None:
        return frozen, ModelSource(head)
    builder = _HeadBuilder(source.builder, inputs.shape, sample.data.target, fingerprint, settings)
    return frozen, ModelSource(head, builder)


def _fingerprint(cut: Cut | None) -> str:
    if cut is None:
        return ""
    body = cut.body()
    return f"{layers_digest(body)}-{weights_digest(body)}"


@dataclass(frozen=True, eq=False)
class _HeadBuilder:
    whole: Callable[..., Any]
    input_shape: Any
    target: Target
    fingerprint: str
    settings: Settings

    def __call__(self) -> Any:
        offered = {
            "input_shape": self.input_shape,
            "n_outputs": self.target.n_outputs,
            "task": self.target.task,
        }
        model = call_with(self.whole, **offered)
        check_model(model, self.settings)
        cut = find_cut(with_weights(model, self.input_shape))
        if cut is None or _fingerprint(cut) != self.fingerprint:
            raise InputError(
                "The function built the same frozen layers twice, so their output was computed once, "
                'but now it has built others. Pass engine="framework".'
            )
        return cut.head()[0]
