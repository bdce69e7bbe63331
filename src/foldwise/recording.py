"""Training a study while showing its progress and storing what it yields."""

import contextlib
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.engines.protocol import Watcher
from foldwise.errors import FitError, InputError
from foldwise.result import Result
from foldwise.runs.run import Run
from foldwise.runs.scheduling import Work, carry_out
from foldwise.runs.trial import Outcome
from foldwise.splits import Fit
from foldwise.study import Study
from foldwise.views.progress import ProgressBar
from foldwise.views.spreadsheet import write_csv


class _Recorder(Watcher):
    def __init__(self, study: Study, bar: ProgressBar, folder: Path | None) -> None:
        super().__init__()
        self._study, self._bar, self._folder = study, bar, folder
        self._epochs_written: dict[int, int] = {}

    def epochs_done(self, fit: Fit, history: np.ndarray) -> None:
        self._bar.advance(fit.index, len(history) / (self._study.setup.recipe.epochs or np.inf))
        if self._folder is not None:
            from foldwise.views.tensorboard import write_curves

            written, has_classes = (
                self._epochs_written.get(fit.index, 0),
                self._study.dataset.target.task != "regression",
            )
            write_curves(self._folder / "tensorboard", fit.repeat, fit.fold, history, written, has_classes)
            self._epochs_written[fit.index] = len(history)


def train(
    study: Study, n_jobs: int | None, executor: Any, out: str | PathLike[str] | None, progress: bool
) -> Result:
    fits, folder = len(study.setup.plan), None if out is None else _new_folder(Path(out))
    outcomes: dict[int, Outcome] = {}
    with contextlib.closing(ProgressBar(fits, progress)) as bar:

        def keep(outcome: Outcome) -> None:
            outcomes[outcome.index] = outcome

        work = Work(study.trial, range(fits + study.options.refit), _Recorder(study, bar, folder), keep)
        carry_out([work], n_jobs, executor, bar.draw)
    if work.error:
        raise work.error
    refit = outcomes[fits].model if study.options.refit else None
    result = Result.of(Run(study.setup, tuple(outcomes[index] for index in range(fits)), refit), study)
    if folder is not None:
        write_csv(result.summary.reset_index(), folder / "summary.csv")
        for name in "scores", "history", "predictions":
            write_csv(getattr(result, name), folder / f"{name}.csv")
    return result


def _new_folder(folder: Path) -> Path:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is not empty. Name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    return folder
