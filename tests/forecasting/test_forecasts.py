"""Forecasts of series whose futures are known, with their scores, bands, files and commands."""

import io
import json
import pickle
import time
from pathlib import Path
from unittest import mock

import matplotlib
import numpy as np
import pandas as pd
import pytest
from series import forecaster, relative_error, sales, split
from sklearn.base import clone

from tightknit import DataWarning, Forecaster, load
from tightknit.tasks.forecasting.members import Windows

matplotlib.use("Agg")


def one_series(values, freq="MS"):
    times = pd.date_range("2010", periods=len(values), freq=freq)
    return pd.DataFrame({"shop": "a", "day": times, "units": np.asarray(values, float)})


def test_ragged_series_and_new_ones_are_forecast_by_one_model():
    table, random = sales(20, 140), np.random.default_rng(0)
    age, number = table.groupby("shop").cumcount(), table.shop.str[-3:].astype(int)
    history, truth = split(table[(age >= 4 * number) & (age < 140 - 9 * (number % 4 == 0))], 7)
    is_last = history.groupby("shop").cumcount(ascending=False) == 0
    history = history[is_last | (random.random(len(history)) > 0.1)]
    model = forecaster().fit(history, "units")
    assert relative_error(model.predict(history), truth) < 0.055  # The noise alone gives 0.04.
    later, truth = split(sales(20, 200, seed=1).replace({"shop": {"shop 000": "new"}}), 7)
    assert relative_error(model.predict(later), truth) < 0.055


@pytest.mark.parametrize(
    ("values", "tolerance"),
    [
        (100 + 3 * np.arange(48), 0.02),
        (500 - 20 * np.arange(48), 0.1),
        (np.tile([3, 9, 4, 1, 8, 8, 2, 7, 5, 1, 6, 30], 4), 0.01),
        (np.full(48, 7.3), 0),
        (np.zeros(48), 0),
    ],
    ids=["rising", "falling", "periodic", "constant", "zero"],
)
@pytest.mark.filterwarnings("ignore::tightknit.DataWarning")
def test_exact_patterns_are_continued(values, tolerance):
    history, truth = split(one_series(values), 12)
    forecast = forecaster(12).fit(history, "units").predict(history).units
    assert np.abs(forecast - truth.units).max() <= tolerance * np.abs(values).max()


@pytest.mark.slow
def test_one_short_series_is_no_worse_than_seasonal_naive():
    ours, naive = [], []
    for seed in range(12):
        table = sales(1, 36 + seed, "MS", seed=seed, season=12, noise=0.02 + 0.02 * (seed % 4))
        history, truth = split(table, 12)
        ours.append(relative_error(forecaster(12).fit(history, "units").predict(history), truth))
        naive.append(np.mean(np.abs(history.units[-12:].to_numpy() / truth.units - 1)))
    assert np.mean(ours) <= np.mean(naive)


@pytest.mark.parametrize(("factor", "offset"), [(2.0**200, 0), (1e-30, 0), (1, 1e9)])
def test_the_units_do_not_matter(factor, offset):
    history, truth = split(sales(), 7)
    history = history.assign(units=history.units * factor + offset)
    forecast = (model := forecaster().fit(history, "units")).predict(history)
    assert relative_error(forecast.assign(units=(forecast.units - offset) / factor), truth) < 0.055
    assert np.isfinite(model.scores_["rmse"])


def test_known_past_and_constant_columns_are_each_used():
    table, random = sales(30, 200, noise=0.02), np.random.default_rng(0)
    table["offer"] = random.choice(["none", "half price"], len(table), p=[0.8, 0.2])
    table["orders"] = random.normal(size=len(table))
    table["region"] = np.where(table.shop < "shop 015", "north", "south")
    table["units"] *= 1 + (table.offer != "none") * np.where(table.region == "north", 0.6, 0.2)
    table["units"] *= 1 + 0.15 * table.groupby("shop").orders.shift(3).fillna(0)
    history, truth = split(table, 3)
    model = forecaster(3, known=["offer"], preset="default").fit(history, "units")
    assert relative_error(model.predict(history, truth[["day", "offer", "shop"]]), truth) < 0.06
    roles = {name: text.split(", ")[-1] for name, text in model.describe()["columns"].items()}
    assert [roles[name] for name in ("offer", "orders", "region")] == [
        "known in advance",
        "known for the past",
        "constant for a series",
    ]


def test_a_known_column_that_began_after_the_cutoff_is_learned():
    table, random = sales(1, 407, noise=0.02), np.random.default_rng(0)
    table["offer"] = (table.index > 320) & (random.random(407) < 0.4)
    history, future = split(table.assign(units=table.units * (1 + 0.6 * table.offer)), 7)
    model = forecaster(known="offer", preset="default").fit(history, "units")
    on, off = (model.predict(history, future.assign(offer=flag)).units for flag in (True, False))
    assert (on / off).mean() > 1.1


