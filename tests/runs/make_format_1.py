"""Makes the run in `format_1/`, which every later version must open. Once released, never make it again."""

import contextlib
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

import foldwise as fw


def table():
    rows = np.arange(24)
    X = pd.DataFrame(
        {
            "size": np.where(rows == 5, np.nan, np.sin(rows) + rows % 2),
            "colour": np.array(["red", "green", "blue"])[rows % 3],
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rows * 7 % 11, "D"),
        }
    )
    return X, np.array(["no", "yes"])[rows % 2]


if __name__ == "__main__":
    X, y = table()
    with contextlib.chdir(Path(__file__).parent):
        shutil.rmtree("format_1", ignore_errors=True)
        result = fw.cross_validate(fw.MLP(hidden=(4,)), X, y, cv=2, epochs=3, out="format_1")
        np.savetxt("format_1/expected.txt", result.predict_proba(X))
        shutil.rmtree("format_1/tensorboard")
        for name in "report.html", "foldwise.lock":
            Path("format_1", name).unlink(missing_ok=True)
