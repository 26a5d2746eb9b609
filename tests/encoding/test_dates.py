"""Calendar inputs in local time, holidays, and dates that are not learned by heart."""

import io
import warnings

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tightknit
from tightknit import DataWarning, Regressor
from tightknit.encoding.block import EncoderConfig
from tightknit.encoding.dates.holidays import CYCLE_DAYS, Holidays, day_keys
from tightknit.encoding.encoder import Encoder
from tightknit.encoding.numbers import sampled_rows
from tightknit.tables.clocks import DAY, Clock, Zone, offsets_in
from tightknit.tables.table import Table

FAST = {"preset": "fast", "random_state": 0, "n_jobs": 1}


def rush_hours(start, n_days, zone="America/New_York", n_rows=3000):
    hours = np.random.default_rng(0).integers(24 * n_days, size=n_rows)
    dates = (pd.Timestamp(start, tz="UTC") + pd.to_timedelta(hours, "h")).tz_convert(zone)
    return pd.DataFrame({"when": dates}), 1.0 * ((dates.hour == 8) & (dates.dayofweek < 5))


def spelled(X):
    return X.assign(when=[date.isoformat() for date in X.when])


def in_onnx(model, dates, path):
    model.to_onnx(path)
    seconds = (dates - pd.Timestamp(0, tz=dates.dt.tz)).dt.total_seconds().to_numpy()[:, None]
    return onnxruntime.InferenceSession(path).run(None, {"when": seconds})[0]


@pytest.mark.slow
@pytest.mark.parametrize("form", [lambda X: X, spelled], ids=["stored", "spelled"])
@pytest.mark.parametrize("zone", ["America/New_York", "Europe/London"])
def test_summer_time_does_not_move_rush_hour(form, zone):
    (X, y), (summer, y_summer) = (rush_hours(day, 60, zone) for day in ("2023-01-01", "2023-06-01"))
    Regressor(**FAST).fit(form(X), y).save(file := io.BytesIO())
    assert tightknit.load(io.BytesIO(file.getvalue())).score(form(summer), y_summer) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("form", [lambda X: X, spelled], ids=["stored", "spelled"])
def test_the_same_moments_in_utc_get_the_same_answers(form, tmp_path):
    (X, y), (later, _) = rush_hours("2023-01-01", 400), rush_hours("2025-01-01", 365)
    model = Regressor(**FAST).fit(form(X), y)
    expected = model.predict(form(later))
    assert_array_equal(model.predict(later.assign(when=later.when.dt.tz_convert("UTC"))), expected)
    assert_allclose(in_onnx(model, later.when, tmp_path / "m.onnx"), expected, atol=1e-4)


