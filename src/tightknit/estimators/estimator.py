"""How Classifier and Regressor are fitted: from their settings and arguments to `training`."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

from numpy.typing import ArrayLike

from tightknit.backends.choice import check_bfloat16, check_device, ranks_of
from tightknit.core.losses import LOSSES
from tightknit.data_checks.duplicates import with_copies_merged
from tightknit.data_checks.entities import warn_of_repeated_visits
from tightknit.data_checks.leaks import warn_of_leaks
from tightknit.encoding.text.pretrained import encoding_with
from tightknit.evaluation.evaluation import Evaluation
from tightknit.files.options import Files
from tightknit.inputs.training_rows import FitArguments, TrainingReader
from tightknit.model.model import FitRecord, Model
from tightknit.model.settings import RECIPE_SETTINGS, SETTINGS
from tightknit.model.task import Classification
from tightknit.prediction.assessing import AssessedEstimator
from tightknit.runtime.checks import refuse_setting
from tightknit.runtime.diagnostics import (
    DataWarning,
    InputError,
    noting_warnings,
    option,
    without_cells,
)
from tightknit.runtime.ranks import ALONE, Ranks
from tightknit.runtime.settings import checked_settings
from tightknit.storage.checkpoint import Checkpoint
from tightknit.tables.origin import Origin
from tightknit.tables.roles import as_rates, find_directions, find_exposure
from tightknit.tables.rows import Rows
from tightknit.tables.targets import Targets, read_labels, read_reals, warn_of_sentinels
from tightknit.tables.times import find_time_column, warn_of_order_in_time
from tightknit.tasks.classification.class_weights import weighted_by_class
from tightknit.training.fit import Interrupted, linear_scores, train
from tightknit.training.plan.partial_fit import train_further
from tightknit.training.plan.planner import Job
from tightknit.training.plan.warm_start import with_new_classes
from tightknit.training.training_set import RunOptions

_OF_THE_TASK = (
    "loss",
    "output",
    "quantiles",
    "delta",
    "power",
    "exposure",
    "monotone",
    "time_column",
    "text_model",
)


class Estimator(AssessedEstimator):
    def fit(
        self,
        X: Any,
        y: Any,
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
        """Trains a new model. If that fails, the one from before stays.

        Parameters
        ----------
        X : array, sparse matrix, data frame, list of dicts or Files
            A table as it is: text, dates and gaps need no preparation.
        y : array-like of shape (rows,) or (rows, targets)
            With `Files`, the name of the column to predict, or a list of names.
        sample_weight : array-like of shape (rows,) or str, optional
            Zero means that the row is absent. It may name a column, which is then no feature.
        X_val, y_val : optional
            Rows to watch the loss on, in place of held-out training rows.
        sample_weight_val : array-like or str, optional
            Their weights. Unset, they are the column that `sample_weight` names, if X_val has it.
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
        with (ranks := ranks_of(comm)).together(), ExitStack() as stack:
            settings, options = self._settings(), self._options(ranks)
            if sample_weight_val is not None and X_val is None:
                raise ValueError("sample_weight_val needs X_val.")
            if not (callback is None or callable(callback)):
                refuse_setting("callback", "be a function", callback)
            noted = stack.enter_context(noting_warnings())
            stack.enter_context(encoding_with(options.n_threads, options.verbose))
            class_weight = getattr(self, "class_weight", None)
            inputs = self._inputs._replace(read_y=self._read_training_y)
            alike = {"time_limit": self.time_limit, "checkpoint": self.checkpoint is not None}
            alike |= {"whether device is the CPU": self.device == "cpu", "assess": assess}
            alike |= {"threshold": self._given_threshold, "callback": bool(callback)}
            ranks.require_same(
                settings | alike | {"class_weight": class_weight} | vars(inputs.rules)
            )
            checkpoint = None
            if self.checkpoint:
                checkpoint = stack.enter_context(Checkpoint.opened(Path(self.checkpoint), ranks))
            is_literal = bool(checkpoint and checkpoint.is_literal)
            reader = TrainingReader(inputs, ranks, is_literal)
            given = FitArguments(X, y, sample_weight, X_val, y_val, sample_weight_val, groups)
            earlier = self.__dict__.get("_model") if self.warm_start else None
            rows, validation, origin = (
                reader.read_again(earlier, given) if earlier else reader.read(given)
            )
            if checkpoint and checkpoint.seed is not None and self.random_state is None:
                options = replace(options, seed=checkpoint.seed)
            options = replace(options, seed=ranks.agreed(options.seed))

            classes = None
            if self._has_classes:
                classes = (
                    with_new_classes(earlier.task, rows.y)
                    if earlier
                    else Classification.fit(rows.y)
                )
            job = Job(
                rows, classes, settings, options, validation, checkpoint, earlier, callback=callback
            )
            n_rows = len(rows) + sum(ranks.gathered(rows.unsampled.n_rows if rows.unsampled else 0))
            job = self._looked_over(self._with_roles(job, origin), is_literal)
            try:
                model, held_out, out_of_fold = train(job)
            except Interrupted as interruption:
                self._keep(replace(interruption.model, origin=origin), n_rows, noted)
                raise KeyboardInterrupt from None
            self._keep(replace(model, origin=origin), n_rows, noted, ranks)
            if out_of_fold is not None and job.rows.order:
                exposures = model.exposures(job.rows.table.numbers)
                predictions = self._predictions(out_of_fold, exposures)
                self._held_out_predictions = job.rows.order.restored(predictions)
            if assess:
                self._assess(held_out, job)
        return self

    def distill(self, X: Any, hidden: int | Sequence[int] | None = None) -> Self:
        """A new estimator, whose one small network imitates this model.

        Its `distillation_` says what was saved, and what was lost.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Files
            Rows like those that it will meet, such as the training rows. They need no targets.
        hidden : int or sequence of int, optional
            Its hidden layers' widths. Unset, they give it about a twenty-fifth of the parameters.
        """
        from tightknit.training.plan.distilling import distilled

        widths = None if hidden is None else cast(Any, SETTINGS["hidden"].check)("hidden", hidden)
        model = distilled(self._fitted, self._whole(X), widths, self._options())
        # The teacher's other settings are not the student's.
        given = self.get_params()
        kept = {k: v for k, v in given.items() if k not in RECIPE_SETTINGS or k in _OF_THE_TASK}
        kept |= {"hidden": model.recipe.hidden, "n_members": 1, "checkpoint": None}
        student = type(self)(**kept)
        student._model = model
        return student

    @property
    def distillation_(self) -> dict[str, float] | None:
        """For a model from `distill`, how it compares with the original. Otherwise None."""
        return copy(self._fitted.distillation)

    def _with_roles(self, job: Job, origin: Origin) -> Job:
        """With the positions of the columns that its settings name, or else its earlier model's."""
        job = job._replace(threshold=self._given_threshold)
        named = job.earlier.recipe.settings if job.earlier else job.settings
        table, time, exposure = job.rows.table, named.get("time_column"), None
        time = None if time is None else find_time_column(time, job.rows, origin)
        if job.earlier:
            style, directions = job.earlier.recipe.style, job.earlier.recipe.directions
            return job._replace(time=time, exposure=style.exposure, directions=directions)
        if "exposure" in named:
            exposure = find_exposure(named["exposure"], table, origin, time)
        taken = {time: "time_column", exposure: "exposure"}
        directions = find_directions(named.get("monotone", {}), table, origin, taken)
        return job._replace(time=time, exposure=exposure, directions=directions)

    def _looked_over(self, job: Job, is_literal: bool) -> Job:
        """With its rows as they are trained on. It warns of what would flatter the model."""
        rows, has_classes, is_weighted = job.rows, bool(job.classes), job.rows.weights is not None
        folds_at_random = job.validation is None and rows.groups is None and job.time is None
        if not is_literal:
            rows = with_copies_merged(rows, folds_at_random)
        warn_of_sentinels(rows.y)
        rows = self._as_rates(
            replace(rows, scoring_weights=rows.weights if is_weighted else None), job
        )
        if folds_at_random and job.settings.get("validation_fraction") != 0:
            warn_of_repeated_visits(rows, has_classes)
            warn_of_order_in_time(rows)
        warn_of_leaks(rows, has_classes)
        class_weight = getattr(self, "class_weight", None)
        if (validation := job.validation) is not None:
            validation = self._as_rates(
                replace(validation, scoring_weights=validation.weights), job
            )
            validation = weighted_by_class(validation, class_weight, job.classes)
        rows = weighted_by_class(rows, class_weight, job.classes)
        return job._replace(rows=rows, validation=validation)

    def _as_rates(self, rows: Rows, job: Job) -> Rows:
        if job.exposure is None:
            return rows
        check = partial(self._check_targets, "y")
        if not len(rows := rows.changed(partial(as_rates, column=job.exposure, check=check))):
            raise InputError(f"Every row's {option('exposure')} is 0.")
        return rows

    def _keep(
        self, model: Model, n_rows: int, noted: list[DataWarning], ranks: Ranks = ALONE
    ) -> None:
        names = [*model.origin.columns, *model.encoder.schema.by_name(), *model.task.names]
        said = tuple(dict.fromkeys(without_cells(warning, names) for warning in noted))
        record = FitRecord(datetime.now(UTC).isoformat(timespec="seconds"), n_rows, said)
        self._model = replace(model, record=ranks.agreed(record))
        self._held_out = self._held_out_predictions = None

    def _assess(self, held_out: Evaluation, job: Job) -> None:
        ranks = job.rows.ranks
        if scores := self._model.held_out_scores:
            linear = linear_scores(held_out, job) if ranks.rank == 0 else {}
            scores = {"network": scores["network"], "linear": ranks.agreed(linear)} | scores
            self._model = replace(self._model, held_out_scores=scores)
        self._held_out = held_out

    def _read_training_y(self, y: Any, name: str) -> Targets:
        targets = read_labels(y, name) if self._has_classes else read_reals(y, name)
        # With an exposure, the check waits until the rows that have none are gone.
        if getattr(self, "exposure", None) is None:
            self._check_targets(name, targets.values)
        return targets

    def _check_targets(self, name: str, values: Any) -> None:
        if not self._has_classes:
            loss = self.loss or ("tweedie" if getattr(self, "power", None) else None)
            if isinstance(loss, str) and loss in LOSSES:
                LOSSES[loss].check_targets(name, values)

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, listed: ArrayLike | None) -> Self:
        if isinstance(X, Files):
            raise TypeError("partial_fit takes rows in memory. To stream Files, use fit.")
        if self.checkpoint is not None:
            raise ValueError("partial_fit keeps no checkpoint. Unset it, and save between calls.")
        settings, options, model = self._settings(), self._options(), self.__dict__.get("_model")
        inputs = self._inputs._replace(read_y=self._read_training_y)
        if model:
            table, origin = model.reader.read(X, inputs.rules, owner=self._name), model.origin
            rows = inputs.paired(X, table, y, sample_weight)
        else:
            rows, origin = inputs.first_rows(X, y, sample_weight, more_to_come=True)
        classes = None
        if self._has_classes:
            classes = model.task if model else Classification.fit(rows.y, listed)
        job, n_rows = Job(rows, classes, settings, options), len(rows)
        if model:
            job = job._replace(exposure=model.recipe.style.exposure)
            n_rows += model.record.n_rows if model.record else 0
        else:
            job = self._with_roles(job, origin)
        rows = weighted_by_class(
            self._as_rates(rows, job), getattr(self, "class_weight", None), classes
        )
        with noting_warnings() as noted:
            trained = train_further(model, job._replace(rows=rows))
        self._keep(replace(trained, origin=origin), n_rows, noted)
        return self

    def _settings(self) -> dict[str, Any]:
        """Checks them all, and gives those of the recipe that are set."""
        checked = checked_settings(self)
        check_device(self.device)
        if self.precision == "bfloat16":
            check_bfloat16(self.device)
        return {name: checked[name] for name in RECIPE_SETTINGS if name in checked}

    def _options(self, ranks: Ranks = ALONE) -> RunOptions:
        from sklearn.utils import check_random_state

        seed = int(check_random_state(self.random_state).randint(2**31))
        limit, verbose = float(self.time_limit or math.inf), bool(self.verbose) and ranks.rank == 0
        return RunOptions(seed, ranks.threads(self.n_jobs), limit, verbose, self.device)
