"""Anomaly scores, their thresholds and their reasons."""

import numpy as np
import pandas as pd
import pytest
from orders import autoencoder, fitted, orders, with_gaps
from scipy.spatial.distance import mahalanobis
from sklearn.covariance import MinCovDet
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

from tightknit.tasks.autoencoding.whitening import fit_whitening

pytestmark = pytest.mark.filterwarnings("ignore::tightknit.DataWarning")


def ring(n_rows, seed):
    random = np.random.default_rng(seed)
    angles = random.uniform(0, 2 * np.pi, n_rows)
    return np.column_stack([np.cos(angles), np.sin(angles)]) + random.normal(0, 0.03, (n_rows, 2))


def test_rows_that_are_odd_only_in_combination_are_found():
    model = autoencoder(contamination=0).fit(ring(1500, 0))
    rows, is_usual = np.vstack([ring(300, 1), 0.6 * ring(300, 2)]), np.arange(600) < 300
    forest = IsolationForest(random_state=0).fit(ring(1500, 0))
    ours, theirs = (roc_auc_score(is_usual, m.score_samples(rows)) for m in (model, forest))
    assert ours > 0.99 > theirs


def test_a_cluster_of_anomalies_in_the_training_rows_is_not_learned_as_usual():
    random = np.random.default_rng(0)
    X = random.normal(size=(1000, 2)) @ random.normal(size=(2, 8)) + random.normal(
        0, 0.2, (1000, 8)
    )
    X[:60] = random.normal(size=8) + random.normal(0, 0.2, (60, 8))
    flags = autoencoder(contamination=0.06).fit_predict(X)
    assert (flags < 0).sum() == 60 and (flags[:60] < 0).mean() > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("contamination", "share"), [("auto", 0.05), (0, 0.01)])
def test_the_threshold_holds_on_new_rows_where_the_training_rows_are_overfitted(
    contamination, share
):
    random = np.random.default_rng(0)
    new = random.normal(size=(2000, 40))
    models = (autoencoder(contamination=contamination, random_state=seed) for seed in range(4))
    shares = [np.mean(m.fit(random.normal(size=(600, 40))).predict(new) < 0) for m in models]
    assert 0.3 * share < np.mean(shares) < 2 * share


@pytest.mark.parametrize(
    ("column", "spoil"),
    [("total", lambda t: t.total * 30 + 900), ("shelf", lambda t: "garden")],
    ids=["a number", "an unseen label"],
)
def test_a_wrong_cell_is_flagged_and_is_the_first_reason(column, spoil):
    clean = orders(200, seed=1)
    table = clean.assign(**{column: spoil})
    cells = fitted().explain(table)
    firsts = [cells.reasons(row)[0] for row in range(200)]
    assert (fitted().predict(table) < 0).mean() > 0.95
    assert np.mean([reason["column"] == column for reason in firsts]) > 0.95
    assert cells.data[:, cells.feature_names.index(column)].tolist() == table[column].tolist()
    expected = cells.expected[:, cells.feature_names.index(column)]
    filled = fitted().impute(table.assign(**{column: None}))[column]
    pd.testing.assert_series_equal(
        pd.Series(expected.tolist()), filled, check_names=False, check_dtype=False
    )


def test_a_common_label_in_the_wrong_row_is_a_reason():
    table = orders(200, seed=1)
    table["shelf"] = (right := table.shelf).map({"home": "office", "office": "home"})
    cells = fitted().explain(table)
    assert np.mean(cells.values.argmax(axis=1) == 1) > 0.9
    assert cells.expected[:, 1].tolist() == right.tolist()


def test_a_cell_that_holds_what_was_expected_is_no_reason():
    cells = fitted().explain(with_gaps(orders(300, seed=1), 0.4))
    reasons = [reason for row in range(300) for reason in cells.reasons(row)]
    assert reasons and all(reason["value"] != reason["expected"] for reason in reasons)


