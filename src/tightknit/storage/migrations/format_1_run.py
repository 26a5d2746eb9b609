"""Resuming a checkpoint of format 1, which holds weights but neither the encoder nor the folds.

The encoder and the folds are rebuilt with the algorithms that format 1 used.
"""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from tightknit.core.data import is_sparse
from tightknit.core.ridge import Ridge, is_affordable
from tightknit.data_checks.outliers import TargetClipper
from tightknit.encoding.block import Block, EncoderConfig
from tightknit.encoding.categories import Levels, OneHot, Vocabulary, is_embedded
from tightknit.encoding.dates.cycles import Cycles, waves_of
from tightknit.encoding.encoder import Encoder
from tightknit.encoding.numbers import MissingFlags, Numbers
from tightknit.encoding.sparse import SparseNumbers, column_scales
from tightknit.encoding.target_encoding.categories import TargetEncoding
from tightknit.encoding.target_encoding.sums import sums_by
from tightknit.files.options import Files
from tightknit.inputs.training_rows import FitArguments, TrainingData, TrainingReader
from tightknit.model.recipe import Recipe
from tightknit.model.task import Head, Task
from tightknit.runtime.stored_names import stored
from tightknit.storage.migrations.format_2_run import Format2Planner
from tightknit.tables.origin import Origin
from tightknit.tables.rows import Rows, renumbered
from tightknit.tables.table import Categories, Schema, Table
from tightknit.training.fit import Encoded, FitPlan
from tightknit.training.job import Job
from tightknit.training.plan.encoders import reuse_encoder
from tightknit.training.postprocess.calibration import calibrate, calibrate_and_blend
from tightknit.training.splits.folds import held_out_masks
from tightknit.training.splits.splitters import no_folds

_PERIODS = 86400.0, 7 * 86400.0, 365.2425 * 86400.0
_STRENGTHS = np.exp2(np.arange(-3.0, 12)).tolist()


def verbatim(origin: Origin, schema: Schema, targets: tuple[str, ...] = ()) -> Origin:
    """Return `origin`, the record of how a table is parsed, changed to follow format 1's rules.

    Category labels are then taken exactly as written, and no currency is recorded for any column.
    """
    names = list(schema.by_name()) if schema.names or schema.labelled else []
    spellings = {name: replace(origin.spelling(name), currency=None) for name in names}
    for name in [*(names[i] for i in schema.labelled), *targets]:
        spellings[name] = replace(origin.spelling(name), is_verbatim=True)
    return replace(origin, spellings=spellings, ignored=(), numbers_are_positions=True)


@stored("format_1_planner", "kinds")
@dataclass
class Format1Planner(Format2Planner):
    """Plans a fit as format 1 did, to resume a checkpoint of that format.

    The checkpoint keeps a reference to this planner until its run has ended.
    """

    def read(self, reader: TrainingReader, given: FitArguments) -> TrainingData:
        reader = reader._replace(make_parser=_verbatim_parser)
        data = reader.read(given._replace(X_val=None, y_val=None))
        if data.origin.is_in_memory:
            data = data._replace(origin=verbatim(data.origin, data.rows.table.schema))
        if given.X_val is None:
            return data
        tables = given.X, given.X_val
        X, X_val = (replace(x, weight=None) if isinstance(x, Files) else x for x in tables)
        return reader.with_validation(data, FitArguments(X, given.y, None, X_val, given.y_val))

    def plan(self, job: Job) -> FitPlan:
        plan = super().plan(job)
        steps = [calibrate_and_blend if step is calibrate else step for step in plan.postprocessors]
        return replace(plan, encoder=_encode, splitter=_split, postprocessors=steps)

    def deduplicated(self, rows: Rows, may_group: bool) -> Rows:
        return rows

    def grouped(self, job: Job, recipe: Recipe) -> Rows:
        return job.rows

    def clipper(self, job: Job) -> TargetClipper:
        return TargetClipper(job.rows.y.values if super().clipper(job).is_active else None, 1e3)

    def fitted_task(self, job: Job, rows: Rows, recipe: Recipe) -> Task:
        head = job.task.head  # The robust losses took the scale that the squared loss does.
        scaled_as = Head() if head.loss in ("absolute", "huber", "quantile") else head
        task: Task = job.hooks.fitted(replace(job.task, head=scaled_as), rows, recipe)
        return replace(task, head=head)


def _verbatim_parser(sheet: Any, rules: Any) -> Any:
    """Return a parser that keeps every column, and reads all text as categories."""
    from tightknit.tables.parsing.labels import verbatim_labels
    from tightknit.tables.parsing.parser import Parser
    from tightknit.tables.sources.cells import stored_values

    class VerbatimParser(Parser):
        def categories(self, column: Any, keeps_words: bool = False) -> Categories:
            return Categories.of(column.codes, verbatim_labels(column, self.missing(column.name)))

    kinds = {}
    for name, cells in sheet.columns.items():
        typed = name not in sheet.nominal and stored_values(cells)
        kinds[name] = typed[0] if typed else "category"
    return VerbatimParser(sheet, replace(rules, kinds=tuple((kinds | dict(rules.kinds)).items())))


def _split(plan: FitPlan) -> Any:
    rows, recipe = plan.rows, plan.recipe
    generator = np.random.default_rng([plan.job.options.seed, 1])
    if not recipe.holdout_fraction:
        return no_folds(plan)
    strata = plan.job.hooks.strata(plan.task, rows)
    masks = held_out_masks(len(rows), recipe.holdout_fraction, generator, strata, rows.groups)
    return np.array(list(islice(masks, recipe.n_members)))


