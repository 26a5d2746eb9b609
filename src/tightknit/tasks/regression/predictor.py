"""The methods of a fitted regressor that need no scikit-learn."""

from typing import Any, Literal, overload

from tightknit.core.arrays import Floats
from tightknit.prediction.assessing import AssessingPredictor
from tightknit.prediction.batches import Predicted, named_columns
from tightknit.tables.table import Table
from tightknit.tasks.regression.error_bars import deviations_of, uncertainty_of
from tightknit.tasks.regression.settings import RegressorSettings
from tightknit.tasks.regression.task import Regression


class RealPredictor(RegressorSettings, AssessingPredictor):
    """The prediction methods of `Regressor`, which work without scikit-learn."""

    _settings_type, _task_type = RegressorSettings, Regression

    @overload
    def predict(self, X: Any, return_std: Literal[False] = False) -> Floats: ...

    @overload
    def predict(self, X: Any, return_std: Literal[True]) -> tuple[Floats, Floats]: ...

    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """Return predictions with the shape of the training targets, one for each row of X.

        Several quantiles add a last axis, in the order in which they were given.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
            Columns are matched by name, if they have names and had them in training.
        return_std : bool, default=False
            Also return the standard deviation of a new target about each prediction. It includes
            the noise, and grows away from the training rows.
        """
        if not return_std:
            return self._fitted.task.predict(*self._scores(X))
        self._check_has_std()
        predicted = self._model.task.predict(*self._scores(table := self._table(X)))
        return predicted, deviations_of(self._model, table, self._hardware).reshape(predicted.shape)

    def _check_has_std(self) -> None:
        uncertainty_of(self._fitted)

    def _batch_columns(self, table: Table, proba: bool, std: bool) -> Predicted:
        predicted = super()._batch_columns(table, proba, std)
        if std:
            names = [f"{name}_std" for name in self.target_names_]
            deviations = deviations_of(self._model, table, self._hardware)
            predicted.columns.extend(named_columns(names, deviations))
        return predicted
