"""What Classifier and Regressor do with a fitted model: predict, score, describe and store it."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tightknit.backends.choice import Hardware, unpickled_device
from tightknit.core.array_checks import checked_weights
from tightknit.core.arrays import Floats
from tightknit.estimators.protocol import JoinsOnDemand, join_if_loaded
from tightknit.estimators.quick import quick_scores
from tightknit.evaluation.evaluation import Evaluation
from tightknit.files.options import Files
from tightknit.inputs.reader import Inputs, names_targets
from tightknit.inspection.importances import guessed_importances
from tightknit.metrics.accumulator import Answers
from tightknit.model.decoder import Decoder
from tightknit.model.model import Model
from tightknit.model.settings import SETTINGS, Settings, check_kinds, check_threshold
from tightknit.runtime.checks import check_count, require
from tightknit.runtime.diagnostics import InputError, option
from tightknit.runtime.stored_names import PickledByPublicName
from tightknit.storage import format as storage
from tightknit.tables.origin import AS_ASKED, INDEX
from tightknit.tables.roles import with_any_exposure
from tightknit.tables.rows import Rows, check_same_length, check_weights_size
from tightknit.tables.rules import IGNORE, Rules, each
from tightknit.tables.table import Schema, Table
from tightknit.tables.targets import Targets, warn_of_another_order
from tightknit.tasks.regression.error_bars import check_has_deviations

_NEVER_STORED = "_held_out", "_held_out_predictions"
_PICKLED_MODEL = "_model"  # the key of the model file's bytes, in a pickle


class FittedEstimator(Settings, PickledByPublicName, JoinsOnDemand):
    _has_classes: ClassVar[bool]
    _model: Model
    _held_out: Evaluation | None = None  # kept by `assess`
    _held_out_predictions: NDArray[np.floating] | None = None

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
        self,
        X: Files,
        *,
        proba: bool = False,
        keep: str | Iterable[str] = (),
        explain: int | None = None,
        return_std: bool = False,
    ) -> Iterator[Any]:
        """What `tightknit predict` writes, a piece at a time, for files of any size.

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

        Yields
        ------
        pyarrow.Table
            With a column named after each target.
        """
        from tightknit.prediction.batches import Extras, prediction_batches

        if not isinstance(X, Files):
            raise TypeError("predict_batches takes Files. For rows in memory, use predict.")
        if proba and not hasattr(self, "predict_proba"):
            cause = f"the {self._fitted.loss.name} loss" if self._has_classes else "regression"
            raise InputError(f"{option('proba')} does not apply: {cause} gives no probabilities.")
        n_reasons = 0 if explain is None else check_count("explain", explain)
        if return_std:
            check_has_deviations(self._fitted)
        extras = Extras(proba, each(keep), n_reasons, return_std)
        return prediction_batches(self, self._fitted, self._inputs.source(X), extras)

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
        settings |= self._traced_settings()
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
        from tightknit.export.onnx.model import write_onnx

        write_onnx(path, self._thresholded)

    def to_c(self, path: str | os.PathLike[str]) -> None:
        """Writes the whole model as one C99 file, which needs only `math.h`.

        Parameters
        ----------
        path : path
            For `price.c`, the function is `price_predict`.
        """
        from tightknit.export.c.model import write_c

        names = self._input_names or list(self._schema.by_name())
        write_c(path, self._thresholded, names, self._input_places.tolist())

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

    @property
    def held_out_predictions_(self) -> NDArray[np.floating] | None:
        """Each training row's, from the members that held it out. It is never stored."""
        return self._held_out_predictions if self._fitted else None

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of how far the scores move from one training row to another."""
        model = self._fitted
        if (sizes := model.importances) is None:
            sizes = guessed_importances(model, self._hardware)
        shares = np.zeros(self.n_features_in_)
        shares[self._input_places] = sizes / (sizes.sum() or 1)
        return shares

    # scikit-learn's and pickle's protocols

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = {k: v for k, v in vars(self).items() if k not in ("_model", *_NEVER_STORED)}
        with suppress(ValueError):  # `fit` will say what is wrong with them
            state |= self._traced_settings()
        if self.__sklearn_is_fitted__():
            state[_PICKLED_MODEL] = storage.to_bytes({"model": self._model})
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if _PICKLED_MODEL in state:
            data = self.__dict__.pop(_PICKLED_MODEL)
            self._model = storage.from_bytes(data, "The pickle")["model"]
            self.device = unpickled_device(self.device)

    def _traced_settings(self) -> dict[str, Any]:
        """As text, those that hold functions."""
        given = {name: getattr(self, name) for name in ("activation", "output", "loss")}
        return {
            name: cast(Any, SETTINGS[name].check)(name, value)
            for name, value in given.items()
            if any(map(callable, np.ravel(np.array(value, object))))
        }

    # For subclasses

    def _read_y(self, y: Any, name: str) -> Targets:
        raise NotImplementedError

    def _predictions(self, scores: Floats, exposures: Floats | None) -> Floats:
        """As `held_out_predictions_` has them."""
        raise NotImplementedError

    def _scores(self, X: Any, softmax: bool = False) -> Floats:
        return self._scores_and_exposures(X, softmax)[0]

    def _scores_and_exposures(self, X: Any, softmax: bool = False) -> tuple[Floats, Floats | None]:
        model, hardware = self._fitted, self._hardware
        if hardware.device == "cpu" and self.missing is None:
            with suppress(FloatingPointError):  # the reader names the cell that is infinite
                if quick := quick_scores(model, X, hardware, softmax):
                    return quick[0], model.exposures(quick[1])
        pieces = [
            (model.scores(table, hardware, softmax), model.exposures(table.numbers))
            for table in self._inputs.tables(model, X)
        ]
        scores, exposures = zip(*pieces, strict=True)
        whole = scores[0] if len(scores) == 1 else np.vstack(scores)
        return whole, None if exposures[0] is None else np.concatenate(exposures)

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
        """Pieces of rows, each with its targets as `MetricAccumulator` takes them."""
        answers, exposure = Answers(self._fitted.task), self._fitted.recipe.style.exposure
        pieces = self._inputs.labelled_rows(self._fitted, X, y, sample_weight, sampled)
        for rows in filter(len, map(Rows.without_absent, pieces)):
            if exposure is not None and not len(rows := with_any_exposure(rows, exposure)):
                continue
            yield rows, answers.of(rows.y)
        if not answers.n_rows:
            raise ValueError("Every row's weight, or exposure, is zero.")
        answers.warn()

    @property
    def _fitted(self) -> Model:
        if "_model" not in self.__dict__:
            from sklearn.utils.validation import check_is_fitted

            check_is_fitted(self)
        return self._model

    @property
    def _given_threshold(self) -> float | None:
        threshold = getattr(self, "threshold", None)
        return threshold if threshold is None else check_threshold("threshold", threshold)

    @property
    def _decoder(self) -> Decoder:
        return self._fitted.decoder.with_threshold(self._given_threshold)

    @property
    def _thresholded(self) -> Model:
        """With the threshold that is set now, in place of its own."""
        model, threshold = self._fitted, self._decoder.threshold
        return model if threshold == model.threshold else replace(model, threshold=threshold)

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
    def _input_places(self) -> NDArray[np.intp]:
        """Of the model's columns, among those."""
        if not (place := {name: i for i, name in enumerate(self._input_names)}):
            return np.arange(len(self._schema.kinds))
        return np.array([place[name] for name in self._schema.by_name()])

    @property
    def _name(self) -> str:
        return type(self).__name__

    @property
    def _schema(self) -> Schema:
        return self._fitted.encoder.schema

    @property
    def _hardware(self) -> Hardware:
        return Hardware(self.n_jobs, self.device)
