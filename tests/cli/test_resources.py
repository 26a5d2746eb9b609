"""Outputs lose nothing, and input past a limit is refused in little time and memory."""

import csv
import errno
import gzip
import io
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from cases import LINEAR, LINEAR_FLAGS

from tightknit import Classifier, Regressor, load
from tightknit.files import survey
from tightknit.runtime import budget
from tightknit.training.members.progress import Silence

MODEL = "model.safetensors"
TRAIN = "train", "data.csv", "--target", "amount", *LINEAR_FLAGS
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's limits and devices")


@pytest.mark.parametrize("cell", ["a\r=1+1", "a\n=1+1", "a;=1+1", "a\t=1+1", 'a",=1'])
def test_kept_text_is_one_quoted_cell(run, frame, cell):
    run(*TRAIN)
    frame.assign(note=cell).to_parquet("later")
    text = run("predict", MODEL, "later", "--keep", "note").out
    assert [row[0] for row in csv.reader(io.StringIO(text, newline=""))] == ["note", *[cell] * 120]
    assert text.startswith('note,amount\n"a')


def test_text_that_gains_a_quote_gets_one_warning_and_a_way_out(run, frame):
    frame.assign(y=np.where(frame.x > 0, "+ve", "-ve"), key="-Nx3kQ").to_csv("data.csv")
    run("train", "data.csv", "--target", "y", *LINEAR_FLAGS)
    said = run("predict", MODEL, "data.csv", "--keep", "key")
    assert said.out.splitlines()[1] in ("'-Nx3kQ,'+ve", "'-Nx3kQ,'-ve")
    assert said.err.count("Warning") == 1 and "--out FILE.parquet" in said.err
    assert not run("predict", MODEL, "data.csv", "--keep", "key", "-o", "p.parquet").err
    assert set(pd.read_parquet("p.parquet").to_numpy().ravel()) == {"-Nx3kQ", "+ve", "-ve"}


def test_another_targets_model_is_replaced_only_if_it_is_named(run, frame):
    assert "Replaced" not in run(*TRAIN).err
    assert f"Replaced the earlier {MODEL}" in run(*TRAIN, "--quiet").err
    other = "train", "data.csv", "--target", "x", *LINEAR_FLAGS
    said = run(*other, status=2).err
    assert "holds a model of 'amount'" in said and "epoch" not in said
    assert "Replaced" in run(*other, "-o", MODEL).err


def test_export_names_its_formats(run, frame):
    run(*TRAIN)
    assert ".onnx" in run("export", MODEL, "-o", "model.txt", status=2).err
    assert not Path("model.txt").exists()


@pytest.mark.slow
@on_linux
@pytest.mark.parametrize("ending", ["2>&1 | head -1", "2>/dev/full"])
def test_training_outlives_standard_error(frame, ending):
    command = (
        f"set -o pipefail; {Path(sys.executable).with_name('tightknit')} {' '.join(TRAIN)} {ending}"
    )
    assert subprocess.run(["bash", "-c", command], capture_output=True).returncode == 0
    assert load(MODEL).target_names_ == ("amount",)


def test_a_model_that_cannot_be_renamed_is_kept(run, frame, monkeypatch):
    def refuse(self, target):
        raise PermissionError(errno.EACCES, "In use", str(self))

    monkeypatch.setattr(Path, "replace", refuse)
    said = run(*TRAIN, status=2).err
    [kept] = set(Path().resolve().iterdir()) - {Path("data.csv").resolve()}
    assert str(kept) in said and load(kept).target_names_ == ("amount",)


def deep_json(path):
    path.write_text('{"a":' * 2000 + "1" + "}" * 2000)


def deep_list(path):
    path.write_text('{"a":' + "[" * 200 + "]" * 200 + "}")


def packed(start, repeated):
    return lambda path: path.write_bytes(
        gzip.compress(start) + gzip.compress(repeated * 10**6) * 400
    )


def stray_cell(path):
    book = openpyxl.Workbook()
    for row in [["x", "y"], *[[1, 2]] * 50]:
        book.active.append(row)
    book.active["Z1048576"] = "stray"
    book.save(path)


def not_a_model(path):
    with path.open("wb") as file:
        file.truncate(10**9)


