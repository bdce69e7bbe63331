"""Resuming refuses every edit that could change a fit, and accepts the same call made again."""

import functools
import json
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import sklearn
from execution.failures import contents, fit_files, script
from scipy import sparse
from sklearn.naive_bayes import GaussianNB
from storage.make_format_1 import table

import foldwise as fw
from foldwise.engines.hashing import fingerprint

pytestmark = pytest.mark.usefixtures("no_drawing")

# Each script makes `call`. Every «before|after» in it is one edit.
TORCH = """
import functools, torch
from torch import nn
torch.manual_seed(0)
SHIFT = «0|1»
@functools.cache
def offset(): return «0|1»
class Net(nn.Module):
    calls = 0
    heat, _cold = «1|2», «1|2»
    def __init__(self):
        super().__init__()
        self.layer, self._gain = nn.Linear(5, 3), «1|2»
    @property
    def scale(self): return «1|2»
    def forward(self, x):
        Net.calls += 1
        def inner(x): return x + SHIFT + offset() + «0|1»
        return self.layer(inner(x)) * self._gain * self.scale / self.heat / self._cold
net, teacher = Net(), nn.Linear(3, 3).requires_grad_(False)
teacher.bias += «0|1»
net.handle = net.layer.register_forward_hook(lambda layer, x, y: y * «1|2»)
net.layer.weight.register_hook(lambda gradient: gradient * «1|0»)
entropy = nn.CrossEntropyLoss(torch.tensor([1.0, 1, «1|5»]))
def loss(outputs, targets): return entropy(teacher(outputs), targets)
def schedule(optimizer): return torch.optim.lr_scheduler.MultiStepLR(optimizer, [1], «0.1|0.5»)
call = dict(model=fw.Torch(net, loss, scheduler=schedule), epochs=2)
"""
KERAS = """
import keras
keras.utils.set_random_seed(0)
class Gain(keras.layers.Layer):
    heat = «1|2»
    def __init__(self):
        super().__init__()
        self._gain, self.gain_function = «1|2», lambda x: x * «1|2»
    def call(self, x): return self.gain_function(x) * self._gain / self.heat
start = keras.Input((5,))
hidden = keras.layers.Dropout(0.5, seed=«1|2»)(Gain()(start))
last = keras.layers.Dense(3, "softmax", kernel_regularizer=keras.regularizers.L2(«0.1|0.2»))
model = keras.Model(start, last(hidden))
optimizer = keras.optimizers.AdamW(keras.optimizers.schedules.PiecewiseConstantDecay([4], [0.1, «0.0|0.1»]))
optimizer.exclude_from_weight_decay([last.«bias|kernel»])
model.compile(optimizer, "sparse_categorical_crossentropy", loss_weights=«1.0|2.0»)
call = dict(model=model, epochs=2)
"""
KERAS_COMPILED = """
import keras
keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(3, "softmax")])
rate = keras.optimizers.schedules.PiecewiseConstantDecay([50], [0.1, «0.0|0.1»])
model.compile(keras.optimizers.SGD(rate), "sparse_categorical_crossentropy")
call = dict(model=model, epochs=1, batch_size=1, engine="compiled")
"""
BUILDER = """
import random
from torch import nn
built, count = [], 0
def build():
    global count
    count += 1
    built.append(1)
    rare = random.random() < 1e-9
    return nn.Sequential(nn.Dropout(«0.2|0.3» if rare else 0.1), nn.Linear(5, 3))
call = dict(model=build, epochs=1, engine="compiled")
"""
SKLEARN = """
from sklearn.linear_model import SGDClassifier
from sklearn.preprocessing import FunctionTransformer, StandardScaler
fitted = StandardScaler().fit(np.eye(5) * «1|2»)
model = SGDClassifier(random_state=np.random.RandomState(«0|1»), class_weight={0: «1|2»})
call = dict(model=model, preprocess=FunctionTransformer(lambda X: fitted.transform(X)), pretrained=True)
"""
SCRIPTS = {"torch": TORCH, "keras": KERAS, "compiled": KERAS_COMPILED, "builder": BUILDER, "sklearn": SKLEARN}


def versions_of(text):
    """The script as it was, and then with each edit alone."""
    pieces = text.replace("»", "«").split("«")
    for edited in -1, *range(1, len(pieces), 2):
        yield "".join(p.split("|")[at == edited] if at % 2 else p for at, p in enumerate(pieces))


def call_of(text):
    scope = {"__name__": "own", "fw": fw, "np": np}
    exec(text, scope)
    return scope["call"] | {"cv": 2, "n_jobs": 1}


@pytest.mark.parametrize("name", SCRIPTS)
def test_each_edit_is_refused_and_no_edit_resumes(tmp_path, blobs, name):
    original, *edited = versions_of(SCRIPTS[name])
    data, call = {"X": blobs[0], "y": blobs[1], "out": tmp_path}, call_of(original)
    fw.cross_validate(**call, **data)
    stored = fit_files(tmp_path)
    for again in call, call_of(original):
        fw.cross_validate(**again, **data)
    assert fit_files(tmp_path) == stored
    for text in edited:
        with pytest.raises(fw.InputError, match=r"differs in: (model's|preprocess)"):
            fw.cross_validate(**call_of(text), **data)
            pytest.fail(text)


