"""The `predict` command, which writes a model's predictions."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tightknit.cli.files import load_model
from tightknit.cli.flags import (
    DECIDING,
    RUNNING,
    Data,
    ModelPath,
    check_one_threshold,
    flag,
    given_flags,
    split,
    with_flags,
)
from tightknit.cli.tables import checked_destination, write_table
from tightknit.cli.terminal import tell


@with_flags(DECIDING | RUNNING)
def predict(
    model: ModelPath,
    data: Data,
    out: Path | None = flag("FILE", "Write here, not to standard output.", "-o", "--out"),
    proba: bool = flag("", "Add each class's probability.", "--proba"),
    std: bool = flag("", "Add each prediction's standard deviation.", "--std"),
    keep: list[str] | None = flag("COLUMN", "Copy this column to the output. Repeatable."),
    explain: int | None = flag("N", "Add each row's N strongest reasons."),
    flagged_only: bool = flag("", "Explain only positive rows, or outliers.", "--flagged-only"),
    future: Path | None = flag("DATA", "For a forecast, the known columns' future values."),
    at: str | None = flag("T,T", "For survival, add the chance of lasting past each time."),
    median: bool = flag("", "For survival, add the median time.", "--median"),
    **flags: Any,
) -> None:
    """Write a model's predictions for a table, or its forecasts, as CSV or Parquet."""
    from tightknit.loading import entry_of

    files, settings = split(data, flags)
    check_one_threshold(settings)
    ahead = replace(files, paths=future) if future else None
    out = checked_destination(out, model, filter(None, [files, ahead]))
    entry = entry_of(loaded := load_model(model, **settings))
    method = loaded.predict if entry.takes_history else loaded.predict_batches
    wanted = {"proba": proba, "return_std": std, "at": _times(at), "median": median}
    reasons = {"explain": explain, "flagged_only": flagged_only}
    found = method(
        files, **given_flags(method, entry, keep=keep, future=ahead, **wanted, **reasons)
    )
    is_about_a_class = explain or "threshold" in settings
    if is_about_a_class and (positive := loaded.describe()["overview"].get("positive class")):
        tell(f"The {'reasons are' if explain else 'threshold is'} for the class {positive}.")
    write_table(iter([found]) if entry.takes_history else found, out)


def _times(text: str | None) -> list[float] | None:
    try:
        return None if text is None else list(map(float, text.split(",")))
    except ValueError:
        raise ValueError(f"--at takes numbers, as in --at 30,365; got {text!r}.") from None
