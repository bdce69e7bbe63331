"""Format 1 folders whose pickles name modules and classes that have since moved."""

import sys
from pathlib import Path

import numpy as np
import pytest
from storage.make_format_1_pickles import in_keras, in_torch, rows

import foldwise as fw

FOLDER = Path(__file__).with_name("format_1") / "pickled"
NAMES = sorted(path.stem for path in FOLDER.glob("*.txt"))
LIKE = {"keras": in_keras, "torch": in_torch}

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
    pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="The pickles hold Python 3.11's bytecode"),
]


@pytest.mark.parametrize("name", NAMES)
def test_a_run_opens_and_predicts_as_it_did(name):
    X, _ = rows()
    result = fw.load(FOLDER / name, trust=True)
    expected = np.loadtxt(FOLDER / f"{name}.txt")
    np.testing.assert_allclose(result.predict_proba(X), expected, atol=1e-5)
    assert result.predict(X).tolist() == expected.argmax(axis=1).tolist()
    if build := LIKE.get(name.partition("-")[0]):
        like = build(frozen=name.endswith("frozen"))
        assert type(result.fold_model(0, like=like)) is type(like)


def test_a_stored_function_scores_again():
    results = {name: fw.load(FOLDER / name, trust=True) for name in ("transformer", "estimator")}
    expected = results["estimator"].summary.estimate["accuracy"]
    assert fw.compare(results, "hits").summary.estimate["estimator"] == pytest.approx(expected)