def test_rows_may_each_have_a_zone(tmp_path):
    parts = [
        rush_hours("2023-01-01", 60, zone, 1000) for zone in ("Asia/Tokyo", "UTC", "America/Lima")
    ]
    X, y = pd.concat([spelled(X) for X, _ in parts]), np.concatenate([y for _, y in parts])
    model = Regressor(**FAST).fit(X, y)
    assert model.score(X, y) > 0.95
    with pytest.raises(ValueError, match="time zones of their own"):
        model.to_onnx(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    "name", ["Europe/London", "Australia/Lord_Howe", "Asia/Kathmandu", "+05:30"]
)
def test_zones_agree_with_pandas(name):
    seconds = np.random.default_rng(0).integers(0, 2e9 // 900, 20_000) * 900
    local = pd.to_datetime(seconds, unit="s", utc=True).tz_convert(name).tz_localize(None)
    zone = Zone.fit(1.0 * seconds, Clock(np.zeros(0), name))
    assert_array_equal(zone.local(1.0 * seconds, None), (local - pd.Timestamp(0)).total_seconds())


def test_like_days_are_those_of_the_calendar():
    def keys(*dates):
        return day_keys()[:, np.array(dates, "datetime64[D]").astype(int) % CYCLE_DAYS]

    assert not np.ptp(keys("1931-12-25", "2024-12-25", "2098-12-25")[0])
    assert not np.ptp(keys("2018-11-22", "2024-11-28")[1])  # the fourth Thursday
    assert not np.ptp(keys("2020-05-25", "2021-05-31")[2])  # the last Monday


def shop(start, n_days):
    random = np.random.default_rng(n_days)
    dates = pd.Timestamp(start) + pd.to_timedelta(random.permutation(4 * n_days) // 4, "D")
    is_thanksgiving = (dates.month == 11) & (dates.dayofweek == 3) & ((dates.day - 1) // 7 == 3)
    is_shut = is_thanksgiving | ((dates.month == 12) & (dates.day == 25))
    y = 10 + 2 * (dates.dayofweek > 4) - 8 * is_shut + 0.3 * random.normal(size=len(dates))
    return pd.DataFrame({"when": dates}), y, is_shut


def test_holidays_are_learned_from_other_years(tmp_path):
    (X, y, _), (later, y_later, is_shut) = shop("2018-01-01", 1461), shop("2022-01-01", 730)
    model = Regressor(time_column="when", **FAST).fit(X, y)
    assert np.abs(model.predict(later) - y_later)[is_shut].mean() < 2
    later.loc[0, "when"] = None
    expected = model.predict(later)
    assert_allclose(in_onnx(model, later.when, tmp_path / "m.onnx"), expected, rtol=1e-4)


@pytest.mark.slow
def test_a_days_luck_is_not_learned_by_heart():
    errors = []
    for seed in reversed(range(6)):  # One table's error varies fourfold with its last days' luck.
        random = np.random.default_rng(seed)
        days, x = np.sort(random.integers(500, size=5000)), random.normal(size=5000)
        X = pd.DataFrame({"when": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"), "x": x})
        y = x + random.normal(size=500)[days]
        model = Regressor(**FAST).fit(X[:4000], y[:4000])
        errors.append(np.sqrt(np.mean(np.square(model.predict(X[4000:]) - x[4000:]))))
    assert np.mean(errors) < 0.3
    assert model._fitted.encoder.block(Holidays) is None
    with warnings.catch_warnings(action="error"):
        order = random.permutation(500)
        Regressor(**FAST).fit(X.iloc[order * 10], y[order * 10])


def test_dates_over_decades_get_a_curve_and_survive_a_sentinel():
    years = np.random.default_rng(0).uniform(0, 60, 2000)
    dates = pd.Timestamp("1950-01-01") + pd.to_timedelta((years * 365).astype(int), "D")
    X = pd.DataFrame(
        {"born": dates.strftime("%Y-%m-%d").where(np.arange(2000) % 50 > 0, "2999-12-31")}
    )
    y = np.where(X.born < "2999", np.sin(years / 3), 0)
    assert Regressor(**FAST).fit(X[:1500], y[:1500]).score(X[1500:], y[1500:]) > 0.95


@pytest.mark.parametrize("zone", ["Africa/Casablanca", "America/St_Johns", "-03:30", "UTC"])
@pytest.mark.parametrize("n_times", [50, 5000])
def test_offsets_are_pandass_before_1970_too(zone, n_times):
    seconds = np.random.default_rng(0).integers(-1e9, 2e9, n_times)
    local = pd.to_datetime(seconds, unit="s", utc=True).tz_convert(zone).tz_localize(None)
    expected = (local - pd.to_datetime(seconds, unit="s")).total_seconds()
    assert (offsets_in(zone, seconds.astype(float)) == expected).all()


def test_a_date_column_may_be_so_empty_that_its_sample_has_no_date():
    seconds = np.full(1_000_000, np.nan)
    table = Table.of([("date", seconds)], ["when"])
    rows = np.setdiff1d(np.arange(len(table)), sampled_rows(table))[:3]
    seconds[rows] = 1.7e9 + np.array([0, 40.3, 500.6]) * DAY
    table = Table.of([("date", seconds)], ["when"])
    encoder = Encoder.fit(table, EncoderConfig(n_knots=8))
    inputs = encoder.transform(table.take(np.r_[rows, -1]), np.dtype(np.float64))
    trend = inputs[:, encoder.timeline_start(0)]
    assert np.isfinite(inputs).all() and trend[0] < trend[1] < trend[2]


@pytest.mark.slow
@pytest.mark.parametrize("form", [lambda X: X, spelled], ids=["stored", "spelled"])
@pytest.mark.parametrize("zone", ["Asia/Kolkata", "America/New_York"])
def test_times_without_a_zone_are_local_times(form, zone, tmp_path):
    (X, y), (later, _) = rush_hours("2023-01-01", 400, zone), rush_hours("2023-02-01", 200, zone)
    model = Regressor(**FAST).fit(form(X), y)
    expected, naive = model.predict(later), later.assign(when=later.when.dt.tz_localize(None))
    naive.to_csv(tmp_path / "t.csv", index=False)
    for rows in (form(naive), tightknit.Files(tmp_path / "t.csv"), naive[:3]):
        with pytest.warns(DataWarning, match="taken as local time"):
            predicted = model.predict(rows)
        assert_allclose(predicted, expected[: len(predicted)], atol=1e-5)


def test_training_times_that_lack_their_zone_are_local_times():
    X, y = rush_hours("2023-01-01", 60, "Asia/Kolkata")
    mixed = spelled(X)
    mixed.loc[::2, "when"] = mixed.when[::2].str.removesuffix("+05:30")
    assert Regressor(**FAST).fit(mixed, y).score(X, y) > 0.95


@pytest.mark.slow
def test_a_spike_in_weekly_rows_is_expected_again_a_year_later():
    weeks = pd.date_range("2021-01-08", periods=104, freq="7D").repeat(20)
    is_peak = (weeks.month == 11) & (weeks.day > 21) & (weeks.day < 29)
    X, y = pd.DataFrame({"week": weeks}), 5 * is_peak + np.random.default_rng(0).normal(size=2080)
    model = Regressor(**FAST | {"preset": "default"}, time_column="week").fit(X[:1400], y[:1400])
    predicted, is_peak = model.predict(X[1400:]), is_peak[1400:]
    assert predicted[is_peak].mean() > 1.5 and np.abs(predicted[~is_peak]).mean() < 0.2
