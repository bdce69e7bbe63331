"""An evaluation needs no model, cannot be changed, and is what results and searches are built on."""

import inspect
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest

import foldwise as fw
from foldwise.execution.run import Metadata
from foldwise.results.evaluation import Evaluation, estimate_all

SMALL = {"cv": 3, "epochs": 2}


@pytest.mark.parametrize("data", ["blobs", "slope"])
def test_the_same_predictions_without_a_model_give_the_same_tables(data, request, tmp_path):
    result = fw.cross_validate(fw.MLP((4,)), *request.getfixturevalue(data), **SMALL)
    metadata = Metadata(**{each.name: getattr(result.metadata, each.name) for each in fields(Metadata)})
    oof = metadata.out_of_fold([each.prediction for each in result.outcomes], data == "blobs")
    bare = Evaluation(
        metadata=metadata,
        out_of_fold=oof,
        metrics=result.metrics,
        estimates=estimate_all(result.metrics, oof),
    )
    for table in "summary", "scores", "predictions":
        pd.testing.assert_frame_equal(getattr(bare, table), getattr(result, table))
    assert "The model was MLP" in result.methods and "The model was MLP" not in bare.methods
    page = bare.report(tmp_path / "report.html").read_text()
    assert "Score of each fit" in page and "Loss by epoch" not in page
    assert fw.compare([result, bare]).pairs.difference.item() == 0


def test_a_result_stays_as_it_is(blobs):
    result = fw.cross_validate(fw.MLP((4,)), *blobs, **SMALL)
    printed, summary = str(result), result.summary
    summary.iloc[0, 0], summary["extra"] = -1, 0
    for name in "summary", "estimates", "findings", "run":
        with pytest.raises(AttributeError):
            setattr(result, name, None)
    assert str(result) == printed and "extra" not in result.summary


@pytest.mark.parametrize("nested", [False, True])
def test_a_search_offers_a_results_tables(blobs, nested, tmp_path):
    space = {"learning_rate": [0.01, 0.0101, 0.0102, 0.0103], "hidden": [(4,), (5,)]}
    found = fw.search(fw.MLP, space, *blobs, **SMALL, nested=nested, out=tmp_path)
    winner = fw.cross_validate(fw.MLP(**found.best_params), *blobs, **SMALL)
    for search in found, fw.load(tmp_path):
        pd.testing.assert_frame_equal(search.history, winner.history)
        tested = search.predictions
        hits = (tested.y_true == tested.y_pred).groupby(tested.fold).mean()
        np.testing.assert_allclose(search.scores.accuracy, hits)
        assert tested.equals(winner.predictions) == (
            not nested or set(found.selection.picks) == {found.selection.best}
        )
        assert search.table("confusion").to_numpy().sum() == 150
        assert search.plot("candidates").axes and search.plot("curves").axes


def test_the_signature_and_the_docstring_name_every_argument():
    names = list(inspect.signature(fw.cross_validate).parameters)
    assert names[:4] == ["model", "X", "y", "cv"] and names[-1] == "progress"
    assert [
        name
        for name in names
        if f"\n        {name}: " not in inspect.cleandoc(fw.cross_validate.__doc__).replace("\n", "\n    ")
    ] == []


def test_the_call_is_recorded_without_its_defaults_and_a_typo_is_named(blobs):
    result = fw.cross_validate(fw.MLP((4,)), *blobs, epochs=1, seed=0, cv=2)
    assert result.metadata.command == "fw.cross_validate(fw.MLP(hidden=(4,)), X, y, cv=2, epochs=1)"
    with pytest.raises(fw.InputError, match="Did you mean 'epochs'"):
        fw.cross_validate(fw.MLP(), *blobs, epoch=1)
