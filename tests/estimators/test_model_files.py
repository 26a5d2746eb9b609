import os
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from cases import PENGUINS

from tightknit import Classifier, Regressor, load
from tightknit.models import storage

TABLE = pd.read_csv(PENGUINS)


@pytest.fixture(scope="module")
def model():
    features = TABLE.drop(columns="species")
    return Classifier(hidden=8, n_members=2, random_state=0).fit(features, TABLE.species)


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_a_file_and_a_pickle_hold_the_whole_model(model, path):
    for copy in (load(path), pickle.loads(pickle.dumps(model))):
        assert (copy.predict_proba(TABLE) == model.predict_proba(TABLE)).all()
        assert (copy.predict(TABLE) == model.predict(TABLE)).all()
        for name in ("settings_", "history_", "columns_", "target_names_"):
            assert getattr(copy, name) == getattr(model, name)
        assert copy.get_params() == model.get_params()


def test_training_in_pieces_goes_on_after_a_save(tmp_path):
    known = TABLE.dropna()
    rows = known.drop(columns="body_mass_g"), known.body_mass_g
    model = Regressor(hidden=8, random_state=0).partial_fit(*rows)
    model.save(tmp_path / "model")
    resumed = load(tmp_path / "model").partial_fit(*rows)
    assert (resumed.predict(known) == model.partial_fit(*rows).predict(known)).all()


def test_any_cut_or_changed_byte_is_refused_or_harmless(model, path):
    whole, generator = path.read_bytes(), np.random.default_rng(0)
    for place in generator.integers(len(whole), size=150):
        path.write_bytes(whole[:place])
        with pytest.raises(ValueError, match="cut short"):
            load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            loaded = load(path)
        except ValueError as error:
            assert path.name in str(error)
        else:  # the writer's version, which nothing depends on
            assert (loaded.predict_proba(TABLE) == model.predict_proba(TABLE)).all()


def test_files_that_are_not_ours_or_not_sound_are_refused(model, path, monkeypatch):
    def refusal(data):
        path.write_bytes(data)
        with pytest.raises(ValueError) as caught:
            load(path)
        return str(caught.value)

    assert "not a tightknit model" in refusal(pickle.dumps(model))
    assert "not a tightknit model" in refusal(safetensors.numpy.save({"w": np.ones(3)}))
    short = replace(model._model, members=model._model.members[:, 1:])
    assert "its weights have shape" in refusal(storage.to_bytes({"model": short}))
    sound = model._model
    for change in (
        {"readout": replace(sound.readout, shifts=sound.readout.shifts * np.nan)},
        {"encoder": replace(sound.encoder, knots={0: np.ones((3, 1))})},
        {"history": sound.history[:, :2]},
        {"notes": None},
    ):
        assert "inconsistent" in refusal(storage.to_bytes({"model": replace(sound, **change)}))
    assert "holds no model" in refusal(storage.to_bytes({"model": sound}))
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", storage.FORMAT_VERSION + 1)
        newer = storage.to_bytes({"model": model._model})
    assert "Upgrade tightknit" in refusal(newer)


def test_a_failed_write_leaves_the_earlier_file(model, path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=path.name):
        model.save(path, notes={"other": 1})
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]
