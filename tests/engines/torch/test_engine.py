"""Any module, in torch itself."""

import pickle
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn, optim
from torch.nn import functional as F
from torch.optim.lr_scheduler import OneCycleLR, ReduceLROnPlateau, StepLR

import foldwise as fw

ENGINES = ["compiled", "framework"]
SGD = partial(optim.SGD, lr=0.05, momentum=0.9)


def small(outputs=3, *ending):
    return nn.Sequential(nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, outputs), *ending)


class Viewed(nn.Conv2d):
    def forward(self, x):
        return super().forward(x).view(len(x), -1)


@pytest.mark.parametrize(
    ("shape", "make"),
    [
        ((2, 4, 4), lambda: [nn.Conv2d(2, 4, 3), nn.GroupNorm(2, 4), nn.Flatten()]),
        ((2, 4, 4), lambda: [Viewed(2, 4, 3)]),
        ((5,), lambda: [nn.utils.parametrizations.weight_norm(nn.Linear(5, 16))]),
    ],
)
@pytest.mark.parametrize("optimizer", [SGD, optim.Adagrad])
def test_it_trains_as_a_plain_loop_does(loop, shape, make, optimizer):
    module, loss = nn.Sequential(*make(), nn.Linear(16, 3)), nn.CrossEntropyLoss(label_smoothing=0.1)
    loop.assert_agrees(fw.Torch(module, loss, optimizer), *loop.rows(*shape), "torch", choice="framework")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("engine", ENGINES)
def test_instances_give_every_fit_a_fresh_copy(loop, engine):
    module, (X, y) = small(), loop.rows(5)
    optimizer = SGD(module.parameters())
    model = fw.Torch(module, optimizer=optimizer, scheduler=StepLR(optimizer, 1, 0.5))
    before = pickle.dumps([p.tolist() for p in module.parameters()]), optimizer.state_dict()
    from_functions = fw.Torch(module, optimizer=SGD, scheduler=lambda optimizer: StepLR(optimizer, 1, 0.5))
    results = [loop.run(each, X, y, engine=engine) for each in (model, lambda: model, from_functions)]
    for other in results[1:]:
        pd.testing.assert_frame_equal(results[0].predictions, other.predictions)
    assert before == (pickle.dumps([p.tolist() for p in module.parameters()]), optimizer.state_dict())
    assert all(p.grad is None for p in module.parameters())


def test_jobs_change_neither_the_result_nor_global_state(blobs):
    def build(n_outputs):
        return nn.Sequential(nn.LazyLinear(256), nn.PReLU(), nn.Dropout(), nn.Linear(256, n_outputs))

    state, threads = torch.get_rng_state(), torch.get_num_threads()
    one, two = (fw.cross_validate(build, *blobs, cv=3, epochs=2, n_jobs=n, device="cpu") for n in (1, 2))
    pd.testing.assert_frame_equal(one.predictions, two.predictions, check_exact=True)
    assert torch.equal(state, torch.get_rng_state())
    assert threads == torch.get_num_threads()


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.out = nn.Embedding(3, 3), nn.Linear(5, 3)

    def forward(self, words, counts):
        return SimpleNamespace(logits=self.embedding(words).mean(1) + self.out(counts))


class TakesOne(Mixed):
    def forward(self, batch):
        return {"logits": super().forward(**batch).logits}


@pytest.mark.parametrize("kind", [Mixed, TakesOne])
def test_several_inputs_of_whole_numbers(loop, kind):
    X, y = loop.rows(5)
    inputs = {"words": np.stack([y, y], 1).astype("int32"), "counts": (X > 0).astype(int)}
    for given in [inputs, list(inputs.values())][: 2 if kind is Mixed else 1]:
        result = loop.run(fw.Torch(kind(), optimizer=SGD), given, y, epochs=15, keep=["words", 0])
        assert (result.predict(given) == y).all()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("outputs", "ending", "loss"),
    [(2, nn.Softmax(1), "cross-entropy"), (2, nn.LogSoftmax(1), "NLLLoss"), (1, nn.Sigmoid(), "BCELoss")],
)
def test_a_bare_module_gets_the_loss_for_its_last_layer(loop, engine, outputs, ending, loss):
    module, (X, y) = small(outputs), loop.rows(5, classes=2)
    of_logits, result = (loop.run(m, X, y, engine=engine) for m in (module, nn.Sequential(module, ending)))
    np.testing.assert_allclose(result.predict_proba(X), of_logits.predict_proba(X), atol=1e-5)
    assert result.run.metadata.model_info.training.startswith(f"{loss}, Adam at 0.001")


def test_the_plateau_is_judged_on_the_inner_split(loop):
    seen = []

    class Listening(ReduceLROnPlateau):
        def step(self, metrics):
            seen.append(metrics)

    result = loop.run(fw.Torch(small(), scheduler=Listening), *loop.rows(5))
    assert seen == result.run.outcomes[0].history[:, 4].tolist()
    assert seen != result.history["val_loss"].tolist()


@pytest.mark.parametrize("engine", ENGINES)
def test_augment_gets_tensors_of_training_rows(loop, engine):
    (X, y), seen = loop.rows(5), set()

    def augment(batch):
        seen.update(batch[:, 0].tolist())
        return batch.add_(torch.randn_like(batch))

    plain, noisy = (loop.run(small(), X, y, engine=engine, augment=each) for each in (None, augment))
    assert seen == set(X[plain.folds[0][0], 0].tolist())
    assert not np.allclose(plain.history["loss"], noisy.history["loss"])


