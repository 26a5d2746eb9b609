"""What each part of the recipe is worth: the change in score when it alone is left out.

    python benchmarks/ablation.py FOLDER [--preset fast] [--workers N] [--parts PART ...]

No test file is read. A fifth of each training file stands in for it, and small tables take the
mean of three such folds.
"""

import argparse
import warnings
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from harness import print_table
from joblib import Parallel, delayed
from suite import measure, read_split, score, scored_tables, warm_up

from tightknit import Classifier, Regressor
from tightknit.model.recipe import Recipe
from tightknit.training.plan import planner
from tightknit.training.plan.presets import choose_recipe

make_architecture = Recipe.architecture


def recipe(**changes):
    def changed(*arguments):
        return replace(choose_recipe(*arguments), **changes)

    return patch.object(planner, "choose_recipe", changed)


def encoding(**changes):
    def changed(*arguments):
        chosen = choose_recipe(*arguments)
        return replace(chosen, encoder=replace(chosen.encoder, **changes))

    return patch.object(planner, "choose_recipe", changed)


def network(**changes):
    return patch.object(
        Recipe, "architecture", lambda *a: replace(make_architecture(*a), **changes)
    )


LEFT_OUT = {
    "nothing": nullcontext,
    "the ensemble": lambda: recipe(n_members=1, variants=()),
    "curves for numbers": lambda: encoding(n_knots=0),
    "input scales": lambda: network(scaled=False),
    "activation mixes": lambda: network(mixed=False),
    "cycles (one cycle instead)": lambda: recipe(schedule="one_cycle"),
    "dropout on small tables": lambda: recipe(dropout=0.0),
    "weight decay": lambda: recipe(weight_decay=0.0),
    "label smoothing": lambda: recipe(label_smoothing=0.0),
    "calibration and the linear blend": lambda: patch.object(Recipe, "is_calibrated", False),
}


def run(folder: Path, preset: str, part: str, table: str) -> np.ndarray:
    warnings.simplefilter("ignore")
    results = []
    for fold in range(3 if scored_tables(folder)[table]["train_rows"] < 5000 else 1):
        split = read_split(folder, table, fold)
        kind = Regressor if split.is_regression else Classifier
        model = kind(preset=preset, n_jobs=1, random_state=fold)
        with LEFT_OUT[part]():
            warm_up(model, split)
            results.append(measure(model, split))
    return np.mean(results, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--workers", type=int, default=1, help="fits to run side by side")
    parser.add_argument("--parts", nargs="+", choices=LEFT_OUT, default=list(LEFT_OUT)[1:])
    arguments = parser.parse_args()
    tables = scored_tables(arguments.folder)
    is_regression = np.array([table["task"] == "regression" for table in tables.values()])

    def totals(part: str) -> np.ndarray:
        jobs = (delayed(run)(arguments.folder, arguments.preset, part, table) for table in tables)
        errors, log_losses, _, seconds = np.transpose(Parallel(arguments.workers)(jobs))
        log_loss = np.exp(np.nanmean(np.log(log_losses)))
        scores = score(errors[~is_regression]), score(errors[is_regression])
        return np.array([*scores, log_loss, seconds.sum()])

    whole = totals("nothing")
    rows = (
        [part, *(f"{change:+.1%}" for change in totals(part) / whole - 1)]
        for part in arguments.parts
    )
    print_table(["left out", "error, classes", "error, regression", "log loss", "time"], rows)


if __name__ == "__main__":
    main()
