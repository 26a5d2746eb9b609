"""Rows in blocks, in memory or on disk, give what one array gives."""

import sys
import tempfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tightknit.backends.blocks import RowBlock, RowBlocks, Spill
from tightknit.backends.choice import make_backend
from tightknit.core.architecture import Architecture
from tightknit.core.backend import STEP, Batches, Factors, Stepping
from tightknit.core.data import DataSet, Subset, joined
from tightknit.core.losses import Squared
from tightknit.core.problem import Problem
from tightknit.core.updates import Adam
from tightknit.solvers.driver import Driver
from tightknit.solvers.marquardt import Marquardt
from tightknit.solvers.minibatch import MiniBatch

NETWORK, FLOAT64 = Architecture((3, 9, 1), ("tanh",)), np.dtype(np.float64)


def numbered(n_rows):
    random = np.random.default_rng(0)
    targets = np.arange(n_rows)[:, None] / n_rows
    return DataSet(random.normal(size=(n_rows, 3)), targets, random.uniform(1, 2, n_rows))


def spilled(data, block_bytes, piece_rows=70):
    spill = Spill(data, len(data) + 5, block_bytes)
    for first in range(0, len(data), piece_rows):
        spill.add(data.take(np.arange(first, min(first + piece_rows, len(data)))))
    return RowBlocks(spill.finish(), 1.0, 40)


def batches_of(data, bounds, seed=0):
    walk, calls = data.walk(np.random.default_rng(seed)), range(0, len(bounds) - 1, 3)
    legs = [leg for first in calls for leg in walk(bounds[first : first + 4])]
    return [
        leg.data.take(leg.order[first:stop])
        for leg in legs
        for first, stop in zip(leg.bounds, leg.bounds[1:], strict=False)
    ]


@pytest.mark.parametrize("seed", range(20))
def test_an_epoch_meets_each_row_once_in_batches_of_the_sizes_asked(seed):
    random, data = np.random.default_rng(seed), numbered(100)
    pieces = np.split(np.arange(100), np.sort(random.integers(0, 101, 5)))
    blocks = RowBlocks([RowBlock.holding(Subset(data, rows)) for rows in pieces], 1.0, None)
    bounds = np.array([0, *np.sort(random.integers(0, 101, random.integers(30))), 100])
    batches = batches_of(blocks, bounds)
    assert list(map(len, batches)) == np.diff(bounds).tolist()
    met = joined(batches)
    assert_array_equal(met.features[np.argsort(met.targets[:, 0])], data.features)


def test_a_sorted_source_leaves_no_trace_in_the_batches():
    batches = batches_of(spilled(numbered(20_000), 40_000, 500), np.arange(0, 20_001, 100))
    means = [batch.targets.mean() for batch in batches]
    assert np.std(means) == pytest.approx((1 / 12 / 100) ** 0.5, rel=0.2)


def test_sums_and_solvers_match_one_array():
    data, backend = numbered(300), make_backend(NETWORK, Squared(), FLOAT64)
    theta, direction = np.random.default_rng(1).normal(size=(2, NETWORK.n_parameters))
    results = []
    for rows in (data, spilled(data, 2000)):
        problem = Problem.penalised(backend, rows, 3.0)
        Driver(3).drive(run := Marquardt().start(problem, theta), problem)
        product = problem.curvature(theta, exact=True)(direction)
        results.append(
            [problem.value(theta), *problem.value_and_gradient(theta), product, run.theta]
        )
    for whole, in_blocks in zip(*results, strict=True):
        assert_allclose(in_blocks, whole, rtol=1e-7)


def test_steps_across_blocks_are_those_on_the_same_rows_in_one_array():
    blocks, backend = spilled(numbered(300), 2000), make_backend(NETWORK, Squared(), FLOAT64)
    solver = MiniBatch(Adam(), 0.01, 32, dropout=0.2)
    theta = np.random.default_rng(1).normal(size=NETWORK.n_parameters)
    run = solver.start(problem := Problem(backend, blocks), theta)
    epoch = run.plan_epoch(problem)
    run._set_rates(epoch.steps, np.zeros(len(epoch.steps)))
    rows = joined(
        [
            leg.data.take(leg.order[leg.bounds[0] : leg.bounds[-1]])
            for leg in epoch.walk(epoch.bounds)
        ]
    )
    Driver(1).drive(run, problem)
    twin = solver.start(problem, theta).stepper
    twin.run(rows, Batches(np.arange(300), epoch.bounds, epoch.steps, epoch.seed))
    assert_allclose(run.theta, twin.read(0), rtol=1e-10)


def test_a_sample_is_bounded():
    sample = spilled(numbered(300), 1000).sample(200, np.random.default_rng(0))
    assert len(np.unique(sample.targets)) == 40


@pytest.mark.parametrize("n_threads", [1, 3])
def test_steps_with_an_exchange_match_the_reference(n_threads):
    network = Architecture((3, 500, 500, 1), ("relu", "silu"), scaled=True, mixed=True)
    steps, data = np.zeros(3, STEP), numbered(100)
    steps["loss_scale"], steps["learning_rate"], steps["dropout"] = 0.01, 0.01, 0.1
    steps["weight_penalty"], steps["coefficients"] = 0.1, (0.1, 0.001, 1e-3, 1, 0)
    theta, ends = network.random_theta(np.random.default_rng(0)) + 0.01, []

    def triple(gradient):
        gradient *= 3

    for name in ("cpu", "reference"):
        factors = dict.fromkeys(network.parts, Factors())
        backend = make_backend(network, Squared(), FLOAT64, n_threads, name=name)
        stepper = backend.stepper(Stepping(Adam(), factors, dropout=True, exchange=triple))
        stepper.write(0, theta)
        sums = stepper.run(data, Batches(np.arange(100), np.array([0, 60, 60, 100]), steps, 5))
        ends.append([*sums, *map(stepper.read, range(3))])
    for ours, theirs in zip(*ends, strict=True):
        assert_allclose(ours, theirs, rtol=1e-7, atol=1e-10)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_names_the_remedy(monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: open("/dev/full", "r+b"))  # noqa: SIM115, PTH123
    with pytest.raises(OSError, match=r"No space.*TMPDIR"):
        spilled(numbered(300), 2000)
