"""The `export` command."""

from pathlib import Path
from typing import Any

from tightknit.cli.flags import DECIDING, ModelPath, check_output, flag, load_model, with_flags


@with_flags(DECIDING)
def export(
    model: ModelPath,
    out: Path | None = flag("FILE.onnx", "Where to write it [beside the model].", "-o", "--out"),
    **flags: Any,
) -> None:
    """Write a model as an ONNX graph."""
    out = out or model.with_suffix(".onnx")
    check_output(out, [model])
    if out.suffix.lower() != ".onnx":
        raise ValueError(f"A model is exported as .onnx, and {out} has another ending.")
    load_model(model, **{k: v for k, v in flags.items() if v is not None}).to_onnx(out)
