"""The same small network, written for every engine."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.utils.validation import has_fit_parameter

import foldwise as fw


def keras_builder(hidden, rate, stateful, kind):
    def build(input_shape, n_outputs, task):
        import keras
        from keras import layers

        extras = [layers.BatchNormalization(momentum=0.8), layers.Dropout(0.1)] if stateful else []
        ending, loss = {
            "classification": ("softmax", "sparse_categorical_crossentropy"),
            "multilabel": ("sigmoid", "binary_crossentropy"),
            "regression": (None, "mse"),
        }[task]
        stack = [layers.Dense(hidden, "relu"), *extras, layers.Dense(n_outputs, ending)]
        model = keras.Sequential([keras.Input(input_shape), *stack])
        model.compile({"adam": keras.optimizers.Adam, "sgd": keras.optimizers.SGD}[kind](rate), loss)
        return model

    return build


def torch_builder(hidden, rate, stateful, kind):
    def build(input_shape, n_outputs):
        import torch
        from torch import nn

        extras = [nn.BatchNorm1d(hidden), nn.Dropout(0.1)] if stateful else []
        module = nn.Sequential(
            nn.Linear(input_shape[0], hidden), nn.ReLU(), *extras, nn.Linear(hidden, n_outputs)
        )
        optimizer = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[kind]
        return fw.Torch(module, optimizer=lambda parameters: optimizer(parameters, rate))

    return build


def sklearn_builder(hidden, rate, kind, epochs, batch_size, patience):
    def build(task):
        return (MLPRegressor if task == "regression" else MLPClassifier)(
            hidden_layer_sizes=(hidden,),
            solver=kind,
            learning_rate_init=rate,
            max_iter=epochs,
            batch_size=batch_size,
            early_stopping=bool(patience),
            n_iter_no_change=patience or epochs,
        )

    return build


def own_loop(hidden, rate, kind):
    """The network in NumPy alone, with RMSprop for Adam. `einsum` keeps BLAS's threads out of it."""

    def train(X, y, classes, task, log, epochs, batch_size):
        X, y = np.asarray(X, float), np.asarray(y)
        y = y[:, None] == classes if task == "classification" and y.ndim == 1 else y.reshape(len(y), -1)
        weights = [glorot(np.random, X.shape[1] + 1, hidden), glorot(np.random, hidden, y.shape[1])]
        ending = {"classification": partial(softmax, axis=1), "multilabel": expit, "regression": np.array}[
            task
        ]
        squares = [0, 0]

        def forward(rows):
            inputs = np.column_stack([np.asarray(rows, float), np.ones(len(rows))])
            inner = np.maximum(np.einsum("ij,jk", inputs, weights[0]), 0)
            return inputs, inner, inner @ weights[1]

        for _ in range(epochs):
            outputs = forward(X)[2]
            errors = -log_softmax(outputs, 1) * y if task == "classification" else (ending(outputs) - y) ** 2
            log(loss=errors.sum() / len(X))
            for batch in np.array_split(np.random.permutation(len(X)), -(-len(X) // batch_size)):
                inputs, inner, outputs = forward(X[batch])
                slope = (ending(outputs) - y[batch]) / len(batch)
                for i, gradient in enumerate(
                    [np.einsum("ji,jk", inputs, slope @ weights[1].T * (inner > 0)), inner.T @ slope]
                ):
                    squares[i] = 0.9 * squares[i] + 0.1 * gradient**2
                    weights[i] -= rate * gradient / (1 if kind == "sgd" else np.sqrt(squares[i]) + 1e-8)
        return lambda rows: ending(forward(rows)[2])

    return fw.Custom(train)


def lightning_builder(hidden, rate, stateful, kind):
    import lightning
    from torch.nn import functional

    losses = {
        "classification": functional.cross_entropy,
        "multilabel": functional.binary_cross_entropy_with_logits,
        "regression": lambda outputs, y: functional.mse_loss(outputs, y.reshape(outputs.shape)),
    }

    class Network(lightning.LightningModule):
        def __init__(self, input_shape, n_outputs, task):
            super().__init__()
            plain = torch_builder(hidden, rate, stateful, kind)(input_shape, n_outputs)
            self.layers, self.optimizer, self.loss = plain.module, plain.optimizer, losses[task]

        def forward(self, x):
            return self.layers(x)

        def training_step(self, batch, index):
            return self.loss(self(batch[0]), batch[1])

        def configure_optimizers(self):
            return self.optimizer(self.parameters())

    return fw.Lightning(Network, {"logger": False, "enable_checkpointing": False})


class KerasParts:
    """For tests that put a model together themselves. `TorchParts` offers the same."""

    def __init__(self):
        import keras

        self.keras, self.layers = keras, keras.layers

    def dense(self, weights):
        initializer = self.keras.initializers.Constant(np.float32(weights))
        return self.layers.Dense(weights.shape[1], kernel_initializer=initializer)

    def activation(self, name):
        return self.layers.Activation(name)

    def batch_norm(self, width):
        return self.layers.BatchNormalization()

    def model(self, inputs, *layers, loss="categorical", from_logits=True, rate=0.02):
        """With Adam and a schedule, both as objects."""
        keras = self.keras
        kinds = {
            "categorical": keras.losses.SparseCategoricalCrossentropy,
            "binary": keras.losses.BinaryCrossentropy,
        }
        schedule = keras.optimizers.schedules.ExponentialDecay(rate, 3, 0.9)
        model = keras.Sequential([keras.Input((inputs,)), *layers])
        model.compile(keras.optimizers.Adam(schedule), kinds[loss](from_logits=from_logits))
        return model

    def rebuilt(self, model):
        """A new model around the same layers and optimiser."""
        twin = self.keras.Sequential([self.keras.Input(model.input_shape[1:]), *model.layers])
        twin.compile(model.optimizer, model.loss)
        return twin

    def weights(self, model):
        return [weights.tolist() for weights in model.get_weights()]

    def two_inputs(self, names):
        starts = [self.keras.Input((1,), name=name) for name in ("left", "right")]
        output = self.layers.Dense(1)(self.layers.Subtract()(starts))
        model = self.keras.Model(dict(zip(names, starts, strict=True)) if names else starts, output)
        model.compile(self.keras.optimizers.SGD(0.1), "mse")
        return model


class TorchParts:
    def __init__(self):
        import torch

        self.torch, self.nn = torch, torch.nn

    def dense(self, weights):
        layer = self.nn.Linear(*weights.shape)
        layer.weight.data = self.torch.tensor(weights.T).float().contiguous()
        layer.bias.data.zero_()
        return layer

    def activation(self, name):
        nn = self.nn
        return {
            "relu": nn.ReLU(),
            "sigmoid": nn.Sigmoid(),
            "softmax": nn.Softmax(1),
            "log_softmax": nn.LogSoftmax(1),
        }[name]

    def batch_norm(self, width):
        return self.nn.BatchNorm1d(width)

    def model(self, inputs, *layers, loss="categorical", from_logits=True, rate=0.02):
        nn, optim = self.nn, self.torch.optim
        losses = {
            "categorical": (None, nn.CrossEntropyLoss()),
            "binary": (nn.BCELoss(), nn.BCEWithLogitsLoss()),
        }
        optimizer = optim.Adam((module := nn.Sequential(*layers)).parameters(), rate)
        return fw.Torch(
            module, losses[loss][from_logits], optimizer, optim.lr_scheduler.StepLR(optimizer, 1, 0.9)
        )

    def rebuilt(self, model):
        return replace(model, module=self.nn.Sequential(*model.module))

    def weights(self, model):
        return [weights.tolist() for weights in model.module.state_dict().values()]

    def two_inputs(self, names):
        class Difference(self.nn.Linear):
            def forward(self, left, right):
                return super().forward(left - right)

        return fw.Torch(Difference(1, 1), optimizer=lambda weights: self.torch.optim.SGD(weights, 0.1))


def glorot(rng, inputs, outputs):
    return rng.uniform(-1, 1, (inputs, outputs)) * np.sqrt(6 / (inputs + outputs))


@dataclass(frozen=True)
class EngineCase:
    family: str
    engine: str

    def __str__(self):
        return f"{self.family}-{self.engine}"

    def run(self, X, y, hidden=16, rate=0.02, stateful=False, kind="adam", **options):
        options = {"cv": 3, "epochs": 6, "batch_size": 25, "patience": None, "n_jobs": 1} | options
        if self.family == "builtin":
            model = fw.MLP(
                (hidden,), optimizer=kind, learning_rate=rate, batch_norm=stateful, dropout=0.1 * stateful
            )
        elif self.family == "custom":
            model = own_loop(hidden, rate, kind)
        elif self.family == "sklearn":
            if "class_weight" in options and not has_fit_parameter(MLPClassifier, "sample_weight"):
                pytest.skip("scikit-learn's networks take weights from 1.7 on")
            model = sklearn_builder(
                hidden, rate, kind, *map(options.pop, ("epochs", "batch_size", "patience"))
            )
        else:
            model = {"keras": keras_builder, "torch": torch_builder, "lightning": lightning_builder}[
                self.family
            ](hidden, rate, stateful, kind)
        return self._checked(fw.cross_validate(model, X, y, engine=self.engine, **options))

    def run_model(self, model, X, y, **options):
        options = {"cv": 2, "epochs": 3, "batch_size": 25, "n_jobs": 1} | options
        return self._checked(fw.cross_validate(model, X, y, engine=self.engine, **options))

    @property
    def parts(self):
        return {"keras": KerasParts, "torch": TorchParts}[self.family]()

    def _checked(self, result):
        assert result.engine == ("compiled" if self.engine == "compiled" else self.family)
        return result


ENGINE_CASES = [
    EngineCase("builtin", "compiled"),
    *(
        EngineCase(family, engine)
        for family in ("keras", "torch", "sklearn")
        for engine in ("compiled", "framework")
    ),
]
OWN_LOOP_CASES = [EngineCase("custom", "framework"), EngineCase("lightning", "framework")]
