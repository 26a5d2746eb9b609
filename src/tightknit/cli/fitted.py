"""What the commands need to know about a fitted model."""

import warnings
from pathlib import Path
from typing import Any

from tightknit.cli.reading import Needs
from tightknit.cli.terminal import counted
from tightknit.tables.sheet import listing
from tightknit.tables.table import Kind, Table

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


def warn_of_unknown_labels(model: Any, X: Table) -> None:
    names = (
        [name for name, kind in model.columns_.items() if kind == "category"]
        if X.categories
        else []
    )
    for i, (name, column) in enumerate(zip(names, X.categories, strict=True)):
        unknown = model._fitted.encoder.unknown_labels(i, column)
        if n_rows := int(unknown[column.codes[column.codes >= 0]].sum()):
            labels = [label for label, flag in zip(column.labels, unknown, strict=True) if flag]
            warnings.warn(
                f"Column {name!r}: {counted(n_rows, 'row')} with a category that was unseen or "
                f"rare in training: {listing(labels, 5)}.",
                stacklevel=2,
            )


def is_classifier(model: Any) -> bool:
    return hasattr(model, "classes_")


def is_multilabel(model: Any) -> bool:
    return is_classifier(model) and len(model.target_names_) > 1


def quantiles_of(model: Any) -> tuple[float, ...]:
    """The quantiles that the model predicts for each target, if it predicts quantiles."""
    return tuple(model.settings_["quantiles"]) if model.settings_["loss"] == "quantile" else ()
