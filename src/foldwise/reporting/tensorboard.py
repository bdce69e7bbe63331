"""Curves for TensorBoard: a train and a validation run for each fit, with Keras's tags and steps."""

import struct
import threading
import time
from pathlib import Path

import google_crc32c
import numpy as np
from tensorboard.compat.proto.event_pb2 import Event

from foldwise.engines.protocol import HISTORY

_RUNS = {"train": "", "validation": "val_"}


class Curves:
    """The curves of one run's fits, which grow as they train. Any thread may extend them."""

    def __init__(self, folder: Path, with_accuracy: bool) -> None:
        self._folder, self._with_accuracy = folder, with_accuracy
        self._written: dict[tuple[int, int], int] = {}
        self._lock = threading.Lock()

    def extend(self, repeat: int, fold: int, history: np.ndarray) -> None:
        """Write what is new in a fit's history so far."""
        with self._lock:
            if len(history) > (written := self._written.get((repeat, fold), 0)):
                write_curves(self._folder, repeat, fold, history, written, self._with_accuracy)
                self._written[repeat, fold] = len(history)


def write_curves(
    folder: Path, repeat: int, fold: int, history: np.ndarray, first_epoch: int, with_accuracy: bool
) -> None:
    """Add the epochs from `first_epoch` on. From zero, the fit's files start afresh."""
    for run, prefix in _RUNS.items():
        path = folder / f"repeat{repeat}_fold{fold}" / run / "events.out.tfevents.foldwise"
        names = ("loss", "accuracy") if with_accuracy else ("loss",)
        events = [Event(wall_time=time.time(), file_version="brain.Event:2")] * (first_epoch == 0)
        for epoch in range(first_epoch, len(history)):
            events.append(event := Event(wall_time=time.time(), step=epoch))
            for name in names:
                if not np.isnan(value := history[epoch, HISTORY.index(prefix + name)]):
                    event.summary.value.add(tag=f"epoch_{name}", simple_value=value)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab" if first_epoch else "wb") as file:
            file.write(b"".join(_record(event.SerializeToString()) for event in events))


def _record(data: bytes) -> bytes:
    """A TFRecord. TensorBoard's own writer sums its checksums in Python, which takes longer than training."""
    length = struct.pack("<Q", len(data))
    return length + _checksum(length) + data + _checksum(data)


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
