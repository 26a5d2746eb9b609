"""The predictor: a fitted model with its settings, which predicts for rows and exports itself."""

import os
from collections.abc import Iterable, Iterator
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.data_checks.drift import warn_of_drift
from tightknit.files.options import Files
from tightknit.model.settings import Settings
from tightknit.prediction.batches import (
    Predicted,
    RowPredictor,
    checked_n_reasons,
    named_columns,
    with_reasons,
)
from tightknit.prediction.fitted import FittedModel
from tightknit.runtime.checks import require
from tightknit.runtime.diagnostics import InputError, option
from tightknit.runtime.settings import settings_of
from tightknit.tables.table import Table

if TYPE_CHECKING:
    from tightknit.mathematics.network import Network


class Predictor(Settings, FittedModel):
    """The base class of fitted models that predict for each row of a table, but cannot train.

    Each task has a subclass, from which that task's estimator inherits.
    """

    _held_out_predictions: NDArray[np.floating] | None = None

    def predict(self, X: Any) -> Any:
        """Return the predictions for X."""
        return self._fitted.task.predict(*self._scores(X))

    def predict_batches(
        self,
        X: Files,
        *,
        proba: bool = False,
        keep: str | Iterable[str] = (),
        explain: int | None = None,
        return_std: bool = False,
        flagged_only: bool = False,
    ) -> Iterator[Any]:
        """Yield predictions for files of any size, as one Arrow table for each chunk of rows.

        The columns are those that `tightknit predict` writes.

        Parameters
        ----------
        X : Files
        proba : bool, default=False
            Add a column `p_<label>` for each class.
        keep : str or list of str, optional
            Columns to copy in front, such as an identifier.
        explain : int, optional
            Add that many of each row's reasons: the columns of largest effect, as in `explain`.
        return_std : bool, default=False
            Add a column `<target>_std` for each target.
        flagged_only : bool, default=False
            With `explain`, give reasons only for the rows that are predicted to be `positive_`,
            which is quicker. The other rows get nulls.

        Yields
        ------
        pyarrow.Table
            With a column named after each target.
        """
        return self._batches(X, keep, self._row_predictor(proba, explain, return_std, flagged_only))

    def network_inputs(self, X: Any) -> Any:
        """Return X scaled and encoded, as the matrix that the networks in `networks_` take.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files

        Returns
        -------
        ndarray or sparse matrix of shape (rows, inputs)
        """
        self._check_members_are_plain("network_inputs")
        return self._fitted.encoded(self._table(X), self._hardware)

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write the whole model as an ONNX graph, from columns to predictions.

        Parameters
        ----------
        path : path
            Writing it needs the extra `onnx`.
        """
        require("onnx")
        from tightknit.export.onnx.model import write_onnx

        write_onnx(path, self._current)

    def to_c(self, path: str | os.PathLike[str]) -> None:
        """Write the whole model as one C99 file, which needs only `math.h`.

        Parameters
        ----------
        path : path
            For `price.c`, the function is `price_predict`.
        """
        from tightknit.export.c.model import write_c

        names = self._input_names or list(self._schema.by_name())
        write_c(path, self._current, names, self._input_places.tolist())

    # The fitted attributes

    @property
    def held_out_predictions_(self) -> NDArray[np.floating] | None:
        """Each training row's out-of-fold prediction. Model files and pickles leave it out."""
        return self._held_out_predictions if self._fitted else None

    @property
    def feature_importances_(self) -> Floats:
        """Each column's importance, normalised to sum to 1.

        It measures how much the output changes when the column takes another row's value.
        """
        from tightknit.inspection.importances import guessed_importances

        model = self._fitted
        if (sizes := model.importances) is None:
            sizes = guessed_importances(model, self._hardware)
        shares = np.zeros(self.n_features_in_)
        shares[self._input_places] = sizes / (sizes.sum() or 1)
        return shares

    @property
    def distillation_(self) -> dict[str, float] | None:
        """How a model from `distill` compares with the original, or None for any other model."""
        return deepcopy(self._fitted.distillation)

    @property
    def networks_(self) -> list[tuple["Network", Floats]]:
        """Each member as a pair of a `Network` and a copy of its theta, if the members are plain.

        The networks take `network_inputs(X)`, and a regressor's predict scaled targets. The model
        averages their last pre-activations and, under any preset but "plain", may also weight and
        calibrate them.
        """
        from tightknit.mathematics.network import Network

        self._check_members_are_plain("networks_")
        members = ((member.architecture, member.theta) for member in self._fitted.members)
        return [
            (Network(own.widths, own.activations, own.output, own.bias), theta.astype(np.float64))
            for own, theta in members
        ]

    def _check_members_are_plain(self, name: str) -> None:
        if not all(member.architecture.is_plain for member in self._fitted.members):
            raise AttributeError(
                f"{name} needs plain members, but this model's have embeddings, input scales or "
                "activation mixes, which a Network lacks. Fit a new model with preset='plain'."
            )

    def _formulas_as_text(self) -> dict[str, Any]:
        """Return the settings that hold functions, with each replaced by its formula's text."""
        given = {name: getattr(self, name) for name in ("activation", "output", "loss")}
        return {
            name: cast(Any, settings_of(Settings)[name].check)(name, value)
            for name, value in given.items()
            if any(map(callable, np.ravel(np.array(value, object))))
        }

    # For subclasses

    def _row_predictor(
        self,
        proba: bool = False,
        explain: int | None = None,
        return_std: bool = False,
        flagged_only: bool = False,
    ) -> RowPredictor:
        """Check the options of `predict_batches`, and return what predicts for each chunk."""
        if proba and not hasattr(self, "predict_proba"):
            task = self._fitted.task
            cause = f"the {task.loss.name} loss" if task.target_type == "labels" else task.name
            raise InputError(f"{option('proba')} does not apply: {cause} gives no probabilities.")
        n_reasons = checked_n_reasons(explain, flagged_only)
        if return_std:
            self._check_has_std()
        if flagged_only:
            self._check_flags_rows()
        predict = partial(self._batch_columns, proba=proba, std=return_std)
        return with_reasons(predict, self._current, self._hardware, n_reasons, flagged_only)

    def _check_has_std(self) -> None:
        raise InputError(f"{option('return_std')} is for regression.")

    def _check_flags_rows(self) -> None:
        raise InputError(f"{option('flagged_only')} needs a classifier of two classes.")

    def _batch_columns(self, table: Table, proba: bool, std: bool) -> Predicted:
        """Return the output columns of `predict_batches` for one chunk of rows."""
        return Predicted(named_columns(self._fitted.task.output_names, self.predict(table)))

    def _scores(self, X: Any, softmax: bool = False) -> tuple[Floats, Floats | None]:
        """Read X, and return the model's raw outputs and each row's exposure, if it has one.

        Simple inputs take the fast reader, and all others the full one.
        """
        model, hardware = self._fitted, self._hardware
        is_fast = self.missing is None and model.is_compiled_on(hardware)
        if isinstance(X, Table):  # It has been checked already.
            return model.scores(X, hardware, softmax), model.exposures(X)
        if is_fast and (table := model.fast_reader.read(X)) is not None:
            try:
                scores, n_unusual = model.compiled_scores(table, hardware, softmax)
            except FloatingPointError:
                pass  # The full reader names the cell that is infinite.
            else:
                checked = model.exposures(table)  # Any error comes before a warning.
                warn_of_drift(model, table, n_unusual, is_array=table.numbers is X)
                return scores, checked
        tables = self._reader.tables(model, X)
        pieces = [(model.scores(t, hardware, softmax), model.exposures(t)) for t in tables]
        all_scores, exposures = zip(*pieces, strict=True)
        whole = all_scores[0] if len(pieces) == 1 else np.vstack(all_scores)
        return whole, None if exposures[0] is None else np.concatenate(exposures)

    @property
    def _input_places(self) -> NDArray[np.intp]:
        """The index in X of each column that the model uses."""
        if not (place := {name: i for i, name in enumerate(self._input_names)}):
            return np.arange(len(self._schema.kinds))
        return np.array([place[name] for name in self._schema.by_name()])
