"""device="cuda" gives the compiled engine's numbers."""

import pickle

import crossing
import numpy as np
import pandas as pd
import pytest
from cases import HEADS, PENGUINS, assert_close, problem, smooth_table, weights_of
from scipy import sparse

from tightknit import Classifier, Files, Network, Objective, Regressor, minimize
from tightknit.backends.gpu import backend, feeding
from tightknit.core.activations import ACTIVATIONS
from tightknit.model.settings import PRESETS
from tightknit.runtime import budget
from tightknit.solvers.catalogue import OPTIONS

pytestmark = [pytest.mark.usefixtures("on_card"), pytest.mark.filterwarnings("ignore:The model is")]
TOLERANCE = {np.float32: 3e-5, np.float64: 1e-11}
EXACT = {"precision": "float64", "random_state": 0, "epochs": 3, "n_members": 2}


@pytest.fixture(params=["resident", "in chunks"])
def fed(request, monkeypatch):
    monkeypatch.setattr(backend, "CELLS_IN_A_PIECE", 500)
    if request.param == "in chunks":
        monkeypatch.setattr(feeding, "CELLS_IN_A_CHUNK", 200)
        for module in (backend, feeding):
            monkeypatch.setattr(module, "if_room", lambda *_: None)


def assert_same_derivatives(**settings):
    (f, theta), (g, _) = problem(**settings), problem(device="cuda", **settings)
    tolerance, v = TOLERANCE[settings.get("dtype", np.float64)], np.cos(theta)
    assert g.value(theta) == pytest.approx(f.value(theta), rel=tolerance)
    assert_close(g.gradient(theta), f.gradient(theta), tolerance)
    assert_close(g.hessian(theta) @ v, f.hessian(theta) @ v, tolerance)
    assert_close(g.gauss_newton(theta) @ v, f.gauss_newton(theta) @ v, tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(("loss", "output"), HEADS)
def test_every_loss(loss, output, dtype):
    assert_same_derivatives(loss=loss, output=output, dtype=dtype, weighted=True, C=2.0)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation(activation, fed):
    assert_same_derivatives(widths=(4, 6, 2), activation=activation, n_rows=100, bias=False)


@pytest.mark.slow
@pytest.mark.parametrize("solver", OPTIONS)
def test_every_solver(solver, fed):
    wanted = {"batch_size": 16, "dropout": 0.2, "weight_decay": 0.1, "learning_rate": 0.01}
    options = {name: value for name, value in wanted.items() if name in OPTIONS[solver]}
    cpu, card = (
        minimize(
            *problem(n_rows=90, C=1.0, weighted=True, device=device),
            solver,
            max_iter=3,
            seed=0,
            **options,
        )
        for device in ("cpu", "cuda")
    )
    assert_close(card.theta, cpu.theta, 1e-8)
    assert_close([h["value"] for h in card.history], [h["value"] for h in cpu.history], 1e-8)


def assert_same_fit(kind, *data, **settings):
    cpu, card = (kind(device=name, **EXACT | settings).fit(*data) for name in ("cpu", "cuda"))
    method = "predict_proba" if kind is Classifier else "predict"
    assert_close(weights_of(card), weights_of(cpu), 1e-7)
    assert_close(getattr(card, method)(data[0]), getattr(cpu, method)(data[0]), 1e-6)
    return cpu, card


def test_the_smooth_preset():
    assert_same_fit(Regressor, *smooth_table(60), preset="smooth", hidden=5, epochs=14)


@pytest.mark.slow
@pytest.mark.parametrize("preset", [name for name in PRESETS if name != "smooth"])
def test_every_preset(preset):
    table = pd.read_csv(PENGUINS).assign(nest=[f"n{i % 30}" for i in range(344)])
    species = table.pop("species")
    cpu, card = assert_same_fit(Classifier, table, species, preset=preset, hidden=(16, 8))
    assert_close(card.transform(table), cpu.transform(table), 1e-7)
    assert (card._model.members[0].architecture.embeddings.n_categories > 0) == (preset != "plain")


@pytest.mark.slow
@pytest.mark.parametrize("C", [None, 1.0])
def test_sparse_rows(C, fed):
    X = sparse.random_array((200, 150), density=0.02, rng=0, format="csr")
    assert_same_fit(Regressor, X, X @ np.arange(150.0), hidden=8, C=C)


@pytest.mark.slow
def test_weights_and_further_training(fed):
    X, y = smooth_table(200)
    X.flags.writeable = False
    models = assert_same_fit(Regressor, X[::-1], y, np.arange(200) % 3, hidden=8, batch_size=32)
    cpu, card = (model.partial_fit(X, y).predict(X) for model in models)
    assert_close(card, cpu, 1e-7)


def test_streamed_files(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "SAMPLE_ROWS", 100)
    X, y = smooth_table(500)
    pd.DataFrame(X).assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
    assert_same_fit(Regressor, Files(tmp_path / "rows.csv", max_memory="1GB"), "y", hidden=8)


def test_an_objective_can_be_pickled():
    f, theta = problem(device="cuda")
    assert pickle.loads(pickle.dumps(f)).value(theta) == pytest.approx(f.value(theta), rel=1e-12)


def test_one_reversed_row():
    network, row = Network([2, 1]), np.array([[1.0, 2.0]])[::-1]
    assert Objective(network, row, row[:, 0], device="cuda").value([1, 1, 1]) == 9


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tightknit.DataWarning")
@pytest.mark.parametrize("feature", crossing.FEATURES)
def test_the_newer_features(feature):
    crossing.check(crossing.estimator(feature, device="cuda").fit(*crossing.rows(feature)), feature)
