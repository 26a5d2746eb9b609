"""What is particular to a CPU or a system: atomics, calls, yielding, the floating-point mode."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from tightknit.kernels.values import I32, I64, Pointer, Value, call_intrinsic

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


def atomic_read(place: Pointer) -> Value:
    builder = (address := place.address).builder
    pointer = builder.inttoptr(address.ir, I64.as_pointer())
    return address.wrap(builder.load_atomic(pointer, "acquire", 8))


def atomic_update(place: Pointer, operation: str, operand: Value) -> Value:
    """Applies LLVM's "add" or "max" to the integer, and returns the value before."""
    builder = operand.builder
    pointer = builder.inttoptr(place.address.ir, I64.as_pointer())
    return operand.wrap(builder.atomic_rmw(operation, pointer, operand.ir, "acq_rel"))


def call_at(address: Value, *arguments: Value) -> None:
    """Calls the C function at this address, which takes 64-bit integers."""
    kind = ir.FunctionType(_VOID, [I64] * len(arguments)).as_pointer()
    address.builder.call(address.builder.inttoptr(address.ir, kind), [a.ir for a in arguments])


def pause(builder: ir.IRBuilder) -> None:
    """Tells the CPU that this loop is only waiting."""
    if _family(builder) == "x86_64":
        call_intrinsic(builder, "llvm.x86.sse2.pause", _VOID)
    elif _family(builder) == "aarch64":
        call_intrinsic(builder, "llvm.aarch64.hint", _VOID, I32(1))


@contextmanager
def flushing_denormals(builder: ir.IRBuilder) -> Iterator[None]:
    """Adam's moments decay into denormals, which are very slow. The caller's mode is restored."""
    if _family(builder) == "x86_64":
        before, during = builder.alloca(I32), builder.alloca(I32)
        call_intrinsic(builder, "llvm.x86.sse.stmxcsr", _VOID, before)
        builder.store(builder.or_(builder.load(before), I32(_X86_FLUSH)), during)
        setter = "llvm.x86.sse.ldmxcsr"
    elif _family(builder) == "aarch64":
        before = call_intrinsic(builder, "llvm.aarch64.get.fpcr", I64)
        during, setter = builder.or_(before, I64(_ARM_FLUSH)), "llvm.aarch64.set.fpcr"
    else:
        yield
        return
    call_intrinsic(builder, setter, _VOID, during)
    yield
    call_intrinsic(builder, setter, _VOID, before)
