import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor

import foldwise as fw


def test_a_deterministic_model_varies_only_with_the_split(slope, tmp_path):
    found = fw.variability(Ridge(), *slope, cv=3, draws=5, n_jobs=1)
    runs = [fw.cross_validate(Ridge(), *slope, cv=3, seed=seed, n_jobs=1) for seed in range(5)]
    assert found.table.sd["split"] == pytest.approx(np.std([r.summary.estimate["r2"] for r in runs], ddof=1))
    assert found.table.sd["seed"] == 0
    assert found.answer.startswith("The split moves R² more than the seed")
    assert found.answer in found.report(tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_barely_trained_network_varies_with_the_seed(blobs):
    model = fw.MLP((8,), optimizer="sgd", learning_rate=1e-6, same_init=True)
    found = fw.variability(model, *blobs, cv=3, epochs=1, metrics="log_loss")
    assert found.answer.startswith("The seed moves log loss more than the split")


def test_splits_without_chance_are_not_varied(blobs):
    found = fw.variability(fw.MLP((4,)), *blobs, time=np.arange(150), cv=3, epochs=2, draws=3)
    assert found.table.index.tolist() == ["seed"] and "splits are fixed" in found.answer


def test_the_learning_curve_tells_a_hungry_model_from_a_sated_one():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 6))
    y = X.sum(axis=1) + 0.1 * rng.normal(size=600)
    hungry, sated = (
        fw.learning_curve(m, X, y, cv=5, n_jobs=1) for m in (KNeighborsRegressor(), LinearRegression())
    )
    assert hungry.table.rows.tolist() == [60, 120, 240, 480] and hungry.table.estimate.is_monotonic_increasing
    assert hungry.answer.startswith("More data would probably help")
    assert "unlikely" in sated.answer
    whole = fw.cross_validate(KNeighborsRegressor(), X, y, cv=5, n_jobs=1).summary.loc["r2"]
    assert hungry.table.loc[1.0, ["estimate", "low", "high"]].tolist() == whole.tolist()[:3]
    assert hungry.plot().axes[0].lines[0].get_ydata().tolist() == hungry.table.estimate.tolist()


@pytest.mark.parametrize("rule", ["groups", "time", None])
def test_subsets_are_nested_and_obey_classes_groups_and_time(blobs, rule):
    X, y = blobs
    seen, codes = [], np.arange(150) // 6

    class Spy(GaussianNB):
        def fit(self, rows, y, sample_weight=None):
            seen.append(np.flatnonzero(np.isin(X[:, 0], rows[:, 0])))
            return super().fit(rows, y)

    fw.learning_curve(Spy(), X, y, cv=0.2, shares=(0.25, 0.5, 1), n_jobs=1, **({rule: codes} if rule else {}))
    quarter, half, whole = seen[-3:]
    assert set(quarter) < set(half) < set(whole) and np.ptp(np.bincount(y[quarter])) <= 1
    if rule:
        assert set(np.bincount(codes[quarter])) == {0, 6}
    if rule == "time":
        assert quarter.tolist() == whole[-len(quarter) :].tolist()


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        ("learning_curve", {"shares": [1]}, "two or more"),
        ("learning_curve", {"shares": [50, 100]}, "up to 1"),
        ("learning_curve", {"out": "folder"}, "does not apply"),
        ("variability", {"draws": 1}, "at least 3"),
    ],
)
def test_mistakes_are_refused(blobs, function, options, message):
    with pytest.raises(fw.InputError, match=message):
        getattr(fw, function)(GaussianNB(), *blobs, **options)
