"""From a path to sheets, whatever the file's format."""

import io
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa

from tightknit.files.formats.delimited import read_csv
from tightknit.files.layout import Portion, Reading
from tightknit.files.options import STANDARD_INPUT, Files
from tightknit.runtime.diagnostics import InputError, option, warn
from tightknit.tables.sheet import Sheet

_WHOLE = Portion()
_CODECS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"(\xb5/\xfd": "zstd", b'\x04"M\x18': "lz4"}
_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
_JSON_NAME = re.compile(r"\.(jsonl?|ndjson)(\.\w+)?$", re.IGNORECASE)
_CSV_NAME = re.compile(r"\.[ct]sv(\.\w+)?$", re.IGNORECASE)
_UNREAD = {b"\xfd7zXZ": "xz", b"ARROW1": "Feather"}
_LIBSVM = re.compile(r"[-+\d.,eE]*\s+(qid:\d+\s+)?\d+:[-+.\deE]+(\s+\d+:\S+)*\s*(#.*)?\s*")


def open_sheets(
    path: Path, options: Files, expected: Collection[str] = (), portion: Portion = _WHOLE
) -> Iterator[Sheet]:
    """The contents show the format, so a file may have any name, or be standard input.

    A header or a sheet that the options leave open is found with the help of `expected`, some
    likely names.
    """
    source = "standard input" if str(path) == STANDARD_INPUT else str(path)
    reading = Reading(source, options, expected, portion)

    def takes(form: str, *used: str) -> None:
        if portion.is_binding and form not in ("CSV", "Parquet"):
            raise InputError(
                f"{source} is {form}, which can only be read whole. To stay within "
                f"{option('max_memory')}, save it as CSV or Parquet."
            )
        # Not an error, since a command's other files may be of another format.
        for name in ("delimiter", "header", "sheet", "encoding"):
            if name not in used and getattr(options, name) != getattr(Files, name):
                warn(f"{option(name)} does not apply to {source}, which is {form}.")

    def read_text(text: Iterator[str]) -> Iterator[Sheet]:
        head = [line.removeprefix("\ufeff") for line in islice(text, 1000)]
        lines, form = chain(head, text), "csv" if options.delimiter else _text_format(head, source)
        if form == "json":
            from tightknit.files.formats.json_lines import read_json

            takes("JSON", "encoding")
            yield read_json(lines, source, options.decimal)
        elif form == "arff":
            from tightknit.files.formats.weka import read_arff

            takes("ARFF", "encoding")
            yield read_arff(lines, source)
        elif form == "libsvm":
            from tightknit.files.formats.libsvm import read_libsvm

            takes("LIBSVM", "encoding")
            yield read_libsvm(lines, source)
        else:
            takes("CSV", "encoding", "delimiter", "header")
            yield from read_csv(lines, reading)

    with _on_disk(path) as local:
        with local.open("rb") as file:
            start = file.read(6)
        for name in (name for magic, name in _UNREAD.items() if start.startswith(magic)):
            raise ValueError(f"{source} is a {name} file. Unpack it, or save it as CSV or Parquet.")
        if start == b"\x93NUMPY" or (start.startswith(_ZIP) and _holds_arrays(local)):
            from tightknit.files.formats.arrays import read_arrays

            takes("a NumPy file")
            yield read_arrays(local, source)
        elif start.startswith((_ZIP, _OLD_EXCEL)):
            from tightknit.files.formats.workbooks import read_workbook

            takes("a workbook", "sheet", "header")
            yield read_workbook(local, reading)
        elif start.startswith(b"PAR1") and start[4:5] == b"\x15":
            from tightknit.files.formats.parquet import read_parquet

            takes("Parquet")
            yield from read_parquet(local, source, portion)
        else:
            codec = next((name for magic, name in _CODECS.items() if start.startswith(magic)), None)
            with _lines(local, source, options.encoding, codec) as text:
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
def _on_disk(path: Path) -> Iterator[Path]:
    """A pipe is copied to a file, since most readers must seek."""
    is_standard = str(path) == STANDARD_INPUT
    if not is_standard and path.is_file():
        yield path
        return
    with ExitStack() as stack:
        pipe = sys.stdin.buffer if is_standard else stack.enter_context(path.open("rb"))
        copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "input")
        with copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
        yield copy


@contextmanager
def _lines(path: Path, source: str, encoding: str, codec: str | None) -> Iterator[Iterator[str]]:
    with pa.input_stream(pa.OSFile(str(path)), codec) as stream:
        try:
            yield io.TextIOWrapper(stream, encoding)
        except UnicodeError:
            raise InputError(
                f"{source} is not {encoding} text. If it is a CSV file, give its encoding, such as "
                f"{option('encoding', 'cp1252')} or {option('encoding', 'utf-16')}."
            ) from None
        except OSError as error:
            raise ValueError(f"{source} is a damaged {codec or 'text'} file: {error}.") from None
