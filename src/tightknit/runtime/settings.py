"""Settings declared as dataclass fields, each with its validation, command-line flag and help.

Modules that declare settings import no numerical library, so that `tightknit --help` is quick.
"""

from collections.abc import Callable
from dataclasses import MISSING, field, fields
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

T = TypeVar("T")


class Setting(NamedTuple):
    """The metadata of one setting: its help, its validation and its command-line form."""

    metavar: str
    help: str
    # Takes the name and the value, and returns a validated plain value.
    check: Callable[[str, Any], Any] | None = None
    # Parses the flag's text; with `list`, the flag may be repeated.
    parse: Callable[[str], Any] = str
    flags: tuple[str, ...] | None = None  # None derives the flag from the name, with dashes
    scope: str = ""  # each dataclass of settings defines its own scopes


def setting(default: Any, *row: Any, **more: Any) -> Any:
    """Return a dataclass field that carries a `Setting` built from the remaining arguments."""
    return field(default=default, metadata={"setting": Setting(*row, **more)})


def settings_of(table: Any) -> dict[str, Setting]:
    return _settings_of(table)


@cache
def _settings_of(table: Any) -> dict[str, Setting]:
    return {row.name: row.metadata["setting"] for row in fields(table) if row.metadata}


def checked_settings(holder: Any) -> dict[str, Any]:
    """Validate an object's settings, and return those that are not None as plain values."""
    checked = {}
    for name, row in settings_of(holder.__class__).items():
        if (value := getattr(holder, name)) is not None:
            checked[name] = row.check(name, value) if row.check else value
    return checked


def documented(table: type[T]) -> type[T]:
    """Replace `{settings}` in a class's docstring with a numpydoc entry for each setting."""
    rows = [row for row in fields(cast(Any, table)) if row.metadata]
    entries = [
        f"{r.name} : {r.type}"
        + f", default={r.default!r}" * (r.default is not MISSING)
        + f"\n        {r.metadata['setting'].help}"
        for r in rows
    ]
    table.__doc__ = (table.__doc__ or "").replace("{settings}", "\n    ".join(entries))
    return table


def listed(item: Callable[[str], T], example: str) -> Callable[[str], tuple[T, ...]]:
    """Return a parser for a command-line flag whose value is a comma-separated list.

    `item` parses each entry, and `example` is a valid list to show in the error message.
    """

    def parse(text: str) -> tuple[T, ...]:
        try:
            return tuple(item(part.strip()) for part in text.split(","))
        except ValueError:
            raise ValueError(f"expected a list such as {example}; got {text!r}.") from None

    return parse
