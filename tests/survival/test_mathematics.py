"""The loss, the timeline and the metrics, against closed forms and scikit-survival."""

import numpy as np
import pytest
from lifetimes import QUICK, lifetimes
from numpy.testing import assert_allclose
from sksurv.metrics import concordance_index_censored, integrated_brier_score
from sksurv.nonparametric import kaplan_meier_estimator
from sksurv.util import Surv

from tightknit import SurvivalRegressor
from tightknit.backends.choice import make_backend
from tightknit.backends.reference.network import ArrayNetwork
from tightknit.core.architecture import Architecture
from tightknit.core.data import DataSet
from tightknit.core.losses import Hazard
from tightknit.core.problem import Problem
from tightknit.metrics.accumulator import Predictions
from tightknit.tasks.survival.concordance import concordance_terms
from tightknit.tasks.survival.likelihood import Likelihood
from tightknit.tasks.survival.metrics import SurvivalAccumulator
from tightknit.tasks.survival.timeline import Timeline


def outcomes(n_rows=300, step=None, seed=0):
    y = lifetimes(n_rows, seed)[1].to_numpy(float)
    return y if step is None else np.column_stack([y[:, 0] // step, y[:, 1]])


def test_the_loss_and_its_derivatives():
    loss, u, step = Hazard(), np.linspace(-6, 6, 13)[:, None], 1e-5
    y, chances = np.array([0.3, -1, -0.25]), 1 / (1 + np.exp(-u))
    expected = -np.log(np.hstack([chances, 1 - chances, (1 - chances) ** 0.25]))
    assert_allclose(loss.value(np, u, y, 0.0), expected)
    for function, slope in (loss.value, loss.derivative), (loss.derivative, loss.second_derivative):
        rises = function(np, u + step, y, 0.0) - function(np, u - step, y, 0.0)
        assert_allclose(slope(np, u, y, 0.0), rises / (2 * step), atol=1e-8)


def test_the_engine_the_reference_and_the_calibration_have_one_loss():
    random, y = np.random.default_rng(0), outcomes()
    cells, X = Timeline.fit(y, None).encoded(y), random.normal(size=(len(y), 3))
    architecture, dtype = Architecture((3, cells.shape[1]), (), "identity"), np.dtype(float)
    views = architecture.views(theta := architecture.random_theta(random, dtype))
    scores = X @ views["weights", 0] + views["bias", 0]
    terms, slopes = ArrayNetwork(architecture, Hazard(), dtype).losses(scores, cells)
    total, gradient = Likelihood.of(cells, np.ones(len(y))).loss(scores)
    assert total == pytest.approx(terms.sum()) and np.allclose(gradient, slopes)
    problem = Problem(make_backend(architecture, Hazard(), dtype, 1, "cpu"), DataSet(X, cells))
    value, found = problem.value_and_gradient(theta)
    assert value == pytest.approx(total / len(y))
    assert_allclose(architecture.views(found)["weights", 0], X.T @ slopes / len(y), atol=1e-12)


@pytest.mark.parametrize("step", [None, 40])
def test_the_timeline_is_the_kaplan_meier_curve(step):
    y = outcomes(step=step)
    timeline = Timeline.fit(y, None)
    times = np.unique(timeline.times) if step is None else np.arange(0, y[:, 0].max(), 0.25)
    ours = np.exp(-timeline.shares(times) @ np.logaddexp(0, timeline.log_odds))
    steps, theirs = kaplan_meier_estimator(y[:, 1] == 1, y[:, 0])
    assert_allclose(ours, np.r_[1, theirs][np.searchsorted(steps, times, "right")])
    assert timeline.is_sound() and timeline.end >= y[:, 0].max()


def test_the_risk_weighs_each_interval_by_the_pairs_that_it_decides():
    durations = np.random.default_rng(0).exponential(size=1000)
    timeline = Timeline.fit(np.column_stack([durations, np.ones(1000)]), None)
    firsts = np.minimum.outer(durations, durations).ravel()
    counts = np.bincount(np.searchsorted(timeline.times[timeline.edges], firsts))
    assert_allclose(timeline.risk_weights, counts / counts.sum(), atol=1e-6)


def test_the_timeline_holds_no_rows_duration():
    y = outcomes()
    timeline = Timeline.fit(y, None)
    stored = np.r_[timeline.times, timeline.follow_up]
    assert not np.isclose(stored[:, None], y[:, 0], rtol=1e-7).any()


@pytest.mark.parametrize("n_rows", [1, 2, 5, 30, 1000])
def test_the_follow_up_and_the_end_enclose_the_longest_duration(n_rows):
    for seed in range(20):
        durations = 1 + np.random.default_rng(seed).lognormal(3, 2, n_rows).round(seed % 3)
        timeline = Timeline.fit(np.column_stack([durations, np.ones(n_rows)]), None)
        assert timeline.follow_up <= durations.max() <= timeline.end and timeline.is_sound()
        assert (durations == timeline.follow_up).sum() != 1


@pytest.mark.parametrize("step", [None, 40])
def test_events_are_decoded_from_their_cells(step):
    y = outcomes(step=step)
    timeline = Timeline.fit(y, None)
    found, happened = timeline.decoded(timeline.encoded(y).astype(np.float32)), y[:, 1] == 1
    assert (found[:, 1] == y[:, 1]).all()
    assert (
        np.median(np.abs(found - y)[happened, 0]) < 1e-3 and (found[:, 0] <= y[:, 0]).mean() > 0.98
    )


@pytest.mark.parametrize("step", [None, 40])
def test_the_concordance_with_ties_and_weights(step):
    y, random = outcomes(step=step), np.random.default_rng(1)
    risks, weights = (random.normal(size=len(y)) - y[:, 0] / 50).round(), random.integers(1, 4, 300)
    ours = np.average(concordance_terms(y, risks, weights.astype(float)), weights=weights)
    y, risks = y.repeat(weights, axis=0), risks.repeat(weights)
    assert ours == pytest.approx(concordance_index_censored(y[:, 1] == 1, y[:, 0], risks)[0])


@pytest.mark.parametrize("step", [None, 20])
def test_evaluate_agrees_with_scikit_survival(step):
    (X, _), (X_new, _) = lifetimes(), lifetimes(seed=1)
    y, y_new = outcomes(600, step), outcomes(600, step, seed=1)
    model = SurvivalRegressor(**QUICK).fit(X, y)
    found, theirs = model.evaluate(X_new, y_new), Surv.from_arrays(y_new[:, 1] == 1, y_new[:, 0])
    times = np.linspace(*np.quantile(y_new[y_new[:, 1] == 1, 0], [0.1, 0.8]), 20)
    brier = integrated_brier_score(theirs, theirs, model.predict_survival(X_new, times), times)
    index = concordance_index_censored(theirs["event"], theirs["time"], model.predict(X_new))[0]
    assert found["integrated_brier"] == pytest.approx(brier, rel=1e-9)
    assert found["concordance"] == pytest.approx(index) == model.score(X_new, theirs)

    # The baseline's score is that of the training rows' Kaplan-Meier curve.
    theirs, (steps, curve) = (
        Surv.from_arrays(*y.T[::-1]),
        kaplan_meier_estimator(y[:, 1] == 1, y[:, 0]),
    )
    times = np.linspace(*np.quantile(y[y[:, 1] == 1, 0], [0.1, 0.8]), 20)
    curves = np.tile(curve[np.searchsorted(steps, times, "right") - 1], (len(y), 1))
    baseline = model.baseline_scores_["kaplan_meier"]
    brier = integrated_brier_score(theirs, theirs, curves, times)
    assert baseline["integrated_brier"] == pytest.approx(brier, abs=1e-4)
    assert baseline["concordance"] == pytest.approx(0.5)


def scored(seed, n_rows=300, n_chunks=1):
    X, y = lifetimes(n_rows, seed)
    timeline, risks = Timeline.fit(outcomes(), None), X.age.to_numpy()
    parts = np.exp(risks)[:, None] * timeline.hazards, risks, y.to_numpy(float)
    accumulator = SurvivalAccumulator(timeline)
    for curves, some, truth in zip(*(np.array_split(p, n_chunks) for p in parts), strict=True):
        accumulator.add(Predictions(curves, some), truth)
    return accumulator.results()


def test_the_intervals_cover():
    runs, whole = [scored(seed) for seed in range(1, 101)], scored(0, 30_000)
    for name in "concordance", "integrated_brier":
        covers = [run[f"{name}_low"] <= whole[name] <= run[f"{name}_high"] for run in runs]
        width = np.mean([run[f"{name}_high"] - run[f"{name}_low"] for run in runs])
        assert np.mean(covers) >= 0.9 and width < 6 * np.std([run[name] for run in runs])


def test_chunks_give_the_same_scores_even_when_sampled(monkeypatch):
    assert scored(1, n_chunks=7) == pytest.approx(scored(1))
    monkeypatch.setattr("tightknit.tasks.survival.metrics.MOST_ROWS", 50)
    assert scored(1, n_chunks=7) == pytest.approx(scored(1))
