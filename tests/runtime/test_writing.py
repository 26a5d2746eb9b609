"""A write that fails names its file, and leaves what was there."""

import gzip
import os
import stat
from contextlib import contextmanager
from pathlib import Path

import pytest
from cases import smooth_table

from tightknit import Regressor
from tightknit.runtime.atomic_files import replacing

resource = pytest.importorskip("resource")


@contextmanager
def no_room():
    """Writes fail part of the way through, as on a full disk, which only root could mount."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.mark.parametrize("method", ["save", "to_onnx"])
def test_with_no_room_the_earlier_file_stays(method, tmp_path):
    write, path = getattr(Regressor(preset="plain").fit(*smooth_table()), method), tmp_path / "kept"
    write(path)
    before = path.read_bytes()
    with pytest.raises(OSError, match="kept"), no_room():
        write(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == before


def test_a_private_file_stays_private(tmp_path):
    (path := tmp_path / "model").touch(0o600)
    with replacing(path) as file:
        file.write(b"new")
    assert (stat.S_IMODE(path.stat().st_mode), path.read_bytes()) == (0o600, b"new")


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with pytest.raises(OSError, match="Not a regular file"), replacing(path):
        pass
    assert path.is_fifo()


def test_an_error_names_the_file_that_caused_it(tmp_path):
    (path := tmp_path / "out").touch()
    with pytest.raises(NotADirectoryError, match="out/inner"), replacing(path / "inner"):
        pass
    with pytest.raises(FileNotFoundError, match="absent"), replacing(path):
        Path(tmp_path, "absent").read_bytes()
    with pytest.raises(OSError, match="Not a gzipped file"), replacing(path):
        gzip.decompress(b"plain text")
