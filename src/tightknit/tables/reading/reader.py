"""Reading of new in-memory data as the columns that a model was trained on."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Self

import numpy as np
import pyarrow as pa

from tightknit.core.data import dense
from tightknit.runtime.caching import cached_property
from tightknit.runtime.diagnostics import listing, suggestion, warn
from tightknit.tables import arrays
from tightknit.tables.clocks import Zone
from tightknit.tables.notation.texts import tidy
from tightknit.tables.origin import Notes, Origin
from tightknit.tables.parsing.labels import KnownLabels
from tightknit.tables.parsing.parser import Parser
from tightknit.tables.reading.fast_reader import FastReader
from tightknit.tables.rules import Rules
from tightknit.tables.sources.frames import Frame
from tightknit.tables.sources.sheet import Sheet
from tightknit.tables.table import Categories, Schema, Table

_NO_RULES = Rules()
_LENIENT = "number", "date"


@dataclass(frozen=True)
class TableReader:
    """A reader that matches a new table's columns to a model's, and parses them as in training."""

    schema: Schema
    origin: Origin = field(default_factory=Origin)
    labels: Mapping[str, Collection[str | None]] = field(default_factory=dict)  # categories
    targets: Mapping[str, str] = field(default_factory=dict)  # each target's kind
    with_gaps: Collection[str] = ()  # the columns that had missing values in training
    zones: Mapping[str, Zone | None] = field(default_factory=dict)  # of the columns of dates

    @classmethod
    def of(cls, table: Table, origin: Origin, y: Table | None = None) -> Self:
        """Return a reader for further tables with the same columns as `table` and `y`."""
        labels: dict[str, set[str]] = {}
        for part in [table] if y is None else [table, y]:
            names = list(part.schema.by_name())
            labels |= {names[i]: set(column.labels) for i, column in part.categories_at.items()}
        names, targets = list(table.schema.by_name()), {} if y is None else y.schema.by_name()
        zones = {names[i]: Zone.fit(table.number_column(i), c) for i, c in table.clocks.items()}
        return cls(table.schema, origin, labels, targets, zones=zones)

    @cached_property
    def features(self) -> dict[str, str]:
        return self.schema.by_name()

    @cached_property
    def inputs(self) -> list[str]:
        """The names of the columns that an input array must have, in order.

        If the model was trained on an in-memory table, these include the ones that were left out.
        """
        return list((self.origin.is_in_memory and self.origin.columns) or self.features)

    @cached_property
    def has_names(self) -> bool:
        return bool(self.schema.names) and (self.origin.has_header or not self.origin.is_in_memory)

    @cached_property
    def known(self) -> dict[str, KnownLabels]:
        return {
            name: KnownLabels(labels, self.origin.spelling(name).is_verbatim)
            for name, labels in self.labels.items()
        }

    @cached_property
    def fast_reader(self) -> FastReader:
        return FastReader(self.schema, self.origin, self.labels)

    def read(
        self, X: Any, rules: Rules = _NO_RULES, notes: Notes | None = None, owner: str = "the model"
    ) -> Table:
        """Return an in-memory table as a `Table` with the model's feature columns.

        `owner` is what error messages call the model.
        """
        if isinstance(X, Table):
            return X
        is_special = rules.missing or rules.date_format or rules.needed
        table = None if is_special else self.fast_reader.read(X)
        if table is not None and not arrays.has_infinity(table.numbers):
            return table
        if (array := arrays.as_array(X)) is None:
            frame = Frame.of(X, self.features)
        elif array.shape == (0,):
            return self.empty()
        else:
            arrays.check_shape(arrays.shape_of(array), may_be_empty=True)
            is_plain = self.origin.is_plain and set(self.schema.kinds) == {"number"}
            fits = is_plain and not rules.missing and array.shape[1:] == (len(self.features),)
            if fits and arrays.is_numeric(array):  # an array of numbers needs no parsing
                return arrays.numeric_table(array, self.schema)
            frame = Frame.of_array(dense(array))
        if not (frame.n_rows or frame.keys):
            return self.empty()
        outline = replace(frame.outline(), has_header=self.has_names, twins={})
        sheet = frame.filled(outline, self.positions(frame, owner))
        return self.read_sheet(self.flattened(sheet), rules, notes)

    def positions(self, frame: Frame, owner: str = "the model") -> dict[str, int | None]:
        """Return where each of the model's columns is in a frame, or None if it is left out."""
        return self._by_name(frame, frame.outline()) or self._by_position(frame, owner)

    def read_sheet(self, sheet: Sheet, rules: Rules, notes: Notes | None = None) -> Table:
        return self.read_features(self.parser(sheet, rules, notes or Notes()))

    def parser(self, sheet: Sheet, rules: Rules, notes: Notes) -> Parser:
        """Return a parser for a sheet whose columns already have the model's names.

        `rules`, the user's parsing options, may refer to a training column that this sheet lacks.
        """
        if rules:
            names = replace(sheet, columns=dict.fromkeys([*self.origin.columns, *self.targets]))

            def lookup(name: str) -> str | None:
                return names.lookup(name) or sheet.lookup_any(name) or names.lookup_any(name)

            # Here, a declared kind only allows cells that do not fit it.
            kinds = tuple(rule for rule in rules.kinds if lookup(rule[0]) and rule[1] in _LENIENT)
            rules = replace(rules, kinds=kinds).found(lambda n: lookup(n) or sheet.find(n), lookup)
        return Parser(sheet, rules, self.origin, self.known, notes, self.zones)

    def read_features(self, parser: Parser) -> Table:
        return replace(self.read_columns(parser, self.features), schema=self.schema)

    def read_columns(self, parser: Parser, kinds: Mapping[str, str]) -> Table:
        sheet = parser.sheet
        if not kinds:
            return Table(Schema(()), np.empty((len(sheet), 0)))
        # Structs and dicts omit their empty fields, so a few rows may lack a whole column.
        if absent := [name for name in kinds if name not in sheet.columns]:
            if needed := [name for name in absent if not self._may_be_left_out(name, sheet)]:
                others = [name for name in sheet.names if name not in self.features]
                refuse_absent(sheet.source, needed, others)
            nulls = dict.fromkeys(absent, pa.nulls(len(sheet)))
            parser.sheet = replace(sheet, columns=sheet.columns | nulls)
        for name in kinds:
            sheet.check_single(name)
        with parser.notes.refusals.gathered():
            typed = [(kind, parser.read(name, kind)) for name, kind in kinds.items()]
        return Table.of(typed, list(kinds), parser.clocks)

    def _may_be_left_out(self, name: str, sheet: Sheet) -> bool:
        is_part = "." in name and sheet.is_in_memory
        return (name in self.with_gaps or not len(sheet)) and (sheet.has_keys or is_part)

    def flattened(self, sheet: Sheet) -> Sheet:
        return sheet.flattened(self.features, dict(self.origin.array_widths))

    def empty(self) -> Table:
        labels = (Categories(np.empty(0, np.int32), ()),) * len(self.schema.labelled)
        return Table(self.schema, np.empty((0, len(self.schema.numeric))), labels)

    def orders(self) -> list[Sequence[str]]:
        """Return the lists of column names that a table with no header could correspond to.

        There are three: all the training columns, those without the targets, and only the features.
        """
        every = [*self.inputs, *self.targets] if self.origin.is_in_memory else self.origin.columns
        return [every, [name for name in every if name not in self.targets], list(self.features)]

    def _by_name(self, frame: Frame, outline: Sheet) -> dict[str, int | None] | None:
        """Return the position in `frame` of each of the model's columns, matching by name.

        The result is None if they must be matched by position instead. A column's position is None
        if it is absent and may be treated as missing.
        """
        places = {name: position for position, name in enumerate(outline.names)}
        if frame.has_numbers_for_names:
            prefix = "x" * (not self.has_names)
            places = {f"{prefix}{key}": position for position, key in enumerate(frame.keys)}
            is_wider = not self.has_names and len(frame.keys) != len(self.inputs)
            if self.has_names and not frame.has_names and places.keys() == set(self.inputs):
                warn(
                    "The columns 0, 1, ... are taken by position, as training's "
                    f"{listing(self.inputs)}. If they are those names, put them in that order."
                )
                return None
            is_unmatched = is_wider or not places.keys() & self.features.keys()
            if is_unmatched or self.origin.numbers_are_positions:
                return None
            if not (self.has_names and frame.has_names) and self.features.keys() - places.keys():
                return None
        elif not (self.has_names or (frame.has_keys and self.features.keys() <= places.keys())):
            return None  # A dict's keys x0, x1 and so on count, in any order.
        found: dict[str, int | None] = {}
        absent, tidied = [], {tidy(name): position for name, position in places.items()}
        for name in self.features:
            # A feature may be part of a nested column, whose name is a prefix of the feature's.
            stems = [name, *(name[:i] for i, letter in enumerate(name) if letter in ".[")]
            stem = next((s for s in stems if s in places or tidy(s) in tidied), None)
            if stem is None and frame.has_keys and name in self.with_gaps:
                found[name] = None
            elif stem is None:
                absent.append(name)
            else:
                found[stem] = position = places.get(stem, tidied[tidy(stem)])
                outline.check_single(outline.names[position] if outline.twins else stem)
        if absent and not self.origin.has_header and not found:
            return None
        if absent:
            refuse_absent("The table", absent, sorted(places.keys() - self.features.keys()))
        return found

    def _by_position(self, frame: Frame, owner: str) -> dict[str, int | None]:
        is_headless = not (self.origin.has_header or self.origin.is_in_memory)
        for names in self.orders() if is_headless else [self.inputs, list(self.features)]:
            if len(names) == len(frame.keys):
                return {name: i for i, name in enumerate(names) if name in self.features}
        raise ValueError(
            f"X has {len(frame.keys)} features, but {owner} is expecting {len(self.inputs)} "
            "features as input."
        )


def refuse_absent(source: str, absent: list[str], others: list[str]) -> NoReturn:
    raise ValueError(
        f"{source} lacks the column{'s' * (len(absent) > 1)} {listing(absent)}."
        + suggestion(absent[0], others)
    )
