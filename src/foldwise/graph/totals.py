"""Sums over a batch, with which a loss ends. Only scaling and adding them keeps each row's share apart."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from foldwise.graph.builder import MixesRows, Symbol


@dataclass(frozen=True, eq=False)
class Total:
    """`offset` plus the sum over the batch of each term's symbol, a number for each row, times its factor."""

    terms: tuple[tuple[Symbol, float], ...]
    offset: float = 0.0
    shape: tuple[int, ...] = ()

    __array_ufunc__ = None

    def per_row(self, is_mean: bool) -> Symbol:
        """The number for each row of which this is the mean, or else the sum."""
        rows = self.terms[0][0].builder.rows
        # Rounding makes a factor such as 1 / rows · rows the same for every number of rows.
        first, *others = (x * float(np.float32(factor * rows**is_mean)) for x, factor in self.terms)
        return sum(others, first) + self.offset / rows ** (not is_mean)

    def __add__(self, other: Any) -> "Total":
        if isinstance(other, Total):
            return Total(self.terms + other.terms, self.offset + other.offset)
        return Total(self.terms, self.offset + _number(other))

    def __mul__(self, other: Any) -> "Total":
        scale = _number(other)
        return Total(tuple((x, factor * scale) for x, factor in self.terms), self.offset * scale)

    def __neg__(self) -> "Total":
        return self * -1

    def __sub__(self, other: Any) -> "Total":
        return self + -other

    def __rsub__(self, other: Any) -> "Total":
        return -self + other

    def __truediv__(self, other: Any) -> "Total":
        return self * (1 / _number(other))

    def _refuse(self, *_: Any) -> NoReturn:
        raise MixesRows

    __radd__, __rmul__ = __add__, __mul__
    __getitem__ = __float__ = __rtruediv__ = _refuse
    names = axis = ndim = builder = property(_refuse)


def _number(value: Any) -> float:
    if isinstance(value, Symbol) and (values := value.constants) is not None and not values.ndim:
        return float(values)
    if not isinstance(value, int | float | np.number):
        raise MixesRows
    return float(value)
