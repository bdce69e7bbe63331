"""A LightningModule under a real Trainer."""

import copy
import os

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import callbacks, loggers
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, TensorDataset

import foldwise as fw

TRAIN, TEST = np.arange(120), np.arange(120, 150)
BARE = {"logger": False, "enable_checkpointing": False}


class Steps:
    def __init__(self, rate=0.05, width=3):
        super().__init__()
        self.layer, self.rate = nn.Linear(5, width), rate

    def forward(self, x):
        return self.layer(x)

    def training_step(self, batch, index):
        return functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.rate)


class Plain(Steps, lightning.LightningModule):
    pass


class Validated(Plain):
    def training_step(self, batch, index):
        self.log("train_acc", float(index), on_step=True, on_epoch=False)
        return super().training_step(batch, index)

    def validation_step(self, batch, index):
        self.log("val/loss", functional.cross_entropy(self(batch[0]), batch[1]))


def run(model, X, y=None, **options):
    defaults = {"cv": [(TRAIN, TEST)], "n_jobs": 1, "epochs": 2, "batch_size": 40}
    return fw.cross_validate(model, X, y, **defaults | options)


def probabilities(result):
    return result.predictions.filter(like="proba_").to_numpy()


@pytest.mark.parametrize("package", ["lightning", "pytorch_lightning"])
def test_it_trains_as_a_trainer_does_and_leaves_nothing(package, blobs, tmp_path, monkeypatch):
    (X, y), library = blobs, __import__(package)
    module = type("Module", (Steps, library.LightningModule), {})()
    by_hand, options = copy.deepcopy(module), {"accumulate_grad_batches": 2, "gradient_clip_val": 0.01}
    monkeypatch.chdir(tmp_path)
    result = run(fw.Lightning(module, options), X, y, shuffle=False)
    assert torch.equal(module.layer.weight, by_hand.layer.weight) and not list(tmp_path.iterdir())
    loader = DataLoader(TensorDataset(torch.tensor(X[TRAIN]), torch.tensor(y[TRAIN])), 40)
    library.Trainer(max_epochs=2, enable_progress_bar=False, **options, **BARE).fit(by_hand, loader)
    assert torch.equal(result.fold_model(0).layer.weight, by_hand.layer.weight)
    expected = by_hand(torch.tensor(X[TEST])).softmax(1).detach()
    np.testing.assert_allclose(probabilities(result), expected, atol=1e-6)
    with pytest.raises(fw.InputError, match="already trained the module"):
        run(by_hand, X, y)


def test_patience_stops_on_the_inner_split_and_goes_back(blobs):
    X, y = blobs
    relabelled, model = np.r_[y[TRAIN], np.zeros(30, int)], fw.Lightning(lambda: Validated(0.7), BARE)
    honest, tampered = (run(model, X, each, epochs=50, patience=2) for each in (y, relabelled))
    np.testing.assert_array_equal(probabilities(honest), probabilities(tampered))
    history = honest.history
    assert len(history) == history.stop_loss.idxmin() + 3 < 50
    assert (history.accuracy == 1).all(), "the mean of the steps 0, 1 and 2"
    stop = honest.run.metadata.plan.fit(0, 0.15).stop
    loss = functional.cross_entropy(honest.fold_model(0)(torch.tensor(X[stop])), torch.tensor(y[stop]))
    assert loss.item() == pytest.approx(history.stop_loss.min(), rel=1e-5)


def test_each_fit_has_its_own_callbacks_files_and_seed(blobs, tmp_path, no_drawing, monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "1")
    stopping = callbacks.EarlyStopping("val/loss", min_delta=9, patience=1)
    options = {
        "callbacks": [stopping, callbacks.ModelCheckpoint(tmp_path / "kept")],
        "logger": loggers.CSVLogger(tmp_path / "logs"),
        "max_epochs": 9,
    }
    result = run(fw.Lightning(Validated, options), *blobs, cv=2, epochs=None)
    assert list(result.history.epoch) == [1, 2, 1, 2] and stopping.wait_count == 0
    assert len(list(tmp_path.glob("kept/repeat-0-fold-?/*.ckpt"))) == 2
    assert len(list(tmp_path.glob("logs/repeat-0-fold-?/*/*/metrics.csv"))) == 2
    assert os.environ["PL_GLOBAL_SEED"] == "1"

    stored = run(Validated, *blobs, out=tmp_path / "run")
    files = {path.suffix for path in (tmp_path / "run/files/repeat-0-fold-0").rglob("*")}
    assert {".ckpt", ".csv"} <= files
    np.testing.assert_allclose(
        fw.load(tmp_path / "run", trust=True).predict_proba(blobs[0][TEST]), probabilities(stored)
    )


