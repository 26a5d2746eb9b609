"""What a killed writer leaves is cleared away, on file systems with locks and without them."""

import errno
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from cases import smooth_table, weights_of
from numpy.testing import assert_array_equal

from tightknit import Regressor
from tightknit.runtime.atomic_files import locked, replacing

fcntl = pytest.importorskip("fcntl")
pytestmark = pytest.mark.usefixtures("run")

NO_LOCKS = [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524]  # Linux's own ENOTSUPP is the last.
WRITER = """
import fcntl, os, pathlib, socket, sys
from tightknit.runtime.atomic_files import locked, replacing

def refuse(*_):
    raise OSError(int(sys.argv[2]), "No locks")

socket.gethostname = lambda: sys.argv[1]
fcntl.flock = refuse if int(sys.argv[2]) else fcntl.flock
with locked(pathlib.Path("out"), "it") if int(sys.argv[3]) else open(os.devnull):
    with replacing("out") as file:
        file.write(b"theirs")
        print(flush=True)
        sys.stdin.read()
"""


def writer(host=None, error=0, is_run=False):
    """Return a process that is half-way through writing "out", and ends when its input does."""
    arguments = host or socket.gethostname(), str(error), str(int(is_run))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-c", WRITER, *arguments], **pipes)
    assert process.stdout.readline()
    return process


def kill(process):
    process.kill()
    process.communicate()
    assert hidden()


def hidden():
    return sorted(Path().glob(".*"))


def write(data=b"ours"):
    with replacing("out") as file:
        file.write(data)


def age_everything():
    for path in hidden():
        os.utime(path, (0, 0))


def refusing(number):
    def refuse(*_, **__):
        raise OSError(number, "Refused")

    return refuse


@pytest.mark.parametrize("method", ["save", "to_c", "to_onnx"])
def test_the_next_write_removes_a_dead_draft(method):
    kill(writer())
    getattr(Regressor(preset="plain", epochs=1).fit(*smooth_table()), method)("out")
    assert not hidden()


def test_a_live_draft_stays_however_old():
    process = writer()
    age_everything()
    with replacing("out") as file:
        write()
        file.write(b"outer")
    assert Path("out").read_bytes() == b"outer"
    process.communicate()
    assert Path("out").read_bytes() == b"theirs" and not hidden()


@pytest.mark.parametrize("facts", [{"host": "elsewhere"}, {"error": errno.ENOLCK}])
def test_where_no_lock_can_tell_only_an_old_draft_is_dead(facts, monkeypatch):
    kill(writer(**facts))
    if "error" in facts:
        monkeypatch.setattr(fcntl, "flock", refusing(facts["error"]))
    before = hidden()
    write()
    assert hidden() == before
    age_everything()
    write()
    assert not hidden()


@pytest.mark.parametrize("refused", [["replace"], ["replace", "unlink"]])
def test_a_draft_that_was_said_to_be_kept_stays(refused):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="kept as") as caught:
        for name in refused:
            patch.setattr(Path, name, refusing(errno.EACCES))
        write(b"precious")
    age_everything()
    write()
    (kept,) = hidden()
    assert kept.name in str(caught.value) and kept.read_bytes() == b"precious"


def test_a_checkpoint_that_cannot_be_renamed_leaves_and_promises_nothing(monkeypatch):
    model = Regressor(preset="plain", epochs=3).fit(*smooth_table())
    monkeypatch.setattr(Path, "replace", refusing(errno.EACCES))
    with pytest.warns(UserWarning, match="Could not write the checkpoint out: Refused. Any"):
        model.set_params(checkpoint="out").fit(*smooth_table())
    assert not hidden()


@pytest.mark.slow
@pytest.mark.parametrize("error", [0, *NO_LOCKS])
def test_a_run_resumes_after_one_was_killed_on_another_host(error, monkeypatch, capsys):
    if error:
        monkeypatch.setattr(fcntl, "flock", refusing(error))
    model = Regressor(preset="plain", epochs=3, random_state=0, checkpoint="out")
    weights = weights_of(model.fit(*smooth_table()))
    kill(writer("elsewhere", error, is_run=True))
    assert_array_equal(weights_of(model.fit(*smooth_table())), weights)
    assert "resuming from epoch" in capsys.readouterr().err and not hidden()


def test_a_live_run_in_another_process_is_told_apart():
    process = writer(is_run=True)
    for _ in range(2):
        with pytest.raises(ValueError, match="Another run is using it"), locked(Path("out"), "it"):
            pass
    process.communicate()
    assert process.returncode == 0 and not hidden()
