"""Reading a torch Dataset or DataLoader once into arrays, so that every engine and check can use it."""

import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.features import allocate, as_array
from foldwise.errors import InputError

LABEL_NAMES = ("labels", "label", "label_ids")
TARGET_NAMES = (*LABEL_NAMES, "target", "targets", "y")
_STREAMS = {"DatasetV2": "tf.data Dataset", "PyDataset": "Keras PyDataset"}
_LOADER_OPTIONS = (
    *("batch_size", "collate_fn", "drop_last", "pin_memory", "timeout"),
    *("num_workers", "worker_init_fn", "multiprocessing_context", "prefetch_factor", "persistent_workers"),
)

Parts = dict[Any, np.ndarray]
"""By name or, in a tuple, by position."""


def is_torch_dataset(X: Any) -> bool:
    """Whether X is for `read_samples`, which also refuses other frameworks' datasets by name."""
    torch = sys.modules.get("torch")
    is_torch = torch is not None and isinstance(X, torch.utils.data.Dataset | torch.utils.data.DataLoader)
    return is_torch or _stream_name(X) is not None


def loader_batch_size(X: Any) -> int | None:
    """A DataLoader's batch size, or None for anything else and for torch's default of one row."""
    size = getattr(X, "batch_size", None) if is_torch_dataset(X) else None
    return None if size == 1 else size


def _stream_name(X: Any) -> str | None:
    return next((_STREAMS[base.__name__] for base in type(X).__mro__ if base.__name__ in _STREAMS), None)


def read_samples(X: Any, y: Any = None, shape: Any = None) -> tuple[Any, np.ndarray | None]:
    """The inputs, less every part that holds the labels, and the samples' own labels if they have any.

    Args:
        y: The targets, if they were given apart from the samples.
        shape: For new rows, the shape of a row of the run, which shows the parts that it took as inputs.
    """
    parts = _read(dataset := _dataset_of(X))
    if y is None and shape is None:
        refuse_weight_at_end(dataset[0], parts)
    if isinstance(shape, dict) and shape.keys() <= parts.keys():
        return {name: parts[name] for name in shape}, None
    given = None if y is None or isinstance(y, str | int) else as_array(y)
    if given is not None and given.shape[:1] != (len(next(iter(parts.values()))),):
        given = None  # Its length is reported later.
    if isinstance(shape, tuple) and [part.shape[1:] for part in parts.values()].count(shape) == 1:
        return next(part for part in parts.values() if part.shape[1:] == shape), None
    labels = _take_labels(parts, given)
    truths = [truth for truth in (given, labels) if truth is not None]
    inputs = {key: part for key, part in parts.items() if not any(is_same(part, t) for t in truths)}
    inputs = inputs or parts  # An autoencoder's input is its target.
    if any(isinstance(key, str) for key in inputs):
        return inputs, labels
    return (list(inputs.values()) if len(inputs) > 1 else next(iter(inputs.values()))), labels


def unwrapped(X: Any) -> tuple[Any, dict[str, Any] | None]:
    """The Dataset behind X and, if X is a DataLoader, the arguments that make another like it."""
    if (dataset := _dataset_of(X, honoured=("collate_fn", "drop_last"))) is X:
        return X, None
    is_shuffled = type(X.sampler) is sys.modules["torch"].utils.data.RandomSampler
    return dataset, {name: getattr(X, name) for name in _LOADER_OPTIONS} | {"shuffle": is_shuffled}


def _dataset_of(X: Any, honoured: tuple[str, ...] = ()) -> Any:
    """The Dataset behind X, unless it cannot be split by row or a loader's option would be lost."""
    if name := _stream_name(X):
        raise InputError(
            f"A {name} yields batches, so it cannot be split by row. Pass its rows as arrays X and y, "
            "and any random transform as augment=."
        )
    data = sys.modules["torch"].utils.data
    dataset = X.dataset if isinstance(X, data.DataLoader) else X
    if isinstance(dataset, data.IterableDataset) or not hasattr(dataset, "__len__") or len(dataset) == 0:
        raise InputError(
            "The Dataset must have a length above zero and be indexable, so that it can be split."
        )
    if dataset is X:
        return X
    is_shuffled = type(X.sampler) is data.RandomSampler and not X.sampler.replacement
    takes_all = (is_shuffled or type(X.sampler) is data.SequentialSampler) and len(X.sampler) == len(dataset)
    for option, is_lost, remedy in (
        ("batch_sampler", X.batch_size is None, "a Dataset of single rows"),
        ("sampler", not takes_all, "its dataset or a Subset of it, and sample_weight to stress some rows"),
        ("collate_fn", X.collate_fn is not data.default_collate, "a Dataset of finished rows of one shape"),
        ("drop_last", X.drop_last, "its dataset, of which every row is used"),
        ("__iter__", type(X).__iter__ is not data.DataLoader.__iter__, "a Dataset of finished rows"),
    ):
        if is_lost and option not in honoured:
            raise InputError(f"The DataLoader's {option} cannot be applied to each fold. Pass {remedy}.")
    return dataset


def _read(dataset: Any) -> Parts:
    refuse_random_transforms(
        dataset,
        lambda sample: [part.tobytes() for part in _parts(sample).values()],
        "Take the random transform out and pass that as augment=, which sees only training rows.",
    )
    arrays = {
        key: allocate((len(dataset), *part.shape), part.dtype) for key, part in _parts(dataset[0]).items()
    }
    for row in range(len(dataset)):
        parts = _parts(dataset[row])
        if parts.keys() != arrays.keys():
            raise InputError(f"Sample {row} has the parts {list(parts)} but sample 0 has {list(arrays)}.")
        for key, part in parts.items():
            if part.shape != arrays[key].shape[1:]:
                raise InputError(
                    f"Sample {row} has shape {part.shape} but sample 0 has {arrays[key].shape[1:]}. "
                    "Pad or resize them to one shape."
                )
            if not np.can_cast(part.dtype, arrays[key].dtype):  # A longer word, or a fraction after a 0.
                arrays[key] = arrays[key].astype(np.result_type(part, arrays[key]))
            arrays[key][row] = part
    return arrays


