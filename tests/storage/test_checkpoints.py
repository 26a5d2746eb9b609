"""A run that is stopped, in any way, goes on to the bits of one that was not."""

import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import weights_of
from numpy.testing import assert_array_equal

from tightknit import Classifier, Files, Regressor, load
from tightknit.encoding.encoder import Encoder
from tightknit.runtime import budget
from tightknit.solvers.catalogue import OPTIONS
from tightknit.solvers.driver import Driver
from tightknit.storage import checkpoint
from tightknit.storage import format as storage
from tightknit.training.plan import planner
from tightknit.training.splits import splitters

X = np.random.default_rng(0).normal(size=(300, 4))
y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]
QUICK = {"hidden": 8, "epochs": 15, "n_members": 3, "random_state": 0, "n_jobs": 1}
PATH = "run.checkpoint"

pytestmark = pytest.mark.usefixtures("run")


def interrupted(model, after, *data):
    """Presses Ctrl-C after that many epochs, counted over all members."""
    epochs, drive = itertools.count(1), Driver.drive

    def drive_until(driver, *arguments):
        keep = driver.keep

        def keep_or_stop(run):
            keep(run)
            if next(epochs) == after:
                raise KeyboardInterrupt

        driver.keep = keep_or_stop
        return drive(driver, *arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Driver, "drive", drive_until)
        model.fit(*data)


def assert_same(first, second):
    assert_array_equal(weights_of(first), weights_of(second))
    assert_array_equal(first._fitted.history[:, :4], second._fitted.history[:, :4])
    assert first.stop_reason_ == second.stop_reason_


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The model is no better")
@pytest.mark.parametrize("solver", OPTIONS)
def test_every_solver_resumes_to_the_same_bits(solver, capsys):
    settings = QUICK | {"solver": solver}
    unbroken, model = Regressor(**settings).fit(X, y), Regressor(checkpoint=PATH, **settings)
    interrupted(model, 2, X, y)
    interrupted(model, 14, X, y)
    assert "resuming from epoch 2 of member 1/3\n" in capsys.readouterr().err
    assert_same(model.fit(X, y), unbroken)
    assert_array_equal(model.fit(X, y).predict(X), unbroken.predict(X))  # from a finished run


@pytest.mark.parametrize("more", [{"n_jobs": 2}, {"preset": "plain", "n_members": 1}])
def test_members_side_by_side_and_a_refit_resume(more):
    model = Classifier(checkpoint=PATH, **QUICK | more)
    interrupted(model, 7, X, y > 0)
    assert_same(model.fit(X, y > 0), Classifier(**QUICK | more).fit(X, y > 0))


def test_an_unseeded_run_takes_its_seed_from_the_checkpoint():
    model = Regressor(checkpoint=PATH, **QUICK | {"random_state": None})
    interrupted(model, 3, X, y)
    shutil.copy(PATH, "copy")
    assert_same(model.fit(X, y), Regressor(**model.get_params() | {"checkpoint": "copy"}).fit(X, y))


def test_a_stream_resumes_and_knows_its_rows(monkeypatch):
    def save(rows):
        np.savetxt("data.csv", rows, delimiter=",", header="a,b,c,d,y", comments="")

    monkeypatch.setattr(budget, "SAMPLE_ROWS", 60)
    monkeypatch.setattr(budget.Budget, "block", 2000)
    save(rows := np.column_stack([X, y]))
    data, model = (Files("data.csv", max_memory="1GB"), "y"), Regressor(checkpoint=PATH, **QUICK)
    interrupted(model, 20, *data)
    assert_same(model.fit(*data), Regressor(**QUICK).fit(*data))
    rows[0, 0] += 1
    save(rows)
    with pytest.raises(ValueError, match="differs in the features' values"):
        model.fit(*data)


@pytest.mark.parametrize(
    ("settings", "data", "difference"),
    [
        ({"epochs": 30}, (X, y), r"epochs \(15 there, 30 here\)"),
        ({"random_state": 1}, (X, y), "random_state"),
        ({}, (X[1:], y[1:]), r"the number of rows \(300 there, 299 here\)"),
        ({}, (X + np.eye(300, 4), y), r"in the features' values\."),
        ({}, (X, y[::-1]), r"in the targets' values\."),
        ({}, (X, y, np.arange(1, 301)), "the rows' weights"),
    ],
)
def test_another_runs_checkpoint_is_refused_and_left_alone(settings, data, difference):
    interrupted(model := Regressor(checkpoint=PATH, **QUICK), 2, X, y)
    before = Path(PATH).read_bytes()
    with pytest.raises(ValueError, match=difference):
        model.set_params(**settings).fit(*data)
    assert Path(PATH).read_bytes() == before


def test_other_files_are_refused_and_left_alone(run, frame):
    Regressor(**QUICK).fit(X, y).save("model")
    train = "train", "data.csv", "--target", "x", "--checkpoint"
    Path("notes").write_text("mine")
    for path, message in [
        ("model", "holds a model, not a checkpoint"),
        ("notes", "not a tightknit checkpoint"),
        ("data.csv", "also an input"),
        ("model.safetensors", "cannot both"),
        ("none/run", "Cannot write"),
    ]:
        assert message in run(*train, path, status=2).err
    assert Path("notes").read_text() == "mine" and load("model")
    with pytest.raises(ValueError, match="partial_fit keeps no checkpoint"):
        Regressor(checkpoint=PATH).partial_fit(X, y)


