"""Using a result on new rows, from Python and from the command line."""

import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neural_network import MLPClassifier

import foldwise as fw

NEW = np.random.default_rng(1).normal(size=(30, 4))


def test_the_ensemble_is_the_mean_of_the_fold_models(blobs):
    X, y = blobs
    result = fw.cross_validate(LogisticRegression(), X, np.array(["a", "b", "c"])[y], cv=4, n_jobs=1)
    each = np.array(
        [LogisticRegression().fit(X[train], y[train]).predict_proba(X) for train, _ in result.folds]
    )
    chosen, table = each.mean(axis=0).argmax(axis=1), result.predict_table(X)
    assert list(table) == ["prediction", "proba_a", "proba_b", "proba_c", "spread", "agreement"]
    assert table["prediction"].tolist() == result.predict(X).tolist() == result.labels[chosen].tolist()
    np.testing.assert_allclose(result.predict_proba(X), each.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(table["spread"], each.std(axis=0, ddof=1)[np.arange(150), chosen], atol=1e-4)
    np.testing.assert_allclose(table["agreement"], (each.argmax(axis=2) == chosen).mean(axis=0))


def test_a_refit_answers_and_the_folds_give_the_spread(slope):
    X, y = slope
    result = fw.cross_validate(LinearRegression(), X, y, cv=4, refit=True, n_jobs=1)
    table = result.predict_table(pd.DataFrame(NEW, index=range(100, 130)))
    each = [LinearRegression().fit(X[train], y[train]).predict(NEW) for train, _ in result.folds]
    np.testing.assert_allclose(result.predict(NEW), LinearRegression().fit(X, y).predict(NEW))
    np.testing.assert_allclose(table["prediction"], result.predict(NEW))
    np.testing.assert_allclose(table["spread"], np.std(each, axis=0, ddof=1))
    assert table.index[0] == 100


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("kind", "parts"),
    [
        ("multilabel", {"prediction": 4, "proba": 4, "spread": 4, "agreement": 4}),
        ("targets", {"prediction": 2, "spread": 2}),
        ("decision values", {"prediction": 1, "agreement": 1}),
        ("hold-out", {"prediction": 1, "proba": 2, "spread": 1, "agreement": 1}),
    ],
)
def test_the_table_has_what_the_model_can_give(result_of, kind, parts):
    result = result_of(kind)
    table = result.predict_table(NEW)
    assert table.columns.str.split("_").str[0].value_counts().to_dict() == parts
    assert np.array_equal(table.filter(like="prediction").squeeze(axis=1), result.predict(NEW))
    if "proba" not in parts:
        with pytest.raises(fw.InputError, match="no probabilities"):
            result.predict_proba(NEW)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_fold_model_comes_back_in_its_own_framework(blobs):
    X, y = blobs
    model = MLPClassifier((8,), max_iter=20)
    result = fw.cross_validate(model, X, y, cv=3, engine="compiled")
    bare = replace(result, source=None)
    tested = result.predictions.query("fold == 1")
    for exported in result.fold_model(1), bare.fold_model(1, like=model):
        assert isinstance(exported, MLPClassifier)
        np.testing.assert_allclose(
            exported.predict_proba(X[tested["row"]]), tested.filter(like="proba"), atol=1e-5
        )
    assert not hasattr(model, "coefs_")
    with pytest.raises(fw.InputError, match="like="):
        bare.fold_model(1)
    with pytest.raises(fw.InputError, match="no fit 3"):
        result.fold_model(3)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A run's folder and its result, with its features. Only the codes tell the classes apart."""
    folder, rng = tmp_path_factory.mktemp("stored") / "[red] run", np.random.default_rng(0)
    codes = np.tile(["007", "07", "x"], 40)
    features = pd.DataFrame(
        {"size": rng.normal(size=120).round(3), "kind": codes, "age": rng.normal(size=120).round(3)}
    )
    y = pd.Series(codes).map({"007": "=SUM(A1)", "07": "猫", "x": "[red]"})
    return (
        folder,
        fw.cross_validate(fw.MLP((8,)), features, y, keep="kind", cv=3, epochs=60, out=folder),
        features,
    )


def foldwise(*words):
    command = [sys.executable, "-m", "foldwise", *map(str, words)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120)


def test_a_new_process_matches_columns_by_name(stored, tmp_path):
    folder, result, features = stored
    features[["age", "kind", "size"]].assign(other=1)[:2].to_csv(tmp_path / "new.csv", index=False)
    table = pd.read_csv(io.StringIO(foldwise("predict", folder, tmp_path / "new.csv").stdout))
    assert table[["row", "prediction"]].to_numpy().tolist() == [[0, "'=SUM(A1)"], [1, "猫"]]
    np.testing.assert_allclose(table.filter(like="proba"), result.predict_proba(features[:2]), atol=1e-6)


def test_a_file_without_a_header_is_matched_by_position(stored, tmp_path):
    folder, result, features = stored
    new, out = tmp_path / "new.csv", tmp_path / "answers" / "out.csv"
    features[:2].to_csv(new, index=False, header=False, sep=";", decimal=",")
    assert (
        "no header" in foldwise("predict", folder, new, "--no-header", "--decimal", ",", "--out", out).stderr
    )
    np.testing.assert_allclose(
        pd.read_csv(out).filter(like="proba"), result.predict_proba(features[:2]), atol=1e-6
    )
    features[["size", "age"]].to_csv(new, index=False, header=False)
    with pytest.raises(fw.InputError, match="no header"):
        result.predict(new)


def test_images_in_a_folder_are_named_by_their_files(tmp_path):
    rng = np.random.default_rng(0)
    for name, brightness in ("dark", 0), ("light", 150):
        (tmp_path / name).mkdir()
        for number in range(12):
            pixels = rng.integers(100, size=(8, 8), dtype=np.uint8) + brightness
            Image.fromarray(pixels).save(tmp_path / name / f"{number}.png")
    table = fw.cross_validate(fw.MLP((8,)), tmp_path, cv=3, epochs=30).predict_table(tmp_path)
    assert table.index.name == "file" and len(table) == 24
    assert table["prediction"].tolist() == [file.split("/")[0] for file in table.index]


def test_bad_input_ends_with_a_message(stored, tmp_path):
    folder, _, features = stored
    new = tmp_path / "new.csv"
    features.drop(columns="age").to_csv(new, index=False)
    for extra, message in ((), "no column 'age'"), (("--out", new), "overwrite"):
        ended = foldwise("predict", folder, new, *extra)
        assert (ended.returncode, ended.stdout) == (2, "") and message in ended.stderr


def test_a_stored_run_gives_the_same_report(stored, tmp_path):
    folder, result, _ = stored
    assert foldwise("report", folder, "--out", tmp_path / "again.html").returncode == 0
    assert (tmp_path / "again.html").read_bytes() == result.report(tmp_path / "first.html").read_bytes()


@pytest.mark.parametrize("refit", [False, True])
def test_a_models_own_threshold_decides_new_rows_too(blobs, refit):
    X, y = blobs[0], blobs[1] == 0
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.02)
    result = fw.cross_validate(model, X, y, cv=3, n_jobs=1, refit=refit, preprocess=None)
    trained_on = [np.arange(len(y))] if refit else [train for train, _ in result.folds]
    votes = np.mean([clone(model).fit(X[rows], y[rows]).predict(X) for rows in trained_on], axis=0)
    assert result.predict(X).tolist() == result.predict_table(X)["prediction"].tolist() == list(votes > 0.5)
