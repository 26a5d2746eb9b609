"""Entities and copies are held out whole by default, and no ordinary column is taken for one."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit

from tightknit import Classifier, DataWarning, Files, Regressor, load

FAST = {"preset": "fast", "random_state": 0, "n_jobs": 1}
BRIEF = FAST | {"epochs": 1, "n_members": 2}
TOGETHER = "held out together.*known_entities=True"
WORDS = [a + b + c for a in "bdfgklmn" for b in ("a", "ee", "o", "ui") for c in ("rt", "sp", "x")]

pytestmark = pytest.mark.filterwarnings("ignore:.*(constant|left out|away):tightknit.DataWarning")


@pytest.fixture
def random():
    return np.random.default_rng(0)


def patients(random, name="patient_id", as_text=False, n_patients=400, n_visits=6):
    """Return visits with readings that vary, a target of noise per patient, and the patients."""
    who = random.permutation(np.repeat(np.arange(n_patients), n_visits))
    codes = random.choice(10**7, n_patients, replace=False)[who]
    X = pd.DataFrame(random.normal(size=(len(who), 3))).add_prefix("reading")
    X[name] = [f"P{code}" for code in codes] if as_text else codes
    return X, random.normal(size=n_patients)[who], who


def reviews(random, share_twice=1.0, n_texts=1000):
    texts = np.array([" ".join(random.choice(WORDS, 12)) for _ in range(n_texts)])
    which = random.permutation(np.r_[np.arange(n_texts), np.arange(int(share_twice * n_texts))])
    X = pd.DataFrame({"review": texts[which], "votes": random.integers(100, size=len(which))})
    return X, random.normal(size=n_texts)[which], which


def are_whole(fit, entities):
    """Return whether no member holds out only some of an entity's rows."""
    places = fit.plan.rows.places  # A file's first row is on its second line.
    codes = np.unique(entities[places.numbers - 2 * bool(places.source)], return_inverse=True)[1]
    shares = [np.bincount(codes, fold) / np.bincount(codes) for fold in fit.encoded.folds]
    return bool(fit.encoded.folds.any() and np.isin(shares, (0, 1)).all())


TABLES = {
    "text id": lambda random: patients(random, as_text=True),
    "integer id": patients,
    "integer of any name": lambda random: patients(random, "q"),
    "each review twice": reviews,
    "some reviews twice": lambda random: reviews(random, 0.3),
}


@pytest.mark.slow
@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("source", ["memory", "file", "stream"])
@pytest.mark.parametrize("estimator", [Classifier, Regressor])
def test_noise_for_each_entity_scores_as_noise(
    random, run, fits, monkeypatch, table, source, estimator
):
    monkeypatch.setattr("tightknit.runtime.budget.SAMPLE_ROWS", 900)
    X, y, entities = TABLES[table](random)
    y = y > 0 if estimator is Classifier else y
    X.assign(y=y).to_csv("t.csv", index=False)
    files = Files("t.csv", max_memory="1GB" if source == "stream" else None)
    with pytest.warns(DataWarning, match=TOGETHER):
        model = estimator(**FAST).fit(*((X, y) if source == "memory" else (files, "y")))
    assert are_whole(fits[0], entities)
    assert model.scores_["auc"] < 0.62 if estimator is Classifier else model.scores_["r2"] < 0.03
    assert model.columns_[X.columns[-1]] == ("number" if "review" in table else "ignore")
    assert len(model.predict(X)) == len(X)


def with_flips(random):
    X, y, who = patients(random, "device", as_text=True)
    return X, (y > 0) ^ (random.random(len(y)) < 0.05), who


def with_gaps(random):
    X, y, who = patients(random, "device", as_text=True)
    X.loc[who < 80, "device"] = np.where(who[who < 80] < 40, None, "unknown")
    return X, y > 0, np.where(who < 80, -np.arange(1, len(y) + 1), who)


def mostly_single(random):
    """The column is left out as identifiers, since most of its values have one row."""
    X, y, who = patients(random, "ref", as_text=True, n_patients=1500, n_visits=3)
    kept = (who < 200) | ~X.ref.duplicated()
    return X[kept], y[kept] > 0, who[kept]


