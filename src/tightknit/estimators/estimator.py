"""The estimators' common base: a predictor that can be fitted, in scikit-learn's conventions."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import TransformerMixin

from tightknit.backends.choice import check_bfloat16, check_device, ranks_of
from tightknit.encoding.text.pretrained import encoding_with
from tightknit.estimators.trainable import Trainable
from tightknit.inputs.reader import column_of, names_targets
from tightknit.inputs.training_rows import FitArguments, TrainingReader
from tightknit.model.model import Model
from tightknit.model.settings import Settings, check_hidden, model_setting_names
from tightknit.prediction.assessing import AssessingPredictor, warn_of_unknown_classes
from tightknit.runtime.checks import refuse_setting
from tightknit.runtime.diagnostics import DataWarning, noting_warnings
from tightknit.runtime.ranks import ALONE, Ranks
from tightknit.runtime.settings import checked_settings, settings_of
from tightknit.storage import format as storage
from tightknit.tables.rows import Rows, check_same_length, row_weights
from tightknit.tables.targets import no_targets, warn_of_another_order
from tightknit.training.conflicts import Conflict
from tightknit.training.fit import Fit
from tightknit.training.job import Job
from tightknit.training.plan.distilling import distillation_plan
from tightknit.training.plan.linear_baseline import linear_scores
from tightknit.training.plan.partial_fit import FirstBatch, LaterBatch
from tightknit.training.plan.planner import Planner
from tightknit.training.plan.warm_start import WarmStart
from tightknit.training.shared.training_set import RunOptions
from tightknit.training.task_hooks import TaskHooks

_KEPT_BY_STUDENTS = {"loss", "output", "monotone", "time_column", "text_model"}


class Estimator(TransformerMixin, AssessingPredictor, Trainable):
    """The base class of estimators that predict for each row. Each also inherits its predictor."""

    _hooks_type: ClassVar[Callable[..., TaskHooks[Any]]]  # is called with the checked settings

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: ArrayLike | str | None = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: ArrayLike | str | None = None,
        groups: ArrayLike | str | None = None,
        comm: Any = None,
        assess: bool = False,
        callback: Callable[[dict[str, Any]], Any] | None = None,
    ) -> Self:
        """Train a new model or, with `warm_start`, go on from the fitted one.

        If training fails, the estimator keeps any model that it had. After Ctrl-C, it has the best
        weights so far, if there are any.

        Parameters
        ----------
        X : array, sparse matrix, data frame, list of dicts or Files
            A table as it is: text, dates and missing values need no preparation.
        y : array-like of shape (rows,) or (rows, targets)
            With `Files`, the name of the column to predict, or a list of names.
        sample_weight : array-like of shape (rows,) or str, optional
            Zero means that the row is absent. It may name a column, which is then no feature.
        X_val, y_val : optional
            A validation set, in place of held-out training rows.
        sample_weight_val : array-like or str, optional
            X_val's weights. Unset, they are the column that `sample_weight` names, if X_val has it.
        groups : array-like of shape (rows,) or str, optional
            Rows with the same label are held out together. It may name a column too.
        comm : mpi4py communicator, optional
            Each rank gives its own rows, and all get one model.
        assess : bool, default=False
            Also train a linear model on the same folds, for `baseline_scores_`, and keep the
            held-out rows in memory, for `report`.
        callback : callable, optional
            Called after each epoch of each member, with its entry of `history_`. Raising
            StopIteration ends the training of them all, and the model has the best weights so far.

        Returns
        -------
        self
        """
        given = FitArguments(X, y, sample_weight, X_val, y_val, sample_weight_val, groups)
        with (ranks := ranks_of(comm)).together(), ExitStack() as stack:
            settings, options = self._checked_settings(), self._options(ranks)
            if not (callback is None or callable(callback)):
                refuse_setting("callback", "be a function", callback)
            alike = {"whether device is the CPU": self.device == "cpu", "assess": assess}
            alike |= {"checkpoint": bool(self.checkpoint), "callback": bool(callback)}
            shared = [k for k, row in settings_of(type(settings)).items() if row.scope != "machine"]
            shared.remove("random_state")  # The first rank's seed is used.
            ranks.require_same({k: getattr(settings, k) for k in shared} | alike)
            checkpoint, options, noted = self._begin_run(stack, options, ranks)
            settings = replace(settings, **checkpoint.implied_settings)

            earlier = vars(self).get("_model") if settings.warm_start else None
            planner = WarmStart(earlier) if earlier else checkpoint.planner or Planner()
            job, n_rows = self._job(planner, given, settings, options, ranks)
            fit = Fit(planner.plan(replace(job, checkpoint=checkpoint, callback=callback)))
            try:
                fit.run()
            except KeyboardInterrupt:
                if model := fit.best_so_far():
                    self._keep(model, n_rows, noted)
                raise
            self._keep(fit.model, n_rows, noted, ranks)
            if fit.row_scores is not None and job.rows.order:
                exposures = fit.model.exposures(job.rows.table)
                predictions = fit.model.task.predict(fit.row_scores, exposures)
                self._held_out_predictions = job.rows.order.restored(predictions)
            if assess:
                self._assess(fit, ranks)
        return self

    def distill(self, X: Any, hidden: int | Sequence[int] | None = None) -> Self:
        """Return a new estimator whose one small network imitates this model.

        Its `distillation_` compares its size and its predictions with this model's.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
            Rows like those that it will meet, such as the training rows. They need no targets.
        hidden : int or sequence of int, optional
            Its hidden layers' widths. Unset, they give it about a twenty-fifth of the parameters,
            but are at least (32, 16) and at most (256, 128).
        """
        teacher, table, settings = self._fitted, self._table(X), self._checked_settings()
        widths = None if hidden is None else check_hidden("hidden", hidden)
        rows, hooks = Rows.of(table, no_targets(len(table))), type(self)._hooks_type(settings)
        job = Job(
            rows, teacher.task, hooks, settings, teacher.roles, teacher.origin, self._options()
        )
        model = Fit(distillation_plan(teacher, job, widths)).run()
        facts = dict(model.distillation or {})
        for prefix, each in ("", replace(model, distillation=None)), ("original_", teacher):
            facts[f"{prefix}parameters"] = sum(len(member.theta) for member in each.members)
            facts[f"{prefix}bytes"] = len(storage.to_bytes({"model": each}))
        # Drop the teacher's architecture and optimiser settings, which the student does not use.
        dropped = set(model_setting_names(Settings)) - _KEPT_BY_STUDENTS
        kept = {name: value for name, value in self.get_params().items() if name not in dropped}
        kept |= {"preset": model.recipe.preset, "hidden": model.recipe.hidden, "n_members": 1}
        student = type(self)(**kept).set_params(checkpoint=None)
        student._model = replace(model, distillation=facts)
        return student

    def transform(self, X: Any) -> NDArray[np.floating]:
        """Return the learned features: every member's last hidden layer, side by side.

        If the model was fitted with `n_components`, they are that many principal components.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files

        Returns
        -------
        ndarray of shape (rows, features)
        """
        features = self._fitted.features(table := self._table(X), self._hardware)
        return features.astype(np.result_type(features, table.numbers.dtype), copy=False)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """Return names for the columns of `transform`.

        Parameters
        ----------
        input_features : array-like of str, optional
            Pipelines pass it. The names do not depend on it.
        """
        n_features = self._fitted.n_learned_features
        return np.array([f"{self._name.lower()}{i}" for i in range(n_features)], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _partial_fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        conflicts: Iterable[Conflict] = (),
        **for_hooks: Any,
    ) -> Self:
        """Run `partial_fit`. `conflicts` are the task's own conflicts with `partial_fit`."""
        earlier: Model | None = vars(self).get("_model")
        planner = LaterBatch(earlier, conflicts) if earlier else FirstBatch(conflicts)
        settings, options = self._checked_settings(), self._options()
        given = FitArguments(X, y, sample_weight)
        with noting_warnings() as noted, encoding_with(options.n_threads, options.verbose):
            job, n_rows = self._job(planner, given, settings, options, **for_hooks)
            model = Fit(planner.plan(job)).run()
        n_rows += earlier.record.n_rows if earlier and earlier.record else 0
        self._keep(model, n_rows, noted)
        return self

    def _job(
        self,
        planner: Planner,
        given: FitArguments,
        settings: Settings,
        options: RunOptions,
        ranks: Ranks = ALONE,
        **for_hooks: Any,
    ) -> tuple[Job, int]:
        """Read the arguments, and return the job and the number of rows that were given."""
        reader = self._reader._replace(read_y=self._task_type.read_training_targets)
        reader = reader if planner.earlier else reader._replace(target_names=())
        data = planner.read(TrainingReader(reader, ranks), given)
        make_rows = partial(self._task_type.make_rows, settings=settings)
        validation = data.validation and make_rows(data.validation)
        data = data._replace(rows=data.rows.changed(make_rows), validation=validation)
        hooks = type(self)._hooks_type(settings, **for_hooks)
        return planner.job(data, hooks, settings, options), data.rows.n_in_all()

    def _keep(
        self, model: Model, n_rows: int, noted: list[DataWarning], ranks: Ranks = ALONE
    ) -> None:
        super()._keep(model, n_rows, noted, ranks)
        self._held_out = self._held_out_predictions = None

    def _assess(self, fit: Fit, ranks: Ranks) -> None:
        self._held_out = fit.judged
        if scores := self._model.held_out_scores:
            judged = fit.judged.with_settings(self)
            linear = linear_scores(judged, fit.job) if ranks.rank == 0 else {}
            scores = {"network": scores["network"], "linear": ranks.agreed(linear)} | scores
            self._model = replace(self._model, held_out_scores=scores)

    def _predicted_and_true(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
        """Return the predictions, the true targets and the sample weights, for `score`.

        The predictions come from `predict`, which a subclass may override.
        """
        if names_targets(self._fitted, X, y):
            chunks = self._with_truth(X, y, sample_weight)
            pieces = [(self.predict(rows.table), truth, rows.weights) for rows, truth, _ in chunks]
            *parts, weights = zip(*pieces, strict=True)
            predicted, truth = map(np.concatenate, parts)
            return predicted, truth, None if weights[0] is None else np.concatenate(weights)
        predicted, (targets, kept) = np.asarray(self.predict(X)), self._reader.targets(y)
        check_same_length(len(predicted), targets)
        given = row_weights(column_of(X, sample_weight), len(predicted))
        warn_of_another_order(X, y)
        targets, unknown = targets._replace(values=targets.values[kept]), Counter[str]()
        truth, _ = self._answers(targets, unknown)
        warn_of_unknown_classes(unknown)
        return predicted[kept], truth, None if given is None else given[kept]

    def _checked_settings(self) -> Settings:
        """Return the estimator's parameters as a new `Settings`, validated and as plain values."""
        checked = checked_settings(self) | self._named_metric()
        check_device(self.device)
        if self.precision == "bfloat16":
            check_bfloat16(self.device)
        return self._settings_type(**checked)
