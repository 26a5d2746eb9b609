"""The methods that assess a fitted model: its scores, explanations, drift checks and report."""

import os
import pickle
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tightknit.core.arrays import Floats
from tightknit.data_checks.drift import DriftWatch
from tightknit.evaluation.evaluation import Evaluation
from tightknit.evaluation.rivals import Contest, check_rival, is_model
from tightknit.inspection.derivatives import jacobian_of
from tightknit.inspection.shapley import Explainer
from tightknit.metrics.comparison import ModelNames
from tightknit.metrics.own_metric import MetricFunction
from tightknit.model.model import Model
from tightknit.model.seen_rows import Overlap
from tightknit.prediction.explanation import Explanation
from tightknit.prediction.predictor import Predictor
from tightknit.report import description
from tightknit.report.naming import Naming
from tightknit.runtime.checks import check_limit, require
from tightknit.runtime.diagnostics import (
    InputError,
    counted,
    listing,
    noting_warnings,
    option,
    warn,
    without_cells,
)
from tightknit.tables.kinds import label_of
from tightknit.tables.roles import as_rates, with_any_exposure
from tightknit.tables.rows import Rows
from tightknit.tables.targets import Targets, matched_targets

_FLATTERY = ", including training rows, which flatter it"


class AssessingPredictor(Predictor):
    """A predictor that can also score, explain and describe itself."""

    _held_out: Evaluation | None = None  # kept by `assess`, for the report

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        sample_weight: ArrayLike | str | None = None,
        *,
        against: Any = None,
    ) -> dict[str, Any]:
        """Return the model's scores on these rows, which should be new to it.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
        y : array-like
            With `Files`, it may name the targets. A class that the model lacks counts as wrong.
        sample_weight : array-like of shape (rows,), optional
            It may name a column of X.
        against : fitted model, array-like, data frame, dict, path or Files, optional
            A rival to compare with, row for row. It is any model whose `predict` takes X, or else
            its predictions, one for each row of X and in the same order. A classifier's are
            classes, or probabilities in columns named `p_<class>`.

        Returns
        -------
        dict
            `rows` and the scores. For classes: `accuracy`, `log_loss`, `auc`, `average_precision`,
            `precision`, `recall`, `f1` and `balanced_accuracy`, and for several labels
            `label_accuracy`. For numbers: `rmse`, `mae`, `r2`, and any `quantile_loss` or
            `deviance`. Each has a 95% interval, as in `auc_low` and `auc_high`. A classifier that
            gives no probabilities has no `log_loss`. Of two classes, `positive` is the one that
            the scores are about. `costs` adds the mean `cost`, and a function in `metric` adds a
            score under its own name.

            With `against`, `verdict` says which model is better. For each score, `against` then
            has the `other` model's, the `difference` from it, the difference's interval from
            `low` to `high`, and a `verdict`: "better", "worse" or "within noise". If only one of
            two binary classifiers has a threshold of its own, the other is made to flag as many
            rows for the comparison, and `verdict` says so.
        """
        return self._evaluated(X, y, sample_weight, against, ModelNames())

    def explain(self, X: Any, background: Any = None) -> Explanation:
        """Return Shapley values: each column's contribution to each row's prediction.

        With the base value, they add up to `predict` for regression, and to the log-odds for
        classification. A binary model explains `positive_`. A multiclass model has one output for
        each class, and the softmax of those is `predict_proba`. For a classifier that gives no
        probabilities, they add up to the margin of `positive_`, or else to `decision_function`.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
        background : array, sparse matrix, data frame or Files, optional
            The rows that a prediction is compared with, of which at most 512 are used. By default,
            they are drawn from each column's distribution in training.

        Returns
        -------
        Explanation
            With `values`, `base_values`, `data`, `feature_names` and `to_shap()`.
        """
        model, table, places = self._current, self._table(X), self._input_places
        if background is not None and not len(background := self._table(background)):
            raise InputError(f"{option('background')} has no rows.")
        outputs = model.task.output_names
        shape = len(table), self.n_features_in_, len(outputs)
        check_limit("values in one explanation", int(np.prod(shape)), "Explain fewer rows.")
        model.exposures(table)  # so that an error counts rows from the first
        explainer, values = Explainer(model, self._hardware, background), np.zeros(shape)
        for row, (columns, effects) in zip(values, explainer.rows(table), strict=True):
            row[places[columns]] = effects
        cells = description.cells_of(table)
        data = np.full(shape[:2], np.nan, cells.dtype)
        data[:, places] = cells
        bases = np.tile(explainer.base_values, (len(table), 1))
        if len(outputs) == 1:
            values, bases = values[:, :, 0], bases[:, 0]
        names = list(self._input_names or self._schema.by_name())
        return Explanation(values, bases, data, names, outputs)

    def jacobian(self, X: Any) -> Floats:
        """Return the exact derivatives of the predictions with respect to the original columns.

        A regressor differentiates `predict`. A classifier differentiates `predict_proba`, or else
        `decision_function`. Each column is in its own units, and a date is in seconds. Categories
        and missing values get 0.

        Parameters
        ----------
        X : array, data frame or Files

        Returns
        -------
        ndarray of shape (rows, outputs, columns)
        """
        model, table = self._fitted, self._table(X)
        n_values = len(table) * model.n_outputs * self.n_features_in_
        check_limit("values in one explanation", n_values, "Give fewer rows.")
        if not len(table):
            raise ValueError("X has no rows.")
        model.exposures(table)  # so that an error counts rows from the first
        found = jacobian_of(model, table, self._hardware)
        jacobian = np.zeros((*found.shape[:2], self.n_features_in_))
        jacobian[:, :, self._input_places] = found
        return jacobian

    def report(
        self,
        path: str | os.PathLike[str],
        X: Any = None,
        y: Any = None,
        *,
        name: str = "the rows given",
        sample_weight: ArrayLike | str | None = None,
        against: Any = None,
        title: str | None = None,
        model_name: str | None = None,
        against_name: str | None = None,
        column_names: Mapping[str, str] | None = None,
    ) -> None:
        """Write an HTML report of the model's performance. It needs the optional extra `report`.

        Parameters
        ----------
        path : path
        X, y : optional
            Rows that are new to the model. After `fit(..., assess=True)` they may be left out,
            and the page is then about the held-out rows.
        name : str, default="the rows given"
            The name of X on the page.
        sample_weight, against : optional
            As in `evaluate`. They need X.
        title : str, optional
            The page's heading.
        model_name, against_name : str, optional
            What the page calls this model and its rival.
        column_names : dict, optional
            What it calls some of the columns or targets, by their names in the table.
        """
        require("report")
        from tightknit.report.page import Context, write_report

        model, comparison = self._current, None
        if X is None and not (sample_weight is None and against is None):
            raise ValueError("A report's sample_weight and against need X and y.")
        if against is None and against_name is not None:
            raise InputError(f"{option('against_name')} needs {option('against')}.")
        columns = [*description.columns(model), *model.task.names]
        naming = Naming.checked(title, model_name, against_name, column_names, columns)
        evaluation = self._held_out and self._held_out.with_settings(self)
        is_unseen = bool(evaluation and evaluation.is_unseen)
        rows_name = None if is_unseen else "the training rows, which flatter it"
        with noting_warnings(is_apart=True) as noted:
            chunks = [] if X is None else self._with_truth(X, y, sample_weight, sampled=True)
            for rows, _, is_known in chunks:
                if len(known := replace(rows, scoring_weights=rows.weights).take(is_known)):
                    (overlap := Overlap(model.seen)).add(known.table)
                    overlap.warn()
                    if model.roles.exposure is not None:
                        known = as_rates(known, model.roles.exposure)
                    evaluation = Evaluation.on_rows(model, known, self._hardware)
                    is_unseen = not overlap.is_large
                    rows_name = name if is_unseen else name + _FLATTERY
            if against is not None:
                comparison = self._evaluated(X, y, sample_weight, against, naming.models)
        if evaluation is None:
            raise ValueError(
                "A report needs X and y with classes that the model has, or fit(..., assess=True)."
            )
        said = [without_cells(warning, self._schema.by_name()) for warning in noted]
        context = Context(
            rows_name, is_unseen, comparison, said, self.settings_, self._hardware, naming
        )
        write_report(path, model, evaluation, context)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        # An estimator that is sent to another process to be fitted needs its function.
        if callable(self.metric) and (not self.__sklearn_is_fitted__() or _pickles(self.metric)):
            state["metric"] = self.metric
        return state

    def _copy(self, memo: dict[int, Any] | None) -> Self:
        twin = super()._copy(memo)
        twin.metric = self.metric
        return twin

    def _formulas_as_text(self) -> dict[str, Any]:
        named = self._named_metric()
        return super()._formulas_as_text() | {key: str(name) for key, name in named.items()}

    def _named_metric(self) -> dict[str, MetricFunction]:
        """Return the setting `metric` as a named function, in a dict, if it is a function."""
        if not callable(self.metric):
            return {}
        return {"metric": MetricFunction.of(self.metric, self._task_type.metrics)}

    def _evaluated(
        self, X: Any, y: Any, sample_weight: Any, against: Any, names: ModelNames
    ) -> dict[str, Any]:
        """Return what `evaluate` does, with these names for the models in any verdict."""
        model, task = self._fitted, self._current.task
        contest = None if against is None else self._contest(against, X, y)
        ours, overlap = task.accumulator(), Overlap(model.seen)
        for rows, truth, _ in self._with_truth(X, y, sample_weight):
            scores = model.scores(overlap.add(rows.table), self._hardware)
            exposures = model.exposures(rows.table)
            predicted = task.predictions(scores, exposures)
            ours.add(predicted, truth, rows.weights, exposures)
            if contest:
                contest.add(rows, predicted, truth, exposures)
        overlap.warn()
        comparison = contest.results(model.recipe.metric, names) if contest else {}
        return ours.results() | task.score_notes | comparison

    def _with_truth(
        self, X: Any, y: Any, sample_weight: Any = None, sampled: bool = False
    ) -> Iterator[tuple[Rows, NDArray[Any], NDArray[np.bool_]]]:
        """Yield chunks of rows, each with its true targets and a mask of the known classes.

        With `sampled`, files that hold their own targets give one sample that fits in memory.
        """
        model, unknown, is_empty = self._fitted, Counter[str](), True
        for rows in self._reader.scored_rows(model, X, y, sample_weight, sampled):
            rows = model.task.make_rows(rows.without_absent(), self)
            if model.roles.exposure is not None:
                rows = with_any_exposure(rows, model.roles.exposure)
            if len(rows):
                is_empty = False
                yield rows, *self._answers(rows.y, unknown)
        if is_empty:
            raise ValueError("Every row's weight, or exposure, is zero.")
        warn_of_unknown_classes(unknown)

    def _answers(self, y: Targets, unknown: Counter[str]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Return the true targets for scoring, and a mask of the rows whose class the model knows.

        The labels of the other rows are counted in `unknown`, in place.
        """
        truth, is_known = (task := self._fitted.task).answers(y)
        if not is_known.all():
            unknown.update(map(label_of, matched_targets(task.names, y)[~is_known, 0].tolist()))
        return truth, is_known

    def _contest(self, rival: Any, X: Any, y: Any) -> Contest:
        """Return the comparison with a rival, which is a fitted model or its predictions."""
        task = self._current.task
        if not is_model(rival):
            from tightknit.evaluation.given_predictions import GivenPredictions  # loads Arrow

            given = GivenPredictions.read(rival, X, y, task.names)
            return Contest(task, *task.given_predictions(given))
        check_rival(rival, self._task_type.target_type == "labels")
        if isinstance(theirs := getattr(rival, "_model", None), Model):  # one of ours
            X = rival._reader.table(theirs, X, watch := DriftWatch(theirs))
            watch.warn(" That is for the other model.")
            (overlap := Overlap(theirs.seen)).add(X)
            overlap.warn("the other model")
        return Contest(task, task.rival_predictions(rival, X))


def _pickles(function: Any) -> bool:
    try:
        return bool(pickle.dumps(function))
    except (pickle.PicklingError, AttributeError, TypeError):  # a lambda, or a local function
        return False


def warn_of_unknown_classes(counts: Counter[str]) -> None:
    if counts:
        n_rows = counted(counts.total(), "row")
        warn(f"The model has no class {listing(sorted(counts))}, so it is wrong on {n_rows}.")
