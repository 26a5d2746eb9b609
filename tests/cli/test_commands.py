"""The commands, from a file to a model and back."""

import csv
import gzip
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import PENGUINS, without_intervals
from numpy.testing import assert_allclose
from sklearn import metrics

import tightknit
from tightknit.solvers.minibatch import MiniBatchRun

QUICK = ["--hidden", "16", "--epochs", "5", "--threads", "1"]
MODEL = "model.safetensors"


def table_of(text):
    return pd.read_csv(io.StringIO(text), dtype={"code": str})


@pytest.mark.slow
def test_train_evaluate_and_predict_agree(run):
    trained = run("train", PENGUINS, "--target", "Species", "--test", PENGUINS, "--threads", 1)
    assert "target (classification, 3 classes): 'species'" in trained.err
    assert trained.out == run("evaluate", MODEL, PENGUINS).out

    scores = json.loads(run("evaluate", MODEL, PENGUINS, "--json").out)
    predicted = table_of(run("predict", MODEL, PENGUINS, "--proba").out)
    penguins = pd.read_csv(PENGUINS)
    assert list(predicted) == ["species", "p_Adelie", "p_Chinstrap", "p_Gentoo"]
    assert scores["rows"] == len(penguins)
    assert scores["accuracy"] == np.mean(predicted.species == penguins.species) > 0.95
    in_python = tightknit.load(MODEL).predict_proba(penguins)
    assert_allclose(predicted.iloc[:, 1:], in_python, rtol=1e-6)
    assert_allclose(scores["log_loss"], metrics.log_loss(penguins.species, in_python), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "task", "header"),
    [
        ("--target grade", "classification, 4 classes", "grade"),
        ("--target up --class-weight true=2", "classification, 2 classes", "up"),
        ("--target grade --task regression", "regression", "grade"),
        ("--target grade --loss poisson", "regression", "grade"),
        ("--target up --target high", "multilabel classification", "up,high"),
        ("--target amount --target other", "regression", "amount,other"),
        ("--target x --loss quantile --quantiles 0.1,0.9", "regression", "x_q0.1,x_q0.9"),
        ("--target x --weight grade --group id", "regression", "x"),
        ("--target code --validation data.csv", "classification, 3 classes", "code"),
    ],
)
def test_tasks(run, frame, flags, task, header):
    trained = run("train", "data.csv", *flags.split(), "--test", "data.csv", *QUICK)
    assert f"target ({task})" in trained.err
    assert trained.out == run("evaluate", MODEL, "data.csv").out
    lines = run("predict", MODEL, "data.csv").out.splitlines()
    assert (lines[0], len(lines)) == (header, len(frame) + 1)


def test_regression_scores(run, frame):
    run("train", "data.csv", "--target", "amount", "--target", "other", *QUICK)
    truth, predicted = frame[["amount", "other"]], table_of(run("predict", MODEL, "data.csv").out)
    scores = json.loads(run("evaluate", MODEL, "data.csv", "--json").out)
    assert without_intervals(scores) == pytest.approx(
        {
            "rows": 120,
            "rmse": metrics.mean_squared_error(truth, predicted) ** 0.5,
            "mae": metrics.mean_absolute_error(truth, predicted),
            "r2": metrics.r2_score(truth, predicted),
        },
        abs=1e-5,
    )
    frame.head(1).to_csv("one.csv", index=False)
    assert json.loads(run("evaluate", MODEL, "one.csv", "--json").out)["r2"] is None


def test_flags_reach_the_estimator(run, frame):
    flags = "--hidden 8,4 --activation relu,tanh --no-bias -C 2 --epochs 2 --seed 3 --quiet"
    roles = "--target grade --class-weight 0=2 --drop x --categorical high --numeric id"
    assert run("train", "data.csv", *flags.split(), *roles.split()).out == ""
    model = tightknit.load(MODEL)
    given = {"hidden": (8, 4), "activation": ("relu", "tanh"), "bias": False, "C": 2}
    given |= {"epochs": 2, "random_state": 3, "verbose": 0, "class_weight": {0: 2}}
    assert {name: model.get_params()[name] for name in given} == given
    assert [model.columns_.get(name) for name in ("id", "x", "high")] == [
        "number",
        None,
        "category",
    ]


def test_a_row_is_predicted_alike_in_any_file(run, frame):
    run("train", "data.csv", "--target", "amount", *QUICK)
    row = frame[frame.code == "007"].head(1)
    expected = table_of(run("predict", MODEL, "data.csv").out).amount[row.index]
    for text in (
        row.to_csv(),
        row.iloc[:, ::-1].rename(columns=str.upper).to_csv(sep=";", decimal=","),
        row.to_csv(index=False, header=False),
        row.drop(columns="amount").to_csv(index=False, header=False),
    ):
        Path("one.csv").write_text(text)
        assert_allclose(table_of(run("predict", MODEL, "one.csv").out).amount, expected, atol=1e-5)


