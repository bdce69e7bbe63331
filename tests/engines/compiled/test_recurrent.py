"""The recurrent kernel's factors, which no framework can repeat, against the same cell unrolled."""

import numpy as np
import pytest

from foldwise.data.preprocessing.inputs import Inputs, SharedRows
from foldwise.engines.compiled.workspace import TrainingWorkspace
from foldwise.graph import functions as fn
from foldwise.graph import network as net
from foldwise.graph.builder import Builder
from foldwise.graph.training import Loss, Optimizer, Training
from foldwise.splits import Fit

pytestmark = pytest.mark.usefixtures("guard_pages")

STEPS, INPUTS, UNITS = 4, 5, 19
SHAPES = (STEPS, INPUTS), (3, INPUTS), (3, UNITS)


def fused(x, on_inputs, on_state, *weights):
    builder = x.builder
    layer = net.Recurrent("gru", *map(builder.weights, weights), has_factors=True)
    sources = (builder.operand(each.names, per_sample=True) for each in (x, on_inputs, on_state))
    return x.like(builder.add(layer, *sources))[:, -1]


def unrolled(x, on_inputs, on_state, w, u, b, d):
    h = on_state[:, 0] * 0
    for step in range(STEPS):
        new = [fn.dense(x[:, step] * on_inputs[:, gate], w[gate], b[gate]) for gate in range(3)]
        old = [fn.dense(h * on_state[:, gate], u[gate], d[gate]) for gate in range(3)]
        reset, keep = (fn.activation(new[gate] + old[gate], "sigmoid") for gate in range(2))
        h = keep * h + (1 - keep) * fn.activation(new[2] + reset * old[2], "tanh")
    return h


def trained(cell):
    rng, builder, rows = np.random.default_rng(0), Builder(2, SHAPES), np.arange(30)
    shapes = (STEPS, INPUTS), (3, INPUTS, UNITS), (3, UNITS, UNITS), (3, UNITS), (3, UNITS)
    gain, *weights = (
        builder.weight(str(i), net.Parameter(rng.normal(0, 0.4, shape).astype("f4")))
        for i, shape in enumerate(shapes)
    )
    x, *factors = builder.inputs
    network = builder.network(cell(x * gain, *factors, *weights))
    inputs = Inputs(SharedRows(rng.normal(size=(30, *network.input_shape)).astype("f4")))
    training, fit = (
        Training(Loss("squared"), Optimizer("sgd", 0.5), 3, 7),
        Fit(0, 0, 0, 0, rows, rows[:0], rows),
    )
    space = TrainingWorkspace(network, training, fit, inputs, rng.normal(size=(30, UNITS)), None)
    space.train(3, np.zeros(1, bool))
    return {
        p.origin.name: p.origin.restore(p.value) for p in space.trained_network().parameters() if p.origin
    }


def test_each_gate_has_its_own_factors():
    ours, expected = trained(fused), trained(unrolled)
    assert len(expected) == 5
    for name, value in expected.items():
        np.testing.assert_allclose(ours[name], value, atol=1e-5)
