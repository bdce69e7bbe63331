"""The jobs that foldwise and its rivals are timed on."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import KFold


@dataclass(frozen=True)
class Workload:
    X: np.ndarray
    y: np.ndarray
    hidden: tuple[int, ...]
    """Units or, for images, the channels of each 3×3 convolution with 2×2 max-pooling."""
    folds: int
    epochs: int
    batch_size: int
    activation: str = "relu"
    optimizer: str = "adam"

    @property
    def classes(self) -> int:
        return int(self.y.max()) + 1

    @property
    def learning_rate(self) -> float:
        return {"sgd": 0.01, "adam": 0.001}[self.optimizer]

    def splitter(self) -> KFold:
        return KFold(self.folds, shuffle=True, random_state=42)

    def splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return list(self.splitter().split(self.X))

    def operations(self) -> float:
        """Floating-point operations in the matrix products: no method can do with fewer."""
        sizes, pixels = (self.X.shape[-1], *self.hidden), self.X[0, ..., 0].size
        taps = 9 if self.X.ndim == 4 else 1
        products = []
        for inputs, outputs in zip(sizes, self.hidden, strict=False):
            products.append(pixels * taps * inputs * outputs)
            pixels = max(pixels // 4, 1)
        products.append(pixels * sizes[-1] * self.classes)
        forward, backward = sum(products), 2 * sum(products) - products[0]
        return 2 * self.epochs * len(self.X) * (self.folds * forward + (self.folds - 1) * backward)


def digits() -> tuple[np.ndarray, np.ndarray]:
    X, y = load_digits(return_X_y=True)
    return (X / 16).astype("float32"), y


def synthetic(rows: int, features: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian rows, labelled by a random network."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, features)).astype("float32")
    hidden = np.tanh(X @ rng.standard_normal((features, 32)) / features**0.5)
    return X, (hidden @ rng.standard_normal((32, classes))).argmax(1)


def digit_images(scale: int) -> tuple[np.ndarray, np.ndarray]:
    X, y = digits()
    return np.kron(X.reshape(-1, 8, 8), np.ones((scale, scale), "float32"))[..., None], y


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "digits": lambda: Workload(*digits(), (64, 32), 6, 30, 32, "linear", "sgd"),
    "table": lambda: Workload(*synthetic(20_000, 40, 4), (128, 64), 10, 10, 64),
    "wide": lambda: Workload(*synthetic(20_000, 784, 10), (512, 256), 6, 2, 128),
    "conv": lambda: Workload(*digit_images(3), (16, 32), 6, 4, 32),
}

UNUSUAL: dict[str, Callable[[], Workload]] = {
    "100 rows, 500 epochs": lambda: Workload(*synthetic(100, 13, 2), (50, 25), 10, 500, 16),
    "odd widths, 7 folds": lambda: Workload(*synthetic(7_777, 37, 3), (101, 53, 19), 7, 10, 50),
    "3 folds, tanh": lambda: Workload(*synthetic(20_000, 40, 4), (128, 64), 3, 10, 64, "tanh"),
    "batches of 1": lambda: Workload(*synthetic(2_000, 20, 5), (64,), 4, 5, 1),
    "batches of 1,024": lambda: Workload(*synthetic(50_000, 100, 10), (300, 200), 4, 3, 1024),
    "500 classes": lambda: Workload(*synthetic(30_000, 64, 500), (128,), 4, 3, 64),
    "a million rows": lambda: Workload(*synthetic(1_000_000, 20, 2), (64, 32), 4, 2, 256),
}
WORKLOADS |= UNUSUAL
