"""What the commands need to know about a fitted model."""

import warnings
from collections import Counter, defaultdict
from itertools import compress, islice
from pathlib import Path
from typing import Any

from tightknit.backends.choice import check_device
from tightknit.tables.sheet import counted, listing
from tightknit.tables.table import Table

_MOST_LABELS = 1000  # that are remembered for a warning


def load_model(path: Path, n_jobs: int | None = None, device: str = "cpu") -> Any:
    from tightknit import load

    check_device(device)
    model: Any = load(path)
    if not hasattr(model, "predict"):
        raise ValueError(f"{path} holds a function's approximation. Open it with tightknit.load.")
    model.set_params(device=device)
    return model if n_jobs is None else model.set_params(n_jobs=n_jobs)


class UnknownLabels:
    """Counts the rows whose categories the model cannot tell apart."""

    def __init__(self, model: Any) -> None:
        self._encoder = model._fitted.encoder
        self._n_rows, self._labels = Counter[int](), defaultdict[int, set[str]](set)

    def add(self, X: Table) -> None:
        for i, column in enumerate(X.categories):
            unknown = self._encoder.unknown_labels(i, column)
            self._n_rows[i] += int(unknown[column.codes[column.codes >= 0]].sum())
            room = _MOST_LABELS - len(self._labels[i])
            self._labels[i].update(islice(compress(column.labels, unknown), room))

    def warn(self) -> None:
        for i, n_rows in (+self._n_rows).items():
            kinds, labels = self._encoder.schema.by_name(), sorted(self._labels[i])
            name = [name for name, kind in kinds.items() if kind == "category"][i]
            named = (
                listing(labels, 5) if len(labels) < _MOST_LABELS else listing(labels[:5]) + ", ..."
            )
            warnings.warn(
                f"Column {name!r}: {counted(n_rows, 'row')} with a category that was unseen or "
                f"rare in training: {named}.",
                stacklevel=2,
            )


def is_classifier(model: Any) -> bool:
    return hasattr(model, "classes_")


def is_multilabel(model: Any) -> bool:
    return is_classifier(model) and len(model.target_names_) > 1


def quantiles_of(model: Any) -> tuple[float, ...]:
    """The quantiles that the model predicts for each target, if it predicts quantiles."""
    return tuple(model.settings_["quantiles"]) if model.settings_["loss"] == "quantile" else ()
