"""Sending a trainer to another process, and its outcomes back."""

import contextlib
import functools
import inspect
import io
import mmap
import pickle
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from foldwise.engines.protocol import Halted, Watcher
from foldwise.errors import FitError, InputError
from foldwise.execution.library_settings import LibrarySettings
from foldwise.execution.trainer import Outcome, Trainer
from foldwise.execution.user_modules import differing_imports, import_fingerprints

LARGE_BYTES = 1 << 16
ALIGNMENT = 64


class SerializationError(Exception):
    """The model or its preprocessing cannot be pickled here, or unpickled there."""


class CodeDiffers(SerializationError):
    """Importing one of the user's modules there gives something other than it holds here."""


def pack(value: Any) -> list[np.ndarray]:
    """The value as bytes: the fingerprints of what it imports, its pickle, and a view of each large array."""
    stream, large = io.BytesIO(), []

    def is_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < LARGE_BYTES:
            return True
        large.append(buffer.raw())
        return False

    with _as_serialization_error():
        _Pickler(stream, 5, buffer_callback=is_in_band).dump(value)
        imported = pickle.dumps(import_fingerprints(value))
    return [np.frombuffer(piece, np.uint8) for piece in (memoryview(imported), stream.getbuffer(), *large)]


def unpack(pieces: Sequence[np.ndarray]) -> Any:
    """The value that was packed, or CodeDiffers if the user's modules here are not what it expects."""
    with _as_serialization_error():
        value = pickle.loads(pieces[1].data, buffers=[piece.data for piece in pieces[2:]])
        changed = differing_imports(pickle.loads(pieces[0].data))
    if changed:
        raise CodeDiffers(f"{changed[0]}, or a value that it uses, is not what importing it there gives")
    return value


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # NumPy would copy these two kinds of array into the pickle.
        if type(value) in (np.ndarray, np.memmap) and value.nbytes >= LARGE_BYTES:
            array = np.asarray(value) if value.flags.forc else np.ascontiguousarray(value)
            return array.__reduce_ex__(5)
        return super().reducer_override(value)


@dataclass(frozen=True)
class MappedPayload:
    """A packed object in a file. All the processes that open it share the memory of its arrays."""

    path: Path
    spans: tuple[tuple[int, int], ...]

    @classmethod
    def write(cls, pieces: Sequence[np.ndarray], path: Path) -> "MappedPayload":
        """Write packed pieces to a new file."""
        spans = []
        with path.open("wb") as file:
            for piece in pieces:
                file.write(bytes(-file.tell() % ALIGNMENT))
                spans.append((file.tell(), file.tell() + len(piece)))
                file.write(piece.data)
        return cls(path, tuple(spans))

    def open(self) -> Any:
        """Map the file into memory, and unpack it."""
        with self.path.open("rb") as file:
            # Copy-on-write, since torch and Numba treat read-only arrays differently.
            content = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), np.uint8)
        return unpack([content[start:stop] for start, stop in self.spans])


@dataclass(frozen=True, eq=False)
class Payload:
    """A packed object that a cluster can move between its workers, each of which unpacks it once."""

    pieces: list[np.ndarray]

    @functools.cached_property
    def content(self) -> Any:
        for index, piece in enumerate(self.pieces):
            if piece.ctypes.data % 16 or not piece.flags.writeable:
                self.pieces[index] = piece.copy()
        return unpack(self.pieces)

    def __reduce__(self) -> tuple:
        return Payload, (self.pieces,)

    def __sizeof__(self) -> int:
        return sum(map(len, self.pieces))


class PayloadCache:
    """Packs the parts of trainers for other processes: each once, since a search's trainers share some."""

    def __init__(self, store: Callable[[list[np.ndarray]], Any]) -> None:
        """`store` puts a packed part where the workers can get it, and returns a handle."""
        self._store, self._lock = store, threading.Lock()
        self.handles: dict[int, Any] = {}

    def of(self, trainer: Trainer) -> list[Any]:
        """The handles of the arguments that make this trainer."""
        parts = trainer.plan, trainer.preparation, trainer.engine, trainer.label
        with self._lock:
            for part in parts:
                if id(part) not in self.handles:
                    self.handles[id(part)] = self._store(pack(part))
        return [self.handles[id(part)] for part in parts]


def train_on_worker(
    trainer: Trainer, batch: Sequence[int], watcher: Watcher, settings: LibrarySettings
) -> Iterator[bytes | Exception]:
    """Train these fits, and yield a reply for each: its outcome as a pickle, or the error that ends them."""
    try:
        with settings.applied():
            for outcome in trainer.run(batch, watcher):
                with _as_serialization_error():
                    yield cloudpickle.dumps(replace(outcome, model=outcome.model.without_body()))
    except (Halted, SerializationError, FitError, InputError) as error:
        if error.__cause__ is not None:  # Pickling drops the cause.
            error.add_note("In the worker:\n" + "".join(traceback.format_exception(error.__cause__)))
        yield error


def load_outcome(trainer: Trainer, reply: bytes | Exception) -> Outcome:
    """The outcome in a worker's reply. A reply that is an error is raised."""
    if isinstance(reply, Exception):
        raise reply
    outcome = LocalUnpickler(io.BytesIO(reply)).load()
    return replace(outcome, model=outcome.model.with_body(trainer.body))


class LocalUnpickler(pickle.Unpickler):
    """Leaves the classes that this process already has as they are.

    cloudpickle would give a script's class the returning copies of its methods, with stale globals.
    """

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if (module.partition(".")[0], name) != ("cloudpickle", "_class_setstate"):
            return found
        return lambda kind, state: (
            kind if any(map(inspect.isfunction, vars(kind).values())) else found(kind, state)
        )


@contextlib.contextmanager
def _as_serialization_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise SerializationError(f"{type(error).__name__}: {error}") from error
