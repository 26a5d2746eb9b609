"""What test_clusters.py runs under mpiexec: python on_each_rank.py CHECK ..."""

import signal
import sys
from unittest import mock

import honesty
import numpy as np
import pandas as pd
import pytest
from isolation import assert_isolated, held_out_rows, trained
from mpi4py import MPI
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from tightknit import Classifier, Files, Network, Objective, Regressor, minimize
from tightknit.runtime import budget
from tightknit.solvers.minibatch import MiniBatchRun
from tightknit.training.members.run import MemberRun

comm = MPI.COMM_WORLD
rank, size, is_last = comm.rank, comm.size, comm.rank == comm.size - 1
QUICK = {"preset": "fast", "hidden": 32, "epochs": 8, "random_state": 0, "n_jobs": 1}


def own(n_rows):
    """Shards of very different sizes."""
    edges = [0, *(1 + n_rows * i**2 // (size + 1) ** 2 for i in range(size - 1)), n_rows]
    return slice(*edges[rank : rank + 2])


def table_of(n_rows, seed=0):
    random = np.random.default_rng(seed)
    x, z = random.normal(size=(2, n_rows))
    grade = np.digitize(x * z, [-0.2, 0.2])
    town = np.where(random.random(n_rows) < 0.1, grade.astype(str), "other")
    table = pd.DataFrame({"x": x, "z": z, "town": town, "note": np.where(grade == 2, "a", None)})
    return table, grade


def assert_agreed(model):
    states = comm.allgather(model.__getstate__()["_model"])
    assert states == [states[0]] * size


def objectives():
    random, net = np.random.default_rng(0), Network([4, 7, 3], "tanh")
    X, Y, weights = random.normal(size=(90, 4)), random.normal(size=(90, 3)), random.random(90)
    theta, direction, rows = net.init(0), net.init(1), own(90)
    for backend, C in (("cpu", 2.0), ("cpu", None), ("reference", 2.0)):
        whole = Objective(net, X, Y, C=C, sample_weight=weights, backend="reference")
        options = {"sample_weight": weights[rows], "backend": backend, "comm": comm}
        f = Objective(net, X[rows], Y[rows], C=C, **options)
        assert_allclose(f.value(theta), whole.value(theta), rtol=1e-12)
        assert_allclose(f.gradient(theta), whole.gradient(theta), rtol=1e-9)
        for name in ("gauss_newton", "hessian"):
            assert_allclose(*(getattr(g, name)(theta) @ direction for g in (f, whole)), rtol=1e-9)
        # One batch of all the rows, so that the order of the rows plays no part.
        for solver in ("gd", "lbfgs", "newton", "lm", "adam"):
            ends = [minimize(g, theta, solver, max_iter=4) for g in (f, whole)]
            assert_allclose(ends[0].theta, ends[1].theta, rtol=1e-5, atol=1e-7)
            assert_allclose(*(end.history[-1]["value"] for end in ends))
    for solver, more in (("adam", {"batch_size": 2}), ("newton", {"sample_fraction": 0.3})):
        assert minimize(f, theta, solver, max_iter=2, **more).value < f.value(theta)
    timed = minimize(f, theta, "adam", max_iter=10**9, time_limit=0.2)
    assert timed.stop_reason == "time_limit"


def split_by_class():
    (table, grade), test = table_of(3000), table_of(3000, 1)
    alone, mine = Classifier(**QUICK).fit(table, grade), grade % size == rank
    for n_sampled in (100_000, 500):
        with mock.patch.object(budget, "SAMPLE_ROWS", n_sampled):
            model = Classifier(**QUICK).fit(table[mine].infer_objects(), grade[mine], comm=comm)
        assert_agreed(model)
        assert model.columns_ == alone.columns_ and list(model.classes_) == [0, 1, 2]
        assert model.score(*test) > max(0.93, alone.score(*test) - 0.015)


@mock.patch.object(budget, "SAMPLE_ROWS", 200)
def other_inputs():
    (table, grade), rows = table_of(800), own(800)
    X, y = table[["x", "z"]].to_numpy(), (table.x + table.z).to_numpy()
    model = Regressor(**QUICK).fit(sparse.csr_array(X[rows]), y[rows], comm=comm)
    assert model.score(X, y) > 0.9
    watched = {"X_val": X[rows], "y_val": y[rows], "comm": comm}
    for more in ({"solver": "lbfgs"}, {"solver": "lm", "hidden": 4}, {"preset": "plain"}):
        model = Regressor(**QUICK | more | {"random_state": None})
        assert_agreed(model.fit(X[rows], y[rows], np.ones(800)[rows], **watched))
        assert model.score(X, y) > 0.9
    assert_agreed(Classifier(class_weight="balanced", **QUICK).fit(X[rows], grade[rows], comm=comm))
    table.assign(y=y)[rows].to_csv(f"{rank}.csv", index=False)
    model = Regressor(**QUICK).fit(Files(f"{rank}.csv", max_memory="1GB"), "y", comm=comm)
    assert_agreed(model)
    assert model.score(table, y) > 0.9


@mock.patch.object(budget, "SAMPLE_ROWS", 900)
def text_and_time():
    random = np.random.default_rng(0)
    words = np.array(["".join(letters) for letters in random.choice(list("abcdefgh"), (30, 5))])
    drawn, hours = random.integers(30, size=(3000, 4)), np.arange(3000)
    when = pd.Timestamp("2024-03-01", tz="Europe/Rome") + pd.to_timedelta(hours, "h")
    table = pd.DataFrame({"note": list(map(" ".join, words[drawn])), "when": when})
    y = (drawn < 10).sum(axis=1) + 2.0 * (when.hour < 12)
    model = Regressor(time_column="when", **QUICK).fit(table[own(2400)], y[own(2400)], comm=comm)
    assert_agreed(model)
    assert model.columns_["note"] == "text" and model.score(table[2400:], y[2400:]) > 0.9


@mock.patch.object(budget, "SAMPLE_ROWS", 900)
def groups_and_rare_labels():
    random = np.random.default_rng(0)
    people, flips = random.normal(size=(300, 10)), random.integers(2, size=300)
    who = random.permutation(np.repeat(np.arange(300), 12))[own(3600)]
    model = Classifier(**QUICK).fit(people[who], flips[who], groups=who, comm=comm)
    assert model.scores_["accuracy"] < 0.65
    effects, codes = random.normal(size=1500), random.permutation(np.repeat(np.arange(1500), 5))
    table = pd.DataFrame({"user": [f"u{code}" for code in codes]})
    y, rows = effects[codes] + 0.1 * random.normal(size=7500), own(7500)
    assert_agreed(model := Regressor(**QUICK).fit(table[rows], y[rows], comm=comm))
    assert model.score(table, effects[codes]) > 0.97


@mock.patch.object(budget, "SAMPLE_ROWS", 900)
def isolated_folds():
    random = np.random.default_rng(0)
    table, effects, _ = honesty.mixed(random, 0)
    X, y = table[own(2000)], (effects + random.normal(size=len(table)))[own(2000)]

    def train(y):
        Regressor(**QUICK | {"epochs": 2}).fit(X, y, comm=comm)

    before = trained(train, y)
    is_changed = held_out_rows(before, X)
    assert comm.allreduce(is_changed.sum()) == before.runs[0].held_out.sum() > 0
    assert_isolated(before, trained(train, np.where(is_changed, -y, y), before))


def failing_at(owner, name, call, fail):
    """On the last rank alone."""
    calls, usual = iter(range(1, 10**9)), getattr(owner, name)

    def method(*arguments):
        if is_last and next(calls) == call:
            fail()
        return usual(*arguments)

    return mock.patch.object(owner, name, method)


def errors():
    X = np.random.default_rng(rank).normal(size=(100, 2))
    y, model = X[:, 0].copy(), Regressor(**QUICK)
    with pytest.raises(ValueError, match="y has NaN in row 0"):
        model.fit(X, y * [np.nan if is_last else 1], comm=comm)
    with pytest.raises(ValueError, match="differ in epochs: rank 0 has 1, and rank 1 has 2"):
        Regressor(epochs=1 + rank).fit(X, y, comm=comm)
    with pytest.raises(ValueError, match="differ in the number of columns"):
        model.fit(X[:, is_last:], y, comm=comm)
    with pytest.raises(ValueError, match="diverged"):
        Regressor(solver="sgd", learning_rate=1e9).fit(X, y, comm=comm)
    with failing_at(MiniBatchRun, "step", 3, lambda: 1 / 0), pytest.raises(ZeroDivisionError):
        model.fit(X, y, comm=comm)
    f = Objective(net := Network([2, 1]), X, y, comm=comm)
    with pytest.raises(ValueError, match="checksum of theta"):
        f.value(net.init(rank))
    with pytest.raises(RuntimeError, match="out of step"):
        (f.value if is_last else f.gradient)(net.init(0))
    assert_agreed(model.fit(X, y, comm=comm))


def checkpoints():
    X = np.random.default_rng(rank).normal(size=(100, 2))
    model, ctrl_c = Regressor(checkpoint="run", **QUICK), lambda: signal.raise_signal(signal.SIGINT)
    with failing_at(MemberRun, "pass_on", 12, ctrl_c), pytest.raises(KeyboardInterrupt):
        model.fit(X, X[:, 0], comm=comm)
    unbroken = Regressor(**QUICK).fit(X, X[:, 0], comm=comm)
    assert_array_equal(model.fit(X, X[:, 0], comm=comm).predict(X), unbroken.predict(X))


for check in sys.argv[1:]:
    globals()[check]()
    print(check, "passed", flush=True)
