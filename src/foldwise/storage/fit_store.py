"""The finished fits of a run. With a folder, their models need not stay in memory."""

import copy
import hashlib
import threading
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from foldwise.data.preprocessing.inputs import SharedRows
from foldwise.engines.protocol import Prediction
from foldwise.errors import InputError
from foldwise.execution.run import Run, RunMetadata
from foldwise.execution.trainer import FoldModel, Outcome
from foldwise.storage.records import DamagedError, Record
from foldwise.storage.run_folder import RunFolder

MOST_BYTES_HELD = 32 << 20
"""Of stored models. Up to this, a result predicts at once, and also after its folder is gone."""


class MemoryBudget:
    """The room that is left for stored models. The stores of one call share it."""

    def __init__(self) -> None:
        self._left, self._lock = MOST_BYTES_HELD, threading.Lock()

    def take(self, size: int) -> bool:
        with self._lock:
            self._left -= size
            return self._left >= 0


class FitStore:
    """Outcomes by their fit's index. Any thread may add one."""

    def __init__(self, folder: RunFolder | None = None, budget: MemoryBudget | None = None) -> None:
        self.folder, self._budget = folder, budget or MemoryBudget()
        self.outcomes: dict[int, Outcome] = {}

    def add(self, outcome: Outcome) -> None:
        """Keep a fit that has just been trained, and write it to the folder if there is one."""
        if self.folder is not None:
            self.folder.write_fit(outcome)
            if not self._budget.take((path := self.folder.fit_path(outcome.index)).stat().st_size):
                # This process wrote the file, and a handle opens nothing else, so its pickles are trusted.
                record = Record.read(path, trust=True)
                if record.is_whole:
                    outcome = replace(outcome, model=StoredModel(self.folder, record, is_held=False))
        self.outcomes[outcome.index] = outcome

    def resume(self, indices: Iterable[int]) -> None:
        """Take in those of these fits that the folder holds undamaged."""
        damaged = []
        for index in self.stored(indices):
            try:
                self._read(index)
            except DamagedError:
                damaged.append(self.folder and self.folder.fit_path(index))
        if damaged:
            others = f", like {len(damaged) - 1:,} more," if len(damaged) > 1 else ""
            warnings.warn(f"{damaged[0]}{others} is damaged, so its fit is trained again.", stacklevel=2)

    def read_run(self, with_refit: bool = False) -> Run:
        """The finished run in the folder."""
        assert self.folder is not None
        metadata = self.folder.metadata
        if (stored := len(self.stored(range(fits := len(metadata.plan))))) < fits:
            raise InputError(
                f"The run in {self.folder.path} is unfinished: it has {stored:,} of {fits:,} fits. "
                f"To train the rest, repeat this on the same folder: {metadata.command}"
            )
        for index in range(fits + with_refit):
            self._read(index)
        return self.run(metadata)

    def run(self, metadata: RunMetadata) -> Run:
        """All the fits of the plan, and the refit that follows them if it is here."""
        fits = len(metadata.plan)
        refit = self.outcomes[fits].model if fits in self.outcomes else None
        return Run(metadata, tuple(self.outcomes[index] for index in range(fits)), refit)

    def stored(self, indices: Iterable[int]) -> list[int]:
        """Those of these fits that have a file in the folder."""
        return [index for index in indices if self.folder and self.folder.fit_path(index).exists()]

    def _read(self, index: int) -> None:
        assert self.folder is not None
        record = Record.read(self.folder.fit_path(index), self.folder.trust)
        if record["index"] != index:
            raise DamagedError(f"{record.path} holds another fit. Resume the run to replace it.")
        model = StoredModel(self.folder, record, is_held=self._budget.take(record.data.nbytes))
        # As views, these arrays would keep the whole record in memory.
        figures = copy.deepcopy([record[name] for name in ("prediction", "history", "kept_epoch")])
        self.outcomes[index] = Outcome(index, model, *figures)


class StoredModel(FoldModel):
    """A handle on a fit's model, which is decoded when it is used, so that only predicting calls for trust.

    One that is not held reads its file at each use, and refuses a file that has changed.
    """

    def __init__(self, folder: RunFolder, record: Record, is_held: bool) -> None:
        self._folder, self._path, self._trust = folder, record.path, record.trust
        self._held: Record | FoldModel | None = record if is_held else None
        self._digest = None if is_held else _digest(record)
        vars(self)["threshold"] = copy.deepcopy(record["prediction"].threshold)  # Known without trust.

    def __repr__(self) -> str:
        return f"StoredModel({self._path})"

    def __getattr__(self, name: str) -> Any:
        if name not in ("preprocessor", "predictor"):
            raise AttributeError(name)
        return getattr(self._model(), name)

    def predict(self, source: SharedRows) -> Prediction:
        return self._model().predict(source)

    def _model(self) -> FoldModel:
        if isinstance(self._held, Record):
            self._held = self._folder.decode_model(self._held)
        if self._held is not None:
            return self._held
        if not self._path.exists() or _digest(record := Record.read(self._path, self._trust)) != self._digest:
            raise InputError(
                f"This result's models are too large to keep in memory, and {self._path} has since been "
                "moved or changed. Open the run again with fw.load."
            )
        return self._folder.decode_model(record)


def _digest(record: Record) -> bytes:
    return hashlib.sha256(repr(record.tree).encode() + hashlib.sha256(record.data.data).digest()).digest()
