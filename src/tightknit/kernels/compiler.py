"""The compile policy: every flag, the cache's key, and the notice that compiling is under way.

Each kernel is compiled by itself, when it is first needed, for one precision and one CPU target.
Kernels never link to each other, so compile time is the sum of a few small parts.
"""

import hashlib
import inspect
import logging
import pickle
import sys
import time
import types
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import ir
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.ccallback import CFunc
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.extending import intrinsic

from tightknit.kernels.emitter import Emitter, Matrix
from tightknit.kernels.locking import using_numba
from tightknit.kernels.targets import Target, cpu_features
from tightknit.kernels.values import I64, Pointer, Value
from tightknit.runtime.atomic_files import replacing, try_writing_in
from tightknit.runtime.version import __version__

_DIGEST_BYTES = hashlib.sha256().digest_size
# kernel(e: Emitter, run-time arguments, *, compile-time options). A run-time argument is a
# Matrix or a Value; a Value is a 64-bit integer, or holds the bits of a float64.
Kernel = Callable[..., None]

_log = logging.getLogger("tightknit")
_durations: list[float] = []
_SIGNATURE = numba.void(numba.int64, numba.int64)


class _Trying:
    """Numba's own test of a folder never ends on Windows, if the folder is read-only."""

    def ensure_cache_path(self: Any) -> None:
        (folder := Path(self.get_cache_path())).mkdir(parents=True, exist_ok=True)
        try_writing_in(folder)


class _Locating(CompileResultCacheImpl):
    _locator_classes = tuple(
        type(kind.__name__, (_Trying, kind), {}) for kind in CompileResultCacheImpl._locator_classes
    )


def _replace_private(holder: Any, name: str, value: Any) -> None:
    """If Numba renamed it, merely setting it would lose the cache or its checksum in silence."""
    getattr(holder, name)
    setattr(holder, name, value)


class CheckedCache(FunctionCache):
    """Numba's own files have no checksum, so it would run machine code that had been damaged.

    The function's name must stand for everything that shapes its code.
    """

    _impl_class = _Locating

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        path = Path(self.cache_path, f"{function.__name__}.kernel")
        _replace_private(self, "_cache_file", _CheckedFile(path))

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import all that it can compile, which loading has no use for."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)


class _CheckedFile:
    """A file that is damaged, or cannot be written, only costs compiling again."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            stored = self._path.read_bytes()
            digest, payload = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
            if digest == self._digest(payload):
                return pickle.loads(payload)
        return None

    def save(self, key: Any, data: Any) -> None:
        payload = dumps(data)
        with suppress(OSError), replacing(self._path, keep_finished=False) as file:
            file.write(self._digest(payload) + payload)

    def _digest(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._path.name.encode() + payload).digest()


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
def _announce_no_cache(name: str) -> None:
    message = "tightknit: Numba %s has no %s, so kernels are compiled anew in each process."
    _log.warning(message, numba.__version__, name)


@cache
def _announce(is_kept: bool) -> None:
    sequel = (
        "later runs reuse them"
        if is_kept
        else "set NUMBA_CACHE_DIR to a writable folder to keep them"
    )
    _log.warning("tightknit: compiling kernels for this CPU; %s.", sequel)


def compile_function(template: Any, identity: str, **names: Any) -> Any:
    """A C function of two integers, from `template` with `names` added to its globals.

    Everything that shapes the code goes into the name, and nothing into a closure. So each cache
    file holds one function, and two processes that compile at once write the same thing.
    """
    digest = hashlib.sha256((_fingerprint() + identity).encode()).hexdigest()[:20]
    function = types.FunctionType(template.__code__, {**template.__globals__, **names})
    function.__name__ = function.__qualname__ = f"{identity.partition('(')[0]}_{digest}"
    with using_numba():
        began = time.time()
        is_kept: bool | None = True
        signature = _SIGNATURE.args, _SIGNATURE.return_type
        compiled = CFunc(function, signature, locals={}, options={"error_model": "numpy"})
        try:
            _replace_private(compiled, "_cache", CheckedCache(function))
        except RuntimeError:  # no writable folder
            is_kept = False
        except AttributeError as error:
            is_kept = None
            _announce_no_cache(error.name)
        compiled.compile()
        if not compiled.cache_hits and is_kept is not None:
            _announce(is_kept)
        _durations.append(time.time() - began)
    return compiled


def seconds_compiling() -> float:
    """Spent so far on compiling kernels, and on loading them."""
    return sum(_durations)


def _entry(arguments: int, thread: int) -> None:
    emit_kernel(arguments, thread)  # type: ignore[name-defined]  # noqa: F821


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
def compile_kernel(kernel: Kernel, target: Target, dtype: np.dtype[Any], **options: Any) -> Any:
    def generate(context: Any, caller: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        # A function of its own, or Numba's C wrapper would hold a second copy of the code.
        body = ir.Function(caller.module, ir.FunctionType(ir.VoidType(), [I64, I64]), "kernel")
        body.linkage = "internal"
        body.attributes.add("noinline")
        builder = ir.IRBuilder(body.append_basic_block())
        _open_the_frame(builder)
        slots_address, thread = (Value(builder, argument) for argument in body.args)
        e = Emitter(builder, target, dtype, thread)
        slots = Pointer(slots_address, I64, 1)
        values = [
            e.matrix(slots.scalar(i)) if parameter.annotation is Matrix else slots.scalar(i)
            for i, parameter in enumerate(runtime_parameters(kernel))
        ]
        kernel(e, *values, **options)
        builder.ret_void()
        caller.call(body, arguments)

    @intrinsic
    def emit_kernel(context: Any, arguments: Any, thread: Any) -> Any:
        return _SIGNATURE, generate

    identity = f"{kernel.__name__}({target}, {dtype}, {sorted(options.items())})"
    return compile_function(_entry, identity, emit_kernel=emit_kernel)
