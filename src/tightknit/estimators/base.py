"""What Classifier and Regressor share."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin, is_classifier
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from tightknit.backends.choice import Hardware, ranks_of, threads_of, unpickled_device
from tightknit.estimators.intake import Intake
from tightknit.models import storage
from tightknit.models.checkpoint import Checkpoint
from tightknit.models.class_weights import weighted_by_class
from tightknit.models.increments import train_further
from tightknit.models.model import Model
from tightknit.models.preparation import Conditions
from tightknit.models.recipe import SETTINGS
from tightknit.models.rows import Rows
from tightknit.models.settings import checked_settings
from tightknit.models.tasks import Classification
from tightknit.models.training import Interrupted, train
from tightknit.models.trial import Trial
from tightknit.reading.files import Files
from tightknit.reading.needs import Needs
from tightknit.reading.source import Source
from tightknit.runtime.atomic_files import replacing
from tightknit.runtime.checks import check_count, check_number, require
from tightknit.runtime.ranks import ALONE, Ranks
from tightknit.tables.convert import as_table, concatenated
from tightknit.tables.table import Kind, Schema, Table
from tightknit.tables.targets import Given

_LOCAL_SETTINGS = "checkpoint", "device", "n_jobs", "verbose"  # they mean nothing elsewhere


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
    checkpoint: str | os.PathLike[str] | None = None
    precision: str | None = None
    device: str = "cpu"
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
        comm: Any = None,
    ) -> Self:
        """Trains a new model. If that fails, the one from before stays.

        Args:
            X: an array, a sparse matrix, or a pandas, Polars or Arrow table, as it is. Or
                `Files`, and then y names the target's column.
            sample_weight: a weight for each row. Zero means that the row is absent.
            X_val, y_val: rows to watch the loss on, in place of held-out training rows.
            groups: a label for each row. Rows with the same label are held out together.
            comm: an mpi4py communicator. Each rank gives its own rows, and all get one model.
        """
        with (ranks := ranks_of(comm)).together():
            intake = self._intake(ranks)
            intake.take(X, y, sample_weight, X_val, y_val, groups)
            self._fit(intake)
        return self

    def transform(self, X: Any) -> NDArray[np.floating]:
        """The learned features: the last hidden layer, with an ensemble's side by side."""
        model, table = self._fitted, self._table(X)
        features = model.features(table, self._hardware)
        return features.astype(np.result_type(features, table.numbers.dtype), copy=False)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        model = self._fitted
        n_features = len(model.thetas) * model.architecture.widths[-2]
        return np.array([f"{type(self).__name__.lower()}{i}" for i in range(n_features)], object)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model to one file, atomically. `tightknit.load` opens it."""
        parameters = {k: v for k, v in self.get_params().items() if k not in _LOCAL_SETTINGS}
        if isinstance(self.random_state, np.random.RandomState):
            parameters["random_state"] = None
        data = storage.to_bytes({"model": self._fitted, "parameters": parameters})
        with replacing(path) as file:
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
        return {
            name: getattr(self._fitted.recipe, name) for name in SETTINGS if hasattr(self, name)
        }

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
            self.device = unpickled_device(self.device)

    # For subclasses

    def _read_y(self, y: Any, name: str) -> Given:
        raise NotImplementedError

    def _find_classes(self, rows: Rows, listed: ArrayLike | None) -> Classification | None:
        return None

    def _intake(self, ranks: Ranks) -> Intake:
        self._settings()  # a mistake in them should not wait for the reading
        return Intake(type(self).__name__, self._read_y, is_classifier(self), ranks)

    def _fit(self, intake: Intake) -> Trial:
        """Returns the model on its held-out rows. The intake's rows gain the classes' weights."""
        ranks, class_weight = intake.ranks, getattr(self, "class_weight", None)
        settings, conditions = self._settings(), self._conditions(ranks)
        alike = {"time_limit": self.time_limit, "checkpoint": self.checkpoint is not None}
        alike["whether device is the CPU"] = self.device == "cpu"
        ranks.require_same(settings | alike | {"class_weight": class_weight})
        checkpoint = None if self.checkpoint is None else Checkpoint(self.checkpoint, ranks)
        if checkpoint and checkpoint.seed is not None and self.random_state is None:
            conditions = replace(conditions, seed=checkpoint.seed)
        conditions = replace(conditions, seed=ranks.agreed(conditions.seed))

        classes = self._find_classes(intake.rows, None)
        rows, remainder = weighted_by_class(intake.rows, intake.remainder, class_weight, classes)
        intake.rows = rows
        if intake.validation:
            intake.validation, _ = weighted_by_class(intake.validation, None, class_weight, classes)
        try:
            model, held_out = train(
                rows, classes, settings, conditions, intake.validation, remainder, checkpoint
            )
        except Interrupted as interruption:
            self._model = replace(interruption.model, origin=intake.origin)
            raise KeyboardInterrupt from None
        self._model = replace(model, origin=intake.origin)
        return Trial(self._model, held_out)

    def _trial(self, X: Any, y: Any) -> Trial:
        if self._names_targets(X, y):
            X, y = Needs.of(self._fitted).sampled_examples(Source.of(X))
        rows = Rows.checked(self._table(X), self._read_y(y, "y"))
        return Trial.on_rows(self._fitted, rows, self._hardware)

    def _scores(self, X: Any, softmax: bool = False) -> NDArray[np.float64]:
        if type(X) is Files:
            return np.vstack([self._scores(piece, softmax) for piece in self._pieces(X)])
        return self._fitted.scores(X, self._hardware, type(self).__name__, softmax)

    def _pieces(self, files: Files) -> Iterator[Table]:
        needs = Needs.of(self._fitted)
        return map(needs.read_features, needs.readers(Source.of(files), self._fitted.row_bytes))

    def _names_targets(self, X: Any, y: Any) -> bool:
        return type(X) is Files and Needs.of(self._fitted).are_targets(y)

    def _truth_and_predictions(self, X: Any, y: Any) -> tuple[Any, NDArray[Any]]:
        """Where y names the targets in `Files`, of the rows that have them."""
        if not self._names_targets(X, y):
            return y, self.predict(X)
        examples = Needs.of(self._fitted).examples(Source.of(X), self._fitted.row_bytes)
        truth, predicted = zip(*((own, self.predict(rows)) for rows, own in examples), strict=True)
        return self._read_y(concatenated(list(truth)), "y").values, np.concatenate(predicted)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, listed: ArrayLike | None) -> Self:
        if type(X) is Files:
            raise TypeError("partial_fit takes rows in memory. To stream Files, use fit.")
        if self.checkpoint is not None:
            raise ValueError("partial_fit keeps no checkpoint. Unset it, and save between calls.")
        settings, conditions = self._settings(), self._conditions()
        model = self.__dict__.get("_model")
        table = self._table(X) if model else as_table(X)
        rows = Rows.checked(table, self._read_y(y, "y"), sample_weight)
        if model is None:
            classes = self._find_classes(rows, listed)
        else:
            classes = model.task if isinstance(model.task, Classification) else None
        rows, _ = weighted_by_class(rows, None, getattr(self, "class_weight", None), classes)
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
        X = concatenated(list(self._pieces(X))) if type(X) is Files else X
        return as_table(X, self._schema, owner=type(self).__name__)

    def _settings(self) -> dict[str, Any]:
        return checked_settings({name: getattr(self, name, None) for name in SETTINGS}, self.device)

    @property
    def _hardware(self) -> Hardware:
        return Hardware(self.n_jobs, self.device)

    def _conditions(self, ranks: Ranks = ALONE) -> Conditions:
        limit = self.time_limit
        verbose = self.verbose is True or bool(
            self.verbose and check_count("verbose", self.verbose)
        )
        return Conditions(
            int(check_random_state(self.random_state).randint(2**31)),
            threads_of(ranks, self.n_jobs),
            math.inf if limit is None else check_number("time_limit", limit),
            verbose and ranks.rank == 0,
            self.device,
        )
