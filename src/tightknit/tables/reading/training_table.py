"""Conversion of in-memory training data to a `Table`. Plain numeric arrays do not import Arrow."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tightknit.core.data import is_sparse
from tightknit.runtime.budget import SAMPLE_ROWS
from tightknit.runtime.ranks import ALONE, Ranks
from tightknit.tables import arrays
from tightknit.tables.origin import Origin
from tightknit.tables.rules import IGNORE, Rules
from tightknit.tables.table import Schema, Table
from tightknit.tables.targets import Targets

if TYPE_CHECKING:
    from tightknit.tables.parsing.parser import Parser
    from tightknit.tables.sources.sheet import Sheet

_NO_RULES = Rules()


def training_table(
    X: Any,
    rules: Rules = _NO_RULES,
    ranks: Ranks = ALONE,
    more_to_come: bool = False,
    make_parser: "Callable[[Sheet, Rules], Parser] | None" = None,
    is_sorted: Callable[[], bool] = bool,
) -> tuple[Table, Origin]:
    """Return X's features as a `Table`, with an `Origin` that records how they were parsed.

    Under MPI, the ranks infer the column types together, as if their shards were one table.
    `more_to_come` means that X is only the first batch. `make_parser` is called in place of
    `Parser`, if it is given. `is_sorted` tells whether the rows are sorted by class.
    """
    array = arrays.as_array(X)
    if array is not None:
        arrays.check_shape(arrays.shape_of(array))
    is_plain = array is not None and arrays.is_numeric(array) and not (rules.kinds or rules.missing)
    ranks.require_same({"sparseness": is_sparse(array)})
    if all(ranks.gathered(is_plain)):
        ranks.require_same({"the number of columns": array.shape[1]})
        return arrays.numeric_table(array), Origin()
    if is_sparse(array):
        array = arrays.as_dense(array)

    from tightknit.tables.inference.features import choose_features, origin_of
    from tightknit.tables.parsing.parser import Parser
    from tightknit.tables.reading.reader import TableReader
    from tightknit.tables.sources.cells import are_numbers

    sheet = _sheet(X, array, rules)
    names = sheet.names
    ranks.require_same({"the number of columns": len(names), "the columns' names": names})
    sample, rules = _pooled(sheet, ranks), rules.found(sheet.find, sheet.lookup_any)
    kinds = dict(rules.kinds)
    others = {name: cells for name, cells in sample.columns.items() if name not in kinds}
    if not sheet.has_header and all(map(are_numbers, others.values())):
        kinds = dict.fromkeys(others, "number") | kinds  # no column of a numeric array is dropped
    parser = (make_parser or Parser)(sample, replace(rules, kinds=tuple(kinds.items())))
    share = len(sample) / sum(ranks.gathered(len(sheet)))
    table, left_out = choose_features(parser, (), share, more_to_come, is_sorted)
    origin = origin_of(parser, left_out)
    if not (sheet.has_header or left_out):
        table = replace(table, schema=Schema(table.schema.kinds))
    if ranks.size > 1:
        table = TableReader.of(table, origin).read_sheet(sheet, rules)
    return table, origin


def _sheet(X: Any, array: Any, rules: Rules) -> "Sheet":
    """Return X as a `Sheet` of Arrow columns, with any nested columns expanded.

    Columns that the user ignores are filled with nulls, since they may hold unsupported types.
    """
    from tightknit.tables.sources.frames import Frame

    frame = Frame.of(X) if array is None else Frame.of_array(array)
    arrays.check_shape((frame.n_rows, len(frame.keys)))
    outline = frame.outline()
    ignored = {outline.lookup_any(name) for name, kind in rules.kinds if kind == IGNORE}
    names = enumerate(outline.names)
    positions = {name: None if outline.twins.get(name, name) in ignored else i for i, name in names}
    return frame.filled(outline, positions).flattened([name for name, _ in rules.kinds], {})


def _pooled(sheet: "Sheet", ranks: Ranks) -> "Sheet":
    """Return a sample of rows pooled from all MPI ranks. A single process gets its whole sheet."""
    if ranks.size == 1:
        return sheet
    rows = np.random.default_rng(0).permutation(len(sheet))[: SAMPLE_ROWS // ranks.size]
    return sheet.concatenated(ranks.gathered(sheet.take(np.sort(rows))), "")


def spelled_targets(y: Targets, rules: Rules) -> Targets:
    """Parse text targets as numbers, with NaN for missing-value markers.

    If any target has no numbers at all, y is returned unchanged.
    """
    from tightknit.tables.parsing.parser import Parser
    from tightknit.tables.sources.frames import Frame

    frame = Frame.of(dict(zip(y.names, y.values.T, strict=True)))
    outline = frame.outline()
    parser = Parser(frame.filled(outline, {name: i for i, name in enumerate(outline.names)}), rules)
    attempts = [parser.attempt(parser.sheet.column(name), "number") for name in outline.names]
    if any(np.isnan(attempt.values).all() for attempt in attempts):
        return y
    return y._replace(values=np.column_stack(list(map(parser.finish, attempts))))
