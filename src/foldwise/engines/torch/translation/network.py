"""A module as a `Network`, once its traces show that one network serves every mode and batch."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Parameter
from torch.nn import functional as F

from foldwise.data.features import as_array, parts_of
from foldwise.engines.protocol import Untranslatable
from foldwise.engines.torch.calls import main_tensor
from foldwise.engines.torch.environment import CPU
from foldwise.engines.torch.hidden_state import drop_unread_attributes, plain_tensors_of, python_state
from foldwise.engines.torch.losses import parameters_behind
from foldwise.engines.torch.model import Learner, arguments_for, tensors_of
from foldwise.engines.torch.translation.layers import without_dropout
from foldwise.engines.torch.translation.operations import MOVES
from foldwise.engines.torch.translation.replay import run
from foldwise.engines.torch.translation.tracing import Constant, Step, Trace, Traced, name_of, replaced, trace
from foldwise.engines.torch.translation.weights import TranslatedNetwork
from foldwise.engines.verification import contents, differ_only_in_rows, require_exact_integers
from foldwise.graph import network as net
from foldwise.graph.builder import Builder, MixesRows


class NetworkTranslator:
    """Translates the modules of one model's fits. One that runs like the last needs only its own weights."""

    def __init__(self) -> None:
        self._last: tuple[Any, net.Network] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return NetworkTranslator, ()  # Not all of torch's functions can be pickled.

    def __call__(self, learner: Learner) -> TranslatedNetwork:
        """The module's network, with any final softmax or sigmoid. Or raise Untranslatable."""
        used = set(learner.used)  # Training uses more if a weight scales noise.
        training, scoring = _trace(learner, 2, True, used), _trace(learner, 2, False)
        weights = _weights_of(learner, used)
        drop_unread_attributes(learner.module)
        facts = training, scoring, {name: vars(p) | {"value": None} for name, p in weights.items()}
        if (last := self._last) is None or last[0] != facts:
            self._last = last = facts, _checked_network(learner, training, scoring, weights)
        network = last[1].with_values(
            lambda p: p.origin.take(weights[p.origin.name].value) if p.origin else p.value
        )
        held = dict(learner.module.named_buffers()) | plain_tensors_of(learner.module)
        constants = {name: np.array(as_array(value)) for name, value in held.items() if name not in weights}
        rebuilding = arguments_for(learner.job), constants, learner.job.fit.seed
        return TranslatedNetwork(
            network.input_shape, network.layers, False, *rebuilding, sources=network.sources
        )


def _weights_of(learner: Learner, used: set[Parameter]) -> dict[str, net.Parameter]:
    groups = learner.optimizer.param_groups
    decays = {p: float(group.get("weight_decay", 0)) for group in groups for p in group["params"]}
    places = {p: place for place, group in enumerate(groups) for p in group["params"]}
    trained = learner.trainable & used  # The optimiser skips a weight without a gradient.
    return {
        name: net.Parameter(
            tensor.detach().numpy(),
            decay=decays.get(tensor, 0.0) * (tensor in trained),
            trainable=tensor in trained,
            group=places.get(tensor, 0),
        )
        for name, tensor in tensors_of(learner.module).items()
        if tensor.is_floating_point()
    }


def _trace(learner: Learner, rows: int, training: bool, used: set[Parameter] | None = None) -> Trace:
    """`used` gains the parameters that the output depends on."""
    job, convention = learner.job, learner.convention
    batch = convention.tensors(job.data.inputs.take(np.resize(job.fit.train, rows)), CPU)
    learner.set_training(training)
    outputs = []

    def call() -> Tensor:
        outputs.append(main_tensor(convention.call(learner.module, batch)))
        return outputs[0]

    traced = trace(call, parts_of(batch), tensors_of(learner.module))
    if used is not None:
        used.update(parameters_behind(outputs[0]))
    return traced


