"""Writing a file so that a failure leaves the earlier one whole."""

import errno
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
    """Yields a new file, which takes the place of `path` once it is complete and on disk."""
    final = Path(path).resolve()
    draft = final.with_name(_draft_name(final, secrets.token_hex(6)))
    try:
        if final.exists() and not (final.is_file() or final.is_dir()):
            raise OSError(errno.EINVAL, "Not a regular file")  # a device or a pipe must stay one
        with draft.open("xb") as file:
            with suppress(OSError):  # a private file stays private
                shutil.copymode(final, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(final)
    except OSError as error:
        if not error.errno or error.filename not in (None, str(draft), str(final)):
            raise  # from something that the caller was reading
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def check_folder(path: Path, name: str) -> None:
    """That `replacing` could start its new file. The message calls `path` by that name."""
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise ValueError(f"Cannot write {name}: {error.strerror}.") from None


def remove_drafts(path: str | os.PathLike[str]) -> None:
    """Those that a process left when it was killed while writing to `path`."""
    final = Path(path).resolve()
    for draft in final.parent.glob(_draft_name(final, "*")):
        draft.unlink(missing_ok=True)


def _draft_name(final: Path, mark: str) -> str:
    return f".tightknit-{zlib.crc32(os.fsencode(final.name)):08x}-{mark}.tmp"
