"""`--model` and the options that shape it."""

import runpy
import sys
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import Any

from foldwise.cli.arguments import Parsed, refuse_given
from foldwise.errors import InputError, missing_extra, require_number
from foldwise.models.builtin import CNN, MLP

BUILT_IN: dict[str, Any] = {"mlp": MLP, "cnn": CNN}
NETWORK_OPTIONS = ("hidden", "channels", "activation", "dropout", "optimizer", "learning_rate")


def make_model(options: Parsed) -> Any:
    name = options["model"]
    accepted = {field.name for field in fields(BUILT_IN[name])} if name in BUILT_IN else set()
    refuse_given(options, [option for option in NETWORK_OPTIONS if option not in accepted], f"--model {name}")
    if name in BUILT_IN:
        given = {option: options[option] for option in NETWORK_OPTIONS if options[option] is not None}
        given |= {
            option: widths(option, given[option]) for option in ("hidden", "channels") if option in given
        }
        return BUILT_IN[name](**given)
    if name in ("linear", "trees"):
        return linear if name == "linear" else trees
    if name.endswith(".keras"):
        return _saved_keras_model(_existing(name))
    file, _, variable = name.rpartition(":")
    if not file.endswith(".py"):
        raise InputError(
            f"--model must be mlp, cnn, linear, trees, FILE.py:NAME or FILE.keras, not {name!r}."
        )
    return _from_python_file(_existing(file), variable)


def widths(option: str, text: str) -> tuple[int, ...]:
    try:
        return tuple(int(width) for width in text.split(",") if width.strip())
    except ValueError:
        raise InputError(
            f"--{option} takes whole numbers with commas between, such as 64,32, not {text!r}."
        ) from None


def linear(task: str, l2: float = 1.0) -> Any:
    """Logistic or ridge regression."""
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.multioutput import MultiOutputClassifier

    require_number("l2", l2, 1e-12)
    if task == "regression":
        return Ridge(alpha=l2)
    logistic = LogisticRegression(max_iter=1000)
    # scikit-learn 1.10 replaced C by its inverse, alpha.
    logistic.set_params(**{"alpha": l2} if "alpha" in logistic.get_params() else {"C": 1 / l2})
    return MultiOutputClassifier(logistic) if task == "multilabel" else logistic


def trees(
    task: str,
    n_outputs: int,
    learning_rate: float = 0.1,
    max_iter: int = 100,
    max_depth: int | None = None,
    min_samples_leaf: int = 20,
) -> Any:
    """Gradient-boosted trees. Their own early stopping is off, because its split ignores groups and time."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor

    settings = {
        "learning_rate": learning_rate,
        "max_iter": max_iter,
        "max_depth": max_depth,
        "min_samples_leaf": min_samples_leaf,
        "early_stopping": False,
    }
    if task == "regression":
        regressor = HistGradientBoostingRegressor(**settings)
        return MultiOutputRegressor(regressor) if n_outputs > 1 else regressor
    classifier = HistGradientBoostingClassifier(**settings)
    return MultiOutputClassifier(classifier) if task == "multilabel" else classifier


def _existing(name: str) -> Path:
    if not Path(name).is_file():
        raise InputError(f"The model file {name} does not exist.")
    return Path(name)


def _saved_keras_model(path: Path) -> Any:
    try:
        return import_module("keras").saving.load_model(path)
    except ModuleNotFoundError as error:
        raise missing_extra(error) from error
    except (ValueError, TypeError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"Keras cannot load {path}: {reason} For custom layers, use --model FILE.py:NAME."
        ) from error


def _from_python_file(path: Path, variable: str) -> Any:
    # As when Python runs a script, the file's neighbours can be imported. The module is not kept, so
    # its classes and functions travel to workers by value.
    sys.path.insert(0, str(path.parent.resolve()))
    try:
        names = runpy.run_path(str(path), run_name="foldwise_model")
    except ModuleNotFoundError as error:
        raise missing_extra(error) from error
    except Exception as error:
        raise InputError(f"Running {path} failed with {type(error).__name__}: {error}") from error
    if variable not in names:
        raise InputError(f"{path} defines no {variable!r}. Name a model, or a function that builds one.")
    return names[variable]
