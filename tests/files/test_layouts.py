"""Headers of several rows, notes and totals are told from the data, and can be named by hand."""

import warnings
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from cases import LINEAR, LINEAR_FLAGS
from numpy.testing import assert_allclose

from tightknit import Files, Regressor, load
from tightknit.files.reading import Expected
from tightknit.files.source import Source
from tightknit.runtime import budget
from tightknit.tables.sources.sheet import Sheet

pytestmark = pytest.mark.usefixtures("run")


def rows_of(n_rows, seed=0):
    random = np.random.default_rng(seed)
    towns, amounts = random.choice(["Bern", "Lyon", "Oslo"], n_rows), random.integers(1, 90, n_rows)
    return [
        [town, f"{random.normal():.2f}", str(y)] for town, y in zip(towns, amounts, strict=True)
    ]


def as_text(rows, delimiter=","):
    return "".join(delimiter.join(row) + "\n" for row in rows)


HEADER, ROWS = "town,x,y\n", rows_of(40)
BODY, SUM = as_text(ROWS), sum(int(row[2]) for row in ROWS)


def read(text, name="t.csv", **options):
    """The names, the rows as text, and all the warnings."""
    if text is not None:
        Path(name).write_text(text, "utf-8")
    with warnings.catch_warnings(record=True, action="always") as caught:
        sheets = list(Source.of(Files(name, **options)).sheets(Expected()))
    sheet = Sheet.concatenated(sheets, name)
    columns = [np.array(c.texts)[c.codes] for c in map(sheet.column, sheet.names)]
    return sheet.names, np.transpose(columns).tolist(), " ".join(str(w.message) for w in caught)


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [12, 40, 5000])
@pytest.mark.parametrize(
    "footer",
    [
        "Transactions Total,,{y}",
        "Total,{x},{y}",
        "Gesamt,{x},{y}",
        ",{x},{y}",
        "Total,,{y}\nAverage,,45",
        "Total,{x},{y}\n\nSource: a survey\n* provisional, and rounded",
        "Total,{x},{y}\nMean,0,45\nMin,-3,1\nMax,3,89",
        "Source: a survey,,",
        "\nNotes,,\nAll amounts are in thousands,,\nOffice,,",
        "(40 rows)",
        "Exported,2024-01-31",
        '"A note, in quotes,\nover two lines"',
    ],
)
def test_notes_and_totals_below_are_skipped(monkeypatch, n_rows, footer):
    monkeypatch.setattr(budget.Budget, "piece", 9000)
    rows = rows_of(n_rows)
    x, y = (sum(float(row[i]) for row in rows) for i in (1, 2))
    _, found, said = read(HEADER + as_text(rows) + footer.format(x=f"{x:.2f}", y=y))
    assert found == rows and "skipped the" in said


@pytest.mark.parametrize(
    "above",
    [
        'Where do you live?,"How far,\nroughly?",How much?\n{"ImportId":"A"},{"ImportId":"B"},{}\n',
        "Ticker,AAPL,AAPL\nDate,,\n",
        "5s,15s,20d\n",
        "Unit:,m,kg\nThe month of collection,3,3\nSeries:,A1K,A2K\n",
        f"Total,,{SUM}\n",
        "Released,31-01-2024,31-01-2024\n",
    ],
)
def test_rows_under_the_header_are_skipped(above):
    names, found, said = read(HEADER + above + BODY)
    assert (names, found) == (["town", "x", "y"], ROWS) and "skip=False" in said
    assert len(read(None, skip=False)[1]) > len(ROWS)


def test_a_survey_of_words_alone_loses_its_questions():
    rows = [[town, "yes" if int(y) % 2 else "no"] for town, _, y in ROWS]
    text = 'Q1,Q2\nWhere do you live?,Are you well?\n{"ImportId":"QID1"},{"ImportId":"QID2"}\n'
    assert read(text + as_text(rows))[:2] == (["Q1", "Q2"], rows)


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize(
    "row", ["Oslo,,", "Riga,0.5,7", "Riga,,7", ",0.5,7", "Oslo,NA,NA", "Oslo,0.1,99999", "Bern,?,7"]
)
def test_an_unusual_row_of_data_is_kept(row, is_first):
    rows = [row.split(","), *ROWS] if is_first else [*ROWS, row.split(",")]
    assert read(HEADER + as_text(rows))[1:] == (rows, "")


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize(
    ("usual", "row"),
    [
        (lambda i: ["Paris" if i % 2 else "Rome", "a"], ["New York", "first class"]),
        (lambda i: ["Paris" if i % 2 else "Rome", "a"], ["Oslo", ""]),
        (lambda i: [str(i), "a fine film"], ["12b", "Wow!"]),
        (lambda i: [str(i + 800), str(i % 7)], ["1.2M", "45k"]),
        (lambda i: [str(i + 800), str(i % 7)], ["USD 5", "<1"]),
        (lambda i: [str(38 + i % 3), ""], ["S", ""]),
        (lambda i: [f"n{i}", str(i % 7), "pass"], ["Bob", "NA", "fail"]),
        (lambda i: [f"Land {i}", str(100 + i % 900), "a"], ["China", "1.4e9", "a"]),
        (lambda i: ["card" if i % 2 else "cash", str(100 + i % 900)], ["wire", "9e6"]),
        (lambda i: ["Good" if i % 2 else "Poor", str(i), str(i % 7)], ["Average", "", "47.5"]),
    ],
)
@pytest.mark.parametrize("n_rows", [12, 3000])
def test_a_row_with_new_labels_or_spellings_is_kept(usual, row, is_first, n_rows):
    rows = list(map(usual, range(n_rows)))
    rows = [row, *rows] if is_first else [*rows, row]
    assert read(as_text([list("pqr")[: len(row)], *rows]))[1:] == (rows, "")


