"""Tables of series for the forecaster's tests."""

import numpy as np
import pandas as pd

from tightknit import Forecaster


def sales(n_series=12, n_times=120, freq="D", start="2023-01-02", seed=0, noise=0.05, season=7):
    """Series of different sizes, with a season and a slight trend."""
    random, times = np.random.default_rng(seed), pd.date_range(start, periods=n_times, freq=freq)
    steps = np.arange(n_times)
    shape = (1 + 0.3 * np.sin(2 * np.pi * steps / season)) * (1 + steps / 500)
    values = np.outer(random.lognormal(4, 1, n_series), shape)
    values *= 1 + noise * random.normal(size=values.shape)
    shops = np.repeat([f"shop {i:03}" for i in range(n_series)], n_times)
    return pd.DataFrame(
        {"shop": shops, "day": times[np.tile(steps, n_series)], "units": values.ravel()}
    )


def split(table, horizon):
    is_late = table.groupby("shop").cumcount(ascending=False) < horizon
    return table[~is_late], table[is_late].reset_index(drop=True)


def forecaster(horizon=7, **settings):
    usual = {"time_column": "day", "series_column": "shop", "preset": "fast", "random_state": 0}
    return Forecaster(horizon, **usual | settings)


def relative_error(forecast, truth):
    assert forecast[["shop", "day"]].equals(truth[["shop", "day"]])
    return np.mean(np.abs(forecast.units / truth.units - 1))
