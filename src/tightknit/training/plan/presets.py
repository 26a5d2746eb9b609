"""The one place where unset settings get their values, from a table's size and types."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tightknit.core.losses import CLASS_LOSSES, LOSSES, REAL_LOSSES
from tightknit.core.own_losses import check_loss, loss_named, make_loss
from tightknit.core.updates import RULES, Adam, Rule
from tightknit.encoding.block import STRAIGHT, EncoderConfig
from tightknit.model.recipe import N_FOLDS, Recipe
from tightknit.runtime.checks import check_limit
from tightknit.runtime.diagnostics import InputError, option
from tightknit.solvers.catalogue import OPTIONS, check_options
from tightknit.training.plan.profile import Profile
from tightknit.training.plan.smooth_preset import BY_EVIDENCE, smooth_choices, suits_evidence


class _Effort(NamedTuple):
    n_members: int
    width: int  # for one amount or two classes, with no text or dropout
    widest: int
    n_steps: int  # at most, on 10,000 rows
    batch_size: int = 172  # on 10,000 rows
    learning_rate: float = 6e-3
    weight_decay: float = 0.45
    least_gain: float = 0.02  # see `KeepBest`


_EFFORTS = {
    "fast": _Effort(2, 54, 128, 2000),
    "default": _Effort(5, 96, 192, 3333),
    "best": _Effort(5, 192, 192, 5000, 115, 5e-3, 0.3, 0.0),
}
# Curvature says little about ReLU's kinks. Levenberg-Marquardt is for small networks, and for
# more digits than float32 has.
_FULL_BATCH: dict[str, dict[str, Any]] = {
    "gd": {"epochs": 500},
    "lbfgs": {"epochs": 500, "activation": "silu"},
    "newton": {"epochs": 100, "activation": "silu"},
    "lm": {"epochs": 200, "activation": "tanh", "hidden": (16, 16), "precision": "float64"},
}
# In the order of what each adds to those before it. "depth" and "width" scale the preset's layers.
_VARIANTS: list[dict[str, Any]] = [
    {},
    {"dropout": 0.0, "weight_decay": 0.03},
    {"depth": 3, "dropout": 0.15, "weight_decay": 0.1},
    {"dropout": 0.3},
    {"activation": "tanh", "dropout": 0.1, "weight_decay": 0.1},
    {"learning_rate": 2e-3, "weight_decay": 0.05},
    {"width": 2 / 3, "learning_rate": 0.012, "dropout": 0.1, "weight_decay": 0.1},
    {"activation": "relu", "dropout": 0.15, "weight_decay": 0.1},
    {"width": 2, "dropout": 0.4, "weight_decay": 0.05},
    {"depth": 3, "width": 5 / 3},
]
# Beside cautious members, for rare events that the columns foretell well after all.
_BOLD = {"learning_rate": 6e-3, "weight_decay": 0.45, "level_pace": 1.0}
_MOST_VARIANTS = 40  # that a time limit has room for. They repeat, from other first weights.
_HELD_OUT = 0.2
_SHAPES = {"hidden", "activation", "output"}
_LEAST_ROWS_TO_SCOUT = 20
_FEW_COLUMNS = 100
_UNWATCHED_ROWS = 172_500  # that a run goes through, on 10,000
_FEW_ROWS = 2000  # below this, no row can be spared, and training again costs next to nothing


def choose_recipe(given: dict[str, Any], table: Profile) -> Recipe:
    check_limit("members", given.get("n_members", 1))
    chosen: dict[str, Any] = {"preset": "default", "bias": True, "solver": "adamw"}
    chosen |= given | _head(given, table)
    # The recipe's parts were chosen under Adam, and their steps suit no other solver.
    is_adam = issubclass(RULES.get(chosen["solver"], Rule), Adam)
    preset: dict[str, Any] = _plain(table) | {
        "is_free": chosen["bias"] and _SHAPES.isdisjoint(given)
    }
    effort = _EFFORTS.get(chosen["preset"])
    # With nothing to stop it, a run learns the noise. So its length is found on held-out rows.
    is_open = {"epochs", "C"}.isdisjoint(given) and "batch_size" in OPTIONS[chosen["solver"]]
    is_unwatched = given.get("validation_fraction") == 0 and not table.has_validation
    if is_unwatched and is_open and table.n_rows >= _LEAST_ROWS_TO_SCOUT:
        chosen["scouting"] = _HELD_OUT
    if effort:
        n_members = max(effort.n_members, 5 * (table.n_rows < _FEW_ROWS))
        preset |= {"n_members": n_members, "calibrated": True}
        if is_adam:
            preset |= _enriched(effort, table, chosen)
            preset |= _varied(preset, given, table, chosen["preset"])
    elif chosen["preset"] == "smooth":
        choices = _suited_to_solver(preset, given, "lm") | smooth_choices(given, chosen, table)
        return Recipe({}).changed(**choices)
    elif table.n_rows < _FEW_ROWS and "validation_fraction" not in given:
        preset |= {"refit": True}
    is_unguided = {"C", "validation_fraction", "metric", "time_column"}.isdisjoint(given)
    if chosen["solver"] == "lm" and is_unguided and suits_evidence(chosen, table):
        preset |= BY_EVIDENCE | {"piloted": True}
    style: EncoderConfig = preset.get("style", EncoderConfig())
    style = replace(style, time=table.time, exposure=table.exposure)
    if given.get("hidden") == ():  # A linear model has no curves, and bends no far value back.
        style = replace(style, knee=STRAIGHT, n_knots=0)
    preset["style"] = replace(style, text_model=given.get("text_model"))
    preset["directions"] = table.directions
    return Recipe({}).changed(**_suited_to_solver(preset, given, chosen["solver"]) | chosen)


def _enriched(effort: _Effort, table: Profile, chosen: dict[str, Any]) -> dict[str, Any]:
    size = (table.n_rows / 10_000) ** 0.5
    # Hundreds of columns or classes make a step dear. Take fewer steps, on more rows each.
    breadth = max(1.0, (table.n_columns + table.n_classes) / 256) ** 0.5
    batch_size = chosen.get(
        "batch_size", int(np.clip(effort.batch_size * size * breadth**0.5, 16, 1024))
    )
    is_watched = (
        chosen.get("validation_fraction") != 0 or table.has_validation or "scouting" in chosen
    )
    # A run that nothing can stop must be short enough not to learn the noise.
    n_steps = (
        (effort.n_steps if is_watched else _UNWATCHED_ROWS / effort.batch_size) * size / breadth
    )
    n_steps *= 1 if table.time is None else 0.7  # The last refinements do not carry over in time.
    epochs = float(np.clip(n_steps * batch_size / (0.8 * table.n_rows), 3, 900))
    has_cycles = is_watched and chosen.get("epochs", epochs) >= 12
    is_log_loss = (loss := loss_named(chosen["loss"])).is_log_loss
    # Where events are rare, a row says little, and under a log link its luck is soon learned.
    caution = round(min(1.0, table.zeros / 0.75) ** 2, 2) * (loss.targets == "counts")
    n_vectors = round(_width(effort, table) / 16 / breadth**0.5)
    return {
        "hidden": (16 * max(min(4, effort.width // 16), n_vectors),) * 2,
        "activation": "silu",
        "epochs": 15 * max(1, round(epochs / 15)) if has_cycles else round(epochs),
        "batch_size": batch_size,
        "learning_rate": effort.learning_rate / 3**caution,
        "schedule": "cycles" if has_cycles else "one_cycle",
        # It repays its time only where rows are few, or many categories single each one out.
        "dropout": max(0.1 * (table.n_rows < _FEW_ROWS), _label_dropout(table)),
        "weight_decay": effort.weight_decay * 4.5**caution,
        "level_pace": 0.1**caution,
        # Whoever sets the length or the schedule is ready to wait for it.
        "least_gain": effort.least_gain if {"epochs", "schedule"}.isdisjoint(chosen) else 0.0,
        "style": EncoderConfig(knee=1.5, n_knots=64, max_one_hot=16, embed_categories=True),
        "enriched": True,
        # Smoothing would drown a rare class, and only calibration can undo it.
        "smoothing": 0.1 * table.balance * (is_log_loss and is_watched),
        # Rounding costs classes nothing, but noiseless amounts up to an eighth more error.
        "precision": "bfloat16" if table.has_quick_bfloat16 and is_log_loss else "float32",
    }


def _width(effort: _Effort, table: Profile) -> float:
    """Wider for more classes, of which rare ones count for little, for text and for dropout."""
    n_classes = max(2, table.n_classes * table.balance**0.5)
    width = effort.width * (n_classes / 2) ** 0.22 / (1 - _label_dropout(table)) ** 2
    return float(min(width * (1 + table.n_texts), effort.widest))


def _label_dropout(table: Profile) -> float:
    return min(max(table.n_categories - 10, 0), 6) / 20


def _varied(
    preset: dict[str, Any], given: dict[str, Any], table: Profile, name: str
) -> dict[str, Any]:
    """Members that differ, in nothing that the user has set. A large table needs fewer."""
    is_small = table.n_rows < _FEW_ROWS and table.n_columns <= _FEW_COLUMNS
    is_cautious = preset["level_pace"] < 0.5
    kinds = [{}, _BOLD, *_VARIANTS[1:]] if is_cautious else _VARIANTS
    if name == "best":
        n_variants = int(np.clip(round(5 * (8000 / table.n_rows) ** 0.5), 3, 8))
        n_members = N_FOLDS * (_MOST_VARIANTS if table.has_time_limit else n_variants)
    elif name == "default" and (is_small or is_cautious) and "n_members" not in given:
        n_members = 2 * N_FOLDS
    else:
        return {}
    fixed = {*given, *_SHAPES} if _SHAPES & given.keys() else set(given)
    fixed |= {"dropout", "weight_decay"} if "C" in given else set()
    variants = []
    for number in range(n_members := given.get("n_members", n_members)):
        variant = dict(kinds[number // N_FOLDS % len(kinds)])
        width = 16 * round(variant.pop("width", 1) * preset["hidden"][0] / 16)
        variant["hidden"] = (width,) * variant.pop("depth", 2)
        variants.append({key: value for key, value in variant.items() if key not in fixed})
    choices = {"n_members": n_members, "variants": tuple(variants)}
    if name == "best" and table.time is None:  # Of many rows, a tenth are enough to judge by.
        share = np.interp(table.n_rows, (_FEW_ROWS, 3 * _FEW_ROWS), (_HELD_OUT, 0.1))
        choices["validation_fraction"] = round(float(share), 2)
    return choices


def _plain(table: Profile) -> dict[str, Any]:
    batch_size = int(np.clip(2 ** round(np.log2(table.n_rows) / 2), 16, 512))
    n_steps = 80 * table.n_rows**0.5
    return {
        "hidden": (256, 256) if table.n_rows > 2000 else (128, 128),
        "activation": "relu",
        "epochs": int(np.clip(n_steps * batch_size / table.n_rows, 10, 200)),
        "batch_size": batch_size,
        "learning_rate": 4e-3,
        "schedule": "one_cycle",
        "dropout": 0.1 if table.n_classes else 0.0,
        "weight_decay": float(np.clip(12 / table.n_rows**0.5, 0.1, 1).round(2)),
        "validation_fraction": _HELD_OUT,
        "n_members": 1,
        "precision": "float32",
    }


def _head(given: dict[str, Any], table: Profile) -> dict[str, Any]:
    """The loss and the output function, which must suit each other and the targets."""
    if not table.n_classes:
        usual = "absolute" if given.get("metric") == "mae" and "output" not in given else "squared"
        implied = max((name for name in LOSSES if LOSSES[name].setting in given), default=usual)
        loss = check_loss("for regression, loss", given.get("loss", implied), REAL_LOSSES)
    else:
        separate = table.multilabel or table.n_classes == 2
        usual = "logistic" if separate else "cross_entropy"
        by_output = {None: usual, "softmax": "cross_entropy", "sigmoid": "logistic"}
        implied = by_output.get(given.get("output"), "squared")
        loss = check_loss("a Classifier's loss", given.get("loss", implied), CLASS_LOSSES)
    checked = make_loss(loss, given)
    usual = "sigmoid" if checked.is_own and table.n_classes else "identity"
    output = given.get("output", checked.output or usual)
    checked.check_output(output)
    if table.multilabel and output == "softmax":
        raise InputError(
            f"Softmax picks one class a row. For several labels, use {option('loss', 'logistic')}."
        )
    return {"loss": loss, "output": output, "quantiles": checked.quantiles or None}


def _suited_to_solver(preset: dict[str, Any], given: dict[str, Any], solver: str) -> dict[str, Any]:
    """A preset's values are for Adam. Other solvers take what they can use of them."""
    options = ("batch_size", "learning_rate", "schedule", "dropout", "weight_decay")
    check_options(solver, {name: given.get(name) for name in options})
    if "C" in given:  # whoever sets C has chosen how to regularise
        preset = preset | {"dropout": 0.0, "weight_decay": 0.0}
    if "batch_size" not in OPTIONS[solver]:
        if given.get("precision") == "bfloat16":
            raise InputError(
                f"{option('solver', solver)} compares values too close for "
                f"{option('precision', 'bfloat16')}. Use 'float32', or a mini-batch solver."
            )
        unused = dict.fromkeys(options) | {"dropout": 0.0, "weight_decay": 0.0}
        return preset | unused | _FULL_BATCH[solver]
    if not RULES[solver].steps_like_adam:
        return preset | {"learning_rate": 3 * RULES[solver].learning_rate, "weight_decay": 0.0}
    return preset
