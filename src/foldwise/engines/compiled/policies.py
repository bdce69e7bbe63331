"""Following a fit's policies, between calls of the kernel.

A call runs as many epochs as no policy can interrupt, and the policies then go through those one by one.
"""

import csv
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.engines.protocol import HISTORY, Job
from foldwise.engines.seeding import seeded
from foldwise.graph.policies import Checkpoint, Figure, Log, Plateau, RateRule, Stopping
from foldwise.graph.training import Training

_COLUMNS = {
    (rows, measure): HISTORY.index(prefix + measure)
    for rows, prefix in (("train", ""), ("stop", "stop_"))
    for measure in ("loss", "accuracy")
}


@dataclass(eq=False, slots=True)
class Epoch:
    """An epoch of the workspace's latest call, or an earlier one whose state was taken in time."""

    workspace: Any
    number: int
    """Counted from 0."""
    history: list[float]
    rate: float
    _state: np.ndarray | None = None

    def value_of(self, figure: Figure) -> float:
        if callable(figure.measure):
            return figure.measure(*self.workspace.latest_outputs(figure.rows))
        return self.rate if figure.measure == "rate" else self.history[_COLUMNS[figure.rows, figure.measure]]

    def state(self) -> np.ndarray:
        """A lasting copy of what the workspace held after it."""
        if self._state is None:
            self._state = self.workspace.state_after(self.number).copy()
        return self._state


class Supervisor:
    """Trains a workspace under the policies, in their order. Files are complete once it is closed."""

    def __init__(self, training: Training, workspace: Any, job: Job) -> None:
        self._workspace = workspace
        self._followers = [_FOLLOWERS[type(policy)](policy, workspace, job) for policy in training.policies]
        # The outputs that a measure reads are kept for one epoch only.
        self._most_epochs = 1 if training.measured_rows else math.inf

    def train(self, epochs: int, halt: np.ndarray) -> None:
        """Train for this many more epochs, unless the fit finishes first."""
        workspace, followers = self._workspace, self._followers
        first = len(workspace.history)
        end = first + epochs
        while first < end and not workspace.finished:
            free = min(end - first, self._most_epochs, *(each.begin(first) for each in followers))
            rate = float(workspace.rates[0])
            workspace.train(max(1, int(free)), halt)
            if halt[0]:
                return
            for number, row in enumerate(workspace.history[first:].tolist() if followers else (), first):
                epoch = Epoch(workspace, number, row, rate)
                for follower in followers:
                    follower.follow(epoch)
            for follower in followers:
                if follower.kept:
                    follower.kept.state()
            first = len(workspace.history)

    def restore_best(self) -> int | None:
        """Go back to the weights that the last policy to keep any has kept. Returns their epoch, from 1."""
        for follower in reversed(self._followers):
            if isinstance(follower, _Stopper) and follower.kept is not None:
                self._workspace.restore(follower.kept.state())
                return follower.kept.number + 1
        return None

    def close(self) -> None:
        """Write the files that are still due."""
        for follower in self._followers:
            follower.close()


class _Follower:
    """One policy's state in one fit."""

    def __init__(self, policy: Any, workspace: Any, job: Job) -> None:
        self.policy, self.workspace, self.job = policy, workspace, job
        self.best: float | None = None
        self.waited = 0
        self.kept: Epoch | None = None
        """The epoch whose state it needs later."""

    def begin(self, epoch: int) -> float:
        """Prepare for this epoch, and say how many can run from it before the policy may have to act."""
        return math.inf

    def follow(self, epoch: Epoch) -> None:
        """Act on the epoch."""

    def close(self) -> None:
        """Finish its file."""


