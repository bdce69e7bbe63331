import types
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from execution.builders import keras_model, torch_model
from execution.failures import CountsArrivals, Fickle, contents, fit_files, noted, script
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler

import foldwise as fw
from foldwise.api.config import Config
from foldwise.api.experiment import prepare
from foldwise.api.training import trained
from foldwise.engines.hashing import fingerprint

pytestmark = pytest.mark.usefixtures("no_drawing")


def test_only_missing_fits_are_trained(tmp_path, blobs):
    call = {"cv": 4, "epochs": 3, "patience": 2, "out": tmp_path}
    whole = fw.cross_validate(fw.MLP(), *blobs, **call)
    (tmp_path / "fits/000002.record").unlink()
    with pytest.raises(fw.InputError, match=r"unfinished: it has 3 of 4 fits.*fw\.cross_validate"):
        fw.load(tmp_path)
    kept = fit_files(tmp_path)
    resumed = fw.cross_validate(fw.MLP(), *blobs, **call, n_jobs=1)
    assert kept.items() <= fit_files(tmp_path).items()
    for name in "summary", "history", "predictions":
        pd.testing.assert_frame_equal(getattr(resumed, name), getattr(whole, name), check_exact=True)
    np.testing.assert_array_equal(resumed.predict_proba(blobs[0]), whole.predict_proba(blobs[0]))


def test_other_metrics_or_a_refit_reuse_the_fits(tmp_path, notes, numbered):
    call = numbered | {"model": Fickle(str(notes), row=-1), "n_jobs": 1, "out": tmp_path / "run"}
    (notes / "armed").unlink()
    fw.cross_validate(**call)
    before = len(noted(notes / "fits"))
    fw.cross_validate(**call, metrics="mcc", refit=True)
    assert len(noted(notes / "fits")) == before + 1
    assert list(fw.load(tmp_path / "run").summary.index) == ["mcc"]


@pytest.mark.parametrize("builder", [keras_model, torch_model])
def test_a_search_over_a_frameworks_builder_resumes(tmp_path, blobs, builder):
    call = {"X": blobs[0], "y": blobs[1], "cv": 2, "epochs": 2, "n_jobs": 1}
    whole = fw.search(builder, {"rate": [0.01, 0.5]}, **call, out=tmp_path)
    alone = fw.cross_validate(partial(builder, **whole.best_params), **call, refit=True)
    assert whole.candidates.score.iloc[0] == alone.summary.estimate["accuracy"]
    (tmp_path / "candidates/0001/outer/fits/000000.record").unlink()
    resumed = fw.search(builder, {"rate": [0.01, 0.5]}, **call, out=tmp_path)
    assert resumed.to_dict() == whole.to_dict()
    np.testing.assert_array_equal(resumed.predict_proba(blobs[0]), alone.predict_proba(blobs[0]))


def test_an_edited_estimator_is_refused(tmp_path, numbered):
    def scaling(by):
        class Scaling(GaussianNB):
            def predict_proba(self, X):
                return super().predict_proba(X * by)

        return Scaling()

    first = fw.cross_validate(scaling(1), **numbered, n_jobs=1, out=tmp_path)
    with pytest.raises(fw.InputError, match="differs in: model's code"):
        fw.cross_validate(scaling(2), **numbered, n_jobs=1, out=tmp_path)
    resumed = fw.cross_validate(scaling(1), **numbered, n_jobs=1, out=tmp_path)
    assert resumed.summary.equals(first.summary)
    with pytest.raises(fw.InputError, match=r"pickled .*fw\.load\(folder, trust=True\)"):
        resumed.predict(numbered["X"])


def shifted(by):
    return lambda batch: batch + by


