"""The step that narrows a model's learned features to `n_components`."""

from dataclasses import replace

import numpy as np

from tightknit.model.principal_axes import PrincipalAxes
from tightknit.runtime.checks import check_limit
from tightknit.training.fit import Fit, Step
from tightknit.training.job import Job

_MOST_ROWS = 2000


def narrowing(job: Job) -> list[Step]:
    """Return the step, if `n_components` asks for it."""
    if not (n_components := job.settings.n_components):
        return []
    check_limit("components", n_components)

    def narrow(fit: Fit) -> None:
        table = fit.plan.rows.table
        sample = table.take(np.random.default_rng(0).permutation(len(table))[:_MOST_ROWS])
        features = fit.model.features(sample, job.options.hardware)
        fit.model = replace(fit.model, projection=PrincipalAxes.fit(features, n_components))

    return [narrow]
