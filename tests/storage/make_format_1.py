"""Makes `format_1/`, which every later version must open. Once released, never make it again."""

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
    folder = Path(__file__).with_name("format_1")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with contextlib.chdir(folder):
        run = fw.cross_validate(fw.MLP(hidden=(4,)), X, y, cv=2, epochs=3, out="run")
        search = fw.search(fw.MLP, {"hidden": [(2,), (3, 2)]}, X, y, cv=2, epochs=3, out="search")
        np.savetxt("run.txt", run.predict_proba(X))
        np.savetxt("search.txt", search.predict_proba(X))
    shutil.rmtree(folder / "run" / "tensorboard")
    for path in [*folder.rglob("report.html"), *folder.rglob("foldwise.lock")]:
        path.unlink()
