"""The methods of a fitted survival model that need no scikit-learn."""

from collections.abc import Iterable, Iterator
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tightknit.core.arrays import Floats
from tightknit.files.options import Files
from tightknit.model.settings import Settings
from tightknit.prediction.assessing import AssessingPredictor
from tightknit.prediction.batches import (
    Predicted,
    RowPredictor,
    checked_n_reasons,
    named_columns,
    with_reasons,
)
from tightknit.runtime.checks import refuse_setting
from tightknit.runtime.diagnostics import InputError, counted, option, warn
from tightknit.tables.rows import Rows
from tightknit.tables.table import Table
from tightknit.tasks.survival.outcomes import refuse_no_events
from tightknit.tasks.survival.task import Survival
from tightknit.tasks.survival.timeline import survival_name


class SurvivalPredictor(AssessingPredictor):
    """The prediction methods of `SurvivalRegressor`, which work without scikit-learn."""

    _settings_type, _task_type = Settings, Survival

    def predict(self, X: Any) -> Floats:
        """Return a risk score for each row. The higher it is, the sooner the event is expected.

        It is 0 for a row that follows the training rows' Kaplan-Meier curve, and its exponential is
        roughly the hazard ratio against that curve, averaged over time.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
        """
        return self._task.predict(self._scores(X)[0])

    def predict_survival(self, X: Any, times: ArrayLike) -> Floats:
        """Return the chance that each row lasts past each of the times, with no event.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
        times : number or array-like of shape (times,)
            In the durations' units. A time past `follow_up_` gives a warning, and NaN if it is
            certain that no training row was followed for so long.

        Returns
        -------
        ndarray of shape (rows, times)
        """
        checked = self._checked_times("times", times)
        return self._task.survival(self._scores(X)[0], checked)

    def predict_median(self, X: Any) -> Floats:
        """Return the time by which each row has an even chance of having had its event.

        It is NaN, with a warning, if that time lies past the last follow-up.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
        """
        medians = self._task.medians(self._scores(X)[0])
        self._warn_of_medians(int(np.isnan(medians).sum()))
        return medians

    def predict_batches(
        self,
        X: Files,
        *,
        proba: bool = False,
        keep: str | Iterable[str] = (),
        explain: int | None = None,
        return_std: bool = False,
        flagged_only: bool = False,
        at: ArrayLike | None = None,
        median: bool = False,
    ) -> Iterator[Any]:
        """Yield predictions for files of any size, as one Arrow table for each chunk of rows.

        The columns are those that `tightknit predict` writes.

        Parameters
        ----------
        X : Files
        proba, return_std, flagged_only : bool, default=False
            These are for other tasks, and are refused.
        keep : str or list of str, optional
            Columns to copy in front, such as an identifier.
        explain : int, optional
            Add that many of each row's reasons: the columns of largest effect on its risk.
        at : number or array-like, optional
            Add a column `survival_<time>` for each time, as in `predict_survival`.
        median : bool, default=False
            Add the column `median`, as in `predict_median`.

        Yields
        ------
        pyarrow.Table
            With a column `risk`. What is unknown is null.
        """
        if proba:
            raise InputError(f"{option('proba')} is for classes. Give times with {option('at')}.")
        if return_std:
            self._check_has_std()
        if flagged_only:
            self._check_flags_rows()
        return self._batches(X, keep, self._row_predictor(explain, at, median))

    @property
    def follow_up_(self) -> float:
        """The longest training duration, which is rounded down if one row alone has it."""
        return self._task.timeline.follow_up

    @property
    def _task(self) -> Survival:
        return cast(Survival, self._fitted.task)

    def _with_truth(
        self, X: Any, y: Any, sample_weight: Any = None, sampled: bool = False
    ) -> Iterator[tuple[Rows, NDArray[Any], NDArray[np.bool_]]]:
        """Yield the chunks of rows to score, and raise an error if none of them has an event."""
        n_rows, has_events = 0, False
        for rows, truth, is_known in super()._with_truth(X, y, sample_weight, sampled):
            n_rows, has_events = n_rows + len(rows), has_events or bool(truth[:, 1].any())
            yield rows, truth, is_known
        if not has_events:
            refuse_no_events("y", self._task.names[1], n_rows)

    def _row_predictor(  # type: ignore[override]
        self, explain: int | None = None, at: ArrayLike | None = None, median: bool = False
    ) -> RowPredictor:
        task, times = self._task, np.empty(0) if at is None else self._checked_times("at", at)
        times = np.array(list(dict.fromkeys(times.tolist())))

        def predict(table: Table) -> Predicted:
            scores = self._scores(table)[0]
            columns = [("risk", task.predict(scores))]
            columns += named_columns(list(map(survival_name, times)), task.survival(scores, times))
            if median:
                columns.append(("median", medians := task.medians(scores)))
                self._warn_of_medians(int(np.isnan(medians).sum()))
            return Predicted([(name, np.ma.masked_invalid(values)) for name, values in columns])

        n_reasons = checked_n_reasons(explain, False)
        return with_reasons(predict, self._fitted, self._hardware, n_reasons, False)

    def _checked_times(self, name: str, given: Any) -> Floats:
        """Return the times as a vector, and warn of any that lie past the last follow-up."""
        end, times = self._task.timeline.end, np.atleast_1d(given)
        if times.ndim != 1 or times.dtype.kind not in "iuf" or not (times >= 0).all():
            refuse_setting(name, "be numbers of at least 0, in the durations' units", given)
        if len(late := times[times > end]):
            warn(
                f"Survival at {_listed(late)} is unknown, since no training row was followed past "
                f"{end:g}."
            )
        if len(doubtful := times[(times > self.follow_up_) & (times <= end)]):
            warn(
                f"Survival at {_listed(doubtful)} may be a guess, since the last follow-up in "
                f"training lies somewhere from {self.follow_up_:g} to {end:g}."
            )
        return times.astype(np.float64)

    def _warn_of_medians(self, n_unreached: int) -> None:
        if n_unreached:
            warn(
                f"The median time is unknown for {counted(n_unreached, 'row')}, whose chance of "
                f"lasting is still over a half at the last follow-up, {self._task.timeline.end:g}."
            )


def _listed(times: Floats) -> str:
    return f"{times[0]:g}" if len(times) == 1 else f"{len(times)} times from {times.min():g} on"
