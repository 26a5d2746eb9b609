"""The `evaluate` command, which scores a model on a table."""

from pathlib import Path
from typing import Any

from tightknit.cli.files import check_output, holds_model, load_model
from tightknit.cli.flags import (
    DECIDING,
    RUNNING,
    Data,
    ModelPath,
    flag,
    given_flags,
    split,
    with_flags,
)
from tightknit.cli.reporting import NAMING, RIVAL_NAMING, naming_flags
from tightknit.cli.terminal import aligned, as_json, show
from tightknit.files.options import STANDARD_INPUT, Files
from tightknit.runtime.checks import require
from tightknit.runtime.diagnostics import listing


@with_flags(NAMING | RIVAL_NAMING | DECIDING | RUNNING)
def evaluate(
    model: ModelPath,
    data: Data,
    is_json: bool = flag("", "Print one JSON object.", "--json"),
    weight: str | None = flag("COLUMN", "Each row's weight in the scores."),
    against: Path | None = flag("FILE", "Say whether it beats this model, or these predictions."),
    report: Path | None = flag("FILE.html", "Write a report on the model."),
    **flags: Any,
) -> None:
    """Score a model on a table, which must hold any targets."""
    from tightknit.loading import entry_of

    naming = naming_flags(flags, report)
    files, settings = split(data, flags)
    if "against_name" in naming and not against:
        raise ValueError("--against-name needs --against.")
    if (against or report) and STANDARD_INPUT in map(str, data):
        raise ValueError("--against and --report read the table twice, so it must be in a file.")
    if report:
        require("report")
        check_output(report, filter(None, [model, against]), [files])
    entry = entry_of(estimator := load_model(model, **settings))
    given = given_flags(estimator.evaluate, entry, sample_weight=weight, against=against)
    given_flags(estimator.report, entry, **naming)
    if against and holds_model(against):
        hardware = {name: settings[name] for name in ("n_jobs", "device") if name in settings}
        given["against"] = other = load_model(against, **hardware)
        if entry_of(other).takes_history or not other.target_names_:
            raise ValueError(f"{against} does not predict for each row, so it cannot be compared.")
        ours, theirs = estimator.target_names_, other.target_names_
        if set(map(str.casefold, ours)) != set(map(str.casefold, theirs)):
            raise ValueError(f"{against} predicts {listing(theirs)}, and not {listing(ours)}.")
    rows = with_targets(files, estimator)
    results = estimator.evaluate(*rows, **given)
    show(as_json(results) if is_json else as_lines(results))
    if report:
        name = {} if entry.takes_history else {"name": ", ".join(path.name for path in data)}
        estimator.report(report, *rows, **name, **given, **naming)


def with_targets(files: Files, model: Any) -> tuple[Any, ...]:
    """Return the arguments for scoring files: those, and the targets if the model takes a y."""
    from tightknit.loading import entry_of

    task = entry_of(model).task_type
    return (files,) if task.target_type == "none" else (files, model.target_names_)


def as_lines(results: dict[str, Any]) -> str:
    """Return the results of `evaluate` as text: a line for each score, and any comparison."""
    rows = [["rows", str(results["rows"]), ""]]
    for name in (name for name in results if f"{name}_low" in results):
        low, high = results[f"{name}_low"], results[f"{name}_high"]
        rows.append([name, f"{results[name]:.6g}", f"({low:.4g} to {high:.4g})" * (low <= high)])
    shares = (name for name in results if name.startswith(("coverage", "outliers")))
    rows += [[name, f"{results[name]:.3g}", ""] for name in shares]
    if naive := results.get("seasonal_naive"):
        rows.append(["seasonal naive's mase", f"{naive['mase']:.6g}", ""])
    if "positive" in results:
        rows.append(["positive", str(results["positive"]), ""])
    if "against" not in results:
        return aligned(rows)
    compared = [["", "the other", "difference", "95% interval", ""]]
    for name, found in results["against"].items():
        other, gap, low, high, verdict = found.values()
        interval = f"{low:+.4g} to {high:+.4g}"
        compared.append([name, f"{other:.6g}", f"{gap:+.4g}", interval, verdict])
    return "\n\n".join([aligned(rows), aligned(compared), results["verdict"]])
