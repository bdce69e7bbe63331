"""`evaluate` scores a run's weights on outside data, and notices data that the run has seen."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from engine_cases import ENGINE_CASES, OWN_LOOP_CASES
from PIL import Image
from scipy import sparse
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import foldwise as fw

pytestmark = pytest.mark.usefixtures("no_drawing")
SMALL = {"cv": 2, "epochs": 3}
HASHES = [11574746080011060355, 1890789186946014210]


def said(result):
    return {each.code: each.message for each in result.findings}


def patients(first, count):
    """Four visits each."""
    rng, who = np.random.default_rng(first), first + np.arange(4 * count) // 4
    table = pd.DataFrame(rng.normal(size=(len(who), 3)) + 0.8 * (who % 3 == 0)[:, None], columns=list("abc"))
    ward = rng.choice(["east", "west"], len(who))
    return table.assign(
        ward=ward, patient=[f"p{each}" for each in who], state=np.where(who % 3, "well", "ill")
    )


@pytest.mark.parametrize("case", ENGINE_CASES + OWN_LOOP_CASES, ids=str)
@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
def test_the_scores_are_those_of_predict_and_copies_are_found(case, blobs):
    X, y = blobs
    result = case.run(X[:90], y[:90], **SMALL)
    found = result.evaluate(X[90:], y[90:])
    assert found.summary.estimate["accuracy"] == pytest.approx((result.predict(X[90:]) == y[90:]).mean())
    assert found.summary.estimate["log_loss"] == pytest.approx(
        metrics.log_loss(y[90:], result.predict_proba(X[90:]))
    )
    assert "training-rows" not in said(found)
    assert said(result.evaluate(X[88:].astype(float), y[88:]))["training-rows"].startswith("2 of 62 rows")


def test_the_intervals_are_for_the_weights_and_two_runs_can_be_compared(slope):
    X, y = slope
    found = [
        (result := fw.cross_validate(fw.MLP((8,)), X[:90], y[:90], cv=2, epochs=epochs, refit=True)).evaluate(
            X[90:], y[90:]
        )
        for epochs in (1, 200)
    ]
    pd.testing.assert_frame_equal(
        found[1].summary, fw.from_predictions(y[90:], result.predict(X[90:])).summary
    )
    assert "the refit of" in str(found[1]) and "for the weights that were tested" in str(found[1])
    pair = fw.compare({"short": found[0], "long": found[1]}, "mae").pairs.iloc[0]
    assert abs(pair.difference) == pytest.approx(
        found[0].summary.estimate["mae"] - found[1].summary.estimate["mae"]
    )
    assert pair.low * pair.high > 0


def test_a_loaded_run_keeps_its_metrics_threshold_groups_and_memory_of_rows(tmp_path):
    data, new = patients(0, 30), patients(100, 20)
    options = {"groups": "patient", "score_by": "group", "threshold": 0.3, "metrics": ["recall", "roc_auc"]}
    fw.cross_validate(fw.MLP((4,)), data, "state", **SMALL, **options, out=tmp_path)
    result = fw.load(tmp_path)
    found, table = result.evaluate(new.iloc[:, ::-1]), result.predict_table(new, groups="patient")
    ill = new.groupby("patient").state.first()[table.index] == "ill"
    assert list(found.summary.index) == ["recall", "roc_auc"] and len(found.predictions) == 20
    assert found.summary.estimate["recall"] == pytest.approx(
        metrics.recall_score(ill, table.proba_ill >= 0.3)
    )
    assert found.summary.estimate["roc_auc"] == pytest.approx(metrics.roc_auc_score(ill, table.proba_ill))
    assert not {"training-rows", "training-groups"} & set(said(found))

    seen = said(result.evaluate(pd.concat([new, data[:3], patients(29, 1)])))
    assert seen["training-rows"].startswith("3 of 87 rows") and "80, 81 and 82" in seen["training-rows"]
    assert seen["training-groups"].startswith("2 of 22 groups were trained on: p0 and p29")
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*.record"))
    assert data.a.to_numpy(np.float32)[:1].tobytes() not in stored
    with pytest.raises(fw.InputError, match="scores groups"):
        result.evaluate(new.drop(columns="patient"))


def test_rows_that_depend_on_each_other_widen_the_intervals_or_are_a_finding():
    data, new = patients(0, 30), patients(100, 10)
    new = pd.concat([new] * 5)
    result = fw.cross_validate(fw.MLP((4,)), data, "state", groups=data.patient, **SMALL)
    loose, grouped = result.evaluate(new), result.evaluate(new, groups="patient")
    assert "assumed-independent" in said(loose) and "assumed-independent" not in said(grouped)
    assert "assumed-independent" not in said(result.evaluate(new, groups=False))
    assert np.ptp(grouped.summary.iloc[0, 1:3]) > 1.5 * np.ptp(loose.summary.iloc[0, 1:3])


def test_only_rows_that_were_trained_on_and_match_beyond_chance_count(blobs):
    X, y = blobs
    result = fw.cross_validate(fw.MLP((4,)), X, y, cv=0.3, epochs=1)
    train, test = result.folds[0]
    assert "training-rows" not in said(result.evaluate(X[test], y[test]))
    assert "training-rows" in said(result.evaluate(X[train], y[train]))
    X = np.random.default_rng(0).integers(4, size=(900, 5))
    result = fw.cross_validate(fw.MLP((4,)), X[:600], X[:600, 0] + X[:600, 1] > 3, **SMALL)
    assert "training-rows" not in said(result.evaluate(X[600:], X[600:, 0] + X[600:, 1] > 3))
    assert "chance explains" in said(result.evaluate(X[:300], X[:300, 0] + X[:300, 1] > 3))["training-rows"]


@pytest.mark.parametrize("form", ["sparse", "raw table"])
def test_copies_are_found_in_any_form_and_decision_values_are_ranked(form):
    data = patients(0, 40)
    X, y, model = data.iloc[:, :4], data.state == "ill", LinearSVC()
    if form == "sparse":
        X = sparse.csr_array(np.hstack([X.iloc[:, :3], np.zeros((160, 2))]))
    else:
        model = make_pipeline(
            make_column_transformer((OneHotEncoder(), ["ward"]), remainder="passthrough"), model
        )
    result = fw.cross_validate(model, X[:100], y[:100], cv=2, refit=True, n_jobs=1, groups=False)
    found = result.evaluate(X[95:], y[95:])
    assert said(found)["training-rows"].startswith("5 of 65 rows")
    margins = result.fold_model("refit").decision_function(X[95:])
    assert found.summary.estimate["roc_auc"] == pytest.approx(metrics.roc_auc_score(y[95:], margins))


def test_targets_may_be_missing_lack_a_class_or_be_labels(blobs):
    X, y = blobs
    result = fw.cross_validate(fw.MLP((4,)), X[:90], np.eye(3)[y[:90]], **SMALL)
    new, truth = X[90:], np.where(y[90:] == 2, np.nan, y[90:])
    found = result.evaluate(new, truth)
    assert found.summary.estimate["accuracy"] == pytest.approx((result.predict(new) == truth).sum() / 40)
    assert result.evaluate(new, np.eye(3)[y[90:]]).summary.equals(result.evaluate(new, y[90:]).summary)
    table = pd.DataFrame(X, columns=list("abcde")).assign(u=(y == 0) * 1, v=(y < 2) * 1)
    result = fw.cross_validate(fw.MLP((4,)), table[:90], ["u", "v"], **SMALL)
    right = (result.predict(table[90:]) == table[90:][["u", "v"]]).all(axis=1).mean()
    for truth in None, ["v", "u"], table[90:][["u", "v"]].to_numpy():
        assert result.evaluate(table[90:], truth).summary.estimate["accuracy"] == pytest.approx(right)


def test_a_folder_of_images_names_its_mistakes(tmp_path):
    rng = np.random.default_rng(0)
    for place in range(36):
        (folder := tmp_path / ("old" if place < 24 else "new") / "ab"[place % 2]).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(rng.integers(256, size=(6, 6), dtype=np.uint8)).save(folder / f"{place}.png")
    (tmp_path / "new/a/copy.png").write_bytes((tmp_path / "old/a/0.png").read_bytes())
    found = fw.cross_validate(fw.MLP((4,)), tmp_path / "old", **SMALL).evaluate(tmp_path / "new")
    assert said(found)["training-rows"].startswith("1 of 13 rows")
    assert found.table("mistakes").file.str.fullmatch(r"[ab]/\w+\.png").all() and found.thumbnails


def test_what_cannot_be_scored_is_refused(blobs):
    X, y = blobs
    result = fw.cross_validate(
        LogisticRegression(), X, y, cv=2, n_jobs=1, metrics={"hits": lambda a, b: np.sqrt((a == b).mean())}
    )
    for arguments, message in [
        ({"y": y + 1}, "y holds 3, but the classes are 0, 1, 2"),
        ({"y": y[1:]}, "150 rows but y has 149"),
        ({}, "y is missing"),
        ({"y": y, "groups": y[1:]}, "groups needs one value"),
        ({"y": y, "sample_weight": y + 1}, "takes no sample_weight"),
    ]:
        with pytest.raises(fw.InputError, match=message):
            result.evaluate(X, **arguments)


@pytest.mark.parametrize("form", ["texts", "ragged", "records", "tensors"])
def test_a_training_functions_rows_are_scored_checked_and_split(form):
    y = np.arange(90) % 3 == 0

    def rows_at(places):
        if form == "tensors":
            import torch

            values = torch.tensor(np.sin(np.c_[places, 7 * places] ** 2))
            return torch.utils.data.TensorDataset(values, torch.tensor(y[places]))
        if form == "records":
            return [{"text": f"a {place}", "label": y[place]} for place in places]
        return [f"a {place}" if form == "texts" else np.full(place % 5 + 1, place) for place in places]

    old, new, has_y = np.arange(60), np.arange(57, 90), form in ("records", "tensors")
    model = fw.Custom(lambda X, y: lambda X: np.tile([0.7, 0.3], (len(X), 1)))
    result = fw.cross_validate(model, rows_at(old), y[old], cv=2, n_jobs=1)
    found = result.evaluate(rows_at(new), None if has_y else y[new])
    assert found.summary.estimate["accuracy"] == pytest.approx(2 / 3)
    assert said(found)["training-rows"].startswith("3 of 33 rows")
    folds = fw.split(rows_at(old), None if has_y else y[old], cv=2)
    assert [test.tolist() for _, test in folds] == [test.tolist() for _, test in result.folds]


def test_a_feature_is_never_taken_for_the_target(slope):
    X, y = pd.DataFrame(slope[0], columns=list("wxyz")), slope[1]
    with pytest.raises(fw.InputError, match="y is missing"):
        fw.cross_validate(fw.MLP((4,)), X, y, **SMALL).evaluate(X)


def test_stored_hashes_stay_valid():
    from foldwise.checks.overlap import hash_rows

    table = pd.DataFrame({"a": [1, 0], "b": ["x", None], "c": [np.nan, -0.0]})
    assert hash_rows(table).tolist() == HASHES
    assert hash_rows(table.astype({"a": float, "b": "category"}).assign(c=[np.nan, 0.0])).tolist() == HASHES


def test_a_rows_hash_depends_on_neither_layout_nor_blocks(monkeypatch):
    from foldwise.checks import overlap
    from foldwise.data.item_reading import wrap

    images = np.random.default_rng(0).random((7, 3, 4, 5))
    whole = overlap.hash_rows(images).tolist()
    monkeypatch.setattr(overlap, "MOST_ROWS_COPIED", 3)
    assert len(set(whole)) == 7
    assert (
        overlap.hash_rows(np.asfortranarray(images)).tolist()
        == overlap.hash_rows(wrap(images)).tolist()
        == whole
    )
    assert overlap.hash_rows(wrap([object()] * 7)) is None


def test_a_run_of_an_earlier_release_is_scored_and_says_what_it_cannot_check():
    from storage.make_format_1 import table

    X, y = table()
    result = fw.load(Path(__file__).parents[1] / "storage/format_1/run")
    found = result.evaluate(X, y)
    assert found.summary.estimate["accuracy"] == pytest.approx((result.predict(X) == y).mean())
    assert "could not be checked for copies" in str(found)
