"""One model's answers to requests, apart from HTTP."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from inspect import signature
from typing import Any, NamedTuple

import numpy as np
import scipy
from starlette.exceptions import HTTPException

from tightknit.files.options import Files
from tightknit.inspection.background import typical_rows
from tightknit.loading import entry_of
from tightknit.precompiling import compile_predictions
from tightknit.prediction.batches import Columns, RowPredictor
from tightknit.runtime.diagnostics import listing, warn
from tightknit.serving.options import OPTIONS, parse_options
from tightknit.serving.recent_rows import Batch, RecentRows
from tightknit.tables.reading.reader import refuse_absent
from tightknit.tables.table import Table

MOST_ROWS, MOST_EXPLAINED_ROWS = 100_000, 1000


class Query(NamedTuple):
    """What a query string asks for."""

    predict: RowPredictor
    most_rows: int
    is_quick: bool


class Service:
    """A model that is ready to answer: its kernels are compiled, and its options are known."""

    def __init__(self, predictor: Any) -> None:
        self.predictor, self.model = predictor, predictor._fitted
        self.takes_history, self.recent = entry_of(predictor).takes_history, RecentRows(predictor)
        self.query: Callable[[str], Query] = lru_cache(32)(self._query)
        self._known_names = {
            *self.model.origin.columns,
            *self.model.task.names,
            *predictor.columns_,
        }
        self._features = self.model.encoder.schema.by_name().keys()
        self.loaded_at = datetime.now(UTC).isoformat(timespec="seconds")
        compile_predictions(predictor)
        # The options that work for this model, and the output columns of each, by their names.
        self.outputs: dict[str, Columns] = {}
        self.options = [] if self.takes_history else list(OPTIONS)
        if self.takes_history:
            self.outputs[""] = [
                (k, np.empty(0, v)) for k, v in self.model.task.output_types.items()
            ]
        else:
            self._try_options()

    def read(self, rows: Any, most_rows: int) -> Batch:
        """Return rows, in a list or in a file, as the model's table."""
        if isinstance(rows, list):
            _check_size(len(rows), most_rows)
            self._check_keys(rows)
        table, doubts = self.predictor._checked_table(rows)
        _check_size(len(table), most_rows)
        if isinstance(rows, list):
            self._warn_of_misspelled_names(rows)
        elif not len(table):
            raise ValueError("The CSV has no rows. With curl, use --data-binary, and not -d.")
        return Batch(table, doubts)

    def forecast(self, history: Files) -> Columns:
        found = self.predictor.predict(history)
        return [(name, np.array(found[name].to_pylist(), object)) for name in found.column_names]

    def _query(self, text: str) -> Query:
        options = parse_options(text, self.options)
        if self.takes_history:
            return Query(lambda table: [], MOST_ROWS, False)
        keywords = {OPTIONS[name].keyword: value for name, value in options.items()}
        predict = self.predictor._row_predictor(**keywords)
        if share := options.get("interval"):
            predict = _with_intervals(predict, self.model.task.names, share)
        is_quick = not (keywords.keys() & {"explain", "return_std"} or self.model.recipe.text_model)
        return Query(predict, MOST_EXPLAINED_ROWS if "explain" in options else MOST_ROWS, is_quick)

    def _try_options(self) -> None:
        row = typical_rows(self.model).take(np.arange(1))
        self.outputs[""] = self._query("").predict(row)
        for name, option in OPTIONS.items():
            if option.keyword in signature(self.predictor._row_predictor).parameters:
                with suppress(ValueError):
                    self.outputs[name] = self._query(f"{name}={option.example}").predict(row)
        self.options = [name for name in OPTIONS if name in self.outputs]

    def _check_keys(self, rows: list[Any]) -> None:
        """Refuse objects that would be matched to the columns by the order of their keys."""
        for row in () if self.model.reader.has_names else rows:
            if isinstance(row, dict) and (absent := sorted(self._features - row.keys())):
                refuse_absent("A row", absent, list(row))

    def _warn_of_misspelled_names(self, rows: list[Any]) -> None:
        """A column that had gaps in training may be left out, so a wrong key can pass for a gap."""
        short = [row for row in rows if isinstance(row, dict) and not self._features <= row.keys()]
        if strange := sorted({key for row in short for key in row} - self._known_names):
            absent = sorted({name for row in short for name in self._features - row.keys()})
            if absent := [name for name in absent if not name.startswith(tuple(strange))]:
                warn(f"Some rows lack {listing(absent)}, and the model has no {listing(strange)}.")


def _check_size(n_rows: int, most_rows: int) -> None:
    if n_rows > most_rows:
        raise HTTPException(413, f"This request may have {most_rows:,} rows, and has {n_rows:,}.")


def _with_intervals(predict: RowPredictor, targets: tuple[str, ...], share: float) -> RowPredictor:
    n_deviations = scipy.special.ndtri(0.5 + share / 2)

    def predict_with_intervals(table: Table) -> Columns:
        found = dict(columns := predict(table))
        for name in targets:
            margin = n_deviations * found[f"{name}_std"]
            columns += [
                (f"{name}_low", found[name] - margin),
                (f"{name}_high", found[name] + margin),
            ]
        return columns

    return predict_with_intervals
