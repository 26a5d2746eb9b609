"""What Windows and macOS do differently, patched in."""

import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from tightknit import load
from tightknit.cli import main
from tightknit.kernels import cache
from tightknit.runtime import threads
from tightknit.runtime.atomic_files import check_folder

TRAIN = "train", "data.csv", "--target", "amount", "--preset", "plain", "--epochs", "2"


def test_folders_are_tried_without_tempfile_which_can_hang_on_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", None)
    check_folder(tmp_path / "model", "it")
    assert cache.writable_folder() and not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match="Cannot write it"):
        check_folder(tmp_path / "absent" / "model", "it")


def test_a_drive_with_no_inodes_tells_its_files_apart(run, frame, monkeypatch):
    def stat(path, real=Path.stat, **options):
        return os.stat_result(((found := real(path, **options))[0], 0, *found[2:]))

    Path("earlier").touch()
    monkeypatch.setattr(Path, "stat", stat)
    run(*TRAIN, "-o", "earlier")
    assert "also an input" in run(*TRAIN, "-o", "./data.csv", status=2).err


def test_a_star_is_a_pattern_only_among_the_tables(frame, monkeypatch):
    frame.assign(x=frame.x.astype(object).where(frame.index > 3, "*")).to_csv(
        "data.csv", index=False
    )
    data = "d*.csv" if os.name == "nt" else "data.csv"
    monkeypatch.setattr("sys.argv", ["tightknit", "train", data, *TRAIN[2:], "--missing", "*"])
    monkeypatch.setattr("tightknit.cli._spare_the_collector", lambda: None)
    with pytest.raises(SystemExit, match="0"):
        main()
    assert load("model.safetensors").describe()["columns"]["x"] == "number, some missing"


def test_apples_blas_is_held_to_one_thread_and_let_go(monkeypatch):
    modes = [0]
    library = SimpleNamespace(BLASSetThreading=modes.append, BLASGetThreading=lambda: modes[-1])
    monkeypatch.setattr(threads, "_accelerate", lambda: library)
    monkeypatch.setattr(threads, "_usable_cores", lambda: 8)
    with threads.thread_limit(8), threads.thread_limit(2):
        assert modes == [0, 1]
    assert modes == [0, 1, 0]
