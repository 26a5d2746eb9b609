"""The `evaluate` command, which scores a model on a table."""

from pathlib import Path
from typing import Any

from tightknit.cli.files import check_output, load_model
from tightknit.cli.flags import DECIDING, RUNNING, Data, ModelPath, flag, split, with_flags
from tightknit.cli.forecast import refuse_flags
from tightknit.cli.terminal import aligned, as_json, show
from tightknit.files.options import STANDARD_INPUT
from tightknit.runtime.checks import require
from tightknit.runtime.diagnostics import listing


@with_flags(DECIDING | RUNNING)
def evaluate(
    model: ModelPath,
    data: Data,
    is_json: bool = flag("", "Print one JSON object.", "--json"),
    weight: str | None = flag("COLUMN", "Each row's weight in the scores."),
    against: Path | None = flag("MODEL", "Say whether it beats this other model."),
    report: Path | None = flag("FILE.html", "Write a report on the model."),
    **flags: Any,
) -> None:
    """Score a model on a table that holds its targets."""
    from tightknit.loading import entry_of

    files, settings = split(data, flags)
    if (against or report) and STANDARD_INPUT in map(str, data):
        raise ValueError("--against and --report read the table twice, so it must be in a file.")
    if report:
        require("report")
        check_output(report, filter(None, [model, against]), [files])
    estimator, other = load_model(model, **settings), None
    if (entry := entry_of(estimator)).takes_history:
        refuse_flags(entry, weight=weight, against=against)
        results = estimator.evaluate(files)
        show(as_json(results) if is_json else as_lines(results))
        if report:
            estimator.report(report, files)
        return
    targets = estimator.target_names_
    if against:
        hardware = {name: settings[name] for name in ("n_jobs", "device") if name in settings}
        if entry_of(other := load_model(against, **hardware)).takes_history:
            raise ValueError(f"{against} does not predict for each row, so it cannot be compared.")
        if {name.casefold() for name in other.target_names_} != {n.casefold() for n in targets}:
            raise ValueError(
                f"{against} predicts {listing(other.target_names_)}, and not {listing(targets)}."
            )
    results = estimator.evaluate(files, targets, weight, against=other)
    show(as_json(results) if is_json else as_lines(results))
    if report:
        name = ", ".join(path.name for path in data)
        estimator.report(report, files, targets, name=name, sample_weight=weight, against=other)


def as_lines(results: dict[str, Any]) -> str:
    """Return the results of `evaluate` as text: a line for each score, and any comparison."""
    rows = [["rows", str(results["rows"]), ""]]
    for name in (name for name in results if f"{name}_low" in results):
        low, high = results[f"{name}_low"], results[f"{name}_high"]
        rows.append([name, f"{results[name]:.6g}", f"({low:.4g} to {high:.4g})" * (low <= high)])
    rows += [[name, f"{results[name]:.3g}", ""] for name in results if name.startswith("coverage")]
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
