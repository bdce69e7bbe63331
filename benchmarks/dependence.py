"""How often the probe for dependent rows is right, on simulated data and on public tables.

python -m benchmarks.dependence [FOLDER [FIRST_SEED]]

FOLDER holds the public tables named below, which are not part of this project.
"""

import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets

from benchmarks.dependent_data import DEPENDENT, INDEPENDENT
from benchmarks.timing import print_table
from foldwise.data.dataset import make_dataset
from foldwise.data.raw import gather
from foldwise.splits.dependence import with_dependence

SIZES, DRAWS = (100, 1000, 10_000), 20
FILES = {
    "sonar.csv": None,
    "parkinsons.data": "status",
    "hour.csv": "cnt",
    "AirQualityUCI.csv": "C6H6(GT)",
    "pima-indians-diabetes.csv": None,
    "ecoli.csv": None,
    "penguins.csv": "species",
    "penguins_raw.csv": "Species",
    "titanic.csv": "survived",
    "Telco-Customer-Churn.csv": None,
    "concrete.csv": None,
    "winequality-red.csv": None,
    "heart.csv": None,
    "mammography.csv": None,
    "ENB2012_data.xlsx": ("Y1", "Y2"),
    "emotions.csv": tuple(f"column{number}" for number in range(73, 79)),
    "amazon_cells_labelled.txt": None,
    "imdb_labelled.txt": None,
    "images": None,
}
BUNDLED = "breast_cancer", "diabetes", "digits", "iris", "wine"


def probed(X, y, task=None):
    index = X.index if isinstance(X, pd.DataFrame) else None
    return with_dependence(partial(make_dataset, gather(X, y), task, index=index), None)


def rate(simulate, rows: int, first_seed: int) -> float:
    """The share of data sets in which the split changes."""
    found = (
        probed(*simulate(np.random.default_rng([first_seed + draw, rows]), rows)) for draw in range(DRAWS)
    )
    return float(np.mean([bool(each.dependence) or each.copies is not None for each in found]))


def described(X, y, task=None) -> str:
    try:
        found = probed(X, y, task).dependence
    except ValueError as error:
        return f"not read: {str(error)[:60]}"
    said = (f"{kind}: {each.shuffled:.2f}, and {each.apart:.2f} apart" for kind, each in found.items())
    return "; ".join(said) or "nothing"


def main(folder: str = "", first_seed: str = "2000") -> None:
    tables = [[name, described(*getattr(datasets, f"load_{name}")(return_X_y=True))] for name in BUNDLED]
    for name, target in FILES.items() if folder else ():
        tables += [[name, described(path, target)] for path in Path(folder).rglob(name)]
    print_table(["Data", "Found, with the probe's skill"], tables)
    for title, cases in ("Hits", DEPENDENT), ("False alarms", INDEPENDENT):
        rates = np.array([[rate(simulate, rows, int(first_seed)) for rows in SIZES] for simulate in cases])
        names = [simulate.__name__.replace("_", " ") for simulate in cases]
        lines = zip([*names, "all"], [*rates, rates.mean(axis=0)], strict=True)
        print_table(
            [title, *(f"{rows:,} rows" for rows in SIZES)],
            [[n, *(f"{r:.0%}" for r in line)] for n, line in lines],
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
