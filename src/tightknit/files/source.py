"""`Source`, which finds a table's files and reads them, dividing the work between MPI ranks."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from tightknit.files.formats.opening import open_sheets
from tightknit.files.options import STANDARD_INPUT, Files, rules_of
from tightknit.files.reading import Expected, Portion, Reading
from tightknit.runtime.budget import Budget
from tightknit.runtime.diagnostics import InputError, counted, listing, option, warn
from tightknit.runtime.ranks import Ranks
from tightknit.runtime.threads import resolve_threads
from tightknit.tables.rules import Rules, each
from tightknit.tables.sources.cells import TEXT
from tightknit.tables.sources.sheet import NoRowsError, Sheet, Written

_TABLE_NAME = re.compile(
    r"\.([ct]sv(\.(gz|bz2|zst|lz4|xz|zip))?|parquet|parq|pq|feather|arrow)$", re.IGNORECASE
)


@dataclass(frozen=True)
class Source:
    """The files of one table and the options for parsing them. It reads them as `Sheet` chunks."""

    files: Files
    name: str  # for messages about the whole table
    paths: list[tuple[Path, dict[str, str]]]  # each with the partition columns from its folders
    rules: Rules
    use_threads: bool
    may_use_range: bool  # whether pandas' range index is credible, across the files
    turn: tuple[int, int] = 0, 1  # (remainder, divisor) of the line numbers that this rank takes
    # The rows that were found not to be data, in words, by file.
    skipped: dict[str, dict[str, None]] = field(default_factory=dict)

    @classmethod
    def of(cls, files: Files, rules: Rules | None = None, n_jobs: int | None = None) -> "Source":
        """Return the source for a `Files`, with any folders expanded into the files in them.

        `rules` are an estimator's parsing options, and the options in `files` override them.
        """
        first, *others = given = each(files.paths)
        name = "standard input" if first == STANDARD_INPUT else first
        name += f" and {counted(len(others), 'other path')}" * bool(others)
        paths = [found for path in given for found in _found(Path(path))]
        rules = (rules or Rules()) + rules_of(files)
        if not (may_use_range := len(paths) == 1):
            from tightknit.files.formats.columnar import have_own_ranges

            may_use_range = have_own_ranges([path for path, _ in paths])
        return cls(files, name, paths, rules, resolve_threads(n_jobs) > 1, may_use_range)

    @property
    def budget(self) -> Budget | None:
        size = self.files.max_memory
        return None if size is None else Budget.checked(size)

    def shared_out(self, ranks: Ranks) -> "Source":
        """Return this MPI rank's share of the source.

        Ranks that see the same files divide the files between them or, if there are too few files,
        the rows.
        """
        if ranks.size == 1:
            return self
        self.check_rereadable("comm")
        seen = ranks.gathered([(str(path.resolve()), _mark(path)) for path, _ in self.paths])
        name = ranks.agreed(self.name)
        sharers = [rank for rank, theirs in enumerate(seen) if theirs == seen[ranks.rank]]
        place, n_sharers = sharers.index(ranks.rank), len(sharers)
        # With few files, a rank that had one more than the others would keep them all waiting.
        if len(self.paths) % n_sharers and len(self.paths) < 4 * n_sharers:
            return replace(self, name=name, turn=(place, n_sharers))
        return replace(self, name=name, paths=self.paths[place::n_sharers])

    def check_rereadable(self, name: str) -> None:
        for path, _ in self.paths:
            if str(path) == STANDARD_INPUT or (path.exists() and not path.is_file()):
                raise InputError(
                    f"Under {option(name)} the rows are read twice, so {path} must be a file."
                )

    def sheets(
        self, expected: Expected, extra: int = 0, may_be_empty: bool = False
    ) -> Iterator[Sheet]:
        """Yield the table in chunks that fit the memory budget.

        `extra` is the number of bytes that each row will need later, besides its cells. With
        `may_be_empty`, a table with no rows may give one empty chunk instead of an error.
        """
        portion = Portion((self.budget or Budget()).piece, extra, self.budget is not None)
        return self._sheets(expected, portion, may_be_empty)

    def whole_sheets(self, expected: Expected) -> Iterator[Sheet]:
        return self._sheets(expected, Portion())

    @property
    def can_be_reread(self) -> bool:
        return all(str(path) != STANDARD_INPUT and path.is_file() for path, _ in self.paths)

    def stamps(self) -> list[tuple[int, int]]:
        """Return each file's size and modification time, to detect changes between passes."""
        return [(s.st_size, s.st_mtime_ns) for s in (path.stat() for path, _ in self.paths)]

    def _sheets(
        self, expected: Expected, portion: Portion, may_be_empty: bool = False
    ) -> Iterator[Sheet]:
        """Yield this MPI rank's rows of every file, in chunks, skipping files that have no rows.

        If no file has any, raise an error or, with `may_be_empty`, yield one empty chunk.
        """
        widths, has_rows = dict(expected.widths), False
        words = (word.rpartition("=")[2] for _, word in self.rules.missing)
        expected = expected._replace(missing={*expected.missing, *words})
        empty: Sheet | NoRowsError | None = None
        for path, constants in self.paths:
            name = "standard input" if str(path) == STANDARD_INPUT else str(path)
            reading = Reading(
                name, self.files, expected, portion, self.use_threads, self.may_use_range
            )._replace(file=str(path), on_skip=self.skipped.setdefault(name, {}).setdefault)
            try:
                for sheet in open_sheets(path, reading):
                    sheet = _with_constants(sheet, constants)
                    sheet = sheet.flattened(expected.verbatim, widths, expected.names)
                    if len(sheet):
                        has_rows = True
                        yield self._local_rows(sheet)
                    else:
                        empty = sheet
            except NoRowsError as error:
                empty = error if empty is None else empty
        if has_rows:
            return
        if isinstance(empty, NoRowsError):
            raise empty
        if empty is None or not may_be_empty:
            raise NoRowsError(f"{self.name} has no rows.")
        yield empty

    def _local_rows(self, sheet: Sheet) -> Sheet:
        place, n_sharers = self.turn
        if n_sharers == 1:
            return sheet
        return sheet.take(np.flatnonzero(sheet.places.numbers % n_sharers == place))


