"""Training experiments, while their fits are stored and their progress is shown."""

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from foldwise.api.experiment import Experiment
from foldwise.engines.protocol import Watcher
from foldwise.errors import FitError
from foldwise.execution.memory import check_memory, check_trained_size
from foldwise.execution.run import Run
from foldwise.execution.scheduler import PendingFits, count_workers, run_fits
from foldwise.execution.trainer import Outcome
from foldwise.reporting.progress import ProgressBar
from foldwise.splits import Fit
from foldwise.storage.fit_store import FitStore, MemoryBudget
from foldwise.storage.folder import claim, mark, path_of
from foldwise.storage.run_folder import RunFolder

if TYPE_CHECKING:
    from foldwise.reporting.tensorboard import Curves

SECONDS_BEFORE_WEIGHING = 1.0
"""A run that is over sooner cannot fill the memory, and is spared the cost of checking."""

_TO_GO_ON = "To go on, repeat the call or command with the same folder as out (--out)."

Out = str | PathLike[str] | None


@contextlib.contextmanager
def trained(
    experiments: Sequence[Experiment], folders: Sequence[Out], within: Path | None = None
) -> Iterator[list[Run | FitError]]:
    """Train experiments on shared cores or a shared cluster. One that fails does not stop the others.

    An experiment with a folder stores its fits there and resumes from there, and the folder stays locked
    until the context ends. `within` is a folder around them all that the caller holds instead, since a lock
    for each would use up the open files.
    """
    config = experiments[0].config
    workers = count_workers(config.n_jobs, config.executor)
    check_memory([each.trainer for each in experiments], workers, holds_models=not any(folders))
    bar, budget, recorders = ProgressBar(config.progress), MemoryBudget(), []
    with contextlib.ExitStack() as locks:
        try:
            for experiment, out in zip(experiments, folders, strict=True):
                folder = None if out is None else _begin(experiment, path_of(out), None if within else locks)
                curves = _curves(experiment, folder.path) if folder and not within else None
                recorders.append(_Recorder(experiment, FitStore(folder, budget), bar, curves))
            with contextlib.closing(bar):
                run_fits([each.pending for each in recorders], config.n_jobs, config.executor, bar.draw)
            yield [each.run() for each in recorders]
        except KeyboardInterrupt:
            bar.say(f"Interrupted. {_what_is_safe(recorders, within)}".rstrip())
            raise
        except OSError as error:
            if not any(folders):
                raise
            advice = "Free some space, or check the folder's path and permissions."
            message = f"Could not store the run: {error}. {advice} {_what_is_safe(recorders, within)}"
            failure = type(error)(message.rstrip())
            failure.errno = error.errno
            raise failure from error


def train_all(experiments: Mapping[str, Experiment]) -> list[Run]:
    """Train experiments under these labels. A failure is raised, since leaving it out would bias the rest."""
    labelled = [experiment.labelled(label) for label, experiment in experiments.items()]
    with trained(labelled, [None] * len(labelled)) as runs:
        if failures := [run for run in runs if isinstance(run, FitError)]:
            raise failures[0]
        return [run for run in runs if isinstance(run, Run)]


class _Recorder(Watcher):
    """Takes in what one experiment's fits yield, on the threads that train them."""

    def __init__(
        self, experiment: Experiment, store: FitStore, bar: ProgressBar, curves: "Curves | None"
    ) -> None:
        super().__init__()
        self._experiment, self.store, self._bar, self._curves = experiment, store, bar, curves
        self._started, self._weighed = time.monotonic(), threading.Lock()
        self._wanted = range(len(experiment.plan) + experiment.config.refit)
        store.resume(self._wanted)
        missing = [index for index in self._wanted if index not in store.outcomes]
        self.pending = PendingFits(experiment.trainer, missing, self, self._keep)
        bar.expect(len(self._wanted), len(store.outcomes))

    def epochs_done(self, fit: Fit, history: np.ndarray) -> None:
        epochs = self._experiment.metadata.model_info.epochs or np.inf
        self._bar.advance((self, fit.index), len(history) / epochs)
        self._draw_curves(fit.index, history)

    def run(self) -> Run | FitError:
        if (error := self.pending.error) is None:
            return self.store.run(self._experiment.metadata)
        error.whereabouts = self.whereabouts()
        error.outcomes = tuple(outcome for _, outcome in sorted(self.store.outcomes.items()))
        return error

    def whereabouts(self) -> str:
        """Where the finished fits are, for an error's message."""
        finished, folder = len(self.store.outcomes), self.store.folder
        if folder is None:
            return f"This error's `outcomes` holds the fits that finished: {finished:,}." if finished else ""
        return f"{finished:,} of {len(self._wanted):,} fits are stored in {folder.path}. {_TO_GO_ON}"

    def _keep(self, outcome: Outcome) -> None:
        try:
            self._draw_curves(outcome.index, outcome.history)  # First, so that a stored fit has them all.
        finally:
            self.store.add(outcome)
        self._bar.finish((self, outcome.index))
        is_slow = time.monotonic() - self._started > SECONDS_BEFORE_WEIGHING
        if is_slow and self.store.folder is None and self._weighed.acquire(False):
            check_trained_size(self._experiment.trainer, outcome.model)

    def _draw_curves(self, index: int, history: np.ndarray) -> None:
        splits = self._experiment.plan.splits
        if self._curves is not None and index < len(splits):  # The refit has no test rows.
            self._curves.extend(splits[index].repeat, splits[index].fold, history)


def _what_is_safe(recorders: Sequence[_Recorder], within: Path | None) -> str:
    if within is not None:
        return f"The finished fits are stored in {within}. {_TO_GO_ON}"
    return " ".join(each.whereabouts() for each in recorders if each.store.folder)


def _begin(experiment: Experiment, path: Path, locks: contextlib.ExitStack | None) -> RunFolder:
    from foldwise.api.identity import identity_of, probe_of

    identity, probe = identity_of(experiment), probe_of(experiment)
    if locks is None:
        mark(path, "run", identity, probe)
    else:
        locks.enter_context(claim(path, "run", identity, probe))
    return RunFolder.begun(path, experiment.metadata, experiment.trainer.body)


def _curves(experiment: Experiment, folder: Path) -> "Curves":
    from foldwise.reporting.tensorboard import Curves

    return Curves(folder / "tensorboard", with_accuracy=experiment.dataset.target.task.is_discrete)
