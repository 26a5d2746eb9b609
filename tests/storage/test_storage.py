import copy
import io
import os
import pickle
from dataclasses import replace
from datetime import date

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import safetensors.numpy
from cases import PENGUINS

from tightknit import Classifier, Files, Regressor, load
from tightknit.storage import format as storage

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
    for twin in (load(path), pickle.loads(pickle.dumps(model))):
        assert (twin.predict_proba(TABLE) == model.predict_proba(TABLE)).all()
        assert (twin.predict(TABLE) == model.predict(TABLE)).all()
        for name in ("settings_", "history_", "columns_", "target_names_"):
            assert getattr(twin, name) == getattr(model, name)
        assert twin.get_params() == model.get_params()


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
    sound, first = model._model, model._model.members[0]
    short = replace(sound, members=(replace(first, theta=first.theta[1:]),))
    assert "its weights have shape" in refusal(storage.to_bytes({"model": short}))
    numbers, *others = sound.encoder.blocks
    embeddings = replace(first.architecture.embeddings, n_knots=65)
    for change in (
        {"readout": replace(sound.readout, shifts=sound.readout.shifts * np.nan)},
        {
            "encoder": replace(
                sound.encoder, blocks=(replace(numbers, knots={0: np.ones((3, 1))}), *others)
            )
        },
        {"encoder": replace(sound.encoder, blocks=(numbers,))},
        {"members": (replace(first, share=0.0),)},
        {
            "members": (
                replace(first, architecture=replace(first.architecture, embeddings=embeddings)),
            )
        },
        {"history": sound.history[:, :2]},
        {"origin": None},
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
        model.save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.filterwarnings("ignore:The model is")
def test_settings_are_saved_as_plain_data_without_the_machines(tmp_path):
    model = Regressor(hidden=range(4, 2, -1), quantiles=pd.Series([0.2, 0.8]), epochs=2, n_jobs=1)
    model.fit(*[np.arange(40.0)[:, None]] * 2).save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (loaded.hidden, loaded.quantiles, loaded.n_jobs) == ((4, 3), (0.2, 0.8), None)


def test_the_settings_used_make_a_like_estimator(model):
    assert Classifier(**model.settings_).hidden == (8,)


def test_further_training_remembers_how_the_file_was_written(tmp_path):
    x = np.where(np.arange(60) % 7, np.arange(60.0), -1)
    pd.DataFrame({"x": x, "y": np.arange(60.0)}).to_csv(path := tmp_path / "t.csv", index=False)
    model = Regressor(hidden=4, n_members=1).fit(Files(path, missing="-1.0", numeric="x"), "y")
    rows = pd.DataFrame({"x": np.where(x < 0, np.nan, x)})
    model.partial_fit(rows, np.arange(60.0))
    np.testing.assert_allclose(model.predict(Files(path)), model.predict(rows), rtol=1e-5)
    np.testing.assert_allclose(model.transform(Files(path)), model.transform(rows), rtol=1e-5)
    model.report(tmp_path / "report.html", Files(path), "y")
    assert "60 rows" in (tmp_path / "report.html").read_text("utf-8")
    from_frame = copy.deepcopy(model).partial_fit(rows, np.arange(60.0)).predict(rows)
    assert (model.partial_fit(Files(path), "y").predict(rows) == from_frame).all()


def test_a_header_is_counted_from_one():
    with pytest.raises(ValueError, match="counted from 1, or False"):
        Files("a.csv", header=0)  # to pandas, that is the first line


@pytest.mark.parametrize("labels", [["é".encode(), b"b"], [date(2020, 1, 1), date(2021, 1, 1)]])
def test_labels_that_json_lacks_are_kept(labels, tmp_path):
    y = np.array(labels * 20, "S" if isinstance(labels[0], bytes) else "datetime64[D]")
    X = np.arange(40.0)[:, None] % 2
    model = Classifier(hidden=4, n_members=1, class_weight={labels[0]: 2.0}).fit(X, y)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.class_weight == {labels[0]: 2.0} and (loaded.predict(X) == y).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_files_are_scored_as_they_were_fitted(tmp_path):
    files = Files(PENGUINS.parent.glob("penguins.*"), drop=pd.Index(["year"]))
    model, known = Classifier(hidden=8, n_members=1).fit(files, "SEX"), TABLE.dropna(subset="sex")
    for name in ("SEX", ["sex"], str(list(TABLE).index("sex") + 1)):
        assert model.score(files, name) == model.score(known, known.sex)
    model.report(tmp_path / "report.html", files, "sex")
    assert f"{len(known)} rows" in (tmp_path / "report.html").read_text("utf-8")
    with pytest.raises(ValueError, match="the model predicts 'sex'"):
        model.score(files, "species")
    TABLE.to_excel(tmp_path / "t.xlsx", index=False)
    assert (model.predict(Files(tmp_path / "t.xlsx", sheet=1)) == model.predict(TABLE)).all()


def test_a_file_object_takes_the_place_of_a_path(model, path):
    model.save(file := io.BytesIO())
    assert file.getvalue() == path.read_bytes()
    with path.open("rb") as opened:
        assert (load(opened).predict_proba(TABLE) == model.predict_proba(TABLE)).all()
    with pytest.raises(ValueError, match="The file is not a tightknit model"):
        load(io.BytesIO(b"text"))


def test_members_that_differ_are_weighed_stored_and_exported(tmp_path):
    known = TABLE.dropna()
    X, y = known.drop(columns="body_mass_g"), known.body_mass_g
    shapes = [{"hidden": 8}, {"hidden": (4, 5), "activation": "tanh"}]
    first, second = (
        Regressor(n_members=1, epochs=3, **shape).partial_fit(X, y) for shape in shapes
    )
    expected = (first.predict(X) + 3 * second.predict(X)) / 4
    members = *first._model.members, replace(second._model.members[0], share=3.0)
    first._model = replace(first._model, members=members)
    first.save(tmp_path / "model"), first.to_onnx(tmp_path / "model.onnx")
    both = load(tmp_path / "model")
    np.testing.assert_allclose(both.predict(X), expected, rtol=1e-6)
    assert both.transform(X).shape[1] == len(both.get_feature_names_out()) == 13
    inputs = {
        n: X[[n]].to_numpy(object if k == "category" else float) for n, k in both.columns_.items()
    }
    [exported] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    np.testing.assert_allclose(exported, expected, rtol=1e-5)
    assert both.partial_fit(X, y).describe()["overview"]["networks"].count("1 of") == 2
