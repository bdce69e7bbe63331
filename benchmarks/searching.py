"""Searching: speed beside GridSearchCV, and the reported score on random labels."""

import numpy as np

import foldwise as fw
from benchmarks.baselines import Run
from benchmarks.timing import measure, print_table, print_verdicts, verdict
from benchmarks.workloads import digits

HIDDEN = [(32,), (64,), (64, 32), (128, 64)]
RATES = [0.001, 0.003, 0.01]
BATCH_SIZES = [32, 64]
EPOCHS, JOBS = 30, 2
DATA_SETS, ROWS = 200, 100


def splitter():
    from sklearn.model_selection import StratifiedKFold

    return StratifiedKFold(6, shuffle=True, random_state=0)


def foldwise_grid(nested: bool = False) -> Run:
    """Not nested, it trains the same fits as GridSearchCV."""
    X, y = digits()
    space = {"hidden": HIDDEN, "learning_rate": RATES, "batch_size": BATCH_SIZES}
    model = fw.MLP(activation="relu", optimizer="adam")

    def run() -> list[float]:
        found = fw.search(
            model, space, X, y, cv=splitter(), epochs=EPOCHS, preprocess=None, n_jobs=JOBS, nested=nested
        )
        return found.candidates["score"].tolist()

    return run


def nested_grid() -> Run:
    return foldwise_grid(nested=True)


def sklearn_grid() -> Run:
    """The same networks, batches and epochs, with no early stop, and likewise a refit."""
    from sklearn.model_selection import GridSearchCV
    from sklearn.neural_network import MLPClassifier

    X, y = digits()
    space = {"hidden_layer_sizes": HIDDEN, "learning_rate_init": RATES, "batch_size": BATCH_SIZES}
    model = MLPClassifier(alpha=0, max_iter=EPOCHS, n_iter_no_change=EPOCHS, random_state=0)
    grid = GridSearchCV(model, space, cv=splitter(), n_jobs=JOBS)
    return lambda: grid.fit(X, y).cv_results_["mean_test_score"].tolist()


def scores_on_random_labels(seed: int) -> list[float]:
    """Of 50 candidates."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(ROWS, 20)), rng.integers(2, size=ROWS)
    space = {"hidden": [(width,) for width in range(2, 12)], "learning_rate": np.geomspace(1e-3, 0.1, 5)}
    options = {"cv": 5, "epochs": 5, "metrics": "accuracy", "refit": False, "seed": seed, "progress": False}
    default, nested = (
        fw.search(fw.MLP(optimizer="adam"), space, X, y, nested=nested, **options) for nested in (True, False)
    )
    reported = [found.summary["estimate"].iloc[0] for found in (default, nested)]
    return [default.candidates["score"].iloc[0], *reported]


def selection_bias(data_sets: int = DATA_SETS) -> list[list[object]]:
    scores = np.array([scores_on_random_labels(seed) for seed in range(data_sets)])
    names = "Best candidate's own", "Reported by default", "Reported with nested=False"
    means, errors = scores.mean(axis=0), scores.std(axis=0, ddof=1) / np.sqrt(data_sets)
    print_table(
        [f"Accuracy on {data_sets} sets of random labels", "Mean", "Standard error"],
        [list(line) for line in zip(names, means, errors, strict=True)],
    )
    return [
        verdict(f"{name}: distance from chance", abs(mean - 0.5), 0.01, at_most=True)
        for name, mean in zip(names[1:], means[1:], strict=True)
    ]


def main() -> None:
    ours, theirs = measure(foldwise_grid), measure(sklearn_grid)
    print_table(
        ["24 candidates, 6 folds, digits", "First call, s", "Later calls, s", "Mean accuracy"],
        [
            [name, timing.first, timing.warm, timing.accuracy]
            for name, timing in (
                ("fw.search", measure(nested_grid)),
                ("fw.search, nested=False", ours),
                ("GridSearchCV", theirs),
            )
        ],
    )
    print_verdicts(
        [
            verdict("Times faster than GridSearchCV, on the same fits", theirs.warm / ours.warm, 10),
            *selection_bias(),
        ]
    )
