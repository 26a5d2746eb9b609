"""The facts about a table, its targets and the fit from which a preset picks hyperparameters."""

import math
from dataclasses import dataclass

from tightknit.backends.choice import has_quick_bfloat16
from tightknit.data_checks.truth_tables import is_truth_table
from tightknit.runtime.checks import check_limit
from tightknit.training.job import Job


@dataclass(frozen=True)
class Profile:
    """The facts about a table and its fit from which a preset chooses the hyperparameters."""

    n_rows: int
    n_columns: int
    n_targets: int = 1
    n_categories: int = 0  # columns
    n_texts: int = 0
    n_classes: int = 0  # 0 for real targets
    balance: float = 1.0  # 1 if the classes are equally common, and near 0 if one is rare
    zeros: float = 0.0  # the share of the real targets that are 0
    is_truth_table: bool = False  # it gives a small function's value for every input
    has_validation: bool = False  # the user gave X_val
    is_streamed: bool = False  # some rows are outside the in-memory sample, or on other ranks
    has_time: bool = False
    has_groups: bool = False
    has_time_limit: bool = False
    has_quick_bfloat16: bool = False

    @classmethod
    def of(cls, job: Job) -> "Profile":
        rows, kinds = job.rows, job.rows.table.schema.kinds
        for column in rows.table.categories:
            check_limit("categories in one column", len(column.labels), "Leave identifiers out.")
        return cls(
            rows.n_in_all(),
            len(kinds),
            len(rows.y.names),
            kinds.count("category"),
            kinds.count("text"),
            is_truth_table=is_truth_table(rows),
            has_validation=job.validation is not None,
            is_streamed=bool(rows.unsampled),
            has_time=job.roles.time is not None,
            has_groups=rows.groups is not None,
            has_time_limit=job.options.time_limit < math.inf,
            has_quick_bfloat16=all(rows.ranks.gathered(has_quick_bfloat16(job.options.device))),
            **job.hooks.target_profile(job.task, rows),
        )
