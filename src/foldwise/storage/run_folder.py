"""Where each part of a run lies in its folder."""

import time
from functools import cached_property
from pathlib import Path

from foldwise.engines.frozen import Body
from foldwise.execution.run import RunMetadata
from foldwise.execution.trainer import FoldModel, Outcome
from foldwise.storage.folder import read_manifest
from foldwise.storage.records import DamagedError, Record, write_record
from foldwise.storage.validation import is_sound_predictor, is_sound_preprocessor

RESULT = "result.record"
SECONDS_BETWEEN_SYNCS = 1.0
"""Waiting for the disk after every quick fit would take longer than training it again."""


class RunFolder:
    def __init__(self, path: Path, trust: bool = False) -> None:
        self.path, self.trust = path, trust
        self._synced = time.monotonic()
        self._body: Body | None = None

    @classmethod
    def begun(cls, path: Path, metadata: RunMetadata, body: Body | None, is_job: bool = False) -> "RunFolder":
        """Start or resume a run in a folder that is claimed for it.

        A job of an array scores nothing, so it leaves the setup that any stored scores belong to.
        """
        (path / "fits").mkdir(exist_ok=True)
        if not (is_job and (path / "setup.record").exists()):
            write_record(path / "setup.record", {"setup": metadata})
        if body is not None and not (is_job and (path / "body.record").exists()):
            write_record(path / "body.record", {"frozen body": body}, may_pickle=True)
        folder = cls(path)
        folder._body = body
        return folder

    @classmethod
    def opened(cls, path: Path, trust: bool = False) -> "RunFolder":
        """Open a run for reading, which takes no lock and writes nothing."""
        read_manifest(path, "run")
        return cls(path, trust)

    @cached_property
    def metadata(self) -> RunMetadata:
        return Record.read(self.path / "setup.record")["setup"]

    @property
    def body(self) -> Body | None:
        if self._body is None and (path := self.path / "body.record").exists():
            self._body = Record.read(path, self.trust)["frozen body"]
        return self._body

    def fit_path(self, index: int) -> Path:
        return self.path / "fits" / f"{index:06}.record"

    def write_fit(self, outcome: Outcome) -> None:
        model = outcome.model.without_body()
        if is_due := time.monotonic() - self._synced > SECONDS_BETWEEN_SYNCS:
            self._synced = time.monotonic()
        values = {name: getattr(outcome, name) for name in ("index", "prediction", "history", "kept_epoch")}
        values |= {"preprocessor": model.preprocessor, "model": model.predictor}
        write_record(self.fit_path(outcome.index), values, may_pickle=True, durable=is_due)

    def decode_model(self, record: Record) -> FoldModel:
        """The model in a fit's record, with its shapes checked and its frozen body in place."""
        preprocessor, predictor = record["preprocessor"], record["model"]
        if not (is_sound_preprocessor(preprocessor, self.metadata.reader) and is_sound_predictor(predictor)):
            raise DamagedError(
                f"The shapes in {record.path} do not fit together. Delete it and resume the run."
            )
        return FoldModel(preprocessor, predictor, record["prediction"].threshold).with_body(self.body)
