"""A search for tables on which a preset loses the signal, close around each of our thresholds.

    python benchmarks/cliffs.py [--presets fast default] [--seeds N] [--workers N] [PATTERN]

Each table is drawn with a known signal. The score is R² against the noiseless targets, or accuracy,
on 3,000 new rows. It stands beside the better of a cross-validated linear model and LightGBM.
"""

import argparse
import re
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tightknit import Classifier, Files, Regressor

N_TEST = 3000
MARGIN = 0.05
SAMPLE_ROWS = 2000  # of a streamed table, in place of 100,000, so that small ones show its edge


@dataclass(frozen=True)
class Case:
    """The signal is the sum of three numbers' effects and a label's. `shape` is the first's."""

    rows: int = 1500
    columns: int = 3
    shape: str = "line"  # or wave, clusters or sentinel; or spread, over all the columns
    labels: int = 0
    classes: int = 0
    noise: float = 0.2
    gaps: float = 0.0
    offset: float = 0.0
    skew: float = 0.0
    weights: float = 0.0  # the deviation of their logarithms
    copies: int = 1
    form: str = "frame"  # or sparse, or stream
    words: int = 0  # in a column of text, some of which have effects
    texts: int = 0  # distinct ones; 0 for one a row
    days: int = 0  # that the training rows span. The new rows come later.
    named: bool = True  # whether the model is told of the time column

    def __str__(self) -> str:
        return ", ".join(f"{k}={v}" for k, v in vars(self).items() if v != getattr(Case, k))


