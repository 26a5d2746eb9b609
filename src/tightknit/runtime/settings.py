"""A setting as one row of a dataclass, from which come its check, its flag and its help.

Tables of settings load no numerical library, so that `tightknit --help` is quick.
"""

from collections.abc import Callable
from dataclasses import field, fields
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

T = TypeVar("T")


class Setting(NamedTuple):
    metavar: str
    help: str
    check: Callable[[str, Any], Any] | None = None  # from its name and value, to a plain value
    parse: Callable[[str], Any] = str  # a flag's text. With `list`, the flag may be repeated.
    flags: tuple[str, ...] | None = None  # unless it is the name, with dashes
    scope: str = ""  # each table says what its scopes are


def setting(default: Any, *row: Any, **more: Any) -> Any:
    """A dataclass's field. The other arguments are a `Setting`'s."""
    return field(default=default, metadata={"setting": Setting(*row, **more)})


@cache
def settings_of(table: Any) -> dict[str, Setting]:
    return {row.name: row.metadata["setting"] for row in fields(table) if row.metadata}


def checked_settings(holder: Any) -> dict[str, Any]:
    """Those that are set, as plain values."""
    checked = {}
    for name, row in settings_of(holder.__class__).items():
        if (value := getattr(holder, name)) is not None:
            checked[name] = row.check(name, value) if row.check else value
    return checked


def documented(table: type[T]) -> type[T]:
    """Puts each setting's numpydoc entry in the place of the docstring's `{settings}`."""
    rows = [row for row in fields(cast(Any, table)) if row.metadata]
    entries = [
        f"{r.name} : {r.type}, default={r.default!r}\n        {r.metadata['setting'].help}"
        for r in rows
    ]
    table.__doc__ = (table.__doc__ or "").replace("{settings}", "\n    ".join(entries))
    return table


def listed(item: Callable[[str], T], example: str) -> Callable[[str], tuple[T, ...]]:
    """A parser of a flag's comma-separated items."""

    def parse(text: str) -> tuple[T, ...]:
        try:
            return tuple(item(part.strip()) for part in text.split(","))
        except ValueError:
            raise ValueError(f"expected a list such as {example}; got {text!r}.") from None

    return parse
