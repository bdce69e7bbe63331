import datetime
import decimal
import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from execution.builders import keras_model, torch_model
from execution.failures import contents
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from storage.make_format_1 import table
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import foldwise as fw
from foldwise.data.schema import Number
from foldwise.engines.frozen import BodyAndHead
from foldwise.storage.codec import decode
from foldwise.storage.fit_store import FitStore
from foldwise.storage.folder import claim
from foldwise.storage.records import Record, write_record
from foldwise.storage.run_folder import RunFolder

SMALL = {"cv": 3, "epochs": 2}
TABLES = "summary", "scores", "history", "predictions"


@pytest.fixture
def no_unpickling(monkeypatch):
    """For what comes after this is called."""

    def refuse(*_, **__):
        raise AssertionError("Something was unpickled.")

    return lambda: monkeypatch.setattr("foldwise.storage.codec.unpickle", refuse)


def assert_same(loaded, result):
    for name in TABLES:
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(result, name), check_exact=True)
    assert repr(loaded) == repr(result)
    assert loaded.findings == result.findings


def test_a_folder_holds_the_tables_curves_and_report(tmp_path, blobs):
    result = fw.cross_validate(fw.MLP(), *blobs, **SMALL, refit=True, out=tmp_path)
    assert json.loads((tmp_path / "foldwise.json").read_text())["format"] == 2
    assert "</html>" in (tmp_path / "report.html").read_text()
    stored = pd.read_csv(tmp_path / "predictions.csv")
    pd.testing.assert_frame_equal(stored, result.predictions)
    assert len(list((tmp_path / "tensorboard").iterdir())) == 3
    curve = EventAccumulator(str(tmp_path / "tensorboard/repeat0_fold1/validation")).Reload()
    shown = [event.value for event in curve.Scalars("epoch_loss")]
    np.testing.assert_allclose(shown, result.history.query("fold == 1").val_loss, rtol=1e-6)
    assert not list(tmp_path.rglob("partial-*"))


def cases():
    rng = np.random.default_rng(0)
    X, classes = rng.normal(size=(48, 3)), np.arange(48) % 2
    odd = pd.DataFrame(X, columns=[("a", 1), pd.Timestamp("2020-01-01"), np.int64(7)])
    days = np.array([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)])
    image_loader = rng.integers(256, size=(48, 8, 8, 3), dtype=np.uint8)
    return {
        "table": (fw.MLP(), *table(), {"groups": [f"g{row // 2}" for row in range(24)], "refit": True}),
        "odd names": (fw.MLP(), odd, days[classes], {"sample_weight": 1 + classes}),
        "regression": (fw.MLP(), X, X[:, :2] * 9 + rng.normal(size=(48, 2)), {"time": np.arange(48)}),
        "multilabel": (fw.MLP(), {"a": X, "b": X[:, :1] ** 2}, rng.integers(2, size=(48, 3)), {}),
        "pictures": (fw.CNN(channels=(4,)), image_loader, classes, {}),
        "grey pictures": (fw.CNN(channels=(4,)), image_loader[..., 0], classes, {}),
        "channels first": (fw.CNN(channels=(4,)), image_loader.transpose(0, 3, 1, 2), classes, {}),
        "sequences": (fw.CNN(channels=(4,), dimensions=1), image_loader[..., 0], classes, {}),
        "flat pictures": (fw.MLP(), image_loader, classes, {}),
        "translated": (MLPClassifier((4,), max_iter=2), X, classes, {"epochs": None}),
        "translated from keras": (keras_model, np.hstack([X, X[:, :2] ** 2]), np.arange(48) % 3, {}),
        "translated from torch": (torch_model, np.hstack([X, X[:, :2] ** 2]), np.arange(48) % 3, {}),
    }


@pytest.mark.parametrize("case", cases())
def test_loading_gives_the_result_back_without_unpickling(tmp_path, case, no_drawing, no_unpickling):
    model, X, y, options = cases()[case]
    result = fw.cross_validate(model, X, y, **SMALL | options, out=tmp_path)
    no_unpickling()
    before, loaded = contents(tmp_path), fw.load(tmp_path)
    assert_same(loaded, result)
    np.testing.assert_array_equal(loaded.predict(X), result.predict(X))
    assert (loaded.run.refit is None) == (result.run.refit is None)
    np.testing.assert_equal(loaded.thumbnails, result.thumbnails)
    assert loaded.metrics == result.metrics
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "model, options", [(LogisticRegression(), {}), (fw.MLP(), {"preprocess": StandardScaler(), "epochs": 2})]
)
def test_pickled_parts_load_only_on_trust(tmp_path, blobs, model, options, no_drawing, no_unpickling):
    X, y = blobs
    result = fw.cross_validate(model, X, y, cv=3, n_jobs=1, out=tmp_path, **options)
    np.testing.assert_array_equal(fw.load(tmp_path, trust=True).predict_proba(X), result.predict_proba(X))
    no_unpickling()
    assert_same(fw.load(tmp_path), result)
    assert_same(fw.load(tmp_path, trust=True), result)
    assert_same(fw.cross_validate(model, X, y, cv=3, n_jobs=1, out=tmp_path, **options), result)
    with pytest.raises(fw.InputError, match=r"trust=True.*--trust"):
        fw.load(tmp_path).predict(X)


