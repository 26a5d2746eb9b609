"""The presets, which choose a value for each unset setting from a table's size and column types."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tightknit.core.schedules import N_CYCLES
from tightknit.core.updates import RULES, Adam, Rule
from tightknit.encoding.block import STRAIGHT, EncoderConfig
from tightknit.model.recipe import N_FOLDS, InputRates, Recipe, Variant
from tightknit.model.settings import Settings, model_settings
from tightknit.model.task import Head
from tightknit.runtime.checks import check_limit
from tightknit.solvers.catalogue import OPTIONS
from tightknit.training.plan.profile import Profile
from tightknit.training.plan.smooth_preset import smooth_variants


class _Effort(NamedTuple):
    """The settings that differ between the presets, for a narrow table of 10,000 rows."""

    n_members: int
    width: int  # with at most two classes, and no text or dropout
    widest: int
    epochs: int  # at most
    epochs_on_few_rows: int  # where they cost little
    most_rows: int  # A larger table gets fewer epochs.
    batch_size: int
    learning_rate: float
    min_gain: float  # see `EarlyStopping`
    dropout: float  # at most
    schedule: str = "five_cycles"  # for a run that is long enough


class _Shape(NamedTuple):
    """A member's hyperparameter overrides, its depth, and its width relative to the preset's."""

    variant: Variant
    depth: int = 2
    width: float = 1


_EFFORTS = {
    "fast": _Effort(2, 48, 128, 62, 62, 180_000, 103, 5e-3, 0.1, 0.2),
    "default": _Effort(5, 64, 192, 62, 93, 350_000, 103, 4.5e-3, 0.05, 0.2),
    "best": _Effort(5, 96, 192, 72, 72, 350_000, 172, 6e-3, 0.02, 0.3, "cycles"),
}
_SETTLING_BATCH = 172  # the batch size for which `Recipe.settled_share` was chosen
_WIDTH_FOR_CLASSES = 96  # the most to which many classes widen a network
_BEST_OVER_DEFAULT = 7  # in members
_WEIGHT_DECAY = 0.3
_SELECTIVE = InputRates(scales=250, scale_decay=6.6, curves=15)
# Second-order solvers need smooth activations. Levenberg-Marquardt is for small networks, and for
# more digits than float32 has.
_FULL_BATCH: dict[str, dict[str, Any]] = {
    "gd": {"epochs": 500},
    "lbfgs": {"epochs": 500, "activation": "silu"},
    "newton": {"epochs": 100, "activation": "silu"},
    "lm": {"epochs": 200, "activation": "tanh", "hidden": (16, 16), "precision": "float64"},
}
# The variants, ordered so that each adds the most to an ensemble of those before it.
_VARIANTS = [
    _Shape(Variant()),
    _Shape(Variant(dropout=0.0, weight_decay=0.03, input_rates=InputRates())),
    _Shape(
        Variant(
            activation="tanh", dropout=0.1, weight_decay=0.1, input_rates=InputRates(250, 2.2, 15)
        )
    ),
    _Shape(Variant(weight_decay=0.15, input_rates=InputRates(250, 3.3, curves=1))),
    _Shape(Variant(weight_decay=0.2, input_rates=InputRates(400, 24, 15))),
    _Shape(Variant(dropout=0.15, weight_decay=0.1), depth=3),
    _Shape(Variant(dropout=0.3)),
    _Shape(Variant(learning_rate=2e-3, weight_decay=0.05)),
    _Shape(Variant(learning_rate=0.012, dropout=0.1, weight_decay=0.1), width=2 / 3),
    _Shape(Variant(activation="relu", dropout=0.15, weight_decay=0.1)),
    _Shape(Variant(dropout=0.4, weight_decay=0.05), width=2),
    _Shape(Variant(), depth=3, width=5 / 3),
]
_MOST_VARIANTS = 40  # the most variants under a time limit. They repeat, with other seeds.
_HELD_OUT = 0.2
_SHAPES = {"hidden", "activation", "output"}
_LEAST_ROWS_TO_HOLD_OUT = 20
_FEW_COLUMNS = 100
_UNVALIDATED_EPOCHS = 21.6  # A run with no early stopping must be short enough not to overfit.
_FEW_ROWS = 2000  # below this, no row can be spared, and training again costs next to nothing


def choose_recipe(given: Settings, head: Head, table: Profile) -> Recipe:
    """Return a fit's hyperparameters: those in `given`, and the preset's choices for the rest."""
    check_limit("members", given.n_members or 1)
    needs_holdout = bool(given.metric or given.time_column is not None or table.has_groups)
    wants_validation = needs_holdout or table.has_validation or given.validation_fraction
    is_memorised = table.is_truth_table and not wants_validation
    names, is_smooth = model_settings(given), given.preset == "smooth"
    solver = "lm" if is_smooth else given.solver or "adamw"
    recipe = replace(_plain(table), auto_architecture=given.bias and _SHAPES.isdisjoint(names))
    # Without early stopping, a run overfits. So even with validation_fraction=0, rows are first
    # held out to choose the number of epochs.
    is_open = not (given.epochs or given.C or is_memorised) and "batch_size" in OPTIONS[solver]
    is_unvalidated = given.validation_fraction == 0 and not table.has_validation
    finds_length = is_unvalidated and is_open and table.n_rows >= _LEAST_ROWS_TO_HOLD_OUT
    if is_memorised:  # There are no other rows to generalise to.
        recipe = replace(recipe, dropout=0.0, weight_decay=0.0, validation_fraction=0.0)
    elif effort := _EFFORTS.get(given.preset):
        recipe = replace(recipe, n_members=max(effort.n_members, 5 * (table.n_rows < _FEW_ROWS)))
        # The enriched recipe was chosen under Adam, and its steps suit no other solver.
        if issubclass(RULES.get(solver, Rule), Adam):
            is_validated = finds_length or not is_unvalidated
            recipe = _enriched(recipe, effort, given, head, table, is_validated)
            recipe = _varied(recipe, effort, given, table)
    recipe = _suited_to_solver(recipe, given, solver)
    is_gaussian = (head.loss, head.output) == ("squared", "identity") and not table.n_classes
    is_unguided = not (needs_holdout or given.C) and given.validation_fraction is None
    if is_smooth:
        recipe = _smooth(recipe, given, table, _HELD_OUT * needs_holdout)
    elif solver == "lm" and is_gaussian and is_unguided:
        recipe = replace(recipe, by_evidence=True, gp_init=True, validation_fraction=0.0)
    if given.hidden == ():  # A linear model has no curves, and does not clip far values.
        recipe = replace(recipe, encoder=replace(recipe.encoder, knee=STRAIGHT, n_knots=0))

    chosen: dict[str, Any] = {k: value for k, value in names.items() if k in recipe.settings}
    if is_smooth:  # Its solver is fixed, and it has `n_members` for each target.
        chosen |= {"solver": solver, "n_members": recipe.n_members}
    recipe = replace(recipe, **chosen)
    holdout = _HELD_OUT if finds_length else recipe.validation_fraction
    is_small = given.preset == "plain" and table.n_rows < _FEW_ROWS
    # A lone member would miss rows that cannot be spared: a small table's, or perhaps the newest.
    is_short = table.has_time or (is_small and given.validation_fraction is None)
    refit = finds_length or is_smooth or (is_short and recipe.n_members == 1)
    # Of a stream, only a share of the sample is held out. The shifts that give quantiles their
    # coverage hold only for the weights on which they were measured.
    is_final = refit or table.is_streamed or head.unscaled_loss.quantiles
    finishes = recipe.enriched and holdout > 0 and not is_final
    return replace(recipe, holdout_fraction=holdout, refit=refit and holdout > 0, finishes=finishes)


def _plain(table: Profile) -> Recipe:
    batch_size = int(np.clip(2 ** round(np.log2(table.n_rows) / 2), 16, 512))
    n_steps = 80 * table.n_rows**0.5
    return Recipe(
        hidden=(256, 256) if table.n_rows > 2000 else (128, 128),
        epochs=int(np.clip(n_steps * batch_size / table.n_rows, 10, 200)),
        batch_size=batch_size,
        learning_rate=4e-3,
        schedule="one_cycle",
        dropout=0.1 if table.n_classes else 0.0,
        weight_decay=float(np.clip(12 / table.n_rows**0.5, 0.1, 1).round(2)),
        validation_fraction=_HELD_OUT,
    )


def _enriched(
    recipe: Recipe, effort: _Effort, given: Settings, head: Head, table: Profile, is_validated: bool
) -> Recipe:
    """Return the recipe with embeddings, input scales, activation mixes and tuned Adam settings.

    `is_validated` says whether the members will have validation rows, and so early stopping.
    """
    size = (table.n_rows / 10_000) ** 0.5
    # Hundreds of columns or classes make a step costly. Take fewer steps, on more rows each.
    breadth = max(1.0, (table.n_columns + table.n_classes) / 256) ** 0.5
    usual_batch = min(effort.batch_size * size * breadth**0.5, 1024)
    batch_size = given.batch_size or int(max(usual_batch, 16))
    epochs = (effort.epochs if is_validated else _UNVALIDATED_EPOCHS) / breadth**0.5
    epochs *= min(1.0, effort.most_rows / breadth / table.n_rows) ** 0.5
    epochs = float(np.clip(epochs * batch_size / usual_batch, 3, 900))  # as many steps in any case
    if is_validated and table.n_rows < _FEW_ROWS and not given.batch_size:
        epochs = max(epochs, effort.epochs_on_few_rows / breadth**0.5)
    schedule, loss = _schedule(effort, given, epochs, is_validated), head.unscaled_loss
    unit = 2 ** N_CYCLES.get(schedule, 1) - 1  # so that each cycle ends with an epoch
    # Counts that are mostly zero overfit quickly, so lower the learning rate and raise the decay.
    caution = round(min(1.0, table.zeros / 0.75) ** 2, 2) * (loss.targets == "counts")
    # Quick scales need both their decay and a rate that is annealed.
    is_selective = given.weight_decay != 0 and not given.C and given.schedule != "constant"
    n_vectors = round(_width(effort, table) / 16 / breadth**0.5)
    return replace(
        recipe,
        hidden=(16 * max(min(4, effort.width // 16), n_vectors),) * 2,
        activation="silu",
        epochs=unit * max(1, round(epochs / unit)),
        batch_size=batch_size,
        learning_rate=effort.learning_rate / 3**caution,
        schedule=schedule,
        dropout=round(effort.dropout * _need_of_dropout(table), 3),
        weight_decay=_WEIGHT_DECAY * 6.75**caution,
        embedding_rate=0.1**caution,
        # Smaller batches take more steps on the same rows.
        settled_share=Recipe.settled_share * effort.batch_size / _SETTLING_BATCH,
        # Whoever sets the length or the schedule is ready to wait for it.
        min_gain=0.0 if given.epochs or given.schedule else effort.min_gain,
        encoder=EncoderConfig(knee=1.5, n_knots=64, max_one_hot=16, embed_categories=True),
        enriched=True,
        input_rates=_SELECTIVE if is_selective else InputRates(),
        # Label smoothing would drown a rare class, and only calibration can undo it.
        label_smoothing=0.1 * table.balance * (loss.is_log_loss and is_validated),
        # bfloat16 costs classifiers no accuracy, but adds up to 12% error on noiseless regression.
        precision="bfloat16" if table.has_quick_bfloat16 and loss.is_log_loss else "float32",
    )


def _schedule(effort: _Effort, given: Settings, epochs: float, is_validated: bool) -> str:
    """Return the schedule. More cycles let a run stop sooner, but each needs a few epochs."""
    if not is_validated or (given.epochs or epochs) < 12:
        return "one_cycle"
    return effort.schedule if epochs >= 53 and not given.epochs else "cycles"


def _width(effort: _Effort, table: Profile) -> float:
    """Return the hidden layers' width, which grows with classes, text columns and dropout."""
    usual = min(effort.width * max(1, table.n_classes / 2) ** 0.25, _WIDTH_FOR_CLASSES)
    # Many common classes need a certain width, whatever the effort.
    least = 54 * (table.n_classes * table.balance**0.5 / 2) ** 0.22
    width = max(usual, least) * (1 + table.n_texts) / (1 - 0.3 * _need_of_dropout(table)) ** 2
    return float(min(width, effort.widest))


