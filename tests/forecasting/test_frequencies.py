"""The frequency and the seasons are found, and the forecast's times are pandas' own."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from series import forecaster, relative_error, sales, split

from tightknit import DataWarning, Files


@pytest.mark.parametrize(
    ("freq", "n_times", "words", "seasons"),
    [
        ("15min", 300, "every 15 minutes", (96,)),
        ("h", 400, "every hour", (24, 168)),
        ("bh", 200, "every hour, 40 times a week", (8, 40)),
        ("D", 60, "every day", (7,)),
        ("B", 60, "every day, 5 times a week", (5,)),
        ("W-FRI", 120, "every week", (52,)),
        ("28D", 50, "every 4 weeks", (13,)),
        ("MS", 50, "every month", (12,)),
        ("ME", 50, "every month, on its last day", (12,)),
        ("BME", 50, "every month, on its last weekday", (12,)),
        ("BMS", 50, "every month, on its first weekday", (12,)),
        (pd.DateOffset(months=1), 50, "every month", (12,)),
        ("QE-NOV", 40, "every quarter, on its last day", (4,)),
        ("YS", 30, "every year", ()),
    ],
    ids=str,
)
def test_times_go_on_as_they_began(freq, n_times, words, seasons):
    table = sales(3, n_times, freq, "1990-01-15 09:00", season=(*seasons, 1)[0], noise=0.01)
    history, truth = split(table, 9)
    model = forecaster(9).fit(history.sample(frac=1, random_state=0), "units")
    assert (model.frequency_, model.seasons_) == (words, seasons)
    assert relative_error(model.predict(history), truth) < 0.04


@pytest.mark.parametrize("end", ["2024-03-30 12:00", "2024-10-26 12:00", "2024-10-29 00:00"])
@pytest.mark.parametrize("freq", ["h", "D"])
def test_local_time_keeps_its_habits_when_the_clocks_change(end, freq):
    times = pd.date_range(end=end, periods=500, freq=freq, tz="Europe/Paris")
    times = pd.date_range(times[0], periods=530, freq=freq)
    units = 10.0 + 50 * (times.hour == 8) + 5 * (times.dayofweek == 0) * (freq == "D")
    history, truth = split(pd.DataFrame({"shop": "a", "day": times, "units": units}), 30)
    model = forecaster(30).fit(history, "units")
    assert relative_error(model.predict(history), truth) < 0.02
    in_utc = history.assign(day=history.day.dt.tz_convert("UTC"))
    assert model.predict(in_utc).units.equals(model.predict(history).units)


def test_an_hour_that_the_clocks_repeat_is_no_duplicate_without_a_zone():
    times = pd.date_range("2024-10-10", periods=600, freq="h", tz="Europe/Paris").tz_localize(None)
    table = pd.DataFrame({"shop": "a", "day": times, "units": 10.0 + times.hour})
    history, truth = split(table, 24)
    assert relative_error(forecaster(24).fit(history, "units").predict(history), truth) < 0.01


def test_weekly_series_may_fall_on_different_days():
    table = sales(4, 60, "W-MON", season=1)
    table.loc[table.shop > "shop 001", "day"] += pd.Timedelta(days=4)
    history, truth = split(table, 5)
    assert relative_error(forecaster(5).fit(history, "units").predict(history), truth) < 0.08


@pytest.mark.parametrize(("season", "found"), [(11, (11,)), (1, ())])
def test_a_season_is_found_in_numbered_steps(season, found):
    table = sales(1, 150, season=season).assign(day=np.arange(150))
    history, truth = split(table, 11)
    model = forecaster(11, series_column=None).fit(history.drop(columns="shop"), "units")
    assert model.seasons_ == found
    assert relative_error(model.predict(history).assign(shop="shop 000"), truth) < 0.08


def test_the_forecast_is_a_frame_of_the_historys_library(tmp_path):
    table = sales(11, 40).assign(shop=lambda t: t.shop.str[-3:].astype(int))
    expected = (model := forecaster(quantiles=(0.9, 0.1)).fit(table, "units")).predict(table)
    assert list(expected) == ["shop", "day", "units", "units_q0.9", "units_q0.1"]
    assert expected.dtypes[:3].equals(table.dtypes) and expected.shop.is_monotonic_increasing
    polars = pl.from_pandas(table).with_columns(pl.col("day").cast(pl.Date))
    found = model.predict(polars)
    assert found.schema["day"] == pl.Date and found["units"].to_list() == expected.units.tolist()
    assert model.predict(pa.table(table))["units"].to_pylist() == expected.units.tolist()
    assert model.predict(table.set_index(["shop", "day"])).equals(expected)
    assert model.predict(table.astype({"day": str})).units.equals(expected.units)
    table.to_csv(tmp_path / "t.csv", index=False)
    from_file = model.predict(Files(tmp_path / "t.csv")).to_pandas().astype({"shop": int})
    assert from_file.sort_values(["shop", "day"]).units.tolist() == expected.units.tolist()
    apart = forecaster(quantiles=(0.9, 0.1)).fit(table.drop(columns="units"), table.units)
    assert apart.predict(table).equals(expected)


def changed(table, row, **cells):
    table = table.copy()
    table.loc[row, list(cells)] = list(cells.values())
    return table


TABLE = sales(3, 40)
RANDOM_TIMES = pd.Timestamp("2024") + pd.to_timedelta(
    np.random.default_rng(0).integers(1e7, size=120), "s"
)


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (
            pd.concat([TABLE, TABLE[45:46]]),
            {},
            "two rows for series 'shop 001' at 2023-01-07: row 45 and row 120",
        ),
        (TABLE, {"series_column": None}, "two rows for the series at .* with series_column="),
        (TABLE.assign(day=RANDOM_TIMES), {}, "'day' have no regular frequency"),
        (
            changed(TABLE, 50, day=pd.Timestamp("2023-01-12 10:17")),
            {},
            "every day, but series 'shop 001' has 2023-01-12 10:17 on row 50",
        ),
        (changed(TABLE, 0, day=pd.Timestamp("1700")), {}, "none between 1700-01-01 on row 0"),
        (changed(TABLE, 7, day=pd.NaT), {}, "row 7, but every row needs a time"),
        (changed(TABLE, 7, shop=None), {}, "row 7, but every row needs a series"),
        (TABLE, {"horizon": 40}, "too little history: the longest series has 40 values"),
        (TABLE[::40], {}, "too little history: no series has two times"),
        (TABLE.assign(day=TABLE.day.dt.strftime("%Y%m%d").astype(int)), {}, "seem to spell dates"),
        (TABLE, {"known": ["price"]}, "price"),
        (TABLE, {"known": ["units"]}, "'units' two roles"),
        (TABLE, {"loss": "poisson"}, "loss must"),
        (TABLE, {"horizon": 0}, "horizon must"),
    ],
)
def test_bad_tables_are_refused_with_the_cause(table, settings, message):
    with pytest.raises(ValueError, match=message):
        forecaster(**settings).fit(table, "units")


def test_a_future_must_be_whole():
    history, future = split(sales(3, 40).assign(price=np.arange(120) % 5), 7)
    model = forecaster(known="price").fit(history, "units")
    for given, message in [
        (None, "needs the future values of 'price'"),
        (future.drop(index=9), "lacks 1 row, the first for series 'shop 001' at 2023-02-06"),
        (future.drop(columns="price"), "lacks the column 'price'"),
        (pd.concat([future, future[:1]]), "two rows for series 'shop 000'"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(history, given)
    with pytest.warns(DataWarning, match="no value of 'price' in 1 row"):
        model.predict(history, changed(future.astype({"price": float}), 3, price=np.nan))
    with pytest.raises(ValueError, match="series 'shop 002' has no value"):
        model.predict(history.assign(units=history.units.where(history.shop < "shop 002")), future)
    in_one = pd.concat([history, future.assign(units=np.nan)])
    assert model.predict(in_one).equals(model.predict(history, future[::-1]))
