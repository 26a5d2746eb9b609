"""How far `scores_` is above the scores on fresh rows, where there are very few positive rows.

    python benchmarks/rare_events.py [--seeds N] [--workers N]

Each seed draws 1,000 training rows, of which about 57 are positive, and 20,000 fresh ones. The fit
is under `fast`, with its threshold tuned for F1.
"""

import argparse
import warnings

import numpy as np
from harness import print_table
from joblib import Parallel, delayed
from scipy import special

from tightknit import Classifier

METRICS = "auc", "log_loss", "average_precision", "f1", "precision", "recall"


def gaps(seed: int) -> list[list[float]]:
    """Return each metric's gap, and whether its whole interval is above the fresh score."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(21_000, 5))
    y = 1 * (random.random(len(X)) < special.expit(X[:, 0] + X[:, 1] * X[:, 2] - 3.6))
    model = Classifier(preset="fast", metric="f1", random_state=seed, n_jobs=1)
    with warnings.catch_warnings(action="ignore"):
        fresh = model.fit(X[:1000], y[:1000]).evaluate(X[1000:], y[1000:])
    scores = model.scores_
    return [[scores[m] - fresh[m], scores[f"{m}_low"] > fresh[m]] for m in METRICS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=120)
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()
    found = np.array(Parallel(arguments.workers)(map(delayed(gaps), range(arguments.seeds))))
    means, errors = found.mean(axis=0), found[..., 0].std(axis=0) / len(found) ** 0.5
    rows = [
        [name, f"{gap:+.3f} ± {error:.3f}", f"{above:.1%}"]
        for name, (gap, above), error in zip(METRICS, means, errors, strict=True)
    ]
    print_table(["metric", "scores_ less fresh", "interval wholly above"], rows)


if __name__ == "__main__":
    main()
