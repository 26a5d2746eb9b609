"""What every fitted model can do, whatever it predicts: describe itself, and be stored."""

import math
import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.choice import Hardware, unpickled_device
from tightknit.core.arrays import Floats
from tightknit.data_checks.column_comparison import Comparison
from tightknit.data_checks.drift import DriftWatch, count_unusual, warn_of_drift
from tightknit.files.options import Files
from tightknit.inputs.reader import InputReader
from tightknit.model.model import Model
from tightknit.model.settings import Settings, check_kinds, model_setting_names
from tightknit.model.task import Task
from tightknit.prediction.batches import RowPredictor, prediction_batches
from tightknit.report import description
from tightknit.runtime.checks import require
from tightknit.runtime.settings import settings_of
from tightknit.runtime.stored_names import PickledByPublicName
from tightknit.storage import format as storage
from tightknit.tables.arrays import has_infinity
from tightknit.tables.rules import IGNORE, Rules, each
from tightknit.tables.table import Schema, Table

_NEVER_STORED = "_held_out", "_held_out_predictions"
_PICKLED_MODEL = "_model"  # the key of the model file's bytes, in a pickle


class FittedModel(PickledByPublicName):
    """The base class of every predictor. A subclass also inherits a dataclass of settings."""

    _settings_type: ClassVar[type[Any]]
    _task_type: ClassVar[type[Task]]
    _model: Model
    # The settings that this class reads.
    kinds: Any
    missing: Any
    n_jobs: int | None
    random_state: Any
    device: str = "cpu"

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
        settings |= {k: os.fspath(v) for k, v in settings.items() if isinstance(v, os.PathLike)}
        storage.write({"model": self._fitted, "settings": settings}, path)

    def check(
        self, X: Any, *, report: str | os.PathLike[str] | None = None
    ) -> dict[str, dict[str, Any]]:
        """Return how far these rows' columns and predictions have drifted since training.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
        report : path, optional
            Also write an HTML page with charts. It needs the optional extra `report`.

        Returns
        -------
        dict
            For each column: its `kind`, the `rows`, the shares `missing` and `missing_in_training`,
            `drift` from 0 to 1, the `findings`, and `bins`, which each have a name and its shares
            in training and now. Labels add the share `unseen` and the commonest `unseen_labels`.
            Other kinds add their `range`, the `range_in_training` and the share `outside` it. What
            is not known is None. Entries of the kind "prediction" follow, for the model's outputs.
        """
        if report:
            require("report")
        comparison = self._comparison()
        deque(self._reader.tables(self._fitted, X, comparison), 0)
        columns = comparison.columns()
        if report:
            from tightknit.report.drift_page import write_drift_page

            write_drift_page(report, columns)
        return columns

    def describe(self) -> dict[str, Any]:
        """Return the facts about the model that `tightknit inspect --json` prints.

        Returns
        -------
        dict
            An `overview`, the `columns` and the `settings`, each from a name to text. Then the
            `scores` and `baseline_scores`, and of the last fit: `trained_at`, `n_rows` and its
            `warnings`. What is not known is None.
        """
        model, record = self._current, self._fitted.record
        return {
            "overview": description.overview(model),
            "columns": description.columns(model),
            "settings": description.settings(self.settings_),
            "scores": self.scores_,
            "baseline_scores": self.baseline_scores_,
            "trained_at": record and record.time,
            "n_rows": record and record.n_rows,
            "warnings": list(record.warnings if record else ()),
        }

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

    # For subclasses

    def _table(self, X: Any) -> Table:
        return self._reader.table(self._fitted, X)

    def _checked_table(self, X: Any) -> tuple[Table, dict[str, str]]:
        """Return what `_table` does, more quickly for a few rows, and the reader's doubts.

        Those are the changes that parsing removes from the table, such as another currency.
        """
        model = self._fitted
        table = model.fast_reader.read(X) if self.missing is None else None
        if table is None or has_infinity(table.numbers):
            table = self._reader.table(model, X, watch := DriftWatch(model))
            watch.warn()
            return table, watch.notes.doubts
        warn_of_drift(model, table, count_unusual(model, table.numbers), is_array=False)
        return table, {}

    def _batches(self, X: Files, keep: str | Iterable[str], predict: RowPredictor) -> Iterator[Any]:
        if not isinstance(X, Files):
            raise TypeError("predict_batches takes Files. For rows in memory, use predict.")
        return prediction_batches(self._current, self._reader.source(X), predict, each(keep))

    def _comparison(self) -> Comparison:
        return Comparison(self._fitted, self._monitored)

    def _monitored(self, table: Table) -> Floats:
        """Return the predictions that the model's `prediction_summary` describes."""
        return self._fitted.task.monitored(self._fitted.scores(table, self._hardware))

    def _formulas_as_text(self) -> dict[str, Any]:
        """Return the settings that hold functions, with each replaced by its formula's text."""
        return {}

    @property
    def _fitted(self) -> Model:
        if "_model" not in self.__dict__:
            from sklearn.utils.validation import check_is_fitted

            check_is_fitted(self)
        return self._model

    @property
    def _current(self) -> Model:
        """The fitted model, under any settings that may change after a fit, like `threshold`."""
        return self._fitted.with_settings(cast(Settings, self))

    @property
    def _reader(self) -> InputReader:
        """The reader of X, and of a y that is to be scored."""
        kinds = check_kinds("kinds", {} if self.kinds is None else self.kinds)
        rules = Rules.of(self, kinds.items())

        def read_y(y: Any, name: str) -> Any:
            return self._fitted.task.read_targets(y, name)

        kind, names = (
            self._task_type.target_type,
            self.__sklearn_is_fitted__() and self.target_names_,
        )
        return InputReader(self._name, kind, read_y, rules, self.n_jobs, names or ())

    @property
    def _input_names(self) -> tuple[str, ...]:
        """The names of X's columns. For a frame, they include those that were left out."""
        origin = self._fitted.origin
        return (origin.is_in_memory and origin.columns) or self._schema.names or ()

    @property
    def _name(self) -> str:
        return "the model"

    @property
    def _schema(self) -> Schema:
        return self._fitted.encoder.schema

    @property
    def _hardware(self) -> Hardware:
        return Hardware(self.n_jobs, self.device)
