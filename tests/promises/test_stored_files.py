"""What each released format wrote still opens, and gives the same answers. Never rewrite them."""

import json
import pickletools
import shutil
from dataclasses import fields
from pathlib import Path

import pytest
import safetensors.numpy
from numpy.testing import assert_allclose
from promises.stored import NEW, QUESTIONS

from tightknit import load
from tightknit.models import presets, storage

HERE = Path(__file__).parent
FOLDERS = [HERE / f"format_{number}" for number in range(1, storage.FORMAT_VERSION + 1)]


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def answers(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    return json.loads(Path("answers.json").read_text())


@pytest.mark.parametrize("name", QUESTIONS)
def test_the_answers_stand(name, answers):
    assert_allclose(QUESTIONS[name](name), answers[name], rtol=1e-4, atol=1e-5)


def test_a_model_opens_whole(answers):
    model = load("classes.safetensors")
    assert model.class_weight == {"low": 2.0} and model.settings_["hidden"] == (5, 4)
    assert model.classes_.tolist() == ["high", "low", "mid"] and len(model.history_) == 30
    assert list(model.columns_) == list(NEW) and model.columns_["when"] == "date"


def test_a_checkpoint_outlives_a_change_in_the_presets(answers, monkeypatch, capsys):
    monkeypatch.setitem(presets._EFFORTS, "default", presets._Effort(3, 64, 10, 0.4))
    name = "run.checkpoint"
    assert_allclose(QUESTIONS[name](name), answers[name], rtol=1e-4)
    assert "of member 2/2" in capsys.readouterr().err


def test_pickles_name_no_private_module(answers):
    for path in Path().glob("*.pickle"):
        words = {word for _, word, _ in pickletools.genops(path.read_bytes())}
        ours = {word for word in words if isinstance(word, str) and word.startswith("tightknit")}
        assert ours in ({"tightknit"}, {"tightknit.sklearn"}), path


def test_a_change_in_the_records_needs_a_new_format():
    found = {}

    def note(entry):
        if "record" in entry:
            found[entry["record"]] = set(entry["fields"])
        return entry

    for path in FOLDERS[-1].glob("*.safetensors"):
        json.loads(safetensors.numpy.load_file(path)["description"].tobytes(), object_hook=note)
    assert found == {name: {f.name for f in fields(k)} for name, k in storage._RECORDS.items()}
