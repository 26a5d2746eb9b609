"""Rates, totals and the losses of insurance."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from cases import LINEAR, assert_close
from sklearn.linear_model import GammaRegressor, TweedieRegressor
from sklearn.metrics import mean_absolute_error, mean_tweedie_deviance

import tightknit
from tightknit import Regressor

FAST = {"preset": "fast", "random_state": 0}
POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}
pytestmark = pytest.mark.filterwarnings("ignore::tightknit.DataWarning")


def policies(n_rows, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"age": random.uniform(-1, 1, n_rows), "years": random.uniform(0.1, 2, n_rows)}
    )
    X["area"] = "zone " + (area := random.integers(150, size=n_rows)).astype(str)
    rates = np.exp(X.age**2 - X.age + np.sin(area) / 2 - 1).to_numpy()
    counts = random.poisson(rates * X.years)
    targets = {"poisson": counts, "tweedie": random.gamma(2 * counts, 500)}
    return X, targets | {"gamma": random.gamma(3 * X.years, rates / 3)}


@pytest.mark.parametrize("solver", ["lbfgs", "newton"])
@pytest.mark.parametrize(
    ("settings", "rival"),
    [
        ({"loss": "gamma"}, GammaRegressor(alpha=0, tol=1e-9)),
        ({"power": 1.3}, TweedieRegressor(power=1.3, alpha=0, tol=1e-9)),
    ],
)
def test_with_no_hidden_layer_they_are_scikit_learns(settings, rival, solver):
    random = np.random.default_rng(0)
    X, weights = random.uniform(size=(400, 3)), random.uniform(0.5, 2, 400)
    y = random.gamma(2, 50 * np.exp(X @ [1, -1, 0.5]))
    y *= 1 if "loss" in settings else random.random(400) < 0.6
    model = Regressor(**LINEAR | {"solver": solver}, precision="float64", **settings)
    assert_close(model.fit(X, y, weights).predict(X), rival.fit(X, y, weights).predict(X), 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("loss", POWERS)
def test_totals_with_exposure_are_rates_with_weights(loss, tmp_path):
    (X, y), (new, truth) = policies(4000), policies(3000, seed=1)
    y, truth = y[loss], truth[loss]
    model = Regressor(loss=loss, exposure="years", random_state=0).fit(X, y)
    rates = Regressor(loss=loss, random_state=0).fit(X, y / X.years, sample_weight="years")
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.006)
    assert rates.predict(X) @ X.years == pytest.approx(y.sum(), rel=0.006)
    totals, yearly = model.predict(new), model.predict(new.assign(years=1))
    assert_close(totals, yearly * new.years, 1e-12)
    assert model.predict(new.iloc[0].to_dict()) == pytest.approx(totals[0], rel=1e-5)

    scores = model.evaluate(new, truth)
    options = {"sample_weight": new.years, "power": POWERS[loss]}
    deviance = mean_tweedie_deviance(truth / new.years, yearly, **options)
    assert scores["deviance"] == pytest.approx(deviance)
    assert scores["mae"] == pytest.approx(mean_absolute_error(truth, totals))
    theirs = rates.evaluate(new, truth / new.years, "years")["deviance"]
    assert theirs == pytest.approx(deviance, rel=0.01)
    assert rates.scores_["deviance"] == pytest.approx(model.scores_["deviance"], rel=0.02)
    assert model.scores_["deviance"] < 0.95 * model.baseline_scores_["constant"]["deviance"]

    model.to_onnx(tmp_path / "m.onnx")
    inputs = {c: new[[c]].to_numpy(object if c == "area" else float) for c in new}
    assert_close(
        onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, inputs)[0], totals, 1e-4
    )


@pytest.mark.parametrize("seed", range(3))
def test_weights_that_give_a_few_rows_enormous_losses_are_never_kept(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(5000, 20))
    rates = np.exp(X[:, 0] - 1.5)
    y = random.gamma(2 * random.poisson(rates), 0.5)
    settings = {"learning_rate": 0.01, "weight_decay": 0.0, "epochs": 45, "hidden": (64, 64)}
    model = Regressor(loss="tweedie", **settings, **FAST).fit(X[:3000], y[:3000])
    best = mean_tweedie_deviance(y[3000:], rates[3000:], power=1.5)
    assert model.evaluate(X[3000:], y[3000:])["deviance"] < 1.12 * best


def test_the_exposure_stays_no_input_as_training_goes_on():
    X, y = policies(600)
    model = Regressor(loss="poisson", exposure="years", **FAST).partial_fit(X, y["poisson"])
    model.partial_fit(X, y["poisson"]).set_params(warm_start=True).fit(X, y["poisson"])
    assert_close(model.predict(X.assign(years=X.years * 3)), 3 * model.predict(X), 1e-12)


def test_claims_weigh_a_severity_and_rows_with_none_are_absent():
    X, y = policies(800)
    X = X.assign(years=y["poisson"])
    model = Regressor(loss="gamma", exposure="years", **FAST).fit(X, y["tweedie"])
    assert not model.predict(X)[X.years == 0].any()
    assert model.evaluate(X, y["tweedie"])["rows"] == np.count_nonzero(X.years)
    assert np.isnan(model.held_out_predictions_).tolist() == (X.years == 0).tolist()


@pytest.mark.parametrize(
    ("settings", "cell", "message"),
    [
        ({"exposure": "yeers"}, 1, "names no feature. Did you mean 'years'"),
        ({"exposure": "area"}, 1, "needs numbers, but that column's kind is category"),
        ({"exposure": "years"}, -1, "column 'years' has -1.0 in row 7"),
        ({"exposure": "years"}, np.nan, "column 'years' has NaN in row 7"),
        ({"exposure": "years"}, 0, "y has 7.0 in row 7, but its exposure"),
        ({"exposure": "years", "monotone": {"years": 1}}, 1, "is the exposure"),
        (
            {"exposure": "years", "loss": "gamma"},
            1,
            "row 0, but loss='gamma' needs targets above 0",
        ),
        ({"power": 2}, 1, "power must lie between 1 and 2"),
        ({"power": 1.5, "loss": "poisson"}, 1, "power belongs to loss='tweedie'"),
    ],
)
def test_mistakes_are_named(settings, cell, message):
    X = policies(600)[0]
    X.loc[7, "years"] = cell
    with pytest.raises(ValueError, match=message):
        Regressor(**settings).fit(X, np.arange(600.0))


@pytest.mark.slow
def test_the_flags(run):
    X, y = policies(500)
    X.assign(claims=y["poisson"]).to_csv("t.csv", index=False)
    flags = "--exposure", "years", "--power", 1.2, "--preset", "fast", "--report", "r.html"
    run("train", "t.csv", "--target", "claims", *flags, "--validation", "t.csv")
    scores = json.loads(run("evaluate", "model.safetensors", "t.csv", "--json").out)
    assert scores == pytest.approx(tightknit.load("model.safetensors").evaluate(X, y["poisson"]))
    X.assign(years=X.years.where(X.index != 3, -2)).to_csv("new.csv", index=False)
    said = run("predict", "model.safetensors", "new.csv", status=2).err
    assert "new.csv, line 5: The column 'years' has -2" in said


def test_quantiles_cover_at_short_and_long_exposures():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.normal(size=20_000), "days": 10 ** random.uniform(-1, 1, 20_000)})
    y = random.gamma(10 * np.exp(0.4 * X.x) * X.days, 2)
    model = Regressor(**FAST, quantiles=(0.05, 0.95), exposure="days", n_jobs=1)
    low, high = model.fit(X[:4000], y[:4000]).predict(X[4000:]).T
    is_inside = pd.Series((low <= y[4000:]) & (y[4000:] <= high), X.index[4000:])
    assert is_inside.groupby(pd.qcut(X.days, 5), observed=True).mean().between(0.86, 0.94).all()
    later = X[:200].assign(days=X.days * 1.001)
    slopes = (model.predict(later) - model.predict(X[:200])) / X.days.to_numpy()[:200, None] / 0.001
    assert np.median(np.abs(model.jacobian(X[:200])[:, 1, 1] / slopes[:, 1] - 1)) < 0.01
