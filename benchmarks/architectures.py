"""Networks that are more than plain chains, each written in PyTorch and in Keras, with data for them."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.model_selection import KFold
from torch import nn

CLASSES, FOLDS = 4, 6


@dataclass(frozen=True)
class Architecture:
    inputs: list[np.ndarray]
    y: np.ndarray
    module: Callable[[], nn.Module]
    keras_body: Callable
    """(keras.layers, inputs...) → the features that the last layer reads."""
    epochs: int
    target: float
    """How many times faster than lean PyTorch it should be."""
    batch_size: int = 32
    has_callbacks: bool = False

    def splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return list(KFold(FOLDS, shuffle=True, random_state=42).split(self.y))

    def keras_model(self):
        import keras

        inputs = [
            keras.Input(x.shape[1:], dtype="int32" if x.dtype.kind == "i" else None) for x in self.inputs
        ]
        output = keras.layers.Dense(CLASSES, "softmax")(self.keras_body(keras.layers, *inputs))
        model = keras.Model(inputs if len(inputs) > 1 else inputs[0], output)
        model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
        return model

    def keras_callbacks(self) -> list:
        """They never stop a fit, so that all do the same work."""
        from keras import callbacks

        if not self.has_callbacks:
            return []
        path = f"{tempfile.mkdtemp()}/best.weights.h5"
        return [
            callbacks.EarlyStopping(patience=self.epochs, restore_best_weights=True),
            callbacks.ReduceLROnPlateau(patience=2),
            callbacks.ModelCheckpoint(path, save_best_only=True, save_weights_only=True),
        ]


def _patterns(rows: int, *shape: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Gaussian rows, shifted a little along the last axis for each class."""
    rng = np.random.default_rng(0)
    y = rng.integers(CLASSES, size=rows)
    shifts = rng.normal(0, 2 / np.sqrt(np.prod(shape)), (CLASSES, *[1] * (len(shape) - 1), shape[-1]))
    return [(shifts[y] + rng.normal(size=(rows, *shape))).astype("float32")], y


class _Then(nn.Module):
    """A module, and a function of what it gives."""

    def __init__(self, module: nn.Module, function: Callable) -> None:
        super().__init__()
        self.module, self.function = module, function

    def forward(self, x):
        return self.function(self.module(x))


def callbacks() -> Architecture:
    def module():
        first = nn.Linear(40, 128), nn.ReLU(), nn.BatchNorm1d(128), nn.Dropout(0.2)
        second = nn.Linear(128, 64), nn.ReLU(), nn.BatchNorm1d(64), nn.Dropout(0.2)
        return nn.Sequential(*first, *second, nn.Linear(64, CLASSES))

    def body(layers, x):
        for units in 128, 64:
            x = layers.Dense(units, "relu")(x)
            x = layers.Dropout(0.2)(layers.BatchNormalization()(x))
        return x

    return Architecture(*_patterns(5000, 40), module, body, epochs=15, target=10, has_callbacks=True)


class _TableNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embeddings = nn.ModuleList([nn.Embedding(50, 8) for _ in range(4)])
        self.stem, self.blocks, self.head = nn.Linear(52, 64), nn.ModuleList(), nn.Linear(64, CLASSES)
        for _ in range(3):
            widening = nn.LayerNorm(64), nn.Linear(64, 128), nn.ReLU()
            self.blocks.append(nn.Sequential(*widening, nn.Dropout(0.1), nn.Linear(128, 64)))

    def forward(self, numbers, codes):
        embedded = [embedding(codes[:, column]) for column, embedding in enumerate(self.embeddings)]
        x = self.stem(torch.cat([numbers, *embedded], dim=1))
        for block in self.blocks:
            x = x + block(x)
        return self.head(x)


def residual() -> Architecture:
    def body(layers, numbers, codes):
        embedded = [layers.Embedding(50, 8)(codes[:, column]) for column in range(4)]
        x = layers.Dense(64)(layers.Concatenate()([numbers, *embedded]))
        for _ in range(3):
            wide = layers.Dense(128, "relu")(layers.LayerNormalization()(x))
            x = x + layers.Dense(64)(layers.Dropout(0.1)(wide))
        return x

    numbers, y = _patterns(8000, 20)
    codes = np.random.default_rng(1).integers(50, size=(len(y), 4))
    return Architecture([*numbers, codes], y, _TableNet, body, epochs=6, target=5, batch_size=64)