def test_custom_metrics_keep_their_estimates_and_direction(tmp_path, blobs, no_drawing):
    metrics = {"misses": fw.metric(lambda t, p: (t != p).mean(), higher_is_better=False), "hits": "accuracy"}
    result = fw.cross_validate(fw.MLP(), *blobs, **SMALL, metrics=metrics, out=tmp_path)
    loaded, oof = fw.load(tmp_path), result.run.out_of_fold
    assert_same(loaded, result)
    assert [(m.name, m.higher_is_better) for m in loaded.metrics] == [("misses", False), ("hits", True)]
    assert loaded.metrics[1] == result.metrics[1]
    with pytest.raises(fw.InputError, match="trust=True"):
        loaded.metrics[0].scorer(oof)
    scores = fw.load(tmp_path, trust=True).metrics[0].scorer(oof).scores(oof.bounds)
    np.testing.assert_array_equal(scores, result.scores["misses"])


def test_a_frozen_body_is_stored_once(tmp_path, blobs, no_drawing):
    run = fw.cross_validate(fw.MLP(hidden=(4,)), *blobs, **SMALL).run
    body = bytearray(1 << 20)
    with claim(tmp_path, "run", {}):
        folder = RunFolder.begun(tmp_path, run.metadata, body)
        for outcome in run.outcomes:
            model = replace(outcome.model, predictor=BodyAndHead(body, outcome.model.predictor))
            folder.write_fit(replace(outcome, model=model))
    assert sum(map(len, contents(tmp_path).values())) < 1.1 * len(body)
    first, second, _ = (
        o.model.predictor for o in FitStore(RunFolder.opened(tmp_path, True)).read_run().outcomes
    )
    assert first.body is second.body and first.body == body


def test_a_loaded_result_can_be_pickled(tmp_path, blobs, no_drawing):
    result = fw.cross_validate(fw.MLP(), *blobs, **SMALL, out=tmp_path)
    copy = pickle.loads(pickle.dumps(fw.load(tmp_path)))
    np.testing.assert_array_equal(copy.predict(blobs[0]), result.predict(blobs[0]))


@pytest.mark.parametrize("part", ["model", "preprocessor"])
def test_shapes_that_do_not_fit_never_reach_the_kernels(tmp_path, part, no_drawing):
    X, y = table()
    fw.cross_validate(fw.MLP(hidden=(4, 5)), X, y, **SMALL, out=tmp_path)
    record = Record.read(tmp_path / "fits/000000.record")
    values = {name: record[name] for name in record.tree}
    if part == "model":
        network = values["model"].network
        values["model"] = replace(values["model"], network=replace(network, layers=network.layers[::-1]))
    else:
        values["preprocessor"].encoding.slots[-1] = 1000
    write_record(record.path, values)
    with pytest.raises(fw.InputError, match="do not fit together"):
        fw.load(tmp_path).predict(X)


def test_the_run_survives_a_report_that_fails_or_is_interrupted(tmp_path, blobs, monkeypatch):
    def interrupt(self, path):
        path.write_text("<html>")
        raise KeyboardInterrupt

    monkeypatch.setattr(fw.Result, "report", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fw.cross_validate(fw.MLP(), *blobs, **SMALL, out=tmp_path)
    assert not list(tmp_path.glob("*.html"))
    loaded = fw.load(tmp_path)
    monkeypatch.setattr(fw.Result, "report", lambda self, path: 1 / 0)
    with pytest.warns(UserWarning, match="The run is stored, but .*ZeroDivisionError"):
        assert_same(loaded, fw.cross_validate(fw.MLP(), *blobs, **SMALL, out=tmp_path))


@pytest.mark.parametrize("kind", ["run", "search"])
def test_format_1_still_opens(no_unpickling, kind):
    no_unpickling()
    folder = Path(__file__).with_name("format_1") / kind
    loaded = fw.load(folder)
    pd.testing.assert_frame_equal(loaded.summary, pd.read_csv(folder / "summary.csv", index_col=0))
    expected = np.loadtxt(folder.with_suffix(".txt"))
    np.testing.assert_allclose(loaded.predict_proba(table()[0]), expected, atol=1e-5)
    if kind == "run":
        pd.testing.assert_frame_equal(loaded.predictions, pd.read_csv(folder / "predictions.csv"))
    else:
        stored = pd.read_csv(folder / "candidates.csv", index_col=0)
        pd.testing.assert_series_equal(loaded.candidates.score, stored.score)
        assert str(loaded.best_params["hidden"]) == stored.param_hidden.iloc[0]


def test_what_is_not_a_readable_run_is_named(tmp_path):
    with pytest.raises(fw.InputError, match="is not a folder"):
        fw.load(tmp_path / "nowhere")
    with pytest.raises(fw.InputError, match="not a run"):
        fw.load(tmp_path)
    (tmp_path / "foldwise.json").write_text('{"format": 3, "kind": "run", "identity": {}}')
    with pytest.raises(fw.InputError, match=r"format 3.*Upgrade"):
        fw.load(tmp_path)


SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(),
    st.binary(),
    st.dates(),
    st.datetimes().map(lambda time: time.replace(fold=0)),
    st.timedeltas(),
    st.sampled_from([decimal.Decimal("1.10"), pd.NA, pd.Interval(0, 1.5), pd.Period("2020Q1"), np.str_("a")]),
    hnp.arrays(hnp.scalar_dtypes(), hnp.array_shapes(min_dims=0, min_side=0, max_side=3)),
)


@given(
    st.recursive(
        SCALARS,
        lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text() | st.integers(), inner),
        max_leaves=5,
    )
)
def test_values_come_back_as_they_were(tmp_path, value):
    write_record(tmp_path / "record", {"value": value})
    assert repr(Record.read(tmp_path / "record")["value"]) == repr(value)


def test_fields_that_an_older_run_lacks_take_their_defaults():
    assert decode({"$": "number column", "name": "a"}, np.empty(0), trust=False) == Number("a")
