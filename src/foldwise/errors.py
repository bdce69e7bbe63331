"""The errors that foldwise raises on purpose."""

import math
from collections.abc import Collection
from numbers import Integral, Real


class InputError(ValueError):
    """The data, model or settings cannot be used. The message gives the problem and the remedy."""


class FitError(RuntimeError):
    """One fit failed, so there is no score. The message names the fit."""

    outcomes: tuple = ()
    """The fits that finished."""
    whereabouts = ""
    """Where those are kept."""

    def __str__(self) -> str:
        return f"{super().__str__()} {self.whereabouts}".rstrip()


class DivergenceError(FitError):
    """A fit's loss or weights blew up. The message names the fit and the epoch."""


def require_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def require_number(name: str, value: object, low: float, high: float = math.inf) -> None:
    """`low` is allowed and `high` is not."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) < high:
        limit = "" if high == math.inf else f" and below {high:g}"
        raise InputError(f"{name} must be a number of at least {low:g}{limit}, not {value!r}.")


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def missing_extra(error: ModuleNotFoundError) -> InputError:
    """Says what to install."""
    module = (error.name or "").split(".")[0]
    if module == "tensorflow":
        return InputError(
            "TensorFlow is not installed. Run: pip install tensorflow, or set KERAS_BACKEND=jax."
        )
    packages = {"keras": "keras jax", "transformers": "transformers torch", "dask": "distributed"}
    return InputError(f"{module} is not installed. Run: pip install {packages.get(module, module)}")
