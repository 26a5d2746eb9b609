"""Sparse features give what dense ones do, and stay sparse."""

import gc
import tracemalloc

import numpy as np
import pytest
from cases import EVERY_TARGET, assert_close, weights_of
from scipy import sparse

from tightknit import Classifier, Network, Objective, Regressor, load, minimize
from tightknit.backends.cpu import engine
from tightknit.core.updates import AdamW
from tightknit.solvers.driver import Driver
from tightknit.solvers.minibatch import MiniBatch


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 3e-5), (np.float64, 1e-12)])
@pytest.mark.parametrize("target", EVERY_TARGET)
def test_the_engine_matches_the_dense_reference(target, dtype, tolerance, monkeypatch):
    monkeypatch.setenv("TIGHTKNIT_TARGET", target)
    monkeypatch.setattr(engine.Engine, "threads_for", lambda self, *_: self.max_threads)
    X = sparse.random_array((450, 30), density=0.08, format="csr", dtype=dtype, random_state=0)
    y = np.arange(450) % 3
    for width, index in ((1, np.int32), (17, np.int64), (64, np.int32), (83, np.int64)):
        X.indices, X.indptr = X.indices.astype(index), X.indptr.astype(index)
        network = Network([30, width, 3], "relu", "softmax", bias=width != 17)
        ours = Objective(network, X, y, "cross_entropy", n_jobs=2)
        exact = Objective(network, X.toarray(), y, "cross_entropy", backend="reference")
        theta = network.init(0)
        assert_close(ours.gradient(theta), exact.gradient(theta), tolerance)
        assert_close(network.forward(theta, X), network.forward(theta, X.toarray()), tolerance)
        ends = [minimize(f, theta, "sgd", max_iter=2, batch_size=99, seed=0) for f in (ours, exact)]
        assert_close(ends[0].theta, ends[1].theta, tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-11)])
@pytest.mark.parametrize("target", EVERY_TARGET)
def test_a_lazy_step_moves_only_its_batchs_features(target, dtype, tolerance, monkeypatch):
    monkeypatch.setenv("TIGHTKNIT_TARGET", target)
    monkeypatch.setattr(engine.Engine, "threads_for", lambda self, *_: self.max_threads)
    X = sparse.random_array((450, 300), density=0.01, format="csr", dtype=dtype, random_state=0)
    X.data[X.indices % 50 == 7] = 0  # stored, but zero
    network = Network([300, 19, 3], "tanh", "softmax")
    theta = network.init(0).astype(dtype)

    def trained(batch_size, **options):
        problem = Objective(network, X, np.arange(450) % 3, "cross_entropy", **options)._problem
        solver = MiniBatch(AdamW(), 0.01, batch_size, weight_decay=0.5, lazy=True)
        run = solver.start(problem, theta)
        Driver(2).drive(run, problem)
        return run.theta

    for batch_size in (20, 450):
        exact = trained(batch_size, backend="reference")
        for n_jobs in (1, 3):
            ours = trained(batch_size, n_jobs=n_jobs)
            assert_close(ours, exact, tolerance)
            moved = (ours != theta)[: 300 * 19].reshape(300, 19).any(axis=1)
            assert (moved == X.toarray().any(axis=0)).all()


def test_repeated_entries_add_up_and_the_callers_matrix_is_left_alone():
    X = sparse.csr_array(([1.0, 2.0, 4.0], [1, 0, 1], [0, 3]), (1, 2))
    assert Network([2, 1], bias=False).forward([10, 1], X).item() == 25
    assert X.indices.tolist() == [1, 0, 1]


@pytest.mark.parametrize("index", [-1, 2])
def test_an_index_out_of_range_never_reaches_a_kernel(index):
    X = sparse.csr_array(np.eye(2))
    X.indices[1] = index
    with pytest.raises(ValueError, match="not a sound sparse matrix"):
        Objective(Network([2, 1]), X, [0, 1])
    with pytest.raises(ValueError, match="not a sound sparse matrix"):
        Regressor().fit(X, [0, 1])


@pytest.mark.slow
def test_a_classifier_learns_from_a_wide_matrix_without_making_it_dense(tmp_path):
    generator = np.random.default_rng(0)
    n_rows, n_columns = 4000, 20_000
    y = generator.integers(2, size=n_rows)
    words = np.column_stack(
        [
            generator.integers(20, size=n_rows) + 20 * y,
            generator.integers(40, n_columns, (n_rows, 9)),
        ]
    )
    X = sparse.csr_array(
        (np.ones(words.size), words.ravel(), np.arange(n_rows + 1) * 10), (n_rows, n_columns)
    )
    Classifier(preset="fast", hidden=16).fit(X[:50], y[:50])  # compiles
    tracemalloc.start()
    model = Classifier(preset="fast", hidden=16, random_state=0).fit(X[:3000], y[:3000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * n_columns and model.score(X[3000:], y[3000:]) > 0.97
    model.save(tmp_path / "model")
    assert (
        load(tmp_path / "model").predict_proba(X[:9].toarray()) == model.predict_proba(X[:9])
    ).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The model is no better")
def test_a_fit_leaves_no_weights_for_the_collector():
    X = sparse.random_array((300, 50_000), density=0.0002, format="csr", random_state=0)
    model, y = Regressor(preset="fast", hidden=16, epochs=2), X.sum(axis=1)
    model.fit(X, y)  # compiles
    gc.disable()
    tracemalloc.start()
    try:
        model.fit(X, y)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held < 2.5 * weights_of(model).nbytes  # the weights, and the engine's copy


def test_a_model_of_dense_rows_takes_sparse_ones():
    X = sparse.random_array((200, 4), density=0.5, random_state=0)
    model = Regressor(preset="fast", random_state=0).fit(X.toarray(), X.sum(axis=1))
    assert (model.predict(X) == model.predict(X.toarray())).all()
