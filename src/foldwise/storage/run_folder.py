"""Where each part of a run lies in its folder."""

import time
import warnings
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from foldwise.data.preprocessing.inputs import Preprocessor
from foldwise.data.reader import Reader
from foldwise.engines.frozen import Body
from foldwise.engines.protocol import Predictor
from foldwise.errors import InputError
from foldwise.execution.run import Metadata, Run
from foldwise.execution.trainer import FoldModel, Outcome
from foldwise.storage.folder import read_manifest
from foldwise.storage.records import DamagedError, Record, write_record
from foldwise.storage.validation import is_sound_predictor, is_sound_preprocessor

SECONDS_BETWEEN_SYNCS = 1.0
"""Waiting for the disk after every quick fit would take longer than training it again."""


class RunFolder:
    def __init__(self, path: Path, trust: bool = False) -> None:
        self.path, self.trust = path, trust
        self._synced = time.monotonic()
        self._body: Body | None = None

    @classmethod
    def begun(cls, path: Path, metadata: Metadata, body: Body | None) -> "RunFolder":
        """Start or resume a run in a folder that is claimed for it."""
        (path / "fits").mkdir(exist_ok=True)
        write_record(path / "setup.record", {"setup": metadata})
        if body is not None:
            write_record(path / "body.record", {"frozen body": body}, may_pickle=True)
        folder = cls(path)
        folder._body = body
        return folder

    @classmethod
    def opened(cls, path: Path, trust: bool = False) -> "RunFolder":
        """For reading, which takes no lock and writes nothing."""
        read_manifest(path, "run")
        return cls(path, trust)

    @cached_property
    def metadata(self) -> Metadata:
        return Record.read(self.path / "setup.record")["setup"]

    @property
    def body(self) -> Body | None:
        if self._body is None and (path := self.path / "body.record").exists():
            self._body = Record.read(path, self.trust)["frozen body"]
        return self._body

    def write_fit(self, outcome: Outcome) -> None:
        model = outcome.model.without_body()
        if is_due := time.monotonic() - self._synced > SECONDS_BETWEEN_SYNCS:
            self._synced = time.monotonic()
        values = {name: getattr(outcome, name) for name in ("index", "prediction", "history", "kept_epoch")}
        values |= {"preprocessor": model.preprocessor, "model": model.predictor}
        write_record(self._fit_path(outcome.index), values, may_pickle=True, durable=is_due)

    def read_fit(self, index: int) -> Outcome:
        record = Record.read(self._fit_path(index), self.trust)
        if record["index"] != index:
            raise DamagedError(f"{record.path} holds another fit. Resume the run to replace it.")
        model = StoredModel(record, self, self.metadata.reader)
        return Outcome(index, model, record["prediction"], record["history"], record["kept_epoch"])

    def sound_fits(self, indices: Iterable[int]) -> dict[int, Outcome]:
        """Those of these fits that need not be trained again."""
        outcomes, damaged = {}, []
        for index in self._stored(indices):
            try:
                outcomes[index] = self.read_fit(index)
            except DamagedError:
                damaged.append(self._fit_path(index))
        if damaged:
            others = f", like {len(damaged) - 1:,} more," if len(damaged) > 1 else ""
            warnings.warn(f"{damaged[0]}{others} is damaged, so its fit is trained again.", stacklevel=2)
        return outcomes

    def read_run(self, with_refit: bool = False) -> Run:
        fits = len(self.metadata.plan)
        if (stored := len(self._stored(range(fits)))) < fits:
            raise InputError(
                f"The run in {self.path} is unfinished: it has {stored:,} of {fits:,} fits. "
                f"To train the rest, repeat this on the same folder: {self.metadata.command}"
            )
        outcomes = tuple(map(self.read_fit, range(fits)))
        return Run(self.metadata, outcomes, self.read_fit(fits).model if with_refit else None)

    def _stored(self, indices: Iterable[int]) -> list[int]:
        return [index for index in indices if self._fit_path(index).exists()]

    def _fit_path(self, index: int) -> Path:
        return self.path / "fits" / f"{index:06}.record"


class StoredModel(FoldModel):
    """Decoded when it is first used, so that only predicting can call for trust."""

    _record: Record
    _folder: RunFolder
    _reader: Reader

    def __init__(self, record: Record, folder: RunFolder, reader: Reader) -> None:
        vars(self).update(_record=record, _folder=folder, _reader=reader)

    def __repr__(self) -> str:
        return f"StoredModel({self._record.path})"

    @cached_property
    def preprocessor(self) -> Preprocessor:
        preprocessor = self._record["preprocessor"]
        return self._checked(preprocessor, is_sound_preprocessor(preprocessor, self._reader))

    @cached_property
    def predictor(self) -> Predictor:
        predictor = self._record["model"]
        self._checked(predictor, is_sound_predictor(predictor))
        return FoldModel(Preprocessor(), predictor).with_body(self._folder.body).predictor

    def _checked(self, part: Any, is_sound: bool) -> Any:
        if not is_sound:
            raise DamagedError(
                f"The shapes in {self._record.path} do not fit together. Delete it and resume the run."
            )
        return part
