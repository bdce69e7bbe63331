"""The lines of a table of predictions: which row, repeat and fold each is for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.features import as_array, as_frame, factorize
from foldwise.data.raw import RawData, tidy_labels
from foldwise.errors import InputError
from foldwise.execution.run import Metadata
from foldwise.splits.labelled import ONLY_TRAINS, Labels

_TRAINING_WORDS = "-1", "-1.0", "train", "training"


@dataclass(frozen=True, eq=False)
class Lines:
    """No two lines are for the same row and repeat."""

    rows: Labels
    repeats: Labels
    folds: Labels | None

    @classmethod
    def of(cls, count: int, row: Any, repeat: Any, fold: Any) -> "Lines":
        """Check the arguments, each of which is None or has a value for each of `count` lines."""
        repeats = Labels(np.zeros(count, np.int64), np.zeros(1, int))
        repeats = repeats if repeat is None else _labels("repeat", repeat, count)
        if row is None and len(repeats.names) > 1:
            raise InputError("With several repeats, row (--row) must say which row each prediction is for.")
        rows = Labels(np.arange(count), np.arange(count)) if row is None else _labels("row", row, count)
        lines = cls(rows, repeats, None if fold is None else _folds(_labels("fold", fold, count)))
        if (is_again := lines._keys.duplicated()).any():
            line = is_again.argmax()
            where = "" if repeat is None else f" in repeat {repeats.names[repeats.codes[line]]}"
            remedy = "Remove the extra predictions" + (
                ", or give each one's repeat." if repeat is None else "."
            )
            raise InputError(f"Row {rows.names[rows.codes[line]]} is tested twice{where}. {remedy}")
        return lines

    @property
    def _keys(self) -> pd.Index:
        return pd.Index(self.repeats.codes * len(self.rows.names) + self.rows.codes)

    def by_row(self, raw: RawData) -> RawData:
        """The data with one line for each row, in the order of `rows.names`. A row's lines must agree."""
        count, codes = len(self.rows.codes), self.rows.codes
        first = np.unique(codes, return_index=True)[1]

        def once(argument: str, values: Any) -> Any:
            if values is None:
                return None
            column = values if isinstance(values, pd.Categorical) else _column(argument, values, count)
            same = factorize(np.asarray(column))[0] if len(first) < count else codes
            if (differs := same != same[first[codes]]).any():
                line = differs.argmax()
                raise InputError(
                    f"Row {self.rows.names[codes[line]]} has {argument} {column[first[codes[line]]]} in one "
                    f"repeat and {column[line]} in another. row must name the same row in every repeat."
                )
            return column[first]

        return replace(
            raw,
            targets={name: once("the target", column) for name, column in raw.targets.items()},
            groups=once("groups", raw.groups),
            time=once("time", raw.time),
            weights=once("sample_weight", raw.weights),
        )

    def of_fits(self, metadata: Metadata) -> list[np.ndarray]:
        """For each fit, the lines of its test rows. `metadata.positions` are among `rows.names`."""
        plan, keys = metadata.plan, self._keys
        repeats = np.unique(self.repeats.codes)
        if len(repeats) != (wanted := plan.splits[-1].repeat + 1):
            raise InputError(
                f"The folds have {wanted} repeats, but the predictions {len(repeats)}. Give every fit's "
                "predictions, as a list or with row (--row) and repeat (--repeat)."
            )
        codes, found = pd.Index(self.rows.names).get_indexer(metadata.positions), []
        for fit, split in enumerate(plan.splits):
            lines = keys.get_indexer(repeats[split.repeat] * len(self.rows.names) + codes[split.test])
            if (is_missing := (lines < 0) | (codes[split.test] < 0)).any():
                raise no_prediction(metadata, fit, is_missing)
            found.append(lines)
        return found

    def refuse_other_folds(self, of_fits: Sequence[np.ndarray], metadata: Metadata) -> None:
        """Refuse labels which show that the predictions were made on other folds than the plan's."""
        if self.folds is None:
            return
        seen = set()
        for split, lines in zip(metadata.plan.splits, of_fits, strict=True):
            codes = np.unique(self.folds.codes[lines])
            if len(codes) > 1 or (split.repeat, codes[0]) in seen or codes[0] == ONLY_TRAINS:
                raise InputError(
                    f"fold does not match the test rows of repeat {split.repeat}, fold {split.fold} of the "
                    "given folds, so the predictions come from other splits."
                )
            seen.add((split.repeat, codes[0]))


