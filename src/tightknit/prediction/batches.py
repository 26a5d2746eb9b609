"""Predicting on files in chunks, as Arrow tables with any copied columns and explanations."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.choice import Hardware
from tightknit.data_checks.drift import DriftWatch
from tightknit.inspection.shapley import Explainer
from tightknit.model.model import Model
from tightknit.runtime.checks import check_count
from tightknit.runtime.diagnostics import InputError, option
from tightknit.tables.table import Table

if TYPE_CHECKING:
    from tightknit.files.source import Source
    from tightknit.tables.sources.sheet import Sheet

Columns = list[tuple[str, NDArray[Any]]]  # of numbers, or of text as objects
RowPredictor = Callable[[Table], Columns]  # gives the columns that `tightknit predict` writes


class Predicted(NamedTuple):
    """The predictions for one chunk of rows."""

    columns: Columns
    explained: NDArray[np.intp] | None = None  # the output to explain for each row; None for all
    is_flagged: NDArray[np.bool_] | None = None  # for a task that flags rows


def with_reasons(
    predict: Callable[[Table], Predicted],
    model: Model,
    hardware: Hardware,
    n_reasons: int,
    flagged_only: bool,
) -> RowPredictor:
    """Return `predict`, with the `n_reasons` largest Shapley values of every row or flagged row."""
    explainer = Explainer(model, hardware) if n_reasons else None

    def predict_with_reasons(table: Table) -> Columns:
        columns, explained, is_flagged = predict(table)
        if explainer:
            rows = np.flatnonzero(cast(Any, is_flagged)) if flagged_only else np.arange(len(table))
            columns += _reasons(explainer, model, table, rows, explained, n_reasons)
        return columns

    return predict_with_reasons


def prediction_batches(
    model: Model, source: "Source", predict: RowPredictor, keep: Sequence[str]
) -> Iterator[Any]:
    """Yield an Arrow table of predictions for each chunk of the files in `source`.

    The input columns named in `keep` are copied in front.
    """
    reader, watch = model.reader, DriftWatch(model)
    names, as_text = list[str](), set[str]()
    for parser in reader.parsers(source, watch.notes, model.row_bytes, keep, may_be_empty=True):
        sheet = parser.sheet
        names = names or list(dict.fromkeys(map(sheet.find, keep)))
        kept = {name: _copy(sheet, sheet.find(name), name in as_text) for name in names}
        as_text.update(name for name, cells in kept.items() if cells.dtype == object)
        table = watch.add(reader.read_features(parser))
        with sheet.places.cited():
            columns = predict(table)
        taken = {name.lower() for name, _ in columns}
        names_given = [name + "_given" * (name.lower() in taken) for name in kept]
        yield arrow_table([*zip(names_given, kept.values(), strict=True), *columns])
    watch.warn()


def arrow_table(columns: Columns) -> Any:
    import pyarrow as pa

    from tightknit.tables.sources.cells import text_of

    arrays = [_texts(values) if values.dtype == object else values for _, values in columns]
    return pa.table(arrays, [text_of(name) for name, _ in columns])


def checked_n_reasons(explain: int | None, flagged_only: bool) -> int:
    if flagged_only and explain is None:
        raise InputError(f"{option('flagged_only')} needs {option('explain', ...)}.")
    return 0 if explain is None else check_count("explain", explain)


def named_columns(names: Sequence[str], values: Any) -> Columns:
    columns = values.reshape(len(values), len(names))
    return [(name, columns[:, j]) for j, name in enumerate(names)]


def _texts(cells: NDArray[Any]) -> Any:
    """Return text as an Arrow array, with nulls for empty cells and escapes for lone surrogates."""
    import pyarrow as pa

    from tightknit.tables.sources.cells import text_of

    try:
        return pa.array(cells, pa.string(), mask=cells == "")
    except UnicodeError:
        return _texts(np.array(list(map(text_of, cells)), object))


def _copy(sheet: "Sheet", name: str, as_text: bool) -> NDArray[Any]:
    """Return the cells of the input column `name`, to be copied to the output.

    They are numbers if the column holds numbers with none missing and `as_text` is false. Otherwise
    they are text.
    """
    from tightknit.tables.sources.cells import are_numbers

    sheet.check_single(name)
    if are_numbers(cells := sheet.columns[name]) and not as_text:
        numbers: NDArray[Any] = cells.to_numpy(zero_copy_only=False)
        if not np.isnan(numbers).any():  # Missing values would make floats of integers.
            return numbers
    column = sheet.column(name)
    # Spaces around a cell of a text file are part of its layout.
    texts = column.raw if sheet.has_nulls else [text.strip(" ") for text in column.raw]
    return np.array(texts, object)[column.codes]


def _reasons(
    explainer: Explainer,
    model: Model,
    table: Table,
    rows: NDArray[np.intp],
    explained: Any,
    n_reasons: int,
) -> Columns:
    """Return output columns with each row's `n_reasons` largest Shapley values and their features.

    `explained` holds the index of the output to explain for each row, or is None to explain all.
    Rows that are not among `rows` get empty cells.
    """
    outputs = model.task.output_names
    names = np.array([*model.encoder.schema.by_name(), ""], object)
    every_output = np.tile(np.arange(len(outputs)), (len(table), 1))
    shown = every_output if explained is None else explained[:, None]
    shape = len(table), shown.shape[1], min(n_reasons, len(names) - 1)
    reasons, effects = np.full(shape, -1), np.ma.masked_all(shape)
    effects[rows] = 0
    for row, (columns, values) in zip(rows, explainer.rows(table.take(rows)), strict=True):
        order = np.argsort(-np.abs(values := values[:, shown[row]].T), kind="stable")[:, : shape[2]]
        reasons[row, :, : order.shape[1]] = columns[order]
        effects[row, :, : order.shape[1]] = np.take_along_axis(values, order, 1)
    found: Columns = []
    for j, k in np.ndindex(shape[1:]):
        name = f"{outputs[j]}_" * (shape[1] > 1) + f"reason_{k + 1}"
        found += [(name, names[reasons[:, j, k]]), (f"{name}_effect", effects[:, j, k])]
    return found
