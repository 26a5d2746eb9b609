"""The `predict` command, which writes a model's predictions."""

import gzip
import re
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tightknit.cli.files import check_output, load_model
from tightknit.cli.flags import DECIDING, RUNNING, Data, ModelPath, flag, split, with_flags
from tightknit.cli.forecast import refuse_flags
from tightknit.cli.terminal import inert, tell
from tightknit.runtime.atomic_files import replacing

_OTHER_FORMATS = re.compile(r"\.(xlsx?|jsonl?|np[yz]|arff|tsv|feather|parquet\.gz)(\.gz)?$", re.I)


@with_flags(DECIDING | RUNNING)
def predict(
    model: ModelPath,
    data: Data,
    out: Path | None = flag("FILE", "Write here, not to standard output.", "-o", "--out"),
    proba: bool = flag("", "Add each class's probability.", "--proba"),
    std: bool = flag("", "Add each prediction's standard deviation.", "--std"),
    keep: list[str] | None = flag("COLUMN", "Copy across. Repeatable."),
    explain: int | None = flag("N", "Add each row's N strongest reasons."),
    flagged_only: bool = flag("", "Explain only the rows predicted positive.", "--flagged-only"),
    future: Path | None = flag("DATA", "For a forecast, the known columns' future values."),
    at: str | None = flag("T,T", "For survival, add the chance of lasting past each time."),
    median: bool = flag("", "For survival, add the median time.", "--median"),
    **flags: Any,
) -> None:
    """Write a model's predictions for a table, or its forecasts, as CSV or Parquet."""
    from tightknit.files.writing import csv_chunks, write_parquet
    from tightknit.loading import entry_of

    files, settings = split(data, flags)
    ahead = replace(files, paths=future) if future else None
    out = None if str(out) == "-" else out
    if out:
        check_output(out, [model], list(filter(None, [files, ahead])))
        if other := _OTHER_FORMATS.search(out.name):
            raise ValueError(
                f"Predictions are written as .csv, .csv.gz or .parquet, not {other[0]}."
            )
    loaded = load_model(model, **settings)
    by_row = {"proba": proba, "keep": keep, "explain": explain, "flagged_only": flagged_only}
    entry, of_tasks = entry_of(loaded), {"at": _times(at), "median": median}
    own = {name: of_tasks.pop(name) for name in entry.prediction_flags}
    refuse_flags(entry, **of_tasks)
    if entry.takes_history:
        refuse_flags(entry, std=std, **by_row)
        pieces = iter([loaded.predict(files, ahead)])
    else:
        refuse_flags(entry, future=future)
        pieces = loaded.predict_batches(files, return_std=std, **by_row, **own)
    is_about_a_class = explain or "threshold" in settings
    if is_about_a_class and (positive := loaded.describe()["overview"].get("positive class")):
        tell(f"The {'reasons are' if explain else 'threshold is'} for the class {positive}.")
    if out and out.suffix.lower() in (".parquet", ".pq"):
        with replacing(out) as file:
            write_parquet(pieces, file)
    else:
        _write(csv_chunks(pieces), out)


def _times(text: str | None) -> list[float] | None:
    try:
        return None if text is None else list(map(float, text.split(",")))
    except ValueError:
        raise ValueError(f"--at takes numbers, as in --at 30,365; got {text!r}.") from None


def _write(chunks: Iterable[str], out: Path | None) -> None:
    """Write CSV text to standard output, or to the file `out`, gzipped if it ends in .gz."""
    if out is None:
        for chunk in map(inert, chunks) if sys.stdout.isatty() else chunks:
            sys.stdout.buffer.write(chunk.encode())
        sys.stdout.buffer.flush()
        return
    with replacing(out) as file:
        for data in map(str.encode, chunks):
            file.write(gzip.compress(data, mtime=0) if out.suffix.lower() == ".gz" else data)
