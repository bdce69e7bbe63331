"""Values as JSON and raw bytes. Decoding builds only the types listed here, unless it is told to trust."""

import dataclasses
import datetime
import decimal
import math
import pkgutil
import uuid
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from foldwise.data import schema
from foldwise.data.images.backbone import Backbone
from foldwise.data.images.loader import ImageLoader
from foldwise.data.preprocessing.encoding import Encoding
from foldwise.data.preprocessing.inputs import Preprocessor
from foldwise.data.reader import Reader
from foldwise.data.target import Target
from foldwise.data.task import TASKS, Task
from foldwise.engines.compiled.engine import CompiledPredictor
from foldwise.engines.frozen import BodyAndHead
from foldwise.engines.protocol import ModelInfo, Prediction
from foldwise.execution.run import Metadata, RunMetadata
from foldwise.graph import network
from foldwise.metrics.definition import Metric
from foldwise.metrics.thresholds import Threshold
from foldwise.splits.plan import Plan, Split
from foldwise.stats import Estimate
from foldwise.storage.migration import unpickle, upgraded, upgraded_tag

ALIGNMENT = 16

# The tags are part of the format: a class may be renamed or moved, but its tag stays.
STRUCTURES: dict[str, type] = {
    "setup": RunMetadata,
    "metadata": Metadata,
    "plan": Plan,
    "split": Split,
    "target": Target,
    "recipe": ModelInfo,
    "reader": Reader,
    "pictures": ImageLoader,
    "backbone": Backbone,
    "schema": schema.Schema,
    "number column": schema.Number,
    "date column": schema.Date,
    "category column": schema.Category,
    "encoding": Encoding,
    "preprocessor": Preprocessor,
    "prediction": Prediction,
    "threshold": Threshold,
    "trained network": CompiledPredictor,
    "body and head": BodyAndHead,
    "network": network.Network,
    "parameter": network.Parameter,
    "constraint": network.Constraint,
    "window": network.Window,
    "dense": network.Dense,
    "conv": network.Conv,
    "batch norm": network.BatchNorm,
    "activation": network.Activation,
    "dropout": network.Dropout,
    "pool": network.Pool,
    "flatten": network.Flatten,
    "origin": network.Origin,
    "noise": network.Noise,
    "depthwise": network.Depthwise,
    "embedding": network.Embedding,
    "recurrent": network.Recurrent,
    "layer norm": network.LayerNorm,
    "gather": network.Gather,
    "unary": network.Unary,
    "binary": network.Binary,
    "reduce": network.Reduce,
    "softmax": network.Softmax,
    "product": network.Product,
    "metric": Metric,
    "estimate": Estimate,
}
# These go by name, since importing them imports a framework.
FRAMEWORK_STRUCTURES = {
    "torch network": "foldwise.engines.torch.translation.weights:TranslatedNetwork",
}


