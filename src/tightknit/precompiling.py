"""Compiling kernels ahead of their use, as for a container image."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from tightknit.inspection.background import typical_rows
from tightknit.kernels.cache import writable_folder
from tightknit.loading import load_predictor
from tightknit.prediction.fitted import FittedModel
from tightknit.prediction.predictor import Predictor
from tightknit.runtime.diagnostics import without_warnings
from tightknit.tables.table import Table

_N_ROWS = 600


def precompile(*models: str | os.PathLike[str]) -> Path:
    """Compile kernels into the cache now, so that no later process waits for them.

    Parameters
    ----------
    *models : path
        Model files, whose predictions and explanations are compiled. With none, it compiles what
        `Classifier` and `Regressor` need to fit and predict a table under `default` and `fast`.

    Returns
    -------
    pathlib.Path
        The folder that holds the kernels.

    Examples
    --------
    >>> import tempfile
    >>> from sklearn.datasets import load_wine
    >>> from tightknit import Classifier, precompile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     Classifier(preset="fast").fit(*load_wine(return_X_y=True)).save(f"{folder}/model")
    ...     precompile(f"{folder}/model").is_dir()
    True
    """
    folder = writable_folder()
    with without_warnings():
        for path in models:
            if not isinstance(predictor := load_predictor(path), FittedModel):
                raise ValueError(
                    f"{path} holds a function's approximation, which needs no kernels."
                )
            compile_predictions(predictor)
        if not models:
            _fit_every_kind_of_table()
    return folder


def compile_predictions(predictor: FittedModel) -> None:
    """Run a model in every way that has its own kernels."""
    model, hardware = predictor._fitted, predictor._hardware
    if not isinstance(predictor, Predictor):  # Its task makes the members' inputs.
        for member, predict in zip(
            model.members, model.predictors("scores", hardware), strict=True
        ):
            for n_rows in (1, _N_ROWS):
                predict(np.zeros((n_rows, member.architecture.n_features), model.recipe.dtype))
        return
    typical = typical_rows(model)
    for n_rows in (1, _N_ROWS):  # A few rows have a program of their own.
        rows = typical.take(np.arange(n_rows) % len(typical))
        for dtype in (np.float32, np.float64):
            table = Table(rows.schema, rows.numbers.astype(dtype), rows.categories)
            model.scores(table, hardware, softmax=model.task.head.output == "softmax")
        model.scores_of(model.encoded(rows, hardware), hardware)


def _fit_every_kind_of_table() -> None:
    from tightknit.tasks.classification.estimator import Classifier
    from tightknit.tasks.regression.estimator import Regressor

    generator = np.random.default_rng(0)
    x = generator.normal(size=_N_ROWS)
    days = np.datetime64("2020-01-01") + generator.integers(2000, size=_N_ROWS)
    mixed: dict[str, Any] = {"x": x, "gaps": np.where(x > 1, np.nan, x[::-1]), "day": days}
    mixed["shop"] = generator.choice(list("abcdefghijklmnopqrst"), _N_ROWS)
    # So many categories bring dropout, and inputs that are mostly zeros.
    labels = {f"c{i}": generator.choice(list("abcdef"), _N_ROWS) for i in range(16)}
    targets: list[tuple[Any, Any]] = [
        (Classifier, x > 0),
        (Classifier, np.digitize(x, [-1, 0, 1])),
        (Regressor, x),
        (Regressor, np.exp(3 * x)),  # It gets a soft floor.
        (Regressor, np.c_[x, -x]),
    ]
    for X in (mixed, labels):
        for kind, y in targets:
            for batch_size in (16, 64):  # Only the larger may use bfloat16, or skip zeros.
                model = kind(epochs=1, n_members=1, batch_size=batch_size, random_state=0)
                compile_predictions(model.fit(X, y))
