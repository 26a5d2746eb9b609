"""Random tables, saved in every format and spelling, give the frame's own model."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyarrow import csv as arrow_csv

from tightknit import Files, Regressor
from tightknit.files.formats import delimited
from tightknit.files.reading import Expected
from tightknit.files.source import Source
from tightknit.runtime.budget import Budget

pytestmark = [pytest.mark.usefixtures("run"), pytest.mark.filterwarnings("ignore")]

QUICK = {"preset": "fast", "hidden": 8, "epochs": 2, "n_jobs": 1, "random_state": 0}
WORDS = ["red", "Grün", "a,b", "c;d", 'say "hi"', "two\nlines", "東京", "it's", "A1", "x y"]


def random_frame(random):
    n_rows = int(random.integers(60, 400))
    start = pd.Timestamp("2021-01-01")
    makers = [
        lambda: random.normal(size=n_rows).round(2),
        lambda: (random.lognormal(6, 2, n_rows)).round(2),
        lambda: pd.array(random.integers(-50, 50, n_rows), "Int64"),
        lambda: random.choice(random.choice(WORDS, 4, replace=False), n_rows),
        lambda: pd.array(random.random(n_rows) < 0.4, "boolean"),
        lambda: start + pd.to_timedelta(random.integers(900, size=n_rows), "D"),
        lambda: start + pd.to_timedelta(random.integers(10**8, size=n_rows), "s"),
    ]
    frame = pd.DataFrame({f"c {i}": makers[i]() for i in random.permutation(len(makers))[:5]})
    for name in frame.columns[random.random(5) < 0.5]:
        frame[name] = frame[name].mask(random.random(n_rows) < 0.1)
    return frame.assign(y=random.normal(size=n_rows).round(2))


def as_text(frame, name, random):
    def pick(*choices):
        return choices[random.integers(len(choices))]

    sep = pick(",", ";", "\t", "|")
    options = {
        "sep": sep,
        "decimal": pick(".", "," if sep != "," else "."),
        "index": pick(True, False),
    }
    day = pick("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%Y/%m/%d")
    options |= {
        "date_format": day + pick(" %H:%M:%S", " %I:%M:%S %p"),
        "na_rep": pick("", "NA", "?", "NULL"),
    }
    options |= {
        "lineterminator": pick("\n", "\r\n"),
        "quoting": pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL),
    }
    text = pick("", "\ufeff", "A title\n\n") + frame.to_csv(**options)
    with pa.output_stream(name, pick(None, "gzip", "bz2", "zstd", "lz4")) as stream:
        stream.write(text.encode())


def as_workbook(frame, name, random):
    with Path(name).open("wb") as file:
        frame.to_excel(file, index=False, startrow=int(random.integers(3)))


def as_stream(frame, name, random):
    table = pa.table(frame)
    with pa.ipc.new_stream(name, table.schema) as writer:
        writer.write_table(table, 50)


WRITERS = {f"text {number}": as_text for number in range(6)} | {
    "arrow's csv": lambda frame, name, _: arrow_csv.write_csv(pa.table(frame), name),
    "polars' csv": lambda frame, name, _: pl.from_pandas(frame).write_csv(name),
    "parquet": lambda frame, name, _: frame.to_parquet(name),
    "polars' parquet": lambda frame, name, _: pl.from_pandas(frame).write_parquet(name),
    "feather": lambda frame, name, _: frame.to_feather(name),
    "polars' feather": lambda frame, name, _: pl.from_pandas(frame).write_ipc(name),
    "arrow stream": as_stream,
    "json": lambda frame, name, _: frame.to_json(name, orient="records", date_format="iso"),
    "json lines": lambda frame, name, _: pl.from_pandas(frame).write_ndjson(name),
    "workbook": as_workbook,
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_every_way_of_saving_gives_the_frames_model(seed, monkeypatch):
    frame = random_frame(random := np.random.default_rng(seed))
    model = Regressor(**QUICK).fit(frame.drop(columns="y"), frame.y)
    expected = model.predict(frame)
    for name, write in WRITERS.items():
        write(frame, name, random)
        twin = Regressor(**QUICK).fit(Files(name), "y")
        assert twin.columns_ == model.columns_, name
        assert_array_equal(twin.predict(frame), expected, name)
        assert_array_equal(model.predict(Files(name)), expected, name)
        with monkeypatch.context() as patch:
            patch.setattr(Budget, "piece", 3000)
            assert_allclose(model.predict(Files(name)), expected, atol=1e-5, err_msg=name)


ODD_CELLS = ["", " ", '""', '"a""b"', '"x,\ny"', '"x\r\n"', ' "p" ', 'q"r', "NA", "1e3", " 7 ", "é"]
ODD_LINES = ["", ",,", "a,b,c", "1,2,3,", "\ufeff4,5,6"]
BAD_LINES = ["1,2", '1,"2"x,3', '1,"2,3']


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_arrow_finds_the_cells_and_lines_that_python_does(seed, monkeypatch):
    random, lines = np.random.default_rng(seed), ["a,b,c"]
    for number in range(600):
        cells = [random.choice(ODD_CELLS) if random.random() < 0.02 else str(number) for _ in "abc"]
        odd = random.choice(ODD_LINES if number < 500 or seed % 4 else BAD_LINES)
        lines.append(odd if number > 110 and random.random() < 0.01 else ",".join(cells))
    Path("t.csv").write_bytes(["\n", "\r\n", "\r"][seed % 3].join(lines).encode())
    monkeypatch.setattr(Budget, "piece", int(random.integers(100, 3000)))

    def rows():
        try:
            return [
                (line, *(cell.as_py() for cell in cells))
                for sheet in Source.of(Files("t.csv")).sheets(Expected(["a"]))
                for line, *cells in zip(sheet.places.numbers, *sheet.columns.values(), strict=True)
            ]
        except ValueError as error:
            return str(error)

    quickly = rows()
    monkeypatch.setattr(delimited._Blocks, "_by_arrow", lambda self, text: None)
    assert rows() == quickly


def test_a_piece_that_fits_two_orders_is_read_as_the_whole_file_is(monkeypatch):
    days = pd.DataFrame({"day": pd.date_range("2024-03-01", periods=900, freq="h")})
    model = Regressor(**QUICK).fit(days, np.arange(900.0))
    days.to_csv("t.csv", index=False, date_format="%d/%m/%Y %H:%M")
    monkeypatch.setattr(Budget, "piece", 1000)
    assert_allclose(model.predict(Files("t.csv")), model.predict(days), rtol=1e-5)


@pytest.mark.parametrize(("cell", "message"), [("oops", "not a number"), ("inf", "infinite")])
def test_a_late_mistake_is_found_on_its_line(monkeypatch, cell, message):
    frame = pd.DataFrame({"x": np.arange(5000) / 8, "note": "two\nlines"})
    model = Regressor(**QUICK).fit(frame, frame.x)
    Path("t.csv").write_bytes(frame.to_csv(index=False).replace("\n500.0,", f"\n{cell},").encode())
    monkeypatch.setattr(Budget, "piece", 20_000)
    with pytest.raises(
        ValueError, match=f"line 8002: column 'x' holds '{cell}', which is {message}"
    ):
        model.predict(Files("t.csv"))
