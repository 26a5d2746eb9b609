"""The step that summarises a model's predictions, so that `check` can tell when they drift."""

from dataclasses import replace

import numpy as np

from tightknit.model.prediction_summary import PredictionSummary
from tightknit.training.fit import Fit

_MOST_ROWS, _MOST_CELLS = 2000, 500_000


def summarise_predictions(fit: Fit) -> None:
    model, data, generator = fit.model, fit.training.data, np.random.default_rng(0)
    n_rows = np.clip(_MOST_CELLS // max(data.values_a_row, model.n_outputs), 200, _MOST_ROWS)
    given = order.unmerged() if (order := fit.plan.rows.order) else None
    sample = data.take(generator.permutation(len(data) if given is None else given)[: int(n_rows)])
    # So few rows are not worth sending to a GPU for each member.
    trained = model.scores_of(sample.features, fit.job.options.hardware._replace(device="cpu"))
    held_out = fit.held_out.scores[generator.permutation(len(fit.held_out.scores))[:_MOST_ROWS]]
    task = model.task
    samples = [task.monitored(trained), task.monitored(held_out)]
    summary = PredictionSummary.fit(task.output_names, samples, task.gives_probabilities)
    fit.model = replace(model, prediction_summary=summary)
