"""The flags that several commands share, and the parsing of flags that hold lists."""

from collections.abc import Callable
from dataclasses import fields
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, BadParameter, Option

T = TypeVar("T")


class Task(StrEnum):
    classification = "classification"
    regression = "regression"


class DecimalMark(StrEnum):
    point = "point"
    comma = "comma"


class DateOrder(StrEnum):
    dmy = "dmy"
    mdy = "mdy"


def option(metavar: str, text: str, *names: str, **more: Any) -> Any:
    return Option(*names, metavar=metavar, help=text, show_default=False, **more)


def listed(item: Callable[[str], T], example: str) -> Callable[[str], tuple[T, ...]]:
    def parse(text: str) -> tuple[T, ...]:
        try:
            return tuple(item(part.strip()) for part in text.split(","))
        except ValueError:
            raise BadParameter(f"expected a list such as {example}; got {text!r}.") from None

    return parse


def parse_hidden(text: str) -> tuple[int, ...]:
    return () if text.lower() == "none" else listed(int, "256,256, or none")(text)


def parse_activation(text: str) -> str | tuple[str, ...]:
    return listed(str, "relu,tanh")(text) if "," in text else text


def parse_class_weight(text: str) -> str | dict[str, float]:
    def pair(part: str) -> tuple[str, float]:
        label, weight = part.rsplit("=", 1)
        return label.strip(), float(weight)

    return text if text == "balanced" else dict(listed(pair, "yes=5,no=1, or balanced")(text))


def _parse_delimiter(text: str) -> str:
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise BadParameter(
            f"expected one character other than a quote, tab or space; got {text!r}."
        )
    return delimiter


def _parse_header(text: str) -> int:
    if text.lower() != "none" and not (text.isdecimal() and 0 < int(text) <= 10**6):
        raise BadParameter(f"expected a line number, counted from 1, or none; got {text!r}.")
    return text.isdecimal() and int(text)


def pop_source(flags: dict[str, Any]) -> Any:
    """The files that the flags name, to be read as they say."""
    from tightknit.reading.files import Files
    from tightknit.reading.source import Source

    options = {field.name: flags.pop(field.name) for field in fields(Files) if field.name in flags}
    return Source.of(Files(flags.pop("data"), **options))


Data = Annotated[
    list[Path],
    Argument(metavar="DATA", help="A table's files or folder, or - for standard input."),
]
Memory = Annotated[str | None, option("SIZE", "Stream the rows, within a size such as 2GB.")]
Worksheet = Annotated[str | None, option("NAME", "The workbook's sheet, by name or position.")]
Model = Annotated[Path, Argument(metavar="MODEL", help="A model file.")]
Threads = Annotated[int | None, option("N", "Threads to use.", "--threads", "--n-jobs")]
Device = Annotated[str, option("NAME", "cpu, or cuda for an NVIDIA GPU [cpu].")]
Encoding = Annotated[str, option("NAME", "The text's encoding, if it is not UTF-8.")]
Delimiter = Annotated[
    str | None, option("CHAR", "What separates cells, such as ';' or tab.", parser=_parse_delimiter)
]
Header = Annotated[
    int | None, option("LINE", "The line of the column names, or none.", parser=_parse_header)
]
Decimal = Annotated[DecimalMark | None, option("point|comma", "The decimal mark.")]
Dates = Annotated[DateOrder | None, option("dmy|mdy", "How to read 01/02/2024.")]
Missing = Annotated[list[str] | None, option("TEXT", "Text that stands for no value. Repeatable.")]
