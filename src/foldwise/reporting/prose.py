"""A result in prose: its conclusion, and a methods paragraph for a paper."""

import numpy as np

from foldwise.checks.finding import listed
from foldwise.execution.run import Metadata, RunMetadata
from foldwise.metrics.definition import Metric
from foldwise.metrics.out_of_fold import OutOfFold
from foldwise.reporting.protocols import Evaluated
from foldwise.reporting.text import counted, interval_texts

INTERVAL_MEANING = (
    "Intervals are for the training recipe, not for one set of weights: they cover its expected score on new "
    "rows when trained on as many rows as a fit had. "
    "The baseline is a constant: the commonest class or the average."
)
_SPOKEN = {
    "balanced_accuracy": "balanced accuracy",
    "f1": "F1",
    "mcc": "MCC",
    "cohen_kappa": "Cohen's kappa",
    "quadratic_kappa": "quadratic kappa",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "log_loss": "log loss",
    "brier": "Brier score",
    "r2": "R²",
    "mae": "MAE",
    "rmse": "RMSE",
}
_ENGINES = {
    "compiled": "its compiled engine",
    "keras": "Keras {keras}",
    "torch": "PyTorch {torch}",
    "sklearn": "scikit-learn {sklearn}",
    "lightning": "Lightning {lightning}",
    "custom": "a training function of our own",
}


def spoken(metric: str) -> str:
    return _SPOKEN.get(metric, metric)


def small_print(result: Evaluated) -> str:
    """What the intervals mean, and what limits them in this run."""
    notes = dict.fromkeys(note for estimate in result.estimates.values() for note in estimate.notes)
    return " ".join([INTERVAL_MEANING, *notes])


def conclusion(result: Evaluated) -> str:
    metric = result.metrics[0]
    found = result.estimates[metric.name]
    if np.isnan(found.estimate):
        return f"The tested rows give no {spoken(metric.name)}."
    value, interval, baseline = interval_texts(found.estimate, found.low, found.high, found.baseline)
    units = f"{result.metadata.score_by}s"
    if np.isnan(found.low):
        against = "" if np.isnan(found.baseline) else f", against a baseline of {baseline}"
        return f"On the tested {units}, {spoken(metric.name)} is {value}{against}. No interval holds."
    claim = f"Expected {spoken(metric.name)} on new {units} is {value} (95% interval {interval})"
    if np.isnan(found.baseline):
        return f"{claim}."
    above, below = found.low > found.baseline, found.high < found.baseline
    verdict = "not clearly different from"
    if above or below:
        verdict = "better than" if above == metric.higher_is_better else "worse than"
    return f"{claim}, {verdict} the baseline of {baseline}."


def methods(result: Evaluated) -> str:
    metadata = result.metadata
    parts = [
        *_data(metadata),
        *_splits(metadata),
        *_training(result),
        *interval_sentences(result),
        *outcome_sentences(result),
    ]
    return " ".join(parts)


def _data(metadata: Metadata) -> list[str]:
    account, target = dict(metadata.account), metadata.plan.target
    aside = f" No target was named, so it is the last column, {target.name}."
    sentences = [
        f"The data were {account['Data'].replace('; ', ' with ', 1).replace(aside, '')}",
        f"The target was {target.name}, and the task {target.describe()}.",
    ]
    if "Left out" in account:
        sentences.append(f"These columns were left out: {account['Left out']}.")
    if isinstance(metadata, RunMetadata) and (reader := metadata.reader).encoded:
        has_categories = reader.schema is not None and reader.schema.categories
        steps = (
            "Imputation, scaling and the encoding of categories"
            if has_categories
            else "Imputation and scaling"
        )
        sentences.append(f"{steps} were learned from the training rows of each fit only.")
    if metadata.weights is not None:
        sentences.append("Rows were weighted, in training and in the scores.")
    return sentences


