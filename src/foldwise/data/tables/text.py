"""Open a file as text, whatever its compression and encoding."""

import bz2
import gzip
import io
import lzma
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from foldwise.errors import InputError

# In order of preference: nearly any bytes are valid Windows-1252.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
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


def text_opener(path: Path) -> Callable[[], TextIO]:
    """A function that opens the file afresh, with no BOM and every line ending in a line feed."""
    from charset_normalizer import from_bytes

    # The library's own ranking takes numbers and codes for noise, so every candidate that decodes is kept.
    matches = from_bytes(_sample(path), cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None or str(match).count("\0") > len(str(match)) / 4:
        raise InputError(
            f"{path} is not text in UTF-8, Windows-1252 or UTF-16 with a BOM. Save it as CSV in UTF-8."
        )
    encoding = "utf_8_sig" if match.encoding == "utf_8" else match.encoding
    return lambda: io.TextIOWrapper(open_bytes(path), encoding=encoding)


def _sample(path: Path) -> bytes:
    """The first block that is not plain ASCII: a large file does not fit in memory as text."""
    with open_bytes(path) as stream:
        first = block = stream.read(_SAMPLE_BYTES)
        while block and block.isascii():
            block = stream.read(_SAMPLE_BYTES)
        while not block[-1:].isascii() and (rest_of_character := stream.read(2)):
            block += rest_of_character
    return block or first