@pytest.mark.slow
@pytest.mark.parametrize(("freq", "season"), [("MS", 12), ("W", 52), ("D", 7)])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_launches_steps_and_spikes_give_no_wild_forecast(freq, season):
    random, tables = np.random.default_rng(0), []
    for number in range(200):
        steps = np.arange(random.integers(season + 2, 4 * season))
        since, noise = steps - random.integers(3, len(steps)), random.lognormal(0, 0.1, len(steps))
        shapes = 1 / (1 + np.exp(-since)), 1e-3 + (since >= 0), 1e-3 + (since == 0), since >= 0
        tables.append(one_series(shapes[number % 4] * noise, freq).assign(shop=number))
    forecast = forecaster().fit(table := pd.concat(tables), "units").predict(table)
    ratios = forecast.groupby("shop").units.max() / table.groupby("shop").units.max()
    assert ratios.notna().all() and ratios.max() < 6 and ratios.quantile(0.9) < 2


def test_a_closure_does_not_collapse_the_bands():
    table = sales(1, 120)
    model = forecaster().fit(table.assign(units=table.units * (table.index < 80)), "units")
    assert model.evaluate(sales(30, 120, seed=1))["coverage_95"] > 0.85


@pytest.mark.slow
def test_means_of_intermittent_demand_add_up():
    table, random = sales(150, 150), np.random.default_rng(0)
    rates = np.repeat(random.uniform(0.03, 0.3, 150), 150)
    table["units"] = (random.random(len(table)) < rates) * (1 + random.poisson(3, len(table)))
    forecast = forecaster(loss="squared").fit(table, "units").predict(table)
    assert forecast.units.min() >= 0
    assert forecast.units.mean() == pytest.approx(4 * rates.mean(), rel=0.08)
    with pytest.warns(DataWarning, match="give loss='squared'"):
        assert forecaster().fit(table, "units").predict(table).units.median() < 0.1
    with pytest.warns(DataWarning, match="of those times have no row"):
        forecaster().fit(table[table.units > 0], "units")


def test_bands_cover_widen_and_never_cross_and_the_backtest_is_honest():
    table, levels = sales(300, 100), (0.025, 0.1, 0.5, 0.9, 0.975)
    table["units"] = np.random.default_rng(0).normal(size=(300, 100)).cumsum(axis=1).ravel()
    history, truth = split(table, 10)
    model = forecaster(10, quantiles=levels).fit(history, "units")
    bands = model.predict(history).iloc[:, 3:].to_numpy()
    assert (truth.units.to_numpy()[:, None] < bands).mean(axis=0) == pytest.approx(levels, abs=0.04)
    assert (np.diff(bands) >= 0).all()
    widths = np.ptp(bands, axis=1).reshape(300, 10)
    assert (np.diff(widths) > 0).all() and 2.3 < widths[:, 9].mean() / widths[:, 0].mean() < 3.6
    # The best forecast of a random walk has these errors.
    least = np.sqrt(2 / np.pi * np.arange(1, 11))
    assert model.scores_["mae_by_step"] == pytest.approx(1.03 * least, rel=0.12)
    assert model.scores_["mase"] < model.baseline_scores_["seasonal_naive"]["mase"]


def test_scores_are_those_of_their_definitions():
    history, truth = split(table := sales(), 7)
    model = forecaster().fit(history, "units")
    errors = np.abs(model.predict(history).units - truth.units).to_numpy().reshape(12, 7)
    past = history.units.to_numpy().reshape(12, -1)
    scales = np.abs(past[:, 7:] - past[:, :-7]).mean(axis=1, keepdims=True)
    found = model.evaluate(history, truth)
    assert found == model.evaluate(table) and found["rows"] == 84
    assert found["mase_by_step"] == pytest.approx((errors / scales).mean(axis=0))
    expected = (errors / scales).mean(), errors.mean(), np.sqrt(np.mean(errors**2))
    assert [found[name] for name in ("mase", "mae", "rmse")] == pytest.approx(expected)
    naive = np.abs(past[:, -7:].ravel() - truth.units).mean()
    assert found["seasonal_naive"]["mae"] == pytest.approx(naive)


