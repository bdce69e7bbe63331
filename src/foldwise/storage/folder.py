"""A folder that foldwise may write in: its own, made for the same work, and used by nobody else."""

import contextlib
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.errors import InputError
from foldwise.storage.jobs import JOBS, in_turn, reserved
from foldwise.storage.records import PARTIAL, DamagedError, Record, replacing, write_record

FORMAT = 2
PROBE_TOLERANCE = 0.02
"""As a share of the largest output. Machines round differently, and some compute in 16 bits."""
MANIFEST, SPARE_MANIFEST, LOCK = "foldwise.json", "foldwise.record", "foldwise.lock"

_BEFORE_MANIFEST = {LOCK, JOBS, PARTIAL + SPARE_MANIFEST}
_HASH = re.compile(r"[0-9a-f]{32,}")


def path_of(out: object) -> Path:
    if not isinstance(out, str | PathLike) or out == "":
        raise InputError(f"out must be a folder's path, not {out!r}.")
    return Path(out).expanduser().absolute()


@contextlib.contextmanager
def claim(
    path: Path,
    kind: str,
    identity: Mapping[str, str],
    probe: Sequence[float] = (),
    fits: Collection[int] | None = None,
) -> Iterator[None]:
    """Hold a folder for writing. It must be new, empty, or of this `kind` with this identity and probe.

    A job of an array names its `fits`, and holds the folder only until it has reserved them.
    """
    _check(path, kind, identity, probe)  # Before the lock, whose file would be a mark on a stranger's folder.
    path.mkdir(parents=True, exist_ok=True)
    with contextlib.nullcontext() if fits is None else in_turn(path), _lock(path):
        if taken := reserved(path) if fits is None else reserved(path).intersection(fits):
            raise InputError(
                f"Another run is writing to {path}: a job has taken on fit {min(taken)}. Wait for it to end."
            )
        mark(path, kind, identity, probe)  # It checks again, as another process may have come and gone.
        yield


def mark(path: Path, kind: str, identity: Mapping[str, str], probe: Sequence[float] = ()) -> None:
    """Like `claim`, for a folder that is held already or lies within one that is."""
    _check(path, kind, identity, probe)
    path.mkdir(parents=True, exist_ok=True)
    manifest = {"format": FORMAT, "kind": kind, "identity": dict(identity), "probe": list(probe)}
    write_record(path / SPARE_MANIFEST, {"manifest": manifest})
    with replacing(path / MANIFEST, durable=True) as partial:
        partial.write_text(json.dumps(manifest, indent=2) + "\n")


@contextlib.contextmanager
def _lock(path: Path) -> Iterator[None]:
    """Lock the folder. The operating system lets go of the lock however the process ends."""
    import filelock

    try:
        held = filelock.FileLock(path / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another run is writing to {path}. Wait for it to end, or name another folder."
        ) from None
    with held:
        yield


def read_manifest(path: Path, kind: str | None = None) -> dict[str, Any]:
    """The folder's `format`, `kind` and `identity`."""
    manifest = _find_manifest(path)
    if manifest is None:
        problem = f"has no readable {MANIFEST}" if path.is_dir() else "is not a folder"
        raise InputError(f"{path} {problem}, so it is not a run. Name a folder that foldwise made.")
    if manifest["format"] not in range(1, FORMAT + 1):
        raise InputError(
            f"{path} has format {manifest['format']}; this version reads up to {FORMAT}. Upgrade foldwise."
        )
    if kind not in (None, manifest["kind"]):
        raise InputError(f"{path} holds a {manifest['kind']}, not a {kind}. Name another folder.")
    return manifest


def differences(stored: Mapping[str, str], given: Mapping[str, str]) -> list[str]:
    """The settings that differ, each such as "epochs (30 there, 40 here)"."""
    names = [name for name in {**given, **stored} if stored.get(name) != given.get(name)]
    return [name + _contrast(stored.get(name, "none"), given.get(name, "none")) for name in names]


def _contrast(there: str, here: str) -> str:
    return "" if _HASH.search(there) or _HASH.search(here) else f" ({there} there, {here} here)"


def _agree(stored: Sequence[float], given: Sequence[float]) -> bool:
    if not (stored and given):
        return True
    tolerance = PROBE_TOLERANCE * np.abs(stored).max() + 1e-6
    return len(stored) == len(given) and np.allclose(given, stored, 0, tolerance)


def _find_manifest(path: Path) -> dict[str, Any] | None:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
        manifest = json.loads((path / MANIFEST).read_bytes())
        if isinstance(manifest, dict) and manifest.keys() >= {"format", "kind", "identity"}:
            return manifest
    with contextlib.suppress(DamagedError, NotADirectoryError):
        return Record.read(path / SPARE_MANIFEST)["manifest"]
    return None


def _check(path: Path, kind: str, identity: Mapping[str, str], probe: Sequence[float] = ()) -> None:
    if not path.exists() or (path.is_dir() and {file.name for file in path.iterdir()} <= _BEFORE_MANIFEST):
        return
    if _find_manifest(path) is None:
        raise InputError(f"{path} already exists and is not a foldwise {kind}. Name a new or empty folder.")
    manifest = read_manifest(path, kind)
    if manifest["format"] != FORMAT:
        raise InputError(
            f"{path} was made by another release of foldwise, whose record of the model cannot show that its "
            "fits are those that this call would train. Nothing was changed. Open it with fw.load, finish it "
            "with the release that began it, or name a new folder."
        )
    found = differences(manifest["identity"], identity)
    if not found and not _agree(manifest["probe"], probe):
        found = ["the untrained model's outputs"]
    if found:
        raise InputError(
            f"{path} holds a {kind} that differs in: {'; '.join(found)}. "
            "Nothing was changed. To resume it, repeat the call that made it; otherwise name a new folder."
        )
