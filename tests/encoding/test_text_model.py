"""With the real encoder, which is downloaded once."""

import json
import pickle
import shutil
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from huggingface_hub import constants, hf_hub_download
from numpy.testing import assert_allclose, assert_array_equal

import tightknit
from tightknit import Classifier
from tightknit.encoding.text import pretrained

NAME = "Xenova/all-MiniLM-L6-v2"
FAST = {"preset": "fast", "random_state": 0, "n_jobs": 1}
ANIMALS = "dog cat horse cow sheep goat lion tiger bear wolf rabbit mouse deer fox monkey zebra"
VEHICLES = "car bus truck train van tram taxi bicycle tractor ferry jeep scooter lorry boat jet cab"


def sightings(words):
    starts = ["I saw a", "There was a", "We found one", "Look, a", "She drew the", "He likes that"]
    rows = [
        (f"{start} {word}", kind)
        for kind, listed in (("animal", ANIMALS), ("vehicle", VEHICLES))
        for word in listed.split()[words]
        for start in starts
    ]
    table = pd.DataFrame(rows, columns=["note", "kind"])
    return table[["note"]], table.kind


SEEN, UNSEEN = sightings(slice(11)), sightings(slice(11, None))


@pytest.fixture(scope="module")
def model():
    return Classifier(text_model=NAME, **FAST).fit(*SEEN)


@pytest.fixture
def offline(model, monkeypatch):
    """As in a new process, which may open no connection."""
    monkeypatch.setattr(pretrained, "_OPEN", {})
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("reached the network"))


@pytest.fixture
def folder(model, tmp_path):
    (folder := tmp_path / "encoder").mkdir()
    for name in ("tokenizer.json", "onnx/model.onnx"):
        shutil.copy(hf_hub_download(NAME, name, revision=block_of(model).revision), folder)
    return folder


def block_of(model):
    return next(
        block.encoder for block in model._fitted.encoder.blocks if hasattr(block, "encoder")
    )


@pytest.mark.slow
def test_it_knows_words_that_training_never_saw(model):
    assert model.score(*UNSEEN) > 0.85


def test_vectors_are_the_published_ones_and_need_no_neighbours(model):
    texts = ["This is an example sentence", "Each sentence is converted, " * 40]
    vectors = block_of(model)(texts)
    assert_allclose(vectors[0, :3], [0.0676569, 0.0634959, 0.0487131], atol=1e-5)
    assert_allclose(block_of(model)(texts[:1])[0], vectors[0], atol=1e-5)


@pytest.mark.slow
def test_loading_needs_no_network(model, offline, tmp_path):
    model.save(tmp_path / "m")
    for loaded in (tightknit.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(loaded.predict_proba(UNSEEN[0]), model.predict_proba(UNSEEN[0]))


@pytest.mark.slow
def test_loading_checks_the_encoder(model, folder, offline, tmp_path, monkeypatch):
    model.save(path := tmp_path / "m")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    with pytest.raises(ValueError, match=f"{NAME}', which is not on this machine.*text_model="):
        tightknit.load(path)
    assert tightknit.load(path, text_model=folder).score(*UNSEEN) == model.score(*UNSEEN)
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokenizer["normalizer"]["lowercase"] = False
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    with pytest.raises(ValueError, match="is not the encoder that the model was trained with"):
        tightknit.load(path, text_model=folder)


@pytest.mark.slow
def test_the_command_line_takes_a_folder_and_shows_progress(folder, offline, run):
    SEEN[0].assign(kind=SEEN[1]).to_csv("t.csv", index=False)
    flags = "--target", "kind", "--preset", "fast", "--text-model", "encoder", "-o", "m"
    assert "encoding text 0/133" in run("train", "t.csv", *flags).err
    expected = run("predict", "m", "t.csv").out
    Path("encoder").rename("moved")
    assert "--text-model" in run("predict", "m", "t.csv", status=2).err
    assert run("predict", "m", "t.csv", "--text-model", "moved").out == expected


def test_mistakes_are_named(offline, tmp_path):
    with pytest.raises(ValueError, match="no column is text"):
        Classifier(text_model=NAME, **FAST).fit(np.eye(20), np.arange(20) % 2)
    with pytest.raises(ValueError, match=r"needs tokenizer\.json and onnx/model\.onnx"):
        Classifier(text_model=tmp_path, **FAST).fit(*SEEN)
    with pytest.raises(ValueError, match="is no folder"):
        Classifier(text_model=tmp_path / "absent", **FAST).fit(*SEEN)


@pytest.mark.slow
def test_partial_fit_and_a_warm_start_can_begin_with_it(offline):
    pieces = Classifier(text_model=NAME, **FAST)
    for _ in range(20):
        pieces.partial_fit(*SEEN, classes=["animal", "vehicle"])
    warm = Classifier(**FAST).fit(SEEN[0][::2], SEEN[1][::2])
    by_words_alone = warm.score(*UNSEEN)
    warm.set_params(warm_start=True, text_model=NAME).fit(*SEEN)
    assert pieces.score(*UNSEEN) > 0.8
    assert warm.score(*UNSEEN) > by_words_alone + 0.1
