"""How a trial reaches another process, and how its outcomes come back."""

import functools
import importlib
import inspect
import io
import mmap
import pickle
import sys
import traceback
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from foldwise.engines.closures import is_installed
from foldwise.engines.fingerprints import fingerprint
from foldwise.engines.protocol import Halted, Watcher
from foldwise.errors import FitError, InputError
from foldwise.runs.library_settings import LibrarySettings
from foldwise.runs.trial import Outcome, Trial

LARGE_BYTES = 1 << 16
ALIGNMENT = 64


class CannotTravel(Exception):
    """The model or its preprocessing cannot be pickled here, or unpickled there."""


class CodeDiffers(CannotTravel):
    """Importing one of the user's modules there gives something other than it holds here."""


class _Pickler(cloudpickle.Pickler):
    """Notes what the pickle leaves for the receiver to find in the user's own modules."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._definitions: set[tuple[str, str]] = set()
        self._names: set[str] = set()

    def imported_values(self) -> dict[tuple[str, str], str]:
        """The fingerprint of each, by module and name."""
        modules = filter(_is_users_module, self._names)
        places = self._definitions | {(module, name) for module in modules for name in self._names}
        return {place: _fingerprint_at(*place) for place in places if place[1] in vars(sys.modules[place[0]])}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType):
            if _is_users_module(value.__module__) and "<" not in value.__qualname__:
                self._definitions.add((value.__module__, value.__qualname__.partition(".")[0]))
        elif isinstance(value, types.CodeType):
            self._names.update(value.co_names)
        elif isinstance(value, types.ModuleType):
            self._names.add(value.__name__)
        # NumPy would copy these two kinds of array into the pickle.
        if type(value) in (np.ndarray, np.memmap) and value.nbytes >= LARGE_BYTES:
            if not value.flags.forc:
                return np.ascontiguousarray(value).__reduce_ex__(5)
            return np.asarray(value).__reduce_ex__(5)
        return super().reducer_override(value)


def _is_users_module(name: str) -> bool:
    """Whether it is theirs and goes by name. A script's or notebook's own definitions go whole."""
    module = sys.modules.get(name)
    if module is None or name == "__main__" or name in cloudpickle.list_registry_pickle_by_value():
        return False
    return bool(getattr(module, "__file__", None)) and not is_installed(module)


def _fingerprint_at(module: str, name: str) -> str:
    return fingerprint(vars(importlib.import_module(module)).get(name))


class _HomeUnpickler(pickle.Unpickler):
    """cloudpickle would give a script's class the returning copies of its methods, with stale globals."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if (module.partition(".")[0], name) != ("cloudpickle", "_class_setstate"):
            return found
        return lambda kind, state: (
            kind if any(map(inspect.isfunction, vars(kind).values())) else found(kind, state)
        )


def loads(data: Any) -> Any:
    """Unpickle, and leave the classes that this process already has as they are."""
    return _HomeUnpickler(io.BytesIO(data)).load()


def pack(value: Any) -> list[np.ndarray]:
    """What it expects of the user's modules, a pickle, and the bytes of each large array, not copied."""
    stream, large = io.BytesIO(), []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < LARGE_BYTES:
            return True
        large.append(buffer.raw())
        return False

    try:
        (pickler := _Pickler(stream, 5, buffer_callback=stays_inside)).dump(value)
        imported = pickle.dumps(pickler.imported_values())
    except Exception as error:
        raise CannotTravel(f"{type(error).__name__}: {error}") from error
    return [np.frombuffer(piece, np.uint8) for piece in (imported, stream.getbuffer(), *large)]


def unpack(pieces: Sequence[np.ndarray]) -> Any:
    try:
        value = pickle.loads(pieces[1].data, buffers=[piece.data for piece in pieces[2:]])
        expected = pickle.loads(pieces[0].data)
        differing = [".".join(place) for place, known in expected.items() if _fingerprint_at(*place) != known]
    except Exception as error:
        raise CannotTravel(f"{type(error).__name__}: {error}") from error
    if differing:
        raise CodeDiffers(f"{min(differing)}, or a value that it uses, is not what importing it there gives")
    return value


@dataclass(frozen=True)
class MappedParcel:
    """A packed object in a file. All the processes that open it share the memory of its arrays."""

    path: Path
    spans: tuple[tuple[int, int], ...]

    @classmethod
    def write(cls, pieces: Sequence[np.ndarray], path: Path) -> "MappedParcel":
        spans = []
        with path.open("wb") as file:
            for piece in pieces:
                file.write(bytes(-file.tell() % ALIGNMENT))
                spans.append((file.tell(), file.tell() + len(piece)))
                file.write(piece.data)
        return cls(path, tuple(spans))

    def open(self) -> Any:
        with self.path.open("rb") as file:
            # Copy-on-write, since torch and Numba treat read-only arrays differently.
            content = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), np.uint8)
        return unpack([content[start:stop] for start, stop in self.spans])


@dataclass(frozen=True, eq=False)
class Parcel:
    """A packed object that a cluster can move between its workers, each of which unpacks it once."""

    pieces: list[np.ndarray]

    @functools.cached_property
    def content(self) -> Any:
        for index, piece in enumerate(self.pieces):
            if piece.ctypes.data % 16 or not piece.flags.writeable:
                self.pieces[index] = piece.copy()
        return unpack(self.pieces)

    def __reduce__(self) -> tuple:
        return Parcel, (self.pieces,)

    def __sizeof__(self) -> int:
        return sum(map(len, self.pieces))


def parts_of(trial: Trial) -> tuple[Any, ...]:
    """They travel separately, because several trials may have some of them in common."""
    return trial.plan, trial.preparation, trial.engine


def perform(
    trial: Trial, batch: Sequence[int], watcher: Watcher, settings: LibrarySettings
) -> Iterator[bytes | Exception]:
    """On a worker: each outcome, pickled, and then the error if there was one."""
    try:
        with settings.applied():
            for outcome in trial.run(batch, watcher):
                try:
                    yield cloudpickle.dumps(replace(outcome, model=outcome.model.without_body()))
                except Exception as error:
                    raise CannotTravel(f"{type(error).__name__}: {error}") from error
    except (Halted, CannotTravel, FitError, InputError) as error:
        if error.__cause__ is not None:  # Pickling drops the cause.
            error.add_note("In the worker:\n" + "".join(traceback.format_exception(error.__cause__)))
        yield error


def receive(trial: Trial, news: bytes | Exception) -> Outcome:
    """Back home: what `perform` yielded."""
    if isinstance(news, Exception):
        raise news
    outcome = loads(news)
    return replace(outcome, model=outcome.model.with_body(trial.body))
