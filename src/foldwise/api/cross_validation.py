"""`cross_validate`: the one call."""

from typing import Any

from foldwise.api.config import Config, with_arguments_of
from foldwise.api.experiment import prepare
from foldwise.api.training import train_only, trained
from foldwise.errors import FitError
from foldwise.results.result import Result


@with_arguments_of(Config)
def cross_validate(config: Config) -> Result | Any:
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
        groups: Rows of one group stay on one side of every split. By default subjects, near-copies and order
            are inferred from the data and respected; False infers none.
        time: Fits train only on rows from before their test rows.
        gap: How many time steps to leave out before each test period.
        task: "classification", "multilabel" or "regression", if the targets leave doubt.
        positive: Which of two classes is the positive one. By default a yes, or the class beside a no; else
            the last of an ordered category; else the rarer.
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
        score_by: "group" averages each group's predictions and scores the groups. A group's rows must agree
            on the class; for a quantity, its target is their mean.
        threshold: The probability from which a row or group counts as positive, or the name of a metric
            that chooses it on inner splits of each fit's training rows. `predict` uses it too.
        refit: Whether to train one more model on all rows, for `predict` to use in place of the ensemble.
        seed: Decides the folds and, with the repeat and fold, each fit's randomness.
        engine: "auto", "compiled" or "framework".
        n_jobs: How many fits run at once. By default one for each core.
        device: Where a Keras or torch model trains, such as "cuda".
        executor: A Dask client to train on.
        out: A folder to store the run in. Without it nothing is written.
        only: Train just these fits into `out`, as one job of an array: their rows in `scores`, or "refit".
            The call then returns a `PartialRun`, which has no scores. One without `only` trains any that are
            missing, and scores.
        on_epoch: A function that gets each line of `history` as it comes, as a dict with the index of its
            `fit`. It is called on this thread. An exception from it stops the run, and is raised as it is.
        progress: Whether a slow run shows a progress bar on a terminal.

    Raises:
        InputError: Before any training, if the data, model or settings cannot be used.
        FitError: If a fit fails or diverges.
    """
    experiment = prepare(config)
    if config.only is not None:
        return train_only(experiment)
    with trained([experiment], [config.out]) as (run,):
        if isinstance(run, FitError):
            raise run
        result = experiment.result_of(run)
        if config.out is not None:
            from foldwise.results.folder import write_result

            write_result(result, config.out)
        return result
