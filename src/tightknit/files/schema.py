"""Reading of new files for a fitted model, with the columns and formats of its training table."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tightknit.files.reading import Expected
from tightknit.files.sampling import Sample
from tightknit.files.source import Source
from tightknit.runtime.diagnostics import advice, counted, listing, warn, without_warnings
from tightknit.runtime.ranks import ALONE, Ranks
from tightknit.tables.arrays import numeric_table
from tightknit.tables.hashing import column_hashes, text_hashes
from tightknit.tables.kinds import KINDS, label_of
from tightknit.tables.notation.numbers import MISSING
from tightknit.tables.origin import Notes
from tightknit.tables.parsing.parser import Parser
from tightknit.tables.reading.reader import TableReader
from tightknit.tables.rows import MOST_WEIGHT, Order, Rows, row_weights
from tightknit.tables.rules import each
from tightknit.tables.sources.sheet import Sheet
from tightknit.tables.table import Table, is_missing
from tightknit.tables.targets import read_targets


@dataclass
class RowReader:
    """A builder of `Rows` from parsed chunks, which drops and counts the rows with no target.

    `is_spread` means that the table comes in several chunks. Group labels are then hashed, so that
    a group has the same code in every chunk. With `may_lack_weight`, it is not an error for the
    weight column to be absent.
    """

    weight: str | None = None  # a column's name
    group: str | None = None  # a column's name
    is_spread: bool = False
    may_lack_weight: bool = False
    may_add_classes: bool = False  # the rows are for a new model
    identifiers: Sequence[str] = ()  # the names of the columns for `Rows.identifiers`

    def __post_init__(self) -> None:
        self.n_rows = self.n_lacking = 0
        self._source = self._place = self._advice = ""

    def has_targets(self, y: Table, sheet: Sheet) -> NDArray[np.bool_]:
        """Return a mask of the rows that have any target, and count the others."""
        kept = np.full(len(y), not y.schema.kinds)
        for _, column in y.columns():
            kept |= ~is_missing(column)
        if not (self.n_lacking or kept.all()):
            self._source, self._place = sheet.source, sheet.places.describe(int(kept.argmin()))
            for name, kind in y.schema.by_name().items():
                texts = sheet.column(name).texts if kind == "category" else []
                if self.may_add_classes and (words := MISSING.intersection(texts) - {""}):
                    setting = advice("kinds", {name: "category"})
                    self._advice = f" If {min(words)!r} is a class, {setting} keeps it."
        self.n_rows += len(kept)
        self.n_lacking += int(np.count_nonzero(~kept))
        return kept

    def rows(self, parser: Parser, X: Table, y: Table, kept: NDArray[np.bool_]) -> Rows:
        """Return the rows that the mask `kept` selects, with their weights and groups."""
        sheet, weights, groups = parser.sheet, None, None

        def refuse(name: str, is_bad: NDArray[np.bool_], rule: str) -> None:
            if (bad := kept & is_bad).any():
                raise ValueError(f"{sheet.column(name).cite_row(int(bad.argmax()))}, but {rule}.")

        if self.weight and (sheet.lookup_any(self.weight) or not self.may_lack_weight):
            with (refusals := parser.notes.refusals).gathered():
                weights = np.asarray(parser.read(name := sheet.find(self.weight), "number"))
                if refusals.has_only_strays:  # They are refused below, as no flag could help.
                    refusals.clear()
            refuse(name, ~(weights >= 0), "a weight must be 0 or more")
            refuse(name, weights > MOST_WEIGHT, f"the limit for a weight is {MOST_WEIGHT:g}")
            weights = weights[kept]
        if self.group:
            labels = parser.categories(sheet.column(name := sheet.find(self.group)))
            refuse(name, labels.codes < 0, "every row needs a group")
            codes = column_hashes(labels) if self.is_spread else labels.codes.astype(np.intp)
            groups = codes[kept]
        if not kept.all():
            X, y = X.take(kept), y.take(kept)
        order = Order(self.n_rows - len(kept) + np.flatnonzero(kept), self.n_rows)
        targets = read_targets(y)
        ranked = sheet.orders.get(targets.names[0], ()) if targets.names else ()
        targets = targets._replace(order=tuple(map(label_of, ranked)))
        rows = Rows.of(X, targets, weights, groups, sheet.places.take(kept), order)
        columns = {name: sheet.column(sheet.find(name)) for name in self.identifiers}
        hashes = {name: text_hashes(c.texts)[c.codes[kept]] for name, c in columns.items()}
        return replace(rows, identifiers=hashes)

    def warn(self, source: str) -> None:
        if self.n_lacking:
            place = self._place + f" of {self._source}" * (self._source != source)
            n_rows = counted(self.n_lacking, "row")
            warn(f"{source}: left out {n_rows} with no target, the first on {place}.{self._advice}")


class InputSchema(TableReader):
    """A reader of new data for a fitted model, which accepts files as well as in-memory tables.

    A model that was fitted on an array has no column names, so its columns are matched by position.
    """

    def are_targets(self, y: Any) -> bool:
        """Return whether y names the model's target columns, rather than holding their values.

        As in training, y may give names in any letter case, or positions counted from 1. A single
        string that does not name the model's target is an error. None gives True only if the model
        has no targets.
        """
        if not isinstance(y, str | list | tuple):
            return y is None and not self.targets
        places = {str(place): name for place, name in enumerate(self.origin.columns, 1)}
        wanted = [name.casefold() for name in self.targets]
        for names in (each(y), [places.get(name, name) for name in each(y)]):
            if [name.casefold() for name in names] == wanted:
                return True
        if isinstance(y, str):
            raise ValueError(f"y is {y!r}, but the model predicts {listing(list(self.targets))}.")
        return False

    def parsers(
        self,
        source: Source,
        notes: Notes,
        extra: int = 0,
        kept: Sequence[str] = (),
        may_be_empty: bool = False,
        as_written: bool = False,
    ) -> Iterator[Parser]:
        """Yield a parser for each chunk of the files, with its columns matched to the model's.

        `extra` is the number of bytes that each row will need besides its cells. `kept` names
        further columns that the caller needs, such as the weights. With `may_be_empty`, a table
        with no rows may give one empty chunk instead of an error. With `as_written`, the
        sheets keep a text file's numbers as text, and other files' columns in `written`.
        """
        expected = self.expected(kept)._replace(labels=self.known, needs_every_row=may_be_empty)
        expected = expected._replace(numeric=(), as_written=True) if as_written else expected
        if source.can_be_reread:
            notes.look_ahead = cache(partial(self._format_further_on, source))
        sheets = source.sheets(expected, extra, may_be_empty)
        parsers = (self.parser(self.renamed(sheet, kept), source.rules, notes) for sheet in sheets)
        return self.refusing_all_at_once(parsers, notes)

    def refusing_all_at_once(self, parsers: Iterator[Parser], notes: Notes) -> Iterator[Parser]:
        """Yield the parsers. If one refuses a cell, all are run, so that one error names all."""

        def read_rest() -> None:
            for parser in parsers:
                self.read_rows(parser) if notes.has_targets else self.read_features(parser)

        notes.refusals.read_rest = read_rest
        try:
            yield from parsers
        finally:
            notes.refusals.read_rest = lambda: None

    def expected(self, kept: Sequence[str] = ()) -> Expected:
        kinds = self.features | dict(self.targets)
        # Only a categorical feature can have come from a list or struct that was not expanded.
        verbatim = [*kept, *(name for name, kind in kinds.items() if not KINDS[kind].conversion)]
        numeric = {name for name, kind in kinds.items() if kind == "number"}
        spellings = self.origin.spellings.values()
        words = {*self.origin.missing, *(word for s in spellings for word in s.missing)}
        return Expected(self.features, numeric, verbatim, {}, self.origin.array_widths, words)

    def read_features(self, parser: Parser) -> Table:
        if parser.sheet.matrix is not None:
            return self._sparse_features(parser.sheet)
        is_bare = not (parser.sheet.columns or len(parser.sheet))
        return self.empty() if is_bare else super().read_features(parser)

    def read_targets(self, parser: Parser) -> Table:
        return self.read_columns(parser, self.targets)

    def read_rows(self, parser: Parser) -> tuple[Table, Table]:
        """Return a chunk's features and its targets."""
        parser.notes.has_targets = True
        with parser.notes.refusals.gathered():
            return self.read_features(parser), self.read_targets(parser)

    def rows(
        self, source: Source, notes: Notes, extra: int = 0, weight: Any = None
    ) -> Iterator[Rows]:
        """Yield the rows that have targets, in chunks.

        `weight` is the name of a column, or an array with a weight for each of those rows.
        """
        name = weight if isinstance(weight, str) else None
        parsers = self.parsers(source, notes, extra, each(name))
        pieces = self._rows(parsers, source.name, RowReader(name))
        return pieces if weight is name else _weighted(pieces, weight)

    def sampled_rows(
        self, source: Source, notes: Notes, ranks: Ranks = ALONE, roles: RowReader | None = None
    ) -> Rows:
        """Read the files, and return the rows that have targets.

        Under a memory limit or MPI, the result is a random sample of them. `roles` says which
        columns hold the weights and the groups.
        """
        expected = self.expected()._replace(numeric=(), labels=self.known)
        sheet = Sample(source.shared_out(ranks), expected, ranks).sheet
        parser = self.parser(self.renamed(sheet), source.rules, notes)
        [rows] = self._rows([parser], sheet.source, roles or RowReader())
        return rows

    def weighted_sample(self, source: Source, notes: Notes, weight: Any) -> Rows:
        """Return the rows that have targets, with their weights, sampled if memory is limited.

        `weight` is the name of a column, or an array with a weight for each row.
        """
        name = weight if isinstance(weight, str) else None
        rows = self.sampled_rows(source, notes, roles=RowReader(name))
        [rows] = [rows] if weight is name else _weighted(iter([rows]), weight)
        return rows

    def renamed(self, sheet: Sheet, kept: Sequence[str] = ()) -> Sheet:
        """Return the sheet with its columns renamed to the names that the model uses.

        Columns are matched by name, ignoring letter case, or else by position. `kept` names columns
        that are not features, such as the weights.
        """
        for key, width in sheet.array_widths:
            if self.origin.array_widths.get(key, width) != width and sheet.has_header:
                raise _wrong_width(sheet, width, self.origin.array_widths[key])
        if sheet.matrix is not None:  # LIBSVM's target is "label", whatever the model calls it
            return _with_names(sheet, dict(zip(self.targets, sheet.names, strict=False)))
        wanted = self.features | dict(self.targets)
        found = {name: match for name in wanted if (match := sheet.lookup(name)) is not None}
        # Ignore letter case, unless the model also has a column with the file's exact name.
        by_name = {name: own for name, own in found.items() if own == name or own not in wanted}
        if (sheet.has_header and self.features.keys() <= found.keys()) or not sheet.columns:
            return _with_names(sheet, by_name)
        if not self.has_names:
            return _with_names(sheet, self._by_place(sheet, kept))
        if sheet.has_header and self.origin.has_header:
            return _with_names(sheet, by_name)
        columns = dict(zip(self._order(sheet), sheet.columns.values(), strict=True))
        return replace(sheet, columns=columns, twins={})

    def _format_further_on(self, source: Source, name: str, kind: str) -> str | None:
        """Return a column's decimal mark or date order by searching all the files, or None.

        This is for a chunk that is ambiguous by itself. The chunk is then parsed as it would be if
        the table were read whole.
        """
        with without_warnings():  # they are given when these rows are actually read
            for sheet in source.sheets(self.expected()._replace(numeric=())):
                parser = self.parser(self.renamed(sheet), source.rules, Notes())
                is_there = name in parser.sheet.columns
                if is_there and (shown := parser.formats.format_shown(name, kind)):
                    return shown
        return None

    def _rows(self, parsers: Iterable[Parser], name: str, reader: RowReader) -> Iterator[Rows]:
        for parser in parsers:
            X, y = self.read_rows(parser)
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
        return numeric_table(matrix)

    def _by_place(self, sheet: Sheet, kept: Sequence[str]) -> dict[str, str]:
        """Return a dict from the model's column names to the sheet's, matched by position.

        Target and index columns are not counted as features. Nor are those in `kept`, such as the
        weights, if there are columns to spare.
        """
        n_features = len(self.inputs)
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
        return dict(zip([*self.inputs, *self.targets], [*rest, *targets], strict=False))

    def _order(self, sheet: Sheet) -> Sequence[str]:
        """Return the training column names to assign, in order, to a sheet's unnamed columns.

        The number of columns decides whether they are all the training columns, those without the
        targets, or only the features.
        """
        for names in (orders := self.orders()):
            if len(names) == len(sheet.names):
                if self.origin.has_header:
                    warn(
                        f"{sheet.source} has no header, so its columns are taken to be "
                        f"{listing(names)}."
                    )
                return names
        raise _wrong_width(sheet, len(sheet.names), len(orders[0]))