def _name_of(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


_NAMES = {tag: _name_of(structure) for tag, structure in STRUCTURES.items()} | FRAMEWORK_STRUCTURES
_TAGS = {name: tag for tag, name in _NAMES.items()}

# What else may be a label or a column's name: its type, the arguments that rebuild it, and from what.
_SCALARS: dict[str, tuple[type, Callable[[Any], tuple], Callable[..., Any]]] = {
    "float": (float, lambda number: (repr(number),), float),
    "bytes": (bytes, lambda data: (data.hex(),), bytes.fromhex),
    "decimal": (decimal.Decimal, lambda number: (str(number),), decimal.Decimal),
    "uuid": (uuid.UUID, lambda name: (name.hex,), uuid.UUID),
    "date": (datetime.date, lambda day: (day.isoformat(),), datetime.date.fromisoformat),
    "time": (datetime.time, lambda time: (time.isoformat(),), datetime.time.fromisoformat),
    "datetime": (datetime.datetime, lambda time: (time.isoformat(),), datetime.datetime.fromisoformat),
    "timedelta": (datetime.timedelta, lambda t: (t.days, t.seconds, t.microseconds), datetime.timedelta),
    "timestamp": (pd.Timestamp, lambda time: (time.isoformat(),), pd.Timestamp),
    "duration": (pd.Timedelta, lambda span: (span.to_timedelta64(),), pd.Timedelta),
    "period": (pd.Period, lambda period: (str(period), period.freqstr), pd.Period),
    "interval": (pd.Interval, lambda span: (span.left, span.right, span.closed), pd.Interval),
    "missing": (type(pd.NA), lambda _: (), lambda: pd.NA),
    "missing time": (type(pd.NaT), lambda _: (), lambda: pd.NaT),
}
_SCALAR_TAGS = {kind: tag for tag, (kind, _, _) in _SCALARS.items()}


class Untrusted(Exception):
    """The value holds a pickle. The message is the name of its type."""


class Unstorable(Exception):
    """The value could not be pickled when it was stored. The message says why."""


class Encoder:
    def __init__(self, may_pickle: bool) -> None:
        """Unless it `may_pickle`, an object of an unlisted type is stored as its text."""
        self.chunks: list[Any] = []
        self._size, self._may_pickle = 0, may_pickle

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
            return value
        if kind is tuple or (isinstance(value, tuple) and not self._may_pickle):
            return [self.encode(item) for item in value]
        if isinstance(value, Task):
            return {"$": "task", "name": value.name}
        if tag := _TAGS.get(_name_of(kind)):
            fields = {f.name: self.encode(getattr(value, f.name)) for f in dataclasses.fields(value)}
            return {"$": tag, **fields}
        if kind in (np.ndarray, np.memmap):
            return self._array(value)
        if isinstance(value, np.generic):
            return {"$": "element", "of": self._array(np.asarray(value))}
        if kind in (list, dict):
            return {"$": kind.__name__, "items": self.encode(tuple(value.items() if kind is dict else value))}
        if tag := _SCALAR_TAGS.get(kind):
            return {"$": tag, "from": self.encode(_SCALARS[tag][1](value))}
        return self._pickle(value) if self._may_pickle else str(value)

    def _array(self, array: np.ndarray) -> dict[str, Any]:
        if array.dtype.kind in "OTV":
            return {"$": "objects", "shape": array.shape, "items": self.encode(tuple(array.ravel().tolist()))}
        # The order in memory decides the order of sums, and so their last digits.
        order: Any = "F" if np.isfortran(array) else "C"
        span = self._add(array.ravel(order).view(np.uint8).data)
        return {"$": "array", "dtype": array.dtype.str, "shape": array.shape, "order": order, "span": span}

    def _pickle(self, value: Any) -> dict[str, Any]:
        try:
            return {"$": "pickle", "type": type(value).__name__, "span": self._add(cloudpickle.dumps(value))}
        except Exception as error:  # The fit's predictions are worth keeping even so.
            return {"$": "unstorable", "reason": f"{type(error).__name__}: {error}"}

    def _add(self, data: Any) -> tuple[int, int]:
        start, padding = self._size, bytes(-len(data) % ALIGNMENT)
        self.chunks += data, padding
        self._size += len(data) + len(padding)
        return start, start + len(data)


def decode(node: Any, data: np.ndarray, trust: bool) -> Any:
    """`data` holds the bytes of an encoder's chunks. Fields that are left out take their defaults."""
    if isinstance(node, list):
        return tuple(decode(item, data, trust) for item in node)
    if not isinstance(node, dict):
        return node
    fields = {name: decode(value, data, trust) for name, value in node.items()}
    match tag := upgraded_tag(fields.pop("$")):
        case "array":
            flat = np.frombuffer(data[slice(*fields["span"])].data, np.dtype(str(fields["dtype"])))
            return flat.reshape(fields["shape"], order=fields["order"])
        case "objects":
            return np.fromiter(fields["items"], object).reshape(fields["shape"])
        case "element":
            return fields["of"][()]
        case "task":
            return TASKS[fields["name"]]
        case "list":
            return list(fields["items"])
        case "dict":
            return dict(fields["items"])
        case "pickle" if trust:
            return unpickle(data[slice(*fields["span"])].data)
        case "pickle":
            raise Untrusted(fields["type"])
        case "unstorable":
            raise Unstorable(fields["reason"])
    if tag in _SCALARS:
        return _SCALARS[tag][2](*fields["from"])
    return (STRUCTURES.get(tag) or pkgutil.resolve_name(FRAMEWORK_STRUCTURES[tag]))(**upgraded(fields))
