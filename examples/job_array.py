"""Three processes fill one run folder at the same time, as the jobs of an array would; one call scores it.

On a cluster each job runs `python job_array.py $SLURM_ARRAY_TASK_ID`, and a last one calls `study("run")`.
"""

import subprocess
import sys
import tempfile

import numpy as np

import foldwise as fw

JOBS, FITS = 3, 6

rng = np.random.default_rng(0)  # Every job must have the same data and the same model.
X = rng.normal(size=(600, 8))
y = X[:, 0] * X[:, 1] + 0.3 * rng.normal(size=600) > 0


def study(out, only=None):
    return fw.cross_validate(fw.MLP((32,)), X, y, cv=FITS, epochs=20, out=out, only=only)


if len(sys.argv) > 1:
    job, folder = int(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else "run"
    print(study(folder, only=range(job, FITS, JOBS)))
else:
    single = study(out=None)
    with tempfile.TemporaryDirectory() as folder:
        jobs = [subprocess.Popen([sys.executable, __file__, str(job), folder]) for job in range(JOBS)]
        assert [job.wait() for job in jobs] == [0] * JOBS
        assert study(folder, only=[]).missing == []
        result = study(folder)
    for table in "summary", "scores", "history", "predictions":
        assert getattr(result, table).equals(getattr(single, table))
    print(result)
