"""The time and error of `explain` on adult, beside shap's permutation explainer on the same model.

    python benchmarks/explaining.py FOLDER [--rows N]

Both explain the log-odds against the same 100 rows, on one thread. The error is the root mean
square distance from the exact values, on the first ten rows. shap is timed with its default number
of evaluations and with the least that it allows. It is given labels as numbers, and the model as
categories, which is the quickest way between them.
"""

import argparse
import time
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import shap
from harness import describe_machine, print_table
from scipy.special import logit
from suite import read_split

from tightknit import Classifier
from tightknit.inspection import shapley

N_EXACT = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=1000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    split = read_split(arguments.folder, "adult")
    model = Classifier(n_jobs=1, random_state=0).fit(split.X, split.y)
    rows, background = split.X_test[: arguments.rows], split.X.sample(100, random_state=0)
    labels = {
        name: pd.CategoricalDtype(split.X[name].dropna().unique())
        for name in split.X.select_dtypes(exclude="number")
    }

    def coded(table: pd.DataFrame) -> np.ndarray:
        codes = {name: table[name].astype(kind).cat.codes for name, kind in labels.items()}
        return table.assign(**codes).to_numpy(float)

    def log_odds(matrix: np.ndarray) -> np.ndarray:
        columns = dict(zip(split.X, matrix.T, strict=True))
        for name, kind in labels.items():
            columns[name] = pd.Categorical.from_codes(columns[name].astype(int), dtype=kind)
        return logit(model.predict_proba(pd.DataFrame(columns))[:, 1])

    def theirs(n_evaluations: int):
        explainer = shap.PermutationExplainer(log_odds, coded(background), seed=0)
        return lambda rows: explainer(coded(rows), max_evals=n_evaluations, silent=True).values

    with patch.object(shapley, "_EXACT_IF_GIVEN", np.inf):
        exact = model.explain(rows[:N_EXACT], background).values
    explainers = {"tightknit": lambda rows: model.explain(rows, background).values}
    explainers |= {f"shap, max_evals={n}": theirs(n) for n in (500, 2 * rows.shape[1] + 1)}
    results = []
    for name, explain in explainers.items():
        explain(rows[:1])
        began = time.process_time()
        values = explain(rows)
        seconds = time.process_time() - began
        results.append((name, np.sqrt(np.mean(np.square(values[:N_EXACT] - exact))), seconds))
    print(describe_machine(1))
    lines = ([n, f"{e:.4f}", f"{s:.1f}", f"{s / results[0][2]:.1f}"] for n, e, s in results)
    print_table(["explainer", "error", "seconds", "over ours"], lines)


if __name__ == "__main__":
    main()
