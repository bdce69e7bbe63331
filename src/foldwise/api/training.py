"""Training experiments, while their fits are stored and their progress is shown."""

import contextlib
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from foldwise.api.epochs import EpochQueue
from foldwise.api.experiment import Experiment
from foldwise.engines.protocol import Watcher
from foldwise.errors import FitError, InputError
from foldwise.execution.memory import check_memory, check_trained_size
from foldwise.execution.run import Run
from foldwise.execution.scheduler import PendingFits, count_workers, run_fits
from foldwise.execution.trainer import Outcome
from foldwise.reporting.progress import ProgressBar
from foldwise.results.partial_run import PartialRun
from foldwise.results.result import fit_index
from foldwise.splits import Fit
from foldwise.storage.fit_store import FitStore, MemoryBudget
from foldwise.storage.folder import claim, mark, path_of
from foldwise.storage.jobs import reserve
from foldwise.storage.run_folder import RESULT, RunFolder

if TYPE_CHECKING:
    from foldwise.reporting.tensorboard import Curves

SECONDS_BEFORE_WEIGHING = 1.0
"""A run that is over sooner cannot fill the memory, and is spared the cost of checking."""

_TO_GO_ON = "To go on, repeat the call or command with the same folder as out (--out)."

Out = str | PathLike[str] | None


def trained(
    experiments: Sequence[Experiment], folders: Sequence[Out], within: Path | None = None
) -> contextlib.AbstractContextManager[list[Run | FitError]]:
    """Train experiments on shared cores or a shared cluster. One that fails does not stop the others.

    An experiment with a folder stores its fits there and resumes from there, and the folder stays locked
    until the context ends. `within` is a folder around them all that the caller holds instead, since a lock
    for each would use up the open files.
    """
    with contextlib.ExitStack() as held:
        runs = [each.run() for each in _train(held, experiments, folders, within)]
        return _holding(held.pop_all(), runs)


def train_only(experiment: Experiment) -> PartialRun:
    """Train the fits that `only` names into a folder that other jobs may be filling too."""
    config, count = experiment.config, len(experiment.plan)
    if config.out is None:
        raise InputError("only needs out (--out), the folder that all the jobs fill.")
    is_several = isinstance(config.only, Iterable) and not isinstance(config.only, str)
    named: Any = config.only if is_several else [config.only]
    only = sorted({fit_index("only", each, count, config.refit) for each in named})
    with contextlib.ExitStack() as held:
        (recorder,) = _train(held, [experiment], [config.out], only=only)
        if error := recorder.failure():
            raise error
        fits = range(count + config.refit)
        missing = sorted(set(fits).difference(recorder.store.stored(fits)))
    return PartialRun(path_of(config.out), len(fits), [each if each < count else "refit" for each in missing])


def _train(
    held: contextlib.ExitStack,
    experiments: Sequence[Experiment],
    folders: Sequence[Out],
    within: Path | None = None,
    only: Sequence[int] | None = None,
) -> list["_Recorder"]:
    """Train the missing fits. `held` gets the locks. As a generator, this would alter a StopIteration."""
    config = experiments[0].config
    workers = count_workers(config.n_jobs, config.executor)
    check_memory([each.trainer for each in experiments], workers, holds_models=not any(folders))
    bar, budget, epochs = ProgressBar(config.progress), MemoryBudget(), EpochQueue(config.on_epoch)
    recorders: list[_Recorder] = []

    def explain(kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt):
            bar.say(f"Interrupted. {_what_is_safe(recorders, within)}".rstrip())
        elif isinstance(error, OSError) and any(folders) and error is not epochs.error:
            advice = "Free some space, or check the folder's path and permissions."
            message = f"Could not store the run: {error}. {advice} {_what_is_safe(recorders, within)}"
            failure = type(error)(message.rstrip())
            failure.errno = error.errno
            raise failure from error

    def tick() -> None:
        epochs.deliver()
        bar.draw()

    held.push(explain)
    for experiment, out in zip(experiments, folders, strict=True):
        folder = None if out is None else _begin(experiment, path_of(out), None if within else held, only)
        curves = _curves(experiment, folder.path) if folder and not within else None
        recorders.append(_Recorder(experiment, FitStore(folder, budget), bar, curves, epochs, only))
    with contextlib.closing(bar):
        run_fits([each.pending for each in recorders], config.n_jobs, config.executor, tick)
    epochs.deliver()
    return recorders


