"""A comparison of `scores_` with the score on fresh rows, over made-up tables.

    python benchmarks/honesty.py [--seeds N] [--workers N] [PATTERN]

A family of tables is one kind of column and one way of training. Each family is drawn with a known
signal and with none, for two classes and for a real target. The optimism is the AUC or R² in
`scores_`, less scikit-learn's value of it on 10,000 fresh rows from the same generator.
"""

import argparse
import re
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from string import ascii_lowercase
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import log_loss, mean_squared_error, r2_score, roc_auc_score

from tightknit import Classifier, Files, Regressor

N_FRESH = 10_000
SAMPLE_ROWS = 2000  # of a streamed table, in place of 100,000, so that a small one is streamed
MOST_OPTIMISM, MOST_ABOVE, MOST_EXCESS_LOSS = 0.02, 0.05, 0.01


class Columns(NamedTuple):
    """Some columns of the training rows and then the fresh rows, with each row's effect."""

    table: pd.DataFrame
    effects: np.ndarray
    entities: np.ndarray | None = None  # The rows of one entity share their noise.


def numbers(random, n_rows: int, n_columns: int = 5) -> Columns:
    X = random.normal(size=(n_rows + N_FRESH, n_columns))
    return Columns(pd.DataFrame(X).add_prefix("x"), np.sin(2 * X[:, 0]) + X[:, 1] * (X[:, 2] > 0))


def labels(random, n_rows: int, *sizes: int) -> Columns:
    codes = [random.integers(size, size=n_rows + N_FRESH) for size in sizes]
    table = pd.DataFrame({f"c{i}": np.char.add("v", c.astype(str)) for i, c in enumerate(codes)})
    effects = sum(random.normal(size=size)[c] for size, c in zip(sizes, codes, strict=True))
    return Columns(table, effects)


def pairs(random, n_rows: int) -> Columns:
    table = labels(random, n_rows, 20, 20, 20).table
    return Columns(table, random.normal(size=400)[table.groupby(["c0", "c1"]).ngroup()])


