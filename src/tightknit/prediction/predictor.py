"""The predictor: a fitted model with its settings, which predicts, exports and saves itself."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.choice import Hardware, unpickled_device
from tightknit.core.arrays import Floats
from tightknit.data_checks.drift import warn_of_drift
from tightknit.files.options import Files
from tightknit.inputs.reader import InputReader
from tightknit.model.model import Model
from tightknit.model.settings import Settings, check_kinds, model_setting_names
from tightknit.model.task import Task
from tightknit.prediction.batches import Predicted, named_columns, prediction_batches
from tightknit.runtime.checks import check_count, require
from tightknit.runtime.diagnostics import InputError, option
from tightknit.runtime.settings import settings_of
from tightknit.runtime.stored_names import PickledByPublicName
from tightknit.storage import format as storage
from tightknit.tables.rules import IGNORE, Rules, each
from tightknit.tables.table import Schema, Table

_NEVER_STORED = "_held_out", "_held_out_predictions"
_PICKLED_MODEL = "_model"  # the key of the model file's bytes, in a pickle


class Predictor(Settings, PickledByPublicName):
    """The base class of fitted models that can predict, export and save, but not train.

    Each task has a subclass, from which that task's estimator inherits.
    """

    _settings_type: ClassVar[type[Settings]]
    _task_type: ClassVar[type[Task]]
    _model: Model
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
        if not isinstance(X, Files):
            raise TypeError("predict_batches takes Files. For rows in memory, use predict.")
        if proba and not hasattr(self, "predict_proba"):
            task = self._fitted.task
            cause = f"the {task.loss.name} loss" if task.target_type == "labels" else task.name
            raise InputError(f"{option('proba')} does not apply: {cause} gives no probabilities.")
        n_reasons = 0 if explain is None else check_count("explain", explain)
        if return_std:
            self._check_has_std()
        if flagged_only and not n_reasons:
            raise InputError(f"{option('flagged_only')} needs {option('explain', ...)}.")
        if flagged_only:
            self._check_flags_rows()
        predict = partial(self._batch_columns, proba=proba, std=return_std)
        model, source = self._current, self._reader.source(X)
        kept, hardware = each(keep), self._hardware
        return prediction_batches(model, hardware, source, predict, kept, n_reasons, flagged_only)

    def save(self, path: storage.PathOrFile) -> None:
        """Write the model to one file, which `tightknit.load` opens.

        Parameters
        ----------
        path : path or binary file object
            A write to a path is atomic.
        """
        rows = settings_of(self._settings_type).items()
        settings = {name: getattr(self, name) for name, row in rows if row.scope != "machine"}
        if isinstance(self.random_state, np.random.RandomState):
            settings["random_state"] = None
        settings |= self._formulas_as_text()
        settings["text_model"] = self.text_model and os.fspath(self.text_model)
        storage.write({"model": self._fitted, "settings": settings}, path)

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
        if not origin.ignored:
            return kinds
        kinds |= dict.fromkeys(origin.ignored, IGNORE)
        return {name: kinds[name] for name in origin.columns if name in kinds}

    @property
    def target_names_(self) -> tuple[str, ...]:
        return self._fitted.task.names

    @property
    def settings_(self) -> dict[str, Any]:
        """The settings that were used, with those that the preset chose."""
        values = self._fitted.settings
        return {name: values.get(name) for name in model_setting_names(self._settings_type)}

    @property
    def history_(self) -> list[dict[str, Any]]:
        """A record for each epoch of each member, with its losses and its elapsed seconds."""
        return [
            {"member": int(member), "epoch": int(epoch), "train_loss": loss}
            | {"validation_loss": None if math.isnan(held_out) else held_out, "seconds": seconds}
            for member, epoch, loss, held_out, seconds in self._fitted.history.tolist()
        ]

    @property
    def stop_reason_(self) -> str:
        return self._fitted.stop_reason

    @property
    def scores_(self) -> dict[str, Any] | None:
        """The validation metrics, with the keys of `evaluate`. None if no rows were held out.

        It is also None after `partial_fit`, and if rows were held out only to find the number of
        epochs.
        """
        scores = (model := self._current).held_out_scores.get("network")
        return None if scores is None else scores | model.task.score_notes

    @property
    def baseline_scores_(self) -> dict[str, dict[str, float]]:
        """The validation metrics of simple baselines, by name.

        "constant" is the best constant prediction. `fit(..., assess=True)` adds "linear".
        """
        return {k: dict(v) for k, v in self._current.held_out_scores.items() if k != "network"}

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

    # The protocols of scikit-learn and pickle

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in self.__dict__

    def __getstate__(self) -> dict[str, Any]:
        state = {k: v for k, v in vars(self).items() if k not in ("_model", *_NEVER_STORED)}
        with suppress(ValueError):  # `fit` will say what is wrong with them
            state |= self._formulas_as_text()
        if self.__sklearn_is_fitted__():
            state[_PICKLED_MODEL] = storage.to_bytes({"model": self._model})
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if _PICKLED_MODEL in state:
            data = self.__dict__.pop(_PICKLED_MODEL)
            self._model = storage.from_bytes(data, "The pickle")["model"]
            self.device = unpickled_device(self.device)

    def __copy__(self) -> Self:
        return self._copy(None)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._copy(memo)

    def _copy(self, memo: dict[int, Any] | None) -> Self:
        """Return a copy, which is deep if there is a `memo`, with what a pickle leaves out."""
        make, arguments, state = self.__reduce_ex__(2)[:3]
        twin: Self = make(*arguments)
        rows = {name: value for name, value in vars(self).items() if name in _NEVER_STORED}
        if memo is not None:
            memo[id(self)] = twin
            state = deepcopy(state, memo)
            # The evaluation is frozen, and holds all the training rows, so it is shared.
            rows |= deepcopy({k: v for k, v in rows.items() if k != "_held_out"}, memo)
        twin.__setstate__(state)
        vars(twin).update(rows)
        return twin

    def _formulas_as_text(self) -> dict[str, Any]:
        """Return the settings that hold functions, with each replaced by its formula's text."""
        given = {name: getattr(self, name) for name in ("activation", "output", "loss")}
        return {
            name: cast(Any, settings_of(Settings)[name].check)(name, value)
            for name, value in given.items()
            if any(map(callable, np.ravel(np.array(value, object))))
        }

    # For subclasses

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

    def _table(self, X: Any) -> Table:
        return self._reader.table(self._fitted, X)

    @property
    def _fitted(self) -> Model:
        if "_model" not in self.__dict__:
            from sklearn.utils.validation import check_is_fitted

            check_is_fitted(self)
        return self._model

    @property
    def _current(self) -> Model:
        """The fitted model, under any settings that may change after a fit, like `threshold`."""
        return self._fitted.with_settings(self)

    @property
    def _reader(self) -> InputReader:
        """The reader of X, and of a y that is to be scored."""
        kinds = check_kinds("kinds", {} if self.kinds is None else self.kinds)
        rules = Rules.of(self, kinds.items())

        def read_y(y: Any, name: str) -> Any:
            return self._fitted.task.read_targets(y, name)

        return InputReader(self._name, self._task_type.target_type, read_y, rules, self.n_jobs)

    @property
    def _input_names(self) -> tuple[str, ...]:
        """The names of X's columns. For a frame, they include those that were left out."""
        origin = self._fitted.origin
        return (origin.is_in_memory and origin.columns) or self._schema.names or ()

    @property
    def _input_places(self) -> NDArray[np.intp]:
        """The index in X of each column that the model uses."""
        if not (place := {name: i for i, name in enumerate(self._input_names)}):
            return np.arange(len(self._schema.kinds))
        return np.array([place[name] for name in self._schema.by_name()])

    @property
    def _name(self) -> str:
        return "the model"

    @property
    def _schema(self) -> Schema:
        return self._fitted.encoder.schema

    @property
    def _hardware(self) -> Hardware:
        return Hardware(self.n_jobs, self.device)
