"""The options of every command that trains, declared once."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

from foldwise.cli import options as o


@dataclass
class _StudyOptions:
    data: o.Data
    target: o.Target = None
    drop: o.Drop = None
    keep: o.Keep = None
    task: o.Task = None
    positive: o.Positive = None
    weight: o.Weight = None
    folds: o.Folds = None
    folds_from: o.FoldsFrom = None
    repeats: o.Repeats = None
    group: o.Group = None
    group_pattern: o.GroupPattern = None
    time: o.Time = None
    gap: o.Gap = 0
    model: o.Model = "mlp"
    backbone: o.Backbone = None
    image_size: o.ImageSize = None
    pretrained: o.Pretrained = False
    hidden: o.Hidden = None
    channels: o.Channels = None
    activation: o.Activation = None
    dropout: o.Dropout = None
    optimizer: o.Optimizer = None
    learning_rate: o.LearningRate = None
    epochs: o.Epochs = None
    batch_size: o.BatchSize = None
    patience: o.Patience = None
    balance: o.Balance = False
    metric: o.Metric = None
    header: o.Header = None
    decimal: o.Decimal = None
    day_first: o.DayFirst = None
    sheet: o.Sheet = None
    encoding: o.Encoding = None
    seed: o.Seed = 0
    jobs: o.Jobs = None
    device: o.Device = None
    cluster: o.Cluster = None


def with_study_options(command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads a command's signature. This one then receives the shared options as `**options`."""
    signature = inspect.signature(command)
    own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
    shared = inspect.signature(_StudyOptions).parameters.values()
    data, *others = shared
    vars(command)["__signature__"] = signature.replace(parameters=[data, *own, *others])
    return command
