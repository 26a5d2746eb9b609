"""Files as people save them read like clean ones, or are refused with the cause."""

import csv
import datetime as dt
import gzip
import io

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from tightknit import Files
from tightknit.files.formats.opening import open_sheets
from tightknit.files.reading import Expected, Reading
from tightknit.files.writing import csv_chunks
from tightknit.tables.inference.features import why_useless
from tightknit.tables.inference.guessing import guess
from tightknit.tables.notation.dates import parse_dates
from tightknit.tables.origin import Origin
from tightknit.tables.parsing.parser import Parser
from tightknit.tables.rules import Rules
from tightknit.tables.table import Categories

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = "city,size,price\nZürich,1,1.5\nRome,2,-20.25\nZürich,,1234.5\n"
READ = {"city": ["Zürich", "Rome", "Zürich"], "size": [1, 2, None], "price": [1.5, -20.25, 1234.5]}


@pytest.fixture
def open_text(tmp_path):
    def open_text(text, expected=(), **options):
        path = tmp_path / "data.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        [sheet] = open_sheets(path, Reading(str(path), Files(path, **options), Expected(expected)))
        return sheet

    return open_text


@pytest.fixture
def open_cells(open_text):
    """A reader of a file whose column x holds the cells."""

    def open_cells(cells, delimiter=";", **ways):
        rows = [f'"{cell}"{delimiter}a' for cell in cells]
        return Parser(open_text("\n".join([f"x{delimiter}y", *rows]), expected=["x"]), **ways)

    return open_cells


def as_list(column):
    if isinstance(column, Categories):
        return [column.labels[code] if code >= 0 else None for code in column.codes]
    return [None if np.isnan(value) else value for value in column]


def guessed(sheet):
    return {name: as_list(guess(Parser(sheet), name)[1]) for name in sheet.names}


def seconds(*moment):
    return dt.datetime(*moment, tzinfo=dt.UTC).timestamp()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        gzip.compress(CLEAN.encode(), mtime=0),
        "\ufeff" + CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n  \n\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ",\n").replace("price,", "price"),
        CLEAN + ",,\n,,\n",
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",,", ",NA,").replace(",", " ").replace("Rome", '"Rome"'),
        CLEAN.replace(",,", ",?,").replace(",", "   ").replace("\n", " \n  "),
        CLEAN.replace("city,size,price", "'city','size','price'"),
        CLEAN.replace(",", " , ").replace("Rome", '"Rome"'),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
        CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1\u00a0234"),
        CLEAN.replace("1234.5", '"$1,234.50"').replace("-20.25", "($20.25)"),
        CLEAN.replace("-20.25", "\u22122.025E1"),
        CLEAN.replace("-20.25", "20.25-").replace("1.5", "150%"),
        CLEAN.replace("ü", "u\u0308", 1),
        *(CLEAN.replace(",,", f",{word},") for word in ("NA", "?", "n/a", "NULL", "-", "#DIV/0!")),
    ],
)
def test_ways_of_saving(open_text, text):
    assert guessed(open_text(text)) == READ


@pytest.mark.parametrize("expected", [[], ["Price"]])
@pytest.mark.parametrize(
    "above",
    ["Sales\n\n", "Sales, 2024\n", "Sales,,\n,,\n", "sep=,\n", "Made,2024-01-01,\nBy,Al,\n"],
)
def test_titles_are_skipped(open_text, above, expected):
    with pytest.warns(UserWarning, match="skipped the text above line"):
        assert guessed(open_text(above + CLEAN, expected=expected)) == READ


def test_the_expected_names_pick_the_header(open_text):
    with pytest.warns(UserWarning, match="above line 2"):
        assert guessed(open_text("Where,What,What\n" + CLEAN, expected=["price"])) == READ
    assert open_text("2019,2020\n1,2\n", expected=["2020"]).names == ["2019", "2020"]


def test_skipped_rows_are_reported(open_text):
    with pytest.warns(UserWarning, match="totals on line 5"):
        assert guessed(open_text(CLEAN + "Total,3,1215.75\n")) == READ
    with pytest.warns(UserWarning, match="empty rows, the first on line 3"):
        assert guessed(open_text(CLEAN.replace("Rome", ",,\nRome"))) == READ


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("1,2,a\n3,4,b\n", ["column1", "column2", "column3"], 2),
        ("1,,,\n3,4,5,6\n", ["column1", "column2", "column3", "column4"], 2),
        ("1,5;2,5\n3,5;4,5\n", ["column1", "column2"], 2),
        ("x\n1,5\n2\n3,5\n", ["x"], 3),
        ("1.0e+00 -2.5e-01\n3.0e+00 4.0e+00\n", ["column1", "column2"], 2),
        ("unit price\n1 234\n12 345.5\n", ["unit price"], 2),
        ("day of sale\n31 Jan 2024\n1 Feb 2024\n", ["day of sale"], 2),
        ("net weight\n1 kg\n2 kg\n", ["net weight"], 2),
        ("a,x\nb,x\n", ["column1", "column2"], 2),
        ("p,q\na,x\nb,x\n", ["p", "q"], 2),
        ("0,1,2\n7,8,9\n", ["0", "1", "2"], 1),
        (",y\n0,5\n", ["column1", "y"], 1),
        ('x\n1\n""\n\n3\n', ["x"], 3),
    ],
)
def test_headers(open_text, text, names, rows):
    sheet = open_text(text)
    assert (sheet.names, len(sheet)) == (names, rows)


