"""How the presets differ for survival, whose targets are noisier than most."""

from dataclasses import replace

import numpy as np

from tightknit.model.recipe import N_FOLDS, InputRates, Recipe, Variant
from tightknit.model.settings import Settings, model_settings
from tightknit.training.plan.profile import Profile

_MOST_ONE_HOT = 100  # so that the linear model has a slope for each hospital or region
_MOST_EXTRA_DECAY, _ROWS_FOR_USUAL_DECAY = 4.0, 50_000
_SMOOTH_CURVES = InputRates(curves=3)


def for_survival(recipe: Recipe, given: Settings, table: Profile) -> Recipe:
    """Return the recipe with more weight decay and, by default, five shallow members as well."""
    if not recipe.enriched:
        return recipe
    recipe = replace(recipe, encoder=replace(recipe.encoder, max_one_hot=_MOST_ONE_HOT))
    if given.weight_decay is None:
        factor = np.clip((_ROWS_FOR_USUAL_DECAY / table.n_rows) ** 0.5, 1, _MOST_EXTRA_DECAY)
        recipe = replace(recipe, weight_decay=round(float(factor * recipe.weight_decay), 2))
    if given.preset != "default" or given.n_members or not recipe.holdout_fraction:
        return recipe
    shallow = Variant(hidden=recipe.hidden[:1], input_rates=_SMOOTH_CURVES)
    variants = (Variant(),) * N_FOLDS + (shallow.without(model_settings(given)),) * N_FOLDS
    return replace(recipe, n_members=len(variants), variants=variants)
