"""Reading files the way that a model's training file was read."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tightknit.models.model import Model
from tightknit.models.origin import Origin
from tightknit.models.tasks import Classification
from tightknit.reading.files import each
from tightknit.reading.gaps import Gaps, refuse_no_targets
from tightknit.reading.sampling import Sample
from tightknit.reading.source import Source
from tightknit.runtime.diagnostics import suggestion
from tightknit.runtime.ranks import ALONE, Ranks
from tightknit.tables.columns import assemble
from tightknit.tables.convert import as_table, take
from tightknit.tables.sheet import Cells, Sheet, counted, listing
from tightknit.tables.table import Kind, Table
from tightknit.tables.values import Reader

_LABEL_KINDS: dict[str, Kind] = {"b": "boolean", "i": "number", "u": "number", "f": "number"}


def origin_of(reader: Reader, left_out: dict[str, str]) -> Origin:
    sheet = reader.sheet
    return Origin(
        columns=tuple(sheet.names),
        left_out=left_out,
        has_header=sheet.has_header,
        delimiter=sheet.delimiter,
        missing=tuple(sorted(reader.missing)),
        ways=reader.followed | reader.given,
        blocks=dict(sheet.blocks),
        first_index=None if sheet.matrix is None else sheet.first_index,
    )


@dataclass(frozen=True)
class Needs:
    """The columns that a model reads. A model fitted on an array has no names of its own."""

    features: dict[str, Kind]
    targets: dict[str, Kind]
    origin: Origin
    named: bool = True

    @classmethod
    def of(cls, model: Model) -> "Needs":
        kind: Kind = "number"
        if isinstance(task := model.task, Classification):
            label_kind = _LABEL_KINDS.get(task.classes.dtype.kind, "category")
            kind = "boolean" if task.multilabel else label_kind
        is_named = model.encoder.schema.names is not None
        return cls(model.columns, dict.fromkeys(task.names, kind), model.origin, is_named)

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

    def readers(self, source: Source, extra: int = 0, kept: Sequence[str] = ()) -> Iterator[Reader]:
        """One for each piece of the files. Each row will need `extra` bytes besides its cells."""
        ways: dict[str, dict[str, str]] = {}
        for sheet in source.sheets(self.features, extra):
            yield self.reader(source, sheet, ways.setdefault(sheet.source, {}), kept)

    def reader(
        self, source: Source, sheet: Sheet, earlier: dict[str, str], kept: Sequence[str] = ()
    ) -> Reader:
        reader = source.reader(sheet)
        for key, width in reader.sheet.blocks:
            if self.origin.blocks.get(key, width) != width and reader.sheet.has_header:
                raise _wrong_width(reader.sheet, width, self.origin.blocks[key])
        usual = dict(self.origin.ways)
        if reader.sheet.delimiter != self.origin.delimiter:
            usual.pop("number", None)  # Another program wrote this file.
        missing = reader.missing.union(self.origin.missing)
        return Reader(self._renamed(reader.sheet, kept), missing, reader.given, usual, earlier)

    def read_features(self, reader: Reader) -> Table:
        if reader.sheet.matrix is not None:
            return self._sparse_features(reader.sheet)
        table = _read(reader, self.features)
        return table if self.named else replace(table, schema=replace(table.schema, names=None))

    def read_targets(self, reader: Reader) -> Table:
        return _read(reader, self.targets)

    def examples(self, source: Source, extra: int = 0) -> Iterator[tuple[Table, Table]]:
        """The features and targets of the rows that have targets, a piece at a time."""
        return self._examples(self.readers(source, extra), source.name)

    def sampled_examples(self, source: Source, ranks: Ranks = ALONE) -> tuple[Table, Table]:
        """All of them, unless memory is limited or the ranks are several."""
        sample = Sample.drawn(source.shared_out(ranks), self.features, ranks)
        [examples] = self._examples([self.reader(source, sample.sheet, {})], sample.sheet.source)
        return examples

    def _examples(self, readers: Iterable[Reader], name: str) -> Iterator[tuple[Table, Table]]:
        gaps = Gaps()
        for reader in readers:
            X, y = self.read_features(reader), self.read_targets(reader)
            if (rows := gaps.rows_with_targets(y, reader.sheet)).any():
                yield take(X, rows), take(y, rows)
        if gaps.n_lacking == gaps.n_rows:
            refuse_no_targets(name, list(self.targets))
        gaps.warn(name)

    def _sparse_features(self, sheet: Sheet) -> Table:
        if self.named:
            raise ValueError(f"The model reads columns by name, and {sheet.source} has no names.")
        first, width = self.origin.first_index, len(self.features)
        first = sheet.first_index if first is None else first
        matrix = sheet.matrix[:, first : first + width]
        matrix.resize(len(sheet), width)
        if n_unseen := sheet.matrix.nnz - matrix.nnz:
            warnings.warn(
                f"{sheet.source}: ignored {counted(n_unseen, 'value')} outside the indices "
                f"{first} to {first + width - 1}, which the model was trained on.",
                stacklevel=2,
            )
        return as_table(matrix)

    def _renamed(self, sheet: Sheet, kept: Sequence[str]) -> Sheet:
        """The sheet, with the model's names if its columns can only be matched by position."""
        if sheet.matrix is not None:  # whatever the model calls its target, the file has a label
            return replace(
                sheet,
                joined=sheet.joined | dict(zip(self.targets, sheet.joined.values(), strict=False)),
            )
        if sheet.has_header and all(map(sheet.lookup, self.features)):
            return sheet
        if not self.named:
            return replace(sheet, joined=sheet.joined | self._by_position(sheet, kept))
        if sheet.has_header and self.origin.has_header:
            return sheet
        return replace(
            sheet, joined=dict(zip(self._order(sheet), sheet.joined.values(), strict=True))
        )

    def _by_position(self, sheet: Sheet, kept: Sequence[str]) -> dict[str, Cells]:
        """The features are the columns that have no other role."""
        n_features = len(self.features)
        targets = list(filter(None, map(sheet.lookup, self.targets))) or list(sheet.targets)
        rest = [name for name in sheet.names if name not in (*targets, *sheet.index)]
        if len(rest) > n_features:
            rest = [name for name in rest if name not in map(sheet.find, kept)]
        if not (targets or sheet.blocks) and len(rest) == n_features + len(self.targets):
            rest, targets = rest[:n_features], rest[n_features:]
            warnings.warn(
                f"The model's columns have no names, so {listing(rest)} are taken as its "
                f"features, and {listing(targets)} as what it predicts.",
                stacklevel=2,
            )
        if len(rest) != n_features:
            raise _wrong_width(sheet, len(rest), n_features)
        pairs = zip([*self.features, *self.targets], [*rest, *targets], strict=False)
        return {name: sheet.joined[own] for name, own in pairs}

    def _order(self, sheet: Sheet) -> Sequence[str]:
        """The training file's columns: all, or less the targets, or only the features."""
        every = self.origin.columns or [*self.features, *self.targets]
        for names in (every, [n for n in every if n not in self.targets], list(self.features)):
            if len(names) == len(sheet.names):
                if self.origin.has_header:
                    warnings.warn(
                        f"{sheet.source} has no header, so its columns are taken to be "
                        f"{listing(names)}.",
                        stacklevel=2,
                    )
                return names
        raise _wrong_width(sheet, len(sheet.names), len(every))


def _read(reader: Reader, kinds: dict[str, Kind]) -> Table:
    sheet = reader.sheet
    found = {name: sheet.lookup(name) for name in kinds}
    # Another letter case will do, unless the model has a column of just that name too.
    if absent := [n for n, own in found.items() if own is None or (own != n and own in kinds)]:
        raise ValueError(
            f"{sheet.source} lacks the column{'s' * (len(absent) > 1)} {listing(absent)}."
            + suggestion(absent[0], [name for name in sheet.names if name not in found.values()])
        )
    typed = [(kind, reader.read(str(found[name]), kind)) for name, kind in kinds.items()]
    return assemble(typed, list(kinds))


def _wrong_width(sheet: Sheet, width: int, expected: int) -> ValueError:
    return ValueError(
        f"The columns of {sheet.source} can be matched only by position, but it has {width} "
        f"where the model expects {expected}."
    )
