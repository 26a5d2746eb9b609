"""Using Numba, which neither Ctrl-C nor a fork may catch half-way."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from numba.core.compiler_lock import global_compiler_lock as _lock

from tightknit.runtime.signals import deferring_signals

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@contextmanager
def using_numba() -> Iterator[None]:
    """LLVM calls back into Python, where an exception is lost and the code is left unloaded."""
    with deferring_signals(), _lock:
        yield
