"""The kernel cache: machine code in files with a checksum, in folders that may be read-only."""

import hashlib
import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import config
from numba.misc.appdirs import AppDirs

from tightknit.runtime.atomic_files import replacing, try_writing_in

_DIGEST_BYTES = hashlib.sha256().digest_size


def cache_folders() -> list[Path]:
    """Where kernels are looked for. A new one goes into the first that can be written."""
    chosen = config.CACHE_DIR and Path(config.CACHE_DIR, "tightknit")
    users = Path(AppDirs("tightknit", appauthor=False).user_cache_dir)
    return [chosen or Path(__file__).with_name("__pycache__"), users]


def writable_folder() -> Path:
    for folder in cache_folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            try_writing_in(folder)
            return folder
    raise PermissionError("No folder for kernels can be written. Set NUMBA_CACHE_DIR to one.")


def load(name: str) -> Any:
    """What was saved under this name, or None. A damaged file only costs compiling again."""
    for folder in cache_folders():
        with suppress(OSError):
            stored = (folder / f"{name}.kernel").read_bytes()
            digest, payload = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
            if digest == _digest(name, payload):
                return pickle.loads(payload)
    return None


def save(name: str, code: Any) -> bool:
    """Returns whether it could be kept. The name must stand for all that shapes the code."""
    payload = pickle.dumps(code)
    with suppress(OSError):
        with replacing(writable_folder() / f"{name}.kernel", keep_finished=False) as file:
            file.write(_digest(name, payload) + payload)
        return True
    return False


def _digest(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()
