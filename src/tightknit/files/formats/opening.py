"""Detection of a file's format and compression, and dispatch to the reader for that format."""

import codecs
import lzma
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from tightknit.files.formats.delimited import read_csv
from tightknit.files.formats.lines import Text, split_lines
from tightknit.files.options import STANDARD_INPUT, Files
from tightknit.files.reading import Reading
from tightknit.runtime.atomic_files import blaming_tmpdir
from tightknit.runtime.diagnostics import InputError, advice, listing, option, warn
from tightknit.tables.sources.sheet import Sheet

_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_CODECS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"(\xb5/\xfd": "zstd", b'\x04"M\x18': "lz4"}
_CODECS |= {b"\xfd7zXZ": "xz", _ZIP: "zip"}
_FEATHER = b"ARROW1", b"FEA1", b"\xff\xff\xff\xff"
_UTF_16_MARKS = codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE
_DAMAGE = OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error
_JSON = re.compile(r'\s*(\[\s*)?\{\s*"|\s*\[\s*\]\s*\Z')
_JSON_NAME = re.compile(r"\.(jsonl?|ndjson)(\.\w+)?$", re.IGNORECASE)
_CSV_NAME = re.compile(r"\.[ct]sv(\.\w+)?$", re.IGNORECASE)
_LIBSVM = re.compile(r"[-+\d.,eE]*\s+(qid:\d+\s+)?\d+:[-+.\deE]+(\s+\d+:\S+)*\s*(#.*)?\s*")


def open_sheets(path: Path, reading: Reading) -> Iterator[Sheet]:
    """Yield a file's rows as sheets.

    The format is detected from the contents, so the file needs no extension, and may be standard
    input. For text, a JSON extension selects JSON, a CSV or TSV extension rules out LIBSVM, and the
    `delimiter` option selects CSV whatever the name.
    """
    source = reading.source
    with _on_disk(path) as local:
        with local.open("rb") as file:
            start = file.read(6)
        members = _members(local, source) if start.startswith(_ZIP) else []
        if start == b"\x93NUMPY" or (members and all(name.endswith(".npy") for name in members)):
            from tightknit.files.formats.arrays import read_arrays

            _check_options(reading, "a NumPy file")
            yield read_arrays(local, source)
        elif start.startswith(_OLD_EXCEL) or {"[Content_Types].xml", "mimetype"} & set(members):
            from tightknit.files.formats.workbooks import read_workbook

            _check_options(reading, "a workbook", "sheet", "header", "skip")
            yield read_workbook(local, reading)
        elif start.startswith(b"PAR1") and start[4:5] == b"\x15":
            from tightknit.files.formats.columnar import read_parquet

            _check_options(reading, "Parquet")
            yield from read_parquet(local, reading)
        elif start.startswith(_FEATHER):
            from tightknit.files.formats.columnar import read_feather

            _check_options(reading, "Feather")
            yield from read_feather(local, reading)
        else:
            codec = next((name for magic, name in _CODECS.items() if start.startswith(magic)), None)
            with _opened_text(local, reading, codec, members, start) as text:
                yield from _read_text(text, reading)


def is_binary(start: bytes) -> bool:
    """Return whether a file that starts so is compressed, or is not a text format."""
    return start.startswith((*_CODECS, *_FEATHER, _OLD_EXCEL, b"\x93NUMPY", b"PAR1\x15"))


def _read_text(text: Text, reading: Reading) -> Iterator[Sheet]:
    form = "csv" if reading.options.delimiter else _text_format(text)
    if form == "json":
        from tightknit.files.formats.json_lines import read_json

        _check_options(reading, "JSON", "encoding")
        yield read_json(text.whole(), text.source, reading.expected.as_written)
    elif form == "arff":
        from tightknit.files.formats.weka import read_arff

        _check_options(reading, "ARFF", "encoding")
        yield read_arff(text.lines(), text.source)
    elif form == "libsvm":
        from tightknit.files.formats.libsvm import read_libsvm

        _check_options(reading, "LIBSVM", "encoding")
        yield read_libsvm(text.lines(), text.source)
    else:
        _check_options(reading, "CSV", "encoding", "delimiter", "header", "skip", "ragged")
        yield from read_csv(text, reading)


