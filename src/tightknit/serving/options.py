"""The options of `POST /predict`, which are given in its query string."""

from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from tightknit.runtime.diagnostics import listing


def _parse_flag(text: str) -> bool:
    return {"": True, "true": True, "1": True, "false": False, "0": False}[text.lower()]


def _parse_share(text: str) -> float:
    if not 0 < (share := float(text)) < 1:
        raise ValueError
    return share


def _parse_times(text: str) -> tuple[float, ...]:
    if len(times := text.split(",")) > 100:
        raise ValueError
    return tuple(map(float, times))


class Option(NamedTuple):
    keyword: str  # of `predict_batches`
    parse: Callable[[str], Any]
    type: str  # in JSON Schema
    example: str
    help: str


OPTIONS = {
    "proba": Option("proba", _parse_flag, "boolean", "true", "Add each class's probability."),
    "std": Option("return_std", _parse_flag, "boolean", "true", "Add standard deviations."),
    "interval": Option(
        "return_std", _parse_share, "number", "0.9", "Add intervals that cover this share."
    ),
    "explain": Option("explain", int, "integer", "1", "Add this many reasons for each row."),
    "at": Option("at", _parse_times, "string", "1,2", "Add the chance of lasting past each time."),
    "median": Option("median", _parse_flag, "boolean", "true", "Add the median time."),
}


def parse_options(query: str, offered: list[str]) -> dict[str, Any]:
    """Return the options that a query string turns on, which must be among those `offered`."""
    found = {}
    for name, text in parse_qsl(query, keep_blank_values=True):
        if name not in offered:
            raise ValueError(
                f"This model has no option {name!r}. It has {listing(offered) or 'none'}."
            )
        try:
            found[name] = OPTIONS[name].parse(text)
        except (KeyError, ValueError):
            example = f"{name}={OPTIONS[name].example}"
            raise ValueError(
                f"The option {name!r} cannot be {text!r}. Give it as in {example}."
            ) from None
    return {name: value for name, value in found.items() if value is not False}
