"""A table's size and types."""

from dataclasses import dataclass, field, replace

import numpy as np

from tightknit.model.task import Classification
from tightknit.runtime.checks import check_limit
from tightknit.tables.rows import Rows


@dataclass(frozen=True)
class Profile:
    """All that a preset may know about a table and its fit."""

    n_rows: int
    n_columns: int
    n_classes: int = 0  # 0 for real targets
    multilabel: bool = False
    balance: float = 1.0  # of the classes: 1 if they are equally common, and near 0 if one is rare
    has_validation: bool = False  # the user gave rows for it
    time: int | None = None  # the position of the time column
    n_categories: int = 0  # of the columns
    n_texts: int = 0
    has_groups: bool = False
    has_time_limit: bool = False
    has_quick_bfloat16: bool = False  # of the hardware that trains on it
    exposure: int | None = None
    directions: dict[int, int] = field(default_factory=dict)
    zeros: float = 0.0  # their share of the real targets

    @classmethod
    def of(
        cls,
        rows: Rows,
        classes: Classification | None,
        has_validation: bool,
        time: int | None = None,
    ) -> "Profile":
        for column in rows.table.categories:
            check_limit("categories in one column", len(column.labels), "Leave identifiers out.")
        n_unsampled = sum(rows.ranks.gathered(rows.unsampled.n_rows)) if rows.unsampled else 0
        shape = len(rows) + n_unsampled, len(rows.table.schema.kinds)
        n_categories, n_texts = map(rows.table.schema.kinds.count, ("category", "text"))
        profile = cls(
            *shape,
            has_validation=has_validation,
            time=time,
            n_categories=n_categories,
            n_texts=n_texts,
            has_groups=rows.groups is not None,
        )
        if not classes:
            return replace(profile, zeros=float(np.mean(rows.y.values == 0)))
        check_limit("classes", len(classes.classes), "Are they amounts, for regression?")
        balance = classes.balance(rows.y.values)
        n_classes, multilabel = len(classes.classes), classes.multilabel
        return replace(profile, n_classes=n_classes, multilabel=multilabel, balance=balance)