def test_a_datasets_items_make_the_batches_without_the_test_labels(blobs):
    X, y = blobs

    class Records(Dataset):
        def __len__(self):
            return 150

        def __getitem__(self, row):
            return {"steps": torch.tensor(X[row]).repeat(row % 3 + 1, 1), "labels": y[row]}

    def collate(items):
        steps = torch.stack([item["steps"][0] for item in items])
        return {"x": steps, "labels": torch.tensor([item["labels"] for item in items])}

    class ByName(Plain):
        def training_step(self, batch, index):
            return super().training_step((batch["x"], batch["labels"]), index)

        def predict_step(self, batch):
            assert not batch["labels"].any()
            return self(batch["x"]).softmax(1)

    result = run(fw.Lightning(ByName, BARE), DataLoader(Records(), 40, collate_fn=collate), batch_size=None)
    np.testing.assert_allclose(
        probabilities(result), probabilities(run(fw.Lightning(Plain, BARE), X, y)), atol=1e-6
    )


def test_one_output_gets_targets_that_do_not_broadcast(blobs):
    class Column(Plain):
        def training_step(self, batch, index):
            return functional.mse_loss(self(batch[0]), batch[1])

    class Sigmoid(Plain):
        def forward(self, x):
            return self.layer(x).sigmoid().squeeze()

        def training_step(self, batch, index):
            return functional.binary_cross_entropy(self(batch[0]), batch[1])

    X, y = blobs
    assert run(lambda: Column(0.2, 1), X, X[:, 0] - X[:, 3], epochs=10).summary.estimate["r2"] > 0.9
    result = run(lambda: Sigmoid(0.2, 1), X, y == 0, epochs=3, batch_size=29)
    np.testing.assert_allclose(
        result.predictions.proba_True, result.fold_model(0)(torch.tensor(X[TEST])).detach(), atol=1e-6
    )


def test_the_modules_own_loaders_are_not_used_and_batch_norm_gets_no_lone_row(blobs):
    class WithData(Validated):
        def __init__(self):
            super().__init__()
            self.layer = nn.Sequential(nn.BatchNorm1d(5), self.layer)

        def train_dataloader(self):
            raise AssertionError

        val_dataloader = train_dataloader

    result = run(fw.Lightning(WithData, BARE | {"limit_val_batches": 0}), *blobs, batch_size=17, epochs=1)
    assert result.fold_model(0).layer[0].num_batches_tracked == 7


def test_layers_that_setup_makes_are_trained_and_kept(blobs):
    class Late(Plain):
        def __init__(self):
            super().__init__(0.2)
            del self.layer

        def setup(self, stage):
            self.layer = nn.Linear(5, 3)

    assert run(fw.Lightning(Late, BARE), *blobs, epochs=3).summary.estimate["accuracy"] > 0.8


def test_search_fills_the_classs_arguments(blobs):
    options = {"cv": 2, "n_jobs": 1, "epochs": 2, "nested": False, "refit": False}
    found = fw.search(fw.Lightning(Plain, BARE), {"rate": [1e-9, 0.2]}, *blobs, **options)
    assert found.best_params == {"rate": 0.2}


def test_weights_that_know_the_targets_are_refused():
    rng = np.random.default_rng(0)
    X, module = rng.normal(size=(150, 30)).astype("float32"), Plain()
    module.layer = nn.Linear(30, 3)
    y = pd.Series(module(torch.tensor(X)).argmax(1))
    with pytest.raises(fw.InputError, match="already trained"):
        run(module, X, y)
    assert run(module, X, y, pretrained=True, epochs=1).engine == "lightning"


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Plain, {"epochs": None}, "needs epochs"),
        (Plain, {"patience": 2}, "needs a validation_step"),
        (Plain, {"class_weight": "balanced"}, "Weight it in training_step"),
        (Plain, {"device": "cuda:99"}, "cannot use device"),
        (Plain, {"engine": "compiled"}, "its own code"),
        (lambda: Plain(width=4), {}, "has 4 outputs"),
        (fw.Lightning(Plain, {"max_epochs": 5}), {}, "disagree"),
        (fw.Lightning(Plain, {"max_epoch": 5}), {}, "no argument 'max_epoch'"),
        (fw.Lightning(Plain, {"devices": 2}), {}, "one device"),
        (fw.Lightning(Plain, {"logger": loggers.logger.DummyLogger()}), {}, "on_epoch"),
        (fw.Lightning(nn.Linear(5, 3)), {}, "needs a LightningModule"),
    ],
)
def test_what_cannot_be_honoured_is_refused(model, options, message, blobs):
    with pytest.raises(fw.InputError, match=message):
        run(model, *blobs, **options)