def codes(random, n_rows: int) -> Columns:
    stores = random.integers(n_rows // 10, size=n_rows + N_FRESH)
    table = pd.DataFrame({"store": stores, "x": random.normal(size=len(stores))})
    return Columns(table, random.normal(size=n_rows)[stores] + table.x.to_numpy() / 2)


def texts(random, n_rows: int, n_texts: int = 0) -> Columns:
    words = np.array(["".join(word) for word in random.choice(list(ascii_lowercase), (1000, 6))])
    shares = 1 / np.arange(3, 1003)
    drawn = random.choice(1000, (n_texts or n_rows + N_FRESH, 8), p=shares / shares.sum())
    drawn = drawn[random.integers(n_texts, size=n_rows + N_FRESH)] if n_texts else drawn
    table = pd.DataFrame({"text": [" ".join(text) for text in words[drawn]]})
    effects = random.normal(size=1000) * (np.arange(1000) < 100)
    return Columns(table, effects[drawn].sum(axis=1))


def dates(random, n_rows: int) -> Columns:
    """Return six years of training rows and two later ones. Some days of the month matter."""
    days = np.r_[random.integers(2190, size=n_rows), random.integers(2190, 2920, N_FRESH)]
    when = pd.Timestamp("2012-01-01") + pd.to_timedelta(days, "D")
    effects = 1.0 * (when.day_of_week > 4) + 2 * when.day.isin([1, 15, 25])
    return Columns(pd.DataFrame({"when": when, "x": random.normal(size=len(days))}), effects)


def patients(random, n_rows: int) -> Columns:
    """Return six visits of each patient. The fresh rows are of other patients."""
    who = np.arange(n_rows + N_FRESH) // 6
    risks = random.normal(size=who[-1] + 1)[who]
    readings = risks[:, None] + random.normal(size=(len(who), 3))
    table = pd.DataFrame(readings).add_prefix("x").assign(patient=[f"p{n}" for n in who])
    return Columns(table, risks, who)


def reviews(random, n_rows: int) -> Columns:
    """Return each text twice, with another count of votes."""
    table, effects, _ = texts(random, n_rows)
    first = np.arange(len(table)) // 2
    table = table.iloc[first].assign(votes=random.integers(100, size=len(first)))
    return Columns(table.reset_index(drop=True), effects[first], first)


def mixed(random, n_rows: int) -> Columns:
    parts = numbers(random, n_rows), labels(random, n_rows, 40, 25), texts(random, n_rows)
    effects = sum(part.effects / part.effects.std() for part in parts)
    return Columns(pd.concat([part.table for part in parts], axis=1), effects)


COLUMNS: dict[str, Callable[..., Columns]] = {
    "numbers": numbers,
    "wide": lambda random, n_rows: numbers(random, n_rows, 200),
    "one category": lambda random, n_rows: labels(random, n_rows, 40),
    "two categories": lambda random, n_rows: labels(random, n_rows, n_rows // 25, n_rows // 40),
    "rare labels": lambda random, n_rows: labels(random, n_rows, n_rows // 4, 30),
    "pairs": pairs,
    "codes": codes,
    "text": texts,
    "repeated text": lambda random, n_rows: texts(random, n_rows, 300),
    "dates": dates,
    "patients": patients,
    "reviews": reviews,
    "mixed": mixed,
}


def in_memory(**settings) -> Callable:
    return lambda model, X, y, random: model.set_params(**settings).fit(X, y)


def streamed(model, X, y, random):
    with (
        tempfile.TemporaryDirectory() as folder,
        patch("tightknit.runtime.budget.SAMPLE_ROWS", SAMPLE_ROWS),
    ):
        X.assign(y=y).to_csv(path := Path(folder, "rows.csv"), index=False)
        return model.fit(Files(path, max_memory="1GB"), "y")


def warm_start(model, X, y, random):
    """Fit, and go on with the same rows. A cell of each has changed, so that none is recognised."""
    return model.fit(X, y).set_params(warm_start=True).fit(X.assign(x0=X.x0.round(2)), y)


def weighted(model, X, y, random):
    return model.fit(X, y, np.exp(random.normal(size=len(y)) / 2))


def validation_rows(model, X, y, random):
    n = len(y) * 2 // 3
    return model.fit(X[:n], y[:n], X_val=X[n:], y_val=y[n:])


WAYS: dict[str, Callable] = {
    "fast": in_memory(),
    "default": in_memory(preset="default"),
    "best": in_memory(preset="best"),
    "plain": in_memory(preset="plain"),
    "sparse": in_memory(),
    "time_column": in_memory(time_column="when"),
    "streamed": streamed,
    "warm start": warm_start,
    "weights": weighted,
    "X_val": validation_rows,
}


@dataclass(frozen=True)
class Family:
    columns: str
    way: str = "fast"
    rows: int = 1200

    def __str__(self) -> str:
        return f"{self.columns}, {self.way}, {self.rows:,} rows"


def families() -> list[Family]:
    found = [Family(columns) for columns in COLUMNS]
    found += [Family(columns, rows=300) for columns in ("numbers", "two categories", "mixed")]
    found += [Family(columns, rows=6000) for columns in ("two categories", "text", "codes")]
    found += [Family(columns, "default") for columns in ("numbers", "two categories", "mixed")]
    found += [Family("two categories", way) for way in ("best", "plain", "sparse", "weights")]
    streams = "two categories", "rare labels", "patients", "mixed"
    found += [Family(columns, "streamed", 6000) for columns in streams]
    found += [Family(columns, "warm start") for columns in ("numbers", "mixed")]
    return [*found, Family("mixed", "X_val"), Family("dates", "time_column")]


def draw(family: Family, has_signal: bool, has_classes: bool, random) -> tuple:
    """Return the training rows and their targets, and then the fresh rows and theirs."""
    table, effects, entities = COLUMNS[family.columns](random, family.rows)
    noise = random.normal(size=len(table))[np.arange(len(table)) if entities is None else entities]
    y = noise + 0.7 * has_signal * (effects - effects.mean()) / effects.std()
    y, n = 1 * (y > 0) if has_classes else y, family.rows
    X = sparse.csr_array(pd.get_dummies(table, dtype=float)) if family.way == "sparse" else table
    return X[:n], y[:n], X[n:], y[n:]


class Outcome(NamedTuple):
    optimism: float
    is_above: bool  # whether the whole 95% interval in `scores_` is above the fresh score
    excess_loss: float  # on the fresh rows, as a share of the loss of the training targets' mean
    fresh: float


def outcome(family: Family, has_signal: bool, has_classes: bool, seed: int) -> Outcome:
    random = np.random.default_rng([seed, has_signal, has_classes])
    X, y, X_fresh, y_fresh = draw(family, has_signal, has_classes, random)
    model = (Classifier if has_classes else Regressor)(preset="fast", random_state=seed, n_jobs=1)
    with warnings.catch_warnings(action="ignore"):
        model = WAYS[family.way](model, X, y, random)
        predicted = model.predict_proba(X_fresh)[:, 1] if has_classes else model.predict(X_fresh)
    name, score, loss = (
        ("auc", roc_auc_score, log_loss) if has_classes else ("r2", r2_score, mean_squared_error)
    )
    fresh, constant = score(y_fresh, predicted), np.full(N_FRESH, y.mean())
    excess = loss(y_fresh, predicted) / loss(y_fresh, constant) - 1
    return Outcome(model.scores_[name] - fresh, model.scores_[f"{name}_low"] > fresh, excess, fresh)


def outcomes(family: Family, n_seeds: int) -> np.ndarray:
    """Return an array of shape (noise and signal, real targets and classes, seeds, `Outcome`)."""
    cases = product([False, True], [False, True], range(n_seeds))
    return np.reshape([outcome(family, *case) for case in cases], (2, 2, n_seeds, -1))


def main() -> None:
    from harness import print_table
    from joblib import Parallel, delayed

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="of the families' descriptions")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()
    chosen = [family for family in families() if re.search(arguments.pattern, str(family))]
    results = Parallel(arguments.workers)(delayed(outcomes)(f, arguments.seeds) for f in chosen)
    lines = []
    for family, each in zip(chosen, results, strict=True):
        optimism, _, excess, fresh = np.moveaxis(each.mean(axis=2), -1, 0)
        line = [f"{x:+.3f}" + " !" * bool(x > MOST_OPTIMISM) for x in optimism.ravel()]
        line += [f"{x:+.2%}" + " !" * bool(x > MOST_EXCESS_LOSS) for x in excess[0]]
        above = f"{each[..., 1].sum():.0f} of {each[..., 1].size}"
        lines.append([str(family), *line, above, *(f"{x:.3f}" for x in fresh[1])])
    optimisms = [f"{kind}: {name}" for kind in ("noise", "signal") for name in ("R²", "AUC")]
    others = "noise: MSE", "noise: log loss", "interval above", "fresh R²", "fresh AUC"
    print_table(["family", *optimisms, *others], lines)
    above = np.array(results)[..., 1]
    print(f"\nThe interval was above the fresh score in {above.mean():.1%} of {above.size} fits.")


if __name__ == "__main__":
    main()
