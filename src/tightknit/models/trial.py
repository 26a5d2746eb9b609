"""A model on rows that it never trained on, beside simpler models."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.choice import Hardware
from tightknit.core.arrays import Floats
from tightknit.core.data import is_sparse
from tightknit.models.held_out import Fold, HeldOut
from tightknit.models.metrics import main_error, metrics
from tightknit.models.model import Model
from tightknit.models.preparation import Conditions
from tightknit.models.rows import Rows
from tightknit.models.tasks import Classification
from tightknit.models.training import train

_MOST_ROWS_TO_FIT = 20_000
_MOST_COLUMNS_TO_SHUFFLE = 2000
_CELLS_TO_SHUFFLE = 400_000


@dataclass(frozen=True)
class Trial:
    model: Model
    held_out: HeldOut

    @classmethod
    def on_rows(cls, model: Model, rows: Rows, hardware: Hardware) -> "Trial":
        recipe = model.recipe
        data = rows.encoded(model.encoder, model.task, recipe.make_loss(model.task), recipe.dtype)
        fold = Fold(
            np.arange(len(data)), np.zeros(0, bool), lambda x: model.mean_scores(x, hardware)
        )
        scores = model.read_out(fold.predict(data.features), data.features)
        return cls(model, HeldOut(scores, data, [fold]))

    @cached_property
    def truth(self) -> NDArray[Any]:
        return self.model.task.truth(self.held_out.data.targets, self.model.recipe.make_loss())

    def results(self) -> dict[str, dict[str, float]]:
        """The model's metrics, and those of the best constant on the training rows."""
        model, scores = self.model, self.held_out.scores
        return {
            "network": metrics(model, scores, self.truth),
            "constant": metrics(
                model, np.broadcast_to(model.constant_scores, scores.shape), self.truth
            ),
        }

    def linear_results(
        self, rows: Rows, validation: Rows | None, conditions: Conditions
    ) -> dict[str, float]:
        """The metrics of a network with no hidden layer, trained on the same folds."""
        model, folds, generator = self.model, self.held_out.folds, np.random.default_rng(0)
        settings = {
            name: getattr(model.recipe, name) for name in ("loss", "output", "quantiles", "delta")
        }
        settings = {name: value for name, value in settings.items() if value is not None}
        settings |= {"preset": "plain", "hidden": (), "solver": "lbfgs", "C": 1.0, "epochs": 60}
        settings |= {"validation_fraction": 0.0, "precision": model.recipe.dtype.name}
        conditions = replace(conditions, verbose=False, time_limit=conditions.time_limit / 20)
        classes = model.task if isinstance(model.task, Classification) else None
        fits, scores, rows = list[Model](), [], replace(rows, groups=None)
        for fold in folds:
            chosen = generator.permutation(np.flatnonzero(fold.trained))[:_MOST_ROWS_TO_FIT]
            with warnings.catch_warnings(action="ignore"):
                fits.append(train(rows.take(chosen), classes, settings, conditions)[0])
            own = fits[-1].scores((validation or rows).take(fold.rows).table, conditions.hardware)
            scores.append(fits[0].task.rescaled(own, fits[-1].task, model.recipe.output))
        return metrics(fits[0], np.vstack(scores), self.truth)

    def importances(self) -> tuple[str, Floats] | None:
        """A metric, and its rise when each column is shuffled. None if the columns are too many."""
        model, features = self.model, self.held_out.data.features
        n_columns, generator = len(model.encoder.schema.kinds), np.random.default_rng(0)
        if is_sparse(features) or n_columns > _MOST_COLUMNS_TO_SHUFFLE:
            return None
        n_rows = min(len(features), 5000, _CELLS_TO_SHUFFLE // n_columns)
        rows = np.sort(generator.permutation(len(features))[:n_rows])
        rows = np.repeat(rows, max(1, min(2000, _CELLS_TO_SHUFFLE // n_columns) // n_rows))
        folds, sample, sources = self.held_out.folds, features[rows], model.encoder.sources()
        edges = np.searchsorted(rows, np.cumsum([len(fold.rows) for fold in folds])[:-1])

        def error(inputs: NDArray[Any]) -> tuple[str, float]:
            pieces = zip(folds, np.split(inputs, edges), strict=True)
            scores = np.vstack([fold.predict(x) for fold, x in pieces if len(x)], dtype=np.float64)
            return main_error(metrics(model, model.read_out(scores, inputs), self.truth[rows]))

        (name, base), rises = error(sample), []
        for column in range(n_columns):
            own = sources == column
            original = sample[:, own]
            sample[:, own] = generator.permutation(original)
            rises.append(error(sample)[1] - base)
            sample[:, own] = original
        return name, np.array(rises)
