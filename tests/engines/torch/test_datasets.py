"""Datasets and loaders: their labels become y, and never an input."""

from collections import namedtuple

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils import data

import foldwise as fw
from foldwise.data.torch_datasets import read_samples

X = np.random.default_rng(0).normal(size=(60, 5)).astype("float32")
Y = np.random.default_rng(1).permutation(np.arange(60) % 3)
Named = namedtuple("Named", "label x")


class Items(data.Dataset):
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return self.item(torch.tensor(X[row]), int(Y[row]), row)


class Strict(nn.Linear):
    def forward(self, x, *others, **named):
        assert not others and not named
        return super().forward(x)


ITEMS = {
    "labels": (lambda x, y, row: {"x": x, "labels": y}, None),
    "labels and y": (lambda x, y, row: {"x": x, "labels": y}, Y),
    "target": (lambda x, y, row: {"Target": y, "x": x}, None),
    "one-hot copy": (lambda x, y, row: {"x": x, "hot": np.eye(3)[y], "label": y}, None),
    "dict in a tuple": (lambda x, y, row: ({"x": x, "labels": y}, y), None),
    "twice": (lambda x, y, row: (x, torch.tensor([y + 1.0]), y), None),
    "before an index": (lambda x, y, row: (x, y, row), None),
    "y first": (lambda x, y, row: (y, x), Y),
    "y under any key": (lambda x, y, row: {"x": x, "kind": "abc"[y]}, Y),
    "named tuple": (lambda x, y, row: Named(y, x), None),
}


@pytest.mark.parametrize("form", ITEMS)
def test_labels_stay_out_of_forward(loop, form):
    (item, y), module = ITEMS[form], Strict(5, 3)
    result, plain = loop.run(module, Items(item), y), loop.run(module, X, Y)
    assert result.predictions.equals(plain.predictions)
    if not form.startswith("y "):  # Only y shows which of their parts is the label.
        np.testing.assert_array_equal(result.predict_proba(Items(item)), plain.predict_proba(X))


def test_a_last_part_that_may_be_an_input_is_not_dropped(loop):
    with pytest.raises(fw.InputError, match="a label or an input"):
        loop.run(nn.Linear(5, 3), Items(lambda x, y, row: (x, x**2)), Y)


@pytest.mark.parametrize(
    "item",
    [
        lambda x, y, row: (x, y, 0.5 + row / 60),
        lambda x, y, row: (x, y, (1.0, 2.0, 0.5)[y]),
        lambda x, y, row: (x, "abc"[y], 1 + row % 2),
        lambda x, y, row: (x, np.eye(3)[y], 1.0),
        lambda x, y, row: (x, x.sum(), 0.5 + row / 60, row),
    ],
)
def test_a_last_part_that_may_be_a_weight_is_not_taken_as_y(loop, item):
    with pytest.raises(fw.InputError, match=r"a label and a weight.*sample_weight"):
        loop.run(nn.Linear(5, 3), Items(item), None)


@pytest.mark.parametrize(
    ("item", "options"),
    [
        (lambda x, y, row: (x, 1 + row % 4, y), {}),
        (lambda x, y, row: (x, x > 0, y + 0.5), {}),
        (lambda x, y, row: ((x, 1 + row % 4), y + 0.5), {}),
        (lambda x, y, row: namedtuple("Sample", "x age target")(x, 1 + row % 4, y + 0.5), {}),
        (lambda x, y, row: (x, 1 + row % 4, y + 0.5), {"y": Y + 0.5}),
        (lambda x, y, row: (x, 1 + row % 4, y + 0.5), {"shape": [(5,), ()]}),
    ],
)
def test_a_second_input_before_a_clear_label_is_kept(item, options):
    inputs, labels = read_samples(Items(item), **options)
    assert len(inputs) == 2
    np.testing.assert_array_equal(labels.astype(int), Y)


def test_later_samples_are_not_cut_to_the_type_of_the_first(loop):
    words = Items(lambda x, y, row: (x, "a" * (1 + row % 3)))
    assert list(loop.run(nn.Linear(5, 3), words, None).labels) == ["a", "aa", "aaa"]


def test_a_plain_loader_gives_its_rows(loop):
    loader = data.DataLoader(Items(lambda x, y, row: (x, y)), 8, shuffle=True)
    module = nn.Linear(5, 3)
    assert loop.run(module, loader, None).predictions.equals(loop.run(module, X, Y).predictions)


@pytest.mark.parametrize(
    "option",
    [
        {"sampler": data.SubsetRandomSampler(range(30))},
        {"sampler": data.WeightedRandomSampler(1.0 + Y, 60)},
        {"batch_sampler": [[0, 1]]},
        {"collate_fn": list},
        {"drop_last": True},
    ],
)
def test_what_a_loader_would_lose_is_named(loop, option):
    loader = data.DataLoader(Items(lambda x, y, row: (x, y)), **option)
    with pytest.raises(fw.InputError, match=f"DataLoader's {next(iter(option))}"):
        loop.run(nn.Linear(5, 3), loader, None)


def test_a_keras_dataset_is_named(loop):
    import keras

    with pytest.raises(fw.InputError, match="Keras PyDataset"):
        loop.run(nn.Linear(5, 3), keras.utils.PyDataset(), None)


def test_a_lone_named_input_suits_any_module(loop):
    module, items = nn.Linear(5, 3), Items(lambda x, y, row: {"image": x, "label": y})
    for engine in "framework", "compiled":
        plain = loop.run(module, X, Y, engine=engine)
        assert loop.run(module, items, None, engine=engine).predictions.equals(plain.predictions)
