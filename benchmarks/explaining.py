"""The time and error of `explain` on adult, beside CatBoost's SHAP values and shap's explainer.

    python benchmarks/explaining.py FOLDER [--rows N]

All have one thread. CatBoost explains its own default model, exactly. shap's permutation explainer
runs on our model, against the same 100 rows, with its default number of evaluations and with the
least that it allows. It is given labels as numbers, and the model as categories, which is the
quickest way between them. It is so slow that it gets only 20 rows, so times are for each row.
The error is the root mean square distance from the exact log-odds values, on the first ten rows.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import peers
import shap
from catboost import Pool
from harness import describe_machine, print_table
from scipy.special import logit
from suite import Split, read_split
from threadpoolctl import threadpool_limits

from tightknit import Classifier
from tightknit.inspection import shapley

N_EXACT, N_FOR_SHAP = 10, 20

Explain = Callable[[pd.DataFrame], np.ndarray]


def with_shap(
    model: Classifier, X: pd.DataFrame, background: pd.DataFrame, n_calls: int
) -> Explain:
    labels = {
        name: pd.CategoricalDtype(X[name].dropna().unique())
        for name in X.select_dtypes(exclude="number")
    }

    def coded(table: pd.DataFrame) -> np.ndarray:
        codes = {name: table[name].astype(kind).cat.codes for name, kind in labels.items()}
        return table.assign(**codes).to_numpy(float)

    def log_odds(matrix: np.ndarray) -> np.ndarray:
        columns = dict(zip(X, matrix.T, strict=True))
        for name, kind in labels.items():
            columns[name] = pd.Categorical.from_codes(columns[name].astype(int), dtype=kind)
        return logit(model.predict_proba(pd.DataFrame(columns))[:, 1])

    explainer = shap.PermutationExplainer(log_odds, coded(background), seed=0)
    return lambda rows: explainer(coded(rows), max_evals=n_calls, silent=True).values


def with_catboost(split: Split) -> Explain:
    typed, trees = peers.catboost(split, 0).fit(split.X, split.y)
    pool = partial(Pool, cat_features=trees.get_cat_feature_indices())
    values = partial(trees.get_feature_importance, type="ShapValues", thread_count=1)
    return lambda rows: values(pool(typed.transform(rows)))


def timed(explain: Explain, rows: pd.DataFrame) -> tuple[np.ndarray, float]:
    explain(rows[:1])
    began = time.process_time()
    return explain(rows), time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=1000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    split = read_split(arguments.folder, "adult")
    model = Classifier(n_jobs=1, random_state=0).fit(split.X, split.y)
    rows, given = split.X_test[: arguments.rows], split.X.sample(100, random_state=0)

    def ours(background: pd.DataFrame | None) -> Explain:
        return lambda rows: model.explain(rows, background).values

    with patch.multiple(shapley, _EXACT_IF_GIVEN=np.inf, _EXACT_IF_TYPICAL=np.inf):
        typical_exact, given_exact = (ours(each)(rows[:N_EXACT]) for each in (None, given))
    cases = {"explain": (ours(None), rows, typical_exact)}
    cases["explain, against 100 rows"] = ours(given), rows, given_exact
    for n_calls in (500, 2 * rows.shape[1] + 1):
        explain = with_shap(model, split.X, given, n_calls)
        cases[f"shap, max_evals={n_calls}"] = explain, rows[:N_FOR_SHAP], given_exact
    theirs = 1000 * timed(with_catboost(split), rows)[1] / len(rows)
    lines = [["CatBoost", len(rows), "", f"{theirs:.1f}", "1.0"]]
    for name, (explain, some, exact) in cases.items():
        values, seconds = timed(explain, some)
        error = np.sqrt(np.mean(np.square(values[:N_EXACT] - exact)))
        ms = 1000 * seconds / len(some)
        lines.append([name, len(some), f"{error:.4f}", f"{ms:.1f}", f"{ms / theirs:.1f}"])
    print(describe_machine(1))
    print_table(["explainer", "rows", "error", "ms a row", "over CatBoost's"], lines)


if __name__ == "__main__":
    main()
