"""An autoencoder's presets, which choose its members from the table's size and column types."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tightknit.model.recipe import InputRates, Recipe
from tightknit.tasks.autoencoding.task import Autoencoding, Duty

N_EPOCHS = 10  # An epoch is a fixed number of draws from the rows, however many there are.
BATCH_SIZE = 64
DUTIES: tuple[Duty, ...] = "imputer", "cell detector", "bottleneck", "noise detector"


class _Effort(NamedTuple):
    n_members: tuple[int, ...]  # for each of `DUTIES`
    steps: float  # relative to the default's


_EFFORTS = {
    "fast": _Effort((1, 1, 1, 1), 0.5),
    "default": _Effort((2, 1, 1, 2), 1.0),
    "best": _Effort((5, 3, 1, 6), 3.0),
}
_STEPS = {"imputer": 2200, "cell detector": 1500, "bottleneck": 1000, "noise detector": 1200}
_MOST_ROWS = 300_000  # A larger table gets no more steps.
_USUAL_CONTAMINATION = 0.1  # what "auto" guards against


def choose_duties(preset: str) -> tuple[Duty, ...]:
    pairs = zip(DUTIES, _EFFORTS[preset].n_members, strict=True)
    return tuple(duty for duty, count in pairs for _ in range(count))


def choose_n_components(n_columns: int) -> int:
    return int(np.clip(round(n_columns**0.5), 2, 16))


def held_out_share(n_rows: int) -> float:
    """Return a fifth for a small table. A large one has enough with 4,000 rows."""
    return 0.2 / (1 + n_rows / 20_000)


def member_recipe(
    recipe: Recipe, task: Autoencoding, duty: Duty, n_rows: int
) -> tuple[Recipe, int]:
    """Return the hyperparameters of a member, and the rows in each of its epochs."""
    size = min(n_rows, _MOST_ROWS) / 3000
    n_steps = _STEPS[duty] * _EFFORTS[recipe.preset].steps
    most = round(7 * max(1, size) ** 0.15)
    breadth = task.widths(duty)[0] ** 0.5
    width = 16 * int(np.clip(round(0.85 * breadth * max(1, size) ** 0.125), 3, most))
    recipe = replace(recipe, hidden=(width, width), activation="silu", enriched=True)
    if duty == "noise detector":
        width = 16 * int(np.clip(round(0.6 * breadth), 4, 16))
        recipe = replace(recipe, hidden=(width, width), activation="relu", enriched=False)
        recipe, size = replace(recipe, learning_rate=0.01, weight_decay=0.01), max(1, size)
    elif duty == "bottleneck":
        width = max(width, 2 * task.n_components)
        activations = "silu", "silu", "identity", "silu"
        recipe = replace(recipe, hidden=(width, width // 2 + 8, task.n_components, width))
        recipe = replace(recipe, activation=activations, weight_decay=0.01)
    return recipe, BATCH_SIZE * max(8, round(n_steps * size**0.5 / N_EPOCHS))


def shared_recipe(preset: str) -> Recipe:
    return Recipe(
        preset=preset,
        epochs=N_EPOCHS,
        batch_size=BATCH_SIZE,
        learning_rate=6e-3,
        schedule="one_cycle",
        weight_decay=0.1,
        n_members=len(choose_duties(preset)),
        input_rates=InputRates(scales=10),
    )


def trimming(contamination: str | float, place: int) -> tuple[float, float]:
    """Return the share of rows that a noise detector leaves out, and the power of its whitening.

    `place` counts the noise detectors. A network learns a cluster of anomalies as normal, so it
    must leave out more rows than there are anomalies. The detectors differ, so that rows which are
    only unusual are known to some of them.
    """
    share = _share_of_anomalies(contamination)
    trimmed = min(2.5 * share, share + 0.15, 0.5)
    return trimmed * (1.0, 1.0, 0.6)[place % 3], (0.5, 0.25)[place % 2]


def signal_weights(contamination: str | float, share_of_labels: float) -> list[float]:
    """Return the weights of a row's noise, distance, rarity and surprise in its oddness.

    Noise and distance suit numbers. The surprise of single cells suits categories, but the cell
    detector trains on every row, so it is trusted less when some of them are anomalies.
    """
    cleanness = max(0, 1 - _share_of_anomalies(contamination) / _USUAL_CONTAMINATION)
    return [1.0, 0.5, 0.5, 0.25 + 0.6 * cleanness + 12 * share_of_labels]


def _share_of_anomalies(contamination: str | float) -> float:
    return _USUAL_CONTAMINATION if isinstance(contamination, str) else contamination
