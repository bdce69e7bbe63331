"""Training studies while showing their progress and storing what they yield."""

import contextlib
import threading
import time
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from foldwise.api.experiment import Experiment
from foldwise.engines.protocol import Watcher
from foldwise.errors import FitError
from foldwise.execution.memory import check_memory, check_trained_size
from foldwise.execution.run import Run
from foldwise.execution.scheduler import PendingFits, count_workers, run_fits
from foldwise.execution.trainer import Outcome
from foldwise.reporting.progress import ProgressBar
from foldwise.results.result import Result
from foldwise.splits import Fit

if TYPE_CHECKING:
    from foldwise.reporting.tensorboard import Curves
    from foldwise.storage.run_folder import RunFolder

SECONDS_BEFORE_WEIGHING = 1.0
"""A run that is over sooner cannot fill the memory, and is spared the cost of checking."""

_TO_GO_ON = "To go on, repeat the call or command with the same folder as out (--out)."

Out = str | PathLike[str] | None


def train(experiment: Experiment, n_jobs: int | None, executor: Any, out: Out, progress: bool) -> Result:
    with _recorded([experiment], [out], n_jobs, executor, progress) as (recording,):
        if isinstance(run := recording.run(), FitError):
            raise run
        result = Result.of(run, experiment, count_workers(n_jobs, executor))
        if recording.folder is not None:
            from foldwise.results.export import publish
            from foldwise.results.persistence import store

            store(result, recording.folder.path)
            publish(result, recording.folder.path)
        return result


def train_together(
    experiments: Sequence[Experiment],
    n_jobs: int | None,
    executor: Any = None,
    folders: Sequence[Out] | None = None,
    progress: bool = True,
    within: Path | None = None,
) -> list[Run | FitError]:
    """Train on shared cores or a shared cluster. A study that fails does not stop the others.

    A study with a folder stores its fits there, and resumes from there. `within` is a folder around them all
    that the caller holds, since a lock for each would use up the open files. A `Preparation` or `Plan` that
    several studies share travels to each worker once.
    """
    folders = folders or [None] * len(experiments)
    with _recorded(experiments, folders, n_jobs, executor, progress, within) as recordings:
        return [recording.run() for recording in recordings]


class _Recording(Watcher):
    """Takes in what one study's fits yield, on the threads that train them."""

    def __init__(
        self, experiment: Experiment, bar: ProgressBar, folder: "RunFolder | None", curves: "Curves | None"
    ) -> None:
        super().__init__()
        self._study, self._bar, self.folder, self._curves = experiment, bar, folder, curves
        self._started, self._weighed = time.monotonic(), threading.Lock()
        self._fits = len(experiment.metadata.plan)
        wanted = range(self._fits + experiment.options.refit)
        self.outcomes = {} if folder is None else folder.sound_fits(wanted)
        self.work = PendingFits(
            experiment.trainer, [i for i in wanted if i not in self.outcomes], self, self._keep
        )
        self.stored = set(self.outcomes)
        bar.expect(len(wanted), len(self.outcomes))

    def epochs_done(self, fit: Fit, history: np.ndarray) -> None:
        self._bar.advance(
            (self, fit.index), len(history) / (self._study.metadata.model_info.epochs or np.inf)
        )
        self._draw_curves(fit.index, history)

    def run(self) -> Run | FitError:
        if (error := self.work.error) is not None:
            error.whereabouts = self.whereabouts()
            error.outcomes = tuple(self.outcomes[index] for index in sorted(self.outcomes))
            return error
        refit = self.outcomes[self._fits].model if self._study.options.refit else None
        return Run(self._study.metadata, tuple(self.outcomes[index] for index in range(self._fits)), refit)

    def whereabouts(self) -> str:
        if self.folder is None:
            finished = len(self.outcomes)
            return f"This error's `outcomes` holds the fits that finished: {finished:,}." if finished else ""
        return (
            f"{len(self.stored):,} of {self._fits + self._study.options.refit:,} fits are stored in "
            f"{self.folder.path}. {_TO_GO_ON}"
        )

    def _keep(self, outcome: Outcome) -> None:
        self.outcomes[outcome.index] = outcome
        try:
            self._draw_curves(outcome.index, outcome.history)  # First, so that a stored fit has them all.
        finally:
            if self.folder is not None:
                self.folder.write_fit(outcome)
                self.stored.add(outcome.index)
        self._bar.finish((self, outcome.index))
        if time.monotonic() - self._started > SECONDS_BEFORE_WEIGHING and self._weighed.acquire(False):
            check_trained_size(self._study.trainer, outcome.model)

    def _draw_curves(self, index: int, history: np.ndarray) -> None:
        if self._curves is not None and index < self._fits:  # The refit has no test rows.
            split = self._study.metadata.plan.splits[index]
            self._curves.extend(split.repeat, split.fold, history)


@contextlib.contextmanager
def _recorded(
    experiments: Sequence[Experiment],
    folders: Sequence[Out],
    n_jobs: int | None,
    executor: Any,
    progress: bool,
    within: Path | None = None,
) -> Iterator[list[_Recording]]:
    """Train the studies. A folder not `within` another gets curves, and stays locked for the caller."""
    check_memory([experiment.trainer for experiment in experiments], count_workers(n_jobs, executor))
    bar, recordings = ProgressBar(progress), []
    with contextlib.ExitStack() as locks:
        try:
            for experiment, out in zip(experiments, folders, strict=True):
                folder = None if out is None else _begun(experiment, out, None if within else locks)
                curves = _curves(experiment, folder.path) if folder and not within else None
                recordings.append(_Recording(experiment, bar, folder, curves))
            with contextlib.closing(bar):
                run_fits([recording.work for recording in recordings], n_jobs, executor, bar.draw)
            yield recordings
        except KeyboardInterrupt:
            bar.say(f"Interrupted. {_what_is_safe(recordings, within)}".rstrip())
            raise
        except OSError as error:
            if not any(folders):
                raise
            advice = "Free some space, or check the folder's path and permissions."
            message = (
                f"Could not store the run: {error}. {advice} {_what_is_safe(recordings, within)}".rstrip()
            )
            failure = type(error)(message)
            failure.errno = error.errno
            raise failure from error


def _what_is_safe(recordings: Sequence[_Recording], within: Path | None) -> str:
    if within is not None:
        return f"The finished fits are stored in {within}. {_TO_GO_ON}"
    return " ".join(recording.whereabouts() for recording in recordings if recording.folder)


def _begun(experiment: Experiment, out: Out, locks: contextlib.ExitStack | None) -> "RunFolder":
    from foldwise.api.identity import identity_of, probe_of
    from foldwise.storage.folder import claim, mark, path_of
    from foldwise.storage.run_folder import RunFolder

    path, identity, probe = path_of(out), identity_of(experiment), probe_of(experiment)
    if locks is None:
        mark(path, "run", identity, probe)
    else:
        locks.enter_context(claim(path, "run", identity, probe))
    return RunFolder.begun(path, experiment.metadata, experiment.trainer.body)


def _curves(experiment: Experiment, folder: Path) -> "Curves":
    from foldwise.reporting.tensorboard import Curves

    return Curves(folder / "tensorboard", with_accuracy=experiment.dataset.target.task.is_discrete)
