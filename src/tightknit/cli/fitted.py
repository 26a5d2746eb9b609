"""What the commands need to know about a fitted model."""

from pathlib import Path
from typing import Any

from tightknit.cli.reading import Needs
from tightknit.tables.table import Kind

_LABEL_KINDS: dict[str, Kind] = {"b": "boolean", "i": "number", "u": "number", "f": "number"}


def load_model(path: Path, n_jobs: int | None) -> tuple[Any, Needs]:
    from tightknit import load

    model: Any = load(path)
    if not hasattr(model, "predict"):
        raise ValueError(f"{path} holds a function's approximation. Open it with tightknit.load.")
    if n_jobs is not None:
        model.set_params(n_jobs=n_jobs)
    kind: Kind = "number"
    if is_multilabel(model):
        kind = "boolean"
    elif is_classifier(model):
        kind = _LABEL_KINDS.get(model.classes_.dtype.kind, "category")
    targets = dict.fromkeys(model.target_names_, kind)
    return model, Needs(model.columns_, targets, model.notes_, hasattr(model, "feature_names_in_"))


def is_classifier(model: Any) -> bool:
    return hasattr(model, "classes_")


def is_multilabel(model: Any) -> bool:
    return is_classifier(model) and len(model.target_names_) > 1


def quantiles_of(model: Any) -> tuple[float, ...]:
    """The quantiles that the model predicts for each target, if it predicts quantiles."""
    return tuple(model.settings_["quantiles"]) if model.settings_["loss"] == "quantile" else ()
