"""What Classifier and Regressor do with a fitted model: predict, score, describe and store it."""

import math
import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tightknit.backends.choice import Hardware, unpickled_device
from tightknit.core.array_checks import checked_weights
from tightknit.estimators.inputs import Inputs, names_targets
from tightknit.estimators.protocol import JoinsOnDemand, join_if_loaded
from tightknit.estimators.quick import quick_scores
from tightknit.files.options import Files
from tightknit.model import storage
from tightknit.model.comparison import Comparison
from tightknit.model.metrics import Answers, Tally
from tightknit.model.model import Model
from tightknit.model.seen_rows import Overlap
from tightknit.model.settings import SETTINGS, Settings, check_kinds
from tightknit.runtime.atomic_files import replacing
from tightknit.runtime.checks import require
from tightknit.runtime.diagnostics import InputError, option
from tightknit.runtime.stored_names import PickledByPublicName
from tightknit.tables.origin import AS_ASKED, INDEX
from tightknit.tables.rows import Rows, check_same_length, check_weights_size
from tightknit.tables.rules import IGNORE, Rules, each
from tightknit.tables.table import Schema, Table
from tightknit.tables.targets import Targets, warn_of_another_order
from tightknit.training.evaluation import Evaluation

_PICKLED_MODEL = "_model"  # the key of the model file's bytes, in a pickle