def _found(path: Path) -> list[tuple[Path, dict[str, str]]]:
    """Return the table files at a path, which may be a single file or a folder.

    Each is paired with the Hive partition values in its folders' names, such as year=2024.
    """
    if str(path) == STANDARD_INPUT or not path.is_dir():
        return [(path, {})]
    inside = [file.relative_to(path) for file in _files_in(path, set())]
    tables = sorted((file for file in inside if _TABLE_NAME.search(file.name)), key=_natural_order)
    if not tables:
        raise ValueError(f"The folder {path} has no CSV, Parquet or Feather files.")
    if others := sorted(map(str, set(inside) - set(tables))):
        warn(f"{path}: skipped {listing(others, 5)}, not CSV, Parquet or Feather.")
    return [(path / file, _partition(file)) for file in tables]


def _files_in(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield the files under a folder, following links but not visiting any folder twice.

    Files and folders whose names start with a dot or an underscore are skipped.
    """
    seen.add(folder.resolve())
    for path in sorted(folder.iterdir(), key=lambda path: (path.is_symlink(), path)):
        if path.name[0] in "._":  # Spark and similar tools name their metadata files like this.
            continue
        if not path.is_dir():
            yield path
        elif path.resolve() not in seen:
            yield from _files_in(path, seen)


def _natural_order(path: Path) -> list[str]:
    """Return a sort key under which part-2 comes before part-10."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(30), part) for part in path.parts]


def _partition(path: Path) -> dict[str, str]:
    """Return the Hive partition columns in a path's folder names, such as year=2024."""
    pairs = (map(unquote, part.split("=", 1)) for part in path.parent.parts if "=" in part)
    return {name: "" if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}


def _with_constants(sheet: Sheet, constants: dict[str, str]) -> Sheet:
    added = {k: pa.repeat(pa.scalar(text, TEXT), len(sheet)) for k, text in constants.items()}
    lacking = {name: cells for name, cells in added.items() if name not in sheet.columns}
    written = sheet.written and [*sheet.written, *map(Written, lacking, *[lacking.values()] * 2)]
    return replace(sheet, columns=sheet.columns | lacking, written=written)


def _mark(path: Path) -> tuple[int, int]:
    """Return a cheap fingerprint, to tell apart two machines' files that have the same path."""
    with path.open("rb") as file:
        return path.stat().st_size, zlib.crc32(file.read(1 << 20))