def test_the_layout_can_be_given(open_text):
    text = ("a,b,c\n" + CLEAN.replace(",", "~")).encode("cp1252")
    assert guessed(open_text(text, encoding="cp1252", delimiter="~", header=2)) == READ
    assert len(open_text(CLEAN, header=False)) == 4
    with pytest.raises(ValueError, match=r"no column 'price'.*give delimiter="):
        open_text(CLEAN.replace(",", "~")).find("price")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (CLEAN + "Bern,1\n", "line 5 has 2 cells, but line 1 has 3"),
        (CLEAN + "Bern,1,2,5\n", "line 5 has 4 cells"),
        ('a,b\n1,"x\n2,y\n', "line 2: a quoted cell does not end"),
        (CLEAN.encode("cp1252"), "encoding='cp1252'"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged gzip"),
        ('a,b\n"two\nlines",1\n\nx,2\ny,3\nz,oops\n', "line 7: column 'b' holds 'oops'"),
        (CLEAN.replace("1.5", "inf"), "line 2: column 'price' holds 'inf', which is infinite"),
        (CLEAN.replace("1.5", "1e999"), "infinite"),
        (CLEAN.replace("1.5", "$1").replace("1234.5", "€2"), "holds '€2'"),
        (CLEAN.replace("1.5", "1_000"), "holds '1_000'"),
        ("a;b\n1.234;x\n12;y\n", "line 2: column 'a' holds '1.234'.*decimal="),
        ('a,b\n12,x\n"1,234",y\n', "line 3: column 'a' holds '1,234'.*decimal="),
        ("a,b\n01/02/2024,x\n", "line 2: column 'a' holds '01/02/2024'.*date_order="),
        ("a,b\n2024-01-01,x\n2024-01-02,x\n2024-02-30,x\n", "line 4.*not a date"),
    ],
)
def test_refusals_name_the_cause(open_text, text, message):
    with pytest.raises(ValueError, match=message):
        guessed(open_text(text))


@pytest.mark.parametrize(
    "text",
    [
        *("2024-01-31", "2024/1/31", "31/01/2024", "1/31/24", "31.01.2024", "31-Jan-24"),
        *("31 January 2024", "Jan 31, 2024", "Wed, 31 Jan 2024 00:00:00 GMT", "31JAN2024"),
        *("2024-01-31T02:30:00+02:30", "2024-01-30 19:00-05", "1/31/2024 12:00 AM"),
        "Jan-31-2024",
    ],
)
def test_date_spellings(open_cells, text):
    kind, column = guess(open_cells([text, "NA"]), "x")
    assert (kind, as_list(column)) == ("date", [seconds(2024, 1, 31), None])


@pytest.mark.parametrize("text", ["2024-04", "2024/04", "Apr 2024", "2024Q2", "2024-Q2", "Q2 2024"])
def test_a_month_or_a_quarter_is_its_first_day(open_cells, text):
    kind, column = guess(open_cells([text, "NA"]), "x")
    assert (kind, as_list(column)) == ("date", [seconds(2024, 4, 1), None])


