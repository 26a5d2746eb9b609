"""The compile policy: the optimiser's passes, the cache's key, and the notice of compiling.

Each kernel is compiled by itself, when it is first needed, for one precision and one CPU target.
Kernels never link to each other, so compile time is the sum of a few small parts. They are emitted
as LLVM code already, so they go straight to Numba's code generator.
"""

import hashlib
import inspect
import logging
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
import numba
import numpy as np
from llvmlite import ir
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target

from tightknit.kernels import cache as kernel_cache
from tightknit.kernels.emitter import Emitter, Matrix
from tightknit.kernels.locking import using_numba
from tightknit.kernels.targets import Target, cpu_features
from tightknit.kernels.values import I64, Pointer, Value
from tightknit.runtime.version import __version__

# kernel(e: Emitter, run-time arguments, *, compile-time options). A run-time argument is a
# Matrix or a Value; a Value is a 64-bit integer, or holds the bits of a float64.
Kernel = Callable[..., None]

_log = logging.getLogger("tightknit")
_durations: list[float] = []


class Compiled(NamedTuple):
    """A C function of two 64-bit integers."""

    address: int
    library: Any  # keeps the machine code alive


class _Library(JITCodeLibrary):
    """A library that is optimised once, where Numba's own is three times.

    A kernel is vectorised and unrolled as it is written, so it has no use for the rest.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            passes, builder = self._codegen._function_pass_manager(opt=1)
            passes.run(function, builder)


@cache
def _fingerprint() -> str:
    """What shapes every kernel: versions, the CPU, and our source unless an app is frozen."""
    package = Path(__file__).parent.parent
    versions = __version__, sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
    digest = hashlib.sha256(repr((versions, cpu_features())).encode())
    for source in sorted([*package.glob("kernels/*.py"), *package.glob("core/*.py")]):
        digest.update(source.read_bytes())
    return digest.hexdigest()


@cache
def _announce(is_kept: bool) -> None:
    sequel = (
        "later runs reuse them"
        if is_kept
        else "set NUMBA_CACHE_DIR to a writable folder to keep them"
    )
    _log.warning("tightknit: compiling kernels for this CPU; %s.", sequel)


def compile_function(emit: Callable[[Value, Value], None], identity: str) -> Compiled:
    """The function whose body `emit` writes, given its two arguments, or its copy in the cache.

    `identity` starts with a name and a bracket, and must hold everything that shapes the code.
    """
    digest = hashlib.sha256((_fingerprint() + identity).encode()).hexdigest()[:20]
    name = f"{identity.partition('(')[0]}_{digest}"
    with using_numba():
        began, codegen = time.time(), cpu_target.target_context.codegen()
        if stored := kernel_cache.load(name):
            library = codegen.unserialize_library(stored)
        else:
            library = _built(codegen, name, emit)
            _announce(kernel_cache.save(name, library.serialize_using_object_code()))
        compiled = Compiled(library.get_pointer_to_function(name), library)
        _durations.append(time.time() - began)
    return compiled


def _built(codegen: Any, name: str, emit: Callable[[Value, Value], None]) -> _Library:
    library = _Library(codegen, name)
    library.enable_object_caching()
    module = library.create_ir_module(name)
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64, I64]), name)
    builder = ir.IRBuilder(function.append_basic_block())
    _open_the_frame(builder)
    emit(*(Value(builder, argument) for argument in function.args))
    builder.ret_void()
    library.add_ir_module(module)
    return library


def seconds_compiling() -> float:
    """Spent so far on compiling kernels, and on loading them."""
    return sum(_durations)


@cache
def runtime_parameters(kernel: Kernel) -> list[inspect.Parameter]:
    parameters = list(inspect.signature(kernel).parameters.values())[1:]
    return [p for p in parameters if p.kind is not p.KEYWORD_ONLY]


def _open_the_frame(builder: ir.IRBuilder) -> None:
    """Using the stack at once keeps LLVM from putting the function's prologue off.

    On Windows, a large frame's prologue overwrites a register that earlier code may be using.
    """
    slot = builder.alloca(I64)
    builder.asm(ir.FunctionType(ir.VoidType(), [slot.type]), "", "r", [slot], side_effect=True)


@cache
def compile_kernel(
    kernel: Kernel, target: Target, dtype: np.dtype[Any], **options: Any
) -> Compiled:
    def emit(slots_address: Value, thread: Value) -> None:
        e, slots = Emitter(thread.builder, target, dtype, thread), Pointer(slots_address, I64, 1)
        values = [
            e.matrix(slots.scalar(i)) if parameter.annotation is Matrix else slots.scalar(i)
            for i, parameter in enumerate(runtime_parameters(kernel))
        ]
        kernel(e, *values, **options)

    identity = f"{kernel.__name__}({target}, {dtype}, {sorted(options.items())})"
    return compile_function(emit, identity)
