"""Real MPI ranks, and a real Dask cluster, on this machine."""

import json
import os
import subprocess
import sys
from pathlib import Path

import crossing
import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tightknit import Classifier
from tightknit.training.members.run import MemberRun

pytestmark = [pytest.mark.slow, pytest.mark.alone]

PROGRAMS = Path(sys.executable).parent
PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.csv"


def mpiexec(n_ranks, *command, status=0):
    launcher = PROGRAMS / "mpiexec", "-n", str(n_ranks)
    done = subprocess.run([*launcher, *command], capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done


@pytest.mark.parametrize(
    ("n_ranks", "checks"),
    [
        (1, "objectives"),
        (2, "objectives split_by_class isolated_folds errors checkpoints"),
        (3, "objectives other_inputs groups_and_rare_labels text_and_time errors"),
    ],
)
def test_ranks(run, monkeypatch, pytestconfig, n_ranks, checks):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, pytestconfig.getini("pythonpath"))))
    # Under -m mpi4py, a failed assertion ends the other ranks too.
    script = sys.executable, "-m", "mpi4py", Path(__file__).with_name("on_each_rank.py")
    done = mpiexec(n_ranks, *script, *checks.split())
    assert done.stdout.count("passed") == n_ranks * len(checks.split())
    assert done.stderr.count("resuming from epoch") == ("checkpoints" in checks)


def test_an_awkward_failure_on_one_rank_reaches_them_all(run):
    program = """
import pytest
from mpi4py import MPI
from tightknit.backends.choice import ranks_of

ranks = ranks_of(MPI.COMM_WORLD)
for share in (ranks.gathered, ranks.agreed):
    with pytest.raises(TypeError, match="cannot pickle"), ranks.together():
        share(0 if ranks.rank else (_ for _ in ()))
with pytest.raises(Exception, match="several"), ranks.together():
    if ranks.rank:
        raise ExceptionGroup("several", [ValueError()])
assert ranks.gathered(ranks.rank) == [0, 1]
"""
    mpiexec(2, sys.executable, "-m", "mpi4py", "-c", program)


def test_the_command_speaks_once_and_saves_one_model(run):
    train = PROGRAMS / "tightknit", "train", "--distributed", "--target", "species"
    said = mpiexec(4, *train, PENGUINS, "--preset", "fast", "--epochs", "15").stderr
    assert said.count("344 rows") == said.count("Saved") == 1
    assert (
        json.loads(run("evaluate", "model.safetensors", PENGUINS, "--json").out)["accuracy"] > 0.97
    )
    Path("bad.csv").write_text(PENGUINS.read_text() + "Gentoo,Biscoe\n")
    said = mpiexec(2, *train, PENGUINS, "bad.csv", status=2).stderr
    assert "On rank 1: bad.csv, line 346 has 2 cells" in said
    assert said.count("Error") == 1 and "Traceback" not in said


def test_a_back_end_that_returns_all_at_once_gives_the_same_model():
    X = np.random.default_rng(0).normal(size=(200, 3))
    model = Classifier(epochs=3, random_state=0)
    expected = model.fit(X, X.argmax(axis=1)).predict_proba(X)
    with joblib.parallel_config(backend="multiprocessing", n_jobs=2):
        assert_array_equal(model.fit(X, X.argmax(axis=1)).predict_proba(X), expected)


def test_members_train_on_dask_workers_to_the_same_model(run, monkeypatch, capsys):
    from dask.distributed import Client

    X = np.random.default_rng(0).normal(size=(2000, 5))
    y, settings = X[:, :3].argmax(axis=1), {"epochs": 15, "n_members": 3, "random_state": 0}
    local = [Classifier(n_jobs=n_jobs, **settings).fit(X, y) for n_jobs in (1, 2)]
    monkeypatch.delattr(MemberRun, "train")  # in this process alone
    cluster = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with Client(**cluster, dashboard_address=None), joblib.parallel_config(backend="dask"):
        for twin in local:
            model = Classifier(
                n_jobs=twin.n_jobs, verbose=1, checkpoint=f"run{twin.n_jobs}", **settings
            )
            assert_array_equal(model.fit(X, y).predict_proba(X), twin.predict_proba(X))
        heard = []
        history = Classifier(**settings).fit(X, y, callback=heard.append).history_
        assert sorted(heard, key=lambda entry: entry["member"]) == history
        with pytest.raises(ValueError, match="diverged"):
            Classifier(solver="sgd", learning_rate=1e9, **settings).fit(X, y)
    assert "member 3/3" in capsys.readouterr().err
    assert_array_equal(
        model.fit(X, y).predict_proba(X), twin.predict_proba(X)
    )  # from its checkpoint


def test_the_newer_features_on_ranks(run):
    done = mpiexec(2, sys.executable, "-m", "mpi4py", crossing.__file__)
    assert done.stdout.count("passed") == 2 * len(crossing.FEATURES)
