"""Atomic file writes, so that a failure leaves the previous file intact.

A file is written as a hidden draft, and then renamed. Meanwhile its writer locks a claim, which is
a small file beside the draft. A claim that outlives its lock marks a killed writer's draft.
"""

import errno
import math
import os
import secrets
import shutil
import socket
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_ABANDONED_SECONDS = 24 * 3600  # Where no lock can tell, a draft that is idle so long is dead.


@contextmanager
def replacing(path: str | os.PathLike[str], keep_finished: bool = True) -> Iterator[BinaryIO]:
    """Yield a temporary file that atomically replaces `path` once it is complete and on disk.

    If only the renaming fails, the file is kept and the error names it, unless `keep_finished` is
    false. The drafts that killed writers of `path` have left are deleted first.
    """
    final, is_complete, is_kept = Path(path).resolve(), False, False
    draft = final.with_name(_draft_name(final, secrets.token_hex(6)))
    claim = draft.with_suffix(".claim")
    try:
        if final.exists() and not final.is_file():  # never replace a device or a pipe
            raise OSError(errno.EISDIR if final.is_dir() else errno.EINVAL, "Not a regular file")
        remove_dead_drafts(final)
        with _claiming(claim):
            try:
                with draft.open("xb") as file:
                    with suppress(OSError):  # keep the old file's permissions
                        shutil.copymode(final, draft)
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                is_complete = True
                draft.replace(final)
            except OSError:
                is_kept = keep_finished and is_complete and draft.exists()
                raise
            finally:
                if not is_kept:
                    with suppress(OSError):
                        draft.unlink()
    except OSError as error:
        if not error.errno or error.filename not in (None, *map(str, (draft, claim, final))):
            raise  # the error is about something else, such as the caller's input
        cause = (error.strerror or "") + f". The finished file is kept as {draft}" * is_kept
        raise type(error)(error.errno, cause, os.fspath(path)) from None


def remove_dead_drafts(path: Path, is_only_writer: bool = False) -> None:
    """Delete the drafts of `path` whose writers were killed. A kept draft has no claim, and stays.

    A free lock proves a writer dead only if it ran on this host, since some cluster file systems
    keep separate locks for each host. Other drafts go once they are long idle, or at once if the
    caller `is_only_writer`.
    """
    final = path.resolve()
    for claim in final.parent.glob(_draft_name(final, "*", "claim")):
        with suppress(OSError):
            with claim.open("r+b") as file:
                if (is_free := _try_lock(file)) is False:
                    continue
                owner = file.read()
            draft = claim.with_suffix(".tmp")
            idle = time.time() - (draft if draft.exists() else claim).stat().st_mtime
            if not owner:
                claim.unlink()
            elif is_only_writer or (is_free and owner == _host()) or idle > _ABANDONED_SECONDS:
                draft.unlink(missing_ok=True)
                claim.unlink()


@contextmanager
def _claiming(claim: Path) -> Iterator[None]:
    """Hold a new claim, which names this host if it could be locked. An empty claim is void."""
    try:
        with claim.open("xb", buffering=0) as file:
            file.write(_host() if _try_lock(file) else b"not locked")
            try:
                yield
            finally:
                with suppress(OSError):  # This works even if the folder has become read-only.
                    file.truncate(0)
    finally:
        with suppress(OSError):
            claim.unlink()


def _try_lock(file: BinaryIO) -> bool | None:
    """Return whether the file could be locked until it closes, or None if there are no locks."""
    from filelock import lock_descriptor

    try:
        return lock_descriptor(file.fileno(), blocking=False)
    except OSError:  # ENOSYS, ENOLCK, EOPNOTSUPP, or a number of the file system's own
        return None


def _host() -> bytes:
    return os.fsencode(f"locked on {socket.gethostname()}")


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
    killed. Nothing is held on a file system that has no locks, because a marker file in their
    place would outlive a killed run, and shut out the run that resumes it.
    """
    from filelock import FileLock, Timeout

    final = path.resolve()
    lock_file = final.with_name(_draft_name(final, "", "lock"))
    lock = FileLock(lock_file, blocking=False, fallback_to_soft=False)
    try:
        lock.acquire()
    except Timeout:
        raise ValueError(
            f"Another run is using {name}. Let it end, or give another path."
        ) from None
    except OSError as error:
        if error.filename:  # The file could not be opened. A failure of flock itself names none.
            raise ValueError(
                f"Cannot lock {name}: {error.strerror}. If no other run is using it, delete "
                f"{lock_file}."
            ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            lock_file.unlink()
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


def _draft_name(final: Path, mark: str, ending: str = "tmp") -> str:
    return f".tightknit-{zlib.crc32(os.fsencode(final.name)):08x}-{mark}.{ending}"
