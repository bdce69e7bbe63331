"""X reaches a training function in its own container, and test rows come without their labels."""

from collections import namedtuple
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import foldwise as fw

RNG = np.random.default_rng(0)
Y = RNG.permutation(60) % 2
NUMBERS = RNG.normal(size=(60, 3))
TEXTS = [f"text number {row}" for row in RNG.permutation(60)]
Sample = namedtuple("Sample", "label text")


@dataclass(frozen=True)
class Graph:
    edges: frozenset
    y: int = 0


class Lazy:
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, row):
        return self.items[row]


def spy(X, y=None, **options):
    """The result, the first fit's X and y, and what it was asked about."""
    seen = []

    def train(X, y):
        seen.extend([X, y])
        return lambda rows: (
            seen.append(rows)
            or np.full(
                (len(getattr(rows, "dataset", rows)) if not sparse.issparse(rows) else rows.shape[0], 2), 0.5
            )
        )

    return fw.cross_validate(fw.Custom(train), X, y, **{"cv": 3, "n_jobs": 1} | options), *seen[:3]


@pytest.mark.parametrize(
    "X",
    [
        TEXTS,
        tuple(TEXTS),
        np.array(TEXTS),
        [Path(text) for text in TEXTS],
        [RNG.normal(size=(row % 7 + 1, 2)) for row in range(60)],
        [list(range(row + 1)) for row in RNG.permutation(60)],
        [Graph(frozenset({row, -row})) for row in range(60)],
        NUMBERS.tolist(),
        NUMBERS[:, 0],
        NUMBERS.astype(object),
        np.arange(60),
    ],
    ids=lambda X: f"{type(X).__name__} of {type(X[0]).__name__}",
)
def test_any_sequence_stays_what_it_is(X):
    result, train, y, test = spy(X, Y)
    for given, rows in zip((train, test), result.folds[0], strict=True):
        assert type(given) is type(X) and len(given) == len(rows)
        assert all(np.array_equal(each, X[row]) for each, row in zip(given, rows, strict=True))
    np.testing.assert_array_equal(y, Y[result.folds[0][0]])
    assert result.predict_proba(X[:4]).shape == (4, 2)


def test_a_frame_keeps_its_index_and_loses_its_target_and_its_copies():
    frame = pd.DataFrame(NUMBERS, RNG.permutation(60) + 100, list("abc"))
    frame = frame.assign(
        label=Y, again=np.array(["no", "yes"])[Y], image_id=[f"{text}.png" for text in TEXTS]
    )
    frame["wave"] = [RNG.normal(size=row + 1) for row in range(60)]
    result, train, y, test = spy(frame, "label")
    kept, (rows, test_rows) = ["a", "b", "c", "image_id", "wave"], result.folds[0]
    pd.testing.assert_frame_equal(train[kept], frame[kept].iloc[rows])
    pd.testing.assert_series_equal(y, frame.label.iloc[rows])
    for given in test, result.transform(frame.iloc[test_rows], 0):
        pd.testing.assert_frame_equal(given[kept], frame[kept].iloc[test_rows])
        assert "label" not in given and given.again.nunique() == 1
    assert "target-leak" in [finding.code for finding in result.findings]


def test_other_containers_and_their_target_columns():
    import polars
    import torch

    leaky = np.column_stack([NUMBERS, Y])
    for X in leaky, sparse.csc_array(leaky), torch.tensor(leaky), polars.DataFrame(leaky):
        result, _, y, test = spy(X, torch.tensor(np.eye(2)[Y]))
        assert type(test) is type(X) and torch.equal(y, torch.tensor(np.eye(2)[Y[result.folds[0][0]]]))
        test = (
            test.toarray()
            if sparse.issparse(test)
            else test.numpy()
            if torch.is_tensor(test)
            else np.array(test)
        )
        np.testing.assert_array_equal(test[:, :3], NUMBERS[result.folds[0][1]])
        assert np.ptp(test[:, 3]) == 0
    np.testing.assert_array_equal(leaky[:, 3], Y)


def test_several_inputs_of_any_kind_are_each_sliced():
    def train(X, y, rows):
        assert X["text"] == [TEXTS[row] for row in rows] and np.array_equal(X["numbers"], NUMBERS[rows])
        return lambda X: X["numbers"][:, 0] ** 3

    X = {"text": TEXTS, "numbers": NUMBERS}
    result = fw.cross_validate(fw.Custom(train), X, NUMBERS[:, 0] ** 3, cv=3, n_jobs=1)
    np.testing.assert_allclose(result.predict(X), NUMBERS[:, 0] ** 3)
    with pytest.raises(fw.InputError, match="input 'hint' of X holds the targets"):
        spy({"text": TEXTS, "hint": ["ab"[label] for label in Y]}, Y)


