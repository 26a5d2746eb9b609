"""What is particular to a CPU or a system: atomics, yielding, the floating-point mode."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tightknit.kernels.values import I32, I64, call_intrinsic

_VOID = ir.VoidType()
_X86_FLUSH = 0x8040  # flush-to-zero and denormals-are-zero, in MXCSR
_ARM_FLUSH = 1 << 24  # flush-to-zero, in FPCR


def yield_function() -> int:
    """The address of the system's call that gives this thread's turn away."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _family(builder: ir.IRBuilder) -> str:
    return str(builder.module.triple).partition("-")[0].replace("arm64", "aarch64")


def _of_one_integer(returns: Any) -> Callable[[Callable[[ir.IRBuilder, Any], Any]], Any]:
    """Makes emit(builder, argument) callable from Numba code."""

    def decorate(emit: Callable[[ir.IRBuilder, Any], Any]) -> Any:
        def typer(context: Any, argument: Any) -> Any:
            return returns(types.int64), lambda _, builder, __, values: emit(builder, values[0])

        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return decorate


@_of_one_integer(types.voidptr)
def pointer_to(builder: ir.IRBuilder, address: Any) -> Any:
    return builder.inttoptr(address, cgutils.voidptr_t)


@_of_one_integer(types.int64)
def atomic_read(builder: ir.IRBuilder, address: Any) -> Any:
    return builder.load_atomic(builder.inttoptr(address, I64.as_pointer()), "acquire", 8)


@_of_one_integer(types.int64)
def atomic_increment(builder: ir.IRBuilder, address: Any) -> Any:
    """Returns the value before."""
    return builder.atomic_rmw("add", builder.inttoptr(address, I64.as_pointer()), I64(1), "acq_rel")


@intrinsic
def atomic_raise(context: Any, address: Any, least: Any) -> Any:
    """Raises the integer at the address to `least`, and returns the value before."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> Any:
        place = builder.inttoptr(values[0], I64.as_pointer())
        return builder.atomic_rmw("max", place, values[1], "acq_rel")

    return types.int64(types.int64, types.int64), emit


@_of_one_integer(types.void)
def wait_a_moment(builder: ir.IRBuilder, yield_address: Any) -> None:
    """Gives the core away through the function at this address or, given 0, only pauses."""
    with builder.if_else(builder.icmp_signed("!=", yield_address, I64(0))) as (give_way, pause):
        with give_way:
            builder.call(builder.inttoptr(yield_address, ir.FunctionType(I32, []).as_pointer()), [])
        with pause:
            if _family(builder) == "x86_64":
                call_intrinsic(builder, "llvm.x86.sse2.pause", _VOID)
            elif _family(builder) == "aarch64":
                call_intrinsic(builder, "llvm.aarch64.hint", _VOID, I32(1))


def _write_mode(builder: ir.IRBuilder, mode: Any) -> None:
    if _family(builder) == "x86_64":
        slot = cgutils.alloca_once_value(builder, builder.trunc(mode, I32))
        call_intrinsic(builder, "llvm.x86.sse.ldmxcsr", _VOID, slot)
    elif _family(builder) == "aarch64":
        call_intrinsic(builder, "llvm.aarch64.set.fpcr", _VOID, mode)


restore_float_mode = _of_one_integer(types.void)(_write_mode)


@intrinsic
def flush_denormals(context: Any) -> Any:
    """Returns the mode to restore. Adam's moments decay into denormals, which are very slow."""

    def emit(_: Any, builder: ir.IRBuilder, __: Any, ___: Any) -> Any:
        mode, flush = I64(0), 0
        if _family(builder) == "x86_64":
            slot = cgutils.alloca_once(builder, I32)
            call_intrinsic(builder, "llvm.x86.sse.stmxcsr", _VOID, slot)
            mode, flush = builder.zext(builder.load(slot), I64), _X86_FLUSH
        elif _family(builder) == "aarch64":
            mode, flush = call_intrinsic(builder, "llvm.aarch64.get.fpcr", I64), _ARM_FLUSH
        _write_mode(builder, builder.or_(mode, I64(flush)))
        return mode

    return types.int64(), emit


@intrinsic
def call_kernel(context: Any, kernel: Any, arguments: Any, thread: Any) -> Any:
    def emit(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> None:
        kind = ir.FunctionType(_VOID, [I64, I64]).as_pointer()
        builder.call(builder.inttoptr(values[0], kind), values[1:])

    return types.void(types.int64, types.int64, types.int64), emit
