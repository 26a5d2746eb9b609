"""A fitted autoencoder, which scores, explains, fills and embeds any table that it is given."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.files.options import Files
from tightknit.prediction.batches import Columns, RowPredictor, checked_n_reasons, named_columns
from tightknit.prediction.fitted import FittedModel
from tightknit.runtime.checks import check_limit, require
from tightknit.tables.rows import Rows
from tightknit.tables.table import Table
from tightknit.tables.targets import no_targets
from tightknit.tasks.autoencoding.networks import Networks
from tightknit.tasks.autoencoding.reasons import OddCells, odd_cells, reason_columns
from tightknit.tasks.autoencoding.settings import AutoencoderSettings
from tightknit.tasks.autoencoding.task import Autoencoding, task_of


class TablePredictor(AutoencoderSettings, FittedModel):
    """The methods and attributes of a fitted `Autoencoder`."""

    _settings_type = AutoencoderSettings
    _task_type = Autoencoding
    _held_out: Rows | None = None  # the training rows, which `assess` keeps for the report

    def score_samples(self, X: Any) -> Floats:
        """Return how usual each row is. A typical row scores 0, and an odd one far below that.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
        """
        networks, tables = self._networks, self._reader.tables(self._fitted, X)
        return -np.concatenate([networks.over(table, networks.oddness) for table in tables])

    def decision_function(self, X: Any) -> Floats:
        """Return `score_samples(X) - offset_`, which is negative for an outlier.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> NDArray[np.int64]:
        """Return -1 for each outlier, and 1 for each other row.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def explain(self, X: Any) -> OddCells:
        """Return how odd each cell is, and the value that was expected there.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files

        Returns
        -------
        OddCells
            With `values`, `expected`, `data`, `feature_names` and `reasons(row)`. It has the
            columns that the model uses.
        """
        n_cells = len(table := self._table(X)) * len(table.schema.kinds)
        check_limit("values in one explanation", n_cells, "Explain fewer rows.")
        return odd_cells(table, self._networks)

    def impute(self, X: Any) -> Any:
        """Return a copy of the table with its gaps filled, and no other cell changed.

        Parameters
        ----------
        X : array, data frame, list of dicts or Files

        Returns
        -------
        A table of the same kind, with the same types and units, or an Arrow table for `Files`.
        """
        import pyarrow as pa

        from tightknit.tasks.autoencoding.filling import FillingWatch, filled_table, gaps_of

        if isinstance(X, Files):
            return pa.concat_tables(self.impute_batches(X))
        table = self._reader.table(model := self._fitted, X, watch := FillingWatch(model))
        watch.warn()
        return filled_table(X, gaps_of(table, self._networks, watch), model)

    def impute_batches(self, X: Files) -> Iterator[Any]:
        """Yield files of any size with their gaps filled, as one Arrow table for each chunk.

        Parameters
        ----------
        X : Files
        """
        from tightknit.tasks.autoencoding.filling_files import filled_files

        if not isinstance(X, Files):
            raise TypeError("impute_batches takes Files. For rows in memory, use impute.")
        return filled_files(self._reader.source(X), self._fitted, self._networks)

    def predict_batches(
        self,
        X: Files,
        *,
        keep: str | Iterable[str] = (),
        explain: int | None = None,
        flagged_only: bool = False,
    ) -> Iterator[Any]:
        """Yield the scores of files of any size, as one Arrow table for each chunk of rows.

        Parameters
        ----------
        X : Files
        keep : str or list of str, optional
            Columns to copy in front, such as an identifier.
        explain : int, optional
            Add that many of each row's oddest cells, with the values that were expected.
        flagged_only : bool, default=False
            With `explain`, give reasons only for the outliers, which is quicker.

        Yields
        ------
        pyarrow.Table
            With `outlier`, `score`, and a column such as `component_1` for each component.
        """
        return self._batches(X, keep, self._row_predictor(explain, flagged_only))

    def evaluate(self, X: Any) -> dict[str, Any]:
        """Return how well the model restores hidden cells of these rows, which should be new to it.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files

        Returns
        -------
        dict
            The keys of `scores_`, and `outliers`, the share of the rows that are flagged.
        """
        networks, table = self._networks, self._table(X)
        if not len(table):
            raise ValueError("X has no rows.")
        imputers = task_of(self._fitted).members_with("imputer")
        scores = networks.fill_scores((cells, imputers) for cells in networks.chunks(table))
        return scores["network"] | {"outliers": float(np.mean(self.predict(table) < 0))}

    def report(
        self, path: str | os.PathLike[str], X: Any = None, *, name: str = "the table"
    ) -> None:
        """Write an HTML report: the oddest rows with their reasons, and a map of the table.

        It needs the optional extra `report`.

        Parameters
        ----------
        path : path
        X : array, sparse matrix, data frame or Files, optional
            After `fit(X, assess=True)` it may be left out, and the page is about the training rows.
        name : str, default="the table"
            The name of X on the page.
        """
        require("report")
        from tightknit.tasks.autoencoding.report import write_report

        model, rows = self._fitted, self._held_out
        if isinstance(X, Files):  # The page cites each row's line.
            rows = Rows.concatenated(list(self._reader.scored_rows(model, X, None, None, True)))
        elif isinstance(X, Rows):  # from the command line, which has read the file
            rows = X
        elif X is not None:
            rows = Rows.of(table := self._table(X), no_targets(len(table)))
        if rows is None or not len(rows):
            raise ValueError("A report needs rows: give X, or call fit(X, assess=True).")
        title = "the training rows" if X is None else name
        write_report(path, model, self.describe(), rows, title, self._networks)

    def to_onnx(self, path: str | os.PathLike[str]) -> NoReturn:
        """Raise an error, since an autoencoder cannot be exported.

        Parameters
        ----------
        path : path
        """
        raise task_of(self._fitted).refuse_export("ONNX")

    def to_c(self, path: str | os.PathLike[str]) -> NoReturn:
        """Raise an error, since an autoencoder cannot be exported.

        Parameters
        ----------
        path : path
        """
        raise task_of(self._fitted).refuse_export("C")

    @property
    def offset_(self) -> float:
        """The score below which a row is an outlier."""
        return -task_of(self._fitted).threshold

    @property
    def n_components_(self) -> int:
        return task_of(self._fitted).n_components

    @property
    def _networks(self) -> Networks:
        return Networks(self._fitted, self._hardware)

    def _monitored(self, table: Table) -> Floats:
        return self.score_samples(table)[:, None]

    def _table(self, X: Any) -> Table:
        return super()._table(X.table if isinstance(X, Rows) else X)

    def _row_predictor(
        self, explain: int | None = None, flagged_only: bool = False
    ) -> RowPredictor:
        return partial(self._batch_columns, checked_n_reasons(explain, flagged_only), flagged_only)

    def _batch_columns(self, n_reasons: int, flagged_only: bool, table: Table) -> Columns:
        networks, scores = self._networks, self.score_samples(table)
        is_outlier = scores < self.offset_
        names = [f"component_{k + 1}" for k in range(self.n_components_)]
        columns = [("outlier", is_outlier), ("score", scores)]
        columns += named_columns(names, networks.over(table, networks.components))
        if n_reasons:
            rows = np.flatnonzero(is_outlier) if flagged_only else np.arange(len(table))
            columns += reason_columns(table, networks, rows, n_reasons)
        return columns