def _splits(metadata: Metadata) -> list[str]:
    plan = metadata.plan
    sentences = [
        f"The model was evaluated with {plan.description} ({counted(len(plan), 'fit')}, seed {plan.seed})."
    ]
    if plan.time is not None:
        sentences.append("Each fit was trained only on rows from before its test rows.")
    if plan.groups is not None:
        groups = counted(int(plan.groups.max()) + 1, "group")
        sentences.append(f"The rows formed {groups}, and no group was on both sides of a split.")
    elif plan.is_blocked:
        sentences.append(
            "Neighbouring rows were alike, so the folds were made of contiguous blocks"
            + (", and the rows in a gap around each test block were not trained on." if plan.gap else ".")
        )
    elif plan.clusters is not None and plan.order is None:
        sizes = np.bincount(plan.clusters)
        fate = (
            "every split kept each set whole"
            if not plan.separates(plan.clusters)
            else "the given splits cut some"
        )
        sets = counted(int((sizes > 1).sum()), "set")
        sentences.append(
            f"{sizes[sizes > 1].sum():,} rows formed {sets} of copies or close relatives, and {fate}."
        )
    return sentences


def _training(result: Evaluated) -> list[str]:
    if not isinstance(result.metadata, RunMetadata):
        return []
    model_info = result.metadata.model_info
    sentences = [f"The model was {model_info.model}."]
    if model_info.training:
        sentences.append(f"Training used {model_info.training}.")
    if model_info.shared_weights:
        sentences.append("Every fit started from the same weights.")
    if any(outcome.kept_epoch is not None for outcome in result.outcomes):
        sentences.append("Early stopping was decided on an inner split of the training rows.")
    return sentences


def interval_sentences(result: Evaluated) -> list[str]:
    oof, headline = result.out_of_fold, result.estimates[result.metrics[0].name]
    meaning = (
        "The 95% intervals describe the expected score of the training recipe, not of one set of weights."
    )
    if all(np.isnan(found.low) for found in result.estimates.values()):
        return []
    by_shape: dict[str, list[str]] = {}
    for metric in result.metrics:
        by_shape.setdefault(_shape(metric, headline.by_rows), []).append(spoken(metric.name))
    shapes = ", and ".join(f"{shape} for {listed(names)}" for shape, names in by_shape.items())
    return [meaning, f"They rest on {variance_in_words(oof, headline.by_rows)}.", f"We used {shapes}."]


def variance_in_words(oof: OutOfFold, by_rows: bool = True) -> str:
    """What an interval's variance is made of. The earliest stored runs are not `by_rows`."""
    units = "clusters of rows" if oof.clusters is not None else "groups" if oof.of_groups else "rows"
    if oof.forward_in_time:
        units = "blocks of time"
    elif oof.order is not None:
        units = "stretches of neighbouring rows"
    sampling = f"the sampling variance over test {units}"
    if len(oof.repeats) == 1:
        return f"{sampling}, enlarged to allow for other training rows"
    if by_rows:
        return f"{sampling}, enlarged to allow for their use in training and for the spread between fits"
    return (
        "the larger of the variance over fits, corrected for overlapping training sets "
        f"(Nadeau and Bengio, 2003), and {sampling}"
    )


def _shape(metric: Metric, by_rows: bool) -> str:
    if metric.scale == "proportion":
        kind = "Wilson" if by_rows else "Clopper-Pearson"
        return f"{kind} intervals at the effective sample size (after Korn and Graubard, 1998)"
    if metric.scale == "plain":
        return "t intervals, skewed near the ends of the range," if by_rows else "t intervals"
    return "gamma intervals (after Fay and Feuer, 1997)"


def outcome_sentences(result: Evaluated) -> list[str]:
    scores = []
    for name, found in result.estimates.items():
        value, interval, baseline = interval_texts(found.estimate, found.low, found.high, found.baseline)
        against = "" if np.isnan(found.baseline) else f"; baseline {baseline}"
        interval = "no interval" if np.isnan(found.low) else interval
        scores.append(f"{spoken(name)} {value} ({interval}{against})")
    metadata, codes = result.metadata, dict.fromkeys(finding.code for finding in result.findings)
    software = f"foldwise {metadata.versions['foldwise']}"
    if isinstance(metadata, RunMetadata):
        software += f" with {_ENGINES[metadata.model_info.engine].format_map(metadata.versions)}"
    return [
        f"The estimates were {', '.join(scores)}, where the baseline is a constant prediction.",
        *dict.fromkeys(note for found in result.estimates.values() for note in found.notes),
        *([f"Automatic checks reported: {', '.join(codes)}."] if codes else []),
        f"The analysis used {software}.",
    ]
