"""The checks that turn back a setting which translation does not take into account."""

import functools
import inspect
from collections.abc import Collection
from typing import Any

import keras

from foldwise.engines.keras.graph import overridden
from foldwise.engines.protocol import Untranslatable

_OF_WEIGHTS = "_initializer", "_regularizer", "_constraint"


def require_plain(layer: Any) -> None:
    """Turn back a layer or model that does not compute in float32, or has an activity regulariser."""
    if type(layer.dtype_policy) is not keras.DTypePolicy or layer.dtype_policy.name != "float32":
        raise Untranslatable(f"{layer.name!r} computes in {layer.dtype_policy.name}, not float32")
    if layer.activity_regularizer is not None:
        raise Untranslatable(f"{layer.name!r} has an activity regulariser")


def require_defaults(thing: Any, understood: Collection[str], what: str) -> None:
    """Turn back an option that is neither `understood` nor at its default, even one that Keras adds."""
    if method := overridden(thing):
        raise Untranslatable(f"{what} has its own {method}")
    for name, default in _defaults(thing.__init__.__func__).items():
        # These act through the weights, which are looked at by themselves.
        if name in understood or name == "name" or name.endswith(_OF_WEIGHTS):
            continue
        value = getattr(thing, name, default)
        if not (value is default or value == default or (default is None and value == {})):
            raise Untranslatable(f"{what} sets {name}")


@functools.cache
def _defaults(constructor: Any) -> dict[str, Any]:
    parameters = inspect.signature(constructor).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not inspect.Parameter.empty}
