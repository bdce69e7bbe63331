"""The same small network, written for every engine."""

from dataclasses import dataclass

import foldwise as fw


def keras_builder(hidden, rate, stateful, kind):
    def build(input_shape, n_outputs, task):
        import keras
        from keras import layers

        extras = [layers.BatchNormalization(momentum=0.8), layers.Dropout(0.1)] if stateful else []
        head = {"classification": "softmax", "multilabel": "sigmoid", "regression": None}[task]
        loss = {"softmax": "sparse_categorical_crossentropy", "sigmoid": "binary_crossentropy", None: "mse"}[
            head
        ]
        stack = [layers.Dense(hidden, "relu"), *extras, layers.Dense(n_outputs, head)]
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
        from sklearn.neural_network import MLPClassifier, MLPRegressor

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


@dataclass(frozen=True)
class Contestant:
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
        elif self.family == "sklearn":
            model = sklearn_builder(
                hidden, rate, kind, *map(options.pop, ("epochs", "batch_size", "patience"))
            )
        else:
            model = {"keras": keras_builder, "torch": torch_builder}[self.family](
                hidden, rate, stateful, kind
            )
        result = fw.cross_validate(model, X, y, engine=self.engine, **options)
        assert result.engine == ("compiled" if self.engine == "compiled" else self.family)
        return result


CONTESTANTS = [
    Contestant("builtin", "compiled"),
    *(
        Contestant(family, engine)
        for family in ("keras", "torch", "sklearn")
        for engine in ("compiled", "framework")
    ),
]
