"""What the commands say about the data and the model: warnings, summaries and the report."""

import io
import json
import re
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import PENGUINS
from sklearn.metrics import accuracy_score

import tightknit
from tightknit.training.members import progress

QUICK = ["--hidden", "16", "--epochs", "15", "--n-members", "2", "--threads", "1"]
MODEL = "model.safetensors"
MARKUP = '<script>alert("$x^$")</script>[red]{{7*7}}'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.texts = set(), [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts += [text.strip()] if text.strip() else []

    def after(self, text):
        return self.texts[self.texts.index(text) + 1 :]


@pytest.fixture
def crossed(run):
    """y = 1000 + 10 a b + noise, which no linear model explains. `key` has many categories."""
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.normal(size=(1500, 3)), columns=["a", "noise", "b"])
    table["key"] = [f"k{key}" for key in generator.integers(600, size=1500)]
    table["y"] = 1000 + 10 * table.a * table.b + generator.normal(size=1500)
    table.to_csv("crossed.csv", index=False)
    return table


@pytest.mark.slow
def test_the_summary_and_the_importances_tell_signal_from_noise(run, crossed):
    trained = run("train", "crossed.csv", "--target", "y", "--preset", "fast", "--report", "r.html")
    results = tightknit.load(MODEL)._model.held_out_scores
    assert results["network"]["r2"] > 0.9 and results["linear"]["r2"] < 0.05
    assert results["constant"]["rmse"] == pytest.approx(crossed.y.std(ddof=0), rel=1e-4)
    summary = re.search(r"On 1,500 held-out rows:\n(.*\n){4}", trained.err)[0]
    assert summary in run("inspect", MODEL).out
    bars = Page("r.html").after("Permutation importances")[1:9]
    rises = dict(zip(bars[::2], map(float, bars[1::2]), strict=True))
    assert min(rises["a"], rises["b"]) > 8 and max(rises["noise"], rises["key"]) < 0.3


def test_the_linear_rival_is_a_good_one(run, frame):
    run("train", "data.csv", "--target", "amount", *QUICK, "--validation", "data.csv")
    assert tightknit.load(MODEL)._model.held_out_scores["linear"]["r2"] > 0.99


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "headings"),
    [
        ("--target up", {"Confusion matrix", "ROC", "Calibration"}),
        ("--target grade --test data.csv --loss hinge", {"Confusion matrix", "ROC"}),
        ("--target up --target high --validation-fraction 0", {"missed", "Calibration"}),
        ("--target x --target other --quantiles 0.1,0.5", {"Residuals: x", "Residuals: other"}),
        ("--target grade --loss poisson", {"Predicted against actual: grade"}),
    ],
)
def test_each_task_gets_a_self_contained_report(run, frame, flags, headings):
    run("train", "data.csv", *flags.split(), *QUICK, "--report", "r.html")
    page = Page("r.html")
    assert headings | {"Learning curves", "Settings", "left out (identifiers)"} <= set(page.texts)
    assert all(address.startswith("data:") for address in page.addresses)


@pytest.mark.slow
def test_a_report_from_python_counts_what_predict_gives(tmp_path):
    table = pd.read_csv(PENGUINS).dropna()
    y = table.pop("sex")
    model = tightknit.Classifier(preset="fast", random_state=0).fit(table[::2], y[::2])
    model.report(tmp_path / "r.html", table[1::2], y[1::2])
    page, predicted = Page(tmp_path / "r.html"), model.predict(table[1::2])
    assert page.after("accuracy")[0] == f"{accuracy_score(y[1::2], predicted):.4g}"
    counts = [text for text in page.after("Confusion matrix")[:9] if text.isdecimal()]
    assert counts == [str(n) for n in pd.crosstab(y[1::2], predicted).to_numpy().flat if n]


@pytest.mark.slow
def test_users_text_stays_text(run, frame):
    frame.assign(word=np.where(frame.x > 0, MARKUP, "\x1b[2J")).rename(
        columns={"other": MARKUP + "\x1b[2J\nx", "word": "<b>"}
    ).to_csv("data.csv", index=False)
    for target in ("<b>", MARKUP + "\x1b[2J\nx"):
        said = run(
            "train", "data.csv", "--target", target, *QUICK, "--report", "r.html", "-o", MODEL
        )
        described = run("inspect", MODEL).out
        assert "\x1b" not in said.err + described and MARKUP in described
        page = Page("r.html")
        assert not page.tags & {"script", "b"} and any(MARKUP in text for text in page.texts)


