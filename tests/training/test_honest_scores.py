"""Held-out scores say what new rows will get, and a model gives no training row away."""

import io
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from tightknit import Classifier, DataWarning, Files, Regressor, load
from tightknit.encoding.target_encoding.categories import TargetEncoding

FAST = {"preset": "fast", "random_state": 0, "n_jobs": 1}
XOR = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def small_samples(run, monkeypatch):
    monkeypatch.setattr("tightknit.runtime.budget.SAMPLE_ROWS", 900)


def noisy(random, n_rows):
    X = random.normal(size=(n_rows, 8))
    return X, 1 * (random.random(n_rows) < expit(X[:, 0] - X[:, 1] * X[:, 2]))


def test_copies_of_coin_flips_score_as_coin_flips(random, small_samples):
    X, y = np.tile(random.normal(size=(300, 10)), (6, 1)), np.tile(random.integers(2, size=300), 6)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv("t.csv", index=False)
    for given in ((X, y), (Files("t.csv", max_memory="1GB"), "y")):
        with pytest.warns(DataWarning, match="constant"):
            assert Classifier(**FAST).fit(*given).scores_["accuracy"] < 0.62


def test_copies_give_the_model_of_one_copy(random):
    X, y = noisy(random, 300)
    once, often = (Classifier(**FAST).fit(np.tile(X, (n, 1)), np.tile(y, n)) for n in (1, 5))
    assert_allclose(often.predict_proba(X), once.predict_proba(X), atol=1e-4)


def test_oversampling_is_weighting(random):
    X, y = noisy(random, 300)
    rows = np.r_[np.arange(300), np.repeat(np.flatnonzero(y), 3)]
    oversampled, weighted = (
        Classifier(**FAST).fit(X[rows], y[rows]),
        Classifier(**FAST).fit(X, y, 1 + 3 * y),
    )
    assert_allclose(oversampled.predict_proba(X), weighted.predict_proba(X), atol=1e-4)


def test_xor_is_learned_or_says_why_not():
    X, y = XOR
    assert Classifier(**FAST).fit(np.tile(X, (100, 1)), np.tile(y, 100)).score(X, y) == 1
    with pytest.warns(DataWarning, match="could not be shown.*validation_fraction=0"):
        Classifier(random_state=0).fit(np.c_[X, [0, 0, 0, 1]], y)
    assert Classifier(random_state=0, validation_fraction=0).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("scale", [1, 10**5])
def test_counts_are_repeated_rows(scale):
    cells = pd.MultiIndex.from_product(
        [["1st", "2nd", "3rd"], ["f", "m"], ["no", "yes"]], names=["deck", "sex", "y"]
    )
    table = cells.to_frame(index=False).assign(
        n=scale * np.array([4, 141, 118, 62, 13, 93, 154, 25, 106, 90, 422, 88])
    )
    model = Classifier(**FAST).fit(table.drop(columns="y"), table.y, "n")
    shares = table.n[1::2].to_numpy() / (table.n[::2].to_numpy() + table.n[1::2].to_numpy())
    assert_allclose(model.predict_proba(table[::2])[:, 1], shares, atol=0.04)
    assert model.columns_["n"] == "ignore"


def test_a_weak_signal_is_not_called_none():
    random = np.random.default_rng(3)
    X = random.normal(size=(4000, 3))
    with pytest.warns(DataWarning, match="could not be shown to beat a constant"):
        Classifier(**FAST).fit(X, random.random(4000) < expit(-3 + 0.2 * X[:, 0]))


def visits(random, n_customers=400):
    fixed = pd.DataFrame(random.normal(size=(n_customers, 5))).add_prefix("x")
    fixed = fixed.assign(y=fixed.x0 + random.normal(size=n_customers) > 0, customer=fixed.index)
    return pd.concat([fixed.assign(balance=random.normal(size=n_customers)) for _ in range(6)])


def test_repeated_visits_get_a_warning_and_groups_settle_it(random, small_samples):
    table, later = visits(random), visits(random)
    X = table.drop(columns="y")
    with pytest.warns(DataWarning, match="repeated visits"):
        Classifier(**FAST, epochs=1).fit(X.drop(columns="customer").round(1), table.y)
    table.to_csv("t.csv", index=False)
    for given in ((X, table.y), (Files("t.csv", max_memory="1GB"), "y")):
        with warnings.catch_warnings(action="error"):
            model = Classifier(**FAST).fit(*given, groups="customer")
        assert model.scores_["accuracy"] == pytest.approx(model.score(later, later.y), abs=0.07)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["plain", "fast"])
def test_training_on_everything_is_as_good(random, preset):
    (X, y), later = noisy(random, 2500), noisy(random, 5000)
    usual, every = (
        Classifier(**FAST | {"preset": preset}, validation_fraction=share).fit(X, y)
        for share in (None, 0)
    )
    assert every.evaluate(*later)["log_loss"] < 1.03 * usual.evaluate(*later)["log_loss"]
    assert every.scores_ is None and every.settings_["validation_fraction"] == 0
    assert len(Classifier(**FAST, validation_fraction=0, epochs=7).fit(X, y).history_) == 2 * 7


def test_validation_that_cannot_judge_is_refused(random):
    X, y = noisy(random, 100)
    with pytest.raises(ValueError, match="X_val has only one class"):
        Classifier().fit(X, y, X_val=X[y == 1], y_val=y[y == 1])
    with pytest.raises(ValueError, match="No group can be held out: groups has 1 value"):
        Regressor().fit(X, y, groups=np.zeros(100))