def test_a_last_row_joins_the_batch_before_it(loop):
    module = nn.Sequential(nn.BatchNorm1d(5), small())
    compiled, own = (loop.run(module, *loop.rows(5), batch_size=21, engine=engine) for engine in ENGINES)
    np.testing.assert_allclose(compiled.history, own.history, rtol=1e-4)


def test_gradient_hooks_and_closures(loop):
    module = small()
    module[0].weight.register_hook(torch.zeros_like)
    model = fw.Torch(module, optimizer=partial(optim.LBFGS, lr=0.1, max_iter=2))
    trained = loop.run(model, *loop.rows(5), batch_size=64).fold_model(0)
    assert torch.equal(trained[0].weight, module[0].weight)
    assert not torch.equal(trained[2].weight, module[2].weight)


class Loose(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.rest = nn.Linear(5, 3), [nn.Linear(3, 3)]

    def forward(self, x):
        return self.rest[0](self.first(x))


def stepped():
    optimizer = optim.Adam((module := small()).parameters())
    module(torch.ones(1, 5)).sum().backward()
    optimizer.step()
    return fw.Torch(module, optimizer=optimizer)


REFUSALS = {
    "needs epochs": (small, {"epochs": None}),
    "for Keras": (small, {"callbacks": [object()]}),
    "cannot use device": (small, {"device": "cuda:99"}),
    "Use CrossEntropyLoss": (lambda: fw.Torch(small(), nn.BCELoss()), {}),
    "already taken steps": (stepped, {}),
    "another module": (lambda: fw.Torch(small(), optimizer=SGD(small().parameters())), {}),
    "does not belong": (lambda: fw.Torch(small(), scheduler=StepLR(SGD(small().parameters()), 1)), {}),
    "ends after 10 steps": (lambda: fw.Torch(small(), scheduler=lambda o: OneCycleLR(o, 0.1, 10)), {}),
    "nn.ModuleList": (Loose, {}),
    "Raise batch_size": (lambda: nn.Sequential(nn.BatchNorm1d(5), small()), {"batch_size": 1}),
    "the shape that it was given": (small, {"augment": lambda batch: batch[:, 1:], "engine": "framework"}),
    "nothing to train": (lambda: small().requires_grad_(False), {}),
    "optimizer must be one of": (lambda: fw.Torch(small(), optimizer="adamm"), {}),
    "a value for each row": (
        lambda: fw.Torch(small(), lambda outputs, y: nn.functional.cross_entropy(outputs, y)),
        {"class_weight": "balanced"},
    ),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(loop, message):
    make, options = REFUSALS[message]
    with pytest.raises(fw.InputError, match=message):
        loop.run(make(), *loop.rows(5), **options)


OWN_LOSSES = {
    "flat values": (1, lambda outputs, y: ((outputs.squeeze() - y) ** 2).mean(), nn.MSELoss()),
    "flat values for torch's loss": (1, lambda outputs, y: F.mse_loss(outputs[:, 0], y), nn.MSELoss()),
    "unsqueezed values": (1, lambda outputs, y: (outputs - y.unsqueeze(1)).abs().mean(), nn.L1Loss()),
    "a column of values": (1, lambda outputs, y: ((outputs - y) ** 2).mean(), nn.MSELoss()),
    "flat labels": (
        1,
        lambda o, y: F.binary_cross_entropy_with_logits(o.view(-1), y),
        nn.BCEWithLogitsLoss(),
    ),
    "one-hot labels": (3, lambda o, y: -(y * o.log_softmax(1)).sum(1).mean(), nn.CrossEntropyLoss()),
}


@pytest.mark.parametrize("form", OWN_LOSSES)
def test_a_loss_gets_targets_in_the_form_that_it_was_written_for(loop, form):
    outputs, own, stock = OWN_LOSSES[form]
    module, (X, y) = small(outputs), loop.rows(5, classes=max(outputs, 2))
    y = X.sum(axis=1) if "values" in form else y
    ours, theirs = (loop.run(fw.Torch(module, loss, SGD), X, y) for loss in (own, stock))
    loop.assert_same_weights(ours.fold_model(0), theirs.fold_model(0))


class Penalised(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, outputs, y):
        return F.cross_entropy(outputs, y) + 0.05 * sum((p**2).sum() for p in self.module.parameters())


def test_a_penalty_on_the_weights_reaches_the_fits_copy(loop):
    module, rows = small(), loop.rows(5)
    penalised = Penalised(module)
    decayed = loop.run(fw.Torch(module, optimizer=partial(SGD, weight_decay=0.1)), *rows)
    for loss in penalised, lambda outputs, y: penalised(outputs, y):
        ours = loop.run(fw.Torch(module, loss, SGD), *rows)
        loop.assert_same_weights(ours.fold_model(0), decayed.fold_model(0))
    assert all(p.grad is None for p in module.parameters())
    with pytest.raises(fw.InputError, match="reads the weights of a module other than"):
        loop.run(fw.Torch(small(), penalised.forward), *rows)


def test_a_fold_model_has_its_own_fits_width():
    from sklearn.preprocessing import OneHotEncoder

    X = np.array([["a"], ["b"], ["b"]] * 10 + [["rare"]], dtype=object)
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    result = fw.cross_validate(
        lambda input_shape: nn.Linear(*input_shape, 2),
        X,
        np.arange(31) % 2,
        cv=3,
        epochs=1,
        preprocess=encoder,
    )
    assert sorted(result.fold_model(index).in_features for index in range(3)) == [2, 3, 3]
