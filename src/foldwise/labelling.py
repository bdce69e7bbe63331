"""Telling apart the studies of one call, so that their callbacks write to different files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from foldwise.engines.protocol import Engine, Job, Trained, Watcher
from foldwise.study import Study


def labelled(study: Study, label: str) -> Study:
    """The same study, with jobs that carry this label if there are callbacks to use it."""
    if not study.options.settings.callbacks:
        return study
    return replace(study, trial=replace(study.trial, engine=_LabelledEngine(study.trial.engine, label)))


class _LabelledEngine:
    def __init__(self, engine: Engine, label: str) -> None:
        self._engine, self._label = engine, label
        self.recipe, self.stopping_share = engine.recipe, engine.stopping_share
        self.concurrency, self.fits_at_once = engine.concurrency, engine.fits_at_once
        self.model_bytes = engine.model_bytes

    def train(self, jobs: Sequence[Job], watcher: Watcher) -> Iterator[Trained]:
        return self._engine.train([replace(job, label=self._label) for job in jobs], watcher)

    def identity(self) -> Mapping[str, Any]:
        return self._engine.identity()