def test_a_model_is_stored_whole_and_holds_no_value(tmp_path):
    table = sales().assign(price=np.arange(1440) % 4)
    history, future = split(table, 7)
    model = forecaster(known="price", quantiles=0.9).fit(history, "units")
    model.save(file := io.BytesIO())
    expected = model.predict(history, future)
    others = load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(model))
    for other in *others, clone(model).set_params(n_jobs=1).fit(history[::-1], "units"):
        assert isinstance(other, Forecaster) and other.predict(history, future).equals(expected)
        assert other.scores_ == model.scores_
    assert not any(value.tobytes() in file.getvalue() for value in history.units.to_numpy())
    assert model.check(history)["price"]["drift"] < 0.01 and "Forecaster" in model._repr_html_()
    for export in model.to_onnx, model.to_c:
        with pytest.raises(ValueError, match="whole history of each series"):
            export(tmp_path / "model")


@pytest.mark.parametrize("n_epochs", [5, 22])
def test_a_checkpoint_resumes_to_the_same_bits(n_epochs, tmp_path):
    table, walk, calls = sales(), Windows.walk, []
    expected = forecaster(n_jobs=1).fit(table, "units").predict(table)

    def interrupted(self, generator):
        calls.append(None)
        if len(calls) == n_epochs + 1:
            raise KeyboardInterrupt
        return walk(self, generator)

    model = forecaster(n_jobs=1, checkpoint=tmp_path / "run")
    with mock.patch.object(Windows, "walk", interrupted):
        with pytest.raises(KeyboardInterrupt):
            model.fit(table, "units")
        assert model.fit(table, "units").predict(table).equals(expected)
    assert len(calls) == len(model.history_) + 1
    with pytest.raises(ValueError, match="from a run that differs"):
        model.fit(table.assign(units=table.units + 1), "units")


def test_a_time_limit_still_gives_a_model_with_scores():
    (history, truth), walk = split(sales(), 7), Windows.walk
    with mock.patch.object(Windows, "walk", lambda *given: time.sleep(0.05) or walk(*given)):
        model = forecaster(preset="best", time_limit=0.3, verbose=1).fit(history, "units")
    assert model.stop_reason_ == "time_limit" and model.settings_["n_members"] < 12
    assert model.scores_["mase"] < 1 and relative_error(model.predict(history), truth) < 0.06


@pytest.mark.slow
def test_pictures_keep_users_text_as_text(tmp_path):
    table = sales(6).replace({"shop": {"shop 002": "<script>$\\bad$"}})
    table.loc[(table.shop < "shop") & (table.day > "2023-04-26"), "units"] *= 9
    model = forecaster().fit(table, "units")
    model.report(tmp_path / "page.html", table)
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "<script>" not in page and page.count("<img") == 9
    assert page.partition("The worst series")[2].partition("<h3>")[2].startswith("&lt;script&gt;")
    axes = model.plot(table, series="<script>$\\bad$")
    axes.figure.savefig(io.BytesIO())
    assert axes.lines[1].get_ydata().tolist() == model.predict(table).units[:7].tolist()
    with pytest.raises(ValueError, match="no series 'shop 1'"):
        model.plot(table, series="shop 1")


@pytest.mark.slow
def test_the_command_line_does_what_python_does(run):
    history, future = split(sales(5).assign(price=np.arange(600) % 4).round({"units": 2}), 7)
    history.to_csv("history.csv", index=False)
    future.to_csv("future.csv", index=False)
    flags = ["--target", "units", "--horizon", 7, "--time-column", "day", "--series", "shop"]
    flags += ["--known", "price", "--preset", "fast", "--quantiles", "0.1,0.9"]
    trained = run("train", "history.csv", *flags, "--test", "future.csv", "--report", "page.html")
    assert "every day" in trained.err and "seasonal naive" in trained.err
    assert "coverage_80" in trained.out and Path("page.html").exists()
    printed = run("predict", "model.safetensors", "history.csv", "--future", "future.csv").out
    model = forecaster(known="price", quantiles=(0.1, 0.9)).fit(history, "units")
    expected = model.predict(history, future).astype({"day": str})
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(printed)), expected)
    scores = json.loads(run("evaluate", "model.safetensors", "history.csv", "--json").out)
    assert scores["mase"] == pytest.approx(model.evaluate(history)["mase"])
    assert "known in advance" in run("inspect", "model.safetensors").out
    assert "price" in run("check", "model.safetensors", "history.csv").out
    for arguments, message in [
        (["predict", "model.safetensors", "history.csv"], "--future"),
        (["predict", "model.safetensors", "history.csv", "--proba"], "--proba does not apply"),
        (["export", "model.safetensors"], "cannot be exported"),
        (["distill", "model.safetensors", "history.csv"], "cannot be distilled"),
        (["train", "history.csv", *flags, "--epochs", 3], "--epochs does not apply"),
        (["train", "history.csv", *flags[:4]], "give --time-column"),
        (["train", "history.csv", *flags[:6]], "line 2 and line"),
    ]:
        assert message in run(*arguments, status=2).err