def _encode(plan: FitPlan, folds: Any) -> Encoded:
    table, config = plan.rows.table, plan.recipe.encoder
    blocks = _blocks(table, config)
    encoder = Encoder(table.schema, blocks, config.n_knots, table.numbers.dtype.name)
    encoded = reuse_encoder(encoder, plan, folds)
    columns = {i: c for i, c in table.categories_at.items() if len(c.labels) >= 100}
    columns = {i: c for i, c in columns.items() if is_embedded(c, config)}
    if not columns:
        return encoded
    block, out_of_fold = _target_encoding(plan, encoded, columns)
    whole = plan.rows.ranks.agreed(replace(encoder, blocks=(*encoder.blocks, block)))
    return reuse_encoder(whole, plan, folds, out_of_fold.astype(plan.recipe.dtype))


def _blocks(table: Table, config: EncoderConfig) -> tuple[Block, ...]:
    if is_sparse(table.numbers):
        return (SparseNumbers(column_scales(table.numbers, False)[0], config.knee),)

    def numbers(values: Any) -> Numbers:
        return Numbers.fit_sorted((np.sort(c[~np.isnan(c)]) for c in values.T), config, False)

    schema, sample = table.schema, table.numbers
    if len(table) > 100_000:
        sample = sample[np.sort(np.random.default_rng(0).choice(len(table), 100_000))]
    blocks: list[Block | None] = [numbers(sample)] if schema.numeric else []
    dates = [j for j, i in enumerate(schema.numeric) if schema.kinds[i] == "date"]
    if cycles := [(j, p) for j in dates for p in _PERIODS if _repeats(sample[:, j], p)]:
        places, periods = zip(*cycles, strict=True)
        waves = numbers(waves_of(sample[:, places], periods))
        blocks.append(Cycles(tuple(schema.numeric[j] for j in places), periods, waves))
    blocks.append(MissingFlags.fit(Table(schema, sample), config, False))
    columns = {i: c for i, c in table.categories_at.items() if not is_embedded(c, config)}
    one_hot = {i: _vocabulary(column, config.max_one_hot + 1) for i, column in columns.items()}
    blocks += [OneHot(one_hot) if one_hot else None, Levels.fit(table, config, False)]
    return tuple(filter(None, blocks))


def _vocabulary(column: Categories, most: int) -> Vocabulary:
    """Return the column's `most` most frequent categories, including those of a single row."""
    labels = (None, *column.labels)
    counts = np.bincount(column.codes + 1, minlength=len(labels))
    commonest = np.sort(np.argsort(-counts, kind="stable")[:most])
    return Vocabulary(tuple(labels[i] for i in commonest if counts[i]))


def _repeats(seconds: Any, period: float) -> bool:
    """Return whether the timestamps span more than 1.5 periods, and vary within a period."""
    values = seconds[~np.isnan(seconds)]
    return bool(len(values) and np.ptp(values) > 1.5 * period and np.ptp(values % period) > 0)


def _target_encoding(plan: FitPlan, encoded: Encoded, columns: dict[int, Categories]) -> Any:
    """Return format 1's target-encoding block, and the training rows' out-of-fold encodings.

    Each column is fitted to the residuals that the previous columns leave.
    """
    training, rows = encoded.training, plan.rows
    direct = training.data.features[:, : encoded.encoder.n_direct]
    weights = training.data.row_weights
    outputs = np.arange(training.n_outputs)
    if training.loss.targets == "classes":
        outputs = np.argsort(-training.baseline.scores, kind="stable")
    targets = training.real_targets(training.data, outputs[:16]).astype(float)
    residuals = (targets - targets.mean(axis=0)) / np.maximum(targets.std(axis=0), 1e-9)
    if is_affordable(len(direct), direct.shape[1], targets.shape[1]):
        ridge = Ridge(direct, residuals, weights)
        residuals = residuals - ridge.predict(direct, max(1.0, direct.shape[1]))
    generator = np.random.default_rng([plan.job.options.seed, 2])
    masks = held_out_masks(len(rows), 1 / 20, generator, None, rows.groups)
    folds = np.argmax(list(islice(masks, 20)), axis=0)
    some = slice(None, None, 1 + targets.size // 10**6)

    def means(sums: Any, strength: float) -> Any:
        return sums[:, 1:] / (np.maximum(sums[:, :1], 0) + strength)

    vocabularies, values, inputs = {}, {}, []
    for i, column in columns.items():
        places = (known := _vocabulary(column, len(rows))).places(column)
        weighted = np.column_stack([weights, weights[:, None] * residuals])
        totals, cells = sums_by(places, weighted, len(known)), renumbered(places * 20 + folds)
        others = totals[places] - sums_by(cells, weighted, 0)[cells]
        misses = (np.square(residuals[some] - means(others[some], s)) for s in _STRENGTHS)
        strength = _STRENGTHS[np.argmin([weights[some] @ miss.sum(axis=1) for miss in misses])]
        vocabularies[i], values[i] = known, np.pad(means(totals, strength), ((0, 1), (0, 0)))
        inputs.append(means(others, strength))
        residuals = residuals - inputs[-1]
    return TargetEncoding(vocabularies, values), np.hstack(inputs)
