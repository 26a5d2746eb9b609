"""What each part of the recipe is worth: the change in error when it alone is left out.

    python benchmarks/ablation.py FOLDER [FOLDER ...] [--preset fast] [--parts PART ...]

No test file is read, and no untouched table. A fifth of each training file stands in for the test
file, and small tables take the mean of three such folds. A part is measured only on the tables
whose recipe has it. The errors are those of `work.py`. poker is left out: its loss can change
tenfold, which would drown the other tables.
"""

import argparse
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import work
from harness import print_table
from joblib import Parallel, delayed
from scipy.stats import sem
from suite import scored_tables

from tightknit.model.recipe import Recipe
from tightknit.training.plan import planner
from tightknit.training.plan.presets import choose_recipe

_FEW_ROWS = 2500
make_architecture = Recipe.architecture


@dataclass(frozen=True)
class Part:
    """How to leave a part out: by choosing another recipe, or else by a patch."""

    choose: Callable[..., Recipe] = choose_recipe
    patched: Callable[[], AbstractContextManager] = nullcontext


def recipe(change: Callable[[Recipe], Recipe] | None = None, **values) -> Part:
    change = change or partial(replace, **values)
    return Part(lambda *arguments: change(choose_recipe(*arguments)))


def within(field: str, **values) -> Part:
    return recipe(lambda r: replace(r, **{field: replace(getattr(r, field), **values)}))


def as_if(fields: str, **facts) -> Part:
    """Takes `fields` from the recipe for a table with these facts. A fact may be a function."""

    def choose(given, head, table):
        changed = {name: f(table) if callable(f) else f for name, f in facts.items()}
        other = choose_recipe(given, head, replace(table, **changed))
        taken = {field: getattr(other, field) for field in fields.split()}
        return replace(choose_recipe(given, head, table), **taken)

    return Part(choose)


def network(**values) -> Part:
    def changed(*arguments):
        return replace(make_architecture(*arguments), **values)

    return Part(patched=partial(patch.object, Recipe, "architecture", changed))


def with_fixed_steps(given, head, table) -> Recipe:
    usual = choose_recipe(given, head, replace(table, n_rows=10_000))
    epochs = 15 * max(1, round(usual.epochs * 10_000 / table.n_rows / 15))
    steps = {"batch_size": usual.batch_size, "epochs": epochs, "schedule": "cycles"}
    return replace(choose_recipe(given, head, table), **steps)


WIDTH, MEMBERS = "hidden variants", "n_members variants"
PARTS = {
    "the ensemble": recipe(n_members=1, variants=()),
    "finishing on all the rows": recipe(finishes=False),
    "curves": within("encoder", n_knots=0),
    "embeddings": within("encoder", embed_categories=False),
    "learning the input scales": within("input_rates", scales=0.0, scale_decay=0.0),
    "the decay of input scales": within("input_rates", scale_decay=0.0),
    "activation mixes": network(mixed=False),
    "cycles, with one cycle instead": recipe(schedule="one_cycle"),
    "stopping at a small gain": recipe(min_gain=0.0),
    "weight decay": recipe(weight_decay=1e-9),  # At 0, the scales would lose their decay too.
    "label smoothing": recipe(label_smoothing=0.0),
    "less smoothing for rare classes": as_if("label_smoothing", balance=1.0),
    "calibration and the linear blend": Part(
        patched=partial(patch.object, Recipe, "is_calibrated", False)
    ),
    "steps and batches that grow with the rows": Part(with_fixed_steps),
    "more members on few rows": as_if(MEMBERS, n_rows=10_000),
    "dropout for many categories": as_if(f"dropout {WIDTH}", n_categories=0),
    "width for many classes": as_if(WIDTH, n_classes=lambda table: min(2, table.n_classes)),
    "width for text": as_if(WIDTH, n_texts=0),
    "fewer steps on hundreds of columns": as_if(
        f"epochs batch_size {WIDTH}", n_columns=lambda table: min(200, table.n_columns)
    ),
    "caution with rare events": as_if(
        f"learning_rate weight_decay embedding_rate {MEMBERS}", zeros=0.0
    ),
    "bold members beside cautious ones": as_if(MEMBERS, zeros=0.0),
    "bfloat16": recipe(precision="float32"),
}


class _Chosen(BaseException):
    """Ends a fit when it asks for its recipe."""


@cache
def recipe_arguments(folder: Path, preset: str, table: str) -> tuple:
    asked = patch.object(planner, "choose_recipe", side_effect=_Chosen)
    with asked as choose, patch.object(work, "warm_up"), suppress(_Chosen):
        work.run(folder, preset, table, seed=0, fold=0)
    return choose.call_args.args


def has_part(folder: Path, preset: str, table: str, part: Part) -> bool:
    arguments = recipe_arguments(folder, preset, table)
    return part.choose is choose_recipe or part.choose(*arguments) != choose_recipe(*arguments)


def run(folder: Path, preset: str, table: str, left_out: str | None) -> np.ndarray:
    """The logarithms of the mean error and of the mean CPU time."""
    part = PARTS[left_out] if left_out else Part()
    folds = range(3 if scored_tables(folder)[table]["train_rows"] < _FEW_ROWS else 1)
    with patch.object(planner, "choose_recipe", part.choose), part.patched():
        results = [work.run(folder, preset, table, fold, fold) for fold in folds]
    return np.log(np.mean([(result["value"], result["seconds"]) for result in results], axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--workers", type=int, default=1, help="fits to run side by side")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    tables = [
        (folder, arguments.preset, name)
        for folder in arguments.folders
        for name, table in scored_tables(folder).items()
        if table.get("family") not in ("untouched", "large") and name != "poker"
    ]
    whole: dict[tuple, np.ndarray] = {}

    def results(chosen: list[tuple], left_out: str | None) -> list[np.ndarray]:
        jobs = (delayed(run)(*table, left_out) for table in chosen)
        return Parallel(arguments.workers, batch_size=1)(jobs)

    def row(name: str) -> list[str]:
        chosen = [table for table in tables if has_part(*table, PARTS[name])]
        if not chosen:
            return [name, "0", "", ""]
        new = [table for table in chosen if table not in whole]
        whole.update(zip(new, results(new, None), strict=True))
        errors, times = np.subtract(results(chosen, name), [whole[table] for table in chosen]).T
        spread = f" ± {sem(errors):.1%}" if len(chosen) > 1 else ""
        error, time = np.expm1([errors.mean(), times.mean()])
        return [name, str(len(chosen)), f"{error:+.1%}{spread}", f"{time:+.0%}"]

    print_table(["left out", "tables", "error", "time"], map(row, arguments.parts))


if __name__ == "__main__":
    main()
