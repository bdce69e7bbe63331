"""What a training function is given, and what it may give back."""

import functools
import random

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multioutput import MultiOutputClassifier
from sklearn.preprocessing import StandardScaler

import foldwise as fw

WORDS = np.array(["ant", "bee", "cat"])


def run(train, X, y=None, **options):
    return fw.cross_validate(fw.Custom(train), X, y, **{"cv": 3, "n_jobs": 1} | options)


def logistic(X, y, C=1.0):
    return LogisticRegression(C=C).fit(X, y)


def giving(change):
    """A function whose model gives its probabilities, changed."""

    def train(X, y):
        model = logistic(X, y)
        return lambda rows: change(model.predict_proba(rows))

    return train


def assert_same(one, other):
    pd.testing.assert_frame_equal(one.predictions, other.predictions, atol=1e-6)
    pd.testing.assert_frame_equal(one.summary, other.summary, atol=1e-6)


@pytest.mark.parametrize(
    "train",
    [
        logistic,
        lambda X, y: logistic(X, y).predict_proba,
        giving(np.ndarray.tolist),
        giving(lambda p: pd.DataFrame(p, columns=WORDS).iloc[:, ::-1]),
    ],
    ids=["object", "method", "lists", "named columns"],
)
def test_it_scores_as_the_estimator_does(train, blobs):
    X, y = blobs[0], WORDS[blobs[1]]
    own, plain = run(train, X, y), fw.cross_validate(LogisticRegression(), X, y, cv=3, n_jobs=1)
    assert_same(own, plain)
    np.testing.assert_allclose(own.predict_proba(X), plain.predict_proba(X), atol=1e-6)
    assert own.engine == "custom"


def test_values_and_several_labels_score_as_the_estimators_do(blobs):
    X = blobs[0].astype(float)
    for model, y in (Ridge(), X[:, 0] * X[:, 1]), (MultiOutputClassifier(LogisticRegression()), X[:, :3] > 1):

        def train(X, y, model=model):
            return type(model)(**model.get_params(deep=False)).fit(X, y)

        assert_same(run(train, X, y * 1), fw.cross_validate(model, X, y * 1, cv=3, n_jobs=1))


def test_columns_are_in_sorted_order_whatever_a_categorys_own(blobs):
    X, y = blobs
    ordered = pd.Series(pd.Categorical(WORDS[y], ["cat", "ant", "bee"], ordered=True))
    assert run(giving(np.array), X, ordered).summary.estimate["accuracy"] > 0.85


def test_a_class_that_a_fit_never_saw_gets_no_probability(blobs):
    X, y = blobs
    y = np.where(np.arange(150) == 7, 1, 2 * y)
    for train in logistic, giving(np.array):
        table = run(train, X, y).predictions
        assert (table.query("fold == @table.fold[7]").proba_1 == 0).all()
        assert (table.y_pred == table.y_true).mean() > 0.85


def test_one_probability_is_the_second_classs_unless_that_is_unclear(blobs):
    X, y = blobs
    second = giving(lambda p: p[:, 1])
    assert_same(run(second, X, y == 0), run(logistic, X, y == 0))
    with pytest.raises(fw.InputError, match=r"could be of 'fraud'.*or of 'ok'"):
        run(second, X, np.where(y == 0, "fraud", "ok"), positive="fraud")


@pytest.mark.parametrize(
    ("train", "message"),
    [
        (giving(np.log), "not probabilities. If they are logits, apply a softmax"),
        (giving(np.sqrt), "sum to"),
        (giving(lambda p: p[1:]), r"\(49, 3\) for 50 rows"),
        (giving(lambda p: np.array_split(p, 3)), "Join its batches"),
        (giving(lambda p: p[:, :2]), "2 columns. Give one for each of the 3 classes"),
        (giving(lambda p: p.argmax(axis=1)), r"none of the classes \['ant', 'bee', 'cat'\]"),
        (giving(lambda p: {"logits": p}), "gives a dict"),
        (giving(np.random.permutation), "another order"),
        (lambda X, y: None, "returns None"),
        (lambda X, y, rate: None, "cannot be called.*'rate'"),
        (lambda X, y, epochs: None, "cannot be called.*'epochs'"),
    ],
)
def test_what_cannot_be_scored_is_refused(train, message, blobs):
    with pytest.raises(fw.InputError, match=message):
        run(train, blobs[0], WORDS[blobs[1]])


