"""The `inspect` and `export` commands, which need a model and no data."""

from itertools import islice
from pathlib import Path

from tightknit.cli.fitted import load_model
from tightknit.cli.judging import held_out_summary
from tightknit.cli.outputs import check_output
from tightknit.cli.terminal import aligned, show
from tightknit.exports import description

_MOST_COLUMNS = 200


def inspect(path: Path) -> None:
    model = load_model(path)._fitted
    columns = description.columns(model)
    shown = list(islice(columns.items(), _MOST_COLUMNS))
    shown += [("...", f"{len(columns):,} in all")] * (len(columns) > len(shown))
    sections = [
        aligned(description.overview(model).items()),
        "Columns:\n" + aligned(shown, "  "),
        "Settings:\n" + aligned(description.settings(model).items(), "  "),
    ]
    if model.appraisal:
        sections.append(held_out_summary(model.appraisal))
    show("\n\n".join(sections))


def export(path: Path, out: Path | None) -> None:
    out = out or path.with_suffix(".onnx")
    check_output(out, [path])
    load_model(path).to_onnx(out)