@pytest.mark.slow
def test_scores_on_the_training_rows_say_so(random, tmp_path):
    X, y = noisy(random, 1500)
    Classifier(**FAST).fit(X[:1000], y[:1000]).save(tmp_path / "m")
    model = load(tmp_path / "m")
    with pytest.warns(DataWarning, match="training rows"):
        model.evaluate(X[:50], y[:50])
    with pytest.warns(DataWarning, match="training rows"):
        model.report(tmp_path / "r.html", X[:1000], y[:1000])
    assert "which flatter it" in (tmp_path / "r.html").read_text("utf-8")
    with warnings.catch_warnings(action="error"):
        model.evaluate(X[1000:], y[1000:])


@pytest.mark.parametrize("preset", ["plain", "fast"])
@pytest.mark.parametrize("kinds", [{}, {"mail": "category"}])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.filterwarnings("ignore::tightknit.DataWarning")
def test_a_label_of_one_row_is_never_stored(random, tmp_path, preset, kinds, method):
    jobs = [f"lone job {n}" if n < 100 else f"job {n % 40}" for n in range(600)]
    table = pd.DataFrame(
        {"x": random.normal(size=600), "job": jobs, "mail": [f"lone{n}@a.b" for n in range(600)]}
    )
    model = Regressor(**FAST | {"preset": preset}, kinds=kinds, epochs=2)
    getattr(model, method)(table, table.x + random.normal(size=600))
    model.save(file := io.BytesIO()), model.to_onnx(tmp_path / "m")
    for data in (file.getvalue(), pickle.dumps(model), (tmp_path / "m").read_bytes()):
        assert b"lone" not in data and b"job 7" in data
    if effects := model._fitted.encoder.block(TargetEncoding):
        assert len(effects.values[1]) == 41 and not effects.by_fold


@pytest.mark.parametrize("form", ["weights", "copies", "oversampled", "measurements"])
@pytest.mark.filterwarnings("ignore::tightknit.DataWarning")
def test_flags_and_few_rows_do_not_hide_copies(random, form):
    X, y, weights = random.integers(2, size=(400, 12)), random.integers(2, size=400), None
    if form == "weights":
        weights = random.integers(1, 20, 400)
    elif form == "measurements":
        X, y = np.tile(random.normal(size=(60, 5)), (10, 1)), np.tile(y[:60], 10)
    else:
        rows = np.repeat(np.arange(400), 3 if form == "copies" else 1 + 2 * y)
        X, y, weights = X[rows], y[rows], np.where(y[rows], 1, 1 if form == "copies" else 3) / 2
    assert Classifier(**FAST).fit(X, y, weights).scores_["accuracy"] < 0.68


def test_replicated_measurements_get_the_warning(random):
    X, y = np.tile(random.normal(size=(300, 5)), (3, 1)), np.tile(random.normal(size=300), 3)
    with pytest.warns(DataWarning, match="repeated visits of about 300"):
        Regressor(**FAST).fit(X, y + 0.05 * random.normal(size=900))


@pytest.mark.filterwarnings("ignore::tightknit.DataWarning")
def test_copies_and_weights_give_no_row_away(random):
    docs = [f"lone{n}" if n < 100 else f"job {n % 20}" for n in range(300)]
    table, y = (
        pd.DataFrame({"doc": docs, "c": random.choice(list("abc"), 300)}),
        random.normal(size=300),
    )
    twice = pd.concat([table, table]), np.r_[y, y]
    fits = [
        ((table, y, random.integers(1, 5, 300)), {}),
        (twice, {}),
        (twice, {"X_val": table, "y_val": y}),
    ]
    for given, more in [*fits, (twice, {"groups": np.arange(600) % 30})]:
        assert b"lone" not in pickle.dumps(Regressor(**FAST, epochs=2).fit(*given, **more))


def test_a_label_that_decides_the_class_alone_is_learned():
    codes = np.arange(2400) % 300
    table = pd.DataFrame({"c": [f"v{code}" for code in codes]})
    assert Classifier(**FAST).fit(table, codes % 50).score(table, codes % 50) > 0.99


def test_rows_with_several_outcomes_are_no_copies():
    """Hundreds of applicants with no record have the same features, and either outcome."""
    random = np.random.default_rng(0)
    X = np.r_[random.normal(size=(500, 6)), np.full((200, 6), -9.0)]
    y = np.r_[X[:500, 0] > 0, random.random(200) < 0.3]
    model = Classifier(preset="fast", random_state=0).fit(X, y)
    assert model.scores_["rows"] == 700
    assert model.predict_proba(X[-1:])[0, 1] == pytest.approx(y[500:].mean(), abs=0.08)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tightknit.DataWarning")
@pytest.mark.parametrize(("n_columns", "n_labels", "n_words"), [(3, 20, 1), (1, 400, 4)])
def test_effects_do_not_betray_their_own_fold(n_columns, n_labels, n_words):
    random = np.random.default_rng(0)
    words = np.array(["".join(word) for word in random.choice(list("abcdefghijk"), (200, 5))])
    labels = np.array(list(map(" ".join, random.choice(words, (n_labels, n_words)))))
    X = pd.DataFrame(random.choice(labels, (1500, n_columns))).add_prefix("c")
    model = Regressor(preset="fast", random_state=0).fit(X, random.normal(size=1500))
    assert model.scores_["r2"] < 0.08