@contextlib.contextmanager
def _holding(held: contextlib.ExitStack, runs: list[Run | FitError]) -> Iterator[list[Run | FitError]]:
    with held:
        yield runs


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
        self,
        experiment: Experiment,
        store: FitStore,
        bar: ProgressBar,
        curves: "Curves | None",
        epochs: EpochQueue,
        only: Sequence[int] | None,
    ) -> None:
        super().__init__()
        self._experiment, self.store, self._bar, self._curves = experiment, store, bar, curves
        self._started, self._weighed = time.monotonic(), threading.Lock()
        self._epochs = epochs
        self._wanted = range(len(experiment.plan) + experiment.config.refit) if only is None else only
        store.resume(self._wanted)
        missing = [index for index in self._wanted if index not in store.outcomes]
        if store.folder and missing and missing[0] < len(experiment.plan):
            (store.folder.path / RESULT).unlink(missing_ok=True)  # Its scores are of fits that are gone.
        self.pending = PendingFits(experiment.trainer, missing, self, self._keep)
        bar.expect(len(self._wanted), len(store.outcomes))

    def epochs_done(self, fit: Fit, history: np.ndarray) -> None:
        epochs = self._experiment.metadata.model_info.epochs or np.inf
        self._bar.advance((self, fit.index), len(history) / epochs)
        self._report(fit.index, history)

    def run(self) -> Run | FitError:
        return self.failure() or self.store.run(self._experiment.metadata)

    def failure(self) -> FitError | None:
        if error := self.pending.error:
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
            self._report(outcome.index, outcome.history)  # First, so that a stored fit has them all.
        finally:
            self.store.add(outcome)
        self._bar.finish((self, outcome.index))
        is_slow = time.monotonic() - self._started > SECONDS_BEFORE_WEIGHING
        if is_slow and self.store.folder is None and self._weighed.acquire(False):
            check_trained_size(self._experiment.trainer, outcome.model)

    def _report(self, index: int, history: np.ndarray) -> None:
        self._epochs.extend(self._experiment.trainer, index, history)
        splits = self._experiment.plan.splits
        if self._curves is not None and index < len(splits):  # The refit has no test rows.
            self._curves.extend(splits[index].repeat, splits[index].fold, history)


def _what_is_safe(recorders: Sequence[_Recorder], within: Path | None) -> str:
    if within is not None:
        return f"The finished fits are stored in {within}. {_TO_GO_ON}"
    return " ".join(each.whereabouts() for each in recorders if each.store.folder)


def _begin(
    experiment: Experiment, path: Path, locks: contextlib.ExitStack | None, only: Sequence[int] | None
) -> RunFolder:
    from foldwise.api.identity import identity_of, probe_of

    identity, probe = identity_of(experiment), probe_of(experiment)
    with contextlib.ExitStack() as starting:
        if locks is None:
            mark(path, "run", identity, probe)
        elif only is None:
            locks.enter_context(claim(path, "run", identity, probe))
        else:
            starting.enter_context(claim(path, "run", identity, probe, only))
            locks.enter_context(reserve(path, only))
        return RunFolder.begun(path, experiment.metadata, experiment.trainer.body, is_job=only is not None)


def _curves(experiment: Experiment, folder: Path) -> "Curves":
    from foldwise.reporting.tensorboard import Curves

    return Curves(folder / "tensorboard", with_accuracy=experiment.dataset.target.task.is_discrete)