def cases() -> list[Case]:
    found = [Case(rows=n, classes=k) for n in (30, 100, 1999, 2000) for k in (0, 2)]
    found += [Case(rows=9 * n, labels=n) for n in (16, 17, 50, 99, 100)]
    found += [Case(rows=60 * n, labels=60, shape="wave") for n in (2, 3, 5, 9, 10)]
    found += [Case(rows=12 * n, labels=n) for n in (1024, 1025)]
    found += [Case(rows=2400, labels=300, classes=k) for k in (2, 16, 17, 32, 33, 50)]
    shapes = "line", "wave", "clusters", "sentinel"
    found += [Case(columns=n, shape=shape) for n in (100, 101, 400) for shape in shapes]
    found += [Case(columns=n, rows=rows) for n, rows in ((300, 200), (2000, 1400), (2000, 1800))]
    sizes = (1500, 1400), (1500, 1800), (6000, 1000), (6000, 1200)
    found += [Case(rows=rows, columns=n, shape="spread", noise=0.7) for rows, n in sizes]
    found += [Case(rows=1500, columns=n, shape="spread", classes=2) for n in (300, 1400, 1800)]
    found += [Case(rows=3000, labels=n, shape="wave", form="sparse") for n in (250, 260, 1000)]
    found += [Case(rows=3000, labels=n, noise=1, form="sparse") for n in (250, 260, 1000)]
    found += [Case(rows=n * 300, labels=300, noise=1) for n in (1, 2, 4)]
    found += [Case(gaps=share, shape="wave") for share in (0.002, 0.5)]
    found += [
        Case(offset=offset, form=form) for offset in (2e3, 1e9) for form in ("frame", "sparse")
    ]
    found += [Case(rows=20 * n, labels=n, offset=2e3, form="sparse") for n in (50, 250, 260, 1200)]
    found += [Case(skew=skew) for skew in (0.5, 1.5)] + [Case(weights=size) for size in (1, 3)]
    found += [Case(rows=300, copies=n, noise=1, classes=k) for n in (2, 5) for k in (0, 2)]
    found += [Case(rows=n, labels=n // 5, form="stream") for n in (1900, 2100, 20_000)]
    found += [Case(words=n) for n in (2, 8, 60)] + [Case(words=8, rows=n) for n in (100, 6000)]
    found += [Case(words=4, texts=n) for n in (20, 21, 100, 150, 500)]
    found += [Case(words=8, classes=2), Case(words=8, rows=6000, form="stream")]
    found += [Case(days=n, noise=0.5) for n in (4, 6, 30, 260, 290, 800)]
    found += [Case(days=n, noise=0.5, named=False) for n in (30, 290, 800, 2500)]
    found += [Case(days=290, classes=2), Case(days=290, rows=6000, form="stream")]
    return [*found, Case(rows=20_000, shape="wave", form="stream")]


def draw(case: Case, seed: int) -> tuple:
    """The training rows, their targets and weights, and new rows with their noiseless targets."""
    random, n_rows = np.random.default_rng(seed), case.rows + N_TEST
    X = random.normal(size=(n_rows, case.columns))
    first = np.sqrt(2) * np.sin(3 * X[:, 0]) if case.shape == "wave" else X[:, 0].copy()
    signal = first + (X[:, 1] - X[:, 2]) / 2
    if case.shape == "spread":
        signal = X.sum(axis=1)
    if case.shape == "clusters":
        X[:, 0] = X[:, 0] / 100 + 10 * (random.random(n_rows) < 0.5)
    if case.shape == "sentinel":
        X[random.random(n_rows) < 0.3, 0] = -9999
        signal -= first * (X[:, 0] == -9999)
    X[random.random(X.shape) < case.gaps] = np.nan
    table = pd.DataFrame(X + case.offset).add_prefix("x")
    codes = np.arange(n_rows) % max(1, case.labels)
    if case.labels:
        table["label"] = pd.Categorical([f"v{code}" for code in codes])
        signal += 1.5 * random.normal(size=case.labels)[codes]
    if case.words:
        table["text"], effects = draw_text(case, n_rows, random)
        signal += 1.5 * effects
    luck = 0.0
    if case.days:
        table["when"], effects, luck = draw_dates(case, random)
        signal += effects
    signal /= signal.std()
    y = signal + case.noise * (random.normal(size=n_rows) + luck)
    if case.skew:
        signal, y = np.exp(case.skew * signal), np.exp(case.skew * y)
    if case.classes:
        signal = y = codes % case.classes if case.labels else 1 * (y > 0)
    weights = np.exp(case.weights * random.normal(size=case.rows)) if case.weights else None
    rows = random.permutation(np.repeat(np.arange(case.rows), case.copies))
    return table.iloc[rows], y[rows], weights, table[case.rows :], signal[case.rows :]


def draw_text(case: Case, n_rows: int, random) -> tuple:
    """Words follow Zipf's law, and a fifth of the commonest hundred have effects."""
    vocabulary = np.array(["".join(random.choice(list(ascii_lowercase), 6)) for _ in range(1000)])
    shares = 1 / np.arange(3, 1003)
    drawn = random.choice(1000, (case.texts or n_rows, case.words), p=shares / shares.sum())
    effects = (random.normal(size=1000) * (np.arange(1000) % 5 == 0) * (np.arange(1000) < 100))[
        drawn
    ]
    codes = random.integers(case.texts, size=n_rows) if case.texts else np.arange(n_rows)
    texts, totals = np.array([" ".join(words) for words in vocabulary[drawn]]), effects.sum(axis=1)
    return texts[codes], totals[codes] / totals.std()


def draw_dates(case: Case, random) -> tuple:
    """With effects of the hour and the weekend, and each day's luck, which tells nothing later."""
    days = case.days * np.r_[random.random(case.rows), 1 + random.random(N_TEST) / 4]
    dates = pd.Timestamp("2021-03-01") + pd.to_timedelta((days * 24).astype(int), "h")
    effects = np.sin(dates.hour / 24 * 4 * np.pi) + (case.days > 14) * (dates.dayofweek > 4)
    return dates, np.asarray(effects), random.normal(size=2 * case.days + 1)[days.astype(int)]


def prepared(X: pd.DataFrame, X_test: pd.DataFrame) -> tuple:
    """For the peers: the words' counts, and the hour and the weekday as categories."""
    both = pd.concat([X, X_test], ignore_index=True)
    if "when" in both:
        dates = both.pop("when").dt
        both = both.assign(
            hour=dates.hour.astype("category"), day=dates.dayofweek.astype("category")
        )
    if "text" in both:
        counts = CountVectorizer(max_features=300).fit(X.text).transform(both.pop("text"))
        both = both.join(pd.DataFrame(counts.toarray()).add_prefix("word"))
    return both[: len(X)], both[len(X) :]


def peers(case: Case) -> list:
    from lightgbm import LGBMClassifier, LGBMRegressor

    return [
        linear_model(case),
        (LGBMClassifier if case.classes else LGBMRegressor)(n_jobs=1, verbose=-1),
    ]


def linear_model(case: Case):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    model, grid = Ridge(), {"alpha": [0.01, 0.3, 10, 300]}
    if case.classes:
        model, grid = LogisticRegression(max_iter=300), {"C": [0.1, 10]}
    return make_pipeline(columns, GridSearchCV(model, grid, cv=KFold(3)))


def peer_score(model, case: Case, seed: int) -> float:
    X, y, weights, X_test, truth = draw(case, seed)
    X, X_test = prepared(X, X_test)
    key = "gridsearchcv__sample_weight" if hasattr(model, "steps") else "sample_weight"
    predicted = clone(model).fit(X, y, **{key: weights}).predict(X_test)
    return (accuracy_score if case.classes else r2_score)(truth, predicted)


def our_score(preset: str, case: Case, seed: int) -> float:
    X, y, weights, X_test, truth = draw(case, seed)
    model = (Classifier if case.classes else Regressor)(preset=preset, n_jobs=1, random_state=seed)
    model.set_params(time_column="when" if case.days and case.named else None)
    # Where a label decides the class, the new rows have the same labels.
    model.set_params(known_entities=bool(case.labels and case.classes))
    if case.form == "sparse":
        X, X_test = (sparse.csr_array(pd.get_dummies(rows, dtype=float)) for rows in (X, X_test))
    if case.form != "stream":
        return model.fit(X, y, weights).score(X_test, truth)
    with (
        tempfile.TemporaryDirectory() as folder,
        patch("tightknit.runtime.budget.SAMPLE_ROWS", SAMPLE_ROWS),
    ):
        X.assign(y=y).to_csv(path := Path(folder, "rows.csv"), index=False)
        return model.fit(Files(path, max_memory="1GB"), "y").score(X_test, truth)


def row(case: Case, presets: list[str], n_seeds: int) -> list[float]:
    warnings.simplefilter("ignore")
    rivals = [
        np.mean([peer_score(peer, case, seed) for seed in range(n_seeds)]) for peer in peers(case)
    ]
    return rivals + [
        np.mean([our_score(p, case, seed) for seed in range(n_seeds)]) for p in presets
    ]


def main() -> None:
    from harness import print_table
    from joblib import Parallel, delayed

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="of the cases' descriptions")
    parser.add_argument("--presets", nargs="+", default=["fast", "default"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()
    chosen = [case for case in cases() if re.search(arguments.pattern, str(case))]
    jobs = (delayed(row)(case, arguments.presets, arguments.seeds) for case in chosen)
    lines = []
    for case, scores in zip(chosen, Parallel(arguments.workers)(jobs), strict=True):
        lead = min(scores[2:]) - max(scores[:2])
        lines.append(
            [str(case), *(f"{s:.3f}" for s in scores), f"{lead:+.3f}" + " !" * bool(lead < -MARGIN)]
        )
    print_table(["table", "linear", "LightGBM", *arguments.presets, "least lead"], lines)


if __name__ == "__main__":
    main()