def no_prediction(metadata: Metadata, fit: int, is_missing: np.ndarray) -> InputError:
    """The error for those of a fit's test rows."""
    split = metadata.plan.splits[fit]
    row = metadata.positions[split.test[is_missing.argmax()]]
    where = "" if len(metadata.plan) == 1 else f" of repeat {split.repeat}, fold {split.fold}"
    return InputError(
        f"{is_missing.sum():,} of the {len(split.test):,} test rows{where} have no prediction, such as row "
        f"{row}. Leaving them out would bias the score: predict them too. Rows that only train have fold -1."
    )


def joined(parts: Sequence[Any], tests: Sequence[np.ndarray]) -> Any:
    """Each fit's predictions for its test rows, end to end."""
    for fit, (part, test) in enumerate(zip(parts, tests, strict=True)):
        if len(part) != len(test):
            raise InputError(f"Fit {fit} has {len(test):,} test rows, but {len(part):,} predictions.")
    if all((as_frame(part) is not None) for part in parts):
        return pd.concat(map(as_frame, parts))
    arrays = [as_array(part) for part in parts]
    if len({array.shape[1:] for array in arrays}) > 1:
        raise InputError(
            "The fits' predictions differ in their number of columns. A fit that never saw a class must "
            "give it a probability of 0."
        )
    return np.concatenate(arrays)


def refuse_other_order(arguments: Mapping[str, Any]) -> None:
    """Refuse pandas objects whose index shows that matching them by position may pair the wrong rows."""
    indexed = {
        name: each.index for name, each in arguments.items() if isinstance(each, pd.Series | pd.DataFrame)
    }
    for name, index in indexed.items():
        first, own = next(iter(indexed.items()))
        if len(index) == len(own) and not index.equals(own) and set(index) == set(own):
            raise InputError(
                f"The index of {name} has the labels of {first}'s in another order. To match the rows by "
                f"index, pass {name}.loc[{first}.index]; by position, {name}.set_axis({first}.index)."
            )


def _column(argument: str, values: Any, count: int) -> Any:
    if getattr(getattr(values, "dtype", None), "ordered", False):
        values = pd.Categorical(values)
    else:
        values = as_array(values)
    values = values[:, 0] if values.shape == (count, 1) else values
    if values.shape != (count,):
        raise InputError(
            f"{argument} needs one value for each of the {count:,} targets, but has shape {values.shape}."
        )
    return values


def _labels(argument: str, values: Any, count: int) -> Labels:
    codes, names = factorize(tidy_labels(np.asarray(_column(argument, values, count))), sort=True)
    if (codes < 0).any():
        hint = "; -1 marks a row that only trains" if argument == "fold" else ""
        raise InputError(f"{argument} has no value in line {codes.argmin()}. Fill it in{hint}.")
    names = pd.Series(names).infer_objects().to_numpy()
    is_whole = names.dtype.kind == "f" and (names == names.round()).all()
    return Labels(codes, names.astype(np.int64) if is_whole else names)


def _folds(labels: Labels) -> Labels:
    words = [str(name).strip().lower() for name in labels.names]
    if len(set(words)) < len(words):
        raise InputError(f"fold spells one fold in two ways: {', '.join(map(repr, labels.names[:8]))}.")
    return Labels(
        np.where(np.isin(words, _TRAINING_WORDS)[labels.codes], ONLY_TRAINS, labels.codes), labels.names
    )
