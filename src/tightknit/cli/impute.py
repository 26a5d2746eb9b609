"""The `impute` command, which fills the gaps in a table."""

from pathlib import Path
from typing import Any

from tightknit.cli.files import load_model
from tightknit.cli.flags import RUNNING, Data, ModelPath, flag, split, with_flags
from tightknit.cli.tables import checked_destination, write_table


@with_flags({name: row for name, row in RUNNING.items() if name not in ("device", "text_model")})
def impute(
    model: ModelPath,
    data: Data,
    out: Path | None = flag("FILE", "Write here, not to standard output.", "-o", "--out"),
    **flags: Any,
) -> None:
    """Write a table with its gaps filled by an autoencoder, as CSV or Parquet."""
    files, settings = split(data, flags)
    out = checked_destination(out, model, [files])
    if not hasattr(loaded := load_model(model, **settings), "impute_batches"):
        raise ValueError(
            f"The model in {model} cannot fill gaps. Train one with --task autoencoder."
        )
    write_table(loaded.impute_batches(files), out)