class _Stopper(_Follower):
    policy: Stopping

    def begin(self, epoch: int) -> float:
        return self.policy.patience - self.waited

    def follow(self, epoch: Epoch) -> None:
        policy, monitor = self.policy, self.policy.monitor
        if epoch.number < policy.start:
            return
        value = epoch.value_of(monitor.figure)
        improves = is_best = monitor.improves(value, self.best)
        if policy.keeps_small_gains and monitor.min_gain:
            is_best = replace(monitor, min_gain=0.0).improves(value, self.best)
        if is_best:
            self.best, self.kept = value, epoch if policy.restore_best else None
        self.waited = 0 if improves and monitor.improves(value, policy.baseline) else self.waited + 1
        if not improves and self.waited >= policy.patience:
            self.workspace.finish()


class _RateReducer(_Follower):
    policy: Plateau
    cooling = 0

    def begin(self, epoch: int) -> float:
        return self.policy.patience - self.waited + self.cooling

    def follow(self, epoch: Epoch) -> None:
        policy, rates = self.policy, self.workspace.rates
        value = epoch.value_of(policy.monitor.figure)
        if improves := policy.monitor.improves(value, self.best):
            self.best = value
        self.waited = 0 if improves or self.cooling else self.waited + 1
        self.cooling = max(self.cooling - 1, 0)
        if self.waited >= policy.patience:
            lower = np.maximum(rates * policy.factor, policy.floors)
            if (falls := rates - lower > policy.least_change).any():
                rates[falls], self.cooling, self.waited = lower[falls], policy.cooldown, 0


class _RateSetter(_Follower):
    policy: RateRule

    def begin(self, epoch: int) -> float:
        with seeded((self.job.fit.seed + epoch) % (1 << 32)):
            self.workspace.rates[0] = self.policy.rate_for(epoch, float(self.workspace.rates[0]))
        return 1


class _Saver(_Follower):
    """It writes a file only once no later epoch will overwrite it."""

    policy: Checkpoint
    path, rate = "", 0.0

    def follow(self, epoch: Epoch) -> None:
        policy = self.policy
        if policy.monitor:
            value = epoch.value_of(policy.monitor.figure)
            if not policy.monitor.improves(value, policy.threshold if self.best is None else self.best):
                return
            self.best = value
        figures = {name: _single(epoch.value_of(figure)) for name, figure in policy.figures.items()}
        path = self.job.own_path(policy.path).format(epoch=epoch.number + 1, **figures)
        if path != self.path:
            self.close()
        # An earlier policy may just have changed the rate, which it can do only after a call's last epoch.
        is_latest = epoch.number + 1 == len(self.workspace.history)
        self.path, self.kept, self.rate = (
            path,
            epoch,
            float(self.workspace.rates[0]) if is_latest else epoch.rate,
        )

    def close(self) -> None:
        if epoch := self.kept:
            self.kept = None
            Path(self.path).parent.mkdir(parents=True, exist_ok=True)
            self.policy.write(self.path, self.workspace.snapshot(epoch.state(), epoch.number + 1, self.rate))


class _Logger(_Follower):
    policy: Log
    lines: list[list[Any]]

    def __init__(self, policy: Log, workspace: Any, job: Job) -> None:
        super().__init__(policy, workspace, job)
        self.lines = []

    def follow(self, epoch: Epoch) -> None:
        figures = self.policy.figures.values()
        self.lines.append([epoch.number, *(_single(epoch.value_of(f)) if f else "NA" for f in figures)])

    def close(self) -> None:
        policy, path = self.policy, Path(self.job.own_path(self.policy.path))
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a" if policy.append else "w", newline="") as file:
            header = [] if file.tell() else [["epoch", *policy.figures]]
            csv.writer(file, delimiter=policy.separator).writerows([*header, *self.lines])


def _single(value: float) -> float:
    """The value without the digits that float32 does not vouch for."""
    return float(np.float32(value))


_FOLLOWERS: dict[type, type[_Follower]] = {
    Stopping: _Stopper,
    Plateau: _RateReducer,
    RateRule: _RateSetter,
    Checkpoint: _Saver,
    Log: _Logger,
}
