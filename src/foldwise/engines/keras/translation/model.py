"""A Keras model as a `ModelSpec`. Whatever is not known to train the same way is turned back."""

from dataclasses import dataclass, replace
from typing import Any

from foldwise.engines.compiled import CompiledEngine
from foldwise.engines.compiled.engine import leave_to_gpu_if_large
from foldwise.engines.compiled.pretrained import refuse_trained_network
from foldwise.engines.fallback import FallbackEngine
from foldwise.engines.keras.adaptation import adapted_to, notes_on
from foldwise.engines.keras.batches import DEFAULT_BATCH_SIZE
from foldwise.engines.keras.callbacks import notes_on_callbacks
from foldwise.engines.keras.copying import make_template
from foldwise.engines.keras.engine import KerasEngine
from foldwise.engines.keras.environment import Environment, shortens_training
from foldwise.engines.keras.model import ModelFactory, model_for, shares_weights
from foldwise.engines.keras.translation.losses import LossTranslator
from foldwise.engines.keras.translation.network import Translator
from foldwise.engines.keras.translation.spec import TranslatedModel, join
from foldwise.engines.keras.translation.training import translate_training
from foldwise.engines.keras.translation.verification import verify
from foldwise.engines.protocol import Engine, Job, Obstacles, Settings, Trained, Untranslatable, Watcher
from foldwise.engines.source import ModelSource
from foldwise.errors import InputError
from foldwise.graph.shapes import row_size
from foldwise.graph.training import ModelSpec


def compiled_engine(source: ModelSource, sample: Job, settings: Settings) -> Engine:
    """The compiled engine for this model, or raise Untranslatable."""
    if shortens_training():
        raise Untranslatable("keras.config limits the epochs or steps")
    environment = Environment.of(settings)
    if settings.device is not None and not environment.on_cpu:
        raise Untranslatable(f"it is to run on {settings.device}")
    model = model_for(source, sample, settings, environment)
    translate = ModelTranslator(settings, source.builder is not None)
    translated = translate(model, sample)
    if not environment.on_cpu:
        leave_to_gpu_if_large(translated.spec, settings)
    if not settings.pretrained:
        refuse_trained_network(translated.spec, sample)
    with environment.seeded(settings.seed):
        adapted, kinds = adapted_to(sample, model, settings)
    original = make_template(model) if kinds and source.builder is None else None
    translated = translate(adapted, sample) if kinds else translated
    verify(translated, sample)
    make_model = ModelFactory(source.builder, original, settings, environment)
    make_spec = _SpecFactory(translated.spec, sample.fit.seed, make_model, translate, bool(kinds))
    name = f"Keras {type(model).__name__}"
    engine = CompiledEngine(make_spec, sample, name, shares_weights(source, model), settings.augment)
    notes = [*notes_on(kinds), *notes_on_callbacks(settings.callbacks, engine.stopping_share)]
    engine.model_info = replace(engine.model_info, notes=(*engine.model_info.notes, *notes))
    return FallbackEngine(engine, make_spec.in_keras, settings)


class ModelTranslator:
    """Translates the models of one run's fits."""

    def __init__(self, settings: Settings, expects_more: bool) -> None:
        batch_size = settings.batch_size or DEFAULT_BATCH_SIZE
        self._settings, self._network, self._loss = (
            settings,
            Translator(expects_more, batch_size),
            LossTranslator(),
        )

    def __call__(self, model: Any, job: Job) -> TranslatedModel:
        """The model's network and training, or raise Untranslatable."""
        with Obstacles() as obstacles:
            with obstacles.noted():
                found = self._network(model, job.data.inputs)
            training = translate_training(model, job.data.target.task, self._settings)
        return join(model, found, training, job.data, self._settings, self._loss)


@dataclass(frozen=True, eq=False)
class _SpecFactory:
    """Gives each fit's spec: the first, unless the fit's model is built or adapted anew."""

    first: ModelSpec
    first_seed: int
    make_model: ModelFactory
    translate: ModelTranslator
    adapts: bool

    def __call__(self, job: Job) -> ModelSpec:
        make_model = self.make_model
        # A fit's preprocessing may give it a width of its own.
        is_same_width = row_size(job.data.inputs.shape) == row_size(self.first.network.input_shape)
        if make_model.builder is None and not is_same_width:
            raise InputError(
                f"In {job.fit} the preprocessed rows have the shape {job.data.inputs.shape}, which the "
                "model cannot take. Pass a function that takes input_shape and builds the model."
            )
        is_same_model = make_model.builder is None or (job.fit.seed == self.first_seed and is_same_width)
        if is_same_model and not self.adapts:
            return self.first
        with make_model.environment.seeded(job.fit.seed):
            translated = self.translate(make_model(job), job)
            verify(translated, job)
            return translated.spec

    def in_keras(self, job: Job, watcher: Watcher) -> Trained:
        make_model = self.make_model
        # Other fits run on threads beside it, and share the global generators.
        with make_model.environment.seeded(job.fit.seed):
            source = ModelSource(make_model(job), make_model.builder)
            return next(KerasEngine(source, job, make_model.settings).train([job], watcher))
