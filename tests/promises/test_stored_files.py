"""What each released format wrote still opens, and gives the same answers. Never rewrite them."""

import json
import pickletools
import re
import shutil
from importlib import import_module
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from promises.stored import BY_FORMAT, NEW, QUESTIONS

from tightknit import load
from tightknit.data_checks.entity_search import EntitySearch
from tightknit.runtime.stored_names import RECORDS
from tightknit.storage import format as storage
from tightknit.storage.migrations import MIGRATIONS
from tightknit.tasks.catalogue import import_tasks
from tightknit.training.plan import presets

HERE = Path(__file__).parent
FOLDERS = sorted(HERE.glob("format_*"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def answers(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    return json.loads(Path("answers.json").read_text())


@pytest.mark.parametrize(
    ("answers", "name"),
    [(folder, name) for folder, names in zip(FOLDERS, BY_FORMAT, strict=True) for name in names],
    ids=lambda value: getattr(value, "name", value),
    indirect=["answers"],
)
def test_the_answers_stand(name, answers):
    assert_allclose(BY_FORMAT[-1][name](name), answers[name], rtol=1e-4, atol=1e-5)


def our_records():
    """Every record of the library's, without any that a test has added."""
    import_tasks()
    import_module("tightknit.storage.migrations")
    return {name: row for name, row in RECORDS.items() if row[0].__module__[:10] == "tightknit."}


def test_the_fixtures_hold_nearly_every_record():
    """The others need a pretrained encoder, or a checkpoint."""
    paths = [path for folder in FOLDERS for path in folder.glob("*.safetensors")]
    stored = b"".join(storage.to_bytes(storage.read(path)[0]) for path in paths)
    absent = {name for name in our_records() if f'"record": "{name}"'.encode() not in stored}
    assert absent == {
        "sentences",
        "sentence_encoder",
        "embedding_rules",
        "format_1_planner",
        "format_2_planner",
        "fold_inputs",
    }


def test_a_model_opens_whole(answers):
    model = load("classes.safetensors")
    assert model.class_weight == {"low": 2.0} and model.settings_["hidden"] == (5, 4)
    assert model.classes_.tolist() == ["high", "low", "mid"] and len(model.history_) == 30
    assert list(model.columns_) == list(NEW) and model.columns_["when"] == "date"


def test_a_checkpoint_outlives_a_change_in_the_presets(answers, monkeypatch, capsys):
    monkeypatch.setitem(presets._EFFORTS, "default", presets._EFFORTS["fast"]._replace(epochs=9))
    monkeypatch.setattr(presets, "_HELD_OUT", 0.4)
    name = "run.checkpoint"
    assert_allclose(QUESTIONS[name](name), answers[name], rtol=1e-4)
    assert "of member 2/2" in capsys.readouterr().err


@pytest.mark.parametrize("answers", FOLDERS[:2], ids=lambda folder: folder.name, indirect=True)
def test_a_checkpoint_from_before_the_search_for_entities_keeps_its_folds(answers, monkeypatch):
    monkeypatch.setattr(EntitySearch, "entities", lambda _: pytest.fail("The folds could change."))
    for _ in range(2):  # the second finds it in today's format
        name = "run.checkpoint"
        assert_allclose(QUESTIONS[name](name), answers[name], rtol=1e-4)


def test_pickles_name_no_private_module(answers):
    for path in Path().glob("*.pickle"):
        words = {word for _, word, _ in pickletools.genops(path.read_bytes())}
        ours = {word for word in words if isinstance(word, str) and word.startswith("tightknit")}
        assert ours in ({"tightknit"}, {"tightknit.sklearn"}), path


def test_every_released_format_has_its_fixtures():
    formats = [f"format_{number}" for number in range(1, storage.FORMAT_VERSION + 1)]
    assert formats == [folder.name for folder in FOLDERS]
    assert formats[:-1] == [f"format_{number}" for number in MIGRATIONS]


def test_what_was_migrated_can_be_stored_again(answers):
    for name in (name for name in answers if name.endswith(".safetensors")):
        load(name).save(name)
        assert_allclose(BY_FORMAT[-1][name](name), answers[name], rtol=1e-4, atol=1e-5)
    assert set(load("from_file.safetensors").baseline_scores_) == {"linear", "constant"}


def test_the_manual_lists_every_record_and_field():
    page = (HERE.parents[1] / "docs" / "model-files.md").read_text("utf-8")
    rows = re.findall(r"^\| `(\w+)` \| (?:`([\w ]+)`|none) \|", page, re.MULTILINE)
    assert dict(rows) == {name: " ".join(names) for name, (_, names) in our_records().items()}