@pytest.mark.parametrize(
    "first, second, named",
    [
        ({}, lambda X, y: {"X": np.where(X[7, 2] == X, 0, X)}, "in: features"),
        ({}, lambda X, y: {"y": y + 1}, "in: targets"),
        ({}, lambda X, y: {"groups": np.arange(150) // 2}, "groups"),
        ({}, lambda X, y: {"sample_weight": 1 + y}, "sample_weight"),
        ({}, {"cv": 4}, r"fits \(3 there, 4 here\); splits"),
        ({}, {"epochs": 2}, r"epochs \(1 there, 2 here\)"),
        ({}, {"seed": 1}, r"seed \(0 there, 1 here\)"),
        ({}, {"class_weight": "balanced"}, "class_weight"),
        ({}, {"model": fw.MLP(hidden=(5,))}, r"hidden \(\(4,\) there, \(5,\) here"),
        ({}, {"model": fw.MLP(hidden=(4,), learning_rate=0.5)}, r"learning_rate \(None there, 0.5 here"),
        ({}, {"model": fw.MLP(hidden=(4,), same_init=True)}, "initial weights"),
        ({}, {"preprocess": None}, r"preprocess \(auto there, None here\)"),
        ({"preprocess": MinMaxScaler()}, {"preprocess": MinMaxScaler((0, 2))}, "in: preprocess"),
        (
            {"preprocess": FunctionTransformer(lambda X: X + 1)},
            {"preprocess": FunctionTransformer(lambda X: X - 1)},
            "in: preprocess",
        ),
        ({"augment": shifted(0.1)}, {"augment": shifted(0.2)}, "in: augment"),
    ],
)
def test_anything_else_is_refused_by_name(tmp_path, blobs, first, second, named):
    call = {"model": fw.MLP(hidden=(4,)), "X": blobs[0], "y": blobs[1], "cv": 3, "epochs": 1, "out": tmp_path}
    fw.cross_validate(**call | first)
    before = contents(tmp_path)
    with pytest.raises(fw.InputError, match=named):
        fw.cross_validate(**call | first | (second(*blobs) if callable(second) else second))
    assert contents(tmp_path) == before
    fw.cross_validate(**call | first)


def test_fingerprints_agree_between_processes_and_see_edits(tmp_path):
    source = """
        import pandas as pd
        from foldwise.engines.hashing import fingerprint
        from sklearn.compose import make_column_transformer
        from sklearn.preprocessing import FunctionTransformer
        NOISE, rng = 1, np.random.default_rng()
        class Jitter:
            def __call__(self, batch):
                return batch + NOISE * rng.normal() if "a" in {"a", "b", "c", "d"} else batch
        frame = pd.DataFrame({"a": ["x", None], "b": pd.Categorical([1, 2]), "c": pd.to_datetime([0, 1])})
        values = frame, make_column_transformer((FunctionTransformer(lambda X: np.log(X)), ["a"])), Jitter()
        print(fingerprint(values))
        NOISE = 2
        print(fingerprint(values))
    """
    with script(tmp_path, source) as one, script(tmp_path, source) as other:
        (hashes, errors), (again, _) = one.communicate(), other.communicate()
    assert hashes == again and len(set(hashes.split())) == 2, errors


def test_fingerprints_cover_every_value():
    frame = pd.DataFrame({"text": ["a"] * 300_000})
    assert fingerprint(frame) != fingerprint(frame.assign(text=["a"] * 299_999 + ["b"]))


@pytest.mark.parametrize("name", ["thesis.txt", "foldwise.json"])
def test_a_strangers_folder_is_never_written_into(tmp_path, blobs, name):
    (tmp_path / name).write_text("[1]")
    for out in tmp_path, tmp_path / name:
        with pytest.raises(fw.InputError, match="is not a foldwise run"):
            fw.cross_validate(fw.MLP(), *blobs, cv=2, epochs=1, out=out)
    assert contents(tmp_path) == {tmp_path / name: b"[1]"}


def test_experiments_train_together_and_fail_apart(tmp_path, notes, numbered, monkeypatch):
    # Otherwise a worker that is slow to stop after the failure is replaced by a third.
    monkeypatch.setattr("foldwise.execution.processes.SECONDS_TO_HALT", 90)

    def experiment(model, **options):
        return prepare(Config(model, **numbered, **options, n_jobs=2))

    def train_together(experiments, folders, within):
        with trained(experiments, folders, within) as runs:
            return runs

    failing = experiment(Fickle(str(notes), "raise", 59), preprocess=CountsArrivals(str(notes), 2))
    sound = experiment(Fickle(str(tmp_path)), preprocess=CountsArrivals(str(notes)))
    sound = replace(sound, trainer=replace(sound.trainer, preparation=failing.trainer.preparation))
    experiments, folders = (
        [failing, sound, experiment(fw.MLP(hidden=(2,)))],
        [tmp_path / "a", tmp_path / "b", None],
    )
    error, run, compiled = train_together(experiments, folders=folders, within=tmp_path)
    assert isinstance(error, fw.FitError) and len(run.outcomes) == len(compiled.outcomes) == 6
    arrivals = noted(notes / "arrivals")
    assert len(arrivals) == len(set(arrivals)) == 2
    assert not [
        path for path in folders[1].iterdir() if path.suffix in (".csv", ".html") or "board" in path.name
    ]

    (notes / "armed").unlink()
    before = noted(tmp_path / "fits")
    mended, again, _ = train_together(experiments, folders=folders, within=tmp_path)
    assert noted(tmp_path / "fits") == before
    np.testing.assert_array_equal(mended.out_of_fold.confidence, again.out_of_fold.confidence)


@pytest.mark.parametrize(
    "edited", ["SHIFT = 0", "def scale(self): return 1", "def helper(batch): return batch + 0"]
)
def test_an_edit_that_is_reached_indirectly_is_refused(blobs, tmp_path, edited):
    source = """
def helper(batch): return batch + 0
class Augment:
    SHIFT = 0
    @property
    def scale(self): return 1
    def __call__(self, batch): return own.helper(batch) * self.scale + self.SHIFT
"""

    def run(text):
        module = types.ModuleType("own")
        module.own = module
        exec(text, vars(module))
        fw.cross_validate(fw.MLP((4,)), *blobs, cv=2, epochs=1, augment=module.Augment(), out=tmp_path)

    run(source)
    run(source)
    with pytest.raises(fw.InputError, match="differs in: augment"):
        run(source.replace(edited, edited + " + 1"))