@pytest.mark.parametrize(
    ("target", "copy"),
    [
        ("grade", lambda frame: frame.grade.map(dict(enumerate("dbca")))),
        ("high", lambda frame: frame.x.where(frame.high == 1)),
        ("amount", lambda frame: np.exp(-frame.amount / 5)),
    ],
)
def test_a_column_that_gives_the_target_away_is_named(run, frame, target, copy):
    frame[["x", "code", target]].assign(later=copy(frame)).to_csv("data.csv", index=False)
    said = run("train", "data.csv", "--target", target, *QUICK).err
    assert re.findall(r"Column '(\w+)' alone", said) == ["later"]


def test_unseen_categories_are_counted(run, frame):
    run("train", "data.csv", "--target", "amount", *QUICK)
    frame.head(4).assign(code=["B2", "007", "B2", None]).to_csv("new.csv", index=False)
    for command in ("predict", "evaluate"):
        assert re.search(
            "'code': 2 rows with .* unseen .*: 'B2'", run(command, MODEL, "new.csv").err
        )


def test_a_terminal_gets_a_bar_and_a_log_gets_lines(run, frame, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    for quiet_seconds, epochs in [(np.inf, [15]), (0, [*range(1, 16)])]:
        monkeypatch.setattr(progress, "_QUIET_SECONDS", quiet_seconds)
        said = run("train", "data.csv", "--target", "amount", *QUICK).err
        assert [int(n) for n in re.findall(r"member 2/2  epoch (\d+)/15  loss", said)] == epochs
        assert "\x1b[" not in said.replace("\\x1b[", "")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Terminal())
    run("train", "data.csv", "--target", "amount", *QUICK)
    assert re.search("validation .*left", sys.stderr.getvalue())


def test_outputs_and_limits_are_checked_before_training(run, frame, monkeypatch):
    train = "train", "data.csv", "--target", "x"
    for flags, message in [
        (["--report", "none/r.html"], "Cannot write"),
        (["--report", "data.csv"], "also an input"),
        (["--report", MODEL], "cannot both"),
        (["--hidden", "100000,100000"], "parameters in one network, and the limit"),
        (["--n-members", "1000000000"], "members, and the limit"),
        (["--epoch", "3"], "--epochs"),
    ]:
        said = run(*train, *flags, status=2).err
        assert message in said and "loss" not in said
    monkeypatch.setitem(sys.modules, "jinja2", None)
    assert 'pip install "tightknit[report]"' in run(*train, "--report", "r.html", status=2).err
    with pytest.raises(ValueError, match="100,001 classes, and the limit"):
        tightknit.Classifier().fit(np.zeros((100_001, 1)), np.arange(100_001))


def test_export_writes_beside_the_model(run, frame):
    run("train", "data.csv", "--target", "amount", *QUICK)
    run("export", MODEL)
    tightknit.load(MODEL).to_onnx("twin.onnx")
    assert Path("model.onnx").read_bytes() == Path("twin.onnx").read_bytes()
    assert "also an input" in run("export", MODEL, "-o", MODEL, status=2).err


@pytest.mark.slow
def test_a_report_opens_with_its_verdict_and_ends_with_training(run, crossed):
    crossed.assign(y=crossed.y > 1005, id=range(1500)).to_csv("t.csv", index=False)
    run("train", "t.csv", "--target", "y", "--preset", "fast", "--report", "r.html")
    run("evaluate", MODEL, "t.csv", "--report", "seen.html")
    texts = Page("r.html").texts
    order = ["The model clearly beats giving every row the same answer.", "Lift", "Gains"]
    order += ["Precision and recall", "Worst segments", "Rows explained", "Warnings about the data"]
    places = [texts.index(text) for text in [*order, "Settings", "Learning curves"]]
    assert places == sorted(places)
    assert "No verdict: the model was trained on these rows." in Page("seen.html").texts
    assert "training rows" in (
        warned := "".join(Page("seen.html").after("Warnings about the data")[:2])
    )
    assert "'id'" not in warned


def test_inspect_and_a_notebook_say_when_and_on_what_but_no_cell(run, frame):
    table = frame.rename(columns={"other": MARKUP}).astype({"x": object})
    table.loc[5, "x"] = "a secret"
    table.to_csv("data.csv", index=False)
    said = run("train", "data.csv", "--target", "amount", "--numeric", "x", *QUICK).err
    facts, model = json.loads(run("inspect", MODEL, "--json").out), tightknit.load(MODEL)
    assert facts == model.describe() and facts["scores"] == model.scores_ and facts["n_rows"] == 120
    assert abs(pd.Timestamp(facts["trained_at"]) - pd.Timestamp.now("UTC")) < pd.Timedelta("1h")
    assert "a secret" in said and "a secret" not in str(facts) and "'x'" in str(facts["warnings"])
    Path("view.html").write_text(model._repr_mimebundle_()["text/html"], "utf-8")
    view = Page("view.html")
    assert {MARKUP, "rmse", f"Scores on {model.scores_['rows']} held-out rows"} <= set(view.texts)
    assert "script" not in view.tags and "sk-" in tightknit.Regressor()._repr_html_()
