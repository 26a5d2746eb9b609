"""What only a new process can show."""

import os
import subprocess
import sys

import pytest

from tightknit.backends.cpu.threads import resolve_threads

FORWARD = "import tightknit as t; print(t.Network([1, 1]).forward([2, 1], [[3.0]]))"


def run(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_the_first_run_says_that_it_compiles_and_a_damaged_cache_is_mended(tmp_path):
    def forward():
        done = run(FORWARD, NUMBA_CACHE_DIR=str(tmp_path))
        assert done.stdout == "[[7.]]\n", done.stderr
        return "compiling" in done.stderr

    assert [forward(), forward()] == [True, False]
    for file in tmp_path.rglob("*gather*.nb?"):
        file.write_bytes(file.read_bytes()[:40])
    assert [forward(), forward(), forward()][::2] == [True, False]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_threads_work_after_a_fork():
    code = """
import os, numpy as np, tightknit as t
net = t.Network([64, 256, 1])
f = t.Objective(net, np.ones((4000, 64)), np.ones(4000), n_jobs=2)
before = f.value(net.init(0))
if os.fork() == 0:
    os._exit(int(f.value(net.init(0)) != before))
print(os.wait()[1])
"""
    assert run(code).stdout == "0\n"


def test_the_default_thread_count_follows_the_environment(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (resolve_threads(None), resolve_threads(-1), resolve_threads(3)) == (1, 1, 3)
    with pytest.raises(ValueError, match="n_jobs"):
        resolve_threads(0)
