"""`fw.MLP()` beside the best of three scikit-learn models, on the same repeated folds.

python -m benchmarks.default_network FOLDER

FOLDER holds the public tables named below, which are not part of this project. Without it, only the sets
that scikit-learn bundles or generates are scored.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor

import foldwise as fw
from benchmarks.timing import print_table
from foldwise.data.tables import Table

FILES = {
    "sonar.csv": {},
    "pima-indians-diabetes.csv": {},
    "ecoli.csv": {},
    "penguins.csv": {"y": "species"},
    "titanic.csv": {"y": "survived"},
    "Telco-Customer-Churn.csv": {},
    "concrete.csv": {},
    "winequality-red.csv": {"task": "regression"},
    "heart.csv": {},
    "parkinsons.data": {"y": "status", "groups": fw.Part("name", "(.+)_")},
    "mammography.csv": {},
    "ENB2012_data.xlsx": {"y": ("Y1", "Y2")},
}
BUNDLED = {
    "breast cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
    "diabetes": lambda: datasets.load_diabetes(return_X_y=True),
    "iris": lambda: datasets.load_iris(return_X_y=True),
    "wine cultivars": lambda: datasets.load_wine(return_X_y=True),
    "digits": lambda: datasets.load_digits(return_X_y=True),
    "Hastie 10.2": lambda: datasets.make_hastie_10_2(1500, random_state=1),
    "circles": lambda: datasets.make_circles(300, noise=0.15, factor=0.6, random_state=1),
    "Friedman 2": lambda: datasets.make_friedman2(500, noise=100, random_state=1),
    "sparse linear": lambda: datasets.make_sparse_uncorrelated(300, random_state=1),
    "wide linear": lambda: datasets.make_regression(250, 30, noise=60, random_state=0),
}


def rivals(task: str) -> list[object]:
    network = MLPRegressor if task == "regression" else MLPClassifier
    linear = Ridge() if task == "regression" else LogisticRegression(max_iter=1000)
    return [linear, network(), network(hidden_layer_sizes=(128, 64), early_stopping=True)]


def contest(name: str, table: Table, options: dict) -> list[object]:
    """A table is imputed, scaled and encoded alike for every model. The rivals run in scikit-learn itself."""
    ours = fw.cross_validate(fw.MLP(), table, **options)
    theirs = [
        fw.cross_validate(model, table, cv=ours, engine="framework", **options) for model in rivals(ours.task)
    ]
    score, *others = (result.summary.estimate.iloc[0] for result in (ours, *theirs))
    return [
        name,
        ours.summary.index[0],
        *(f"{value:.3f}" for value in (*others, score)),
        f"{score - max(others):+.3f}",
    ]


def main(folder: Path | None = None) -> None:
    warnings.filterwarnings("ignore")
    tables = {
        name: (fw.read_table(next(folder.rglob(name))), options) for name, options in FILES.items() if folder
    }
    for name, load in BUNDLED.items():
        X, y = load()
        tables[name] = Table(pd.DataFrame(X), has_header=True, notes=()), {"y": y}
    rows = [contest(name, *table) for name, table in tables.items()]
    print_table(["Data", "Metric", "Linear", "MLP", "MLP 128-64, stopped early", "`fw.MLP()`", "Lead"], rows)
    leads = [float(row[-1]) for row in rows]
    print(f"Lead: mean {np.mean(leads):+.3f}, median {np.median(leads):+.3f}, worst {min(leads):+.3f}\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
