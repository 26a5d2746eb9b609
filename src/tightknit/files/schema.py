"""Reading later files the way that a model's training file was read."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tightknit.core.array_checks import checked_weights
from tightknit.files.options import Origin, each
from tightknit.files.sampling import Sample
from tightknit.files.source import Source
from tightknit.runtime.diagnostics import counted, listing, suggestion, warn
from tightknit.runtime.ranks import ALONE, Ranks
from tightknit.tables.convert import as_table
from tightknit.tables.parsing import Parser
from tightknit.tables.rows import Rows
from tightknit.tables.sheet import Cells, Sheet
from tightknit.tables.table import Schema, Table, is_missing
from tightknit.tables.targets import read_targets


class RowReader:
    """Puts rows together, and counts those that are left out since they have no target."""

    def __init__(self, weight: str | None = None, group: str | None = None) -> None:
        self._weight, self._group = weight, group
        self.n_rows = self.n_lacking = 0
        self._source = self._place = ""

    def has_targets(self, y: Table, sheet: Sheet) -> NDArray[np.bool_]:
        kept = ~np.any([is_missing(column) for _, column in y.columns()], axis=0)
        if not (self.n_lacking or kept.all()):
            self._source, self._place = sheet.source, sheet.places.describe(int(kept.argmin()))
        self.n_rows += len(kept)
        self.n_lacking += int(np.count_nonzero(~kept))
        return np.asarray(kept)

    def rows(self, parser: Parser, X: Table, y: Table, kept: NDArray[np.bool_]) -> Rows:
        sheet, weights, groups = parser.sheet, None, None

        def refuse(name: str, is_bad: NDArray[np.bool_], rule: str) -> None:
            if (bad := kept & is_bad).any():
                raise ValueError(f"{sheet.column(name).cite_row(int(bad.argmax()))}, but {rule}.")

        if self._weight:
            weights = np.asarray(parser.read(name := sheet.find(self._weight), "number"))
            refuse(name, ~(weights >= 0), "a weight must be 0 or more")
            weights = weights[kept]
        if self._group:
            groups = parser.categories(sheet.column(name := sheet.find(self._group))).codes
            refuse(name, groups < 0, "every row needs a group")
            groups = groups[kept]
        if not kept.all():
            X, y = X.take(kept), y.take(kept)
        rows = Rows.checked(X, read_targets(y), None, groups)
        return replace(rows, places=sheet.places.take(kept), weights=weights)

    def warn(self, source: str) -> None:
        if self.n_lacking:
            place = self._place + f" of {self._source}" * (self._source != source)
            n_rows = counted(self.n_lacking, "row")
            warn(f"{source}: left out {n_rows} with no target, the first on {place}.")


@dataclass(frozen=True)
class InputSchema:
    """The columns that a model reads. A model fitted on an array has no names of its own."""

    schema: Schema
    targets: dict[str, str]  # each one's kind
    origin: Origin

    @cached_property
    def features(self) -> dict[str, str]:
        return self.schema.by_name()

    def are_targets(self, y: Any) -> bool:
        """Whether y names them, as it might have in training. If not, it holds their values."""
        if not isinstance(y, str | list | tuple):
            return False
        places = {str(place): name for place, name in enumerate(self.origin.columns, 1)}
        wanted = [name.casefold() for name in self.targets]
        for names in (each(y), [places.get(name, name) for name in each(y)]):
            if [name.casefold() for name in names] == wanted:
                return True
        if isinstance(y, str):
            raise ValueError(f"y is {y!r}, but the model predicts {listing(list(self.targets))}.")
        return False

    def parsers(self, source: Source, extra: int = 0, kept: Sequence[str] = ()) -> Iterator[Parser]:
        """One for each piece of the files. Each row will need `extra` bytes besides its cells."""
        ways: dict[str, dict[str, str]] = {}
        for sheet in source.sheets(self.features, extra):
            yield self.parser(source, sheet, ways.setdefault(sheet.source, {}), kept)

    def parser(
        self, source: Source, sheet: Sheet, earlier: dict[str, str], kept: Sequence[str] = ()
    ) -> Parser:
        origin, asked = self.origin, source.parser(sheet)
        for key, width in sheet.array_widths:
            if origin.array_widths.get(key, width) != width and sheet.has_header:
                raise _wrong_width(sheet, width, origin.array_widths[key])
        usual = dict(origin.notations)
        if sheet.delimiter != origin.delimiter:
            usual.pop("number", None)  # another program wrote this file
        missing = asked.missing.union(origin.missing)
        return Parser(self._renamed(sheet, kept), missing, asked.given, usual, earlier)

    def read_features(self, parser: Parser) -> Table:
        if parser.sheet.matrix is not None:
            return self._sparse_features(parser.sheet)
        return replace(_read(parser, self.features), schema=self.schema)

    def read_targets(self, parser: Parser) -> Table:
        return _read(parser, self.targets)

    def rows(self, source: Source, extra: int = 0, weight: Any = None) -> Iterator[Rows]:
        """Those that have targets, a piece at a time. `weight` is a column, or has one for each."""
        name = weight if isinstance(weight, str) else None
        pieces = self._rows(self.parsers(source, extra, each(name)), source.name, name)
        return pieces if weight is name else _weighted(pieces, weight)

    def sampled_rows(self, source: Source, ranks: Ranks = ALONE) -> Rows:
        """All of them, unless memory is limited or the ranks are several."""
        sheet = Sample(source.shared_out(ranks), self.features, ranks).sheet
        [rows] = self._rows([self.parser(source, sheet, {})], sheet.source)
        return rows

    def _rows(
        self, parsers: Iterable[Parser], name: str, weight: str | None = None
    ) -> Iterator[Rows]:
        reader = RowReader(weight)
        for parser in parsers:
            X, y = self.read_features(parser), self.read_targets(parser)
            if (kept := reader.has_targets(y, parser.sheet)).any():
                yield reader.rows(parser, X, y, kept)
        if reader.n_lacking == reader.n_rows:
            refuse_no_targets(name, list(self.targets))
        reader.warn(name)

    def _sparse_features(self, sheet: Sheet) -> Table:
        if self.schema.names:
            raise ValueError(f"The model reads columns by name, and {sheet.source} has no names.")
        first, width = self.origin.first_index, len(self.features)
        first = sheet.first_index if first is None else first
        matrix = sheet.matrix[:, first : first + width]
        matrix.resize(len(sheet), width)
        if n_unseen := sheet.matrix.nnz - matrix.nnz:
            warn(
                f"{sheet.source}: ignored {counted(n_unseen, 'value')} outside the indices "
                f"{first} to {first + width - 1}, which the model was trained on."
            )
        return as_table(matrix)

    def _renamed(self, sheet: Sheet, kept: Sequence[str]) -> Sheet:
        """The sheet, with the model's names if its columns can only be matched by position."""
        if sheet.matrix is not None:  # whatever the model calls its target, the file has a label
            label = dict(zip(self.targets, sheet.columns.values(), strict=False))
            return replace(sheet, columns=sheet.columns | label)
        if sheet.has_header and all(map(sheet.lookup, self.features)):
            return sheet
        if not self.schema.names:
            return replace(sheet, columns=sheet.columns | self._by_position(sheet, kept))
        if sheet.has_header and self.origin.has_header:
            return sheet
        columns = dict(zip(self._order(sheet), sheet.columns.values(), strict=True))
        return replace(sheet, columns=columns)

    def _by_position(self, sheet: Sheet, kept: Sequence[str]) -> dict[str, Cells]:
        """The features are the columns that have no other role."""
        n_features = len(self.features)
        targets = list(filter(None, map(sheet.lookup, self.targets))) or list(sheet.targets)
        rest = [name for name in sheet.names if name not in (*targets, *sheet.index)]
        if len(rest) > n_features:
            rest = [name for name in rest if name not in map(sheet.find, kept)]
        if not (targets or sheet.array_widths) and len(rest) == n_features + len(self.targets):
            rest, targets = rest[:n_features], rest[n_features:]
            warn(
                f"The model's columns have no names, so {listing(rest)} are taken as its "
                f"features, and {listing(targets)} as what it predicts."
            )
        if len(rest) != n_features:
            raise _wrong_width(sheet, len(rest), n_features)
        pairs = zip([*self.features, *self.targets], [*rest, *targets], strict=False)
        return {name: sheet.columns[theirs] for name, theirs in pairs}

    def _order(self, sheet: Sheet) -> Sequence[str]:
        """The training file's columns: all, or less the targets, or only the features."""
        every = self.origin.columns or [*self.features, *self.targets]
        for names in (every, [n for n in every if n not in self.targets], list(self.features)):
            if len(names) == len(sheet.names):
                if self.origin.has_header:
                    warn(
                        f"{sheet.source} has no header, so its columns are taken to be "
                        f"{listing(names)}."
                    )
                return names
        raise _wrong_width(sheet, len(sheet.names), len(every))


