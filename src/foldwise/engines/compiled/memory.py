"""The memory that kernels work in, and where a tensor's values lie in it."""

from typing import NamedTuple

import numpy as np

from foldwise.engines.compiled.kernels.vectors import LANES, Address, address_of, padded
from foldwise.graph.shapes import Shape

SLAB = 1 << 15
"""Small buffers are cut from blocks of this many floats."""


def spaced(count: int) -> int:
    """A row length in whole vectors. Rows a large power of two apart would crowd a few cache sets."""
    length = padded(count)
    return length + LANES * (length % 256 == 0)


class Memory:
    """Owns buffers, which kernels know only by their addresses."""

    def __init__(self) -> None:
        self._buffers: list[np.ndarray] = []
        self._free, self._free_address = np.empty(0, np.float32), 0

    def allocate(self, count: int) -> np.ndarray:
        """Zeros that start on a cache line, with slack for a vector that overruns the end."""
        room = padded(count) + LANES
        if room > len(self._free):
            self._buffers.append(buffer := self._new_block(room))
            self._free = buffer[-address_of(buffer) % LANES :]
            self._free_address = address_of(self._free)
        block, self._free = self._free[:count], self._free[room:]
        self._free_address += room
        return block

    def reserve(self, count: int) -> Address:
        """The address of newly allocated zeros."""
        self.allocate(count)
        return self._free_address - padded(count) - LANES

    def _new_block(self, room: int) -> np.ndarray:
        return np.zeros(max(room, SLAB) + LANES, np.float32)


class Tensor(NamedTuple):
    """The values of a `records.Tensor`."""

    address: Address
    gradient: Address
    height: int
    width: int
    channels: int
    pitch: int
    stride: int
    accumulates: bool = False

    @classmethod
    def of(cls, shape: Shape, packed: bool = False) -> "Tensor":
        """One without memory. Packed pixels have no gaps between them; otherwise each starts a vector."""
        pitch = shape.channels if packed and shape.pixels > 1 else spaced(shape.channels)
        return cls(0, 0, *shape, pitch, padded(shape.pixels * pitch))

    @property
    def shape(self) -> Shape:
        return Shape(self.height, self.width, self.channels)

    def is_laid_out(self, packed: bool) -> bool:
        """Whether its pixels have no gaps, if `packed`, or else whether they are evenly spaced vectors."""
        pixels = self.height * self.width
        if packed:
            return pixels == 1 or self.pitch == self.channels
        return self.pitch % LANES == 0 and self.stride == pixels * self.pitch

    def viewed(self, indices: np.ndarray) -> "Tensor | None":
        """The same memory in the shape of `indices`, if those take all its values in order, evenly spaced."""
        shape, places = Shape.of(indices.shape), self.offsets()
        if not np.array_equal(indices.ravel(), np.arange(len(places))):
            return None
        pitch = int(places[shape.channels]) if shape.pixels > 1 else self.stride
        view = Tensor(self.address, self.gradient, *shape, pitch, self.stride)
        return view if np.array_equal(view.offsets(), places) else None

    def offsets(self) -> np.ndarray:
        """Where each value of a sample lies."""
        return (np.arange(self.height * self.width)[:, None] * self.pitch + np.arange(self.channels)).ravel()


def find_runs(to: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Pairs of offsets as the runs of `kernels.gather`, which are unbroken in `to` and even in `source`."""
    steps = np.diff(source)
    joins = np.diff(to) == 1
    alike = (steps[1:] == steps[:-1]) & joins[1:] & joins[:-1]
    joins &= np.r_[False, alike][: len(joins)] | np.r_[alike, False][: len(joins)] | (steps == 1)
    joins[1:] &= alike | ~joins[:-1]
    starts = np.flatnonzero(np.r_[True, ~joins])
    return np.c_[to[starts], source[starts], np.diff(starts, append=len(to)), np.r_[steps, 1][starts]]