def test_totals_of_other_kinds():
    rows = [["US", *row] for row in ROWS]
    x = sum(float(row[1]) for row in ROWS)
    for last in (
        f"US,Total,{x:.2f},{SUM}",
        f"Total,,{x / 40:.2f},{SUM}",
        f"Mean,,{x / 40},{SUM / 40}",
    ):
        assert read(f"land,{HEADER}{as_text(rows)}{last}")[1] == rows
    numbers = [row[1:] for row in ROWS]
    assert read(f"x,y\n{as_text(numbers)}{x:.2f},{SUM}")[1] == numbers
    _, found, said = read(f"{HEADER}{BODY}Total,1,5")
    assert len(found) == 41 and "taken as a row. If it is none, give skip={'t.csv': '42'}" in said


@pytest.mark.parametrize("first", ["1,2,3,4,a", "1999,2004,1,1,a"])
def test_a_first_row_that_looks_like_a_series_is_data(first):
    rows = [[*map(str, np.random.default_rng(i).integers(1, 6, 4)), "b"] for i in range(50)]
    rows[9][0] = "1990"
    assert len(read(f"{first}\n{as_text(rows)}")[1]) == 51


def test_a_survey_that_lists_its_answers_under_a_question():
    rows = [[str(i), "yes", "Apple" * (i % 2), "Pear" * (i % 3 > 0)] for i in range(30)]
    names, found, _ = read("ID,Smoke?,Fruit?,\n,Response,Apple,Pear\n" + as_text(rows))
    assert (names, found) == (["ID", "Smoke? Response", "Fruit? Apple", "Fruit? Pear"], rows)


@pytest.mark.parametrize("seed", range(40))
def test_no_row_of_a_clean_table_is_skipped(seed):
    random = np.random.default_rng(seed)
    n_rows, letters = random.integers(3, 60), list("abcdefgh")
    makers = [
        lambda: random.integers(0, 3, n_rows).astype(str),
        lambda: random.pareto(1, n_rows).round(2).astype(str),
        lambda: np.where(random.random(n_rows) < 0.7, "", random.integers(99, size=n_rows)),
        lambda: np.sort(random.choice(letters, n_rows)),
        lambda: ["".join(random.choice(letters, 6)).title() for _ in range(n_rows)],
        lambda: [" ".join(random.choice(letters, random.integers(1, 14))) for _ in range(n_rows)],
    ]
    columns = [makers[i]() for i in [random.integers(2), *random.integers(6, size=3)]]
    rows = np.transpose(random.permutation(np.array(columns))).tolist()
    assert read("p,q,r,s\n" + as_text(rows))[1:] == (rows, "")


NUMBERS = as_text(np.random.default_rng(0).normal(size=(30, 5)).round(2).astype(str))
GROUPED = ["Men young", "Men old", "Women young", "Women old", "y"]


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("Men,,Women,,\nyoung,old,young,old,y\n", GROUPED),
        ("Men,,Women,,y\nyoung,old,young,old,\n", GROUPED),
        ("Men,Men,Women,Women,y\nyoung,old,young,old,y\n", GROUPED),
        ("A title\nMen,,Women\nyoung,old,young,old,y\n", GROUPED),
        ("a,,b,,y\n2019,2020,2019,2020,\n", ["a 2019", "a 2020", "b 2019", "b 2020", "y"]),
        ("a,,,,\nm,,w,,\nu,v,u,v,y\n", ["m u", "m v", "w u", "w v", "y"]),
        ("id,2019,2020,2021,2022\n", ["id", "2019", "2020", "2021", "2022"]),
        ("400,402,404,406,y\n", ["400", "402", "404", "406", "y"]),
        ("# a, b, c, d, e\n" * 150 + "a,b,c,d,y\n", list("abcdy")),
        ("p,q,r,s,t,u\n1,2,3,4,5,6\n\na,b,c,d,y\n", list("abcdy")),
        ("k,l,m,n,o\nA note\na,b,c,d,y\n", list("abcdy")),
        ("k,l,m,n,o\n" + "A note\n" * 5, [f"column{i}" for i in range(1, 6)]),
        ("A title,with,a,few,more,commas\na,b,c,d,y\n", list("abcdy")),
    ],
)
def test_headers(header, names):
    found, rows, _ = read(header + NUMBERS)
    assert (found, as_text(rows)) == (names, NUMBERS)


