"""However a step is cut into tasks, and whichever threads take them, the result is the same."""

from itertools import cycle

import numpy as np
import pytest
from cases import assert_close

from tightknit.backends.cpu import pacing
from tightknit.backends.cpu.engine import Engine
from tightknit.backends.cpu.sharing import Sharing
from tightknit.backends.cpu.team import Team
from tightknit.backends.reference.backend import Reference
from tightknit.core.architecture import Architecture, Embeddings
from tightknit.core.backend import STEP, Batches
from tightknit.core.data import DataSet
from tightknit.core.losses import Squared
from tightknit.core.problem import Problem
from tightknit.core.updates import Sgd
from tightknit.solvers.minibatch import MiniBatch

FLOAT64 = np.dtype(np.float64)
WIDTHS = 70, 300, 261, 257, 2
NETWORKS = {
    "relu": Architecture(WIDTHS, ("relu",) * 3),
    "enriched": Architecture(
        WIDTHS, ("silu",) * 3, "identity", True, Embeddings(3, 2, 5), True, True
    ),
}


def trained(backend, batch_size, dropout=0.0):
    """The momentum after two epochs, and their losses."""
    architecture, generator = backend.architecture, np.random.default_rng(0)
    X = generator.random((3 * batch_size + 1, architecture.n_features))
    problem = Problem(backend, DataSet(X, generator.normal(size=(len(X), 2))))
    theta = architecture.random_theta(generator) + 0.01
    run = MiniBatch(Sgd(0.5), 1e-6, batch_size, 2, dropout=dropout).start(problem, theta)
    losses = []
    while len(losses) < 2:
        losses += filter(None, [run.step(problem, 0.0).value])
    return np.append(run.stepper.read(1), losses)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(("batch_size", "n_threads"), [(1, 2), (5, 3), (60, 2), (40, 7), (500, 2)])
def test_slabs_and_spare_tasks_match_the_reference(name, batch_size, n_threads, monkeypatch):
    monkeypatch.setattr(Engine, "threads_for", lambda self, *_: self.max_threads)
    network, dropout = (NETWORKS[name], Squared(), FLOAT64), 0.2 * (name == "enriched")
    sharing = Sharing.of(engine := Engine(*network, n_threads), batch_size, 1, False, False)
    assert sharing.n_tasks == 2 * n_threads
    layers = {1, 2} if name == "enriched" else {0, 1, 2}  # Input scales keep the first one whole.
    assert sharing.in_slabs == (layers if batch_size < 500 else set())
    expected = trained(Reference(*network), batch_size, dropout)
    assert_close(trained(engine, batch_size, dropout), expected, 1e-10)


@pytest.mark.parametrize("batch_size", [8, 200])
def test_the_bits_do_not_depend_on_which_threads_run(batch_size, monkeypatch):
    engine, run = Engine(NETWORKS["enriched"], Squared(), FLOAT64, 4), Team.run_batches
    expected = trained(engine, batch_size)
    for counts in ([1], [3, 2], [4]):
        turns = cycle(counts)

        def with_others(team, batches, _, turns=turns):
            return run(team, batches, min(next(turns), team.n_threads))

        monkeypatch.setattr(Team, "run_batches", with_others)
        assert (trained(engine, batch_size) == expected).all()


def test_the_pacer_finds_the_quickest_number_of_threads(monkeypatch):
    class Clockwork:
        n_threads, now = 4, 0.0

        def run_batches(self, batches, n_threads):
            self.now += len(batches.steps) * paces[n_threads]
            return batches.bounds[:-1, None]

    team, batches = Clockwork(), Batches(np.arange(50), np.arange(51), np.zeros(50, STEP))
    monkeypatch.setattr(pacing, "perf_counter", lambda: team.now)
    pacer = pacing.Pacer(team)
    for costs, quickest in (((2, 3, 4), 1), ((3, 2, 4), 2), ((4, 2, 1), 4)):
        paces = {n: cost / 1000 for n, cost in zip((1, 2, 4), costs, strict=True)}
        for _ in range(60):
            assert pacer.run(batches)[:, 0].tolist() == list(range(50))
        assert pacer.n_threads == quickest
