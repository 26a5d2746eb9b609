"""The files behind a `Files`, and this process's share of them."""

import re
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from tightknit.files.formats.opening import open_sheets
from tightknit.files.layout import Portion
from tightknit.files.options import STANDARD_INPUT, Files, each
from tightknit.runtime.budget import Budget
from tightknit.runtime.diagnostics import InputError, counted, listing, option, warn
from tightknit.runtime.ranks import Ranks
from tightknit.tables.parsing import Parser
from tightknit.tables.sheet import TEXT, NoRowsError, Sheet

_TABLE_NAME = re.compile(r"\.([ct]sv(\.(gz|bz2|zst|lz4))?|parquet|parq|pq)$", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    files: Files
    name: str  # for messages about the whole table
    paths: list[tuple[Path, dict[str, str]]]  # each with the columns that its folders stand for
    turn: tuple[int, int] = 0, 1  # this process takes each row whose line has this remainder

    @classmethod
    def of(cls, files: Files) -> "Source":
        first, *others = given = each(files.paths)
        name = "standard input" if first == STANDARD_INPUT else first
        name += f" and {counted(len(others), 'other path')}" * bool(others)
        return cls(files, name, [found for path in given for found in _found(Path(path))])

    @property
    def budget(self) -> Budget | None:
        size = self.files.max_memory
        return None if size is None else Budget.checked(size)

    def shared_out(self, ranks: Ranks) -> "Source":
        """Ranks that see the same files take turns at them or, if they are too few, at rows."""
        if ranks.size == 1:
            return self
        self.check_rereadable("comm")
        seen = ranks.gathered([(str(path.resolve()), _mark(path)) for path, _ in self.paths])
        name = ranks.agreed(self.name)
        sharers = [rank for rank, theirs in enumerate(seen) if theirs == seen[ranks.rank]]
        place, n_sharers = sharers.index(ranks.rank), len(sharers)
        # With few files, one more than the others' would keep them all waiting.
        if len(self.paths) % n_sharers and len(self.paths) < 4 * n_sharers:
            return replace(self, name=name, turn=(place, n_sharers))
        return replace(self, name=name, paths=self.paths[place::n_sharers])

    def check_rereadable(self, name: str) -> None:
        for path, _ in self.paths:
            if str(path) == STANDARD_INPUT or (path.exists() and not path.is_file()):
                raise InputError(
                    f"Under {option(name)} the rows are read twice, so {path} must be a file."
                )

    def sheets(self, expected: Collection[str], extra: int = 0) -> Iterator[Sheet]:
        """`expected` are likely names of columns. Each row will need `extra` bytes more."""
        portion = Portion((self.budget or Budget()).piece, extra, self.budget is not None)
        return self._sheets(expected, portion)

    def whole_sheets(self, expected: Collection[str]) -> Iterator[Sheet]:
        return self._sheets(expected, Portion())

    def parser(self, sheet: Sheet) -> Parser:
        ways = {"number": self.files.decimal, "date": self.files.date_order}
        given = {kind: way for kind, way in ways.items() if way}
        return Parser(sheet, frozenset(each(self.files.missing)), given)

    def _sheets(self, expected: Collection[str], portion: Portion) -> Iterator[Sheet]:
        n_empty = 0
        for path, constants in self.paths:
            try:
                for sheet in open_sheets(path, self.files, expected, portion):
                    yield self._local_rows(_with_constants(sheet, constants))
            except NoRowsError:  # a table that was saved in parts may have empty ones
                if (n_empty := n_empty + 1) == len(self.paths):
                    raise

    def _local_rows(self, sheet: Sheet) -> Sheet:
        place, n_sharers = self.turn
        if n_sharers == 1:
            return sheet
        return sheet.take(np.flatnonzero(sheet.places.numbers % n_sharers == place))


def _found(path: Path) -> list[tuple[Path, dict[str, str]]]:
    if str(path) == STANDARD_INPUT or not path.is_dir():
        return [(path, {})]
    inside = [file.relative_to(path) for file in path.rglob("*") if not file.is_dir()]
    # Spark and its kin mark their own bookkeeping so.
    inside = [file for file in inside if not any(part[0] in "._" for part in file.parts)]
    tables = sorted((file for file in inside if _TABLE_NAME.search(file.name)), key=_natural_order)
    if not tables:
        raise ValueError(f"The folder {path} has no CSV or Parquet files.")
    if others := sorted(map(str, set(inside) - set(tables))):
        warn(f"{path}: skipped {listing(others, 5)}, not CSV or Parquet.")
    return [(path / file, _partition(file)) for file in tables]


def _natural_order(path: Path) -> list[str]:
    """part-2 comes before part-10."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(30), part) for part in path.parts]


def _partition(path: Path) -> dict[str, str]:
    """A folder called year=2024 stands for a column that its files leave out."""
    pairs = (map(unquote, part.split("=", 1)) for part in path.parent.parts if "=" in part)
    return {name: "" if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}


def _with_constants(sheet: Sheet, constants: dict[str, str]) -> Sheet:
    added = {k: pa.repeat(pa.scalar(text, TEXT), len(sheet)) for k, text in constants.items()}
    lacking = {name: cells for name, cells in added.items() if name not in sheet.columns}
    return replace(sheet, columns=sheet.columns | lacking)


def _mark(path: Path) -> tuple[int, int]:
    """Enough to tell apart the files that two machines hold under one name."""
    with path.open("rb") as file:
        return path.stat().st_size, zlib.crc32(file.read(1 << 20))
