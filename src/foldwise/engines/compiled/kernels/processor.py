"""The two things that kernels need to know about the processor."""

import llvmlite.binding
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen

from foldwise.engines.compiled.kernels.vectors import INT, call_llvm, primitive

_CHOSEN = vars(config)["CPU_FEATURES"]  # From NUMBA_CPU_FEATURES.
_FEATURES = codegen.get_host_cpu_features() if _CHOSEN is None else _CHOSEN
HAS_WIDE_REGISTERS = "+avx512f" in _FEATURES.split(",")

# Arithmetic on subnormal floats, which dying gradients reach, is many times slower on some x86 cores.
FLUSH_SUBNORMALS, KEEP_SUBNORMALS = 0x9FC0, 0x1F80
_IS_X86 = llvmlite.binding.get_process_triple().startswith("x86_64")


@primitive(types.int32, types.int32)
def swap_float_mode(builder: ir.IRBuilder, mode: ir.Value) -> ir.Value:
    """Set this thread's MXCSR register, and return what it held."""
    if not _IS_X86:
        return mode
    slot = cgutils.alloca_once(builder, INT)
    untyped = builder.bitcast(slot, ir.IntType(8).as_pointer())
    call_llvm(builder, "x86.sse.stmxcsr", ir.VoidType(), untyped)
    before = builder.load(slot)
    builder.store(mode, slot)
    call_llvm(builder, "x86.sse.ldmxcsr", ir.VoidType(), untyped)
    return before
