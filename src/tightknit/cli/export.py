"""The `export` command, which writes a model as ONNX or C."""

from pathlib import Path
from typing import Any

from tightknit.cli.files import check_output, load_model
from tightknit.cli.flags import DECIDING, ModelPath, check_one_threshold, flag, with_flags


@with_flags(DECIDING)
def export(
    model: ModelPath,
    out: Path | None = flag("FILE", "Ending in .onnx or .c [beside the model].", "-o", "--out"),
    **flags: Any,
) -> None:
    """Write a model as an ONNX graph, or as one C file."""
    out = out or model.with_suffix(".onnx")
    check_output(out, [model])
    if (ending := out.suffix.lower()) not in (".onnx", ".c"):
        raise ValueError(f"A model is exported as .onnx or .c, and {out} has another ending.")
    check_one_threshold(flags)
    loaded = load_model(model, **{k: v for k, v in flags.items() if v is not None})
    (loaded.to_c if ending == ".c" else loaded.to_onnx)(out)
