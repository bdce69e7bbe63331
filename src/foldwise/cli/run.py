"""`foldwise run`."""

import json as json_module

from foldwise.cli import options as o


def run(
    data: o.Data,
    target: o.Target = None,
    drop: o.Drop = None,
    keep: o.Keep = None,
    task: o.Task = None,
    weight: o.Weight = None,
    folds: o.Folds = None,
    folds_from: o.FoldsFrom = None,
    repeats: o.Repeats = None,
    group: o.Group = None,
    group_pattern: o.GroupPattern = None,
    time: o.Time = None,
    gap: o.Gap = 0,
    model: o.Model = "mlp",
    backbone: o.Backbone = None,
    image_size: o.ImageSize = None,
    pretrained: o.Pretrained = False,
    hidden: o.Hidden = None,
    channels: o.Channels = None,
    activation: o.Activation = None,
    dropout: o.Dropout = None,
    optimizer: o.Optimizer = None,
    learning_rate: o.LearningRate = None,
    epochs: o.Epochs = None,
    batch_size: o.BatchSize = None,
    patience: o.Patience = None,
    balance: o.Balance = False,
    metric: o.Metric = None,
    header: o.Header = None,
    decimal: o.Decimal = None,
    day_first: o.DayFirst = None,
    sheet: o.Sheet = None,
    seed: o.Seed = 0,
    jobs: o.Jobs = None,
    device: o.Device = None,
    cluster: o.Cluster = None,
    refit: o.Refit = False,
    out: o.Out = None,
    json: o.Json = False,
) -> None:
    """Cross-validate a model on a data set.

    \b
    Examples:
      foldwise run digits --folds 6 --hidden 64,32 --epochs 30
      foldwise run customers.csv --target churn
      foldwise run visits.xlsx --target outcome --group patient
      foldwise run sales.parquet --target units --time day
      foldwise run photos/ --backbone facebook/dinov2-small
      foldwise run digits --model network.py:build --epochs 20
    """
    options = locals().copy()
    from foldwise.cli import arguments
    from foldwise.cli.models import make_model
    from foldwise.validation import cross_validate
    from foldwise.views.terminal import printable

    folder = out or arguments.new_folder(data)
    chosen, settings = make_model(options), arguments.study_arguments(options)
    with arguments.cluster(cluster) as client:
        result = cross_validate(
            chosen, **settings, **arguments.data_arguments(options), executor=client, out=folder
        )
    print(json_module.dumps(result.to_dict()) if json else f"{result}\n\nStored in {printable(folder)}")