def test_a_full_disk_leaves_the_last_checkpoint_whole(monkeypatch, capsys):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    interrupted(model := Regressor(checkpoint=PATH, **QUICK), 4, X, y)
    before = Path(PATH).read_bytes()
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="No space"):
        patch.setattr(os, "fsync", full)
        model.fit(X, y)
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {PATH: before}
    assert_same(model, Regressor(**model.get_params()).fit(X, y))


def test_the_first_epoch_is_written_at_once_and_later_ones_wait(monkeypatch):
    written, to_bytes = [], storage.to_bytes

    def note(contents):
        members = contents["checkpoint"]["members"]
        written.append(sum(len(member["history"]) for member in members if member))
        return to_bytes(contents)

    monkeypatch.setattr(storage, "to_bytes", note)
    monkeypatch.setattr(checkpoint, "_TIMES_A_WRITE", 1e9)
    model = Regressor(checkpoint=PATH, **QUICK).fit(X, y)
    assert written == [1, len(model.history_)]


# Writes every epoch, and slowly, so that about half of all moments fall within a write.
COMMAND = """
import os, time
from tightknit.cli import main
from tightknit.storage import checkpoint
checkpoint._LONGEST_WAIT = checkpoint._TIMES_A_WRITE = 0
os.fsync = lambda _: time.sleep(0.02)
main()
"""


@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_killed_command_resumes_to_the_same_bits(run, frame):
    flags = "train", "data.csv", "--target", "amount", "--epochs", "60", "--threads", "2"
    flags += "--schedule", "cosine", "--quiet"
    run(*flags, "-o", "unbroken")
    random, said = np.random.default_rng(0), []
    for number in (*[signal.SIGKILL] * 5, signal.SIGTERM, signal.SIGINT):
        before = Path(PATH).exists() and Path(PATH).stat().st_mtime_ns
        command = [sys.executable, "-c", COMMAND, *flags, "--checkpoint", PATH]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            while before == (Path(PATH).exists() and Path(PATH).stat().st_mtime_ns):
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.005)
            time.sleep(random.uniform(0, 0.5))
            process.send_signal(number)
            said.append(process.communicate(timeout=60)[1])
        assert process.returncode == (130 if number == signal.SIGINT else -number), said[-1]
    assert all("resuming from epoch" in text and "Traceback" not in text for text in said[1:])
    run(*flags, "--checkpoint", PATH)
    assert_same(load("model.safetensors"), load("unbroken"))
    assert not list(Path().glob(".*.tmp"))


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_sigterm_writes_the_checkpoint_and_then_takes_its_course(monkeypatch, capsys):
    seen, record = [], checkpoint.CheckpointFile._record

    def record_then_signal(self, number, snapshot):
        record(self, number, snapshot)
        if len(snapshot["history"]) == 3 and not seen:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(checkpoint.CheckpointFile, "_record", record_then_signal)
    monkeypatch.setattr(checkpoint, "_TIMES_A_WRITE", 1e9)
    usual = signal.signal(signal.SIGTERM, lambda *_: seen.append(Path(PATH).read_bytes()))
    try:
        with pytest.raises(KeyboardInterrupt):
            Regressor(checkpoint=PATH, **QUICK).fit(X, y)
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert seen == [Path(PATH).read_bytes()]
    Regressor(checkpoint=PATH, **QUICK).fit(X, y)
    assert "resuming from epoch 3" in capsys.readouterr().err


def test_a_run_keeps_its_folds_encoder_and_shapes_when_their_rules_change(monkeypatch):
    table = pd.DataFrame(X).add_prefix("x").assign(shop=[f"s{i % 100}" for i in range(300)])
    unbroken, model = Regressor(**QUICK).fit(table, y), Regressor(checkpoint=PATH, **QUICK)
    interrupted(model, 20, table, y)
    monkeypatch.setattr(splitters, "held_out_masks", None)
    monkeypatch.setattr(Encoder, "fit", None)
    monkeypatch.setattr(planner, "choose_recipe", None)
    assert_same(model.fit(table, y), unbroken)
    assert_array_equal(model.predict(table), unbroken.predict(table))


@pytest.mark.parametrize(
    ("solver", "keys"),
    [
        ("gd", "n_steps length"),
        ("lbfgs", "pairs"),
        ("newton", "n_steps damping"),
        ("lm", "damping precisions noise count evidence unrest"),
    ],
)
def test_a_solvers_state_keeps_its_stored_names(solver, keys):
    interrupted(Regressor(checkpoint=PATH, solver=solver, **QUICK), 2, X, y)
    state = storage.read(PATH)[0]["checkpoint"]["members"][0]["solver"]
    assert set(state) == {"theta", "value", "gradient", "first_norm", *keys.split()}