def _weighted(pieces: Iterator[Rows], given: Any) -> Iterator[Rows]:
    weights, first = row_weights(given, len(given)), 0
    assert weights is not None
    for rows in pieces:
        if (first := first + len(rows)) <= len(weights):
            yield replace(rows, weights=weights[first - len(rows) : first])
    if first != len(weights):
        raise ValueError(f"sample_weight has {len(weights)} values for {first} rows with targets.")


def _with_names(sheet: Sheet, theirs: dict[str, str]) -> Sheet:
    """Return the sheet with its columns also available under the model's names for them.

    `theirs` maps the model's names to the sheet's.
    """
    if not (renamed := {name: other for name, other in theirs.items() if name != other}):
        return sheet
    columns = {name: sheet.columns[other] for name, other in renamed.items()}
    twins = {name: sheet.twins[other] for name, other in renamed.items() if other in sheet.twins}
    return replace(sheet, columns=sheet.columns | columns, twins=sheet.twins | twins)


def _wrong_width(sheet: Sheet, width: int, expected: int) -> ValueError:
    return ValueError(
        f"The columns of {sheet.source} can be matched only by position, but it has {width} "
        f"where the model expects {expected}."
    )


def refuse_no_targets(source: str, names: Sequence[str]) -> NoReturn:
    raise ValueError(f"No row of {source} has a value for {listing(names)}.")
