"""Image files become one array of bytes: (rows, height, width, channels)."""

import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from foldwise.data.features import allocate
from foldwise.errors import InputError

MOST_PIXELS = 120_000_000
OVERSHOOT = 0.1
"""Resampling leaves values a little beyond black and white."""
_GREY_MODES = ("1", "L", "LA", "I", "F")
_UNREADABLE = (OSError, SyntaxError, ValueError, EOFError)


def common_shape(paths: Sequence[Path], longest_side: int) -> tuple[int, int, int]:
    """The images' usual size, shrunk to `longest_side`; grey only if they all are."""
    headers = np.array([_header(path) for path in paths])
    size = np.median(headers[:, :2], axis=0)
    height, width = np.maximum(1, np.round(size * min(1, longest_side / size.max()))).astype(int).tolist()
    return height, width, int(headers[:, 2].max())


def read_images(paths: Sequence[Path], shape: tuple[int, int, int]) -> np.ndarray:
    """Decode the images at one shape. A set too large for memory goes into a memory-mapped file."""
    images = allocate((len(paths), *shape), np.uint8)
    height, width, channels = shape

    def read(row: int) -> None:
        image = open_image(paths[row], at_least=max(height, width)).convert("L" if channels == 1 else "RGB")
        images[row] = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).reshape(shape)

    pool = ThreadPoolExecutor()
    try:
        list(pool.map(read, range(len(paths))))
    finally:
        pool.shutdown(cancel_futures=True)
    return images


def open_image(path: Path, at_least: int | None = None) -> Image.Image:
    """The image upright, opaque and 8 bits deep. A JPEG is decoded no larger than it needs to be."""
    with _open(path) as file:
        try:
            if at_least:
                file.draft(None, (at_least, at_least))
            image = ImageOps.exif_transpose(file)
        except _UNREADABLE as error:
            raise _broken(path, error) from error
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these to white or black.
        return _as_bytes(np.asarray(image), path)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if image.mode in _GREY_MODES else "RGB")


def _as_bytes(pixels: np.ndarray, path: Path) -> Image.Image:
    white = 1 if pixels.dtype.kind == "f" else 65535
    shades = pixels / white
    if not -OVERSHOOT <= shades.min() <= shades.max() <= 1 + OVERSHOOT:
        raise InputError(
            f"The image {path} has values from {pixels.min():g} to {pixels.max():g}, but black is 0 "
            f"and white is {white}. Rescale the images, or pass them as an array."
        )
    return Image.fromarray((shades.clip(0, 1) * 255).round().astype(np.uint8))


def _header(path: Path) -> tuple[int, int, int]:
    with (
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        _open(path) as image,
    ):
        # Asking a PNG for its orientation decodes it whole, and it hardly ever has one.
        is_sideways = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
        width, height = image.size[::-1] if is_sideways else image.size
        return height, width, 1 if image.mode.split(";")[0] in _GREY_MODES else 3


def _open(path: Path) -> Image.Image:
    too_large = InputError(f"The image {path} has more than {MOST_PIXELS:,} pixels. Shrink it or remove it.")
    try:
        image = Image.open(path)
    except Image.DecompressionBombError:
        raise too_large from None
    except FileNotFoundError:
        raise InputError(
            f"The image {path} does not exist. A table's paths start from its own folder."
        ) from None
    except _UNREADABLE as error:
        raise _broken(path, error) from error
    if image.width * image.height > MOST_PIXELS:
        image.close()
        raise too_large
    return image


def _broken(path: Path, error: Exception) -> InputError:
    return InputError(f"The image {path} is broken ({error}). Replace it or remove it.")
