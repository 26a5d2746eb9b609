"""Writing the table that a command makes, as CSV or Parquet."""

import gzip
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tightknit.cli.files import check_output
from tightknit.cli.terminal import inert
from tightknit.files.options import Files
from tightknit.runtime.atomic_files import replacing

_OTHER_FORMATS = re.compile(r"\.(xlsx?|jsonl?|np[yz]|arff|tsv|feather|parquet\.gz)(\.gz)?$", re.I)


def checked_destination(out: Path | None, model: Path, tables: Iterable[Files]) -> Path | None:
    """Return the file that a table is to be written to, or None for standard output."""
    if out is None or str(out) == "-":
        return None
    check_output(out, [model], tables)
    if other := _OTHER_FORMATS.search(out.name):
        raise ValueError(f"A table is written as .csv, .csv.gz or .parquet, not {other[0]}.")
    return out


def write_table(pieces: Iterator[Any], out: Path | None) -> None:
    """Write Arrow tables as one, to standard output or in the format of the file's ending."""
    from tightknit.files.writing import csv_chunks, write_parquet

    if out is None:
        chunks = csv_chunks(pieces)
        for chunk in map(inert, chunks) if sys.stdout.isatty() else chunks:
            sys.stdout.buffer.write(chunk.encode())
        sys.stdout.buffer.flush()
        return
    with replacing(out) as file:
        if (ending := out.suffix.lower()) in (".parquet", ".pq"):
            write_parquet(pieces, file)
            return
        for data in map(str.encode, csv_chunks(pieces)):
            file.write(gzip.compress(data, mtime=0) if ending == ".gz" else data)
