"""The error that a diverged run raises, with its likely cause."""

import numpy as np

from tightknit.core.activations import activation_named
from tightknit.core.missing_targets import filled
from tightknit.core.own_losses import OwnLoss
from tightknit.model.recipe import Recipe
from tightknit.runtime.diagnostics import InputError, option
from tightknit.training.shared.training_set import TrainingSet


def divergence_error(training: TrainingSet, recipe: Recipe, epoch: int) -> InputError:
    """Return the error for a run that diverged.

    It blames a user's own loss if that fails even for the best constant, which no learning rate
    would cure.
    """
    rate, loss = recipe.learning_rate, training.loss
    remedy = f"Lower {option('learning_rate')}, which is {rate:g}" if rate else "Try another solver"
    if not isinstance(loss, OwnLoss):
        return InputError(f"Training diverged in epoch {epoch}. {remedy}.")
    targets, named = filled(training.data.targets), option("loss", training.task.head.loss)
    output = activation_named(loss.chained_output(training.output))
    constant = output.value(np, training.baseline.scores).astype(targets.dtype)
    advice = "write the loss so that it is finite, and not too steep, for every z"
    if operation := loss.failing_operation(np.broadcast_to(constant, targets.shape), targets):
        return InputError(
            f"{named} cannot be computed for these targets: its {operation!r} overflows or is "
            f"undefined in {targets.dtype}. Rescale y, or {advice}."
        )
    return InputError(f"Training diverged in epoch {epoch} under {named}. {remedy}, or {advice}.")
