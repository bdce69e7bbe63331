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

# The candidate encodings. The library counts £, € and ° as disorder, so without a head start its best match
# for a short table is often another encoding, even for valid UTF-8. None of its arguments prevents that.
_HEAD_STARTS = {"utf_8": 100, "utf_16": 0, "cp1252": 0.95, "cp1251": 0, "gb18030": 0, "cp932": 0, "cp949": 0}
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


@dataclass(frozen=True)
class TextFile:
    """A file with its encoding, and a note if that was guessed."""

    path: Path
    encoding: str
    notes: tuple[str, ...] = ()

    @classmethod
    def at(cls, path: Path, encoding: str | None) -> "TextFile":
        """The file at `path`, in the given encoding or else the likeliest one."""
        if encoding is None:
            guess = _likeliest_encoding(path)
            note = f"The text's encoding was taken to be {guess}; --encoding overrides this."
            return cls(path, guess, () if guess.startswith("utf") else (note,))
        try:
            "".encode(encoding)
        except LookupError:
            raise InputError(f"{encoding!r} is no text encoding. Give one such as utf-8 or cp1250.") from None
        return cls(path, encoding)

    def open(self) -> TextIO:
        """Open the text from its start, with no BOM and every line ending in a line feed."""
        encoding = "utf-8-sig" if codecs.lookup(self.encoding).name == "utf-8" else self.encoding
        return io.TextIOWrapper(_open_bytes(self.path), encoding=encoding)


def _open_bytes(path: Path) -> BinaryIO:
    decompress = DECOMPRESSORS.get(path.suffix.lower())
    return decompress(path) if decompress else path.open("rb")


def _likeliest_encoding(path: Path) -> str:
    """The encoding in which charset-normalizer finds the least disorder, after each one's head start."""
    from charset_normalizer import from_bytes

    matches = from_bytes(
        _sample(path), cp_isolation=[*_HEAD_STARTS], threshold=10, preemptive_behaviour=False
    )
    if not matches or str(matches[0]).count("\0") > len(str(matches[0])) / 4:
        raise InputError(
            f"{path} is not text in a common encoding. Save it as CSV in UTF-8, or give --encoding."
        )
    disorder = {name: match.chaos for match in matches for name in match.could_be_from_charset}
    return min(_HEAD_STARTS, key=lambda name: disorder.get(name, math.inf) - _HEAD_STARTS[name])


def _sample(path: Path) -> bytes:
    """The first lines that are not plain ASCII. Among many numbers, a few words would carry no weight."""
    with _open_bytes(path) as stream:
        first = block = stream.read(_SAMPLE_BYTES)
        if b"\0" in first:  # UTF-16, whose lines cannot be cut as bytes.
            while not first[-2:].isascii() and (rest_of_character := stream.read(2)):
                first += rest_of_character
            return first
        while block and block.isascii():
            block = stream.read(_SAMPLE_BYTES)
        lines = (block + stream.readline()).splitlines(keepends=True)
    return b"".join(line for line in lines if not line.isascii()) or first
