"""Atomic file writes, so that a failure leaves the previous file intact."""

import errno
import math
import os
import secrets
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a temporary file that atomically replaces `path` once it is complete and on disk."""
    final, is_complete = Path(path).resolve(), False
    draft = final.with_name(_draft_name(final, secrets.token_hex(6)))
    try:
        if final.exists() and not final.is_file():  # never replace a device or a pipe
            raise OSError(errno.EISDIR if final.is_dir() else errno.EINVAL, "Not a regular file")
        with draft.open("xb") as file:
            with suppress(OSError):  # keep the old file's permissions
                shutil.copymode(final, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        is_complete = True
        draft.replace(final)
    except OSError as error:
        if not error.errno or error.filename not in (None, str(draft), str(final)):
            raise  # the error is about something else, such as the caller's input
        cause = error.strerror or ""
        cause += f". The finished file is kept as {draft}" * is_complete
        raise type(error)(error.errno, cause, os.fspath(path)) from None
    finally:
        if not is_complete:
            with suppress(OSError):
                draft.unlink()


@contextmanager
def blaming_tmpdir(what: str, n_bytes: int | None = None) -> Iterator[None]:
    """Reword any OSError in the block to name the temporary folder and suggest setting TMPDIR.

    A failed write to a temporary file would otherwise look like a problem with the output file. In
    the message, `what` names the data being written, and `n_bytes` gives its size.
    """
    try:
        yield
    except OSError as error:
        size = f" ({math.ceil(n_bytes / 1e6):,} MB)" if n_bytes else ""
        raise OSError(
            f"Cannot keep {what}{size} in {tempfile.tempdir or 'a temporary folder'}: "
            f"{error.strerror or error}. Set TMPDIR to a folder with room."
        ) from None


@contextmanager
def locked(path: Path, name: str) -> Iterator[None]:
    """Hold an exclusive lock for `path`, or raise an error if another run holds it.

    The error refers to the path as `name`. The operating system releases the lock if the process is
    killed.
    """
    from filelock import FileLock, Timeout

    final = path.resolve()
    lock = FileLock(final.with_name(_draft_name(final, "")).with_suffix(".lock"), blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise ValueError(
            f"Another run is using {name}. Let it end, or give another path."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()


def check_folder(path: Path, name: str) -> None:
    """Raise an error if no temporary file can be created next to `path`, as an atomic write needs.

    The message refers to the path as `name`.
    """
    try:
        try_writing_in(path.resolve().parent)
    except OSError as error:
        raise ValueError(f"Cannot write {name}: {error.strerror}.") from None


def try_writing_in(folder: Path) -> None:
    """Create and delete a file in the folder, raising OSError if it is not writable.

    This avoids `tempfile`, which on Windows retries for ever where it has no permission.
    """
    (trial := folder / _draft_name(folder, secrets.token_hex(6))).touch(exist_ok=False)
    trial.unlink()


def remove_drafts(path: str | os.PathLike[str]) -> None:
    """Delete the temporary files left by any process that was killed while writing `path`."""
    final = Path(path).resolve()
    for draft in final.parent.glob(_draft_name(final, "*")):
        draft.unlink(missing_ok=True)


def _draft_name(final: Path, mark: str) -> str:
    return f".tightknit-{zlib.crc32(os.fsencode(final.name)):08x}-{mark}.tmp"
