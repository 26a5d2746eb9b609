"""A forecaster's presets: its members' windows, and their size and training from the table's."""

from typing import Any, NamedTuple, cast

import numpy as np

from tightknit.model.recipe import InputRates, Recipe
from tightknit.tasks.forecasting.settings import ForecasterSettings
from tightknit.tasks.forecasting.task import Forecasting
from tightknit.tasks.forecasting.windows import MOST_INPUTS, Window

_LEAST_EPOCHS, _MOST_EPOCH_ROWS = 8, 8192  # An epoch's rows are in memory at once.
_FEW_STEPS, _MOST_SPAN = 4, 24
_MOST_LOOKBACK = 48
_LEAST_CYCLES = 4


class _Effort(NamedTuple):
    n_members: int
    rows: float  # that a member sees in each run, for a table of 10,000 values


_EFFORTS = {"fast": _Effort(2, 1.5e4), "default": _Effort(4, 2e4), "best": _Effort(12, 3e4)}


def choose_windows(given: ForecasterSettings, task: Forecasting, length: int) -> tuple[Window, ...]:
    """Return each member's window. No one kind is best on every table, so they differ.

    A member that predicts many steps at once learns more from each row. One that predicts a few can
    read those steps' known columns, and needs less history. `length` is the longest series'.
    """
    whole = -(-task.n_steps // -(-task.n_steps // _MOST_SPAN))
    known = task.covariates.known.n_direct if task.covariates.known else 0
    few = int(np.clip(MOST_INPUTS // max(1, known), 1, min(_FEW_STEPS, task.n_steps)))
    season = min((*task.seasons, 1)[0], _MOST_LOOKBACK // 2)
    short, long = max(4, season), min(max(8, 2 * season, task.horizon), _MOST_LOOKBACK)
    # With few cycles, a phase would single out a few dates, whose luck would be memorised.
    phases = tuple(season for season in task.seasons if _LEAST_CYCLES * season <= length)
    if known * whole <= MOST_INPUTS:
        kinds = [Window(long, whole, 1), Window(8, few, 2, phases), Window(4, 1, 2)]
        kinds.append(Window(short, whole, 3))
    else:
        kinds = [Window(8, few, 2, phases), Window(short, few, 1, phases), Window(4, 1, 2, phases)]
        kinds.append(Window(4, few, 3))
    n_members = given.n_members or _EFFORTS[given.preset].n_members
    return tuple(kinds[number % len(kinds)] for number in range(n_members))


def choose_recipe(
    given: ForecasterSettings, task: Forecasting, n_values: int
) -> tuple[Recipe, int]:
    """Return the recipe of a member's runs, and the rows of one epoch.

    Series that move together are easily memorised, so runs are short and the decay is strong. Other
    columns give more to learn, and so get more rows and less decay.
    """
    encoders = filter(None, task.covariates.encoders)
    breadth = min(1 + sum(encoder.n_direct for encoder in encoders), 30) ** 0.5
    size = n_values / 10_000
    n_rows = _EFFORTS[given.preset].rows * breadth * max(0.1, min(size, 300) ** 0.6)
    batch_size = int(np.clip(128 * size**0.3, 32, 512))
    epochs = max(_LEAST_EPOCHS, int(np.ceil(n_rows / _MOST_EPOCH_ROWS)))
    hidden: Any = (16 * int(np.clip(round(3 * breadth**0.4 * size**0.15), 2, 8)),) * 2
    recipe = Recipe(
        given.preset,
        hidden if given.hidden is None else cast(Any, given.hidden),
        "silu",
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=7e-3,
        schedule="one_cycle",
        weight_decay=round(1 / breadth, 2),
        n_members=2 * len(task.windows),
        enriched=True,
        input_rates=InputRates(scales=60, scale_decay=3 / breadth),
    )
    return recipe, max(batch_size, int(n_rows / epochs))
