"""The default preset beside a regularised linear model, on tables of awkward shapes.

    python benchmarks/odd_tables.py [--seeds N] [TABLE ...]

Each table is drawn from a linear model, which is the case that suits the rival best. The rival
chooses its penalty by cross-validation. The error is RMSE over the deviation of the noiseless
targets or, for classes, the log loss.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from harness import print_table
from scipy.special import expit
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

from tightknit import Classifier, Regressor

N_TEST = 10_000


def linear(generator, n_rows, n_columns, n_useful=None):
    X = generator.normal(size=(n_rows + N_TEST, n_columns)).astype(np.float32)
    signal = X[:, :n_useful] @ generator.normal(size=n_useful or n_columns)
    return pd.DataFrame(X).add_prefix("x"), signal / signal.std()


def noisy(generator, X, signal):
    return X, signal + 0.5 * generator.normal(size=len(X)), signal


def many_categories(generator):
    X, signal = linear(generator, 200_000, 5)
    codes = generator.integers(100_000, size=len(X))
    effects = generator.normal(size=100_000)[codes]
    return noisy(generator, X.assign(code=[f"c{code}" for code in codes]), signal + effects)


def many_classes(generator):
    y = generator.permutation(20_000 + N_TEST) % 1000
    X = generator.normal(size=(1000, 20))[y] + 0.7 * generator.normal(size=(len(y), 20))
    return pd.DataFrame(X).add_prefix("x"), y, None


def rare_positives(generator):
    X, signal = linear(generator, 20_000, 10)
    return X, generator.random(len(X)) < expit(2 * signal - 7.1), None


def few_rows_of_classes(generator):
    X, signal = linear(generator, 30, 5)
    return X, generator.random(len(X)) < expit(3 * signal), None


def heavy_tails(generator):
    X, signal = linear(generator, 2000, 10)
    return X, signal + generator.standard_t(1.5, len(X)) / 2, signal


def useless_columns(generator):
    X, signal = linear(generator, 1000, 55, n_useful=5)
    gaps = X.x1.where(generator.random(len(X)) < 0.01)
    return noisy(generator, X.assign(constant=7.0, twin=X.x0, gaps=gaps), signal)


TABLES = {
    "30 rows": lambda generator: noisy(generator, *linear(generator, 30, 5)),
    "30 rows, two classes": few_rows_of_classes,
    "5,000 columns": lambda generator: noisy(generator, *linear(generator, 1000, 5000, 50)),
    "100,000 categories": many_categories,
    "1,000 classes": many_classes,
    "0.5% positives": rare_positives,
    "heavy tails": heavy_tails,
    "useless columns": useless_columns,
}


def linear_rival(X, y, is_regression):
    columns = make_column_transformer(
        (
            make_pipeline(SimpleImputer(), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    if not is_regression and len(set(y)) > 100:
        model = LogisticRegression(C=1)  # a search would take many minutes
    elif not is_regression:
        grid = {"C": [0.1, 1, 10]}
        model = GridSearchCV(LogisticRegression(), grid, scoring="neg_log_loss", cv=3)
    elif "code" in X:
        model = GridSearchCV(Ridge(), {"alpha": [0.1, 0.3, 1, 3]}, cv=3)
    else:
        model = RidgeCV(np.logspace(-2, 6, 17))
    return make_pipeline(columns, model)


def error_and_seconds(model, X, y, signal):
    began = time.process_time()
    model.fit(X[:-N_TEST], y[:-N_TEST])
    seconds = time.process_time() - began
    if signal is None:
        probabilities = model.predict_proba(X[-N_TEST:])
        return log_loss(y[-N_TEST:], probabilities, labels=model.classes_), seconds
    misses = model.predict(X[-N_TEST:]) - signal[-N_TEST:]
    return np.sqrt(np.mean(misses**2)) / signal.std(), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), metavar="TABLE")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")

    def row(name):
        ours, theirs = [], []
        for seed in range(arguments.seeds):
            X, y, signal = TABLES[name](np.random.default_rng(seed))
            model = (Classifier if signal is None else Regressor)(n_jobs=1, random_state=seed)
            ours.append(error_and_seconds(model, X, y, signal))
            theirs.append(error_and_seconds(linear_rival(X, y, signal is not None), X, y, signal))
        cells = [name]
        for errors, seconds in (np.transpose(ours), np.transpose(theirs)):
            cells += [f"{errors.mean():.4f} ± {errors.std():.4f}", f"{seconds.mean():.1f}"]
        return cells

    with threadpool_limits(1):
        header = ["table", "our error", "CPU seconds", "linear error", "CPU seconds"]
        print_table(header, map(row, arguments.tables))


if __name__ == "__main__":
    main()