def test_a_new_process_resumes(tmp_path):
    source = f"""
        from foldwise.engines.hashing import fingerprint
        for text in {[next(versions_of(text)) for text in SCRIPTS.values()]!r}:
            exec(text, scope := dict(__name__="own", fw=fw, np=np))
            print(fingerprint(scope["call"]))
    """
    with script(tmp_path, source) as process:
        hashes, errors = process.communicate()
    here = []
    for text in SCRIPTS.values():
        exec(next(versions_of(text)), scope := {"__name__": "own", "fw": fw, "np": np})
        here.append(fingerprint(scope["call"]))
    assert hashes.split() == here, errors


def test_outputs_show_an_edit_that_the_code_does_not(tmp_path, blobs):
    import torch

    class Configured(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x) * float(Path(self.file).read_text())

    model, file = Configured(5, 3), tmp_path / "gain.txt"
    model.file = str(file)
    call = {"cv": 2, "epochs": 1, "n_jobs": 1, "out": tmp_path / "run", "engine": "framework"}
    for gain in "1", "1.0001":  # As another machine might round it.
        file.write_text(gain)
        fw.cross_validate(model, *blobs, **call)
    file.write_text("1.1")
    with pytest.raises(fw.InputError, match="differs in: the untrained model's outputs"):
        fw.cross_validate(model, *blobs, **call)


def test_settings_targets_and_the_order_of_rows_count(tmp_path, blobs, monkeypatch):
    X, y = blobs[0], blobs[1] % 2
    train, test = np.arange(100), np.arange(100, 150)
    call = {"model": GaussianNB(), "X": X, "y": y, "cv": [(train, test)], "n_jobs": 1, "out": tmp_path}
    fw.cross_validate(**call)
    fw.cross_validate(**call, positive=0)
    soft = 0.1 + 0.8 * np.eye(2)[y]
    changes = [({"y": y[:, None]}, "targets"), ({"cv": [(train[::-1], test)]}, "splits")]
    for change, named in changes:
        with pytest.raises(fw.InputError, match=f"differs in: {named}"):
            fw.cross_validate(**call | change)
    with sklearn.config_context(transform_output="pandas"), pytest.raises(fw.InputError, match="differs in"):
        fw.cross_validate(**call)
    smoothed = call | {"model": fw.MLP((4,)), "epochs": 1, "task": "classification", "out": tmp_path / "soft"}
    fw.cross_validate(**smoothed | {"y": soft})
    with pytest.raises(fw.InputError, match="differs in: targets"):
        fw.cross_validate(**smoothed | {"y": 0.5 * soft + 0.25})
    monkeypatch.setattr(fw, "__version__", "99")
    with pytest.raises(fw.InputError, match="differs in: foldwise's version"):
        fw.cross_validate(**call)


@pytest.mark.parametrize("kind", ["run", "search"])
def test_a_folder_with_an_older_identity_is_not_resumed(tmp_path, kind):
    shutil.copytree(Path(__file__).with_name("format_1") / kind, folder := tmp_path / kind)
    before, call = contents(folder), {"cv": 2, "epochs": 3, "out": folder}
    with pytest.raises(fw.InputError, match=r"another release.*fw\.load.*new folder"):
        if kind == "run":
            fw.cross_validate(fw.MLP(hidden=(4,)), *table(), **call)
        else:
            fw.search(fw.MLP, {"hidden": [(2,), (3, 2)]}, *table(), **call)
    assert contents(folder) == before and json.loads((folder / "foldwise.json").read_text())["format"] == 1


def test_an_edit_in_a_package_of_ones_own_is_seen(tmp_path, monkeypatch):
    def hashed(folder, text):
        (tmp_path / folder / "mine").mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / "mine/__init__.py").write_text("from mine import settings\n" + text)
        (tmp_path / folder / "mine/settings.py").write_text("")
        with monkeypatch.context() as patch:
            patch.syspath_prepend(tmp_path / folder)
            import mine

            found = fingerprint(mine.augment)
        del sys.modules["mine"], sys.modules["mine.settings"]
        return found

    text = "settings.GAIN = {}\ndef augment(x):\n    import mine\n    return x * mine.settings.GAIN"
    for place in "editable", "site-packages":
        one, same, other = (hashed(f"{at}/{place}", text.format(gain)) for at, gain in enumerate((1, 1, 2)))
        assert one == same != other


def test_fingerprints_reach_any_depth_and_container():
    def chain(end):
        function = lambda: end  # noqa: E731
        for _ in range(400):
            function = (lambda inner: lambda: inner())(function)
        return function

    def ragged(end):
        return np.array([np.r_[np.zeros(2000), end, np.zeros(2000)], np.zeros(1)], object)

    def matrix(end):
        return sparse.csr_matrix(np.diag([1, end]))

    def named_partial(end):
        return functools.update_wrapper(functools.partial(np.clip, a_max=end), np.clip)

    def decorated(end):
        return functools.wraps(np.exp)(eval(f"lambda x: x * {end}"))

    for make in (
        chain,
        ragged,
        matrix,
        named_partial,
        decorated,
        np.random.default_rng,
        lambda end: types.SimpleNamespace(_end=end),
    ):
        assert fingerprint(make(1)) == fingerprint(make(1)) != fingerprint(make(2))
    used = matrix(1)
    assert used.has_canonical_format and fingerprint(used) == fingerprint(matrix(1))