def _parts(sample: Any) -> Parts:
    """A sample's arrays. The last item of a tuple has the key -1."""
    if isinstance(sample, tuple | list) and len(sample) > 1:
        items = list(sample)
        if name := _target_name(fields := getattr(sample, "_fields", ())):
            items.append(items.pop(fields.index(name)))
        *inputs, last = items
        return _inputs(inputs[0] if len(inputs) == 1 else inputs) | {-1: as_array(last)}
    return _inputs(sample)


def _inputs(sample: Any) -> Parts:
    if isinstance(sample, tuple | list) and any(hasattr(part, "shape") for part in sample):
        sample = dict(enumerate(sample))
    parts = sample if isinstance(sample, Mapping) else {0: sample}
    return {key: as_array(part) for key, part in parts.items()}


def _target_name(keys: Any) -> Any:
    by_name = {str(key).lower(): key for key in keys}
    return next((by_name[name] for name in TARGET_NAMES if name in by_name), None)


def _take_labels(parts: Parts, y: np.ndarray | None) -> np.ndarray | None:
    """Remove the part that by its name or place holds the labels."""
    if -1 in parts and len(parts) > 2 and counts_rows(parts[-1]):
        del parts[-1]
        parts[-1] = parts.pop(list(parts)[-1])
    named = [key for key in parts if str(key).lower() in LABEL_NAMES]
    key = -1 if -1 in parts else _target_name(parts)
    if key is None or len(parts) == 1:
        return None
    labels: Any = parts[key]
    if y is not None and key not in named and not is_same(labels, y):
        is_elsewhere = any(is_same(part, y) for part in parts.values())
        if is_elsewhere and (key != -1 or labels[0].size > 1):
            labels = None  # An input, as in (label, image).
        elif is_elsewhere or not (labels[0].size in (1, y[0].size) or np.isin(labels, (0, 1)).all()):
            where = "last part" if key == -1 else f"part {key!r}"
            raise InputError(
                f"The {where} of each sample is not y, so it is unclear whether it is a label or an input. "
                "End each sample in its label, or return a dict with the label under 'label'."
            )
    for each in {*named, *([] if labels is None else [key])}:
        del parts[each]
    return labels


def refuse_weight_at_end(sample: Any, parts: Parts) -> None:
    """Raise InputError if the samples' last part, which is taken for the label, may be a weight."""
    if _may_end_in_weight(sample, parts):
        raise InputError(
            "It is unclear whether each sample ends in an input and a label, or in a label and a weight. "
            "Pass y as well, or return a dict with the label under 'label'. Weights go in sample_weight, "
            "not in the samples."
        )


def _may_end_in_weight(sample: Any, parts: Parts) -> bool:
    """Whether the samples could be (x, label, weight) as well as (x, another input, label)."""
    if not isinstance(sample, tuple | list) or _target_name(getattr(sample, "_fields", ())):
        return False
    columns = list(parts.values())[: -1 if counts_rows(parts.get(-1, np.empty(0))) else None]
    if len(sample) < 3 or len(columns) < 3:
        return False
    label, weight = columns[-2:]
    if weight[0].size != 1 or weight.dtype.kind not in "iuf" or weight.min() < 0:
        return False
    if weight.dtype.kind != "f" and weight.min() == 0:  # Class codes.
        return False
    is_one_hot = label.ndim == 2 and label.dtype.kind in "biuf" and np.allclose(label.sum(axis=1), 1)
    return label[0].size == 1 or is_one_hot


def counts_rows(part: np.ndarray) -> bool:
    """Whether it numbers the rows, as the index in (image, label, index) does."""
    return part.ndim == 1 and part.dtype.kind in "iu" and np.array_equal(np.sort(part), np.arange(len(part)))


def is_same(part: np.ndarray, y: np.ndarray) -> bool:
    """Whether it holds y, in whatever type, unit or coding of the classes."""
    a, b = (each.reshape(len(y), math.prod(each.shape[1:])) for each in (part, y))
    if a.shape == b.shape and a.dtype.kind in "biuf" and b.dtype.kind in "biuf":
        some = np.linspace(0, len(y) - 1, 256, dtype=int)
        with np.errstate(all="ignore"):
            if abs(np.corrcoef(a[some].ravel(), b[some].ravel())[0, 1]) > 1 - 1e-9:
                return True
    # A first look spares coding every row of a large input.
    return all(
        (codes := _codes(b[:rows])).max() < len(y) / 2 and np.array_equal(_codes(a[:rows]), codes)
        for rows in (64, len(y))
    )


def _codes(rows: np.ndarray) -> np.ndarray:
    """Equal rows get equal numbers, in the order of their first appearance."""
    if rows.shape[1] == 1:
        return pd.factorize(rows[:, 0])[0]
    return pd.factorize(np.array([hash(row.tobytes()) for row in rows]))[0]


def refuse_random_transforms(dataset: Any, content: Callable[[Any], Any], remedy: str) -> None:
    """Raise InputError if the `content` of a sample differs from one reading to the next."""
    with sys.modules["torch"].random.fork_rng(devices=[]):
        for row in np.linspace(0, len(dataset) - 1, 16, dtype=int).tolist():
            if content(dataset[row]) != content(dataset[row]):
                raise InputError(
                    f"The Dataset changes sample {row} at each reading, so test rows would be augmented. "
                    f"{remedy}"
                )
