"""The planner of a warm start, which begins from an earlier model's weights."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.data import dense
from tightknit.encoding.block import Supervision
from tightknit.encoding.encoder import BLOCKS, Encoder
from tightknit.encoding.numbers import MissingFlags
from tightknit.encoding.target_encoding.categories import TargetEncoding
from tightknit.encoding.text.sentences import Sentences
from tightknit.model.model import Model
from tightknit.model.recipe import Recipe
from tightknit.model.seen_rows import Overlap, are_new
from tightknit.model.task import Task
from tightknit.runtime.diagnostics import option, warn
from tightknit.tables.roles import ColumnRoles
from tightknit.tables.rows import Rows, renumbered
from tightknit.training.conflicts import SMOOTH, Conflict
from tightknit.training.fit import Encoded, Fit, FitPlan
from tightknit.training.job import Job
from tightknit.training.members.methods import given_weights
from tightknit.training.plan.encoders import config_of, with_target_blocks
from tightknit.training.plan.planner import Planner
from tightknit.training.plan.presets import choose_recipe
from tightknit.training.plan.profile import Profile
from tightknit.training.plan.weight_transfer import transferred
from tightknit.training.postprocess.temporal_validation import TemporalTrial
from tightknit.training.splits.splitters import k_fold
from tightknit.training.task_hooks import TaskHooks

_LEAST_NEW_ROWS = 10
_GENTLER = 0.4  # times a preset's learning rate, so that less is forgotten


class WarmStart(Planner):
    """Plans a fit that continues from a fitted model, and may add new categories and classes.

    Only rows that are new to the earlier model are held out, since others would inflate the scores.
    With groups, a whole group counts as new if most of its rows appear to be. X_val is used as it
    is given.
    """

    earlier: Model

    def __init__(self, earlier: Model) -> None:
        self.earlier = earlier

    def plan(self, job: Job) -> FitPlan:
        self._is_new = self._new_rows(job.rows)
        plan, trial = super().plan(job), TemporalTrial(WarmStart(self.earlier).plan, self._is_new)
        steps = [trial if isinstance(step, TemporalTrial) else step for step in plan.preparations]
        return replace(
            plan,
            encoder=self._extend_encoder,
            splitter=partial(k_fold, eligible=self._is_new),
            preparations=[*steps, self._transfer_weights],
        )

    def task(self, rows: Rows, hooks: TaskHooks[Task]) -> Task:
        return hooks.warm_task(self.earlier, rows)

    def fitted_task(self, job: Job, rows: Rows, recipe: Recipe) -> Task:
        if job.task.head.output != self.earlier.task.head.output:  # It needs its own scale.
            return super().fitted_task(job, rows, recipe)
        return job.hooks.continued(job.task, rows)

    def recipe(self, job: Job, profile: Profile) -> Recipe:
        """Return the preset's optimiser settings for these rows, with the earlier architectures."""
        old, given, head = self.earlier.recipe, job.preset_settings, job.task.head
        # The marginal likelihood has dropped members that it would only drop again.
        n_members = old.n_members if old.by_evidence else given.n_members or old.n_members
        settings = replace(given, solver=given.solver or old.solver, n_members=n_members)
        recipe = choose_recipe(settings, head, profile)
        needs_new_rows = recipe.holdout_fraction or recipe.preset != "smooth"
        if needs_new_rows and self._is_new.sum() < _LEAST_NEW_ROWS and not profile.has_validation:
            warn(
                "Hardly any of these rows are known to be new to the model, so none can be held "
                f"out, and there are no held-out scores. {option('X_val')} would give some."
            )
            epochs = given.epochs or max(1, recipe.epochs // 10)
            brief = replace(settings, epochs=epochs, validation_fraction=0.0)
            recipe = choose_recipe(brief, head, profile)
        if recipe.learning_rate and not given.learning_rate:
            recipe = replace(recipe, learning_rate=_GENTLER * recipe.learning_rate)
        sentences = self.earlier.encoder.block(Sentences)
        if sentences and given.text_model != old.text_model:
            sentences.encoder.check(recipe.text_model)  # the same encoder, in another place
        dropped = {"learning_rate", "embedding_rate"}
        for name in ("dropout", "weight_decay"):
            if getattr(given, name) is not None or not recipe.batch_size:
                dropped.add(name)
        variants = old.keeping([number % old.n_members for number in range(n_members)]).variants
        return replace(
            recipe,
            hidden=old.hidden,
            activation=old.activation,
            bias=old.bias,
            n_members=n_members,
            variants=tuple(variant.without(dropped) for variant in variants),
            precision=given.precision or (old if recipe.solver == old.solver else recipe).precision,
            monotone=old.monotone if given.monotone is None else given.monotone,
            time_column=old.time_column if given.time_column is None else given.time_column,
            text_model=old.text_model or recipe.text_model,
            encoder=old.encoder,
            enriched=old.enriched,
            auto_architecture=old.auto_architecture,
        )

    def conflicts(self, job: Job, recipe: Recipe) -> Iterator[Conflict]:
        old, given, warm = self.earlier.recipe, job.settings, option("warm_start")
        for name in ("hidden", "activation", "bias"):
            if getattr(given, name) not in (None, kept := getattr(old, name)):
                reason = f"{warm} cannot change {option(name)} from {kept!r}"
                yield Conflict(name, "warm_start", reason, ("warm_start",) * (name == "bias"))
        if (given.preset == "smooth") != (old.preset == "smooth"):
            reason = f"{warm} cannot change to or from {SMOOTH}, whose networks are of another kind"
            yield Conflict("warm_start", "preset", reason)
        if old.enriched and recipe.solver in ("newton", "lm"):
            solver = option("solver", recipe.solver)
            reason = f"{solver} needs plain layers, and {warm} would keep the model's embeddings"
            yield Conflict("solver", "warm_start", reason)
        kinds, times = self.earlier.encoder.schema.kinds, {self.earlier.roles.time, job.roles.time}
        if len(times) > 1 and any(kinds[i] != "date" for i in times if i is not None):
            reason = f"{warm} cannot change which column of numbers is the {option('time_column')}"
            yield Conflict("warm_start", "time_column", reason)
        if self.earlier.encoder.is_sparse and job.roles != ColumnRoles():
            reason = f"{warm} cannot give a role to a column of a model whose inputs are sparse"
            yield Conflict("warm_start", "sparse inputs", reason)

    def _new_rows(self, rows: Rows) -> NDArray[np.bool_]:
        """Return a mask of the rows that the earlier model was certainly not trained on.

        With groups, all of a group's rows count as new if most of them appear to be.
        """
        is_new = are_new(self.earlier.seen, rows.table)
        if rows.groups is None:
            return is_new
        codes = renumbered(rows.groups)
        can_tell = min((seen.share for seen in self.earlier.seen or ()), default=1.0)
        return np.asarray((np.bincount(codes, is_new) / np.bincount(codes) > 0.6 * can_tell)[codes])

    def _extend_encoder(self, plan: FitPlan) -> Encoded:
        """Extend the earlier encoder to these rows, and refit its target encodings."""
        old, table, config = self.earlier.encoder, plan.rows.table, config_of(plan)
        blocks = {type(block): block for block in old.blocks if not block.learns_from_targets}
        if old.is_sparse:
            sparse = replace(table, numbers=scipy.sparse.csr_array(table.numbers))
            encoder: Encoder = replace(old, blocks=(old.blocks[0].extended(sparse, config),))
        else:
            table = replace(table, numbers=dense(table.numbers))
            blocks.setdefault(MissingFlags, MissingFlags(()))
            extended = (blocks[kind].extended(table, config) for kind in BLOCKS if kind in blocks)
            encoder = replace(old, blocks=tuple(b for b in extended if any(b.sources(old.schema))))
        block = old.block(TargetEncoding)
        config = replace(config, target_encoded=tuple(block.values) if block else ())
        return with_target_blocks(plan, encoder, config, partial(self._with_priors, plan))

    def _with_priors(self, plan: FitPlan, supervision: Supervision) -> Supervision:
        """Return `supervision` with the earlier model's target encodings added as priors.

        A category's prior is weighted by its number of earlier training rows, less the estimated
        number that are repeated in this fit, so that no row counts twice.
        """
        model, table, priors = self.earlier, plan.rows.table, {}
        (seen := Overlap(model.seen)).add(table)
        overlap = 1.0 if model.seen is None else seen.share
        block, summary = model.encoder.block(TargetEncoding), model.summary
        for i, known in block.vocabularies.items() if block and summary else ():
            assert block and summary
            present = set(table.categories_at[i].labels)
            shares = 1 - overlap * np.array([label in present for label in known.labels])
            values = plan.job.hooks.moved_encodings(model.task, plan.task, block.values[i][:-1])
            pairs = zip(summary.labels[i].counts * shares, values, strict=True)
            priors[i] = dict(zip(known.labels, pairs, strict=True))
        blocks = {type(block): block for block in model.encoder.blocks}
        return supervision._replace(priors=priors, earlier=blocks, trust=1 - overlap)

    def _transfer_weights(self, fit: Fit) -> None:
        old, new = self.earlier, fit.model
        move = partial(fit.job.hooks.moved_outputs, old.task, new.task)
        if old.task.head.output != new.task.head.output and old.n_outputs == new.n_outputs:
            move = partial(_restarted, new.constant_scores)
        for run in fit.runs:
            member = old.members[run.number % len(old.members)]
            theta = transferred(member, old.encoder, run.architecture, new.encoder, move)
            run.start_with(partial(given_weights, theta.astype(run.recipe.dtype, copy=False)))


def _restarted(constant_scores: Floats, values: Floats, is_bias: bool) -> Floats:
    """Return last-layer biases or weights that make the network predict `constant_scores`.

    A warm start resets the last layer in this way when the output function has changed.
    """
    return constant_scores if is_bias else np.zeros_like(values)