def _need_of_dropout(table: Profile) -> float:
    """Return a share from 0 to 1. Dropout helps only with enough categories to identify a row."""
    return min(max(table.n_categories - 10, 0), 6) / 6


def _varied(recipe: Recipe, effort: _Effort, given: Settings, table: Profile) -> Recipe:
    """Return the recipe with different hyperparameters for different members, where that helps.

    Settings that the user has given are never varied.
    """
    is_small = table.n_rows < _FEW_ROWS and table.n_columns <= _FEW_COLUMNS
    is_cautious = recipe.embedding_rate < 0.5
    # Beside members whose rates rare events have lowered, the next variant has the usual ones.
    rate, decay = effort.learning_rate, _WEIGHT_DECAY
    bold = _Shape(Variant(learning_rate=rate, weight_decay=decay, embedding_rate=1.0))
    shapes = [_VARIANTS[0], bold, *_VARIANTS[1:]] if is_cautious else _VARIANTS
    n_variants = 2 if is_small or is_cautious else 1
    if given.preset == "best":
        n_variants = _MOST_VARIANTS if table.has_time_limit else _BEST_OVER_DEFAULT * n_variants
    elif given.preset != "default" or n_variants == 1 or given.n_members:
        return recipe
    fixed = set(model_settings(given))
    fixed |= _SHAPES if _SHAPES & fixed else set()
    fixed |= {"dropout", "weight_decay"} if given.C else set()
    fixed |= set() if recipe.input_rates == _SELECTIVE else {"input_rates"}
    variants = []
    for number in range(given.n_members or N_FOLDS * n_variants):
        variant, depth, width = shapes[number // N_FOLDS % len(shapes)]
        hidden = (16 * round(width * recipe.hidden[0] / 16),) * depth
        variants.append(replace(variant, hidden=hidden).without(fixed))
    return replace(recipe, n_members=len(variants), variants=tuple(variants))


def _suited_to_solver(recipe: Recipe, given: Settings, solver: str) -> Recipe:
    """Adapt a recipe that was tuned for Adam to `solver`, removing settings that do not apply."""
    if given.C:  # Whoever sets C has chosen how to regularise.
        recipe = replace(recipe, dropout=0.0, weight_decay=0.0)
    if "batch_size" not in OPTIONS[solver]:
        recipe = replace(recipe, batch_size=None, learning_rate=None, schedule=None)
        return replace(recipe, dropout=0.0, weight_decay=0.0, **_FULL_BATCH[solver])
    if not RULES[solver].steps_like_adam:
        return replace(recipe, learning_rate=3 * RULES[solver].learning_rate, weight_decay=0.0)
    return recipe


def _smooth(recipe: Recipe, given: Settings, table: Profile, held_out: float) -> Recipe:
    variants = smooth_variants(given, table)
    recipe = replace(recipe, **variants[0].without(["target"]).changes, variants=variants)
    return replace(recipe, n_members=len(variants), by_evidence=True, validation_fraction=held_out)
