"""The frequency and the seasons are found, and the forecast's times are pandas' own."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from series import forecaster, relative_error, sales, split

from tightknit import DataWarning, Files


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("end", ["2024-03-30 12:00", "2024-10-26 12:00", "2024-10-29 00:00"])
@pytest.mark.parametrize("freq", ["h", "D"])
def test_local_time_keeps_its_habits_when_the_clocks_change(end, freq):
    times = pd.date_range(end=end, periods=500, freq=freq, tz="Europe/Paris")
    times = pd.date_range(times[0], periods=530, freq=freq)
    units = 10.0 + 50 * (times.hour == 8) + 5 * (times.day_of_week == 0) * (freq == "D")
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


@pytest.mark.parametrize("freq", ["Q-MAR", "W-WED", "M"])
def test_periods_go_on_as_periods(freq):
    periods = pd.period_range("2015-01-01", periods=40, freq=freq)
    history, truth = split(sales(2, 40, season=1).assign(day=periods.append(periods)), 4)
    model = forecaster(4).fit(history.set_index("day"), "units")
    assert relative_error(model.predict(history), truth) < 0.08
    assert model.check(history.set_index("day"))["day"]["drift"] < 0.1


def test_many_new_series_do_not_hide_the_seasons():
    new = sales(40, 5, start="2023-04-27").assign(shop=lambda table: "new " + table.shop)
    model = forecaster().fit(pd.concat([sales(5), new]), "units")
    assert model.seasons_ == (7,) and np.isfinite(model.scores_["mase_by_step"]).all()


def test_series_of_one_late_row_do_not_move_the_backtest():
    new = sales(40, 1, start="2024-01-01").assign(shop=lambda table: "new " + table.shop)
    model = forecaster(quantiles=0.9).fit(table := pd.concat([sales(2), new]), "units")
    forecast = model.predict(table)
    assert model.scores_["mase"] < 1 and (forecast["units_q0.9"] > forecast.units).all()


def test_what_is_off_the_models_frequency_is_refused():
    with pytest.raises(ValueError, match="every day, but the history's rows are 7 such steps"):
        forecaster().fit(TABLE, "units").predict(sales(2, 20, "W"))
    to_date = changed(sales(1, 40, "ME"), 39, day=pd.Timestamp("2026-04-09"))
    with pytest.raises(ValueError, match=r"on its last day, but .* has 2026-04-09 on row 39"):
        forecaster().fit(to_date, "units")


def test_a_target_is_never_taken_for_another(tmp_path):
    with pytest.raises(ValueError, match="'units' that differs from y"):
        forecaster().fit(TABLE, np.log(TABLE.units))
    model = forecaster(checkpoint=tmp_path / "run").fit(
        both := TABLE.assign(more=TABLE.units**2), "units"
    )
    with pytest.raises(ValueError, match="differs in target"):
        model.fit(both, "more")
    TABLE.assign(w=1).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(ValueError, match="weight does not apply"):
        forecaster().fit(Files(tmp_path / "t.csv", weight="w"), "units")


def test_series_keep_their_own_labels(tmp_path):
    table = TABLE.replace({"shop": {"shop 000": "NA", "shop 001": "EU"}})
    model = forecaster().fit(table, "units")
    table.replace({"shop": {"shop 002": "eu"}}).to_csv(tmp_path / "t.csv", index=False)
    assert model.predict(Files(tmp_path / "t.csv"))["shop"].unique().to_pylist() == [
        "EU",
        "NA",
        "eu",
    ]


def test_hours_as_people_save_them_cross_a_change_of_the_clocks():
    def hours(start):
        times = pd.date_range(start, periods=1000, freq="h", tz="Europe/Berlin")
        return pd.DataFrame(
            {"shop": "a", "day": times, "units": 9.0 + times.hour, "k": times.day % 2}
        )

    autumn = hours("2023-10-01").astype({"day": str})
    model = forecaster(24).fit(autumn[:500], "units")
    assert model.predict(autumn[:976]).units.to_numpy() == pytest.approx(
        autumn.units[976:], rel=0.02
    )
    spring = hours("2024-03-01").assign(day=lambda table: table.day.dt.tz_localize(None))
    model = forecaster(24, known="k").fit(spring[:710], "units")
    assert len(model.predict(spring[:710], spring[710:])) == 24


def test_a_future_may_have_more_rows_and_fewer_columns():
    history, truth = split(sales(2, 60, "B", season=5).assign(k=np.arange(120) % 3, past=1.0), 7)
    model = forecaster(known="k").fit(history, "units")
    weekend = changed(truth[:1], 0, day=truth.day[0] + pd.offsets.Week(weekday=5))
    assert model.predict(history, pd.concat([weekend, truth])).equals(model.predict(history, truth))
    with_blanks = pd.concat([history, truth.assign(units=np.nan)])
    assert model.evaluate(with_blanks, truth.drop(columns="past")) == model.evaluate(history, truth)
