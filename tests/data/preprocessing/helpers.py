import numpy as np
from sklearn.linear_model import LogisticRegression

import foldwise as fw


def run(model, X, y, **options):
    return fw.cross_validate(model, X, y, **{"cv": 3, "n_jobs": 1} | options)


def probabilities(result):
    return result.predictions.sort_values("row").filter(like="proba").to_numpy()


def assert_the_seed_reaches(preprocess, rare):
    once, again = (run(LogisticRegression(), *rare, preprocess=preprocess) for _ in range(2))
    assert once.predictions.equals(again.predictions)
    other = run(LogisticRegression(), *rare, preprocess=preprocess, cv=once.folds, seed=1)
    assert not np.allclose(probabilities(once), probabilities(other))
