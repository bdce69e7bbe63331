"""The few lines that tell what was read, and how it is split and trained."""

from foldwise.checks.finding import listed
from foldwise.data.dataset import Dataset
from foldwise.data.features import sample_shape
from foldwise.data.preprocessing.preparation import Preparation
from foldwise.engines.protocol import ModelInfo
from foldwise.splits import Plan


def write_account(
    dataset: Dataset, plan: Plan, preparation: Preparation, model_info: ModelInfo, obstacle: str | None
) -> tuple[tuple[str, str], ...]:
    lines = [
        ("Data", " ".join([f"{len(dataset):,} rows; {_features(dataset, preparation)}.", *dataset.notes]))
    ]
    if unused := [found for found in dataset.unusable if preparation.reader.hides(found.column)]:
        kinds = dict.fromkeys(found.kind for found in unused)
        by_kind = (f"{listed(f.column for f in unused if f.kind == kind)} ({kind})" for kind in kinds)
        lines.append(("Left out", "; ".join(by_kind)))
    fits = f"{len(plan):,} fit{'s' * (len(plan) > 1)}"
    shared = "; every fit starts from the same weights" if model_info.shared_weights else ""
    is_own = model_info.engine in ("custom", "lightning")
    return (
        *lines,
        ("Target", f"{dataset.target.name}: {dataset.target.describe()}"),
        ("Splits", f"{plan.description}, {fits}, seed {plan.seed}"),
        ("Model", model_info.model + shared),
        *([("Training", model_info.training)] if model_info.training else []),
        (
            "Engine",
            "; ".join(
                [
                    model_info.engine
                    + (f", not compiled because {obstacle}" if obstacle and not is_own else ""),
                    *model_info.notes,
                ]
            ),
        ),
    )


def _features(dataset: Dataset, preparation: Preparation) -> str:
    schema = dataset.schema
    if (image_loader := dataset.image_loader) and image_loader.backbone:
        what = f"images as {dataset.matrix.shape[1]:,} features from {image_loader.backbone.name}"
    elif image_loader and image_loader.size:
        height, width = image_loader.size
        what = f"{'grey' if image_loader.channels == 1 else 'colour'} images at {height}×{width}"
    elif dataset.items is not None and dataset.items.digest:
        what = f"the items of a {type(dataset.items.source).__name__}"
    elif dataset.items is not None and dataset.items.several:
        what = f"{len(dataset.items.source)} inputs"
    elif schema is not None and preparation.reader.encoded:
        kinds = {"number": schema.numbers, "date": schema.dates, "category": schema.categories}
        counts = [f"{len(columns):,} {kind}" for kind, columns in kinds.items() if columns]
        gaps = sum(column.has_gaps for column in schema.numbers + schema.dates)
        what = f"{listed(counts)} column{'s' * (len(schema.columns) > 1)}" + (
            f" ({gaps:,} with gaps)" if gaps else ""
        )
    elif isinstance(shape := sample_shape(dataset.features), tuple) and len(shape) == 1:
        what = f"{shape[0]:,} column{'s' * (shape[0] > 1)}"
    else:
        what = f"inputs of shape {shape}"
    if preparation.transformer is not None:
        how = f"through a {type(preparation.transformer).__name__} fitted in each fit"
    else:
        how = "prepared anew in each fit" if preparation.reader.encoded else "used as given"
    if preparation.resamplers:
        names = listed(type(resampler).__name__ for resampler in preparation.resamplers)
        how += f"; each fit's training rows are resampled by {names}"
    return f"{what}, {how}"
