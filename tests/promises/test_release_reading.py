"""A stored model reads its columns as it did, where a new one would type them otherwise."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tightknit import Files, Regressor, load

ROW = np.arange(120)
TABLE = pd.DataFrame(
    {
        "id": ROW,
        "day": [f"2024-01-{1 + i % 9:02}" for i in ROW],
        "word": np.array(["NA", "?", " a", "no", "250.0"])[ROW % 5],
        "power": [f"{i % 7} bhp" for i in ROW],
        "single": pd.Categorical(np.float32([0.1, 0.7])[ROW % 2]),
        "zipcode": 98000 + ROW % 4,
    }
)
Y = ROW % 9 + ROW % 5 + ROW % 7 + ROW % 2 + ROW / 50
LATER = TABLE[:12].assign(word=[*TABLE.word[:8], "No", "a", "250", "NULL"])
SMALL = {"hidden": 4, "epochs": 6, "n_members": 1, "random_state": 0, "n_jobs": 1}


def write_table(path):
    nested = {
        "flags": [[i % 2 == 0] for i in range(120)],
        "tags": [["c,d"] if i % 3 else ["c", "d"] for i in range(120)],
        "point": [{"x": i % 3} for i in range(120)],
        "long": 2**60 + ROW % 3,
    }
    TABLE.assign(**nested, y=Y).to_parquet(path)


@pytest.fixture
def answers(tmp_path, monkeypatch):
    monkeypatch.chdir(
        shutil.copytree(Path(__file__).parent / "format_1/reading", tmp_path / "copy")
    )
    return json.loads(Path("answers.json").read_text())


def test_a_model_of_a_frame(answers):
    model = load("frame.safetensors")
    assert model.columns_["day"] == "category" and model.columns_["id"] == "number"
    with pytest.warns(UserWarning, match="'NULL', 'No', 'a'"):
        assert_allclose(model.predict(LATER), answers["frame"], rtol=1e-4)


@pytest.mark.filterwarnings("error")
def test_a_model_of_a_file(answers):
    write_table("t.parquet")
    assert_allclose(
        load("file.safetensors").predict(Files("t.parquet"))[:12], answers["file"], rtol=1e-4
    )


@pytest.mark.filterwarnings("ignore")
def test_a_checkpoint_of_a_frame(answers, capsys):
    for _ in range(2):  # the second finds it in today's format
        model = Regressor(**SMALL, checkpoint="run.checkpoint").fit(TABLE, Y)
        assert "resuming" in capsys.readouterr().err
        assert_allclose(model.predict(LATER), answers["frame"], rtol=1e-3)


# Format 2 left the doses out as row numbers, and took the padded numbers as codes.
GUESSED = pd.DataFrame({"x": ROW % 7, "dose": ROW, "padded": [f"{i % 9 - 2:04}" for i in ROW]})


@pytest.mark.filterwarnings("ignore")
def test_a_checkpoint_keeps_the_kinds_that_were_guessed(tmp_path, capsys):
    path = shutil.copy(Path(__file__).parent / "format_2/reading/run.checkpoint", tmp_path)
    for _ in range(2):
        model = Regressor(**SMALL, checkpoint=path).fit(GUESSED, Y)
        assert "resuming" in capsys.readouterr().err
        assert model.columns_ == {"x": "number", "dose": "ignore", "padded": "category"}
    assert set(Regressor(**SMALL).fit(GUESSED, Y).columns_.values()) == {"number"}
