"""`cross_validate`: the one call."""

from collections.abc import Callable, Collection, Mapping, Sequence
from os import PathLike
from types import SimpleNamespace
from typing import Any

from foldwise.api.experiment import Request, suggestion
from foldwise.api.provenance import command
from foldwise.api.training import train
from foldwise.data.images.backbone import Backbone
from foldwise.errors import InputError
from foldwise.metrics.resolution import WantedMetrics
from foldwise.results.result import Result


def cross_validate(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    cv: Any = None,
    repeats: int | None = None,
    groups: Any = None,
    time: Any = None,
    gap: int = 0,
    task: str | None = None,
    positive: Any = None,
    preprocess: Any = "auto",
    keep: Collection[Any] = (),
    image_size: int | tuple[int, int] | None = None,
    backbone: str | Backbone | None = None,
    sample_weight: Any = None,
    class_weight: str | Mapping[Any, float] | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    patience: int | None = None,
    shuffle: bool = True,
    augment: Callable[..., Any] | None = None,
    callbacks: Sequence[Any] = (),
    pretrained: bool = False,
    metrics: WantedMetrics = None,
    refit: bool = False,
    seed: int = 0,
    engine: str = "auto",
    n_jobs: int | None = None,
    device: str | None = None,
    executor: Any = None,
    out: str | PathLike[str] | None = None,
    progress: bool = True,
) -> Result:
    """Estimate how well `model` does on new rows, by training it on each fold's complement.

    Args:
        model: `MLP`, `CNN`, a Keras, torch or scikit-learn model, or a function that builds one. The
            function is given `input_shape`, `n_outputs` and `task` if it declares them.
        X: Arrays, tensors, a data frame, a list or dict of arrays, a torch Dataset, or the path of a
            table file or of a folder with a sub-folder of images for each class.
        y: The targets. If X is a table, this, `groups`, `time` and `sample_weight` may name its columns.
        cv: A number of folds, a hold-out share, "loo", a column's name, a scikit-learn splitter, a list
            of (train, test) indices, or an earlier result. By default 10 folds, 5 times over for up to
            5,000 rows.
        repeats: How many times to shuffle and split.
        groups: Rows of one group stay on one side of every split.
        time: Fits train only on rows from before their test rows.
        gap: How many time steps to leave out before each test period.
        task: "classification", "multilabel" or "regression", if the targets leave doubt.
        positive: Which of two classes is the positive one. By default 1, True or "yes"; else the last of
            an ordered category; else the rarer.
        preprocess: "auto", None or a scikit-learn transformer. It is fitted anew in each fit.
        keep: Columns to use even though they look like identifiers or like the target.
        image_size: The side, or height and width, to bring image files to.
        backbone: A Hugging Face vision model, by name or folder, whose features stand in for image files.
        sample_weight: How much each row counts, in training and in the scores.
        class_weight: "balanced" or a weight for each class. It affects training only.
        epochs: How long to train; with `patience`, the most.
        batch_size: Rows per step.
        patience: Stop after this many epochs without gain on an inner split, and keep the best weights.
        shuffle: Whether each epoch takes the training rows in a new order.
        augment: A function that changes a batch of training inputs. It is given `rng` if it declares it.
        callbacks: Keras callbacks. Each fit gets its own copies.
        pretrained: Accept a model that seems to have been trained already.
        metrics: Names or functions. The first is the headline.
        refit: Whether to train one more model on all rows, for `predict` to use in place of the ensemble.
        seed: Decides the folds and, with the repeat and fold, each fit's randomness.
        engine: "auto", "compiled" or "framework".
        n_jobs: How many fits run at once. By default one for each core.
        device: Where a Keras or torch model trains, such as "cuda".
        executor: A Dask client to train on.
        out: A folder to store the run in. Without it nothing is written.
        progress: Whether a slow run shows a progress bar on a terminal.

    Raises:
        InputError: Before any training, if the data, model or settings cannot be used.
        FitError: If a fit fails or diverges.
    """
    arguments = locals().copy()
    request = Request.of(model, X, y, arguments, command(cross_validate, arguments))
    return train(request.experiment(), n_jobs, executor, out, progress)


def with_defaults(caller: str, given: Mapping[str, Any], refused: Collection[str] = ()) -> dict[str, Any]:
    """All the keyword arguments of `cross_validate`, for another function that takes them too."""
    defaults = cross_validate.__kwdefaults__ or {}
    for name in given:
        if name in refused:
            raise InputError(f"{name} does not apply to {caller}. Leave it out.")
        if name not in defaults:
            raise InputError(f"{caller} has no argument {name!r}.{suggestion(name, defaults)}")
    return defaults | dict(given)


def spelled_call(function: Any, own: Mapping[str, Any]) -> str:
    """The call of a function that takes those of `cross_validate` as `**arguments`, from its `locals()`."""
    defaults = (function.__kwdefaults__ or {}) | (cross_validate.__kwdefaults__ or {})
    given = {name: value for name, value in own.items() if name != "arguments"} | own["arguments"]
    defaults = {name: default for name, default in defaults.items() if name in given}
    return command(SimpleNamespace(__name__=function.__name__, __kwdefaults__=defaults), given)
