"""Numbers and dates in odd spellings, and cells that mean the same wherever they stand."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from cases import LINEAR, LINEAR_FLAGS
from numpy.testing import assert_allclose, assert_array_equal

from tightknit import Classifier, Files, Regressor, load
from tightknit.runtime import budget

pytestmark = [pytest.mark.usefixtures("run"), pytest.mark.filterwarnings("ignore")]

N = 300
RANDOM = np.random.default_rng(0)
X, V = RANDOM.normal(size=N).round(2), RANDOM.integers(-50, 3000, N)
Y = X + RANDOM.normal(size=N)
HOURS = pd.Series(
    pd.Timestamp("2018-01-01") + pd.to_timedelta(RANDOM.integers(20_000, size=N), "h")
)
DAYS = HOURS.dt.normalize()


def saved(name="t.csv", **columns):
    pd.DataFrame({"x": X, "y": Y} | columns).to_csv(name, index=False)
    return name


def parsed(model, X, name="v"):
    """A column as the model reads it."""
    table = model._reader.table(model._fitted, X)
    return table.column(table.schema.names.index(name))


def seconds(dates):
    return (dates - pd.Timestamp(0)).dt.total_seconds()


@pytest.mark.parametrize("spell", ["{:05}", "{:+06}", "{:08.2f}"])
def test_padded_measurements_are_numbers(run, spell):
    saved(v=(cells := list(map(spell.format, V))), y=cells[::-1])
    said = run("train", "t.csv", "--target", "y", *LINEAR_FLAGS).err
    assert "target (regression)" in said
    assert_array_equal(parsed(load("model.safetensors"), Files("t.csv")), V)


@pytest.mark.parametrize("in_file", [False, True])
def test_a_measurement_may_count_the_rows(in_file):
    def kinds(estimator, y, **columns):
        given = (Files(saved(**columns, y=y)), "y") if in_file else (pd.DataFrame(columns), y)
        return estimator(**LINEAR).fit(*given).columns_

    rows = np.arange(N)
    found = kinds(Regressor, Y + rows / 50, x=X, dose=rows, depth=rows + 1, row=rows)
    assert found == {"x": "number", "dose": "number", "depth": "number", "row": "ignore"}
    assert kinds(Classifier, X > 0, x=Y, dose=rows)["dose"] == "number"
    assert kinds(Classifier, rows // 100, x=X, Nummer=rows)["Nummer"] == "ignore"


def test_a_column_that_is_mostly_words_is_categories():
    cells = np.where(np.arange(N) % 4, np.where(X > 0, ">120", "*****"), V % 120)
    with pytest.warns(UserWarning, match="among numbers, so the column is taken as labels") as said:
        model = Regressor(**LINEAR).fit(Files(saved(v=cells, w=cells[::-1])), "y")
    assert model.columns_["v"] == model.columns_["w"] == "category" and len(said) >= 2


@pytest.mark.slow
@pytest.mark.parametrize("source", ["file", "text", "numbers"])
@pytest.mark.parametrize(
    ("pattern", "dates"),
    [
        ("%Y%m%d:%H%M", HOURS),
        ("%d%m%Y", DAYS),
        ("%m%d%Y", DAYS),
        ("%Y%m%d%H", HOURS),
        ("%Y%m%d%H%M", HOURS),
        ("%Y%m%d%H%M%S", HOURS),
        ("%Y%j", DAYS),
        ("%Y%m", DAYS - pd.to_timedelta(DAYS.dt.day - 1, "D")),
    ],
)
def test_dates_of_digits_need_only_be_declared(pattern, dates, source):
    cells = dates.dt.strftime(pattern)
    cells = (
        cells.astype(int) if source == "numbers" and ":" not in pattern else cells.str.lstrip("0")
    )
    table = pd.DataFrame({"x": X, "v": cells})
    X_given, y = (Files(saved(v=cells)), "y") if source == "file" else (table, Y)
    Regressor(**LINEAR, kinds={"v": "date"}).fit(X_given, y).save("m")
    assert_array_equal(parsed(model := load("m"), X_given), seconds(dates))
    assert_array_equal(parsed(model, table[:1]), seconds(dates[:1]))


@pytest.mark.slow
@pytest.mark.parametrize("is_scoped", [False, True])
@pytest.mark.parametrize(
    ("pattern", "dates"),
    [
        ("%Y%m%d:%H%M", HOURS),
        ("%d%m%Y", DAYS),
        ("%y%m%d", DAYS),
        ("%Y%m", DAYS - pd.to_timedelta(DAYS.dt.day - 1, "D")),
        ("%Y-%d-%m", DAYS),
        ("%m.%d.%Y", DAYS),
        ("%a %b %d %H:%M:%S %Y", HOURS),
        ("%Hh, day %j of %Y", HOURS),
        ("%G-W%V", DAYS - DAYS.dt.weekday * pd.Timedelta(days=1)),
        ("t=%d/%b/%Y:%I%p", HOURS),
    ],
)
def test_any_spelling_of_a_date_can_be_given(run, pattern, dates, is_scoped):
    others = {
        "year": 2011 + V % 9,
        "iso": DAYS.dt.strftime("%d %b %Y"),
        "amount": 10001 + 29 * abs(V),
    }
    saved(v=(cells := dates.dt.strftime(pattern)), **others)
    flag = f"v={pattern}" if is_scoped else pattern
    run("train", "t.csv", "--target", "y", *LINEAR_FLAGS, "--date-format", flag)
    model = load("model.safetensors").set_params(date_format=None)
    assert list(model.columns_.values()) == ["number", "date", "number", "date", "number"]
    assert_array_equal(parsed(model, Files("t.csv")), seconds(dates))
    row = {"x": 0, "v": cells[0], "year": 2011, "iso": "2018-01-01", "amount": 1}
    for cell in (cells[0], dates[0].to_pydatetime()):
        assert parsed(model, row | {"v": cell}) == seconds(dates)[0]


def test_a_pattern_with_a_zone_and_the_end_of_a_day():
    table = pd.DataFrame({"v": ["31012024 24:00 +0100", "01022024 06:30 +0100"] * 5})
    model = Regressor(**LINEAR, date_format={"v": "%d%m%Y %H:%M %z"}).fit(table, np.arange(10))
    first = dt.datetime(2024, 1, 31, 23, tzinfo=dt.UTC).timestamp()
    assert_array_equal(parsed(model, table[:2]), [first, first + 6.5 * 3600])
    assert model._fitted.origin.spelling("v").zones == (3600,)


def test_dates_that_are_unclear_or_do_not_fit_are_refused():
    files = Files(saved(v=1012018 + 1000000 * (V % 9) + 10000 * (V % 7)), date="v")
    with pytest.raises(ValueError, match=r"date_format=\{'v': '%d%m%Y'\} or"):
        Regressor(**LINEAR).fit(files, "y")
    model = Regressor(**LINEAR, date_order="mdy").fit(files, "y")
    assert parsed(model, {"x": 0, "v": 2012018}) == pd.Timestamp("2018-02-01").timestamp()
    with pytest.raises(ValueError, match=r"'13012018', which is not a date such as '11232001'"):
        Regressor(**LINEAR, date_format="v=%m%d%Y").fit(Files(saved(v=[13012018] * N)), "y")
    with pytest.raises(ValueError, match="date_format must use the codes of strptime"):
        Files("t.csv", date_format="YYYYMMDD")
    with pytest.warns(UserWarning, match="No column of t.csv is spelled as date_format='w=%Y'"):
        Regressor(**LINEAR, date_format="w=%Y").fit(Files("t.csv"), "y")


CELLS = "0x1F 0X1f -nan +nan nan(1) NAN inf 1e999 1e3 +5 .5 5. 1_0 1d5 1,5 ١٢ 12% $5 5kg true (5) -"


@pytest.mark.slow
@pytest.mark.parametrize("cell", CELLS.split())
@pytest.mark.parametrize("values", [V, X], ids=["whole", "decimal"])
def test_a_cell_means_the_same_on_every_line(monkeypatch, values, cell):
    model = Regressor(**LINEAR).fit(Files(saved(v=values)), "y")
    outcomes = []
    for row, piece in [(5, 10**6), (250, 10**6), (250, 300), (N - 1, 1)]:
        monkeypatch.setattr(budget.Budget, "piece", piece)
        saved(v=np.where(np.arange(N) == row, cell, values))
        try:
            outcomes.append(str(parsed(model, Files("t.csv"))[row]))
        except ValueError as error:
            assert f"line {row + 2}: column 'v' holds {cell!r}" in str(error)
            outcomes.append("refused")
    assert len(set(outcomes)) == 1, outcomes


@pytest.mark.parametrize("piece", [10**6, 1])
@pytest.mark.parametrize(("first", "later"), [("${}", "€{}"), ("{}", "{} kg")])
def test_a_late_change_of_unit_is_refused_in_any_pieces(monkeypatch, first, later, piece):
    model = Regressor(**LINEAR).fit(Files(saved(v=V)), "y")
    monkeypatch.setattr(budget.Budget, "piece", piece)
    saved(v=[(first if i < 250 else later).format(abs(v)) for i, v in enumerate(V)])
    with pytest.raises(ValueError, match="line 252: column 'v'"):
        model.predict(Files("t.csv"))


def test_a_declared_kind_lets_a_prediction_pass_over_strays():
    model = Regressor(**LINEAR).fit(Files(saved(v=V)), "y")
    expected = model.predict(Files(saved(v=np.where(V % 9, V, np.nan))))
    saved(v=np.where(V % 9, V.astype(str), "unknown"))
    with pytest.warns(UserWarning, match="taken as missing"):
        assert_allclose(model.predict(Files("t.csv", numeric="v")), expected)