class FittedEstimator(Settings, PickledByPublicName, JoinsOnDemand):
    _has_classes: ClassVar[bool]
    _model: Model
    _held_out: Evaluation | None = None  # kept by `assess`, and never stored

    def transform(self, X: Any) -> NDArray[np.floating]:
        """The learned features: the last hidden layer, with an ensemble's side by side.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files

        Returns
        -------
        ndarray of shape (rows, features)
        """
        if join_if_loaded():  # scikit-learn has wrapped this method, and may want a data frame
            return self.transform(X)
        table = Table.concatenated(list(self._inputs.tables(self._fitted, X)))
        features = self._fitted.features(table, self._hardware)
        return features.astype(np.result_type(features, table.numbers.dtype), copy=False)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """Names for the columns of `transform`.

        Parameters
        ----------
        input_features : array-like of str, optional
            Pipelines pass it. The names do not depend on it.
        """
        n_features = self._fitted.n_learned_features
        return np.array([f"{self._name.lower()}{i}" for i in range(n_features)], object)

    def predict_batches(
        self, X: Files, *, proba: bool = False, keep: str | Iterable[str] = ()
    ) -> Iterator[Any]:
        """What `tightknit predict` writes, a piece at a time, for files of any size.

        Parameters
        ----------
        X : Files
        proba : bool, default=False
            Add a column `p_<label>` for each class.
        keep : str or list of str, optional
            Columns to copy in front, such as an identifier.

        Yields
        ------
        pyarrow.Table
            With a column named after each target.
        """
        from tightknit.estimators.batches import prediction_batches

        if not isinstance(X, Files):
            raise TypeError("predict_batches takes Files. For rows in memory, use predict.")
        if proba and not hasattr(self, "predict_proba"):
            cause = f"the {self._fitted.loss.name} loss" if self._has_classes else "regression"
            raise InputError(f"{option('proba')} does not apply: {cause} gives no probabilities.")
        return prediction_batches(self, self._fitted, self._inputs.source(X), proba, each(keep))

    def evaluate(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> dict[str, float]:
        """The model's scores on these rows, which should be new to it.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
        y : array-like
            With `Files`, it may name the targets. A class that the model lacks counts as wrong.
        sample_weight : array-like of shape (rows,), optional
            It may name a column of X.

        Returns
        -------
        dict
            `rows`, and for classes `accuracy` and `log_loss`; for several labels also
            `label_accuracy`; for numbers `rmse`, `mae` and `r2`, and any `quantile_loss`.
        """
        model, tally = self._fitted, Tally(self._fitted)
        overlap = Overlap(model.seen)
        for rows, truth in self._with_truth(X, y, sample_weight):
            tally.add(model.scores(overlap.add(rows.table), self._hardware), truth, rows.weights)
        overlap.warn()
        return tally.results()

    def check(self, X: Any) -> dict[str, dict[str, Any]]:
        """How far each column of these rows is from the training table's.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files

        Returns
        -------
        dict
            For each column: its `kind`, the `rows`, the shares `missing` and `missing_in_training`,
            `drift` from 0 to 1, and the `findings` that a prediction would warn of. Labels add the
            share `unseen` and the commonest `unseen_labels`. Other kinds add their `range`, the
            `range_in_training` and the share `outside` it. What is not known is None.
        """
        comparison = Comparison(self._fitted)
        deque(self._inputs.tables(self._fitted, X, comparison), 0)
        return comparison.columns()

    def report(
        self,
        path: str | os.PathLike[str],
        X: Any = None,
        y: Any = None,
        *,
        name: str = "the rows given",
    ) -> None:
        """Writes one HTML page on how the model does. It needs the extra `report`.

        Parameters
        ----------
        path : path
        X, y : optional
            Rows that are new to the model. After `fit(..., assess=True)` they may be left out,
            and the page is then about the held-out rows.
        name : str, default="the rows given"
            What the page calls X.
        """
        require("report")
        from tightknit.export.report import write_report

        model, evaluation = self._fitted, self._held_out
        is_unseen = evaluation and evaluation.is_unseen
        title = None if is_unseen else "the training rows, which flatter it"
        for rows, truth in [] if X is None else self._with_truth(X, y, sampled=True):
            known = rows.take(truth >= 0) if truth.ndim == 1 else rows
            if len(known):
                (overlap := Overlap(model.seen)).add(known.table)
                overlap.warn()
                evaluation = Evaluation.on_rows(model, known, self._hardware)
                title = name + ", which it was trained on, and which flatter it" * overlap.is_large
        if evaluation is None:
            raise ValueError(
                "A report needs X and y with classes that the model has, or fit(..., assess=True)."
            )
        write_report(path, model, evaluation, title)

    def describe(self) -> dict[str, dict[str, str]]:
        """What `tightknit inspect` prints.

        Returns
        -------
        dict
            An `overview`, the `columns` and the `settings`, each from a name to text.
        """
        from tightknit.export import description

        parts = description.overview, description.columns, description.settings
        return {part.__name__: part(self._fitted) for part in parts}

    def save(self, path: storage.PathOrFile) -> None:
        """Writes the model to one file, which `tightknit.load` opens.

        Parameters
        ----------
        path : path or binary file object
            A write to a path is atomic.
        """
        local = [name for name, row in SETTINGS.items() if row.scope == "machine"]
        settings = {name: value for name, value in self.get_params().items() if name not in local}
        if isinstance(self.random_state, np.random.RandomState):
            settings["random_state"] = None
        settings["text_model"] = self.text_model and os.fspath(self.text_model)
        storage.write({"model": self._fitted, "settings": settings}, path)

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Writes the whole model as an ONNX graph, from columns to predictions.

        Parameters
        ----------
        path : path
            Writing it needs the extra `onnx`.
        """
        require("onnx")
        from tightknit.export.onnx_model import onnx_bytes

        data = onnx_bytes(self._fitted)
        with replacing(path) as file:
            file.write(data)

    # What a fitted model shows

    @property
    def n_features_in_(self) -> int:
        return len(self._input_names or self._schema.kinds)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        origin = self._fitted.origin
        if self._schema.names is None or (origin.is_in_memory and not origin.has_header):
            raise AttributeError("The model was fitted on columns that have no names.")
        return np.array(self._input_names, object)

    @property
    def columns_(self) -> dict[str, str]:
        """Each column's kind, which is "ignore" for one that was left out."""
        origin, kinds = self._fitted.origin, self._schema.by_name()
        if origin.is_literal or not origin.left_out:
            return kinds
        unlisted = (INDEX,) if origin.is_in_memory else (INDEX, AS_ASKED)
        kinds |= {name: IGNORE for name, why in origin.left_out.items() if why not in unlisted}
        return {name: kinds[name] for name in origin.columns if name in kinds}

    @property
    def target_names_(self) -> tuple[str, ...]:
        return self._fitted.task.names

    @property
    def settings_(self) -> dict[str, Any]:
        """The settings that were used, with those that the preset chose."""
        return {k: v for k, v in self._fitted.recipe.settings.items() if hasattr(self, k)}

    @property
    def history_(self) -> list[dict[str, Any]]:
        """For each epoch of each member, its losses and the seconds since that member began."""
        return [
            {"member": int(member), "epoch": int(epoch), "train_loss": loss}
            | {"validation_loss": None if math.isnan(held_out) else held_out, "seconds": seconds}
            for member, epoch, loss, held_out, seconds in self._fitted.history.tolist()
        ]

    @property
    def stop_reason_(self) -> str:
        return self._fitted.stop_reason

    @property
    def scores_(self) -> dict[str, float] | None:
        """As from `evaluate`, on the held-out rows. None if there were none."""
        return deepcopy(self._fitted.held_out_scores.get("network"))

    @property
    def baseline_scores_(self) -> dict[str, dict[str, float]]:
        """On the same rows, those of the best "constant" and, after `assess`, a "linear" model."""
        return {k: dict(v) for k, v in self._fitted.held_out_scores.items() if k != "network"}

    # scikit-learn's and pickle's protocols

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = {k: v for k, v in vars(self).items() if k not in ("_model", "_held_out")}
        if self.__sklearn_is_fitted__():
            state[_PICKLED_MODEL] = storage.to_bytes({"model": self._model})
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if _PICKLED_MODEL in state:
            data = self.__dict__.pop(_PICKLED_MODEL)
            self._model = storage.from_bytes(data, "The pickle")["model"]
            self.device = unpickled_device(self.device)

    # For subclasses

    def _read_y(self, y: Any, name: str) -> Targets:
        raise NotImplementedError

    def _scores(self, X: Any, softmax: bool = False) -> NDArray[np.float64]:
        model, hardware = self._fitted, self._hardware
        if hardware.device == "cpu" and self.missing is None:
            with suppress(FloatingPointError):  # the reader names the cell that is infinite
                if (scores := quick_scores(model, X, hardware, softmax)) is not None:
                    return scores
        pieces = [model.scores(table, hardware, softmax) for table in self._inputs.tables(model, X)]
        return pieces[0] if len(pieces) == 1 else np.vstack(pieces)

    def _predicted_and_true(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        """With the weights. X goes through `predict`, which a subclass may have changed."""
        predict, model = cast(Any, self).predict, self._fitted
        if names_targets(model, X, y):
            pieces = self._with_truth(X, y, sample_weight)
            *parts, weights = zip(
                *((predict(r.table), t, r.weights) for r, t in pieces), strict=True
            )
            predicted, truth = map(np.concatenate, parts)
            return predicted, truth, None if weights[0] is None else np.concatenate(weights)
        predicted, (targets, kept) = np.asarray(predict(X)), self._inputs.targets(y)
        check_same_length(len(predicted), targets)
        weights = checked_weights(self._inputs.column(X, sample_weight), len(predicted), np.float64)
        check_weights_size(weights)
        warn_of_another_order(X, y)
        answers = Answers(model.task)
        truth = answers.of(targets._replace(values=targets.values[kept]))
        answers.warn()
        return predicted[kept], truth, None if weights is None else weights[kept]

    def _with_truth(
        self, X: Any, y: Any, sample_weight: Any = None, sampled: bool = False
    ) -> Iterator[tuple[Rows, NDArray[Any]]]:
        """Pieces of rows, each with its targets as `Tally` takes them."""
        answers = Answers(self._fitted.task)
        pieces = self._inputs.labelled_rows(self._fitted, X, y, sample_weight, sampled)
        for rows in filter(len, map(Rows.without_absent, pieces)):
            yield rows, answers.of(rows.y)
        if not answers.n_rows:
            raise ValueError("Every row's weight is zero.")
        answers.warn()

    @property
    def _fitted(self) -> Model:
        if "_model" not in self.__dict__:
            from sklearn.utils.validation import check_is_fitted

            check_is_fitted(self)
        return self._model

    @property
    def _inputs(self) -> Inputs:
        kinds = check_kinds("kinds", {} if self.kinds is None else self.kinds)
        return Inputs(
            self._name,
            self._has_classes,
            self._read_y,
            Rules.of(self, kinds.items()),
            self.n_jobs,
        )

    @property
    def _input_names(self) -> tuple[str, ...]:
        """In memory, with the columns that were left out, as scikit-learn counts them."""
        origin = self._fitted.origin
        return (origin.is_in_memory and origin.columns) or self._schema.names or ()

    @property
    def _name(self) -> str:
        return type(self).__name__

    @property
    def _schema(self) -> Schema:
        return self._fitted.encoder.schema

    @property
    def _hardware(self) -> Hardware:
        return Hardware(self.n_jobs, self.device)