def lstm() -> Architecture:
    def module():
        last = _Then(nn.LSTM(6, 64, batch_first=True), lambda given: given[0][:, -1])
        return nn.Sequential(last, nn.Linear(64, CLASSES))

    return Architecture(
        *_patterns(2000, 50, 6), module, lambda layers, x: layers.LSTM(64)(x), epochs=5, target=2
    )


def words() -> Architecture:
    def module():
        pooled = _Then(nn.GRU(32, 32, batch_first=True, bidirectional=True), lambda given: given[0].amax(1))
        return nn.Sequential(nn.Embedding(2000, 32), pooled, nn.Linear(64, CLASSES))

    def body(layers, x):
        both_ways = layers.Bidirectional(layers.GRU(32, return_sequences=True))
        return layers.GlobalMaxPooling1D()(both_ways(layers.Embedding(2000, 32)(x)))

    rng = np.random.default_rng(0)
    y, tokens = rng.integers(CLASSES, size=2000), rng.integers(5, 2000, (2000, 40))
    is_telling = rng.random(tokens.shape) < 0.1
    return Architecture([np.where(is_telling, 1 + y[:, None], tokens)], y, module, body, epochs=4, target=8)


def attention() -> Architecture:
    def module():
        encoders = [nn.TransformerEncoderLayer(32, 2, 64, batch_first=True) for _ in range(2)]
        pooled = _Then(nn.Sequential(nn.Linear(8, 32), *encoders), lambda x: x.mean(1))
        return nn.Sequential(pooled, nn.Linear(32, CLASSES))

    def body(layers, x):
        x = layers.Dense(32)(x)
        for _ in range(2):
            attended = layers.MultiHeadAttention(2, 16, dropout=0.1)(x, x)
            x = layers.LayerNormalization()(x + layers.Dropout(0.1)(attended))
            wide = layers.Dropout(0.1)(layers.Dense(64, "relu")(x))
            x = layers.LayerNormalization()(x + layers.Dropout(0.1)(layers.Dense(32)(wide)))
        return layers.GlobalAveragePooling1D()(x)

    return Architecture(*_patterns(2000, 32, 8), module, body, epochs=3, target=4)


def eegnet() -> Architecture:
    """After Lawhern and others (2018), less the constraints on its weights."""

    def module():
        def ending(pooled):
            return nn.BatchNorm2d(16), nn.ELU(), nn.AvgPool2d((1, pooled)), nn.Dropout(0.25)

        in_time = (
            nn.Unflatten(1, (1, 16)),
            nn.Conv2d(1, 8, (1, 33), padding="same", bias=False),
            nn.BatchNorm2d(8),
        )
        in_space = nn.Conv2d(8, 16, (16, 1), groups=8, bias=False), *ending(4)
        depthwise = nn.Conv2d(16, 16, (1, 15), padding="same", groups=16, bias=False)
        separable = depthwise, nn.Conv2d(16, 16, 1, bias=False), *ending(8)
        return nn.Sequential(*in_time, *in_space, *separable, nn.Flatten(), nn.Linear(64, CLASSES))

    def body(layers, x):
        def ending(x, pooled):
            x = layers.ELU()(layers.BatchNormalization()(x))
            return layers.Dropout(0.25)(layers.AveragePooling2D((1, pooled))(x))

        x = layers.Conv2D(8, (1, 33), padding="same", use_bias=False)(layers.Reshape((16, 128, 1))(x))
        x = layers.DepthwiseConv2D((16, 1), depth_multiplier=2, use_bias=False)(
            layers.BatchNormalization()(x)
        )
        x = layers.SeparableConv2D(16, (1, 15), padding="same", use_bias=False)(ending(x, 4))
        return layers.Flatten()(ending(x, 8))

    (signals,), y = _patterns(600, 128, 16)
    return Architecture([np.ascontiguousarray(signals.swapaxes(1, 2))], y, module, body, epochs=4, target=3)


WORKLOADS = {make.__name__: make for make in (callbacks, residual, lstm, words, attention, eegnet)}
