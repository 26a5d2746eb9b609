"""The `export` command."""

from pathlib import Path

from tightknit.cli.flags import ModelPath, check_output, flag, load_model


def export(
    model: ModelPath,
    out: Path | None = flag("FILE.onnx", "Where to write it [beside the model].", "-o", "--out"),
) -> None:
    """Write a model as an ONNX graph."""
    out = out or model.with_suffix(".onnx")
    check_output(out, [model])
    if out.suffix.lower() != ".onnx":
        raise ValueError(f"A model is exported as .onnx, and {out} has another ending.")
    load_model(model).to_onnx(out)
