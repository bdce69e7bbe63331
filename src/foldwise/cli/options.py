"""The options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Data = Annotated[
    str,
    Argument(
        metavar="DATA", help="A table file, a folder with a sub-folder of images for each class, or `digits`."
    ),
]
Target = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="What to predict. May repeat. [default: the last column]")
]
Drop = Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave this column out. May repeat.")]
Keep = Annotated[
    list[str] | None,
    Option(metavar="COLUMN", help="Use this column although it looks like an identifier or the target."),
]
Task = Annotated[str | None, Option(metavar="NAME", help="classification, multilabel or regression.")]
Positive = Annotated[
    str | None, Option(metavar="CLASS", help="The positive class. [default: the yes, else the rarer]")
]
Weight = Annotated[str | None, Option(metavar="COLUMN", help="How much each row counts.")]

Header = Annotated[bool | None, Option("--header/--no-header", help="Whether the first row holds names.")]
Decimal = Annotated[str | None, Option(metavar="MARK", help="The decimal mark, if the file leaves doubt.")]
DayFirst = Annotated[bool | None, Option("--day-first/--month-first", help="How to read 01/02/2024.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The text's encoding, such as cp1251.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")]

Folds = Annotated[
    str | None,
    Option(
        metavar="K|SHARE|loo|COLUMN",
        help="Folds, a hold-out share, leave-one-out, or a column of folds. [default: 10]",
    ),
]
FoldsFrom = Annotated[
    Path | None,
    Option(metavar="RUN", help="Use the folds of this run or split, so that results can be compared."),
]
Repeats = Annotated[
    int | None,
    Option(
        metavar="R",
        help="Times to shuffle and split. [default: 5 for up to 5,000 rows without --folds, else 1]",
    ),
]
Group = Annotated[str | None, Option(metavar="COLUMN", help="Keep rows that share this value together.")]
GroupPattern = Annotated[
    str | None, Option(metavar="REGEX", help="Group by the part of --group that this captures.")
]
NoGroups = Annotated[
    bool, Option("--no-groups", help="Infer no groups or blocks: shuffle the rows as independent.")
]
Time = Annotated[str | None, Option(metavar="COLUMN", help="Train only on the past.")]
Gap = Annotated[
    int, Option(metavar="N", help="Time steps to skip before each test period.", show_default=False)
]

Model = Annotated[str, Option(metavar="NAME", help="mlp, cnn, linear, trees, FILE.py:NAME or FILE.keras.")]
ImageSize = Annotated[
    int | None,
    Option(
        metavar="N",
        help="Bring images to N × N. [default: their own size, up to 32 for mlp and cnn, else 224]",
    ),
]
Backbone = Annotated[
    str | None,
    Option(metavar="NAME", help="A Hugging Face vision model whose features stand in for the images."),
]
Hidden = Annotated[str | None, Option(metavar="64,32", help="Widths of the hidden layers.")]
Channels = Annotated[str | None, Option(metavar="16,32", help="Channels of the convolutions.")]
Activation = Annotated[str | None, Option(metavar="NAME", help="relu, linear, tanh, gelu, ...")]
Dropout = Annotated[float | None, Option(metavar="X", help="The share of units to drop.")]
Optimizer = Annotated[
    str | None, Option(metavar="NAME", help="auto (a tuned recipe), sgd, adam, adamw or rmsprop.")
]
LearningRate = Annotated[float | None, Option(metavar="X", help="The optimiser's rate.")]
Epochs = Annotated[int | None, Option(metavar="N", help="How long to train.")]
BatchSize = Annotated[int | None, Option(metavar="N", help="Rows per step.")]
Patience = Annotated[int | None, Option(metavar="N", help="Stop early, on an inner split.")]
Balance = Annotated[bool, Option("--balance", help="Weigh classes equally in training.")]

Metric = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="A metric to report. May repeat; the first is the headline."),
]
ScoreBy = Annotated[
    str,
    Option(metavar="row|group", help="With group, average each group's predictions and score the groups."),
]
Threshold = Annotated[
    str | None,
    Option(
        metavar="P|METRIC",
        help="The probability that counts as positive, or a metric that chooses it inside each fit.",
    ),
]
Seed = Annotated[int, Option(metavar="N", help="Decides the folds and the training.")]
Jobs = Annotated[int | None, Option(metavar="N", help="Fits to run at once. [default: one for each core]")]
Device = Annotated[
    str | None, Option(metavar="NAME", help="Where a Keras or torch model trains, such as cuda.")
]
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", help="Train on the Dask cluster with this scheduler.")
]
Refit = Annotated[bool, Option("--refit", help="Also train on all rows, and predict with that model.")]
Pretrained = Annotated[bool, Option("--pretrained", help="Accept a model that was trained on other rows.")]
Out = Annotated[
    Path | None, Option(metavar="FOLDER", help="Where to store the run. [default: a new folder under runs/]")
]
ReportFile = Annotated[Path | None, Option(metavar="FILE", help="Also write an HTML report.")]
Json = Annotated[bool, Option("--json", help="Print only JSON.")]
RunFolder = Annotated[Path, Argument(metavar="RUN", help="The folder of a finished run or search.")]
Trust = Annotated[
    bool, Option("--trust", help="Load the run's pickles, which can run code. Only for a folder you trust.")
]


@dataclass
class _TrainingOptions:
    data: Data
    target: Target = None
    drop: Drop = None
    keep: Keep = None
    task: Task = None
    positive: Positive = None
    weight: Weight = None
    folds: Folds = None
    folds_from: FoldsFrom = None
    repeats: Repeats = None
    group: Group = None
    group_pattern: GroupPattern = None
    no_groups: NoGroups = False
    time: Time = None
    gap: Gap = 0
    model: Model = "mlp"
    backbone: Backbone = None
    image_size: ImageSize = None
    pretrained: Pretrained = False
    hidden: Hidden = None
    channels: Channels = None
    activation: Activation = None
    dropout: Dropout = None
    optimizer: Optimizer = None
    learning_rate: LearningRate = None
    epochs: Epochs = None
    batch_size: BatchSize = None
    patience: Patience = None
    balance: Balance = False
    metric: Metric = None
    score_by: ScoreBy = "row"
    threshold: Threshold = None
    header: Header = None
    decimal: Decimal = None
    day_first: DayFirst = None
    sheet: Sheet = None
    encoding: Encoding = None
    seed: Seed = 0
    jobs: Jobs = None
    device: Device = None
    cluster: Cluster = None


def with_training_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the training options to a command's signature, which Typer reads. It gets them as `**options`."""
    signature = inspect.signature(command)
    own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
    shared = inspect.signature(_TrainingOptions).parameters.values()
    data, *others = shared
    vars(command)["__signature__"] = signature.replace(parameters=[data, *own, *others])
    return command
