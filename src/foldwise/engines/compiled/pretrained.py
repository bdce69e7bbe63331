"""The check of `engines.pretrained` for a translated network, run on the kernels."""

import functools

import numpy as np

from foldwise.engines.compiled.engine import workspaces
from foldwise.engines.outputs import compiled_output_kind, interpret
from foldwise.engines.pretrained import refuse_if_trained
from foldwise.engines.protocol import Job, Prediction, Watcher
from foldwise.graph import network as net
from foldwise.graph.training import ModelSpec


def refuse_trained_network(spec: ModelSpec, job: Job) -> None:
    """Raise InputError if the network has already learned the job's rows."""
    network, task, kind = spec.network, job.data.target.task, compiled_output_kind(spec.training.loss)
    matrices = [p for p in network.parameters() if p.origin and len(p.origin.shape) > 1]
    head = _last_dense_layer(network)

    def outputs_of(network: net.Network, rows: np.ndarray) -> np.ndarray:
        return workspaces().Workspace(network, job.data.inputs).outputs(rows, Watcher().halt)[0]

    @functools.lru_cache(1)
    def features(rows: bytes) -> np.ndarray:
        return outputs_of(network.without_last_layer(), np.frombuffer(rows, np.int64))

    def predict(rows: np.ndarray, drawn: dict[int, np.ndarray]) -> Prediction:
        values = {matrices[index]: value for index, value in drawn.items()}
        if head is None or set(values) - {head[0]}:
            outputs = outputs_of(network.with_values(lambda p: values.get(p, p.value)), rows)
        else:  # Most draws change only the last layer.
            weights, bias = values.get(head[0], head[0].value), head[1]
            outputs = features(rows.astype(np.int64).tobytes()) @ weights + bias
        if kind == "logits" and task.is_exclusive and outputs.shape[1] > 1:
            # The check wants centred logits, so the way through probabilities is saved.
            logits = np.asfortranarray(outputs, np.float64)
            return Prediction(logits[:, 0], logits - logits.mean(axis=1, keepdims=True))
        return interpret(outputs, task, kind, spec.training.loss.flipped)

    refuse_if_trained(predict, [matrix.value for matrix in matrices], job)


def _last_dense_layer(network: net.Network) -> tuple[net.Parameter, np.ndarray | float] | None:
    """Its weights and bias, if the network ends in one that reads the layer before and shares no weights."""
    match network.nodes()[-1:]:
        case [(net.Dense(net.Parameter() as weights, net.Parameter() | None as bias), (source,))]:
            if source == len(network.layers) - 1 > 0 and list(network.operands()).count(weights) == 1:
                return weights, 0.0 if bias is None else bias.value
    return None
