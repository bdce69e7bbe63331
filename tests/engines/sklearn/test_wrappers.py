"""skorch nets and Keras wrappers, and the training that `clone` lets through."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.feature_selection import SelectFromModel, SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from skorch import NeuralNetBinaryClassifier, NeuralNetClassifier, NeuralNetRegressor
from skorch.callbacks import Checkpoint, EarlyStopping, LoadInitState
from skorch.dataset import Dataset
from skorch.helper import predefined_split
from torch import nn

import foldwise as fw


def run(model, X, y, **options):
    return fw.cross_validate(model, X, y, **{"cv": 2, "n_jobs": 1} | options)


def score(model, X, y, **options):
    return run(model, X, y, **options).summary.estimate.iloc[0]


def classifier(module, **options):
    plain = {"criterion": nn.CrossEntropyLoss, "train_split": None, "lr": 0.3, "max_epochs": 15, "verbose": 0}
    return NeuralNetClassifier(module, **plain | options)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def noise():
    rng = np.random.default_rng(0)
    return rng.normal(size=(60, 200)).astype("float32"), rng.permutation(60) % 2


FROZEN = {
    "step": lambda best, _: make_pipeline(FrozenEstimator(best), LogisticRegression()),
    "column": lambda best, _: make_pipeline(
        make_column_transformer((make_union(FrozenEstimator(best)), slice(0, 200))), LogisticRegression()
    ),
    "grid": lambda best, _: GridSearchCV(
        make_pipeline(SelectKBest(), LogisticRegression()), {"selectkbest": [FrozenEstimator(best)]}, cv=2
    ),
    "method": lambda best, _: make_pipeline(FunctionTransformer(best.transform), LogisticRegression()),
    "closure": lambda best, _: make_pipeline(
        FunctionTransformer(lambda X: best.transform(X)), LogisticRegression()
    ),
    "prefit": lambda _, linear: make_pipeline(
        SelectFromModel(linear, max_features=20, prefit=True), LogisticRegression()
    ),
    "stack": lambda _, linear: StackingClassifier([("linear", linear)], cv="prefit"),
}


@pytest.mark.parametrize("name", FROZEN)
def test_parts_that_stay_fitted_are_refused_unless_pretrained(noise, name):
    model = FROZEN[name](SelectKBest(k=20).fit(*noise), LogisticRegression().fit(*noise))
    with pytest.raises(fw.InputError, match=r"frozen.*pretrained=True"):
        run(model, *noise)
    assert score(model, *noise, pretrained=True) > 0.75


def test_a_frozen_transformer_is_refused_as_preprocessing(noise):
    frozen = make_pipeline(StandardScaler(), FrozenEstimator(SelectKBest(k=20).fit(*noise)))
    with pytest.raises(fw.InputError, match=r"frozen.*pretrained=True"):
        run(fw.MLP(), *noise, preprocess=frozen)
    assert score(LogisticRegression(), *noise, preprocess=frozen, pretrained=True) > 0.75


def test_a_fitted_pipeline_with_a_warm_start_begins_afresh(noise):
    steps = FunctionTransformer(np.tanh), SelectKBest(k=20), LogisticRegression(warm_start=True)
    assert score(make_pipeline(*steps).fit(*noise), *noise) < 0.7


def test_a_trained_module_is_refused_wherever_its_net_is(noise):
    X, y = noise
    fitted = classifier(nn.Linear(200, 2)).fit(X, y)
    with pytest.raises(fw.InputError, match="has been fitted"):
        run(fitted, X, y)
    net = classifier(fitted.module_, max_epochs=1)
    for model in net, make_pipeline(StandardScaler(), net), VotingClassifier([("net", net)], voting="soft"):
        with pytest.raises(fw.InputError, match="pretrained=True"):
            run(model, X, y)
    assert score(net, X, y, pretrained=True) > 0.9
    with pytest.raises(fw.InputError, match="made outside"):
        run(classifier(lambda: fitted.module_), X, y, pretrained=True)
    from_class = classifier(nn.Linear, module__in_features=200, module__out_features=2, warm_start=True)
    assert score(from_class.fit(X, y), X, y) < 0.7


def test_a_trained_module_is_refused_in_a_wrapper_of_ones_own(noise):
    class Wrapper(ClassifierMixin, BaseEstimator):
        def __init__(self, network):
            self.network = network

        def fit(self, X, y):
            self.net_, self.classes_ = classifier(self.network).fit(X, y), np.unique(y)
            return self

        def predict(self, X):
            return self.net_.predict(X)

    wrapper = Wrapper(nn.Linear(200, 2))
    assert score(wrapper, *noise) < 0.7
    with pytest.raises(fw.InputError, match="pretrained=True"):
        run(wrapper.fit(*noise), *noise)


def calling(module):
    return FunctionTransformer(
        lambda X: module(torch.tensor(X[:, :200], dtype=torch.float32)).detach().numpy()
    )


def loading(module):
    state = module.state_dict()

    def build():
        (new := nn.Linear(200, 2)).load_state_dict(state)
        return new

    return build


HOLDERS = {
    "checkpoint": lambda module: (classifier(loading(module), max_epochs=1), "auto"),
    "new last layer": lambda module: (
        classifier(nn.Sequential(module, nn.Linear(2, 2)), max_epochs=1, batch_size=8),
        "auto",
    ),
    "step": lambda module: (make_pipeline(calling(module), LogisticRegression()), "auto"),
    "among other features": lambda module: (
        LogisticRegression(),
        make_column_transformer(
            (calling(nn.Sequential(module, nn.Linear(2, 5))), slice(0, 200)), ("passthrough", [0])
        ),
    ),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_a_trained_module_is_refused_however_it_is_reached(noise, name):
    module = nn.Linear(200, 2)
    model, preprocess = HOLDERS[name](module)
    assert score(model, *noise, preprocess=preprocess) < 0.7
    module = classifier(module).fit(*noise).module_.train()
    before = module.weight.detach().clone()
    model, preprocess = HOLDERS[name](module)
    with pytest.raises(fw.InputError, match="already trained"):
        run(model, *noise, preprocess=preprocess)
    assert module.training and torch.equal(module.weight, before)


def test_a_predefined_split_must_lie_outside_the_data(blobs):
    X, y = blobs[0].astype("float32"), blobs[1]
    split = predefined_split(Dataset(X[120:], y[120:]))
    net = classifier(nn.Linear(5, 3), train_split=split, callbacks=[EarlyStopping()])
    assert score(net, X[:120], y[:120]) > 0.8
    for model in net, make_pipeline(StandardScaler(), net):
        with pytest.raises(fw.InputError, match="predefined_split"):
            run(model, X, y)


def test_checkpoints_pass_no_weights_between_fits(noise, tmp_path):
    checkpoint = Checkpoint("train_loss_best", dirname=tmp_path, load_best=True)
    run(classifier(nn.Linear(200, 2), callbacks=[checkpoint], max_epochs=1), *noise)
    assert len(list(tmp_path.glob("*params.pt"))) == 2
    with pytest.raises(fw.InputError, match="LoadInitState"):
        run(classifier(nn.Linear(200, 2), callbacks=[checkpoint, LoadInitState(checkpoint)]), *noise)


@pytest.mark.parametrize("form", ["vector", "column", "frame", "pipeline", "flat output", "double"])
def test_a_skorch_regressor_gets_the_shapes_and_types_that_it_needs(slope, form):
    X, y = slope[0], (slope[1] - 1000) / 100
    module = nn.Sequential(nn.Linear(4, 1), *[nn.Flatten(0)] * (form == "flat output"))
    net = NeuralNetRegressor(
        module.double() if form == "double" else module, lr=0.2, max_epochs=15, verbose=0
    )
    if form == "pipeline":
        net = TransformedTargetRegressor(make_pipeline(StandardScaler(), net), transformer=StandardScaler())
    X = pd.DataFrame(X, columns=list("abcd")) if form in ("frame", "pipeline") else X
    result = run(net, X, y if form in ("vector", "pipeline") else y[:, None], metrics="r2")
    assert result.summary.estimate["r2"] > 0.9
    assert np.corrcoef(np.ravel(result.predict(X)), y)[0, 1] > 0.95


def test_a_skorch_classifier_gives_each_class_its_own_output(blobs):
    X, y = blobs
    assert score(classifier(nn.Linear(5, 3)), X.astype(float), np.array(list("cab"))[y]) > 0.8
    assert score(classifier(nn.Linear(5, 4)), X, y + 1, metrics="roc_auc") > 0.95
    assert score(classifier(nn.Linear(5, 3)), X, y + 1) > 0.8
    binary = NeuralNetBinaryClassifier(nn.Linear(5, 1), lr=0.5, max_epochs=15, verbose=0)
    assert score(binary, X, np.where(y == 1, 1, -1), metrics="roc_auc") > 0.95
    several = classifier(nn.Linear(5, 3), criterion=nn.BCEWithLogitsLoss, lr=1)
    assert score(several, X, (X[:, :3] > 1).astype(int), metrics="roc_auc") > 0.9
    without_first = [(np.flatnonzero(y[:90] > 0), np.arange(90, 150))]
    predictions = run(classifier(nn.Linear(5, 3)), X, y, cv=without_first).predictions
    assert predictions.proba_2[predictions.y_true == 2].mean() > 0.8


def test_logits_are_not_scored_as_probabilities(blobs):
    with pytest.raises(fw.InputError, match="predict_nonlinearity"):
        run(classifier(nn.Linear(5, 3), criterion=nn.MultiMarginLoss), *blobs)


def test_skorchs_validation_split_keeps_groups_whole(blobs):
    groups = np.arange(150) % 25
    net = NeuralNetClassifier(nn.Linear(5, 3), criterion=nn.CrossEntropyLoss, max_epochs=1, verbose=0)
    result = run(net, *blobs, groups=groups)
    ((train, valid),), groups = result.fold_model(0).train_split.cv, groups[result.folds[0][0]]
    assert len(valid) and set(groups[train]).isdisjoint(groups[valid])


def test_a_keras_wrapper_keeps_its_settings_and_shares_no_model(noise, tmp_path):
    import keras
    from keras.wrappers import SKLearnClassifier

    X, y = noise
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((200,)), keras.layers.Dense(2, "softmax")])
    model.compile(keras.optimizers.SGD(0.3), "categorical_crossentropy")
    before, fitting = model.get_weights()[0], {"epochs": 7, "verbose": 0, "batch_size": 60}
    warm = SKLearnClassifier(model, warm_start=True, fit_kwargs=fitting)
    result = run(warm, X, y)
    assert result.summary.estimate["accuracy"] < 0.7
    assert len(result.run.outcomes[0].model.predictor.estimator.history_.epoch) == 7
    np.testing.assert_array_equal(model.get_weights()[0], before)

    warm.fit(X, y)
    with pytest.raises(fw.InputError, match="taken steps"):
        run(warm, X, y)
    model.compile("sgd", "categorical_crossentropy")
    with pytest.raises(fw.InputError, match="pretrained=True"):
        run(warm, X, y)
    with pytest.raises(fw.InputError, match="made outside"):
        run(SKLearnClassifier(lambda X, y: model), X, y)

    model.save(path := tmp_path / "trained.keras")

    def build(X, y):
        new = keras.models.load_model(path, compile=False)
        new.compile("sgd", "categorical_crossentropy")
        return new

    step = FunctionTransformer(lambda X: np.asarray(model(X)))
    for holder in SKLearnClassifier(build), make_pipeline(step, LogisticRegression()):
        with pytest.raises(fw.InputError, match="already trained"):
            run(holder, X, y)


def test_a_keras_wrapper_adapts_layers_to_its_own_rows_only(blobs):
    import keras

    def build(X, y, rows):
        scaling = keras.layers.Normalization()
        scaling.adapt(X if rows is None else rows)
        model = keras.Sequential([keras.Input((5,)), scaling, keras.layers.Dense(3, "softmax")])
        model.compile("sgd", "categorical_crossentropy")
        return model

    def wrapper(rows):
        return keras.wrappers.SKLearnClassifier(build, model_kwargs={"rows": rows}, fit_kwargs={"verbose": 0})

    result = run(wrapper(None), *blobs, cv=[(np.arange(90), np.arange(90, 150))])
    mean = np.ravel(result.fold_model(0).model_.layers[0].mean)
    np.testing.assert_allclose(mean, blobs[0][:90].mean(axis=0), atol=1e-4)
    with pytest.raises(fw.InputError, match="was adapted"):
        run(wrapper(blobs[0]), *blobs)
