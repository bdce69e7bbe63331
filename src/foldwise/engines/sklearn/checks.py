"""The refusals that are made before any training."""

from sklearn import get_config

from foldwise.data.features import parts_of
from foldwise.engines.protocol import Job, Settings
from foldwise.engines.sklearn.model import all_parts, fit_keyword, has_base, predicts, refuse_pairwise
from foldwise.engines.sklearn.pretrained import refuse_earlier_training, refuse_shared_networks
from foldwise.engines.sklearn.wrappers import refuse_fixed_validation
from foldwise.engines.source import ModelSource
from foldwise.errors import InputError

_SEMI_SUPERVISED = "sklearn.BaseLabelPropagation", "sklearn.SelfTrainingClassifier"


def check(source: ModelSource, sample: Job, settings: Settings) -> None:
    """Refuse settings, targets and inputs that the estimator cannot take, and earlier training in it."""
    model, target = source.example, sample.data.target
    name = type(model).__name__
    defaults = Settings()
    for argument in "epochs", "batch_size", "patience", "shuffle", "augment", "callbacks":
        if getattr(settings, argument) != getattr(defaults, argument):
            raise InputError(f"{argument} does not apply to {name}, which keeps its own settings.")
    if settings.device not in (None, "cpu"):
        raise InputError(f"device={settings.device!r} does not apply to {name}, which runs on the CPU.")
    kind, needed = ("classes", "classifier") if target.task.is_discrete else ("values", "regressor")
    if predicts(model) != kind:
        raise InputError(f"The task is {target.describe()}, and {name} is not a {needed}.")
    is_semi_supervised = any(has_base(part, *_SEMI_SUPERVISED) for part in all_parts(model))
    if is_semi_supervised and -1 in target.labels.tolist():
        raise InputError(
            f"{name} takes the label -1 to mean unlabelled, but it would be scored as a class. "
            "Leave those rows out or, if -1 is a class, give it another label."
        )
    if fit_keyword(model, "groups") and (sample.fit.plan is None or sample.fit.plan.groups is None):
        raise InputError(f"The splitter inside {name} needs groups. Pass groups, or give it another cv.")
    if len(parts_of(sample.data.inputs.source.features)) > 1:
        raise InputError(f"{name} takes one input. Join the arrays side by side.")
    if sample.data.weights is not None and fit_keyword(model, "sample_weight") is None:
        is_routing = get_config()["enable_metadata_routing"]
        remedy = ", or ask for them with set_fit_request(sample_weight=True)" if is_routing else ""
        raise InputError(
            f"{name} cannot be trained with sample_weight or class_weight. Leave them out{remedy}."
        )
    if sample.data.inputs.shape != (len(sample.fit.train),):  # Else `preprocess` has made the kernel.
        refuse_pairwise(model)
    refuse_shared_networks(model)
    refuse_fixed_validation(model, sample)
    refuse_earlier_training(model, sample, settings)
