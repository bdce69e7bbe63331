"""Checks of a stored model's shapes, made before the kernels, which check no bounds, see it."""

import math
from typing import Any

from foldwise.data.preprocessing.encoding import Encoding
from foldwise.data.preprocessing.inputs import Preprocessor
from foldwise.data.reader import Reader
from foldwise.engines.compiled.engine import CompiledPredictor
from foldwise.engines.frozen import BodyAndHead
from foldwise.graph.shapes import ShapeError, row_size, values_of


def is_sound_preprocessor(preprocessor: Any, reader: Reader) -> bool:
    """Whether it is a preprocessor, and its encoding fits the rows that `reader` gives."""
    if not isinstance(preprocessor, Preprocessor):
        return False
    encoding = preprocessor.encoding
    if encoding is None:
        return True
    if not (isinstance(encoding, Encoding) and reader.encoded):
        return False
    width, numbers, slots = math.prod(encoding.shape), len(encoding.center), encoding.slots
    counts = reader.schema.level_counts if reader.schema else ()
    columns = len(reader.schema.sources) if reader.schema else row_size(reader.shape)
    return (
        encoding.center.shape == encoding.scale.shape == (columns - len(counts),)
        and numbers <= width
        and slots.shape == (sum(counts),)
        and bool(((slots >= -1) & (slots < width)).all())
    )


def is_sound_predictor(predictor: Any) -> bool:
    """Whether a compiled network's layers fit together. Other predictors do not reach the kernels."""
    if isinstance(predictor, BodyAndHead):
        return is_sound_predictor(predictor.head)
    if not isinstance(predictor, CompiledPredictor):
        return True
    try:
        values_of(predictor.network)
    except ShapeError:
        return False
    return True
