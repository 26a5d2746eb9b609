"""Arrays, lists and data frames become the same table."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from tightknit import Regressor
from tightknit.tables.reading.reader import TableReader
from tightknit.tables.reading.training_table import training_table
from tightknit.tables.table import Categories, Schema

DAY = 86_400.0
PLUS_TWO = dt.timezone(dt.timedelta(hours=2))
FRAMES = {
    "pandas": pd.DataFrame,
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas on arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "polars lazy": pl.LazyFrame,
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
}
# name: the two cells, their kind, and what they are read as
COLUMNS = {
    "whole": ([3, -1], "number", [3, -1]),
    "real": ([0.5, 2.0], "number", [0.5, 2]),
    "decimal": ([Decimal("1.25"), Decimal("2.00")], "number", [1.25, 2]),
    "duration": ([dt.timedelta(days=1), dt.timedelta(seconds=1.5)], "number", [DAY, 1.5]),
    "clock": ([dt.time(1), dt.time(0, 1)], "number", [3600, 60]),
    "flag": ([True, False], "boolean", [1, 0]),
    "day": ([dt.date(1970, 1, 2), dt.date(1969, 12, 31)], "date", [DAY, -DAY]),
    "naive": ([dt.datetime(1970, 1, 1, hour) for hour in (1, 2)], "date", [3600, 7200]),
    "zoned": ([dt.datetime(1970, 1, 1, h, tzinfo=PLUS_TWO) for h in (2, 3)], "date", [0, 3600]),
    "text": (["b", "007"], "category", ["b", "007"]),
}


def as_table(X, schema=None):
    return TableReader(schema).read(X) if schema else training_table(X, more_to_come=True)[0]


def cells(table):
    """Each column as a list, with None for missing."""
    return [
        [column.labels[code] if code >= 0 else None for code in column.codes]
        if isinstance(column, Categories)
        else [None if np.isnan(value) else value for value in column]
        for _, column in table.columns()
    ]


@pytest.mark.parametrize("gap", [[], [None]])
@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
def test_every_frame_reads_every_type(make, gap):
    table = as_table(make({name: given + gap for name, (given, _, _) in COLUMNS.items()}))
    assert table.schema == Schema(tuple(kind for _, kind, _ in COLUMNS.values()), tuple(COLUMNS))
    assert cells(table) == [read + gap for _, _, read in COLUMNS.values()]
    backwards = make({name: COLUMNS[name][0] + gap for name in reversed(COLUMNS)})
    assert cells(as_table(backwards, table.schema)) == cells(table)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, pd.NaT, np.datetime64("NaT", "s"), ""])
def test_rows_keep_their_types_and_every_spelling_of_missing(missing):
    rows = [[given[0] for given, _, _ in COLUMNS.values()], [missing] * len(COLUMNS)]
    table = as_table(rows)
    assert table.schema == Schema(tuple(kind for _, kind, _ in COLUMNS.values()))
    assert cells(table) == [[read[0], None] for _, _, read in COLUMNS.values()]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_arrays_are_not_copied(dtype):
    X = np.ones((3, 2), dtype)
    assert as_table(X).numbers is X
    assert as_table(X, Schema(("number", "number"), ("a", "b"))).numbers is X


@pytest.mark.parametrize(
    ("X", "kinds", "expected"),
    [
        (np.array([[2**24 + 1]], np.int32), ["number"], [[2**24 + 1]]),
        (np.array([[1.5]], ">f8"), ["number"], [[1.5]]),
        (np.array([[True]]), ["boolean"], [[1]]),
        (np.array([["1970-02"], ["NaT"]], "datetime64[M]"), ["date"], [[31 * DAY, None]]),
        (np.array([[1.5, "a"], [np.nan, "b"]]), ["number", "category"], [[1.5, None], ["a", "b"]]),
        (np.array([[b"a"]]), ["category"], [["a"]]),
        (np.ma.masked_invalid([[1.0], [np.inf]]), ["number"], [[1, None]]),
        (np.ma.masked_equal([["a"], ["b"]], "b"), ["category"], [["a", None]]),
        (np.array([(1, "a")], "i4,U1"), ["number", "category"], [[1], ["a"]]),
        (pd.DataFrame([[1, "a"]]), ["number", "category"], [[1], ["a"]]),
        (pd.DataFrame({"a": pd.Categorical([2, None])}), ["category"], [["2", None]]),
        (pd.DataFrame({"a": pd.cut([1], [0, 2])}), ["category"], [["(0, 2]"]]),
        (pl.DataFrame({"a": ["x", None]}, {"a": pl.Enum(["y", "x"])}), ["category"], [["x", None]]),
        (pa.table({"a": pa.array([7, None]).dictionary_encode()}), ["category"], [["7", None]]),
        (pl.DataFrame({"a": [None]}), ["category"], [[None]]),
    ],
)
def test_other_inputs(X, kinds, expected):
    table = as_table(X)
    assert list(table.schema.kinds) == kinds
    assert cells(table) == expected


@pytest.mark.parametrize("one", [1, 1.0, "1", "1.0", np.float32(1), Decimal("1.00")])
def test_a_label_is_the_same_in_every_type(one):
    assert cells(as_table([[one]], Schema(("category",)))) == [["1"]]


def test_long_codes_keep_their_digits():
    frame = pl.DataFrame({"a": [2**60 + 1, None]})
    assert cells(as_table(frame, Schema(("category",), ("a",)))) == [[str(2**60 + 1), None]]


def test_a_word_among_numbers_is_named():
    with pytest.warns(UserWarning, match="Row 2 of column 0 holds 'x', which is not a number"):
        assert cells(as_table([[1], [2.5], ["x"]])) == [[1, 2.5, None]]


def test_a_schema_finds_columns_by_name_and_sets_their_kinds():
    schema = Schema(("date", "category", "boolean"), ("a", "b", "c"))
    frame = pd.DataFrame({"c": [1], "extra": [[1, 2]], "b": [7], "a": ["1970-01-02"]})
    table = as_table(frame, schema)
    assert table.schema == schema
    assert cells(table) == [[DAY], ["7"], [1]]


@pytest.mark.parametrize("kind", ["number", "boolean", "date", "category"])
@pytest.mark.parametrize("dtype", [pl.Null, pl.String, pl.Float64, pl.Boolean, pl.Datetime])
def test_an_empty_column_is_of_any_kind(kind, dtype):
    frame = pl.DataFrame({"a": [None]}, {"a": dtype})
    assert cells(as_table(frame, Schema((kind,), ("a",)))) == [[None]]


AGE = Schema(("number",), ("age",))


@pytest.mark.parametrize(
    ("X", "schema", "error", "message"),
    [
        (np.array([[0, 1], [2, -np.inf]]), None, ValueError, "Row 1 of column 1 is infinite"),
        (
            pd.DataFrame({"a": [1, np.inf]}),
            None,
            ValueError,
            "Row 1 of column 'a' holds 'inf', which is infinite",
        ),
        (np.ones((2, 2), complex), None, ValueError, "Complex data not supported"),
        (pd.DataFrame({"a": [1j]}), None, ValueError, "Complex data not supported"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), None, ValueError, "named 'a'"),
        (pa.table([[1], [2]], names=["a", "a"]), None, ValueError, "named 'a'"),
        (np.ones((0, 2)), None, ValueError, "no rows"),
        ([], None, ValueError, "no rows"),
        (np.ones((3, 0)), None, ValueError, r"0 feature\(s\) \(shape=\(3, 0\)\)"),
        (np.ones(3), None, ValueError, "Reshape your data"),
        (pd.Series(["a"]), None, ValueError, "Reshape your data"),
        (np.ones((2, 2, 2)), None, ValueError, r"got shape \(2, 2, 2\)"),
        ([[1, 2], [3]], None, ValueError, "row 1 has 1"),
        ([[1, 2], [3, [4]]], None, TypeError, "Row 1 of column 1 holds a list"),
        (pd.DataFrame({"a": [2, [1]]}), None, TypeError, "Row 1 of column 'a' holds a list"),
        (sparse.csr_array([[0, np.inf]]), None, ValueError, "row 0, column 1"),
        ("data.csv", None, TypeError, "Expected an array"),
        (np.ones((1, 2)), AGE, ValueError, "X has 2 features, but the model is expecting 1"),
        (pd.DataFrame({"Age": [1]}), AGE, ValueError, "column 'age'. Did you mean 'Age'"),
        (pd.DataFrame({"age": [1, "old"]}), AGE, ValueError, "Row 1 of column 'age' holds 'old'"),
        ([[dt.date(2020, 1, 1)]], AGE, ValueError, "not a number"),
        ([[2.5]], Schema(("date",)), ValueError, "holds '2.5', which is not a date"),
        ([[2]], Schema(("boolean",)), ValueError, "not true or false"),
    ],
)
def test_bad_input_names_its_cause(X, schema, error, message):
    with pytest.raises(error, match=message):
        as_table(X, schema)


def test_take():
    table = as_table(pd.DataFrame({"a": [1, 2, 3], "b": ["x", None, "z"], "c": [4, 5, 6]}))
    part = table.take([2, 1])
    assert cells(part) == [[3, 2], ["z", None], [6, 5]]
    assert part.categories[0].labels == ("z",)
    assert_array_equal(table.take(np.array([True, False, False])).numbers, [[1, 4]])


def test_arrows_long_integers_are_rounded_like_any_others():
    numbers = as_table(pa.table({"x": [2**60 + 1, None]})).numbers
    np.testing.assert_array_equal(numbers[:, 0], [2.0**60, np.nan])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
def test_a_clean_table_gives_no_warning(make):
    table, _ = training_table(make({"a": [0.5, 1.5, 2.5], "b": ["x", "y", "x"]}))
    assert table.schema.kinds == ("number", "category")


@pytest.mark.parametrize("marker", ["inf", "-inf"])
def test_a_negative_infinity_can_be_declared_missing(marker):
    table = pd.DataFrame({"x": [-np.inf, *range(29)], "z": np.arange(30.0) % 7})
    settings = {"preset": "plain", "epochs": 1, "validation_fraction": 0, "random_state": 0}
    gappy = table.replace(-np.inf, np.nan)
    declared = Regressor(missing=[marker], **settings).fit(table, table.z**2 % 5)
    expected = Regressor(**settings).fit(gappy, table.z**2 % 5).predict(gappy)
    assert (declared.predict(table) == expected).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tightknit.DataWarning")
@pytest.mark.parametrize("has_text_index", [False, True])
@pytest.mark.parametrize("orient", ["dict", "list", "series", "split", "tight", "records", "index"])
def test_every_orientation_of_to_dict_is_the_frame(orient, has_text_index):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"size": random.normal(size=60), "colour": ["red", "blue", None] * 20})
    frame.index = frame.index.map("row {}".format) if has_text_index else frame.index[::-1]
    y, settings = frame["size"].to_numpy(), {"preset": "plain", "epochs": 2, "random_state": 0}
    model = Regressor(**settings).fit(frame, y)
    for rows in (frame[:5], frame[:2], frame[:1]):
        assert_array_equal(model.predict(rows.to_dict(orient)), model.predict(rows))
    if not (has_text_index and orient == "index"):  # Only a fitted model can tell that from "dict".
        again = Regressor(**settings).fit(frame.to_dict(orient), y)
        assert_array_equal(again.predict(frame), model.predict(frame))


def test_a_dict_of_dicts_may_be_one_row_of_nested_cells():
    values = np.random.default_rng(0).normal(size=(60, 4))
    rows = [{"home": {"x": a, "y": b}, "work": {"x": c, "y": d}} for a, b, c, d in values.tolist()]
    model = Regressor(preset="plain", random_state=0).fit(rows, values[:, 0])
    assert_array_equal(model.predict(rows[0]), model.predict(rows[:1]))
    assert_array_equal(model.predict(pd.DataFrame(rows[:5]).to_dict()), model.predict(rows[:5]))
