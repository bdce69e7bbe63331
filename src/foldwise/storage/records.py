"""A record is a file of named values that is written whole or not at all, and knows if it is damaged."""

import contextlib
import json
import os
import struct
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.errors import InputError
from foldwise.storage.codec import ALIGNMENT, Encoder, Unstorable, Untrusted, decode

MAGIC = b"foldwise"
PARTIAL = "partial-"
_HEADER = struct.Struct("<8sII")


class DamagedError(InputError):
    """A file of a run is missing, cut short or altered."""


@contextlib.contextmanager
def replacing(path: Path, durable: bool = False) -> Iterator[Path]:
    """A file to write, which then takes the place of `path`. A `durable` one outlasts a power cut."""
    partial = path.with_name(PARTIAL + path.name)
    try:
        yield partial
        if durable:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def write_record(
    path: Path, values: Mapping[str, Any], may_pickle: bool = False, durable: bool = False
) -> None:
    encoder = Encoder(may_pickle)
    tree = {name: encoder.encode(value) for name, value in values.items()}
    text = json.dumps(tree, separators=(",", ":")).encode()
    text += b" " * (-len(text) % ALIGNMENT)
    content = b"".join([text, *encoder.chunks])
    with replacing(path, durable) as partial, partial.open("wb") as file:
        file.write(_HEADER.pack(MAGIC, zlib.crc32(content), len(text)))
        file.write(content)


@dataclass(frozen=True, eq=False)
class Record:
    """A record that has been read and checked. Each value is decoded only when it is asked for."""

    path: Path
    tree: dict[str, Any]
    data: np.ndarray
    trust: bool

    @classmethod
    def read(cls, path: Path, trust: bool = False) -> "Record":
        try:
            raw = np.fromfile(path, np.uint8)
            magic, checksum, length = _HEADER.unpack_from(raw.data)
            content = raw[_HEADER.size :]
            if magic == MAGIC and zlib.crc32(content.data) == checksum:
                return cls(path, json.loads(content[:length].tobytes()), content[length:], trust)
        except (FileNotFoundError, struct.error, ValueError):
            pass
        raise DamagedError(
            f"{path} is missing, cut short or altered. Repeat the call or command that made the run, "
            "on the same folder: it keeps every sound fit and replaces the rest."
        )

    @property
    def is_whole(self) -> bool:
        """Whether every value could be stored."""
        return '"$": "unstorable"' not in json.dumps(self.tree)

    def __getitem__(self, name: str) -> Any:
        try:
            return decode(self.tree[name], self.data, self.trust)
        except Untrusted as kind:
            raise InputError(
                f"The {name} in {self.path} is a pickled {kind}, and unpickling can run any code. If you "
                "trust this folder, open it with fw.load(folder, trust=True) or --trust."
            ) from None
        except Unstorable as reason:
            raise InputError(
                f"The {name} in {self.path} could not be pickled when the run was made ({reason}). "
                "Make it picklable and train into a new folder."
            ) from None
        except (ImportError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise InputError(
                f"The {name} in {self.path} cannot be read ({type(error).__name__}: {error}). "
                "Install the packages that made the run, in the same or newer versions."
            ) from error
