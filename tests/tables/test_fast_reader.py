"""The shortcut for a few rows gives what the full reader gives, or gives up."""

import datetime as dt
import warnings
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tightknit import DataWarning, Regressor
from tightknit.tables.reading.fast_reader import FastReader

ODD_CELLS = [
    *(None, np.nan, pd.NA, pd.NaT, True, np.False_, 0, 1, 7, 7.0, -0.0, 7.5, 2**70, 10**400),
    *(np.float32(0.1), np.inf, -999, 1e9, Decimal("1.5"), 1j, b"red", [1], {"a": 1}),
    *("", "NA", "red", "Red ", "pink", "7", "7.0", "1,5", "True", "yes"),
    *(99, 99.0, "07", "99", " pink ", "'red'", '"pink"', "RED.", "r\u00e9d", "\ud800", "\0", "?"),
    *("2021-03-04", "2021-03-04 05:06", "2021-03-04T05:06:07.25", "2021-13-04", "2021-03-04\n"),
    *("2021-03-04T05:06Z", "2021-07-04T05:06+02:00", "2021-03-04T05:06-08:00", "04/03/2021"),
    *("2021-03-04+02:00", "2021-03-04-05:00", "2021-03-04Z"),
    *(dt.date(2021, 3, 4), dt.datetime(2021, 3, 4, 5), dt.datetime(9999, 12, 31), dt.time(5)),
    *(pd.Timestamp("2021-03-04 05:06:07"), pd.Timestamp("2021-07-04 05:06", tz="Europe/Paris")),
]


@cache
def table(n_rows=300):
    generator = np.random.default_rng(0)
    hours = pd.to_timedelta(generator.integers(15_000, size=n_rows), "h")
    frame = pd.DataFrame(
        {
            "colour": generator.choice(["red", "green", None], n_rows),
            "size": generator.normal(size=n_rows),
            "count": generator.integers(9, size=n_rows),
            "holes": generator.choice([1.5, 2, 3, np.nan], n_rows),
            "is_new": generator.random(n_rows) < 0.5,
            "shop": pd.Categorical(generator.integers(25, size=n_rows)),
            "day": pd.Timestamp("2020-01-01") + hours,
            "moment": pd.Timestamp("2020-01-01", tz="Europe/Paris") + hours[::-1],
        }
    )
    return frame, frame["size"] + (frame["colour"] == "red") + hours.days % 7


@cache
def fitted(**settings):
    return Regressor(epochs=3, n_members=2, random_state=0, **settings).fit(*table())


def outcome(model, X):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = model.predict(X).tolist()
        except (ValueError, TypeError) as error:
            result = str(error)
    return result, [str(w.message) for w in caught if w.category is DataWarning]


def assert_as_in_full(model, inputs, monkeypatch):
    quick = [outcome(model, X) for X in inputs]
    monkeypatch.setattr(FastReader, "read", lambda self, X: None)
    for X, expected in zip(inputs, quick, strict=True):
        assert outcome(model, X) == expected, X


@pytest.mark.slow
@pytest.mark.parametrize("column", list(table()[0]))
def test_any_cell_gives_the_same_result_error_and_warning(column, monkeypatch):
    first, second = table()[0].dropna().head(2).to_dict("records")
    rows = [first | {column: cell} for cell in ODD_CELLS]
    unframed = ODD_CELLS[13], "\ud800"
    frames = [pd.DataFrame([r]) for r in rows if not any(r[column] is cell for cell in unframed)]
    assert_as_in_full(fitted(), [*rows, *frames, *([second, row] for row in rows)], monkeypatch)


def test_ordinary_rows_take_the_shortcut(monkeypatch):
    model, frame = fitted(), table()[0]
    whole, with_gaps = frame.dropna().head(16), frame[frame.isna().any(axis=1)].head(1)
    record = whole.to_dict("records")[0]
    as_json = record | {name: record[name].isoformat() for name in ("day", "moment")}
    inputs = [whole, with_gaps, whole.iloc[:1, ::-1], whole.assign(note="x"), record, as_json]
    inputs += [whole.to_dict("records"), pl.from_pandas(whole), whole.convert_dtypes()]
    inputs += [record | {"colour": "pink", "shop": 99}, frame[:17], frame[:19], frame[:20], frame]
    inputs += [
        frame[:60].assign(colour="pink"),
        frame[:9].assign(day=frame.day.where(frame.is_new)),
    ]
    unreadable = pl.Series([10**18] * 16).cast(pl.Datetime("ms"))
    inputs += [pl.from_pandas(whole).with_columns(unused=unreadable)]
    assert all(model._model.fast_reader.read(X) is not None for X in inputs)
    assert_as_in_full(model, inputs, monkeypatch)


def test_a_changed_header_is_noticed(monkeypatch):
    row = table()[0].dropna().head(1)
    swapped = row.rename(columns={"size": "holes", "holes": "size"})
    twice = pd.concat([row, row["size"]], axis=1)
    inputs = [row, swapped, row, twice, row.drop(columns="size"), row.rename(columns=str.upper)]
    assert_as_in_full(fitted(), inputs, monkeypatch)


@pytest.mark.parametrize("missing", [None, 3])
def test_frames_of_numbers(missing, monkeypatch):
    frame, y = table()
    frame = frame[["size", "count", "holes"]]
    model = Regressor(epochs=2, missing=missing, random_state=0).fit(frame, y)
    model.missing = None  # The model remembers it.
    few = frame.dropna().head(12)
    inputs = [few, few.iloc[:, ::-1], few * 1e3, few.astype(np.float32), few.assign(holes=np.nan)]
    inputs += [few.assign(size=np.inf), few.assign(count=True), few.head(1).assign(size=np.nan)]
    assert_as_in_full(model, [*inputs, few.assign(count="3"), few.assign(count=3)], monkeypatch)


def test_a_missing_exposure_is_an_error_with_no_warning(monkeypatch):
    frame = table()[0][["size", "count"]].assign(years=1.5)
    model = Regressor(epochs=2, loss="poisson", exposure="years").fit(frame, frame["count"])
    assert_as_in_full(model, [frame[:1].assign(years=np.nan)], monkeypatch)
