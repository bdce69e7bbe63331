"""Running the user's code under a fit's seed, without disturbing the user's own random state."""

import contextlib
import inspect
import random
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from foldwise.engines.python_random import reserved

# Global generators belong to the whole process, so only one thread at a time may borrow them.
_BORROWING = threading.RLock()


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and, if they are loaded, Keras and torch on the CPU."""
    with _BORROWING, reserved(), contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_rng_state, torch.get_rng_state())
            torch.default_generator.manual_seed(seed)
        if keras_state := sys.modules.get("keras.src.backend.common.global_state"):
            for name in "global_seed_generator", "global_random_seed":
                before = keras_state.get_global_attribute(name)
                restore.callback(keras_state.set_global_attribute, name, before)
                keras_state.set_global_attribute(name, None)  # Keras then makes a generator from Python's.
        yield


def call_with(function: Callable[..., Any], *arguments: Any, **offered: Any) -> Any:
    """Call a user's function, passing those of the offered keywords that it declares."""
    declared = declared_parameters(function)
    return function(*arguments, **{name: value for name, value in offered.items() if name in declared})


def declared_parameters(function: Callable[..., Any]) -> set[str]:
    """The names of a function's parameters."""
    try:
        return set(inspect.signature(function).parameters)
    except ValueError:  # Some functions written in C have no signature.
        return set()
