"""Boosted trees as a careful user runs them: the mean of five folds, each stopped early."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, StratifiedKFold
from suite import Split, error_of, read_split

_MOST_TREES, _RATE, _PATIENCE = 2000, 0.05, 50


def _catboost(is_regression: bool, trained: tuple, held_out: tuple) -> Any:
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostRegressor if is_regression else CatBoostClassifier
    model = kind(_MOST_TREES, _RATE, thread_count=1, random_seed=0, allow_writing_files=False)
    options = {"early_stopping_rounds": _PATIENCE, "verbose": False}
    categories = list(trained[0].select_dtypes("category"))
    return model.fit(*trained, cat_features=categories, eval_set=held_out, **options)


def fit_lightgbm(
    is_regression: bool, trained: tuple, held_out: tuple, weights: tuple = (), **settings: Any
) -> Any:
    """One fold's model. `weights` has those of the training rows and of the held-out ones."""
    from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping

    kind = LGBMRegressor if is_regression else LGBMClassifier
    model = kind(n_estimators=_MOST_TREES, learning_rate=_RATE, colsample_bytree=0.8)
    watch = {"eval_X": held_out[0], "eval_y": held_out[1]}
    if weights:
        watch |= {"sample_weight": weights[0], "eval_sample_weight": [weights[1]]}
    model.set_params(n_jobs=1, verbose=-1, **settings)
    return model.fit(*trained, **watch, callbacks=[early_stopping(_PATIENCE, verbose=False)])


class BaggedTrees:
    """Five models of one library, fitted on a split's training rows."""

    def __init__(self, library: str, split: Split) -> None:
        fit = {"catboost": _catboost, "lightgbm": partial(fit_lightgbm, random_state=0)}[library]
        labels = split.X.select_dtypes(exclude="number").fillna("missing").astype(str)
        self._types = {
            name: pd.CategoricalDtype(sorted({*labels[name], "missing"})) for name in labels
        }
        X, y = self._typed(split.X), split.y
        if not split.is_regression:
            self.classes_, y = np.unique(y, return_inverse=True)
        folds = (KFold if split.is_regression else StratifiedKFold)(5, shuffle=True, random_state=0)
        self._models = [
            fit(split.is_regression, (X.iloc[trained], y[trained]), (X.iloc[held], y[held]))
            for trained, held in folds.split(X, y)
        ]

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return np.mean([model.predict(self._typed(X)) for model in self._models], axis=0)

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return np.mean([model.predict_proba(self._typed(X)) for model in self._models], axis=0)

    def _typed(self, X: pd.DataFrame) -> pd.DataFrame:
        """Text becomes categories, with one more for gaps and for labels that are new."""
        X = X.copy()
        for name, kind in self._types.items():
            labels = X[name].astype(str)
            X[name] = labels.where(labels.isin(kind.categories), "missing").astype(kind)
        return X


def measured(folder: Path, table: str, library: str) -> dict[str, Any]:
    """A row of `peers.csv`."""
    split, began = read_split(folder, table), time.process_time()
    error = error_of(BaggedTrees(library, split), split)
    seconds = round(time.process_time() - began, 1)
    return {"dataset": table, "model": library, "error": error, "cpu_seconds": seconds}
