"""The one place where unset settings get their values, from a table's size and types."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tightknit.core.checks import check_choice
from tightknit.core.losses import LOSSES, Loss
from tightknit.core.updates import RULES
from tightknit.models.recipe import Recipe
from tightknit.models.tasks import CLASS_LOSSES, REAL_LOSSES
from tightknit.solvers.catalogue import OPTIONS, check_options


@dataclass(frozen=True)
class Profile:
    """All that a preset may know about a table."""

    n_rows: int
    n_columns: int
    n_classes: int = 0  # 0 for real targets
    multilabel: bool = False


def choose_recipe(given: dict[str, Any], table: Profile) -> Recipe:
    chosen: dict[str, Any] = {
        "preset": "default",
        "bias": True,
        "precision": "float32",
        "solver": "adamw",
    }
    chosen |= {"C": None, "delta": None, "quantiles": None, **given, **_head(given, table)}
    return Recipe(**_suited_to_solver(_plain(table), given, chosen["solver"]) | chosen)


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
        "weight_decay": 0.1,
        "validation_fraction": 0.1,
        "n_members": 1,
    }


def _head(given: dict[str, Any], table: Profile) -> dict[str, Any]:
    """The loss and the output function, which must suit each other and the targets."""
    if not table.n_classes:
        implied = "quantile" if "quantiles" in given else "huber" if "delta" in given else "squared"
        loss = check_choice("a Regressor's loss", given.get("loss", implied), REAL_LOSSES)
    else:
        separate = table.multilabel or table.n_classes == 2
        usual = "logistic" if separate else "cross_entropy"
        implied = {None: usual, "softmax": "cross_entropy", "sigmoid": "logistic"}.get(
            given.get("output"), "squared"
        )
        loss = check_choice("a Classifier's loss", given.get("loss", implied), CLASS_LOSSES)
    output = given.get("output", LOSSES[loss].output or "identity")
    checked = Loss.checked(loss, given.get("delta"), given.get("quantiles"))
    checked.check_output(output)
    if table.multilabel and output == "softmax":
        raise ValueError("Softmax picks one class a row. For several labels, use loss='logistic'.")
    quantiles = checked.numbers if loss == "quantile" else None
    return {"loss": loss, "output": output, "quantiles": quantiles}


def _suited_to_solver(preset: dict[str, Any], given: dict[str, Any], solver: str) -> dict[str, Any]:
    """A preset's values are for Adam. Other solvers take what they can use of them."""
    options = ("batch_size", "learning_rate", "schedule", "dropout", "weight_decay")
    check_options(solver, {name: given.get(name) for name in options})
    if "C" in given:  # whoever sets C has chosen how to regularise
        preset = preset | {"dropout": 0.0, "weight_decay": 0.0}
    if "batch_size" not in OPTIONS[solver]:
        unused = dict.fromkeys(options) | {"dropout": 0.0, "weight_decay": 0.0}
        return preset | unused | {"epochs": 500}
    if solver in ("sgd", "adagrad"):
        return preset | {"learning_rate": 3 * RULES[solver].learning_rate, "weight_decay": 0.0}
    return preset
