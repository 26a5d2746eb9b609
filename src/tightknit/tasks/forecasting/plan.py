"""The plan of a forecaster's fit: from a long table to members, a backtest and a model."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from tightknit.model.task import Head
from tightknit.runtime.checks import check_limit
from tightknit.runtime.diagnostics import InputError, advice, counted, option, warn
from tightknit.tables.clocks import Zone
from tightknit.tables.origin import Origin
from tightknit.tables.roles import find_feature, find_time
from tightknit.tables.rows import Rows
from tightknit.tasks.forecasting.backtest import Backtest, cutoff_of
from tightknit.tasks.forecasting.covariates import Covariates
from tightknit.tasks.forecasting.frequency_search import find_frequency, find_seasons
from tightknit.tasks.forecasting.members import train_in_two_stages, window_runs
from tightknit.tasks.forecasting.panel import Keys, Panel
from tightknit.tasks.forecasting.presets import choose_recipe, choose_windows
from tightknit.tasks.forecasting.reading import warn_of_absent_rows
from tightknit.tasks.forecasting.settings import ForecasterSettings
from tightknit.tasks.forecasting.task import Forecasting
from tightknit.tasks.forecasting.windows import WindowMaker
from tightknit.training.fit import Encoded, Fit, FitPlan
from tightknit.training.job import Job
from tightknit.training.members.methods import BY_RECIPE
from tightknit.training.plan.own_inputs import column_encoder, summarise_columns, without_rows
from tightknit.training.plan.profile import Profile
from tightknit.training.splits.splitters import no_folds

_LEAST_VALUES = 6
_ROWS_FOR_SUMMARY = 200_000
_MANY_ZEROS = 0.5


def new_task(rows: Rows, origin: Origin, target: str, given: ForecasterSettings) -> Forecasting:
    """Return the task with its columns and its frequency."""
    table, names = rows.table, list(rows.table.schema.by_name())
    time, series = find_time(given.time_column, rows, origin), None
    if given.series_column is not None:
        series = find_feature(option("series_column"), given.series_column, table.schema, origin)[1]
    target = find_feature(option("y"), target, table.schema, origin)[1]
    zone = Zone.fit(table.number_column(time), table.clocks.get(time))
    keys = Keys.of(table, rows.places, names[time], series, zone)
    frequency = find_frequency(names[time], keys.times, keys.series, keys.is_date, zone)
    check_limit("steps in a horizon", given.horizon)
    head, levels = Head(given.loss or "absolute"), cast(Any, given.quantiles) or ()
    return Forecasting(
        (target,), head, given.horizon, names[time], series, frequency, quantiles=levels
    )


def forecasting_plan(job: Job, given: ForecasterSettings) -> FitPlan:
    """Return the plan. The judged members see only the known columns after the cutoff."""
    rows, task = job.rows, cast(Forecasting, job.task)
    _check_history(panel := task.panel(rows), task)
    cutoff, known = cutoff_of(panel, task.horizon), _known_columns(job, given)
    is_early = panel.are_within(panel.lengths_until(cutoff))
    names = list(rows.table.schema.by_name())
    others = [i for i, name in enumerate(names) if i not in known and name not in task.column_roles]
    task = replace(task, covariates=Covariates.fit(rows.table, panel, is_early, known, others))
    task = replace(task, seasons=find_seasons(panel, task.frequency, cutoff))
    task = replace(task, is_non_negative=not (is_early & (panel.values < 0)).any())
    task = replace(task, windows=choose_windows(given, task, int(panel.lengths.max())))
    check_limit("members", len(task.windows))
    recipe, epoch_rows = choose_recipe(given, task, int(panel.lengths.sum()))
    recipe = job.checkpoint.stored_recipe(job, Profile(len(rows), len(names))) or recipe
    # The model's own encoder only reads and describes the columns, so a sample serves it.
    job.checkpoint.note_rows(rows)
    sample = rows.take(np.sort(np.random.default_rng(0).permutation(len(rows))[:_ROWS_FOR_SUMMARY]))
    maker = task.window_maker(rows, panel)
    return FitPlan(
        job,
        sample,
        task,
        recipe,
        splitter=no_folds,
        encoder=_describe_columns,
        method=BY_RECIPE,
        preparations=[summarise_columns],
        members=partial(window_runs, maker, cutoff, epoch_rows),
        trainer=train_in_two_stages,
        postprocessors=[partial(_backtest, maker, cutoff)],
        resumed_encoder=_describe_columns,
    )


def _known_columns(job: Job, given: ForecasterSettings) -> list[int]:
    task, schema = cast(Forecasting, job.task), job.rows.table.schema
    found = dict(find_feature(option("known"), name, schema, job.origin) for name in given.known)
    roles = [task.names[0], task.time, *filter(None, [task.series]), *found.values()]
    if twice := [name for name in roles if roles.count(name) > 1]:
        raise InputError(f"The options give column {twice[0]!r} two roles.")
    return sorted(found)


def _check_history(panel: Panel, task: Forecasting) -> None:
    """Raise an error if there is too little history, and warn of what may be misread."""
    is_known, needed = ~np.isnan(panel.values), max(_LEAST_VALUES, task.horizon + 1)
    if (most := np.bincount(panel.owners[is_known]).max(initial=0)) < needed:
        raise InputError(
            f"There is too little history: the longest series has {counted(most, 'value')} of "
            f"{task.names[0]!r}, and {option('horizon', task.horizon)} needs {needed:,}."
        )
    if n_empty := panel.keys.n_series - len(panel):
        warn(f"Left out {n_empty:,} series with no value of {task.names[0]!r}.")
    values = panel.values[is_known]
    warn_of_absent_rows(task, panel)
    if task.head.loss == "absolute" and np.mean(values == 0) > _MANY_ZEROS:
        warn(
            f"{task.names[0]!r} is 0 in {np.mean(values == 0):.0%} of the rows, so most forecasts, "
            f"which are medians, will be near 0. For means, give {advice('loss', 'squared')}."
        )


def _describe_columns(plan: FitPlan, folds: Any) -> Encoded:
    return without_rows(column_encoder(plan.rows.table), plan, folds)


def _backtest(maker: WindowMaker, cutoff: int, fit: Fit) -> None:
    """Judge the members' first runs, and keep their second, or the first if time ran out."""
    model, task = fit.model, cast(Forecasting, fit.model.task)
    trained = dict(zip((run.number for run in fit.runs), model.members, strict=True))
    numbers = [number for number in trained if number < len(task.windows)]
    firsts = tuple(trained[number] for number in numbers)
    seconds = tuple(trained.get(number + len(task.windows), trained[number]) for number in numbers)
    task = replace(task, windows=tuple(task.windows[number] for number in numbers))
    judged = replace(model, task=task, members=firsts)
    backtest = Backtest.run(judged, maker, cutoff, fit.job.options.hardware)
    task = replace(task, is_non_negative=not (maker.panel.values < 0).any())
    model = replace(model, task=task, members=seconds, recipe=model.recipe.keeping(numbers))
    fit.model = backtest.applied_to(model, maker.panel)
