"""Rows are corrupted as defined, and the compiled step corrupts them as the reference does."""

import numpy as np
import pytest
from cases import EVERY_TARGET, assert_close
from scipy import stats

from tightknit.backends.choice import make_backend
from tightknit.backends.cpu import engine
from tightknit.backends.reference.corruption import corrupted
from tightknit.core.architecture import Architecture
from tightknit.core.backend import STEP, Batches, Factors, Stepping
from tightknit.core.corruption import Jitter, Masking, Swapping
from tightknit.core.data import DataSet
from tightknit.core.losses import Logistic, Squared
from tightknit.core.updates import Adam

COLUMNS = np.repeat(np.arange(5), [1, 9, 2, 6, 1])  # of 19 inputs
N_ROWS = 20_000


def whole(corruption, features, targets):
    order = np.arange(len(features))
    return corrupted(corruption, DataSet(features, targets), order, range(len(order)), 3)


def test_a_mask_hides_whole_columns_and_keeps_only_their_targets():
    masking = Masking(0.4, COLUMNS, np.full(19, 7.0), np.arange(5))
    rows = whole(masking, np.zeros((N_ROWS, 19)), np.ones((N_ROWS, 5)))
    is_hidden = ~np.isnan(rows.targets)
    assert np.array_equal(rows.features, 7 * is_hidden[:, COLUMNS])
    assert is_hidden.mean(axis=0) == pytest.approx(0.2, abs=0.01)
    assert (is_hidden[:, 0] & is_hidden[:, 1]).mean() == pytest.approx(0.4**2 / 3, abs=0.005)


def test_a_swap_takes_a_whole_column_from_one_row():
    numbers = np.arange(N_ROWS, dtype=float)[:, None]
    rows = whole(Swapping(0.3, COLUMNS), np.tile(numbers, 19), -np.ones((N_ROWS, 5)))
    donors, is_swapped = rows.features[:, [0, 1, 10, 12, 18]], rows.targets > 0
    assert np.array_equal(rows.features, donors[:, COLUMNS])
    assert (donors == numbers)[~is_swapped].all()
    assert is_swapped.mean() == pytest.approx(0.15, abs=0.005)
    assert stats.kstest(((donors + 0.5) / (numbers + 1))[is_swapped], "uniform").pvalue > 0.001


def test_jitter_is_gaussian_and_its_targets_tell_its_size():
    rows = whole(Jitter(2.0, 2.0), np.zeros((N_ROWS, 3)), np.zeros((N_ROWS, 1)))
    assert stats.kstest(rows.features.ravel() / 2, "norm").pvalue > 0.001
    rows = whole(Jitter(0.01, 100.0), np.zeros((2000, 400)), np.full((2000, 1), 0.75))
    sizes, is_above = rows.features.std(axis=1), rows.targets[:, 0] > 0
    assert sizes[is_above].min() > 8.5 and sizes[~is_above].max() < 11.5


CORRUPTIONS = {
    "hidden targets": Masking(0.8, COLUMNS, np.linspace(-1, 1, 19), np.array([0, 1, 1, 3, 4])),
    "all targets": Masking(0.8, COLUMNS, np.linspace(-1, 1, 19), None),
    "swapping": Swapping(0.8, COLUMNS),
    "jitter": Jitter(0.1, 2.0),
}


@pytest.mark.parametrize("kind", CORRUPTIONS)
@pytest.mark.parametrize("target", EVERY_TARGET)
def test_compiled_steps_match_the_reference(target, kind, monkeypatch):
    monkeypatch.setenv("TIGHTKNIT_TARGET", target)
    monkeypatch.setattr(engine.Engine, "threads_for", lambda self, *_: self.max_threads)
    random, corruption = np.random.default_rng(0), CORRUPTIONS[kind]
    network = Architecture((19, 24, 5), ("silu",), scaled=True, mixed=True)
    targets = -np.ones((300, 5)) if kind == "swapping" else random.random((300, 5))
    if isinstance(corruption, Masking):
        targets[::7, 1] = np.nan
    data = DataSet(*(a.astype(np.float32) for a in (random.normal(size=(300, 19)), targets)))
    before, steps = data.features.copy(), np.zeros(3, STEP)
    steps["loss_scale"], steps["learning_rate"] = 0.01, 0.01
    steps["coefficients"] = 0.1, 0.001, 1e-3, 1, 0
    batches = Batches(random.permutation(300), np.array([0, 13, 64, 300]), steps, 5)
    theta, ends = network.random_theta(random, np.float32), []
    loss = Squared() if isinstance(corruption, Masking) else Logistic()
    stepping = Stepping(Adam(), dict.fromkeys(network.parts, Factors()), corruption=corruption)
    for name, n_threads in ("reference", 1), ("cpu", 1), ("cpu", 3):
        backend = make_backend(network, loss, np.dtype(np.float32), n_threads, name=name)
        (stepper := backend.stepper(stepping)).write(0, theta)
        stepper.run(data, batches)
        ends.append(np.concatenate([stepper.read(0), stepper.read(1)]))
    assert_close(ends[1], ends[0], 3e-5)
    assert_close(ends[2], ends[0], 3e-5)
    assert np.array_equal(data.features, before)
