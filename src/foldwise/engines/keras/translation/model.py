"""A Keras model as a `ModelSpec`. Whatever is not known to train the same way is turned back."""

from dataclasses import dataclass, replace
from typing import Any

from foldwise.engines.compiled import CompiledEngine
from foldwise.engines.compiled.engine import leave_to_gpu_if_large
from foldwise.engines.compiled.pretrained import refuse_trained_network
from foldwise.engines.keras.adaptation import adapted_to, notes_on
from foldwise.engines.keras.batches import dtypes_of
from foldwise.engines.keras.callbacks import notes_on_callbacks
from foldwise.engines.keras.copying import make_template
from foldwise.engines.keras.environment import Environment, shortens_training
from foldwise.engines.keras.model import ModelFactory, model_for, shares_weights
from foldwise.engines.keras.translation.network import Translator, variables_of
from foldwise.engines.keras.translation.spec import TranslatedModel, join
from foldwise.engines.keras.translation.training import translate_training
from foldwise.engines.keras.translation.verification import verify
from foldwise.engines.protocol import Engine, Job, Obstacles, Settings, Untranslatable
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
    translator = Translator(expects_more=source.builder is not None)
    translated = translate(model, sample, settings, translator)
    if not environment.on_cpu:
        leave_to_gpu_if_large(translated.spec, settings)
    if not settings.pretrained:
        refuse_trained_network(translated.spec, sample)
    with environment.seeded(settings.seed):
        adapted, kinds = adapted_to(sample, model, settings)
    original = make_template(model) if kinds and source.builder is None else None
    translated = translate(adapted, sample, settings, translator) if kinds else translated
    verify(translated, sample)
    make_model = ModelFactory(source.builder, original, settings, environment)
    make_spec = _SpecFactory(translated.spec, sample.fit.seed, make_model, translator, bool(kinds))
    name = f"Keras {type(model).__name__}"
    engine = CompiledEngine(make_spec, sample, name, shares_weights(source, model), settings.augment)
    notes = [*notes_on(kinds), *notes_on_callbacks(settings.callbacks, engine.stopping_share)]
    engine.model_info = replace(engine.model_info, notes=(*engine.model_info.notes, *notes))
    return engine


def translate(model: Any, job: Job, settings: Settings, translator: Translator) -> TranslatedModel:
    """The model's network and training, or raise Untranslatable."""
    target = job.data.target
    with Obstacles() as obstacles:
        with obstacles.noted():
            found = translator(model, job.data.inputs)
        training = translate_training(model, target.task, settings)
    network = replace(found.network, given_as=(job.data.inputs.shape, dtypes_of(job.data.inputs)))
    variables = variables_of(network, model)
    return join(model, network, variables, found.ending, found.output_shape, training, job.data, settings)


@dataclass(frozen=True, eq=False)
class _SpecFactory:
    """Gives each fit's spec: the first, unless the fit's model is built or adapted anew."""

    first: ModelSpec
    first_seed: int
    make_model: ModelFactory
    translator: Translator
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
        try:
            with make_model.environment.seeded(job.fit.seed):
                translated = translate(make_model(job), job, make_model.settings, self.translator)
                verify(translated, job)
                return translated.spec
        except Untranslatable as obstacle:
            raise InputError(
                f"The function's first model suited the compiled engine, but the one for {job.fit} does not, "
                f'because {obstacle}. Pass engine="framework".'
            ) from None
