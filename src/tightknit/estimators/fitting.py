"""How Classifier and Regressor are fitted: from their settings and arguments to `training`."""

import math
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from numpy.typing import ArrayLike

from tightknit.backends.choice import check_bfloat16, check_device, ranks_of
from tightknit.core.losses import LOSSES
from tightknit.encoding.pretrained import encoding_with
from tightknit.estimators.fitted import FittedEstimator
from tightknit.estimators.inputs import TrainingReader
from tightknit.files.options import Files
from tightknit.model.model import Model
from tightknit.model.settings import RECIPE_SETTINGS
from tightknit.model.tasks import Classification
from tightknit.runtime.ranks import ALONE, Ranks
from tightknit.runtime.settings import checked_settings
from tightknit.tables.entities import warn_of_repeated_visits
from tightknit.tables.leaks import warn_of_leaks
from tightknit.tables.origin import Origin
from tightknit.tables.repeats import with_copies_merged
from tightknit.tables.rows import Rows
from tightknit.tables.targets import Targets, read_labels, read_reals, warn_of_sentinels
from tightknit.tables.times import find_time_column, warn_of_order_in_time
from tightknit.training.checkpoint import Checkpoint
from tightknit.training.class_weights import weighted_by_class
from tightknit.training.evaluation import Evaluation
from tightknit.training.fit import Interrupted, linear_scores, train
from tightknit.training.partial_fit import train_further
from tightknit.training.preparing import Job
from tightknit.training.training_set import RunOptions
from tightknit.training.warm_start import with_new_classes


class Estimator(FittedEstimator):
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | str | None = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        groups: ArrayLike | str | None = None,
        comm: Any = None,
        assess: bool = False,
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
        groups : array-like of shape (rows,) or str, optional
            Rows with the same label are held out together. It may name a column too.
        comm : mpi4py communicator, optional
            Each rank gives its own rows, and all get one model.
        assess : bool, default=False
            Also train a linear model on the same folds, for `baseline_scores_`, and keep the
            held-out rows in memory, for `report`.

        Returns
        -------
        self
        """
        with (ranks := ranks_of(comm)).together(), ExitStack() as stack:
            settings, options = self._settings(), self._options(ranks)
            stack.enter_context(encoding_with(options.n_threads, options.verbose))
            class_weight = getattr(self, "class_weight", None)
            inputs = self._inputs._replace(read_y=self._read_training_y)
            alike = {"time_limit": self.time_limit, "checkpoint": self.checkpoint is not None}
            alike |= {"whether device is the CPU": self.device == "cpu", "assess": assess}
            ranks.require_same(
                settings | alike | {"class_weight": class_weight} | vars(inputs.rules)
            )
            checkpoint = None
            if self.checkpoint:
                checkpoint = stack.enter_context(Checkpoint.opened(Path(self.checkpoint), ranks))
            is_literal = bool(checkpoint and checkpoint.is_literal)
            reader, given = (
                TrainingReader(inputs, ranks, is_literal),
                (X, y, sample_weight, X_val, y_val, groups),
            )
            earlier = self.__dict__.get("_model") if self.warm_start else None
            rows, validation, origin = (
                reader.read_again(earlier, *given) if earlier else reader.read(*given)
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
            folds_at_random = validation is None and rows.groups is None
            time = self._time(rows, origin, earlier)
            folds_at_random &= time is None
            if not is_literal:
                rows = with_copies_merged(rows, folds_at_random)
            if folds_at_random and settings.get("validation_fraction") != 0:
                warn_of_repeated_visits(rows, classes is not None)
                warn_of_order_in_time(rows)
            warn_of_leaks(rows, classes is not None)
            warn_of_sentinels(rows.y)
            rows = weighted_by_class(rows, class_weight, classes)
            validation = validation and weighted_by_class(validation, class_weight, classes)
            job = Job(rows, classes, settings, options, validation, checkpoint, earlier, time)
            try:
                model, held_out = train(job)
            except Interrupted as interruption:
                self._model, self._held_out = replace(interruption.model, origin=origin), None
                raise KeyboardInterrupt from None
            self._model, self._held_out = replace(model, origin=origin), None
            if assess:
                self._assess(held_out, job)
        return self

    def _assess(self, held_out: Evaluation, job: Job) -> None:
        ranks = job.rows.ranks
        if scores := self._model.held_out_scores:
            linear = linear_scores(held_out, job) if ranks.rank == 0 else {}
            scores = {"network": scores["network"], "linear": ranks.agreed(linear)} | scores
            self._model = replace(self._model, held_out_scores=scores)
        self._held_out = held_out

    def _time(self, rows: Rows, origin: Origin, earlier: Model | None) -> int | None:
        given = earlier.recipe.time_column if earlier else self.time_column
        return None if given is None else find_time_column(given, rows, origin)

    def _read_training_y(self, y: Any, name: str) -> Targets:
        targets = read_labels(y, name) if self._has_classes else read_reals(y, name)
        if isinstance(self.loss, str) and self.loss in LOSSES and not self._has_classes:
            LOSSES[self.loss].check_targets(name, targets.values)
        return targets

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
        rows = weighted_by_class(rows, getattr(self, "class_weight", None), classes)
        time = None if model else self._time(rows, origin, None)
        trained = train_further(model, Job(rows, classes, settings, options, time=time))
        self._model = replace(trained, origin=origin)
        self._held_out = None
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
