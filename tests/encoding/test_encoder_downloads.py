"""Downloading an encoder from a stand-in for the hub, on this machine."""

import hashlib
import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants
from made_up_encoders import modules, unit, vectors_of, write
from numpy.testing import assert_allclose

from tightknit.encoding.text import pretrained
from tightknit.encoding.text.pretrained import SentenceEncoder

NAME, COMMIT = "made/up", "c" * 40
POOLING, WEIGHTS = "1_Pooling/config.json", "onnx/model.onnx_data"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, files = self.path.partition("?")[0], self.server.files
        self.server.asked.append(path)
        if "/tree/" in path:
            what = "listing"
            entries = [{"type": "file", "path": f, "size": len(files[f]), "oid": ""} for f in files]
            body = json.dumps(entries).encode()
        elif path.startswith(f"/api/models/{NAME}"):
            what, body = "commit", json.dumps({"id": NAME, "sha": COMMIT}).encode()
        else:
            body = files.get(what := path.partition(f"/{COMMIT}/")[2], b"")
        fault = self.server.faults.get(what)
        self.send_response(fault if isinstance(fault, int) else 200 if body else 404)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(b"" if fault == "cut" else body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    files, weights = modules(pooling_mode="max"), {"location": "model.onnx_data"}
    folder = Path(write(tmp_path / "source", files, weights=weights))
    paths = filter(Path.is_file, folder.rglob("*"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        server.files["model.safetensors"] = b"not needed"
        server.faults, server.asked = {}, []
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(time, "sleep", lambda _: None)  # between the library's retries
        monkeypatch.setattr(pretrained, "_OPEN", {})
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def assert_is_right(encoder):
    assert encoder.revision == COMMIT
    assert_allclose(encoder(["a b"])[0], unit(vectors_of("a b").max(0)), atol=1e-6)


def test_what_is_needed_is_downloaded_once(hub):
    assert_is_right(SentenceEncoder.fetch(NAME))
    assert not any("safetensors" in path for path in hub.asked)
    hub.asked.clear()
    pretrained._OPEN.clear()
    assert_is_right(SentenceEncoder.fetch(NAME))
    assert not hub.asked


@pytest.mark.parametrize("fault", [503, 403, "cut"])
@pytest.mark.parametrize("what", ["commit", "listing", "modules.json", POOLING, WEIGHTS])
def test_a_failed_download_is_an_error_and_is_tried_again(what, fault, hub):
    hub.faults[what] = fault
    with pytest.raises(ValueError, match=f"{NAME}.* could not be had from Hugging Face"):
        SentenceEncoder.fetch(NAME)
    hub.faults.clear()
    assert_is_right(SentenceEncoder.fetch(NAME))


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_part_of_the_files_is_not_taken_for_all_offline(is_listed, hub, tmp_path, monkeypatch):
    encoder, cache = SentenceEncoder.fetch(NAME), tmp_path / "cache/models--made--up"
    (cache / "snapshots" / COMMIT / POOLING).unlink()
    if not is_listed:  # as an earlier release left it
        shutil.rmtree(cache / "trees")
        moved = cache.parent.rename(tmp_path / "moved")  # The library remembers listings by path.
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(moved))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ValueError, match=POOLING if is_listed else "does not say which files"):
        SentenceEncoder.fetch(NAME)
    encoder.check()
    encoder.check(NAME)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert_is_right(SentenceEncoder.fetch(NAME))


def test_loading_downloads_lost_weights_only_if_asked(hub, tmp_path):
    encoder = SentenceEncoder.fetch(NAME)
    (tmp_path / "cache/models--made--up/snapshots" / COMMIT / WEIGHTS).unlink()
    pretrained._OPEN.clear()
    hub.asked.clear()
    with pytest.raises(ValueError, match="not on this machine"):
        encoder.check()
    assert not hub.asked
    encoder.check(NAME)
    assert_is_right(encoder)


def test_a_graph_may_lie_at_the_top(hub):
    hub.files = {name.removeprefix("onnx/"): body for name, body in hub.files.items()}
    assert_is_right(SentenceEncoder.fetch(NAME))