def test_what_settles_an_ambiguous_value(open_text, open_cells):
    assert guessed(open_text("a;b\n1.234;0,5\n"))["a"] == [1234]
    assert guessed(open_text("a\tb\n1.234\t0,5\n"))["a"] == [1234]
    assert guessed(open_text("a;b\n1.234;0.5\n"))["a"] == [1.234]
    assert guessed(open_text("a,b\n1.234,5\n"))["a"] == [1.234]
    assert guessed(open_text("a,b\n01/02/2024,13/02/2024\n"))["a"] == [seconds(2024, 2, 1)]
    comma, usual = Rules(decimal=((None, "comma"),)), Origin(notations={"number": "comma"})
    assert as_list(open_cells(["1,234"], rules=comma).read("x", "number")) == [1.234]
    assert as_list(open_cells(["1,234"], origin=usual).read("x", "number")) == [1.234]
    assert as_list(open_cells(["1,234.5", "0.5"], origin=usual).read("x", "number")) == [
        1234.5,
        0.5,
    ]
    with pytest.raises(ValueError, match=r"line 3.*'0\.5', which is not a number"):
        open_cells(["1,234", "0.5"], origin=usual).read("x", "number")
    with pytest.raises(ValueError, match=r"'0\.5', which is not a number"):
        open_cells(["0.5"], rules=comma).read("x", "number")


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (["TRUE", "false", "?"], "boolean", [1, 0, None]),
        (["yes", "no"], "category", ["yes", "no"]),
        (["007", "12"], "category", ["007", "12"]),
        (["12345678901234567"], "category", ["12345678901234567"]),
        (["None", "Na", "NA", "-"], "category", ["None", "Na", None, "-"]),
        (["1.2.10", "1.3.11"], "category", ["1.2.10", "1.3.11"]),
        (["2010-11", "2011-12", "2012-13"], "category", ["2010-11", "2011-12", "2012-13"]),
        (["4711-05", "Expo 2020"], "category", ["4711-05", "Expo 2020"]),
        (["a", "b", "1,234"], "category", ["a", "b", "1,234"]),
        (["01:30", "0:00:05"], "number", [5400, 5]),
    ],
)
def test_kinds(open_cells, cells, kind, expected):
    found, column = guess(open_cells(cells), "x")
    assert (found, as_list(column)) == (kind, expected)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "3+"] * 3, r"line 4: column 'x' holds '3\+' among numbers"),
        ([f"{n} {'kg' if n % 2 else 'lb'}" for n in range(20)], "several units"),
        (["Rome", "Rome", "rome"], "line 4: column 'x' holds 'rome', and other rows hold 'Rome'"),
    ],
)
def test_doubtful_categories_are_reported(open_cells, cells, message):
    with pytest.warns(UserWarning, match=message):
        assert guess(open_cells(cells), "x")[0] == "category"


def test_the_users_words_for_missing(open_cells):
    rules = Rules(missing=((None, "-999"), ("x", "refused")))
    reader = open_cells(["1", "-999", "-999.0", "refused"], rules=rules)
    assert as_list(guess(reader, "x")[1]) == [1, None, None, None]


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("x", [f"Name {n}" for n in range(30)], "identifiers"),
        ("x", [f"City {n % 25}" for n in range(100)], None),
        ("x", range(1, 31), "row numbers"),
        ("year", range(1990, 2020), None),
        ("OrderId", [7, 3, 12], "identifiers"),
        ("identifier", [7, 3, 12], "identifiers"),
        ("shop_id", [7, 3, 7], None),
        ("paid", [7, 3, 12], None),
        ("x", ["", "NA"], "empty"),
    ],
)
def test_useless_columns(open_cells, name, cells, reason):
    assert why_useless(name, *guess(open_cells(cells), "x")) == reason


@pytest.mark.parametrize("delimiter", ",;\t")
def test_random_tables_come_back_exactly(open_text, delimiter):
    random = np.random.default_rng(0)
    numbers = random.normal(size=15_000) * 10.0 ** random.integers(-9, 9, 15_000)
    words = random.choice(["a,b", 'say "hi"', "c;d", "two\nlines", "e\tf"], len(numbers)).tolist()
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("w", "n"), *zip(words, numbers, strict=True)])
    read = guessed(open_text(text.getvalue()))
    assert read["w"] == words
    assert_array_equal(read["n"], numbers)


def test_written_text_is_no_formula():
    cells = ["=1+1", "@x", "+a", "-2+3", "-1.5", "-1e-05", "-", "<=50K", "a,b", ""]
    written = ["'=1+1", "'@x", "'+a", "'-2+3", "-1.5", "-1e-05", "-", "<=50K", '"a,b"', '""']
    with pytest.warns(UserWarning, match="written with ' in front") as caught:
        text = "".join(csv_chunks([pa.table({"=y": cells})]))
    assert text.splitlines() == ["'=y", *written] and len(caught) == 1


@pytest.mark.parametrize(
    "kind",
    [
        pa.large_string(),
        pa.string_view(),
        pa.dictionary(pa.int8(), pa.string()),
        pa.dictionary(pa.int32(), pa.large_string()),
        pa.binary(),
        pa.large_binary(),
    ],
    ids=str,
)
def test_every_type_of_text_is_escaped_and_quoted(kind):
    cells = pa.array(["=1+1", "a,b", None, "-1.5"], kind)
    with pytest.warns(UserWarning, match="written with ' in front"):
        text = "".join(csv_chunks([pa.table({"y": cells, "n": [1, 2, 3, 4]})]))
    assert text.splitlines() == ["y,n", "'=1+1,1", '"a,b",2', ",3", "-1.5,4"]


def test_a_written_list_stays_in_one_cell():
    assert "".join(csv_chunks([pa.table({"y": [[1, 2], [3]]})])) == 'y\n"[1, 2]"\n[3]\n'


@pytest.mark.parametrize(
    "text", ["1969-12-31", "2024-02-29T23:59:01.25", "2023-02-29", "2024-01-01 24:00:00"]
)
def test_a_column_of_iso_dates_reads_as_it_does_among_other_spellings(text):
    assert_array_equal(parse_dates([text], "dmy"), parse_dates([text, "1 Jan 2024"], "dmy")[:1])
