"""The kernels check no bounds, so nothing that does not line up may reach them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from foldwise.data.preprocessing.encoding import Encoding
from foldwise.data.preprocessing.inputs import Inputs, SharedRows
from foldwise.engines.compiled.kernels.records import LayerKind
from foldwise.engines.compiled.workspace import TrainingWorkspace
from foldwise.graph import network as net
from foldwise.graph.training import Loss, Optimizer, Training
from foldwise.splits import Fit

ROWS = np.arange(20)
MATRIX = np.c_[np.linspace(0, 1, 20), ROWS % 2 + 1].astype(np.float32)
ENCODING = Encoding.learn(MATRIX, ROWS, (3,))


def dense(inputs, outputs, biases):
    return net.Dense(net.Parameter(np.ones((inputs, outputs), "f4")), net.Parameter(np.ones(biases, "f4")))


def train(matrix=MATRIX, encoding=ENCODING, layers=None, targets=ROWS[:, None] % 2, weights=None, **rows):
    fit = Fit(0, 0, 0, 0, **{"train": ROWS[:10], "stop": ROWS[:0], "test": ROWS[10:]} | rows)
    network = net.Network((3,), layers or (dense(3, 2, 2),))
    training = Training(Loss("softmax"), Optimizer("sgd", 0.1), 1, 4)
    space = TrainingWorkspace(network, training, fit, Inputs(SharedRows(matrix), encoding), targets, weights)
    space.train(1, np.zeros(1, bool))
    return space


def test_what_lines_up_trains():
    assert np.isfinite(train().test_outputs).all()
    with pytest.raises(ValueError, match="outside"):
        train().outputs(ROWS + 1, np.zeros(1, bool))


@pytest.mark.parametrize(
    "fault",
    [
        {"matrix": MATRIX[:19]},
        {"matrix": MATRIX + 1},
        {"matrix": np.where(MATRIX == 2, np.nan, MATRIX)},
        {"train": ROWS - 1},
        {"train": ROWS[:0]},
        {"stop": ROWS + 1},
        {"test": ROWS + 1},
        {"targets": ROWS[:19, None] % 2},
        {"targets": ROWS[:, None] % 3},
        {"targets": np.ones((20, 3))},
        {"weights": np.ones(19)},
        {"encoding": replace(ENCODING, slots=ENCODING.slots + 1)},
        {"encoding": replace(ENCODING, scale=np.ones(2))},
        {"encoding": None},
        {"layers": (dense(4, 2, 2),)},
        {"layers": (dense(3, 2, 40),)},
    ],
)
def test_what_does_not_is_stopped(fault):
    with pytest.raises(
        ValueError, match=r"outside|not fit|no training|not one for each|takes rows|cannot take"
    ):
        train(**fault)


def test_an_unknown_layer_is_not_laid_out():
    with pytest.raises(ValueError, match="not a kind of layer"):
        train(layers=(dense(3, 2, 2), net.Window((1, 1))))


def test_an_unknown_kind_of_layer_is_not_run():
    space = train()
    space._layout.layers["kind"] = max(LayerKind) + 1
    # In a thread of its own, since a kernel that raises leaves its thread flushing subnormals.
    with ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match="No kernel"):
        pool.submit(space.outputs, ROWS, np.zeros(1, bool)).result()
