"""The kernels do not check bounds, so a stored model's shapes are checked before they see it."""

import math
from typing import Any

import numpy as np

from foldwise.data.preprocessing.encoding import Encoding
from foldwise.data.preprocessing.inputs import Preprocessor
from foldwise.data.reader import Reader
from foldwise.engines.compiled.engine import CompiledPredictor
from foldwise.engines.frozen import BodyAndHead
from foldwise.graph import network as net


def is_sound_preprocessor(preprocessor: Any, reader: Reader) -> bool:
    if not isinstance(preprocessor, Preprocessor):
        return False
    encoding = preprocessor.encoding
    if encoding is None:
        return True
    if not (isinstance(encoding, Encoding) and reader.encoded):
        return False
    width, numbers, slots = math.prod(encoding.shape), len(encoding.center), encoding.slots
    counts = reader.schema.level_counts if reader.schema else ()
    columns = len(reader.schema.sources) if reader.schema else _values_per_row(reader.shape)
    return (
        encoding.center.shape == encoding.scale.shape == (columns - len(counts),)
        and numbers <= width
        and slots.shape == (sum(counts),)
        and bool(((slots >= -1) & (slots < width)).all())
    )


def is_sound_predictor(predictor: Any) -> bool:
    if isinstance(predictor, BodyAndHead):
        return is_sound_predictor(predictor.head)
    if not isinstance(predictor, CompiledPredictor):
        return True
    given = predictor.network.input_shape
    shape: Any = (1, 1, *given)[-3:] if 0 < len(given) <= 3 else (1, 1, math.prod(given))
    if min(given, default=1) < 1:
        return False
    for layer in predictor.network.layers:
        shape = _shape_after(layer, *shape)
        if shape is None or min(shape) < 1:
            return False
    return True


def _values_per_row(shape: Any) -> int:
    parts = shape.values() if isinstance(shape, dict) else shape if isinstance(shape, list) else [shape]
    return sum(map(math.prod, parts))


def _shape_after(layer: Any, height: int, width: int, channels: int) -> tuple[int, ...] | None:
    """None if the layer does not fit what comes before it."""
    shapes = {name: np.shape(parameter.value) for name, parameter in net.parameters_of(layer).items()}
    if isinstance(layer, net.Flatten):
        return 1, 1, height * width * channels
    if isinstance(layer, net.Conv | net.Pool):
        window = layer.window
        if min(*window.size, *window.stride) < 1 or min(*window.pad_before, *window.pad_after) < 0:
            return None
        height, width = window.places(height, width)
    if isinstance(layer, net.Dense | net.Conv):
        *taken, given = shapes.pop("weights")
        if tuple(taken) != ((*layer.window.size, channels) if isinstance(layer, net.Conv) else (channels,)):
            return None
        channels = given
    return (height, width, channels) if all(shape == (channels,) for shape in shapes.values()) else None
