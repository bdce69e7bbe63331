"""Elementary functions and random numbers on vectors, accurate to float32 rounding."""

import math

from llvmlite import ir
from numba import types

from foldwise.engines.compiled.kernels.jit import inlined
from foldwise.engines.compiled.kernels.vectors import (
    FLOATS,
    INT,
    INTS,
    LANES,
    Vector,
    absolute,
    broadcast,
    primitive,
    sqrt,
    truncate,
    vector,
    where,
)

LN2 = math.log(2)
LN2_HEAD = 355 / 512  # Few enough bits that its product with an exponent is exact.
PI_HEAD, PI_MIDDLE = 201 / 64, 127 / 2**17  # Likewise, for a number of half turns.
MANTISSA_BITS = 23
# Adding this rounds to a whole number n and leaves n + 127, a float's biased exponent, in the low bits.
ROUNDER = 1.5 * 2**MANTISSA_BITS + 127


@primitive(vector, vector)
def _low_bits_as_exponent(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    return builder.bitcast(builder.shl(builder.bitcast(x, INTS), INTS(MANTISSA_BITS)), FLOATS)


@primitive(vector, vector)
def _exponent(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    biased = builder.lshr(builder.bitcast(x, INTS), INTS(MANTISSA_BITS))
    return builder.sitofp(builder.sub(biased, INTS(127)), FLOATS)


@primitive(vector, types.int64, types.int64)
def uniform(builder: ir.IRBuilder, key: ir.Value, position: ir.Value) -> ir.Value:
    """Numbers in [0, 1) for `position` onwards in the stream named by `key`: a hash, so it needs no state."""
    bits = builder.add(broadcast(builder, builder.trunc(position, INT)), INTS(list(range(LANES))))
    for half, multiplier in (key, 0x7FEB352D), (builder.lshr(key, key.type(32)), 0x846CA68B):
        bits = builder.xor(bits, broadcast(builder, builder.trunc(half, INT)))
        bits = builder.mul(builder.xor(bits, builder.lshr(bits, INTS(16))), INTS(multiplier))
    return builder.fmul(builder.sitofp(builder.lshr(bits, INTS(8)), FLOATS), FLOATS(2.0**-24))


@inlined
def maximum(x: Vector, floor: Vector) -> Vector:
    """The larger of the two. NaN in `x` passes through, so that a diverged fit cannot hide."""
    return where(x < floor, floor, x)


@inlined
def clamp(x: Vector, low: float, high: float) -> Vector:
    """`x` held between `low` and `high`."""
    return where(x > high, high, maximum(x, low))


@inlined
def sign(x: Vector) -> Vector:
    """−1, 0 or 1."""
    return where(x > 0.0, 1.0, where(x < 0.0, -1.0, 0.0))


@inlined
def exp(x: Vector) -> Vector:
    """eˣ = 2ⁿ·eʳ with |r| ≤ ln(2)/2, and a Taylor series for eʳ."""
    x = clamp(x, -87.0, 88.0)
    rounded = x * (1 / LN2) + ROUNDER
    n = rounded - ROUNDER
    r = x - n * LN2_HEAD - n * (LN2 - LN2_HEAD)
    series = 1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * _low_bits_as_exponent(rounded)


@inlined
def log(x: Vector) -> Vector:
    """ln x = n·ln 2 + 2·artanh((m − 1)/(m + 1)), where x = 2ⁿ·m and m lies within √2 of 1."""
    n = _exponent(x * math.sqrt(2))
    m = x * _low_bits_as_exponent(ROUNDER - n)
    s = (m - 1.0) / (m + 1.0)
    s2 = s * s
    return n * LN2 + s * (2.0 + s2 * (2 / 3 + s2 * (2 / 5 + s2 * (2 / 7 + s2 * (2 / 9)))))


@inlined
def sigmoid(x: Vector) -> Vector:
    """1 / (1 + e⁻ˣ)."""
    return 1.0 / (1.0 + exp(-x))


@inlined
def softplus(x: Vector) -> Vector:
    """ln(1 + eˣ)."""
    return maximum(x, 0.0) + log(1.0 + exp(-absolute(x)))


@inlined
def tanh(x: Vector) -> Vector:
    """The hyperbolic tangent."""
    # Near zero the exponential form cancels to nothing, and the series is exact.
    x2 = x * x
    series = x * (1.0 - x2 * (1 / 3 - x2 * (2 / 15 - x2 * (17 / 315))))
    return where(x2 < 0.04, series, 2.0 * sigmoid(x + x) - 1.0)


@inlined
def _near_sine(x: Vector) -> Vector:
    """sin x for |x| ≤ π/2."""
    x2 = x * x
    return x * (1.0 - x2 / 6 * (1.0 - x2 / 20 * (1.0 - x2 / 42 * (1.0 - x2 / 72 * (1.0 - x2 / 110)))))


@inlined
def sine(x: Vector, phase: float) -> Vector:
    """sin(x + phase·π) = (−1)ⁿ·sin r, where x + phase·π = n·π + r and |r| ≤ π/2."""
    n = (x * (1 / math.pi) + phase + ROUNDER) - ROUNDER
    m = n - phase
    r = x - m * PI_HEAD - m * PI_MIDDLE - m * (math.pi - PI_HEAD - PI_MIDDLE)
    y = _near_sine(clamp(r, -2.0, 2.0))  # Only an x so large that its phase is lost reaches these bounds.
    return where(truncate(n * 0.5) == n * 0.5, y, -y)


@inlined
def normal(key: int, position: int) -> Vector:
    """Standard normal numbers for `position` onwards in the stream named by `key`, by Box and Muller."""
    radius = sqrt(-2.0 * log(1.0 - uniform(key, 2 * position)))
    return radius * _near_sine((uniform(key, 2 * position + LANES) - 0.5) * math.pi)


@inlined
def normal_cdf(x: Vector) -> Vector:
    """The standard normal distribution function, by Abramowitz and Stegun's formula 7.1.26 for erf."""
    t = 1.0 / (1.0 + absolute(x) * (0.3275911 / math.sqrt(2)))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    tail = 0.5 * series * exp(-0.5 * x * x)
    return where(x < 0.0, tail, 1.0 - tail)