def test_the_model_remembers_how_values_were_written(run):
    rows = [f"{day}/01/2024;{day},5;{day % 2}" for day in range(1, 29)]
    Path("data.csv").write_text("\n".join(["day;x;y", *rows, "1/1/2024;lost;1", "1/1/2024;1;"]))
    trained = run("train", "data.csv", "--target", "y", "--missing", "lost", *QUICK)
    assert "left out 1 row with no target, the first on line 31" in trained.err
    Path("same.csv").write_text("day;x\n02/01/2024;1,500\n02/01/2024;lost\n")
    Path("clean.csv").write_text("day,x\n2024-01-02,1.5\n2024-01-02,\n")
    same, clean = (run("predict", MODEL, name, "--proba").out for name in ("same.csv", "clean.csv"))
    assert same == clean


def test_a_model_fitted_on_an_array_reads_columns_by_position(run, frame):
    X = frame[["x", "other"]]
    model = tightknit.Regressor(hidden=(16,), epochs=2, n_jobs=1).fit(X.to_numpy(), frame.amount)
    model.save(MODEL)
    for header in (True, False):
        X.to_csv("two.csv", index=header, header=header)
        predicted = table_of(run("predict", MODEL, "two.csv").out).iloc[:, 0]
        assert_allclose(predicted, model.predict(X.to_numpy()), atol=1e-5)
    assert "it has 8 where the model expects 2" in run("predict", MODEL, "data.csv", status=2).err


def test_kept_columns_and_users_text(run, frame):
    run("train", "data.csv", "--target", "word", *QUICK)
    keep = ["--keep", "code", "--keep", "x", "--keep", "word"]
    assert run("predict", MODEL, "data.csv", *keep, "-o", "out.csv.gz").out == ""
    with gzip.open("out.csv.gz", "rt", newline="") as file:
        code, x, given, predicted = zip(*csv.reader(file), strict=True)
    assert code == ("code", *frame.code)
    assert x == ("x", *map(str, frame.x))
    assert set(given) == {"word_given", "'=yes", "\x1b[31mno"}
    assert set(predicted) <= {"word", "'=yes", "\x1b[31mno"}
    assert "\\x1b[2J" in run("predict", MODEL, "\x1b[2J.csv", status=2).err


def test_an_unseen_class_counts_as_wrong(run, frame):
    run("train", "data.csv", "--target", "grade", *QUICK)
    frame.assign(grade=9).to_csv("new.csv", index=False)
    evaluated = run("evaluate", MODEL, "new.csv", "--json")
    assert json.loads(evaluated.out)["accuracy"] == 0
    assert "no class '9'" in evaluated.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target amont", "no column 'amont'. Did you mean 'amount'?"),
        ("--target x --drop x", "column 'x' two roles"),
        ("--target x --class-weight balanced", "--class-weight does not apply to regression"),
        (
            "--target code --task classification --delta 2",
            "--delta does not apply to classification",
        ),
        ("--target grade --class-weight 7=2", "'7', which is not a class"),
        ("--target code --task regression", "holds 'A1', which is not a number"),
        ("--target x --target up --task classification", "must be 0 or 1; 'x' is not"),
        ("--target x --weight other", "a weight must be 0 or more"),
        ("--target x --hidden 8,a", "expected a list such as 256,256"),
        ("--target x --solver adan", "Did you mean 'adam'?"),
        ("--target x --encoding klingon", "not a known text encoding"),
        ("--target x --test none.csv", "none.csv: No such file"),
        (
            "--target x --validation data.csv --group id",
            "--validation takes the place of --group. Leave out --group.",
        ),
        ("--target x -o data.csv", "also an input"),
        ("--target x -o none/model", "Cannot write"),
        ("--target x -o .", "not a regular file"),
    ],
)
def test_a_mistake_gets_one_message_and_harms_no_file(run, frame, flags, message):
    Path(MODEL).write_text("earlier")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    refused = run("train", "data.csv", *flags.split(), status=2)
    assert message in refused.err
    assert (refused.out, refused.err.count("Error")) == ("", 1)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_mistakes_in_predicting(run, frame):
    run("train", "data.csv", "--target", "amount", *QUICK)
    frame.drop(columns=["x", "up"]).to_csv("less.csv", index=False)
    for arguments, message in [
        ([MODEL, "less.csv"], "lacks the columns 'x', 'up'"),
        ([MODEL, "data.csv", "--proba"], "regression gives no probabilities"),
        ([MODEL, "data.csv", "-o", MODEL], "also an input"),
        (["data.csv", "data.csv"], "data.csv"),
    ]:
        assert message in run("predict", *arguments, status=2).err


def test_ctrl_c_saves_nothing(run, frame, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(MiniBatchRun, "step", interrupt)
    run("train", "data.csv", "--target", "x", status=130)
    assert not Path(MODEL).exists()


def test_version(run):
    assert run("--version").out == f"tightknit {tightknit.__version__}\n"


def test_help_loads_no_numerical_library():
    script = "from tightknit.cli import main; main(['train', '--help'])"
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", script],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "--target" in done.stdout
    assert not any(name in done.stderr for name in ("numpy", "numba", "sklearn"))


def test_flags_that_are_easily_confused(run, frame):
    assert "use -o" in run("train", "data.csv", "--output", "model.bin", status=2).err
    flags = "--quantiles 0.5 --epochs 1 --n-members 1 --random-state 1 --n-jobs 1"
    run("train", "data.csv", "--target", "grade", *flags.split())  # quantiles are of amounts
    assert tightknit.load("model.safetensors").settings_["loss"] == "quantile"
