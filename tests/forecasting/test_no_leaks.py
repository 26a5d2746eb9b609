"""Nothing from after an origin reaches its forecast, to the last bit."""

from unittest import mock

import numpy as np
import pytest
from series import forecaster, sales

from tightknit.tasks.forecasting.backtest import Backtest
from tightknit.tasks.forecasting.running_sums import Runs


def messy(seed=0):
    random, table = np.random.default_rng(seed), sales(9, 150)
    table["price"], table["visits"] = random.normal(size=(2, len(table)))
    table["region"] = np.where(table.shop < "shop 004", "north", "south")
    table.loc[random.random(len(table)) < 0.05, "units"] = np.nan
    is_late_starter = (table.shop == "shop 003") & (table.day < "2023-05-10")
    is_last = table.day == table.day.max()
    table.loc[is_last, "units"] = 50.0
    return table[~is_late_starter & ((random.random(len(table)) > 0.05) | is_last)]


def spoiled(table, day, seed=1):
    """The table with wild targets and past-only columns after a day."""
    noise = np.random.default_rng(seed).normal(size=len(table)) * 1e3
    factors = np.where(table.day > day, noise, 1)
    return table.assign(units=table.units * factors, visits=table.visits * factors)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["absolute", "squared"])
@pytest.mark.parametrize("n_days_back", [8, 15, 22])
def test_the_backtest_does_not_see_past_an_origin(loss, n_days_back):
    table, backtests, applied = messy(), [], Backtest.applied_to
    day = np.sort(table.day.unique())[-n_days_back]

    def noted(self, model, panel):
        backtests.append((self, panel))
        return applied(self, model, panel)

    with mock.patch.object(Backtest, "applied_to", noted):
        for each in table, spoiled(table, day):
            forecaster(known="price", loss=loss, n_members=4).fit(each, "units")
    (first, panel), (second, _) = backtests
    is_before = panel.slots(first.origins) <= day.astype("M8[D]").astype(int)
    assert np.array_equal(first.origins, second.origins) and 9 <= is_before.sum() < len(is_before)
    assert np.array_equal(first.forecasts[is_before], second.forecasts[is_before])
    assert not np.allclose(first.forecasts[~is_before], second.forecasts[~is_before])


@pytest.mark.slow
@pytest.mark.parametrize("n_days", [1, 2, 5, 7, 8, 13, 40, 140])
def test_a_forecast_from_within_a_series_is_that_of_the_series_cut_there(n_days):
    table = sales(4, 150).assign(price=np.arange(600) % 3, visits=np.arange(600) % 11)
    model = forecaster(known="price", n_members=4).fit(table, "units")
    day = table.day[n_days - 1]
    cut = model.predict(table[table.day <= day], table[table.day > day])
    rows = model._rows(spoiled(table, day))
    maker = model._maker(rows, panel := model._task.panel(rows))
    within = model._forecasts(maker, panel.starts[:-1] + n_days - 1)
    assert np.array_equal(within.values.ravel(), cut.units)


def test_a_series_forecast_owes_nothing_to_the_others_in_the_history():
    table = messy()
    model = forecaster().fit(table, "units")
    alone = model.predict(table[table.shop == "shop 005"])
    assert alone.units.tolist() == model.predict(table).query("shop == 'shop 005'").units.tolist()


@pytest.mark.parametrize(("decay", "stride"), [(1.0, 1), (0.9, 1), (0.8, 5), (0.0, 1)])
def test_decayed_sums_match_the_recurrence(decay, stride):
    ages = np.concatenate([np.arange(n) for n in (1, 70, 3, 33)])
    values = np.random.default_rng(0).normal(size=len(ages))
    expected = values.copy()
    for i in np.flatnonzero(ages >= stride):
        expected[i] += decay * expected[i - stride]
    assert Runs(ages).sums(values, decay, stride) == pytest.approx(expected, abs=1e-5)
