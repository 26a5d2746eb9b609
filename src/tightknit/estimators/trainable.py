"""What every estimator needs for a fit, whatever its task: a seed, a checkpoint and a record."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from tightknit.encoding.text.pretrained import encoding_with
from tightknit.model.model import FitRecord, Model
from tightknit.prediction.fitted import FittedModel
from tightknit.report.notebook import notebook_view
from tightknit.runtime.diagnostics import DataWarning, noting_warnings, without_cells
from tightknit.runtime.ranks import ALONE, Ranks
from tightknit.runtime.threads import thread_limit
from tightknit.storage.checkpoint import CheckpointFile
from tightknit.training.job import NO_CHECKPOINT, Checkpoint
from tightknit.training.shared.training_set import RunOptions


class Trainable(FittedModel, BaseEstimator):
    """The base class of all estimators, which makes a fitted model one of scikit-learn's."""

    # The settings that this class reads.
    checkpoint: Any
    time_limit: float | None
    verbose: int

    @property
    def _repr_html_(self) -> Callable[[], str]:
        """The HTML display in notebooks: scikit-learn's before fitting, then a model summary."""
        if not self.__sklearn_is_fitted__():
            return super()._repr_html_
        return lambda: notebook_view(self._name, self.describe(), self._task_type.metrics)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        html = {"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self)} | html

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _keep(
        self, model: Model, n_rows: int, noted: list[DataWarning], ranks: Ranks = ALONE
    ) -> None:
        """Store `model` as the fitted model, with the time, row count and warnings of its fit."""
        names = [*model.origin.columns, *model.encoder.schema.by_name(), *model.task.names]
        said = tuple(dict.fromkeys(without_cells(warning, names) for warning in noted))
        record = FitRecord(datetime.now(UTC).isoformat(timespec="seconds"), n_rows, said)
        self._model = replace(model, record=ranks.agreed(record))

    def _options(self, ranks: Ranks = ALONE) -> RunOptions:
        seed = int(check_random_state(self.random_state).randint(2**31))
        limit, verbose = float(self.time_limit or math.inf), bool(self.verbose) and ranks.rank == 0
        return RunOptions(seed, ranks.threads(self.n_jobs), limit, verbose, self.device)

    def _begin_run(
        self, stack: ExitStack, options: RunOptions, ranks: Ranks = ALONE
    ) -> tuple[Checkpoint, RunOptions, list[DataWarning]]:
        """Limit the threads, record warnings and open any checkpoint, until `stack` closes.

        Return the checkpoint, the options of its run, and the list that the warnings go to.
        """
        noted = stack.enter_context(noting_warnings())
        stack.enter_context(thread_limit(options.n_threads))
        stack.enter_context(encoding_with(options.n_threads, options.verbose))
        checkpoint: Checkpoint = NO_CHECKPOINT
        if self.checkpoint:
            checkpoint = stack.enter_context(CheckpointFile.opened(Path(self.checkpoint), ranks))
        stored_seed = checkpoint.seed if self.random_state is None else None
        seed = options.seed if stored_seed is None else stored_seed
        return checkpoint, replace(options, seed=ranks.agreed(seed)), noted