def test_every_odd_row_has_a_reason():
    table = orders(1000, seed=1)
    cells = fitted().explain(table.iloc[np.argsort(fitted().score_samples(table))[:100]])
    assert cells.values.any(axis=1).all()


def test_a_farther_value_is_always_odder():
    table = orders(1).iloc[[0] * 6].assign(price=[200, 1e3, 1e4, 1e5, 1e6, 1e7])
    assert (np.diff(fitted().score_samples(table)) < 0).all()
    assert np.isfinite(fitted().score_samples(table.assign(price=-1.7e308))).all()


def test_later_dates_and_a_few_gaps_do_not_make_rows_odd():
    table, later = orders(500, seed=1), pd.Timedelta(weeks=200)
    moved = table.assign(ordered=table.ordered + later, shipped=table.shipped + later)
    assert np.array_equal(fitted().score_samples(moved), fitted().score_samples(table))
    assert (fitted().predict(with_gaps(table, 0.02)) < 0).mean() < 0.1


def test_a_score_depends_on_neither_the_other_rows_nor_the_units():
    table = with_gaps(orders(50, seed=1))
    alone = [fitted().score_samples(table[i : i + 1])[0] for i in range(50)]
    assert fitted().score_samples(table) == pytest.approx(alone, abs=1e-4)
    X = ring(300, 0)
    plain, scaled = (autoencoder().fit(x).score_samples(x) for x in (X, X * [2.0**-400, 2.0**400]))
    assert np.corrcoef(plain, scaled)[0, 1] > 0.99


def test_among_ordinary_rows_a_minority_is_less_odd_than_an_anomaly():
    random = np.random.default_rng(0)
    claims = random.exponential(500, 2000) * (random.random(2000) < 0.15)
    model = autoencoder(contamination=0).fit(X := np.column_stack([ring(2000, 0), claims]))
    off_the_ring = np.column_stack([0.5 * ring(200, 1), np.zeros(200)])
    usual, odd = model.score_samples(X[claims > 0]), model.score_samples(off_the_ring)
    assert np.median(odd) < np.median(usual)


def test_text_is_judged_by_its_words_and_length():
    random, table = np.random.default_rng(0), orders(600)[["item", "price"]]
    words = ["fine", "quick", "late", "broken", "lovely", "cheap", "sturdy", "small"]
    table["note"] = [
        f"The {item} was {' and '.join(random.choice(words, 4))}" for item in table["item"]
    ]
    model = autoencoder(kinds={"note": "text"}).fit(table)
    odd = table[:20].assign(note="win a prize " * 60)
    assert (model.predict(odd) < 0).all() and (model.explain(odd).values.argmax(axis=1) == 2).all()


def test_the_whitening_agrees_with_scikit_learns_robust_covariance():
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 3)) @ random.normal(size=(3, 3))
    X[:200] += 25
    whitening, is_kept = fit_whitening(X, np.full(3, 1e-9), 0.25, 0.5)
    theirs = MinCovDet(support_fraction=0.75, random_state=0).fit(X)
    inverse = np.linalg.inv(theirs.raw_covariance_)
    distances = [mahalanobis(row, theirs.raw_location_, inverse) for row in X]
    assert not is_kept[:200].any() and (is_kept == theirs.raw_support_).mean() > 0.97
    assert np.linalg.norm(whitening(X), axis=1) == pytest.approx(distances, rel=0.1, abs=0.1)


def test_components_are_uncorrelated_and_keep_the_clusters():
    table = orders(2000)
    points = fitted().transform(table)
    assert points.shape == (2000, 3) and len(fitted().get_feature_names_out()) == 3
    assert np.corrcoef(points.T) == pytest.approx(np.eye(3), abs=0.15)
    assert (np.diff(points.var(axis=0)) < 0).all()
    neighbours = KNeighborsClassifier().fit(points[:1000], table["item"][:1000])
    assert neighbours.score(points[1000:], table["item"][1000:]) > 0.9
