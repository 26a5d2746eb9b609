"""One run names every column in doubt, and each message's flags cure its problem."""

import re
import shutil
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from advice import as_arguments, choices
from cases import LINEAR, LINEAR_FLAGS

from tightknit import Files, Regressor, load
from tightknit.cli.terminal import Warnings, flag_of, worded
from tightknit.runtime import budget
from tightknit.runtime.diagnostics import InputError, advice

pytestmark = pytest.mark.usefixtures("run")

N, MODEL = 200, "model.safetensors"
RANDOM = np.random.default_rng(0)
X, V = RANDOM.normal(size=N).round(2), RANDOM.integers(11, 999, N)
Y = (X + RANDOM.normal(size=N)).round(2)
DAYS = pd.Series(pd.date_range("2018-01-01", periods=N))
TRAIN = "train", "t.csv", "--target", "y", *LINEAR_FLAGS


def among(values, *cells):
    """The values as text, with the cells in place of some in the middle."""
    texts = np.array(values).astype(str).astype(object)
    texts[50 : 50 + 7 * len(cells) : 7] = cells
    return texts


def save(columns, name="t.csv"):
    pd.DataFrame({"x": X, "y": Y} | columns).to_csv(name, index=False)


@pytest.fixture
def refusal(run, monkeypatch):
    """Runs a command that is refused, and checks that each choice of its advice lets it through."""

    def refusal(*arguments):
        errors = []
        with monkeypatch.context() as patch:
            patch.setattr("tightknit.cli.worded", lambda e: errors.append(e) or worded(e))
            said = run(*arguments, status=2).err
        assert errors[0].advised
        for cures in choices(errors[0]):
            run(*arguments, *as_arguments(cures, said))
        return said

    return refusal


STRAYS = {
    "a long cell": {"v": among(V, "long " * 30)},
    "a comma among points": {"v": among(X, "1,5")},
    "several words": {"v": among(V, "a=b", "it's", "--x", "$(ls)", "two\nlines")},
    "many words": {"v": among(V, *(f"w{i}" for i in range(12)))},
    "odd names": {"a=b": among(V, "no"), "it's $x": among(V, "no"), "-v": among(V, "nope")},
    "infinities": {"v": among(X, "inf", "-1e999"), "w": among(V, "long " * 30)},
    "dates": {"v": among(DAYS.dt.date, "2018-02-30", "soon")},
    "the target too": {"y": among(Y, "refused"), "v": among(V, "refused")},
}


@pytest.mark.slow
@pytest.mark.parametrize("limit", [(), ("--max-memory", "1GB")])
@pytest.mark.parametrize("case", STRAYS)
def test_strays_are_all_named_and_cured(run, refusal, monkeypatch, case, limit):
    monkeypatch.setattr(budget, "SAMPLE_ROWS", 70)
    monkeypatch.setattr(budget.Budget, "piece", 500)
    monkeypatch.setattr("tightknit.files.formats.delimited.HEAD", 8)
    save(columns := STRAYS[case])
    said = refusal(*TRAIN, *limit, "--task", "regression")
    assert all(f"column {name!r} holds" in said for name in columns), said
    pd.read_csv("t.csv", dtype=str).drop(range(50, 150)).to_csv("clean.csv", index=False)
    run("train", "clean.csv", *TRAIN[2:])
    said = refusal("evaluate", MODEL, "t.csv", *limit)
    assert all(f"column {name!r} holds" in said for name in columns), said


@pytest.mark.slow
@pytest.mark.parametrize(
    "columns",
    [
        {
            "d": DAYS[:12].repeat(17)[:N].dt.strftime("%d/%m/%Y").values,
            "n": [f"1,{v:03}" for v in V],
        },
        {"d": DAYS.dt.strftime("%y-%m-%d"), "v": among(V, "no")},
    ],
)
def test_ambiguous_columns_are_all_named(refusal, columns):
    pd.DataFrame({"y": V} | columns).to_csv("t.csv", index=False)
    said = refusal(*TRAIN)
    assert all(f"column {name!r} holds" in said for name in columns)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\nA note\n", 30).replace("A note\n", "", 27).encode(),
        lambda text: text.replace("\n", ",extra\n", 90).replace(",extra", "", 40).encode(),
        lambda text: (
            text.replace("\n", '\n"An open quote\n', 9).replace('"An open quote\n', "", 8).encode()
        ),
        lambda text: text.replace(",", "~").encode(),
        lambda text: text.replace("v", "x").encode(),
        lambda text: text.replace("v", "é").encode("cp1252"),
        lambda text: text.encode("utf-16"),
    ],
)
def test_a_layout_that_is_refused_is_cured(refusal, change):
    save({"v": V})
    Path("t.csv").write_bytes(change(Path("t.csv").read_text()))
    refusal(*TRAIN)


