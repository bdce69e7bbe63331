"""Reading the data and the model together, since either may settle what the other means."""

import inspect
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from foldwise.api.config import Config
from foldwise.data.dataset import Dataset, make_dataset
from foldwise.data.images.loader import ImageLoader
from foldwise.data.preprocessing.preparation import InputSpec, Preparation
from foldwise.data.raw import RawData, gather
from foldwise.data.target import Target
from foldwise.data.task import Predicts, UnclearTask
from foldwise.engines.frameworks import Framework, framework_of, takes_rows_as_given
from foldwise.engines.hashing import row_hasher
from foldwise.engines.seeding import declared_parameters
from foldwise.engines.selection import check_settings
from foldwise.engines.source import ModelSource, build, builder_arguments
from foldwise.errors import InputError
from foldwise.metrics.resolution import implied_by_metrics
from foldwise.models.builtin import LONGEST_SIDE, BuiltIn
from foldwise.results.evaluation import Evaluation
from foldwise.splits.dependence import with_dependence
from foldwise.splits.plan import NO_ROWS
from foldwise.splits.schemes import fold_column
from foldwise.storage.folder import path_of


def read_problem(config: Config) -> tuple[Dataset, ModelSource]:
    """The checked data and the model. A loss may decide the task, and the task what a builder builds."""
    check_settings(config.settings)
    as_given = _reads_rows_itself(config.model, config)
    dataset, source = _read(config, as_given)
    if _reads_rows_itself(source.example, config) and not as_given:  # Only the built model has shown it.
        return _read(config, as_given=True)
    return dataset, source


def _reads_rows_itself(model: Any, config: Config) -> bool:
    has_steps = not (config.preprocess is None or isinstance(config.preprocess, str))
    return takes_rows_as_given(model, config.X) and not has_steps


def _read(config: Config, as_given: bool) -> tuple[Dataset, ModelSource]:
    model, raw = config.model, _raw_data(config, as_given)
    index = config.X.index if isinstance(config.X, pd.DataFrame) else None

    def dataset_for(predicts: Predicts) -> Dataset:
        make = partial(make_dataset, raw, config.task, config.keep, predicts, config.positive, index=index)
        if isinstance(earlier := config.cv, Evaluation):
            return with_dependence(make, earlier.metadata.plan, partial(_interpolated_in, earlier))
        return with_dependence(make, config.cv)

    if (framework := framework_of(model)) and (predicts := framework.predicts(model)):
        return dataset_for(predicts), ModelSource(model)
    implied, doubt = _implied_by(config), None
    try:
        dataset = dataset_for(None)
    except UnclearTask as error:
        # A function that builds the same kind of model whatever it is told may yet settle it.
        if not implied and (framework or not callable(model) or "task" in declared_parameters(model)):
            raise
        dataset, doubt = dataset_for(implied or "values"), None if implied else error
    if config.task is None and _could_be(implied, dataset.target):
        dataset = dataset_for(implied)
    source = source_for(config, dataset)
    predicts = require_framework(source.example).predicts(source.example)
    if doubt and not predicts:
        raise doubt
    if config.task is None and predicts and (predicts == "values") == dataset.target.task.is_discrete:
        dataset = dataset_for(predicts)
        source = source_for(config, dataset)
    return dataset, source


def _interpolated_in(earlier: Evaluation, dataset: Dataset) -> np.ndarray | None:
    """Whether that result left each row out as interpolated, which other columns may not show."""
    flags = ~np.isin(dataset.positions, earlier.metadata.positions)
    return (
        flags
        if flags.any() and any(found.code == "interpolated-rows" for found in earlier.findings)
        else None
    )


def _raw_data(config: Config, as_given: bool) -> RawData:
    longest_side = LONGEST_SIDE if isinstance(config.model, BuiltIn) else ImageLoader.longest_side
    loader = ImageLoader.of(config.image_size, config.backbone, longest_side)
    per_row = config.groups, config.time, config.sample_weight
    return gather(
        config.X, config.y, *per_row, loader, fold_column(config.cv), row_hasher() if as_given else None
    )


def _implied_by(config: Config) -> Predicts:
    """What the other arguments take the targets for."""
    if config.class_weight is not None or config.positive is not None:
        return "classes"
    return implied_by_metrics(config.metrics)


def _could_be(implied: Predicts, target: Target) -> bool:
    """Whether whole numbers that were read as one kind could be the other. Two values are classes."""
    if implied == "values":
        return target.task.is_exclusive and len(target.labels) > 2 and target.labels.dtype.kind in "iuf"
    is_one_amount = not target.task.is_discrete and target.values.shape[1] == 1
    return implied == "classes" and is_one_amount and not (target.values % 1).any()


def source_for(config: Config, dataset: Dataset) -> ModelSource:
    """The model as engines take it. A builder is called once, to see what it builds."""
    model, out = config.model, None if config.out is None else path_of(config.out)
    if framework_of(model) is not None or not callable(model):
        return ModelSource(model, out=out)
    if declared := declared_parameters(model):
        try:
            inspect.signature(model).bind(
                **dict.fromkeys(declared & {*builder_arguments(None, dataset.target)})
            )
        except TypeError as error:
            raise InputError(
                f"The model cannot be built ({error}): only input_shape, n_outputs and task are supplied. "
                "Pass an instance, or a function that gives the other arguments."
            ) from error

    def example(input_spec: InputSpec) -> ModelSource:
        input_shape = None
        if "input_shape" in declared_parameters(model):
            preparation = Preparation(dataset, input_spec, transformer_of(config, dataset), None)
            input_shape = preparation.for_fit(np.arange(len(dataset)), NO_ROWS).inputs.shape
        return ModelSource(build(model, input_shape, dataset.target, config.seed), model, input_shape, out)

    first = example(InputSpec("numbers", accepts_nan=True, images="bytes"))
    # Only now is the framework known, and with it where an image's channels go.
    input_spec = require_framework(first.example).input_spec(first.example)
    return example(input_spec) if dataset.image_loader and input_spec.images == "torch" else first


def transformer_of(config: Config, dataset: Dataset) -> Any:
    """`preprocess` as the fits should clone it. One that would keep earlier training is refused."""
    if not hasattr(config.preprocess, "get_params"):
        return config.preprocess
    from foldwise.engines.sklearn.pretrained import checked_transformer

    return checked_transformer(config.preprocess, dataset, config.settings)


def require_framework(model: Any) -> Framework:
    if (framework := framework_of(model)) is None:
        raise InputError(
            "model must be fw.MLP, fw.CNN, a Keras model, a torch module, a scikit-learn estimator, "
            f"fw.Custom or a function that returns one of these, not {type(model).__name__}."
        )
    return framework
