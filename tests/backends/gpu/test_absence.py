"""With no GPU, no PyTorch or no room."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from cases import assert_close, problem, smooth_table

from tightknit import Regressor, load
from tightknit.backends.gpu import card, feeding
from tightknit.backends.reference.backend import Reference

SMALL = {"hidden": 8, "epochs": 10, "n_members": 1, "batch_size": 50, "random_state": 0}
X, y = smooth_table()


def full(*_, **__):
    raise torch.OutOfMemoryError("CUDA out of memory.")


@pytest.mark.parametrize(
    ("is_built", "n_cards", "device", "message"),
    [
        (False, 0, "cuda", "built without CUDA. Install a CUDA build, or use device='cpu'"),
        (True, 0, "cuda", "finds no NVIDIA GPU"),
        (True, 2, "cuda:2", "the last GPU is cuda:1"),
        (True, 1, "gpu", "device must be cpu, cuda or"),
        (True, 1, None, "device must be"),
    ],
)
def test_a_card_that_is_not_there_is_refused(is_built, n_cards, device, message, monkeypatch):
    fitted = Regressor(**SMALL).fit(X, y).set_params(device=device)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: is_built)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: n_cards > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: n_cards)
    for attempt in (
        lambda: Regressor(device=device).fit(X, y),
        lambda: Regressor(device=device).partial_fit(X, y),
        lambda: fitted.predict(X),
        lambda: problem(device=device),
    ):
        with pytest.raises(ValueError, match=message):
            attempt()


@pytest.mark.parametrize("command", ["train", "predict model", "evaluate model"])
def test_the_commands_refuse_before_they_read(command, run, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    open("data.csv", "w").close()  # noqa: PTH123
    error = run(*command.split(), "data.csv", "--device", "cuda", status=2).err
    assert error == "Error: device='cuda' needs torch: pip install \"tightknit[gpu]\"\n"


@pytest.mark.slow
def test_the_commands_use_the_card(on_card, run, frame, monkeypatch):
    run("train", "data.csv", "--target", "amount", "--device", "cuda", "--epochs", 2, "-q")
    results = [
        np.array(run("predict", "model.safetensors", "data.csv", *flags).out.split()[1:], float)
        for flags in ([], ["--device", "cuda"])
    ]
    assert_close(*results, 1e-5)
    monkeypatch.setattr(Reference, "forward", full)
    for command in (["train", "--target", "amount"], ["evaluate", "model.safetensors"]):
        assert "GPU's memory" in run(*command, "data.csv", "--device", "cuda", status=2).err


def test_what_a_card_cannot_do_is_refused(on_card):
    with pytest.raises(ValueError, match="bfloat16' is for the CPU"):
        Regressor(device="cuda", precision="bfloat16").fit(X, y)
    with pytest.raises(ValueError, match="backend='cpu' cannot run on"):
        problem(backend="cpu", device="cuda")


@pytest.mark.slow
def test_its_model_predicts_where_there_is_no_pytorch(on_card, tmp_path):
    model = Regressor(device="cuda", **SMALL).fit(X, y)
    model.save(tmp_path / "model")
    (tmp_path / "pickle").write_bytes(pickle.dumps(model))
    np.save(tmp_path / "X", X)
    assert load(tmp_path / "model").device == "cpu"
    assert pickle.loads(pickle.dumps(model)).device == "cuda"
    code = """
import importlib.util, pickle, sys
find_spec = importlib.util.find_spec
importlib.util.find_spec = lambda name, *_: None if name == "torch" else find_spec(name)
import numpy as np, tightknit
models = tightknit.load("model"), pickle.load(open("pickle", "rb"))
np.save("predictions", [model.predict(np.load("X.npy")) for model in models])
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"now has device='cpu'. device='cuda' needs torch" in done.stderr
    assert_close(np.load(tmp_path / "predictions.npy"), [model.predict(X)] * 2, 1e-5)


def test_a_table_that_does_not_fit_is_fed_in_chunks(on_card, monkeypatch):
    expected, send, sizes = Regressor(device="cuda", **SMALL).fit(X, y).predict(X), card.sent, []

    def sent(values, *more):
        sizes.append(len(values))
        return full() if len(values) == len(X) else send(values, *more)

    with monkeypatch.context() as patch:
        patch.setattr(feeding, "sent", sent)
        patch.setattr(feeding, "CELLS_IN_A_CHUNK", 1000)
        model = Regressor(device="cuda", **SMALL).fit(X, y)
    assert sizes.count(len(X)) == 1
    assert_close(model.predict(X), expected, 1e-5)


@pytest.mark.parametrize(("solver", "cure"), [("adam", "batch_size"), ("lbfgs", "the widths")])
def test_a_full_card_names_the_setting(solver, cure, on_card, monkeypatch):
    monkeypatch.setattr(Reference, "backward", full)
    with pytest.raises(MemoryError, match=f"memory is full. Lower {cure}"):
        Regressor(device="cuda", solver=solver).fit(X, y)
