"""A network and its training in a few words."""

from foldwise.graph import network as net
from foldwise.graph.policies import Plateau, RateRule, Stopping
from foldwise.graph.shapes import values_of
from foldwise.graph.training import ModelSpec

_PREFIXES = {net.Dense: "", net.Conv: "conv", net.Depthwise: "depthwise", net.Embedding: "embedding"}
_LOSSES = {
    "softmax": "cross-entropy",
    "sigmoid": "binary cross-entropy",
    "huber": "Huber loss",
    "traced": "its own loss",
}
_RATE_POLICIES = {Plateau: "a lower rate on plateaus", RateRule: "a rate for each epoch"}


def describe_network(network: net.Network) -> str:
    """The widths and what lies between them, such as "64-128-10, relu, dropout 0.1"."""
    widths = ["×".join(map(str, network.input_shape))]
    extras: list[str] = []
    for layer, value in zip(network.layers, values_of(network)[1:], strict=True):
        match layer:
            case net.Dense() | net.Conv() | net.Depthwise() | net.Embedding():
                widths.append(f"{_PREFIXES[type(layer)]}{value.shape.channels}")
            case net.Recurrent():
                widths.append(f"{layer.cell.replace('simple', 'rnn')}{value.shape.channels}")
            case net.LayerNorm():
                extras.append("layer norm")
            case net.Activation():
                extras.append(layer.name)
            case net.Dropout():
                extras.append(f"{'input ' * (len(widths) == 1)}dropout {layer.rate:g}")
            case net.BatchNorm():
                extras.append("batch norm")
    return ", ".join(["-".join(widths), *dict.fromkeys(extras)])


def describe_training(spec: ModelSpec) -> str:
    """The loss, optimiser, schedule, penalties and duration."""
    training, optimizer = spec.training, spec.training.optimizer
    name = {"sgd": "SGD", "adam": "Adam", "rmsprop": "RMSprop"}[optimizer.name]
    words = [
        _LOSSES.get(training.loss.name, f"{training.loss.name} error"),
        f"{name} at {optimizer.learning_rate:g}",
    ]
    if optimizer.momentum and optimizer.name != "adam":
        words.append(f"{'Nesterov ' * optimizer.nesterov}momentum {optimizer.momentum:g}")
    if optimizer.clips:
        words.append("clipped gradients")
    if any(parameter.constraint for parameter in spec.network.parameters()):
        words.append("constrained weights")
    if training.schedule:
        words.append(f"{getattr(training.schedule, '__name__', 'custom').replace('_', ' ')} schedule")
    for label, field in ("L1", "l1"), ("L2", "l2"), ("weight decay", "decay"):
        if strength := max(getattr(parameter, field) for parameter in spec.network.parameters()):
            words.append(f"{label} {strength:.3g}")
    words += [_RATE_POLICIES[type(policy)] for policy in training.policies if type(policy) in _RATE_POLICIES]
    patience = min((max(p.patience, 1) for p in training.policies if isinstance(p, Stopping)), default=None)
    return ", ".join([*words, describe_duration(training.epochs, training.batch_size, patience)])


def describe_duration(epochs: int, batch_size: int, patience: int | None) -> str:
    """The batches and epochs, such as "batches of 32, 10 epochs"."""
    if patience:
        return f"batches of {batch_size}, up to {epochs} epochs with patience {patience}"
    return f"batches of {batch_size}, {epochs} epoch{'s' * (epochs > 1)}"
