"""How a fitted model accounts for itself: its scores, its reasons, its report and its facts."""

import os
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tightknit.core.arrays import Floats
from tightknit.data_checks.column_comparison import Comparison
from tightknit.data_checks.drift import DriftWatch
from tightknit.estimators.protocol import join_scikit_learn
from tightknit.estimators.rivals import predictions_of
from tightknit.evaluation.evaluation import Evaluation
from tightknit.metrics.accumulator import MetricAccumulator
from tightknit.metrics.intervals import differences, in_words, main_metric
from tightknit.model.decoder import Predictions
from tightknit.model.seen_rows import Overlap
from tightknit.prediction.explanation import Explanation
from tightknit.prediction.predictor import FittedEstimator
from tightknit.runtime.checks import check_limit, require
from tightknit.runtime.diagnostics import InputError, noting_warnings, option, warn, without_cells
from tightknit.tables.roles import as_rates
from tightknit.tables.table import Table


class AssessedEstimator(FittedEstimator):
    def evaluate(
        self, X: Any, y: Any, sample_weight: ArrayLike | str | None = None, *, against: Any = None
    ) -> dict[str, Any]:
        """The model's scores on these rows, which should be new to it.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
        y : array-like
            With `Files`, it may name the targets. A class that the model lacks counts as wrong.
        sample_weight : array-like of shape (rows,), optional
            It may name a column of X.
        against : fitted model, optional
            To compare with, row for row. It may be any that has `predict`, and takes X.

        Returns
        -------
        dict
            `rows` and the scores. For classes: `accuracy`, `log_loss`, `auc`, `average_precision`,
            `precision`, `recall`, `f1` and `balanced_accuracy`, and for several labels
            `label_accuracy`. For numbers: `rmse`, `mae`, `r2`, and any `quantile_loss` or
            `deviance`. Each has a 95% interval, as in `auc_low` and `auc_high`.

            With `against`, `verdict` says which model is better. For each score, `against` then
            has the `other` model's, the `difference` from it, that one's interval from `low` to
            `high`, and a `verdict`: "better", "worse" or "within noise".
        """
        model, decoder = self._fitted, self._decoder
        rival = None if against is None else self._rival_predictions(against, X)
        ours, theirs, overlap = (
            MetricAccumulator(decoder),
            MetricAccumulator(decoder),
            Overlap(model.seen),
        )
        for rows, truth in self._with_truth(X, y, sample_weight):
            scores = model.scores(overlap.add(rows.table), self._hardware)
            exposures = model.exposures(rows.table.numbers)
            ours.add(decoder.predictions(scores, exposures), truth, rows.weights, exposures)
            if rival and rows.order:
                places = rows.order.positions
                some = Predictions._make(None if part is None else part[places] for part in rival)
                theirs.add(some, truth, rows.weights, exposures)
        overlap.warn()
        results: dict[str, Any] = ours.results(replicates := ours.replicates())
        if rival:
            results["against"] = found = differences(replicates, theirs.replicates())
            name = main_metric(decoder, model.recipe.metric, found)
            results["verdict"] = in_words(name, found[name])
        return results

    def explain(self, X: Any, background: Any = None) -> Explanation:
        """Each column's part in each row's prediction, as its Shapley value.

        They add up to `predict` for numbers, and to the log-odds for classes. Two classes have
        those of the second. More have an output each, whose softmax is `predict_proba`.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
        background : array, sparse matrix, data frame or Files, optional
            The rows that a prediction is set against. Of more than 512, a sample. Unset, they are
            made from each column's spread in training.

        Returns
        -------
        Explanation
            With `values`, `base_values`, `data`, `feature_names` and `to_shap()`.
        """
        from tightknit.inspection.shapley import Explainer
        from tightknit.report.description import cells_of, output_names

        model, table, places = self._fitted, self._whole(X), self._input_places
        if background is not None and not len(background := self._whole(background)):
            raise InputError(f"{option('background')} has no rows.")
        outputs = output_names(model)
        shape = len(table), self.n_features_in_, len(outputs)
        check_limit("values in one explanation", int(np.prod(shape)), "Explain fewer rows.")
        model.exposures(table.numbers)  # so that an error counts rows from the first
        explainer, values = Explainer(model, self._hardware, background), np.zeros(shape)
        for row, (columns, effects) in zip(values, explainer.rows(table), strict=True):
            row[places[columns]] = effects
        cells = cells_of(table)
        data = np.full(shape[:2], np.nan, cells.dtype)
        data[:, places] = cells
        bases = np.tile(explainer.base_values, (len(table), 1))
        if len(outputs) == 1:
            values, bases = values[:, :, 0], bases[:, 0]
        names = list(self._input_names or self._schema.by_name())
        return Explanation(values, bases, data, names, outputs)

    def jacobian(self, X: Any) -> Floats:
        """The exact derivatives of the predictions, in the columns' own units.

        They are those of `predict` for numbers, and for classes those of `predict_proba` or else of
        `decision_function`. A date's unit is the second. Labels and missing values get 0.

        Parameters
        ----------
        X : array, data frame or Files

        Returns
        -------
        ndarray of shape (rows, outputs, columns)
        """
        from tightknit.inspection.derivatives import jacobian_of

        model, table = self._fitted, self._whole(X)
        n_values = len(table) * model.n_outputs * self.n_features_in_
        check_limit("values in one explanation", n_values, "Give fewer rows.")
        if not len(table):
            raise ValueError("X has no rows.")
        model.exposures(table.numbers)  # so that an error counts rows from the first
        found = jacobian_of(model, table, self._hardware)
        jacobian = np.zeros((*found.shape[:2], self.n_features_in_))
        jacobian[:, :, self._input_places] = found
        return jacobian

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
        sample_weight: ArrayLike | str | None = None,
        against: Any = None,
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
        sample_weight, against : optional
            As in `evaluate`. They need X.
        """
        require("report")
        from tightknit.report.page import Context, write_report

        model, evaluation, comparison = self._thresholded, self._held_out, None
        if X is None and not (sample_weight is None and against is None):
            raise ValueError("A report's sample_weight and against need X and y.")
        is_unseen = bool(evaluation and evaluation.is_unseen)
        title = None if is_unseen else "the training rows, which flatter it"
        if evaluation:
            evaluation = replace(
                evaluation, model=replace(evaluation.model, threshold=model.threshold)
            )
        with noting_warnings(is_apart=True) as noted:
            for rows, truth in [] if X is None else self._with_truth(X, y, sample_weight, True):
                known = rows.take(truth >= 0) if truth.ndim == 1 else rows
                if len(known := replace(known, scoring_weights=known.weights)):
                    (overlap := Overlap(model.seen)).add(known.table)
                    overlap.warn()
                    if (exposure := model.recipe.style.exposure) is not None:
                        known = as_rates(known, exposure)
                    evaluation = Evaluation.on_rows(model, known, self._hardware)
                    is_unseen = not overlap.is_large
                    title = name + ", which it was trained on, and which flatter it" * (
                        not is_unseen
                    )
            if against is not None:
                comparison = self.evaluate(X, y, sample_weight, against=against)
        if evaluation is None:
            raise ValueError(
                "A report needs X and y with classes that the model has, or fit(..., assess=True)."
            )
        said = [without_cells(warning, self._schema.by_name()) for warning in noted]
        context = Context(title, is_unseen, comparison, said, self._hardware)
        write_report(path, model, evaluation, context)

    def describe(self) -> dict[str, Any]:
        """What `tightknit inspect --json` prints.

        Returns
        -------
        dict
            An `overview`, the `columns` and the `settings`, each from a name to text. Then the
            `scores` and `baseline_scores`, and of the last fit: `trained_at`, `n_rows` and its
            `warnings`. What is not known is None.
        """
        from tightknit.report import description

        model, record = self._thresholded, self._fitted.record
        parts = description.overview, description.columns, description.settings
        facts: dict[str, Any] = {part.__name__: part(model) for part in parts}
        facts |= {"scores": self.scores_, "baseline_scores": self.baseline_scores_}
        facts |= {"trained_at": record and record.time, "n_rows": record and record.n_rows}
        return facts | {"warnings": list(record.warnings if record else ())}

    @property
    def _repr_html_(self) -> Callable[[], str]:
        """A notebook's view: scikit-learn's until it is fitted."""
        if not self.__sklearn_is_fitted__():
            join_scikit_learn()
            return super()._repr_html_  # type: ignore[misc]
        from tightknit.report.notebook import notebook_view

        return lambda: notebook_view(self._name, self.describe())

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        html = {"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self)} | html

    def _whole(self, X: Any) -> Table:
        return Table.concatenated(list(self._inputs.tables(self._fitted, X)))

    def _rival_predictions(self, rival: Any, X: Any) -> Predictions:
        if isinstance(rival, AssessedEstimator):
            theirs = rival._fitted
            X = Table.concatenated(
                list(rival._inputs.tables(theirs, X, watch := DriftWatch(theirs)))
            )
            watch.warn(" That is for the other model.")
            (overlap := Overlap(theirs.seen)).add(X)
            if overlap.is_large:
                warn("The other model was trained on these rows, or most, and they flatter it.")
        return predictions_of(rival, X, self._decoder)
