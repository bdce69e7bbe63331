"""The plots as figures, and the tables behind them against scikit-learn."""

import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn import calibration, metrics

import foldwise as fw


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("name", ["estimates", "curves", "confusion", "classes", "roc", "groups"])
def test_a_figure_can_be_saved_whatever_the_labels(result_of, name):
    settings = dict(dict.items(matplotlib.rcParams))  # Reading "backend" the usual way would choose one.
    figure, file = result_of("awkward").plot(name), io.BytesIO()
    figure.savefig(file, format="pdf")
    assert isinstance(figure, Figure) and file.getvalue().startswith(b"%PDF")
    assert dict(dict.items(matplotlib.rcParams)) == settings


@pytest.mark.parametrize(
    ("name", "message"),
    [("roc", "Choose from .*residuals"), ("rock", "must be one of"), ("mistakes", "no plot")],
)
def test_a_plot_that_does_not_exist_is_refused(result_of, name, message):
    with pytest.raises(fw.InputError, match=message):
        result_of("regression").plot(name)


def test_curves_are_the_mean_of_the_history(result_of):
    result = result_of("binary")
    means = result.history.groupby("epoch")[["loss", "val_loss"]].mean()
    np.testing.assert_allclose(result.table("curves")[["training", "validation"]], means, rtol=1e-5)
    drawn = [line.get_ydata() for line in result.plot("curves").axes[0].lines]
    np.testing.assert_allclose(np.transpose(drawn), means, rtol=1e-5)


@pytest.mark.parametrize("kind", ["binary", "multiclass", "weights"])
def test_class_tables_agree_with_scikit_learn(result_of, kind):
    result = result_of(kind)
    tested, weights = result.predictions, result.run.metadata.weights
    pair = {"y_true": tested["y_true"], "y_pred": tested["y_pred"]}
    pair["sample_weight"] = None if weights is None else weights[tested["row"]]
    np.testing.assert_allclose(result.table("confusion"), metrics.confusion_matrix(**pair))
    by_class = result.table("classes").sort_values("class")[["precision", "recall", "f1"]]
    np.testing.assert_allclose(by_class.T, metrics.precision_recall_fscore_support(**pair)[:3])

    label = result.labels[1]
    ranked = tested["y_true"] == label, tested[f"proba_{label}"]
    curve = result.table("roc").query("`class` == @label")
    area = np.trapezoid(curve["recall"], curve["false_positive_rate"])
    assert area == pytest.approx(
        metrics.roc_auc_score(*ranked, sample_weight=pair["sample_weight"]), abs=2e-3
    )
    point = result.table("precision_recall").query("`class` == @label").iloc[50]
    chosen = ranked[1] >= point["threshold"]
    assert point["precision"] == pytest.approx(
        metrics.precision_score(ranked[0], chosen, sample_weight=pair["sample_weight"])
    )


def test_calibration_agrees_with_scikit_learn(result_of):
    result = result_of("binary")
    tested = result.predictions
    expected = calibration.calibration_curve(tested["y_true"] == "yes", tested["proba_yes"], n_bins=10)
    np.testing.assert_allclose(
        result.table("calibration")[["observed", "probability"]].T, expected, rtol=1e-5
    )


def test_regression_tables_agree_with_the_predictions(result_of):
    result = result_of("groups")
    errors = (result.predictions["y_true"] - result.predictions["y_pred"]).set_axis(result.predictions["row"])
    by_group = errors.abs().groupby(errors.index % 30).mean().sort_values(ascending=False)
    pd.testing.assert_series_equal(
        result.table("groups").set_index("group")["mae"], by_group, check_names=False
    )
    assert result.table("mistakes")["row"].tolist() == errors.abs().nlargest(20).index.tolist()
    residuals = result.table("residuals")
    np.testing.assert_allclose(residuals["residual"], errors[residuals["row"]])
    several = result_of("targets")
    assert several.table("targets")["r2"].mean() == pytest.approx(several.summary["estimate"]["r2"])


def test_a_fold_unlike_the_others_is_marked(slope):
    X, y = slope
    groups = np.arange(150) // 15
    result = fw.cross_validate(
        fw.MLP((8,)), X, y + 400 * (groups == 7), groups=groups, cv="loo", metrics="mae"
    )
    folds = result.table("folds")
    assert folds["outlier"][7] and folds["outlier"].sum() <= 2
