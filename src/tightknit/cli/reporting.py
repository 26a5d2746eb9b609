"""The flags that give a report its title and names, which `train` and `evaluate` share."""

from pathlib import Path
from typing import Any

from tightknit.cli.terminal import flag_of
from tightknit.runtime.settings import Setting

NAMING = {
    "title": Setting("TEXT", "The report's title."),
    "model_name": Setting("TEXT", "What the report calls the model."),
    "column_names": Setting(
        "COLUMN=TEXT", "What the report calls a column.", parse=list, flags=("--column-name",)
    ),
}
RIVAL_NAMING = {"against_name": Setting("TEXT", "What the report calls the rival.")}


def naming_flags(flags: dict[str, Any], report: Path | None) -> dict[str, Any]:
    """Remove these flags from `flags`, and return those that were given as keywords of `report`."""
    given = {name: flags.pop(name, None) for name in NAMING | RIVAL_NAMING}
    given = {name: value for name, value in given.items() if value not in (None, [])}
    if given and not report:
        raise ValueError(f"{flag_of(min(given), '')} needs --report.")
    if pairs := given.get("column_names"):
        if bare := [pair for pair in pairs if "=" not in pair]:
            raise ValueError(f"--column-name takes COLUMN=TEXT; got {bare[0]!r}.")
        given["column_names"] = dict(pair.split("=", 1) for pair in pairs)
    return given
