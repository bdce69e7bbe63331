"""A vector of 16 floats as a Numba type, with arithmetic, loads and stores.

LLVM maps it to one AVX-512, two AVX2 or four NEON registers. Scalars mix freely with vectors.
An `Address` counts floats, not bytes, so `address + 1` is the next float.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, lower_cast, models, register_model

LANES = 16

Address: TypeAlias = int
Vector: TypeAlias = Any  # Exists only inside compiled code.

FLOAT, INT, INDEX = ir.FloatType(), ir.IntType(32), ir.IntType(64)
FLOATS, INTS = ir.VectorType(FLOAT, LANES), ir.VectorType(INT, LANES)


def address_of(array: np.ndarray) -> Address:
    """Where the array starts, counted in floats."""
    return array.ctypes.data // 4


def padded(count: int) -> int:
    """The next multiple of the vector length."""
    return -(-count // LANES) * LANES


class _Lanes(types.Type):
    pass


vector, mask = _Lanes("foldwise.vector"), _Lanes("foldwise.mask")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, FLOATS if kind == vector else ir.VectorType(ir.IntType(1), LANES))


def broadcast(builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
    """Emit a vector with `scalar` in every lane."""
    blank = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(blank, scalar, INT(0)), blank, INTS(None))


@lower_cast(types.Number, _Lanes)
def _scalar_to_vector(context: Any, builder: ir.IRBuilder, source: Any, _: Any, value: ir.Value) -> ir.Value:
    return broadcast(builder, context.cast(builder, value, source, types.float32))


def primitive(result: Any, *parameters: Any, as_operator: Any = None) -> Callable[..., Callable[..., Any]]:
    """Turn `emit(builder, *values)`, which writes LLVM instructions, into a function for kernels."""

    def register(emit: Callable[..., Any]) -> Callable[..., Any]:
        class Typing(AbstractTemplate):
            key = as_operator or emit

            def generic(self, arguments: tuple, keywords: dict) -> Any:
                return result(*parameters) if as_operator is None or vector in arguments else None

        def lower(context: Any, builder: ir.IRBuilder, _: Any, values: list[ir.Value]) -> ir.Value:
            value = emit(builder, *values)
            return context.get_dummy_value() if result == types.void else value

        infer_global(Typing.key, types.Function(Typing))
        lower_builtin(Typing.key, *parameters)(lower)
        return emit

    return register


def _define_operators() -> None:
    for name, instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
        for function in getattr(operator, name), getattr(operator, f"i{name}"):
            # "contract" fuses multiply and add. Unlike full fast-math, it lets NaN through.
            primitive(vector, vector, vector, as_operator=function)(
                lambda builder, a, b, name=instruction: getattr(builder, name)(a, b, flags=["contract"])
            )
    for name, symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
        primitive(mask, vector, vector, as_operator=getattr(operator, name))(
            lambda builder, a, b, symbol=symbol: builder.fcmp_ordered(symbol, a, b)
        )
    primitive(vector, vector, as_operator=operator.neg)(lambda builder, a: builder.fneg(a))


_define_operators()


def pointer(builder: ir.IRBuilder, address: ir.Value, pointee: ir.Type = FLOAT) -> ir.Value:
    """Emit a pointer from an address that is counted in floats."""
    return _byte_pointer(builder, builder.shl(address, INDEX(2)), pointee)


def _byte_pointer(builder: ir.IRBuilder, byte_address: ir.Value, pointee: ir.Type) -> ir.Value:
    # LLVM may rewrite an integer address as an offset from null. Numba then optimises that code again,
    # which, without this attribute, deletes the access as undefined.
    builder.function.attributes.update(["null_pointer_is_valid"])  # `add` takes only the names that it knows.
    return builder.inttoptr(byte_address, pointee.as_pointer())


def call_llvm(builder: ir.IRBuilder, name: str, result: ir.Type, *values: ir.Value) -> ir.Value:
    """Emit a call of an LLVM intrinsic."""
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}"), values)


@primitive(vector, types.int64)
def load(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    """The vector at an address."""
    return builder.load(pointer(builder, address, FLOATS), align=4)


@primitive(types.void, types.int64, vector)
def store(builder: ir.IRBuilder, address: ir.Value, value: ir.Value) -> None:
    """Write a vector."""
    builder.store(value, pointer(builder, address, FLOATS), align=4)


@primitive(types.float32, types.int64)
def load_one(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    """The float at an address."""
    return builder.load(pointer(builder, address))


@primitive(types.void, types.int64, types.float32)
def store_one(builder: ir.IRBuilder, address: ir.Value, value: ir.Value) -> None:
    """Write one float."""
    builder.store(value, pointer(builder, address))


def _mover(count: int) -> Callable[..., None]:
    @primitive(types.void, types.int64, types.int64)
    def move(builder: ir.IRBuilder, out: ir.Value, source: ir.Value) -> None:
        part = ir.VectorType(FLOAT, count)
        builder.store(
            builder.load(pointer(builder, source, part), align=4), pointer(builder, out, part), align=4
        )

    return move


copy_eight, copy_four = _mover(8), _mover(4)


@primitive(types.int32, types.int64)
def load_int(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    """The int32 at an address."""
    return builder.load(pointer(builder, address, INT))


@primitive(types.uint8, types.int64)
def load_byte(builder: ir.IRBuilder, byte_address: ir.Value) -> ir.Value:
    """The byte at an address that is counted in bytes."""
    return builder.load(_byte_pointer(builder, byte_address, ir.IntType(8)))


@primitive(types.void, types.int64)
def prefetch(builder: ir.IRBuilder, address: ir.Value) -> None:
    """Start bringing a cache line near. Any address is safe."""
    read, to_second_level, data = INT(0), INT(2), INT(1)
    place = pointer(builder, address, ir.IntType(8))
    call_llvm(builder, "prefetch.p0", ir.VoidType(), place, read, to_second_level, data)


@primitive(vector, vector)
def splat(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """A scalar in every lane."""
    return value


@primitive(vector)
def lane_numbers(builder: ir.IRBuilder) -> ir.Value:
    """0, 1, ... 15."""
    return FLOATS([float(lane) for lane in range(LANES)])


@primitive(vector, mask, vector, vector)
def where(builder: ir.IRBuilder, condition: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value:
    """In each lane, `a` if the condition holds and otherwise `b`."""
    return builder.select(condition, a, b)


@primitive(vector, vector)
def sqrt(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """√x."""
    return call_llvm(builder, f"sqrt.v{LANES}f32", FLOATS, x)


@primitive(vector, vector)
def absolute(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """|x|."""
    return call_llvm(builder, f"fabs.v{LANES}f32", FLOATS, x)


@primitive(vector, vector)
def truncate(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """x without its fraction."""
    return call_llvm(builder, f"trunc.v{LANES}f32", FLOATS, x)


def _across_lanes(builder: ir.IRBuilder, x: ir.Value, combine: Callable[..., ir.Value]) -> ir.Value:
    for shift in 8, 4, 2, 1:
        x = combine(x, builder.shuffle_vector(x, x, INTS([lane ^ shift for lane in range(LANES)])))
    return builder.extract_element(x, INT(0))


@primitive(types.float32, vector)
def total(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """The sum of the lanes."""
    return _across_lanes(builder, x, builder.fadd)


@primitive(types.float32, vector)
def largest(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """The largest of the lanes."""
    return _across_lanes(builder, x, lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