def _checked_network(
    learner: Learner, training: Trace, scoring: Trace, weights: dict[str, net.Parameter]
) -> net.Network:
    """The network, if only dropout, noise and BatchNorm depend on the mode, and nothing on the batch."""
    build, state = partial(_network, weights=weights), python_state(learner.module)
    three = _trace(learner, 3, True)
    network = build(training, three)
    # With BatchNorm, a last row joins the batch before it.
    most = max(min(learner.batch_size + learner.has_batch_norm, len(learner.job.data.inputs)), 3)
    full_training, full_scoring = _trace(learner, most, True), _trace(learner, most, False)
    as_scoring = training._replace(steps=tuple(map(_in_evaluation, _without_noise(training.steps))))
    if as_scoring != scoring:
        other = three._replace(steps=tuple(_without_noise(three.steps)))
        try:
            is_alike = contents(build(as_scoring, other)) == contents(build(scoring, full_scoring))
        except Untranslatable as obstacle:  # It names nothing if noise is used in another way.
            raise Untranslatable(*obstacle.args or ["the module does more with noise than add it"]) from None
        if not is_alike:
            raise Untranslatable("the module's layers depend on its mode")
    never_alone = learner.has_batch_norm and learner.batch_size > 1
    if not (
        (_calls(full_training), _calls(full_scoring)) == (_calls(training), _calls(scoring))
        and contents(network) == contents(build(three, training))
        and (never_alone or takes_one_row_alike(partial(_trace, learner, 1, True), full_training))
    ):
        raise Untranslatable("the module's layers depend on the size of the batch")
    drop_unread_attributes(learner.module)
    if python_state(learner.module) != state:
        raise Untranslatable("the module changes or draws on state outside its tensors")
    if torch.int64 in learner.convention.dtypes:
        require_exact_integers(learner.job.data.inputs)
    return network


def takes_one_row_alike(trace_one_row: Callable[[], Trace], full: Trace) -> bool:
    """Whether a batch of one row meets the same operations as a full one, but for reshaping."""
    try:
        with warnings.catch_warnings(action="ignore"):
            alone = trace_one_row()
    except Untranslatable:
        return False
    except Exception:  # As after a `squeeze()`. Torch then trains no other model, but fails.
        return True
    return differ_only_in_rows(_arithmetic(full), _arithmetic(alone), 1 / full.inputs[0].shape[0])


def _arithmetic(trace: Trace) -> list[Any]:
    """The functions that do more than move elements, each followed by its numbers."""
    found: list[Any] = []

    def note(value: Any) -> None:
        if isinstance(value, Constant):
            found.extend(np.unique(value.array).tolist())
        elif isinstance(value, int | float | str):
            found.append(value)

    for step in trace.steps:
        if step.function not in MOVES:
            found.append(step.function)
            replaced((step.arguments, step.options), note)
    return found


def _without_noise(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps, less those that draw Gaussian noise, scale it and add it. Outside training it is zero."""
    noise: set[Traced] = set()
    for step in steps:
        name = name_of(step.function)
        others = [x for x in step.arguments if not (isinstance(x, Traced) and x in noise)]
        takes_noise = len(step.arguments) == 2 and len(others) == 1 and not step.options
        if name == "randn_like" or (takes_noise and name in ("mul", "rmul")):
            noise.update(step.results)
        elif takes_noise and name in ("add", "iadd"):
            yield step._replace(function=Tensor.clone, arguments=tuple(others))
        else:
            yield step


def _in_evaluation(step: Step) -> Step:
    arguments, options = without_dropout(step.function, step.arguments, step.options)
    options = options | {"training": False} if step.function is F.batch_norm else options
    return step._replace(arguments=arguments, options=options)


def _calls(trace: Trace) -> list[Any]:
    """A trace without all that may rightly depend on the number of rows."""

    def kept(value: Any, is_move: bool) -> Any:
        if isinstance(value, Traced):
            return value.key
        if isinstance(value, Constant):  # It may be repeated for each row.
            return None if is_move else np.unique(value.array).tobytes()
        return value if isinstance(value, float | bool | str if is_move else int | float | str) else None

    return [
        (s.function, replaced((s.arguments, s.options), partial(kept, is_move=s.function in MOVES)))
        for s in trace.steps
    ]


def _network(trace: Trace, other: Trace, weights: dict[str, net.Parameter]) -> net.Network:
    builder = Builder(trace.inputs[0].shape[0], [given.shape[1:] for given in trace.inputs])
    output = run(trace, other, builder, builder.inputs, weights)
    try:
        return builder.network(output, keeps_decaying=True)
    except MixesRows:
        raise Untranslatable("the module's output mixes the rows of a batch") from None
