"""What the search in docs/tuning.md gains over the default settings.

    python benchmarks/tuning.py FOLDER [--trials N] TABLE...

It reads only each table's training file, and sets 30% of that aside. It prints the best trial's
change in error from the default model's, by the search's own score and on the rows set aside.
The error is the RMSE or the log loss.
"""

import argparse
import re
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import optuna
import pandas as pd
from sklearn.model_selection import train_test_split
from suite import scored_tables

from tightknit import Classifier, Regressor

PAGE = Path(__file__).parents[1] / "docs" / "tuning.md"


def from_the_manual() -> SimpleNamespace:
    """Return what the page's first block of code defines: the search space and the callback."""
    names: dict = {}
    exec(re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.S | re.M)[0], names)
    return SimpleNamespace(**names)


def compare(X: pd.DataFrame, y: pd.Series, is_regression: bool, n_trials: int) -> dict[str, str]:
    kind, metric = (Regressor, "rmse") if is_regression else (Classifier, "log_loss")
    X, X_aside, y, y_aside = train_test_split(X, y, test_size=0.3, random_state=0)
    manual, models = from_the_manual(), {}

    def objective(trial: optuna.Trial) -> float:
        model = models[trial.number] = kind(random_state=0, **manual.suggest_settings(trial))
        return model.fit(X, y, callback=manual.pruning_callback(trial)).scores_[metric]

    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(seed=0),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=14),
    )
    began = time.process_time()
    study.optimize(objective, n_trials=n_trials)
    searched = time.process_time()
    default = kind(random_state=0).fit(X, y)
    cost = (searched - began) / (time.process_time() - searched)
    tuned = models[study.best_trial.number]
    errors = [model.evaluate(X_aside, y_aside)[metric] for model in (tuned, default)]
    return {
        "rows": f"{len(X):,}",
        "by the search": f"{study.best_value / default.scores_[metric] - 1:+.1%}",
        "set aside": f"{errors[0] / errors[1] - 1:+.1%}",
        "pruned": str(len(study.get_trials(states=[optuna.trial.TrialState.PRUNED]))),
        "cost in default fits": f"{cost:.0f}",
        "best": str({name: round(value, 4) for name, value in study.best_params.items()}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--trials", type=int, default=20)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    for name in arguments.tables:
        entry = scored_tables(arguments.folder)[name]
        X = pd.read_csv(arguments.folder / name / "train.csv.gz")
        y, is_regression = X.pop(entry["target"]), entry["task"] == "regression"
        print(name, compare(X, y, is_regression, arguments.trials), flush=True)


if __name__ == "__main__":
    main()
