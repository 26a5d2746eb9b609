"""The `export` command."""

from pathlib import Path
from typing import Annotated

from tightknit.cli.flags import ModelPath, load_estimator, option
from tightknit.cli.outputs import check_output


def export(
    model: ModelPath,
    out: Annotated[
        Path | None, option("FILE.onnx", "Where to write it [beside the model].", "-o", "--out")
    ] = None,
) -> None:
    """Write a model as an ONNX graph."""
    out = out or model.with_suffix(".onnx")
    check_output(out, [model])
    load_estimator(model).to_onnx(out)
