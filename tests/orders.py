"""A table of orders whose columns follow from each other, for the autoencoder's tests."""

from functools import cache

import numpy as np
import pandas as pd

from tightknit import Autoencoder

PRICES = {"pen": 2.0, "book": 15.0, "lamp": 40.0, "chair": 90.0}
SHELVES = {"pen": "office", "book": "office", "lamp": "home", "chair": "home"}


def orders(n_rows=1000, seed=0):
    random = np.random.default_rng(seed)
    item, units = pd.Series(random.choice(list(PRICES), n_rows)), random.integers(1, 10, n_rows)
    price = (item.map(PRICES) * random.uniform(0.95, 1.05, n_rows)).round(2)
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 300, n_rows), "D")
    columns = {"item": item, "shelf": item.map(SHELVES), "price": price, "units": units}
    columns |= {"total": (price * units).round(2), "bulk": units > 5, "ordered": day}
    return pd.DataFrame(columns | {"shipped": day + pd.Timedelta(days=3)})


def with_gaps(table, share=0.05, seed=0):
    """Returns the table with types that can hold gaps, and with some."""
    is_gap = np.random.default_rng(seed).random(table.shape) < share
    return table.astype({"units": "Int64", "bulk": "boolean"}).mask(is_gap)


def autoencoder(**settings):
    return Autoencoder(**{"preset": "fast", "random_state": 0, "n_jobs": 1} | settings)


@cache
def fitted():
    return autoencoder(preset="default").fit(with_gaps(orders(2000), 0.02))