def in_families(random):
    X, _, who = patients(random, as_text=True, n_visits=3)
    return X.assign(home=who // 2 * 7), random.random(200)[who // 2] < 0.5, who // 2


def with_copied_notes(random):
    X, y, who = patients(random, n_visits=3)
    notes = reviews(random, 0, len(y))[0].review.to_numpy(copy=True)
    firsts = np.unique(who, return_index=True)[1]
    notes[firsts[:200:2]], linked = notes[firsts[1:200:2]], np.where(who < 200, who // 2, who)
    return X.assign(note=notes), random.random(400)[linked] < 0.5, linked


def recased(random):
    X, y, which = reviews(random)
    return X.assign(review=X.review.where(X.review.duplicated(), X.review.str.upper())), y, which


def unnamed(random):
    """No column names the patients, but their fixed measurements tell them apart."""
    X, y, who = patients(random)
    fixed = pd.DataFrame(random.normal(size=(400, 5))[who]).add_prefix("fixed")
    return fixed.assign(reading=X.reading0), y > 0, who


def remeasured(random):
    X, y, who = patients(random)
    return X, y + 0.1 * random.normal(size=len(y)), who


@pytest.mark.slow
@pytest.mark.parametrize(
    "table",
    [
        *(with_flips, with_gaps, mostly_single, in_families, with_copied_notes),
        *(recased, unnamed, remeasured),
        lambda random: patients(random, "q", n_patients=100, n_visits=24),
        lambda random: patients(random, "subject", n_patients=30, n_visits=80),
    ],
)
def test_other_forms_of_entity_stay_within_one_fold(random, fits, table):
    X, y, entities = table(random)
    with pytest.warns(DataWarning, match=TOGETHER):
        (Classifier if y.dtype == bool else Regressor)(**BRIEF).fit(X, y)
    assert are_whole(fits[0], entities)


def test_an_identifier_that_was_left_out_groups_the_rows_of_a_file(random, fits, run):
    X, y, who = mostly_single(random)
    X.assign(y=y).to_csv("t.csv", index=False)
    said = run("train", "t.csv", "--target", "y", "--epochs", 1, "--preset", "fast").err
    assert "held out together" in said and "--known-entities." in said and are_whole(fits[0], who)


def test_an_arrays_entity_is_no_feature(random, fits, tmp_path):
    X, y, who = patients(random)
    X = X.to_numpy()[:, ::-1]
    with pytest.warns(DataWarning, match="share column 0"):
        Regressor(**BRIEF, monotone={1: 1}).fit(X, y).save(tmp_path / "m")
    model = load(tmp_path / "m")
    assert are_whole(fits[0], who) and model.n_features_in_ == 4
    assert_array_equal(model.predict(X), model.predict(X * [0, 1, 1, 1]))
    rises = model.predict(X + np.array([0, 1, 0, 0])) - model.predict(X)
    assert rises.min() > -1e-8  # Directions hold up to the rounding of float32.


def test_a_fixed_amount_that_the_target_follows_stays_a_feature(random, fits):
    X, y, who = patients(random, "income")
    with pytest.warns(DataWarning, match=TOGETHER):
        model = Regressor(**BRIEF).fit(X, y + X.income / 5e6)
    assert are_whole(fits[0], who) and model.columns_["income"] == "number"


def test_intervals_count_entities_as_they_do_groups(random):
    X, y, who = patients(random, n_patients=200, n_visits=20)
    X.reading0 += y
    with pytest.warns(DataWarning, match=TOGETHER):
        found = Classifier(**FAST).fit(X, y > 0).scores_
    given = Classifier(**FAST).fit(X.drop(columns="patient_id"), y > 0, groups=who).scores_
    widths = [scores["auc_high"] - scores["auc_low"] for scores in (found, given)]
    assert widths[0] == pytest.approx(widths[1], rel=0.4)


def test_copies_may_differ_in_punctuation(random, fits):
    X, y, which = reviews(random)
    X.review += np.where(X.review.duplicated(), "!", "")
    with pytest.warns(DataWarning, match=TOGETHER):
        Regressor(**BRIEF).fit(X, y)
    assert are_whole(fits[0], which)


def test_a_warm_start_says_that_it_cannot_forget_known_entities(random):
    X, y, _ = patients(random, as_text=True)
    model = Regressor(**BRIEF, known_entities=True).fit(X, y)
    with pytest.warns(DataWarning) as said:
        model.set_params(warm_start=True, known_entities=False).fit(X, y)
    assert any("must keep 'patient_id'" in str(each.message) for each in said)


def test_known_entities_are_learned(random):
    X, y, _ = patients(random, as_text=True)
    with warnings.catch_warnings(action="error"):
        assert Classifier(**FAST, known_entities=True).fit(X, y > 0).scores_["auc"] > 0.95


def test_a_warm_start_holds_entities_out_too(random, fits):
    X, y, who = patients(random)
    with pytest.warns(DataWarning, match=TOGETHER):
        model = Regressor(**BRIEF, warm_start=True).fit(X, y)
    with pytest.warns(DataWarning, match=TOGETHER):
        model.fit(X, y)
    assert all(are_whole(fit, who) for fit in fits)


def stores(random, n_stores=400, n_weeks=6, as_text=True):
    store = random.integers(n_stores, size=n_stores * n_weeks)
    X = pd.DataFrame({"store_id": store, "x": random.normal(size=len(store))})
    X["store_id"] = X.store_id.map("S{}".format) if as_text else store
    return X, random.normal(size=n_stores)[store]


def sales(random, **shape):
    X, levels = stores(random, **shape)
    return X, 100 + 24 * levels + 2 * random.normal(size=len(X))


def sold_out(random):
    X, levels = stores(random)
    return X, random.random(len(X)) < expit(2 * levels)


def deciding_category(random):
    X, levels = stores(random, n_stores=40, n_weeks=60)
    return X, levels > 0


def deciding_category_with_a_tail(random):
    city = random.zipf(1.3, 4000) % 900
    X = pd.DataFrame({"city": [f"c{code}" for code in city], "x": random.normal(size=4000)})
    return X, random.random(900)[city] < 0.5


def deciding_amount(random, function):
    X = pd.DataFrame({"n": random.integers(400, size=2400), "x": random.normal(size=2400)})
    return X, function(X.n.to_numpy())


def grid(random):
    X = pd.DataFrame(random.integers(12, size=(2000, 3))).add_prefix("x")
    return X, random.normal(size=(12, 12))[X.x0, X.x1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "table",
    [
        *(sales, sold_out, deciding_category, deciding_category_with_a_tail, grid),
        lambda random: sales(random, n_weeks=25, as_text=False),
        lambda random: deciding_amount(random, lambda n: n > 150),
        lambda random: deciding_amount(random, lambda n: np.sin(n / 10)),
    ],
)
def test_a_column_that_predicts_well_is_no_entity(random, fits, table):
    X, y = table(random)
    model = (Classifier if y.dtype == bool else Regressor)(**BRIEF).fit(X, y)
    assert fits[0].plan.rows.groups is None and "ignore" not in model.columns_.values()


def test_visits_whose_targets_vary_get_a_hint(random, fits):
    X, _, who = unnamed(random)
    with pytest.warns(DataWarning, match="repeated visits.*groups"):
        Regressor(**BRIEF).fit(X, random.normal(size=400)[who] + 0.5 * random.normal(size=len(X)))
    assert fits[0].plan.rows.groups is None


@pytest.mark.parametrize("source", ["memory", "file"])
def test_groups_in_time_say_that_the_series_is_no_feature(random, run, source):
    X, y = sales(random, n_stores=20, n_weeks=30)
    X["week"] = np.arange(len(X)) // 20
    X.assign(y=y).to_csv("t.csv", index=False)
    given, model = (X, y) if source == "memory" else (Files("t.csv"), "y"), Regressor(**BRIEF)
    with pytest.warns(DataWarning) as said:
        model.set_params(time_column="week").fit(*given, groups="store_id")
    assert "'store_id' is no longer a feature" in str(said[0].message)
    assert "time_column without groups" in str(said[0].message)
    assert model.set_params(epochs=None).fit(*given).scores_["rmse"] < 4
