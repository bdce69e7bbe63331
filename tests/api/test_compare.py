import json
import re

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC

import foldwise as fw
from foldwise.stats import difference


def run(model, X, y, **options):
    return fw.cross_validate(model, X, y, **{"cv": 5, "n_jobs": 1} | options)


def test_pairs_hold_a_minus_b_with_adjusted_p_values(blobs):
    models = {"constant": DummyClassifier(), "network": fw.MLP((16,)), "linear": LogisticRegression()}
    results = {name: run(model, *blobs) for name, model in models.items()}
    comparison = fw.compare(results)
    pairs = comparison.pairs
    assert list(zip(pairs.a, pairs.b, strict=True)) == [
        ("constant", "network"),
        ("constant", "linear"),
        ("network", "linear"),
    ]
    raw = []
    for pair in pairs.itertuples():
        a, b = results[pair.a], results[pair.b]
        assert pair.difference == pytest.approx(a.summary.estimate.iloc[0] - b.summary.estimate.iloc[0])
        assert pair.low < pair.difference < pair.high
        assert pair.worse + pair.tie + pair.better == pytest.approx(1)
        raw.append(difference(a.metrics[0], a.run.out_of_fold, b.run.out_of_fold).p_value)
    assert pairs.p_value.min() == pytest.approx(3 * min(raw))
    assert pairs.worse[0] > 0.99
    assert "is better than constant, but these data cannot tell it from" in comparison.verdict
    assert "Holm" in comparison.methods
    assert json.loads(json.dumps(comparison.to_dict(), allow_nan=False))["pairs"][0]["a"] == "constant"


def test_each_verdict_on_two(blobs):
    linear, bayes, constant = (
        run(m, *blobs) for m in (LogisticRegression(), GaussianNB(), DummyClassifier())
    )
    assert fw.compare({"a": constant, "b": linear}).verdict.startswith("b is better than a on accuracy")
    assert fw.compare({"a": linear, "b": bayes}).verdict.startswith("These data cannot tell")
    assert "practically equal" in fw.compare({"a": linear, "b": bayes}, tie=0.3).verdict
    assert fw.compare([linear, linear]).pairs.p_value[0] == 1


def test_a_loss_is_better_when_lower(slope):
    comparison = fw.compare({"shrunk": run(Ridge(1e4), *slope), "plain": run(Ridge(), *slope)}, "rmse")
    assert comparison.verdict.startswith("plain is better than shrunk on RMSE")
    assert comparison.pairs.difference[0] > 0 and comparison.pairs.worse[0] > 0.99


def test_default_runs_are_comparable_across_engines_columns_and_shapes(blobs):
    X, y = blobs
    results = {
        "table": fw.cross_validate(GaussianNB(), X, y, n_jobs=1),
        "fewer columns": fw.cross_validate(fw.MLP((4,)), X[:, :4], y, epochs=2),
        "pictures": fw.cross_validate(fw.MLP((4,)), X[:, :4].reshape(-1, 2, 2), y, epochs=2),
    }
    comparison = fw.compare(results)
    first_repeat = results["table"].scores.query("repeat == 0").accuracy.mean()
    assert comparison.summary.estimate["table"] == pytest.approx(first_repeat)
    assert "only the 10 of its 50 fits" in comparison.methods


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": 1}, "seeds are 0 and 1.*cv=earlier_result"),
        ({"cv": 6}, "5 stratified folds and the other 6.*cv=earlier_result"),
        ({"groups": np.arange(150) // 5}, "groups differ"),
        ({"sample_weight": 1 + np.arange(150) % 2}, "weighted differently"),
        ({"y": np.arange(150) % 2}, "targets differ"),
    ],
)
def test_results_that_cannot_be_paired_are_refused_with_the_cause(blobs, change, cause):
    X, y = blobs
    with pytest.raises(fw.InputError, match=cause):
        fw.compare([run(GaussianNB(), X, y), run(GaussianNB(), X, **{"y": y} | change)])


def test_reusing_folds_makes_another_seed_comparable(blobs):
    first = run(GaussianNB(), *blobs)
    assert fw.compare([first, run(GaussianNB(), *blobs, cv=first, seed=5)]).pairs.difference[0] == 0


def test_bad_arguments_are_refused(blobs):
    result, margins = run(GaussianNB(), *blobs), run(LinearSVC(), *blobs)
    for arguments, message in [
        ((result,), "two or more"),
        (([result],), "two or more"),
        (([result, GaussianNB()],), "cross_validate first"),
        (([result, result], "acuracy"), "Did you mean 'accuracy'"),
        (([result, result], None, -1), "tie must be"),
        (({"a": result, "svm": margins}, "log_loss"), "svm cannot be scored"),
    ]:
        with pytest.raises(fw.InputError, match=message):
            fw.compare(*arguments)


def test_findings_come_before_scores_and_names_stay_text(blobs, tmp_path):
    name = "<script>$x$" + "long " * 30
    comparison = fw.compare({name: run(DummyClassifier(), *blobs), "b": run(GaussianNB(), *blobs)})
    page = comparison.report(tmp_path / "report.html").read_text(encoding="utf-8")
    for view in str(comparison), comparison._repr_html_(), page[page.index("<main>") :]:
        assert view.index("no-better-than-baseline") < re.search(r"0\.333\s*(</td>|  )", view).start()
    assert "<script" not in page + comparison._repr_html_()
    assert max(map(len, str(comparison).splitlines())) <= 80
    assert comparison.plot("differences").axes[0].get_xlabel() == "difference in accuracy"