def test_labels_are_scored_by_the_metrics_that_need_no_probabilities(blobs, tmp_path):
    def train(X, y, log, C=1.0):
        log(loss=1, stop_loss=2)
        return logistic(X, y, C).predict

    X, y = blobs[0], WORDS[blobs[1]]
    result, full = run(train, X, y, out=tmp_path, refit=True), run(logistic, X, y)
    pd.testing.assert_frame_equal(result.summary, full.summary.drop(["roc_auc", "log_loss"]))
    assert "stopping" in (tmp_path / "report.html").read_text()
    loaded = fw.load(tmp_path, trust=True)
    np.testing.assert_array_equal(loaded.predict(X), logistic(X, y).predict(X))
    with pytest.raises(fw.InputError, match="no probabilities"):
        loaded.predict_proba(X)
    assert fw.search(fw.Custom(train), {"C": [1e-9, 1]}, X, y, cv=2, n_jobs=1).summary.shape[0] == 3
    for options in {"metrics": "log_loss"}, {"threshold": 0.3}:
        with pytest.raises(fw.InputError, match="probabilities"):
            run(train, X, y == "ant", **options)


def test_probabilities_of_only_0_and_1_in_one_fit_stay_probabilities(blobs):
    def train(X, y, fold):
        return giving(lambda p: p[:, 1].round() if fold == 0 else p[:, 1])(X, y)

    table = run(train, blobs[0], blobs[1] == 0).predictions
    assert set(table.query("fold == 0").proba_True) == {0, 1} and table.proba_True.nunique() > 90


def test_nan_is_divergence(blobs):
    with pytest.raises(fw.FitError, match="fold 0 predicts NaN"):
        run(giving(lambda p: p * np.nan), *blobs)


@pytest.mark.parametrize(
    "option", [{"epochs": 3}, {"shuffle": False}, {"device": "cpu"}, {"class_weight": "balanced"}], ids=str
)
def test_a_setting_that_it_does_not_take_is_refused(option, blobs):
    with pytest.raises(fw.InputError, match=next(iter(option))):
        run(logistic, *blobs, **option)


def test_it_gets_what_it_declares(blobs, tmp_path, no_drawing):
    (X, y), calls = blobs, []
    y, groups, weights = np.where(np.arange(150) == 0, np.nan, y), np.arange(150) // 5, np.arange(150) + 1.0

    def train(X, y, X_stop, y_stop, rows, seed, fold, repeat, folder, log, sample_weight, epochs):
        calls.append(locals())
        (folder / "note").write_text(f"{repeat} {fold}")
        for epoch in range(epochs):
            log({"train_loss": 1 / (epoch + 1)}, val_loss=fold, epoch=epoch)
        return logistic(X, y)

    result = run(train, X, y, groups=groups, sample_weight=weights, epochs=2, repeats=2, out=tmp_path)
    for call, (train_rows, _) in zip(calls, result.folds, strict=True):
        stop = [np.flatnonzero((row == X).all(axis=1))[0] for row in call["X_stop"]]
        assert sorted([*call["rows"], *stop]) == sorted(train_rows)
        assert not set(groups[stop]) & set(groups[call["rows"]])
        for given, whole in (call["X"], X), (call["y"], y), (call["sample_weight"], weights):
            np.testing.assert_array_equal(given, whole[call["rows"]])
        np.testing.assert_array_equal(call["y_stop"], y[stop])
    assert len({call["seed"] for call in calls}) == 6
    assert (tmp_path / "files/repeat-1-fold-2/note").read_text() == "1 2"
    assert list(result.history.loss) == [1, 0.5] * 6
    assert list(result.history.stop_loss) == list(result.history.fold)
    assert result.history.val_loss.isna().all()


def test_without_a_run_folder_its_files_are_deleted(blobs):
    folders = []
    run(lambda X, y, folder: (folder / "note").touch() or folders.append(folder) or logistic(X, y), *blobs)
    assert len(set(folders)) == 3 and not any(folder.exists() for folder in folders)


def test_a_run_resumes_unless_the_code_or_closure_differs(blobs, tmp_path, no_drawing):
    calls = []

    def make(C):
        def train(X, y):
            calls.append(C)
            return logistic(X, y, C)

        return train

    first = run(make(1.0), *blobs, out=tmp_path)
    assert_same(first, run(make(1.0), *blobs, out=tmp_path))
    assert len(calls) == 3
    np.testing.assert_array_equal(fw.load(tmp_path, trust=True).predict(blobs[0]), first.predict(blobs[0]))
    for other in make(2.0), logistic:
        with pytest.raises(fw.InputError, match="differs in: model's train"):
            run(other, *blobs, out=tmp_path)


