"""Open a file as text, whatever its compression and encoding."""

import bz2
import codecs
import gzip
import io
import lzma
import math
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from foldwise.errors import InputError

# Each with its head start over the library's measure of disorder, which counts £, € and ° as disorder.
_ENCODINGS = {"utf_8": 100, "utf_16": 0, "cp1252": 0.95, "cp1251": 0, "gb18030": 0, "cp932": 0, "cp949": 0}
_SAMPLE_BYTES = 2**20


def _open_only_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not name.startswith("__MACOSX") and name[-1] != "/"]
        if len(members) != 1:
            raise InputError(f"{path} holds {len(members)} files, not one. Unpack it and name the table.")
        return archive.open(members[0])


DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_only_member,
}


def open_bytes(path: Path) -> BinaryIO:
    decompress = DECOMPRESSORS.get(path.suffix.lower())
    return decompress(path) if decompress else path.open("rb")


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    notes: tuple[str, ...] = ()

    @classmethod
    def at(cls, path: Path, encoding: str | None) -> "TextFile":
        if encoding is not None:
            try:
                "".encode(encoding)
            except LookupError:
                raise InputError(
                    f"{encoding!r} is no text encoding. Give one such as utf-8 or cp1250."
                ) from None
            return cls(path, codecs.lookup(encoding).name.replace("-", "_"))
        from charset_normalizer import from_bytes

        matches = from_bytes(
            _sample(path), cp_isolation=[*_ENCODINGS], threshold=10, preemptive_behaviour=False
        )
        disorder = {name: match.chaos for match in matches for name in match.could_be_from_charset}
        if not disorder or str(matches[0]).count("\0") > len(str(matches[0])) / 4:
            raise InputError(
                f"{path} is not text in a common encoding. Save it as CSV in UTF-8, or give --encoding."
            )
        best = min(_ENCODINGS, key=lambda name: disorder.get(name, math.inf) - _ENCODINGS[name])
        note = f"The text's encoding was taken to be {best}; --encoding overrides this."
        return cls(path, best, () if best.startswith("utf") else (note,))

    def open(self) -> TextIO:
        """Afresh, with no BOM and every line ending in a line feed."""
        encoding = "utf_8_sig" if self.encoding == "utf_8" else self.encoding
        return io.TextIOWrapper(open_bytes(self.path), encoding=encoding)


def _sample(path: Path) -> bytes:
    """The first lines that are not plain ASCII. Among many numbers, a few words would carry no weight."""
    with open_bytes(path) as stream:
        first = block = stream.read(_SAMPLE_BYTES)
        if b"\0" in first:  # UTF-16, whose lines cannot be cut as bytes.
            while not first[-2:].isascii() and (rest_of_character := stream.read(2)):
                first += rest_of_character
            return first
        while block and block.isascii():
            block = stream.read(_SAMPLE_BYTES)
        lines = (block + stream.readline()).splitlines(keepends=True)
    return b"".join(line for line in lines if not line.isascii()) or first
