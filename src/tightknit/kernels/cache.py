"""Compiled functions on disk, in the folder that Numba chooses."""

import hashlib
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from tightknit.runtime.atomic_files import replacing

_DIGEST_BYTES = hashlib.sha256().digest_size


class CheckedCache(FunctionCache):
    """Numba's own files have no checksum, so it would run machine code that had been damaged.

    The function's name must stand for everything that shapes its code.
    """

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFile(Path(self.cache_path, f"{function.__name__}.kernel"))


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
        with suppress(OSError), replacing(self._path) as file:
            file.write(self._digest(payload) + payload)

    def _digest(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._path.name.encode() + payload).digest()
