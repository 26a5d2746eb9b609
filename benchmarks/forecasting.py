"""The error, the coverage and the CPU time of `Forecaster`, beside its peers.

    python benchmarks/forecasting.py FOLDER [--preset NAME] [--seeds N] [--development]
    python benchmarks/forecasting.py --scale

FOLDER has suite.json, peers.csv and a folder for each table. The classical peers' errors are those
of peers.csv, and a LightGBM for each step is run here. `--development` never opens a test file: it
forecasts the last horizons of the training files. `--scale` draws up to 10,000 daily series.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from harness import describe_machine, print_table
from scipy.stats import gmean

from tightknit import Forecaster

KEYS = ["series", "date"]
LEVELS = 0.025, 0.1, 0.9, 0.975


def splits(folder: Path, table: dict, is_development: bool) -> Iterator[list[pd.DataFrame]]:
    """Yield training and test rows. For development, a table of few series gives several pairs."""

    def read(name: str) -> pd.DataFrame:
        rows = pd.read_csv(folder / table["name"] / f"{name}.csv.gz", parse_dates=["date"])
        return rows.sort_values(KEYS, ignore_index=True)

    train, horizon = read("train"), table["horizon"]
    if not is_development:
        yield [train, read("test")]
        return
    from_end, n_series = train.groupby("series").cumcount(ascending=False), train.series.nunique()
    for k in range(12 if n_series == 1 else 3 if n_series < 500 else 1):
        first = k * horizon * (5 if n_series == 1 else 1)
        yield [
            train[from_end >= first + horizon],
            train[from_end.between(first, first + horizon - 1)],
        ]


def mase(train: pd.DataFrame, test: pd.DataFrame, forecasts: np.ndarray, season: int) -> float:
    scales = train.groupby("series").y.diff(season).abs().groupby(train.series).mean()
    return float(((test.y - forecasts).abs().groupby(test.series).mean() / scales).mean())


def known_columns(train: pd.DataFrame) -> list[str]:
    return [name for name in train if name not in (*KEYS, "y")]


def ours(train: pd.DataFrame, test: pd.DataFrame, horizon: int, **settings) -> pd.DataFrame:
    roles = {"time_column": "date", "series_column": "series", "known": known_columns(train)}
    model = Forecaster(horizon, quantiles=LEVELS, **roles, **settings).fit(train, "y")
    return test[KEYS].merge(model.predict(train, test.drop(columns="y")), validate="1:1")


def lightgbm(train: pd.DataFrame, test: pd.DataFrame, horizon: int, season: int) -> np.ndarray:
    """A model for each step, on a window that is scaled by its mean size, and the known columns."""
    from lightgbm import LGBMRegressor

    both = pd.concat([train.assign(is_test=False), test.assign(y=np.nan, is_test=True)])
    both = both.sort_values(KEYS, ignore_index=True)
    by_series, known = both.groupby("series"), pd.DataFrame(index=both.index)
    for name in known_columns(train):
        column = both[name]
        known[name] = column if column.dtype.kind in "if" else column.astype("category").cat.codes
    windows = np.column_stack([by_series.y.shift(i) for i in range(max(2 * season, horizon))])
    origins = np.flatnonzero(~both.is_test & ~np.isnan(windows[:, min(season, horizon)]))
    windows, is_last = windows[origins], both.is_test.to_numpy()[origins + 1]
    sizes, last = np.nanmean(np.abs(windows), axis=1) + 1e-9, windows[:, 0]
    windows, forecasts = (windows - last[:, None]) / sizes[:, None], np.zeros(len(both))
    for step in range(1, horizon + 1):
        X = np.hstack([windows, known.to_numpy(float)[origins + step]])
        y = (both.y.to_numpy()[origins + step] - last) / sizes
        model = LGBMRegressor(objective="l1", n_jobs=1, verbose=-1)
        model.fit(X[~np.isnan(y)], y[~np.isnan(y)])
        forecasts[origins[is_last] + step] = (model.predict(X[is_last]) * sizes[is_last]) + last[
            is_last
        ]
    return forecasts[both.is_test]


def measure(folder: Path, table: dict, arguments: argparse.Namespace) -> dict[str, float]:
    horizon, season, runs = table["horizon"], table["season"], []
    for train, test in splits(folder, table, arguments.development):
        start = time.process_time()
        theirs = {"lightgbm": mase(train, test, lightgbm(train, test, horizon, season), season)}
        theirs["its seconds"], truth = time.process_time() - start, test.y.to_numpy()
        for seed in range(arguments.seeds):
            start = time.process_time()
            found = ours(train, test, horizon, preset=arguments.preset, n_jobs=1, random_state=seed)
            run = {"seconds": time.process_time() - start}
            run["mase"] = mase(train, test, found.y.to_numpy(), season)
            for name, low, high in ("80%", *LEVELS[1:3]), ("95%", *LEVELS[::3]):
                run[name] = np.mean((found[f"y_q{low}"] <= truth) & (truth <= found[f"y_q{high}"]))
            runs.append(run | theirs)
    return dict(pd.DataFrame(runs).mean())


def accuracy(arguments: argparse.Namespace) -> None:
    folder = arguments.folder
    tables = [
        t for t in json.loads((folder / "suite.json").read_text()) if t["family"] == "forecast"
    ]
    warm_up()
    results = pd.DataFrame({t["name"]: measure(folder, t, arguments) for t in tables}).T
    errors = results[["mase", "lightgbm"]].rename(
        columns={"mase": "ours", "lightgbm": "LightGBM here"}
    )
    if not arguments.development:
        peers = pd.read_csv(folder / "peers.csv").query("family == 'forecast'")
        errors = errors.join(peers.pivot(index="dataset", columns="model", values="error"))
    errors.loc["geometric mean"] = gmean(errors)
    errors["over the best peer"] = errors.ours / errors.drop(columns="ours").min(axis=1)
    costs = results[["80%", "95%", "seconds", "its seconds"]].copy()
    costs.loc["all"] = [*costs[["80%", "95%"]].mean(), *costs[["seconds", "its seconds"]].sum()]
    costs["over LightGBM's"] = costs.seconds / costs["its seconds"]
    print(describe_machine(1))
    for frame in errors, costs:
        print_table(
            ["table", *frame], ([k, *(f"{v:.3f}" for v in row)] for k, row in frame.iterrows())
        )
        print()


def daily_sales(n_series: int, n_days: int = 730) -> pd.DataFrame:
    random, days = np.random.default_rng(0), pd.date_range("2023-01-01", periods=n_days)
    rates = np.outer(random.lognormal(2, 1, n_series), 1 + 0.3 * (days.day_of_week > 4))
    names = pd.Series([f"item {i}" for i in range(n_series)]).repeat(n_days).reset_index(drop=True)
    columns = {"series": names, "date": np.tile(days, n_series), "y": random.poisson(rates).ravel()}
    return pd.DataFrame(columns, copy=False)


def warm_up() -> None:
    sales = daily_sales(3, 100)
    Forecaster(7, time_column="date", series_column="series").fit(sales, "y").predict(sales)


def one_size(n_series: int) -> None:
    """Print the seconds of a fit and a forecast, and the peak memory of this process."""
    warm_up()
    sales, start = daily_sales(n_series), time.perf_counter()
    Forecaster(28, time_column="date", series_column="series").fit(sales, "y").predict(sales)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(f"{time.perf_counter() - start:.1f} {peak:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--scale", action="store_true")
    parser.add_argument("--series", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.series:
        one_size(arguments.series)
    elif arguments.scale:
        command = [sys.executable, __file__, "--series"]
        rows = (
            [f"{n:,}", *subprocess.check_output([*command, str(n)], text=True).split()]
            for n in (1000, 10_000)
        )
        print_table(["series", "seconds", "peak MB, with the table"], rows)
    else:
        accuracy(arguments)


if __name__ == "__main__":
    main()
