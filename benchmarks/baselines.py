"""What a user would run instead of foldwise.

Each baseline takes a workload and returns a function that runs the whole cross-validation and gives one
accuracy per fold. Where a baseline does less work than foldwise, its docstring says so.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import joblib
import numpy as np

from benchmarks.workloads import Workload

Run = Callable[[], list[float]]
CORES = joblib.cpu_count()


def keras_model(w: Workload):
    import keras
    from keras import layers

    if w.X.ndim == 2:
        body = [layers.Dense(units, w.activation) for units in w.hidden]
    else:
        body = []
        for channels in w.hidden:
            body += [layers.Conv2D(channels, 3, padding="same", activation="relu"), layers.MaxPool2D()]
        body.append(layers.Flatten())
    model = keras.Sequential([keras.Input(w.X.shape[1:]), *body, layers.Dense(w.classes, "softmax")])
    model.compile(w.optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def torch_model(w: Workload):
    from torch import nn

    body, width = [], w.X.shape[-1]
    for size in w.hidden:
        if w.X.ndim == 2:
            body += [nn.Linear(width, size)] + ([nn.ReLU()] if w.activation == "relu" else [])
        else:
            body += [nn.Conv2d(width, size, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
        width = size
    if w.X.ndim == 4:
        body.append(nn.Flatten())
        width *= (w.X.shape[1] >> len(w.hidden)) * (w.X.shape[2] >> len(w.hidden))
    return nn.Sequential(*body, nn.Linear(width, w.classes))


def keras_loop(w: Workload, model=None) -> Run:
    """The loop that tutorials teach: one model, its weights restored before each fold."""
    model = model or keras_model(w)
    initial = model.get_weights()

    def fit(train: np.ndarray, test: np.ndarray) -> float:
        model.set_weights(initial)
        history = model.fit(
            w.X[train],
            w.y[train],
            batch_size=w.batch_size,
            epochs=w.epochs,
            validation_data=(w.X[test], w.y[test]),
            verbose=0,
        )
        return history.history["val_accuracy"][-1]

    return lambda: [fit(*split) for split in w.splits()]


def sklearn_mlp(w: Workload) -> Run:
    """MLPClassifier on every core. It scores each fold once, not after every epoch."""
    from sklearn.model_selection import cross_val_score
    from sklearn.neural_network import MLPClassifier

    model = MLPClassifier(
        w.hidden,
        activation={"linear": "identity"}.get(w.activation, w.activation),
        solver=w.optimizer,
        learning_rate_init=w.learning_rate,
        momentum=0,
        alpha=0,
        batch_size=w.batch_size,
        max_iter=w.epochs,
        n_iter_no_change=w.epochs,
        random_state=0,
    )
    return lambda: list(cross_val_score(model, w.X, w.y, cv=w.splits(), n_jobs=CORES))


def torch_loop(w: Workload) -> Run:
    """A lean PyTorch loop without a DataLoader, one process per core."""

    def fit(train: np.ndarray, test: np.ndarray) -> float:
        import torch

        X, y, model = torch.tensor(w.X), torch.tensor(w.y), torch_model(w)
        if X.ndim == 4:
            X, model = X.permute(0, 3, 1, 2), model.to(memory_format=torch.channels_last)
        kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[w.optimizer]
        optimizer = kind(model.parameters(), w.learning_rate, fused=True)
        for _ in range(w.epochs):
            for batch in torch.tensor(train)[torch.randperm(len(train))].split(w.batch_size):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(X[batch]), y[batch]).backward()
                optimizer.step()
            with torch.no_grad():
                accuracy = (model(X[test]).argmax(1) == y[test]).float().mean().item()
        return accuracy

    return lambda: joblib.Parallel(CORES)(joblib.delayed(fit)(*split) for split in w.splits())


def jax_tuned(w: Workload) -> Run:
    """An expert's JAX: a whole fit is one compiled scan, and fits run on every core.

    It drops each epoch's last partial batch and trims folds to one size. On a CPU
    this was 1.3 to 1.8 times faster than `vmap` over the folds.
    """
    import jax
    import optax

    rng = np.random.default_rng(0)
    sizes = (w.X.shape[1], *w.hidden, w.classes)
    initial = [
        ((rng.uniform(-1, 1, (m, n)) * (6 / (m + n)) ** 0.5).astype("float32"), np.zeros(n, "float32"))
        for m, n in pairwise(sizes)
    ]
    optimizer = getattr(optax, w.optimizer)(w.learning_rate)
    activation = getattr(jax.nn, {"linear": "identity"}.get(w.activation, w.activation))
    splits = w.splits()
    steps = min(len(train) for train, _ in splits) // w.batch_size
    tested = min(len(test) for _, test in splits)

    def logits(params, x):
        for weight, bias in params[:-1]:
            x = activation(x @ weight + bias)
        return x @ params[-1][0] + params[-1][1]

    @jax.jit
    def train_and_score(X, y, batches, test):
        def loss(params, rows):
            return optax.softmax_cross_entropy_with_integer_labels(logits(params, X[rows]), y[rows]).mean()

        def step(state, rows):
            params, slots = state
            updates, slots = optimizer.update(jax.grad(loss)(params, rows), slots)
            return (optax.apply_updates(params, updates), slots), None

        def epoch(state, rows):
            state, _ = jax.lax.scan(step, state, rows)
            return state, (logits(state[0], X[test]).argmax(1) == y[test]).mean()

        return jax.lax.scan(epoch, (initial, optimizer.init(initial)), batches)[1]

    X, y = jax.device_put((w.X, w.y))

    def fit(split: tuple[np.ndarray, np.ndarray]) -> float:
        train, test = split
        order = np.random.default_rng(test[0]).permuted(np.tile(train, (w.epochs, 1)), axis=1)
        batches = order[:, : steps * w.batch_size].reshape(w.epochs, steps, -1)
        return float(train_and_score(X, y, batches, test[:tested])[-1])

    def run() -> list[float]:
        with ThreadPoolExecutor(CORES) as pool:
            return list(pool.map(fit, splits))

    return run
