"""The shape rules are all that keeps a network that does not fit together from the kernels."""

import numpy as np
import pytest

from foldwise.graph import network as net
from foldwise.graph.shapes import Shape, ShapeError, row_size, same_window, shape_after


def zeros(*shape):
    return net.Parameter(np.zeros(shape, "f4"))


def test_shapes_follow_a_chain():
    layers = [
        net.Conv(zeros(3, 2, 3, 8), zeros(8), net.Window((3, 2), pad_before=(1, 0))),
        net.Pool("max", net.Window((2, 2), (2, 2))),
        net.Flatten(),
        net.Dense(zeros(96, 5), None),
    ]
    shapes = [shape_after(layers[:count], (9, 7, 3)) for count in range(5)]
    assert shapes == [(9, 7, 3), (8, 6, 8), (4, 3, 8), (1, 1, 96), (1, 1, 5)]


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (net.Dense(zeros(4, 2), None), (3,)),
        (net.Dense(zeros(3, 2), zeros(3)), (3,)),
        (net.Dense(0, None), (3, 3)),
        (net.Dense(1, None), (3,)),
        (net.Binary("add"), (3,)),
        (net.Product(), (3, 3)),
        (net.Gather(np.array([0, 3])), (3,)),
        (net.Gather(np.array([-2])), (3,)),
        (net.Embedding(zeros(9, 2)), (2, 3)),
        (net.Depthwise(zeros(1, 2, 4), None, net.Window((1, 2))), (5, 3)),
        (net.Recurrent("gru", zeros(4, 3, 2), zeros(4, 2, 2), None, None), (5, 3)),
        (net.Recurrent("gru", zeros(3, 3, 2), zeros(3, 2, 2), None, None, has_mask=True), (5, 3)),
        (net.Conv(zeros(1, 2, 3, 4), None, net.Window((1, 3))), (5, 3)),
        (net.BatchNorm(*[zeros(3)] * 3, zeros(2), 0.9, 1e-5), (3,)),
        (net.Pool("max", net.Window((1, 6))), (5, 3)),
        (net.Pool("max", net.Window((1, 2), (1, 0))), (5, 3)),
        (net.Pool("max", net.Window((1, 2), pad_before=(0, -1))), (5, 3)),
        (net.Flatten(), (0, 3)),
        (net.Window((1, 1)), (3,)),
    ],
)
def test_what_does_not_fit_is_refused(layer, shape):
    with pytest.raises(ShapeError):
        shape_after([layer], shape)


def test_a_same_window_divides_each_length_by_its_stride():
    for length, size, stride in np.ndindex(7, 5, 4):
        x = Shape(length + 1, 9, 2)
        window = same_window((size + 1, 3), (stride + 1, 2), x)
        assert shape_after([net.Pool("max", window)], x) == (length // (stride + 1) + 1, 5, 2)


def test_row_size_counts_every_input():
    assert row_size((2, 3)) == row_size([(2,), (2, 2)]) == row_size({"a": (), "b": (5,)}) == 6
