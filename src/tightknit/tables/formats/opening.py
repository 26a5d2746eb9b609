"""From a path to sheets, whatever the file's format."""

import gzip
import io
import os
import re
import shutil
import sys
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from pathlib import Path

from tightknit.tables.formats.delimited import read_csv
from tightknit.tables.sheet import Portion, Sheet

STANDARD_INPUT = "-"

_WHOLE = Portion()
_GZIP, _ZIP, _OLD_EXCEL = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
_JSON_NAME = re.compile(r"\.(jsonl?|ndjson)(\.gz)?$", re.IGNORECASE)
_CSV_NAME = re.compile(r"\.[ct]sv(\.gz)?$", re.IGNORECASE)
_UNREAD = {b"BZh91A": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"ARROW1": "Feather"}
_LIBSVM = re.compile(r"[-+\d.,eE]*\s+(qid:\d+\s+)?\d+:[-+.\deE]+(\s+\d+:\S+)*\s*(#.*)?\s*")


def open_sheets(
    path: str | os.PathLike[str],
    *,
    encoding: str = "utf-8",
    delimiter: str | None = None,
    header: int | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    expected: Collection[str] = (),
    portion: Portion = _WHOLE,
) -> Iterator[Sheet]:
    """The contents show the format, so a file may have any name, or be standard input.

    `header` is the line of the columns' names, or 0 if there is none. It, `delimiter` and `sheet`
    are found if not given, with the help of `expected`, some likely names.
    """
    source = "standard input" if os.fspath(path) == STANDARD_INPUT else os.fspath(path)
    flags = {"delimiter": delimiter, "header": header, "sheet": sheet}
    flags["encoding"] = None if encoding == "utf-8" else encoding

    def takes(form: str, *used: str) -> None:
        if portion.is_binding and form not in ("CSV", "Parquet"):
            raise ValueError(
                f"{source} is {form}, which can only be read whole. To stay within --max-memory, "
                "save it as CSV or Parquet."
            )
        # Not an error, since a command's other files may be of another format.
        for flag in (f for f, value in flags.items() if value is not None and f not in used):
            warnings.warn(f"--{flag} does not apply to {source}, which is {form}.", stacklevel=3)

    def read_text(text: Iterator[str]) -> Iterator[Sheet]:
        head = [line.removeprefix("\ufeff") for line in islice(text, 1000)]
        lines, form = chain(head, text), "csv" if delimiter else _text_format(head, source)
        if form == "json":
            from tightknit.tables.formats.json_lines import read_json

            takes("JSON", "encoding")
            yield read_json(lines, source, decimal)
        elif form == "arff":
            from tightknit.tables.formats.weka import read_arff

            takes("ARFF", "encoding")
            yield read_arff(lines, source)
        elif form == "libsvm":
            from tightknit.tables.formats.libsvm import read_libsvm

            takes("LIBSVM", "encoding")
            yield read_libsvm(lines, source)
        else:
            takes("CSV", "encoding", "delimiter", "header")
            yield from read_csv(lines, source, delimiter, header, expected, portion)

    with _on_disk(path) as local:
        with local.open("rb") as file:
            start = file.read(6)
        for name in (name for magic, name in _UNREAD.items() if start.startswith(magic)):
            raise ValueError(f"{source} is a {name} file. Unpack it, or save it as CSV or Parquet.")
        if start == b"\x93NUMPY" or (start.startswith(_ZIP) and _holds_arrays(local)):
            from tightknit.tables.formats.arrays import read_arrays

            takes("a NumPy file")
            yield read_arrays(local, source)
        elif start.startswith((_ZIP, _OLD_EXCEL)):
            from tightknit.tables.formats.workbooks import read_workbook

            takes("a workbook", "sheet", "header")
            yield read_workbook(local, source, sheet, header, decimal, expected)
        elif start.startswith(b"PAR1") and start[4:5] == b"\x15":
            from tightknit.tables.formats.parquet import read_parquet

            takes("Parquet")
            yield from read_parquet(local, source, portion)
        else:
            with _lines(local, source, encoding, start.startswith(_GZIP)) as text:
                yield from read_text(text)


def _text_format(head: list[str], source: str) -> str:
    lines = [line for line in head if line.strip() and not line.lstrip().startswith(("%", "#"))]
    if lines and lines[0].lstrip().lower().startswith("@relation"):
        return "arff"
    if _JSON.match("".join(lines[:3])) or (lines and _JSON_NAME.search(source)):
        return "json"
    # A row whose features are all zero is a label alone.
    filled = [line for line in lines if not re.fullmatch(r"[-+\d.eE]+\s*", line)]
    is_libsvm = filled and _LIBSVM.fullmatch(filled[0]) and not _CSV_NAME.search(source)
    return "libsvm" if is_libsvm else "csv"


def _holds_arrays(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return all(name.endswith(".npy") for name in archive.namelist())
    except zipfile.BadZipFile:
        return path.suffix.lower() == ".npz"


@contextmanager
def _on_disk(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A pipe is copied to a file, since most readers must seek."""
    is_standard = os.fspath(path) == STANDARD_INPUT
    if not is_standard and Path(path).is_file():
        yield Path(path)
        return
    with ExitStack() as stack:
        pipe = sys.stdin.buffer if is_standard else stack.enter_context(Path(path).open("rb"))
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "input")
        with copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        yield copy


@contextmanager
def _lines(path: Path, source: str, encoding: str, is_gzipped: bool) -> Iterator[Iterator[str]]:
    with gzip.open(path) if is_gzipped else path.open("rb") as stream:
        try:
            text = io.TextIOWrapper(stream, encoding)
        except LookupError:
            raise ValueError(f"--encoding {encoding!r} is not a known text encoding.") from None
        try:
            with text:
                yield text
        except UnicodeError:
            raise ValueError(
                f"{source} is not {encoding} text. If it is a CSV file, give its encoding, "
                "such as --encoding cp1252 or --encoding utf-16."
            ) from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{source} is a damaged gzip file: {error}.") from None