@pytest.mark.parametrize("container", [list, Lazy])
@pytest.mark.parametrize(
    ("make", "label_of", "given"),
    [
        (lambda row: (TEXTS[row], Y[row]), lambda item: item[1], None),
        (lambda row: (TEXTS[row], Y[row], row), lambda item: item[1], None),
        (lambda row: Sample("ab"[Y[row]], TEXTS[row]), lambda item: item.label, None),
        (lambda row: {"text": TEXTS[row], "labels": Y[row]}, lambda item: item["labels"], None),
        (lambda row: {"text": TEXTS[row], "spam": Y[row]}, lambda item: item["spam"], "spam"),
        (lambda row: [NUMBERS[row], {"kind": 7 - Y[row]}], lambda item: item[1]["kind"], Y),
        (lambda row: Graph(frozenset({row}), Y[row]), lambda item: item.y, None),
    ],
    ids=["pair", "with index", "named tuple", "dict", "named key", "nested and recoded", "attribute"],
)
def test_items_keep_their_labels_in_training_only(container, make, label_of, given):
    X = container([make(row) for row in range(60)])
    result, train, _, test = spy(X, given)
    assert [label_of(item) for item in train] == [label_of(make(row)) for row in result.folds[0][0]]
    for rows in test, result.transform(X, 0):
        assert len({label_of(item) for item in rows}) == 1 and type(rows[0]) is type(make(0))
    assert [label_of(item) for item in X] == [label_of(make(row)) for row in range(60)]
    assert list(pd.factorize(result.predictions.y_true)[0]) == list(pd.factorize(Y)[0])


def test_a_dataset_and_a_loader_stay_lazy_and_lose_their_test_labels():
    import torch
    from torch.utils.data import DataLoader, Dataset, TensorDataset

    class Ragged(Lazy, Dataset):
        pass

    X = Ragged([(torch.arange(row + 1.0), int(Y[row])) for row in range(60)])
    result, train, _, test = spy(X)
    assert isinstance(train, Dataset) and [label for _, label in test] == [0] * 20
    assert [len(x) - 1 for x, _ in test] == list(result.folds[0][1])

    _, train, _, test = spy(DataLoader(X, 7, shuffle=True, collate_fn=list, drop_last=True))
    assert [len(batch) for batch in train] == [7] * 5
    assert [(len(x) - 1, label) for batch in test for x, label in batch] == [
        (row, 0) for row in result.folds[0][1]
    ]

    _, train, y, test = spy(TensorDataset(torch.tensor(NUMBERS), torch.tensor(Y)))
    assert train.tensors[1].tolist() == list(y) and not test.tensors[1].any()

    class Noisy(Ragged):
        def __getitem__(self, row):
            return torch.rand(2), Y[row]

    with pytest.raises(fw.InputError, match="test rows would be augmented"):
        spy(Noisy(Y))
    with pytest.raises(fw.InputError, match="last part of each sample is not y"):
        spy(X, RNG.permutation(Y))


def test_a_structured_array_loses_its_test_labels():
    X = np.array(list(zip(NUMBERS[:, 0], Y, strict=True)), [("x", float), ("kind", int)])
    result, train, y, test = spy(X, "kind")
    assert np.array_equal(train["kind"], y) and not test["kind"].any()
    np.testing.assert_array_equal(test["x"], NUMBERS[result.folds[0][1], 0])


def test_a_target_that_cannot_be_hidden_is_refused():
    for part in (
        [Graph(frozenset({row}), label) for row, label in enumerate(Y)],
        pd.DataFrame({"text": TEXTS, "kind": Y}),
        np.column_stack([NUMBERS, Y]),
    ):
        with pytest.raises(fw.InputError, match=r"input 'more'.* would be given the answers"):
            spy({"text": TEXTS, "more": part}, Y)
    with pytest.raises(fw.InputError, match="Value 3 of each item of X is the target"):
        spy(np.column_stack([NUMBERS, Y]).tolist(), Y)


@pytest.mark.parametrize(
    "make",
    [
        list,
        pd.Series,
        lambda texts: pd.DataFrame({"text": texts}),
        lambda texts: [Path(text) for text in texts],
        lambda texts: [{"idx": row, "text": text} for row, text in enumerate(texts)],
        lambda texts: [np.frombuffer(text.encode(), np.uint8) for text in texts],
    ],
    ids=["texts", "series", "frame", "paths", "records", "ragged"],
)
def test_equal_items_are_copies_and_stay_in_one_fold(make):
    rows = RNG.permutation(np.r_[:60, :30])
    result = spy(make([TEXTS[row] for row in rows]), Y[rows])[0]
    assert result.predictions.groupby(rows).fold.nunique().max() == 1


def test_a_run_folder_knows_the_items(tmp_path, no_drawing):
    spy(Lazy(TEXTS), Y, out=tmp_path)
    assert len(spy(Lazy(list(TEXTS)), Y, out=tmp_path)) == 1, "nothing should have been trained"
    assert fw.load(tmp_path, trust=True).predict(["a new text"]).shape == (1,)
    with pytest.raises(fw.InputError, match="differs in: features"):
        spy(Lazy(["another", *TEXTS[1:]]), Y, out=tmp_path)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (iter(TEXTS), Y, "Make it a list"),
        (TEXTS, None, "y is missing"),
        (TEXTS[1:], Y, "59 rows"),
        ([], [], "no rows"),
    ],
)
def test_rows_that_cannot_be_split_are_refused(X, y, message):
    with pytest.raises(fw.InputError, match=message):
        spy(X, y)


def test_outside_items_are_scored_without_their_labels():
    def train(X, y):
        return lambda rows: [
            [0.9, 0.1] if item["label"] or int(item["text"][-1]) % 2 else [0.2, 0.8] for item in rows
        ]

    X = [{"text": text, "label": int(label)} for text, label in zip(TEXTS, Y, strict=True)]
    outside = fw.cross_validate(fw.Custom(train), X[:40], cv=2, n_jobs=1).evaluate(X[30:])
    assert list(outside.predictions.y_true) == list(Y[30:])
    assert list(outside.predictions.y_pred) == [1 - int(text[-1]) % 2 for text in TEXTS[30:]]
    assert "training-rows" in [finding.code for finding in outside.findings]
