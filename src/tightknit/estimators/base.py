"""What Classifier and Regressor share."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from tightknit.backends.cpu.threads import resolve_threads
from tightknit.core.checks import check_count, check_number
from tightknit.core.extras import require
from tightknit.core.files import replacing
from tightknit.models import storage
from tightknit.models.increments import train_further
from tightknit.models.model import Model
from tightknit.models.recipe import SETTINGS
from tightknit.models.rows import Rows
from tightknit.models.settings import checked_settings
from tightknit.models.tasks import Classification
from tightknit.models.training import Conditions, Interrupted, train
from tightknit.models.trial import Trial
from tightknit.tables.convert import as_table
from tightknit.tables.table import Kind, Schema, Table
from tightknit.tables.targets import Given


@dataclass(repr=False, eq=False, kw_only=True)
class Estimator(TransformerMixin, BaseEstimator):
    """A setting left at None is filled in by the preset. docs/estimators.md explains each one."""

    preset: str = "default"
    hidden: int | Sequence[int] | None = None
    activation: str | Sequence[str] | None = None
    output: str | None = None
    bias: bool = True
    loss: str | None = None
    solver: str | None = None
    C: float | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    schedule: str | None = None
    dropout: float | None = None
    weight_decay: float | None = None
    validation_fraction: float | None = None
    n_members: int | None = None
    time_limit: float | None = None
    precision: str | None = None
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = None
    verbose: int = 0

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Trains a new model. If that fails, the one from before stays.

        Args:
            X: an array, a sparse matrix, or a pandas, Polars or Arrow table, as it is.
            sample_weight: a weight for each row. Zero means that the row is absent.
            X_val, y_val: rows to watch the loss on, in place of held-out training rows.
            groups: a label for each row. Rows with the same label are held out together.
        """
        self._fit(X, y, sample_weight, X_val, y_val, groups)
        return self

    def transform(self, X: Any) -> NDArray[np.floating]:
        """The learned features: the last hidden layer, with an ensemble's side by side."""
        model, table = self._fitted, self._table(X)
        features = model.features(table, self.n_jobs)
        return features.astype(np.result_type(features, table.numbers.dtype), copy=False)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        model = self._fitted
        n_features = len(model.members) * model.architecture.widths[-2]
        return np.array([f"{type(self).__name__.lower()}{i}" for i in range(n_features)], object)

    def save(self, path: str | os.PathLike[str], *, notes: dict[str, Any] | None = None) -> None:
        """Writes the model to one file, atomically. `notes` come back as `notes_`."""
        model = self._fitted if notes is None else replace(self._fitted, notes=notes)
        parameters = self.get_params()
        if isinstance(self.random_state, np.random.RandomState):
            parameters["random_state"] = None
        data = storage.to_bytes({"model": model, "parameters": parameters})
        with replacing(Path(path)) as file:
            file.write(data)

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Writes the whole model, from columns to predictions. docs/deployment.md has the form."""
        require("onnx")
        from tightknit.exports.onnx_model import onnx_bytes

        data = onnx_bytes(self._fitted)
        with replacing(path) as file:
            file.write(data)

    def report(self, path: str | os.PathLike[str], X: Any, y: Any) -> None:
        """Writes one HTML page on how the model does on these rows, which should be new to it."""
        require("report")
        from tightknit.exports.report import write_report

        write_report(path, self._trial(X, y), "the rows given")

    # What a fitted model shows

    @property
    def n_features_in_(self) -> int:
        return len(self._schema.kinds)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        if self._schema.names is None:
            raise AttributeError("The model was fitted on columns that have no names.")
        return np.array(self._schema.names, object)

    @property
    def columns_(self) -> dict[str, Kind]:
        """How each column was understood."""
        return self._fitted.columns

    @property
    def target_names_(self) -> tuple[str, ...]:
        return self._fitted.task.names

    @property
    def settings_(self) -> dict[str, Any]:
        """The settings that were used, with those that the preset chose."""
        return {name: getattr(self._fitted.recipe, name) for name in SETTINGS}

    @property
    def history_(self) -> list[dict[str, Any]]:
        """For each epoch of each member, its losses and the seconds since that member began."""
        return [
            {
                "member": int(member),
                "epoch": int(epoch),
                "train_loss": loss,
                "validation_loss": None if math.isnan(held_out) else held_out,
                "seconds": seconds,
            }
            for member, epoch, loss, held_out, seconds in self._fitted.history.tolist()
        ]

    @property
    def stop_reason_(self) -> str:
        return self._fitted.stop_reason

    @property
    def notes_(self) -> dict[str, Any]:
        return self._fitted.notes

    # scikit-learn's and pickle's protocols

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in self.__dict__

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(self.__dict__)
        if "_model" in state:
            state["_model"] = storage.to_bytes({"model": self._model})
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "_model" in state:
            self._model = storage.from_bytes(state["_model"], "The pickle")["model"]

    # For subclasses

    def _read_y(self, y: Any, name: str) -> Given:
        raise NotImplementedError

    def _find_classes(self, rows: Rows, listed: ArrayLike | None) -> Classification | None:
        return None

    def _weighted(self, rows: Rows, classes: Classification | None) -> Rows:
        return rows

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, X_val: Any, y_val: Any, groups: Any
    ) -> tuple[Trial, Rows, Rows | None]:
        """Returns the model on its held-out rows, the training rows, and any validation rows."""
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val go together; give both or neither.")
        settings, conditions = self._settings(), self._conditions()
        rows = Rows.checked(as_table(X), self._read_y(y, "y"), sample_weight, groups)
        classes = self._find_classes(rows, None)
        rows, validation = self._weighted(rows, classes), None
        if X_val is not None:
            table = as_table(X_val, rows.table.schema, owner=type(self).__name__)
            validation = self._weighted(Rows.checked(table, self._read_y(y_val, "y_val")), classes)
        try:
            self._model, held_out = train(rows, classes, settings, conditions, validation)
        except Interrupted as interruption:
            self._model = interruption.model
            raise KeyboardInterrupt from None
        return Trial(self._model, held_out), rows, validation

    def _trial(self, X: Any, y: Any) -> Trial:
        rows = Rows.checked(self._table(X), self._read_y(y, "y"))
        return Trial.on_rows(self._fitted, rows, self.n_jobs)

    def _scores(self, X: Any, softmax: bool = False) -> NDArray[np.float64]:
        return self._fitted.scores(X, self.n_jobs, type(self).__name__, softmax)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, listed: ArrayLike | None) -> Self:
        settings, conditions = self._settings(), self._conditions()
        model = self.__dict__.get("_model")
        table = self._table(X) if model else as_table(X)
        rows = Rows.checked(table, self._read_y(y, "y"), sample_weight)
        if model is None:
            classes = self._find_classes(rows, listed)
        else:
            classes = model.task if isinstance(model.task, Classification) else None
        rows = self._weighted(rows, classes)
        self._model = train_further(model, rows, classes, settings, conditions)
        return self

    @property
    def _fitted(self) -> Model:
        if "_model" not in self.__dict__:
            check_is_fitted(self)
        return self._model

    @property
    def _schema(self) -> Schema:
        return self._fitted.encoder.schema

    def _table(self, X: Any) -> Table:
        return as_table(X, self._schema, owner=type(self).__name__)

    def _settings(self) -> dict[str, Any]:
        return checked_settings({name: getattr(self, name, None) for name in SETTINGS})

    def _conditions(self) -> Conditions:
        limit = self.time_limit
        return Conditions(
            int(check_random_state(self.random_state).randint(2**31)),
            resolve_threads(self.n_jobs),
            math.inf if limit is None else check_number("time_limit", limit),
            self.verbose is True or bool(self.verbose and check_count("verbose", self.verbose)),
        )