def _check_options(reading: Reading, form: str, *used: str) -> None:
    """Warn about each reading option that the user set but the file format `form` ignores.

    `used` names the options that the format does use. Raise an error if `max_memory` is set and the
    format cannot be read in chunks.
    """
    if reading.portion.is_binding and form not in ("CSV", "Parquet", "Feather"):
        raise InputError(
            f"{reading.source} is {form}, which can only be read whole. To stay within "
            f"{option('max_memory')}, save it as CSV or Parquet."
        )
    # Not an error, since a command's other files may be of another format.
    for name in ("delimiter", "header", "skip", "ragged", "sheet", "encoding"):
        if name not in used and getattr(reading.options, name) != getattr(Files, name):
            warn(f"{option(name)} does not apply to {reading.source}, which is {form}.")


def _text_format(text: Text) -> str:
    every = (line for line in split_lines(text.start) if line.strip())
    rest = (line for line in every if not line.lstrip().startswith(("%", "#")))
    lines = list(islice(rest, 3))
    if lines and lines[0].lstrip().lower().startswith("@relation"):
        return "arff"
    if _JSON.match("".join(lines[:3])) or (lines and _JSON_NAME.search(text.source)):
        return "json"
    # A LIBSVM row whose features are all zero is just a label, which does not show the format.
    first = chain(lines, islice(rest, 997))
    filled = next((line for line in first if not re.fullmatch(r"[-+\d.eE]+\s*", line)), "")
    # Drop the last entry of a very long line, since `text.start` may end in the middle of it.
    uncut = filled if len(filled) < 100_000 else filled.rpartition(" ")[0]
    is_libsvm = not _CSV_NAME.search(text.source) and _LIBSVM.fullmatch(uncut)
    return "libsvm" if is_libsvm else "csv"


def _members(path: Path, source: str) -> list[str]:
    """Return the names of the files in a zip archive, without folders and macOS metadata."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile as error:
        kind = "NumPy arrays" if path.suffix.lower() == ".npz" else "a workbook or a zip archive"
        raise ValueError(f"{source} cannot be read as {kind}: {error}.") from None
    return [name for name in names if not (name.endswith(("/", ".DS_Store")) or "__MACOSX" in name)]


@contextmanager
def _on_disk(path: Path) -> Iterator[Path]:
    """Provide a seekable file for a path. A pipe is copied to disk, since most readers seek."""
    is_standard = str(path) == STANDARD_INPUT
    if not is_standard and path.is_file():
        yield path
        return
    with ExitStack() as stack:
        pipe = sys.stdin.buffer if is_standard else stack.enter_context(path.open("rb"))
        with blaming_tmpdir("a copy of the piped input"):
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), "input")
            with copy.open("wb") as file:
                shutil.copyfileobj(pipe, file)
        yield copy


@contextmanager
def _opened_text(
    path: Path, reading: Reading, codec: str | None, members: list[str], start: bytes
) -> Iterator[Text]:
    source, encoding = reading.source, reading.options.encoding
    if codec == "zip" and len(members) != 1:
        raise ValueError(f"{source} holds {listing(members) or 'nothing'}. Unpack it first.")
    with path.open("rb") if codec in ("zip", "xz") else pa.OSFile(str(path)) as file:
        try:
            stream = _unpacked(file, codec, members)
            yield Text(pa.transcoding_input_stream(stream, encoding, "utf-8"), source)
        except UnicodeError:
            packed = " Any other format must be unpacked first." if codec else ""
            likely = advice("encoding", "utf-16" if start[:2] in _UTF_16_MARKS else "cp1252")
            example = f", such as {likely}" if encoding == Files.encoding else ""
            raise InputError(
                f"{source} is not {encoding} text. If it is a CSV file, give its "
                f"encoding{example}.{packed}"
            ) from None
        except _DAMAGE as error:
            raise ValueError(f"{source} is a damaged {codec or 'text'} file: {error}.") from None


def _unpacked(file: Any, codec: str | None, members: list[str]) -> Any:
    if codec == "zip":
        try:
            return pa.PythonFile(zipfile.ZipFile(file).open(members[0]), "r")
        except RuntimeError as error:  # it needs a password, or a compression method Python lacks
            raise zipfile.BadZipFile(str(error)) from None
    return pa.input_stream(lzma.open(file)) if codec == "xz" else pa.input_stream(file, codec)
