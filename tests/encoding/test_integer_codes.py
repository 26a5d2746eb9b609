"""Whole numbers that are codes, such as store numbers, and those that are amounts."""

import copy
import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse
from compiled import Compiled, needs_compiler
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

import tightknit
from tightknit import Classifier, Files, Regressor

FAST = {"preset": "fast", "random_state": 0, "n_jobs": 1}

pytestmark = pytest.mark.filterwarnings("ignore::tightknit.DataWarning")


def level(codes, seed=9):
    return np.random.default_rng(seed).normal(size=5000)[codes]


def sales(n_rows=8000, seed=0, n_stores=400):
    """Each store has its own level, and the noise has a deviation of 2."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame({"store_id": random.integers(n_stores, size=n_rows)})
    X["x"], X["staff"] = random.normal(size=n_rows), random.integers(100, size=n_rows)
    signal = 100 + 24 * level(X.store_id) + 3 * X.x + np.sqrt(X.staff) / 2
    return X, signal + 2 * random.normal(size=n_rows)


def rmse(model, X, y):
    return np.sqrt(np.mean(np.square(model.predict(X) - y)))


def codes_of(model):
    return [name for name, text in model.describe()["columns"].items() if "codes" in text]


@pytest.fixture(scope="module")
def model():
    return Regressor(**FAST).fit(*sales())


@pytest.fixture
def random():
    return np.random.default_rng(5)


@pytest.fixture
def odd_rows():
    X = sales(200, seed=1)[0].astype(float)
    X.loc[:7, "store_id"] = [np.nan, 0.5, -1, 400, 1e30, -1e30, 2.0**53, -0.0]
    return X


def test_each_stores_level_is_learned_and_scored_honestly(model):
    error = rmse(model, *sales(seed=1))
    assert error < 2.15 and model.scores_["rmse"] == pytest.approx(error, abs=0.12)
    assert model.describe()["columns"]["store_id"] == "number, also taken as 400 codes"
    assert codes_of(model) == ["store_id"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "n_stores, n_rows, preset", [(45, 450, "fast"), (400, 6000, "default"), (5000, 75_000, "fast")]
)
def test_few_and_many_stores_in_an_array(n_stores, n_rows, preset):
    (X, y), (X_new, y_new) = sales(n_rows, 0, n_stores), sales(4000, 1, n_stores)
    model = Regressor(**FAST | {"preset": preset}).fit(X.to_numpy(), y)
    assert rmse(model, X_new.to_numpy(), y_new) < 2.2


def test_a_narrow_sparse_matrix_has_codes_too():
    (X, y), (X_new, y_new) = sales(), sales(seed=1)
    model = Regressor(**FAST).fit(scipy.sparse.csr_array(X.to_numpy()), y)
    assert rmse(model, scipy.sparse.csr_array(X_new.to_numpy()), y_new) < 2.15


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 4])
def test_classes_are_learned_as_well_as_from_a_category(n_classes, random):
    X = sales(16_000)[0]
    chances = softmax([1.5 * level(X.store_id, seed) for seed in range(n_classes)], axis=0)
    y = (random.random(len(X)) > chances.cumsum(axis=0)).sum(axis=0)
    ours, labelled = (
        log_loss(y[8000:], model.fit(X[:8000], y[:8000]).predict_proba(X[8000:]))
        for model in (Classifier(**FAST), Classifier(**FAST, kinds={"store_id": "category"}))
    )
    assert ours < 1.02 * labelled


def test_a_stream_learns_from_the_rows_outside_its_sample(monkeypatch, tmp_path):
    monkeypatch.setattr("tightknit.runtime.budget.SAMPLE_ROWS", 1500)
    X, y = sales()
    X.assign(y=y).to_csv(tmp_path / "t.csv", index=False)
    model = Regressor(**FAST).fit(Files(tmp_path / "t.csv", max_memory="1GB"), "y")
    assert rmse(model, *sales(seed=1)) < 2.2


def test_in_time_a_store_is_a_code_and_a_weeks_number_is_not():
    X, y = sales(12_000)
    X["day"] = np.arange(len(X)) // 20
    X["week"] = X.day // 7
    y += level(X.week, seed=1)
    model = Regressor(**FAST, time_column="day").fit(X[:10_000], y[:10_000])
    assert codes_of(model) == ["store_id"] and rmse(model, X[10_000:], y[10_000:]) < 2.5


def test_a_weak_code_and_a_category_are_found_behind_a_strong_code(random):
    X, y = sales(16_000)
    X["item"], X["brand"] = random.integers(200, size=(2, len(X)))
    X["area"] = 100 * np.argsort(level(np.arange(400), 3))[X.store_id]  # restates the store
    y += 2 * level(X.item, 1) + 5 * level(X.brand, 2)
    model = Regressor(**FAST, kinds={"brand": "category"}).fit(X[:8000], y[:8000])
    assert codes_of(model) == ["store_id", "item"] and rmse(model, X[8000:], y[8000:]) < 2.2


@pytest.mark.parametrize("noise", ["normal", "heavy", "rare"])
def test_amounts_are_not_codes(noise, random):
    X = pd.DataFrame(random.integers([30, 100, 400, 2000, 300], size=(8000, 5)), columns=[*"abcde"])
    signal = np.sin(X.a / 3) + X.b // 25 + np.log1p(X.c) + np.cos(X.d / 200) * (X.a > 9)
    if noise == "rare":
        model = Classifier(**FAST).fit(X, random.random(len(X)) < expit(signal - 11))
    else:
        errors = random.standard_t(1.5 if noise == "heavy" else 100, len(X))
        model = Regressor(**FAST).fit(X, signal + errors / 3)
    assert not codes_of(model)


@pytest.mark.slow
def test_more_codes_are_encoded_as_the_evidence_grows(random):
    X, noise, counts = sales()[0], random.normal(size=8000), []
    for size in np.linspace(0.12, 0.32, 11):
        model = Regressor(**FAST, epochs=1).fit(X, size * level(X.store_id) + noise)
        counts.append(len(model._fitted.encoder.codes.get(0, ())))
    assert counts == sorted(counts) and (counts[0], counts[-1]) == (0, 400)
    assert max(np.diff(counts)) < 250


def test_another_columns_curve_does_not_blur_the_levels():
    X, y = sales(16_000)
    y += 20 * np.sin(2 * X.x)
    assert rmse(Regressor(**FAST).fit(X[:8000], y[:8000]), X[8000:], y[8000:]) < 2.25


def test_a_new_number_gets_the_columns_curve():
    X, y = sales()
    y += 60 * np.sin(X.store_id / 60) - 20 * level(X.store_id)
    model = Regressor(**FAST).fit(X.assign(store_id=2 * X.store_id), y)
    assert codes_of(model) == ["store_id"]
    assert rmse(model, X.assign(store_id=2 * X.store_id + 1), y) < 6


def test_a_code_that_one_row_holds_is_not_stored():
    X, y = sales()
    X.loc[:1, "store_id"], X.loc[2, "store_id"] = 123_456_789, 987_654_321
    labels = Regressor(**FAST, epochs=1).fit(X, y)._fitted.encoder.codes[0].labels
    assert "123456789" in labels and "987654321" not in labels


def test_a_monotone_column_is_never_a_code(model):
    warm = copy.deepcopy(model).set_params(warm_start=True)
    for each in (Regressor(**FAST), warm):
        each.set_params(monotone={"store_id": 1}).fit(*sales(2000))
        rows = pd.DataFrame({"store_id": np.arange(400), "x": 0.0, "staff": 50})
        assert not codes_of(each) and np.diff(each.predict(rows)).min() > -1e-4


@pytest.mark.slow
@pytest.mark.parametrize("n_rows, n_stores", [(100, 400), (8000, 450)])
def test_a_warm_start_keeps_and_adds_stores_as_it_does_categories(model, n_rows, n_stores):
    labelled = Regressor(**FAST, kinds={"store_id": "category"}).fit(*sales())
    errors = []
    for each in (copy.deepcopy(model), labelled):
        each.set_params(warm_start=True).fit(*sales(n_rows, 2, n_stores))
        errors.append(rmse(each, *sales(4000, 1, n_stores)))
    assert errors[0] < min(1.05 * errors[1], 2.4)


def test_explanations_credit_the_store(model):
    X = sales(100, seed=1)[0]
    credits = np.asarray(model.explain(X).values)
    assert np.corrcoef(credits[:, 0], level(X.store_id))[0, 1] > 0.99


def test_files_pickles_and_single_rows_agree(model, odd_rows, tmp_path):
    model.save(tmp_path / "m.tk")
    expected = model.predict(odd_rows)
    for other in (tightknit.load(tmp_path / "m.tk"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(other.predict(odd_rows), expected)
    alone = [model.predict(row)[0] for row in odd_rows[:12].to_dict("records")]
    assert_allclose(alone, expected[:12], rtol=1e-5)


def test_onnx_agrees(model, odd_rows, tmp_path):
    model.to_onnx(tmp_path / "m.onnx")
    inputs = {name: odd_rows[[name]].to_numpy() for name in odd_rows}
    found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, inputs)[0]
    assert_allclose(found.ravel(), model.predict(odd_rows), rtol=1e-4)


@needs_compiler
def test_c_agrees(odd_rows, tmp_path):
    X, y = sales()
    model = Regressor(**FAST, epochs=3).fit(X.assign(store_id=X.store_id.where(y > 60)), y)
    model.to_c(tmp_path / "m.c")
    found = Compiled(tmp_path / "m.c").predict(odd_rows)
    assert_allclose(found.ravel(), model.predict(odd_rows), rtol=1e-4)