def test_several_rows_can_be_given_as_the_header(run):
    text = "In,,Out,,\na,b,c,d,y\n" + NUMBERS
    assert read(text, header=(1, 2))[0] == ["In a", "In b", "Out c", "Out d", "Out y"]
    said = run("train", "t.csv", "--header", "1,2", "--target", "y", *LINEAR_FLAGS).err
    assert "target (regression): 'Out y'" in said
    assert len(run("predict", "model.safetensors", "t.csv").out.splitlines()) == 31


def test_a_workbook_with_merged_headers_and_notes():
    book = openpyxl.Workbook()
    numbers = [list(map(float, line.split(","))) for line in NUMBERS.split()]
    for row in [["Men", None, "Women"], ["young", "old", "young", "old", "y"], *numbers, ["Note"]]:
        book.active.append(row)
    book.active.merge_cells("A1:B1"), book.active.merge_cells("C1:D1")
    book.save("t.xlsx")
    names, rows, _ = read(None, "t.xlsx")
    assert names == GROUPED and np.array(rows, float).tolist() == numbers
    assert len(read(None, "t.xlsx", skip=["3-4", -2])[1]) == 27


@pytest.mark.parametrize(
    "skip",
    [
        [1, 3, 14, 25, 46],
        ["1,3", "14", range(25, 26), "46-"],
        [1, 3, "Subtotal", -1],
        {"t.csv": "1,3,14,25,46", "other.csv": 5},
        ["t.csv=1,3,14,25,46", "other.csv=5"],
    ],
)
@pytest.mark.parametrize("piece", [200, 10**6])
def test_any_rows_can_be_skipped(monkeypatch, skip, piece):
    Path("t.csv").touch(), Path("other.csv").touch()
    monkeypatch.setattr(budget.Budget, "piece", piece)
    monkeypatch.setattr("tightknit.files.formats.delimited.HEAD", 8)
    rows = [["1", "2", "3"], *ROWS[:10], ["Subtotal", "1", "2"], *ROWS[10:20], ['"Subtotal']]
    text = '"An open quote\n' + HEADER + as_text([*rows, *ROWS[20:], ["Oslo", "1", "2"]])
    assert read(text, skip=skip) == (["town", "x", "y"], ROWS, "")


@pytest.mark.parametrize(
    "bad", [{"skip": 0}, {"skip": "5-2"}, {"skip": ""}, {"skip": len}, {"header": (2, 1)}]
)
def test_bad_lines_are_refused(bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))} must be"):
        Files("t.csv", **bad)


def test_rows_may_leave_off_columns_that_are_empty():
    assert read("town,x,y,note\n" + BODY)[1] == [[*row, ""] for row in ROWS]
    with pytest.raises(ValueError, match=r"line 3 has 3 cells.*ragged=True"):
        read("town,x,y,note\nOslo,1,2,late\n" + BODY)
    assert read(None, ragged=True)[1][:2] == [["Oslo", "1", "2", "late"], [*ROWS[0], ""]]


def test_row_names_as_r_writes_them():
    rows = [[f"r{i}", *row] for i, row in enumerate(ROWS)]
    names, found, said = read(HEADER + as_text(rows))
    assert (names, found) == (["column1", "town", "x", "y"], rows) and "ragged=True" in said
    assert read(None, ragged=True)[1] == [row[:3] for row in rows]


def test_a_header_in_a_comment_as_numpy_writes_it():
    for delimiter in " ,":
        numbers = np.random.default_rng(0).normal(size=(30, 3))
        np.savetxt("t.csv", numbers, delimiter=delimiter, header=delimiter.join("yab"))
        model = Regressor(**LINEAR).fit(Files("t.csv"), "y")
        assert list(model.columns_) == ["a", "b"]


def test_columns_that_line_up():
    rows = [[town, "" if i % 7 == 5 else x, y] for i, (town, x, y) in enumerate(ROWS)]
    text = "".join(f"{a:8}{b:>7}{c:>5}\n" for a, b, c in [["town", "x", "y"], *rows])
    with pytest.raises(ValueError, match="delimiter='fixed'"):
        read("A title that spans all the columns\n" + text)
    assert read(None, delimiter="fixed")[:2] == (["town", "x", "y"], rows)


def test_joined_exports_repeat_their_units():
    assert read((HEADER + ",[m],[kg]\n" + BODY) * 3)[1] == ROWS * 3


def test_the_summary_says_what_was_skipped_and_predictions_skip_it_too(run):
    Path("t.csv").write_text(f"Sales\n{HEADER},[m],[kg]\n{BODY}Total,,{SUM}\nSource: us\n")
    said = run("train", "t.csv", "--target", "y", *LINEAR_FLAGS).err
    for rows in ("text above line 2", "units on line 3", "totals on line 44", "notes on line 45"):
        assert f"\n  skipped: the {rows}\n" in said
    clean = pd.DataFrame(ROWS, columns=["town", "x", "y"]).astype({"x": float, "y": float})
    expected = load("model.safetensors").predict(clean)
    predicted = run("predict", "model.safetensors", "t.csv").out.split()[1:]
    assert_allclose(np.array(predicted, float), expected, rtol=1e-4)