def test_search_fills_its_other_arguments(blobs):
    options = {"cv": 3, "n_jobs": 1, "metrics": "log_loss", "nested": False}
    found = fw.search(fw.Custom(logistic), {"C": [1e-4, 1.0]}, *blobs, **options)
    assert found.best_params == {"C": 1.0} and found.fold_model(0).C == 1
    with pytest.raises(fw.InputError, match=r"'c' is not a setting.*Choose from C"):
        fw.search(fw.Custom(logistic), {"c": [1]}, *blobs)


def test_a_transformer_is_fitted_before_it(blobs):
    options = {"cv": 3, "n_jobs": 1, "preprocess": StandardScaler()}
    assert_same(run(logistic, *blobs, **options), fw.cross_validate(LogisticRegression(), *blobs, **options))


def outside_models():
    weights, estimator, scaler = np.zeros((5, 3)), LogisticRegression(warm_start=True), StandardScaler()

    def by_array(X, y):
        weights[:] += X.T @ np.eye(3)[y]
        return lambda rows: (rows @ weights).argmax(axis=1)

    def by_helper(X, y):
        return (lambda: estimator.fit(X, y))()

    def by_scaler(X, y):
        return logistic(scaler.partial_fit(X).transform(X), y)

    by_argument = functools.partial(lambda X, y, model: model.fit(X, y), model=LogisticRegression())
    return {"weights": by_array, "estimator": by_helper, "scaler": by_scaler, "model": by_argument}


@pytest.mark.parametrize("name", outside_models())
def test_training_something_outside_the_function_is_refused(name, blobs):
    with pytest.raises(fw.InputError, match=f"changes {name}, which lives outside"):
        run(outside_models()[name], *blobs)


def test_a_network_outside_the_function_may_be_used_or_copied_but_not_trained(blobs):
    import copy

    import torch

    body, head = torch.nn.Linear(5, 5).requires_grad_(False), torch.nn.Linear(5, 3)

    def train(X, y, copies):
        own = copy.deepcopy(head) if copies else head
        torch.nn.functional.cross_entropy(own(body(torch.tensor(X))), torch.tensor(y)).backward()
        own.weight.data -= own.weight.grad
        return lambda rows: own(body(torch.tensor(rows))).softmax(1)

    run(functools.partial(train, copies=True), *blobs)
    with pytest.raises(fw.InputError, match="changes head"):
        run(functools.partial(train, copies=False), *blobs)


def test_keras_is_seeded_and_a_model_outside_is_refused(blobs):
    import keras

    def build():
        return keras.Sequential([keras.Input((5,)), keras.layers.Dense(3, "softmax")])

    def train(X, y):
        model = build()
        return lambda rows: model(rows)

    first, again = (run(train, *blobs, cv=2) for _ in "12")
    assert_same(first, again)
    assert not np.allclose(*(first.fold_model(fit)(blobs[0]) for fit in (0, 1)))
    shared = build()
    with pytest.raises(fw.InputError, match="changes shared"):
        run(lambda X, y: shared.set_weights([each + 1 for each in shared.get_weights()]) or shared, *blobs)


def test_a_model_that_was_trained_beforehand_is_refused_unless_it_is_declared(blobs):
    fitted = logistic(*blobs)
    with pytest.raises(fw.InputError, match=r"existed before the fit.*pretrained=True"):
        run(lambda X, y: fitted, *blobs)
    assert run(lambda X, y: fitted, *blobs, pretrained=True).summary.estimate["accuracy"] == fitted.score(
        *blobs
    )


def test_a_variable_that_each_fit_assigns_again_keeps_each_fits_model(blobs):
    model, record = None, np.zeros(3)

    def train(X, y, fold):
        nonlocal model
        model, record[fold] = logistic(X, y), 1
        return lambda rows: model.predict_proba(rows)

    np.testing.assert_allclose(*(run(each, *blobs).predict_proba(blobs[0]) for each in (train, logistic)))


def test_worker_processes_give_the_same_draws_and_may_start_their_own(blobs):
    def train(X, y):
        import torch

        loader = torch.utils.data.DataLoader(range(9), 9, True, num_workers=1, multiprocessing_context="fork")
        drawn = random.random() + np.random.random() + next(iter(loader))[0].item() + torch.rand(1).item()
        return lambda rows: np.full(len(rows), drawn)

    one, two = (run(train, blobs[0], blobs[0][:, 0] ** 2, cv=2, n_jobs=jobs) for jobs in (1, 2))
    assert_same(one, two)
    assert one.predictions.y_pred.nunique() == 2