MEASURED = """
import resource, sys
from tightknit.cli import main
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
try:
    main(sys.argv[1:])
finally:
    print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


def measured(*arguments):
    """The process, and its peak in MB."""
    done = subprocess.run(
        [sys.executable, "-c", MEASURED, *arguments], capture_output=True, text=True
    )
    return done, int(done.stdout.split()[-1]) * 1024 / 1e6


@pytest.mark.slow
@on_linux
@pytest.mark.parametrize(
    ("write", "command", "message"),
    [
        (deep_json, "train", "limit of 100 levels of nesting"),
        (deep_list, "train", "limit of 100 levels of nesting"),
        (packed(b"", b"a"), "train --max-memory 700MB", "line 1 is past the limit of 16,000,000"),
        (packed(b"x,y\n" + b"1,2\n" * 999, b","), "train --max-memory 700MB", "line 1001 is past"),
        (packed(b'x,y\n1,"', b"a" * 9 + b"\n"), "train --max-memory 700MB", "limit is 16,000,000"),
        (lambda path: path.write_text("," * 2_000_000), "train", "1,000,000 columns"),
        (stray_cell, "train", "Z1048576"),
        (not_a_model, "inspect", "not a tightknit model"),
    ],
)
def test_input_past_a_limit_is_refused_cheaply(tmp_path, monkeypatch, write, command, message):
    monkeypatch.chdir(tmp_path)
    write(Path("input"))
    done, peak = measured(*command.split(), "input", *["--target", "y"] * (command != "inspect"))
    assert done.returncode == 2 and message in done.stderr and peak < 600


@on_linux
@pytest.mark.slow
@pytest.mark.alone
def test_a_streamed_run_stays_within_its_limit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(10_000, 30))).add_prefix("x")
    rows = frame.assign(c="a label", y=frame.x0).to_csv(index=False).partition("\n")
    Path("t.csv").write_text(rows[0] + "\n" + rows[2] * 100)
    limit, quick = ("--max-memory", "700MB"), ("--preset", "fast", "--epochs", "1", "--hidden", "8")
    for command in (
        ["train", "t.csv", "--target", "y", *quick],
        ["predict", MODEL, "t.csv", "-o", "p.csv"],
    ):
        done, peak = measured(*command, *limit)
        assert done.returncode == 0 and peak < 700, done.stderr


@pytest.fixture
def streamed(frame, monkeypatch):
    monkeypatch.setattr(budget, "SAMPLE_ROWS", 60)
    return *TRAIN, "--max-memory", "1GB"


@on_linux
def test_a_full_temporary_folder_is_named(run, streamed, monkeypatch):
    run(*TRAIN)
    usual = tempfile.TemporaryFile

    def full(*arguments, **options):
        return usual(**options) if "dir" in options else Path("/dev/full").open("r+b")

    def fill(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    said = run(*streamed, status=2).err
    assert "Set TMPDIR" in said and "(1 MB)" in said
    monkeypatch.setattr("shutil.copyfileobj", fill)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"x\n1\n")))
    assert "Set TMPDIR" in run("predict", MODEL, "-", "-o", "p.csv", status=2).err


def test_a_file_that_is_rewritten_between_passes_is_refused(run, frame, streamed, monkeypatch):
    usual = survey.Survey.describe

    def rewrite(self, task):
        frame[::-1].to_csv("data.csv", index=False)
        return usual(self, task)

    monkeypatch.setattr(survey.Survey, "describe", rewrite)
    assert "changed while it was being read" in run(*streamed, status=2).err


def test_a_second_run_on_a_checkpoint_is_refused(frame, monkeypatch):
    def fit():
        return Regressor(hidden=4, epochs=2, n_members=1, checkpoint="run").fit(
            frame[["x"]], frame.amount
        )

    def intrude(*_):
        with pytest.raises(ValueError, match="Another run is using the checkpoint run"):
            fit()
        refusals.append(True)

    refusals = []
    monkeypatch.setattr(Silence, "advance", intrude)
    fit()
    assert refusals and {path.name for path in Path().iterdir()} == {"data.csv", "run"}
    assert fit().history_


@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize("settings", [LINEAR, {"preset": "fast", "epochs": 3, "random_state": 0}])
def test_targets_of_any_size_score_alike(frame, scale, settings):
    X, y = frame[["x"]], frame.amount
    usual, scaled = (Regressor(**settings).fit(X, y * factor) for factor in (1, scale))
    assert scaled.score(X, y * scale) == pytest.approx(usual.score(X, y), abs=1e-4)
    assert scaled.evaluate(X, y * scale)["r2"] == pytest.approx(usual.score(X, y), abs=1e-4)


def test_huge_weights_are_refused(run, frame):
    model, weights = Classifier(**LINEAR).fit(frame[["x"]], frame.high), np.full(120, 1e306)
    for method in (model.fit, model.score, model.evaluate, model.partial_fit):
        with pytest.raises(ValueError, match=r"sample_weight has 1e\+306 in row 0, but the limit"):
            method(frame[["x"]], frame.high, weights)
    frame.assign(w=weights).to_csv("data.csv")
    assert "limit for a weight" in run(*TRAIN, "--weight", "w", status=2).err
