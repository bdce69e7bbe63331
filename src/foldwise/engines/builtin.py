"""The `Framework` of the built-in models, which run only on the compiled engine."""

from dataclasses import dataclass, replace

import numpy as np

from foldwise.data.preprocessing.preparation import InputSpec
from foldwise.data.task import Predicts
from foldwise.engines.compiled import CompiledEngine
from foldwise.engines.protocol import Engine, Job, Predictor, Settings
from foldwise.engines.source import ModelSource
from foldwise.engines.tuning import TunedEngine
from foldwise.errors import InputError
from foldwise.graph.training import ModelSpec
from foldwise.models.builtin import CNN, BuiltIn
from foldwise.models.defaults import MOST_ROWS_TRIED, Problem


def input_spec(model: BuiltIn) -> InputSpec:
    """Rows that the kernels encode batch by batch."""
    return InputSpec("encoded", sequences=isinstance(model, CNN) and model.dimensions == 1)


def predicts(model: BuiltIn) -> Predicts:
    """Values if a loss was chosen, since only regression has a choice."""
    return None if model.loss is None else "values"


def check(source: ModelSource, sample: Job, settings: Settings) -> None:
    """Refuse the arguments that need a framework."""
    refused = {
        'engine="framework"': settings.engine == "framework",
        f"device={settings.device!r}": settings.device not in (None, "cpu"),
        "callbacks": bool(settings.callbacks),
        "pretrained": settings.pretrained,
    }
    for argument, is_given in refused.items():
        if is_given:
            raise InputError(
                f"{argument} does not apply to the built-in models, which run compiled on the CPU."
            )


def split_frozen(source: ModelSource, sample: Job, settings: Settings) -> None:
    """No part of a built-in model is frozen."""
    return None


def export(model: BuiltIn, trained: Predictor) -> Predictor:
    """The predictor itself, since there is no framework to go back to."""
    return trained


@dataclass(frozen=True, eq=False)
class _Designer:
    """Makes each job's `ModelSpec`."""

    source: ModelSource
    settings: Settings
    strong: bool
    """Whether it regularises strongly."""

    def __call__(self, job: Job) -> ModelSpec:
        model, data, settings = self.source.for_job(job), job.data, self.settings
        rows, plan = len(data.inputs), job.fit.plan
        distinct = rows if plan is None else plan.distinct_rows
        problem = Problem(data.inputs.shape, data.target.task, data.target.n_outputs, rows, distinct)
        rng = np.random.default_rng(settings.seed if model.same_init else job.fit.seed)
        spec = model.design(
            problem, settings.epochs, settings.batch_size, settings.patience, rng, self.strong
        )
        training = replace(spec.training, shuffle=settings.shuffle)
        if data.weights is not None and (usual_weight := data.weights[job.fit.train].mean()):
            # The unit in which weights are given must not act as a learning rate.
            training = replace(training, loss=replace(training.loss, scale=1 / usual_weight))
        return ModelSpec(spec.network, training)


def compiled_engine(source: ModelSource, sample: Job, settings: Settings) -> Engine:
    """The engine. Where the user leaves regularisation and duration open, each fit tries two strengths."""
    model = source.example

    def engine(strong: bool) -> Engine:
        design = _Designer(source, settings, strong)
        return CompiledEngine(design, sample, type(model).__name__, model.same_init, settings.augment)

    is_open = model.leaves_regularisation_open and settings.epochs is None and settings.patience is None
    if not is_open or len(sample.data.inputs) > MOST_ROWS_TRIED:
        return engine(strong=False)
    note = "each fit takes a higher rate, less L2 and less dropout if that does clearly better on inner folds"
    return TunedEngine(engine(strong=True), engine(strong=False), note)
