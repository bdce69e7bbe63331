"""Finding images, in a folder or a table's column of paths, and the way in which a run reads them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldwise.data.features import allocate
from foldwise.data.images.backbone import Backbone
from foldwise.data.images.decoding import common_shape, read_images
from foldwise.data.tables import Table, read_table
from foldwise.errors import InputError, require_count

SUFFIXES = {"png", "jpg", "jpeg", "jfif", "bmp", "gif", "tif", "tiff", "webp", "avif", "ppm", "pgm", "pbm"}
LONGEST_SIDE = 4096


@dataclass(frozen=True)
class ImageLoader:
    """How image files become features: as pixels of one shape, or through a backbone."""

    longest_side: int = 224
    """Larger images are shrunk, unless there is a `size`."""
    size: tuple[int, int] | None = None
    channels: int | None = None
    backbone: Backbone | None = None
    first_token: bool = True
    """See `Backbone.features`. True only in runs that were stored without this field, and trained so."""

    @classmethod
    def of(cls, image_size: Any, backbone: "str | Backbone | None", longest_side: int) -> "ImageLoader":
        """The loader that the arguments of `cross_validate` ask for."""
        if image_size is not None and backbone is not None:
            raise InputError("image_size does not apply with a backbone, which has a size of its own.")
        sides = tuple(image_size) if isinstance(image_size, Sequence) else (image_size,) * 2
        if image_size is not None:
            for side in sides:
                require_count("image_size", side)
            if len(sides) != 2 or max(sides) > LONGEST_SIDE:
                raise InputError(
                    f"image_size must be a side or (height, width), each at most {LONGEST_SIDE}."
                )
        backbone = backbone if isinstance(backbone, Backbone | None) else Backbone(str(backbone))
        return cls(longest_side, None if image_size is None else (sides[0], sides[1]), None, backbone, False)

    def settled_for(self, paths: Sequence[Path]) -> "ImageLoader":
        """With the size and channels that these images call for. All their headers are checked."""
        height, width, channels = common_shape(paths, self.longest_side)
        return replace(self, size=self.size or (height, width), channels=channels)

    def without_cache(self) -> "ImageLoader":
        """The loader without its backbone's cache, as a run folder must not name places to write to."""
        return replace(self, backbone=self.backbone and Backbone(self.backbone.name))

    def read(self, paths: Sequence[Path]) -> np.ndarray:
        """The features of these image files."""
        if self.backbone:
            return self.backbone.features(paths, self.first_token)
        assert self.size and self.channels, "settled_for comes first"
        return read_images(paths, (*self.size, self.channels))


def list_folder(folder: Path) -> Table:
    """A row for each image, with its `path` and, as its `class`, the sub-folder that holds it."""
    entries = list(folder.iterdir())
    # Each sub-folder is walked on its own, so that one which is a link is followed.
    entries += [path for entry in entries if entry.is_dir() for path in entry.rglob("*")]
    files = sorted(path.relative_to(folder) for path in entries if not path.is_dir())
    images = [file for file in files if _is_image(file.name) and not _is_hidden(file)]
    if not images:
        raise InputError(
            f"{folder} holds no images. Give a table file, or a folder with a sub-folder for each class."
        )
    frame = pd.DataFrame({"path": [image.as_posix() for image in images]})
    frame["class"] = [image.parts[0] if len(image.parts) > 1 else None for image in images]
    strays = len(files) - len(images)
    notes = (f"{strays:,} other file{'s were' if strays > 1 else ' was'} passed over.",) if strays else ()
    return Table(frame, has_header=True, notes=notes, folder=folder)


def _is_image(name: Any) -> bool:
    _, dot, suffix = str(name).lower().rpartition(".")
    return bool(dot) and suffix in SUFFIXES


def _is_hidden(file: Path) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in file.parts)


def image_paths(frame: pd.DataFrame, folder: Path | None) -> tuple[Any, list[Path]] | None:
    """The first column that names image files, and those files.

    Beside other columns, names of files that are not there are taken to be mere identifiers.
    """
    for name, dtype in frame.dtypes.items():
        first = frame[name].head(100).dropna() if dtype.kind == "O" else []
        if not (len(first) and all(map(_is_image, first))):
            continue
        paths = [(folder or Path()) / str(value).replace("\\", "/") for value in frame[name]]
        if frame.shape[1] == 1 or any(path.is_file() for path in paths[:100]):
            if frame[name].hasnans:
                raise InputError(
                    f"Row {frame[name].isna().argmax()} has no image in {name!r}. Fill it in or drop the row."
                )
            return name, paths
    return None


def read_path(path: Path, **file_format: Any) -> Table:
    """Read a table file, or list a folder of images."""
    if not path.is_dir():
        return read_table(path, **file_format)
    if any(value is not None for name, value in file_format.items() if name != "text_columns"):
        raise InputError(f"{path} is a folder, so the options for table files do not apply to it.")
    return list_folder(path)


def as_torch_images(images: np.ndarray) -> np.ndarray:
    """The images with channels first and from 0 to 1, as torch models expect."""
    floats = allocate((len(images), images.shape[3], *images.shape[1:3]), np.float32)
    return np.divide(images.transpose(0, 3, 1, 2), np.float32(255), out=floats)
