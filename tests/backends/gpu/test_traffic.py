"""What goes between the host and the card, and when."""

import gc
from dataclasses import replace

import numpy as np
import pytest
import torch
from cases import HEADS, problem, recipe_case, smooth_table
from scipy import sparse
from torch._subclasses.fake_tensor import FakeTensorMode

from tightknit import Regressor
from tightknit.backends.gpu import backend, feeding
from tightknit.backends.reference.backend import Reference
from tightknit.core.data import DataSet
from tightknit.core.problem import Problem
from tightknit.core.updates import RULES, Adam
from tightknit.solvers.minibatch import MiniBatch


@pytest.fixture
def transfers(monkeypatch):
    """The shape of each array that is sent to the card."""
    shapes, send = [], feeding.sent

    def sent(values, *more):
        shapes.append(np.shape(values))
        return send(values, *more)

    for module in (backend, feeding):
        monkeypatch.setattr(module, "sent", sent)
    return shapes


@pytest.fixture
def on_fake_card(monkeypatch, transfers):
    """Moves a problem to tensors that have a device and no values.

    PyTorch then refuses to mix them with the host's arrays, and to read anything from them.
    """

    def sent(values, dtype, device):
        transfers.append(np.shape(values))
        return torch.empty(
            np.shape(values), dtype=getattr(torch, np.dtype(dtype).name), device=device
        )

    def on_host(self, values):
        assert values.device == self.device
        transfers.append("back")
        return np.ones(values.shape, self.dtype)

    def moved(own):
        parts = own.backend.architecture, own.backend.loss, own.backend.dtype
        return replace(own, backend=backend.Gpu(*parts, device=torch.device("meta")))

    for module in (backend, feeding):
        monkeypatch.setattr(module, "sent", sent)
    monkeypatch.setattr(backend.Gpu, "on_host", on_host)
    with FakeTensorMode():
        yield moved


def transfers_in_an_epoch(solver, own, theta, transfers):
    run = solver.start(own, theta)
    run.step(own, 0.0)
    transfers.clear()
    assert run.step(own, 0.0).value is not None
    return list(transfers)


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES.values())
def test_an_epoch_sends_its_order_and_fetches_its_losses(rule, on_fake_card, transfers):
    network, data, theta = recipe_case("all", np.float32, 30)
    own = on_fake_card(Problem(Reference(*network), data))
    solver = MiniBatch(rule(), 1e-3, 10, weight_decay=0.1, dropout=0.1)
    assert transfers_in_an_epoch(solver, own, theta, transfers) == [(30,), "back"]


def test_sparse_rows_travel_compressed_and_together(on_fake_card, transfers):
    f, theta = problem((500, 3, 1))
    X = sparse.random_array((40, 500), density=0.01, rng=0, format="csr")
    own = on_fake_card(replace(f._problem, data=DataSet(X, np.ones((40, 1)))))
    moved = transfers_in_an_epoch(MiniBatch(Adam(), 1e-3, 10, lazy=True), own, theta, transfers)
    assert moved == [(X.nnz,), (X.nnz,), (40, 0), (40, 1), "back"]


@pytest.mark.slow
@pytest.mark.parametrize(("loss", "output"), HEADS)
def test_no_loss_leaves_the_card(loss, output, on_fake_card, transfers):
    f, theta = problem((3, 4, 2), "silu", loss, output, weighted=True)
    own = on_fake_card(f._problem)
    own.value_and_gradient(theta)
    own.curvature(theta, exact=True)(theta)
    own.backend.jacobian(theta, own.data.features)
    own.backend.predictor(theta, "outputs")(own.data.features)
    assert transfers.count("back") == 5


def test_an_ensemble_shares_one_copy_of_the_table_and_frees_it(on_card, transfers):
    model = Regressor(device="cuda", n_members=3, hidden=4, epochs=2, batch_size=100)
    gc.collect()
    before = set(feeding._tables)
    model.fit(*smooth_table(333))
    assert transfers.count((333, model._model.members[0].architecture.n_features)) == 1
    assert set(feeding._tables) <= before