def _weighted(pieces: Iterator[Rows], given: Any) -> Iterator[Rows]:
    weights, first = checked_weights(given, len(given), np.float64), 0
    assert weights is not None
    for rows in pieces:
        if (first := first + len(rows)) <= len(weights):
            yield replace(rows, weights=weights[first - len(rows) : first])
    if first != len(weights):
        raise ValueError(f"sample_weight has {len(weights)} values for {first} rows with targets.")


def _read(parser: Parser, kinds: dict[str, str]) -> Table:
    sheet = parser.sheet
    found = {name: sheet.lookup(name) for name in kinds}
    # Another letter case will do, unless the model has a column of just that name too.
    absent = [n for n, match in found.items() if match is None or (match != n and match in kinds)]
    if absent:
        raise ValueError(
            f"{sheet.source} lacks the column{'s' * (len(absent) > 1)} {listing(absent)}."
            + suggestion(absent[0], [name for name in sheet.names if name not in found.values()])
        )
    typed = [(kind, parser.read(str(found[name]), kind)) for name, kind in kinds.items()]
    return Table.of(typed, list(kinds))


def _wrong_width(sheet: Sheet, width: int, expected: int) -> ValueError:
    return ValueError(
        f"The columns of {sheet.source} can be matched only by position, but it has {width} "
        f"where the model expects {expected}."
    )


def refuse_no_targets(source: str, names: Sequence[str]) -> NoReturn:
    raise ValueError(f"No row of {source} has a value for {listing(names)}.")