def test_a_stray_weight_gets_no_advice_that_would_fail(run):
    save({"w": among(V, "bad")})
    assert run(*TRAIN, "--weight", "w", status=2).err.endswith("a weight must be 0 or more.\n")


def test_lines_to_skip_are_of_one_file(run):
    save({}), save({}, "u.csv")
    lines = Path("u.csv").read_text().splitlines(keepends=True)
    Path("u.csv").write_text("".join([*lines[:50], "A note\n", *lines[50:]]))
    assert "--skip 'u.csv=51'" in run("train", "u.csv", *TRAIN[1:], status=2).err
    assert "400 rows" in run("train", "u.csv", *TRAIN[1:], "--skip", "u.csv=51").err


WARNED = {
    "left out": {
        "id": V + np.arange(N) * 1000,
        "row": range(N),
        "code": [f"c{i}" for i in range(N)],
    },
    "zeros": {"v": [f"{v:05}" for v in V % 60]},
    "padded dates": {"v": DAYS[:50].repeat(4).dt.strftime("%d%m%Y").values},
    "dates as numbers": {"date": DAYS.dt.strftime("%d%m%Y").astype(int)},
    "mostly words": {"v": np.where(np.arange(N) % 4, np.where(X > 0, ">120", "*****"), V % 40)},
    "a measurement": {"dose": range(N)},
    "many classes": {"y": [f"{v:05}" for v in V % 40]},
    "a sentinel": {"y": np.where(np.arange(N) % 6, Y, -200)},
    "counts": {"y": RANDOM.poisson(0.6, N)},
    "a leak": {"copy": Y},
    "subtotals": {"x": np.where(np.arange(N) % 20 == 9, "Subtotal", np.where(X > 0, "a", "b"))},
}


@pytest.mark.slow
@pytest.mark.parametrize("case", WARNED)
def test_the_advice_of_a_warning_ends_it(run, monkeypatch, case):
    save(WARNED[case])
    shown, show = [], Warnings.__call__
    monkeypatch.setattr(Warnings, "__call__", lambda s, m, *_: shown.append(m) or show(s, m))
    said = run(*TRAIN).err
    advised = [warning for warning in shown if getattr(warning, "advised", None)]
    assert advised
    for warning in advised:
        for cures in choices(warning):
            assert worded(warning) not in run(*TRAIN, *as_arguments(cures, said)).err


def test_a_target_of_many_classes_is_named_with_its_cure(run):
    save(WARNED["many classes"])
    assert "as 40 classes. If it holds amounts, give --numeric 'y'" in run(*TRAIN).err


@pytest.mark.parametrize("index", [V % 5, DAYS, np.array(["a", "b"])[V % 2]])
def test_an_unnamed_index_can_be_kept(run, index):
    pd.DataFrame({"x": X, "y": Y}, index).to_csv("t.csv")
    [flag] = re.findall(r"To keep 'column1', give (--\w+) 'column1'", run(*TRAIN).err)
    assert "Warning" not in run(*TRAIN, flag, "column1").err
    assert load(MODEL).columns_["column1"] != "ignore"


def test_keywords_can_be_pasted_into_python():
    save({"v": among(V, "it's"), "w": among(X, "a", "b")})
    with pytest.raises(ValueError, match="give missing=") as caught:
        Regressor(**LINEAR).fit(Files("t.csv"), "y")
    for keyword in re.findall(r"give (\w+=\{.*?\})", str(caught.value)):
        with warnings.catch_warnings(action="ignore"):
            eval(f"Regressor(**LINEAR, {keyword})").fit(Files("t.csv"), "y")
    assert str(InputError(advice("missing", {np.str_("a"): np.int64(7)}))) == "missing={'a': 7}"


@pytest.mark.skipif(not shutil.which("bash") or Path("/").drive != "", reason="needs bash")
@pytest.mark.parametrize("text", ["a b", "it's", "$(ls) `ls` *", "\x1b[31m'\\", "a\nb", "é", "-1"])
def test_a_shell_passes_any_advised_text_on_unchanged(text):
    flags = flag_of("missing", f"={ {text: text}!r}") + " " + flag_of("sheet", f"={text!r}")
    passed = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {flags}"]).decode()
    assert passed.split("\0") == ["--missing", f"{text}={text}", "--sheet", text, ""]
