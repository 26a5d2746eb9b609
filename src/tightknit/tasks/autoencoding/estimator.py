"""The estimator that learns a table with no target."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import OutlierMixin, TransformerMixin

from tightknit.estimators.trainable import Trainable
from tightknit.inputs.training_rows import FitArguments, TrainingReader
from tightknit.model.settings import shared_settings
from tightknit.model.task import Task
from tightknit.runtime.diagnostics import InputError, option
from tightknit.runtime.settings import checked_settings, documented
from tightknit.tables.reading.reader import refuse_absent
from tightknit.tables.roles import ColumnRoles
from tightknit.tables.rows import Rows
from tightknit.tables.targets import read_targets
from tightknit.tasks.autoencoding.plan import autoencoding_plan
from tightknit.tasks.autoencoding.predictor import TablePredictor
from tightknit.tasks.autoencoding.settings import AutoencoderSettings
from tightknit.training.fit import Fit
from tightknit.training.job import Job
from tightknit.training.task_hooks import TaskHooks


@documented
class Autoencoder(OutlierMixin, TransformerMixin, TablePredictor, Trainable):
    """Learns a table that has no target, to find odd rows, fill gaps and map the rows.

    Numbers, categories, booleans, dates, text and missing values need no preparation.

    Parameters
    ----------
    {settings}

    Attributes
    ----------
    offset_ : float
        A row whose `score_samples` is below this is an outlier.
    n_components_ : int
    scores_ : dict
        How well hidden cells of held-out rows are restored: the `rmse` of numbers, in their
        columns' standard deviations, and the `accuracy` of categories, each with a 95% interval.
    baseline_scores_ : dict
        The same for each column's mean or commonest label.
    columns_ : dict
        Each column's kind, or "ignore" if it was left out.
    settings_ : dict
        The settings that were used.
    history_ : list of dict
        For each member and epoch, the losses and the seconds.
    stop_reason_ : str
    feature_names_in_ : ndarray of str
        Only if the columns had names.
    n_features_in_ : int

    Notes
    -----
    - With `contamination="auto"`, 5% of rows like the training rows are outliers. With 0, the
      training rows are all taken as ordinary, and 1% of new ordinary rows are flagged. Any other
      share flags that share of the training rows.
    - Unset, `n_components` is about the square root of the number of columns, from 2 to 16.
    - With `as_imputer=True`, `transform` is `impute`, for use in a `Pipeline`.

    Examples
    --------
    >>> import numpy as np
    >>> from tightknit import Autoencoder
    >>> x = np.random.default_rng(0).uniform(0, 10, 500)
    >>> model = Autoencoder(random_state=0).fit(np.column_stack([x, 2 * x]))
    >>> model.predict([[4, 8], [4, 17]]).tolist()
    [1, -1]
    >>> model.impute(np.array([[4, np.nan]])).round().tolist()
    [[4.0, 8.0]]
    """

    def fit(self, X: Any, y: Any = None, *, assess: bool = False) -> Self:
        """Learn the table.

        Parameters
        ----------
        X : array, sparse matrix, data frame, list of dicts or Files
        y : None
            It is not used. A `Pipeline` passes it.
        assess : bool, default=False
            Keep the rows in memory, for `report`. Model files and pickles never have them.

        Returns
        -------
        self
        """
        given, options = AutoencoderSettings(**checked_settings(self)), self._options()
        with ExitStack() as stack:
            checkpoint, options, noted = self._begin_run(stack, options)
            reader = TrainingReader(self._reader._replace(read_y=read_targets))
            rows, origin, *_ = reader.read(FitArguments(X, None))
            _refuse_roles(rows)
            settings = shared_settings(given)

            def job(rows: Rows, task: Task) -> Job:
                made = Job(
                    rows, task, TaskHooks(settings), settings, ColumnRoles(), origin, options
                )
                return replace(made, checkpoint=checkpoint)

            model = Fit(autoencoding_plan(job, rows, given, options.seed)).run()
            self._keep(model, len(rows), noted)
            self._held_out = rows if assess else None
        return self

    def transform(self, X: Any) -> Any:
        """Return `n_components_` numbers for each row or, with `as_imputer`, what `impute` does.

        The numbers are uncorrelated, and the first varies most.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
        """
        if self.as_imputer:
            return self._in_training_order(self.impute(X))
        networks, table = self._networks, self._table(X)
        return networks.over(table, networks.components).astype(table.numbers.dtype)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """Return names for the columns of `transform`.

        Parameters
        ----------
        input_features : array-like of str, optional
            The names of X's columns, which an imputer keeps.
        """
        if not self.as_imputer:
            return np.array([f"autoencoder{i}" for i in range(self.n_components_)], object)
        own = self._input_names or list(self._schema.by_name())
        return np.array(own if input_features is None else input_features, object)

    def _in_training_order(self, table: Any) -> Any:
        """Return a frame with the columns of `get_feature_names_out`, as a later step needs."""
        frame, names = nw.from_native(table, pass_through=True), list(self._input_names)
        if not (isinstance(frame, nw.DataFrame) and hasattr(self, "feature_names_in_")):
            return table
        keys = {str(key): key for key in frame.columns}
        if list(keys) == list(map(str, range(len(names)))) and keys.keys() != set(names):
            return table  # They were matched by position.
        if absent := [name for name in names if name not in keys]:
            refuse_absent("The table", absent, list(keys))
        return frame[:, [list(keys).index(name) for name in names]].to_native()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _refuse_roles(rows: Rows) -> None:
    for name, values in {"weight": rows.weights, "group": rows.groups}.items():
        if values is not None:
            raise InputError(f"{option(name)} does not apply to an autoencoder.")
