"""Beginning a fit from an earlier model's weights, with room for new labels and classes."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

import numpy as np
import scipy

from tightknit.core.architecture import Architecture
from tightknit.core.data import dense
from tightknit.core.problem import Vector
from tightknit.encoding.block import Block, Supervision
from tightknit.encoding.categories import Levels, OneHot
from tightknit.encoding.encoder import BLOCKS, Encoder
from tightknit.encoding.numbers import MissingFlags
from tightknit.encoding.target_encoding.categories import MOST_OUTPUTS, TargetEncoding, output_codes
from tightknit.encoding.text.sentences import Sentences
from tightknit.model.model import Model
from tightknit.model.recipe import Recipe
from tightknit.model.seen_rows import Overlap, are_new
from tightknit.model.task import Classification, Regression, Task, target_values
from tightknit.runtime.diagnostics import InputError, option, warn
from tightknit.tables.rows import Rows, renumbered
from tightknit.tables.table import Table
from tightknit.training.plan.presets import choose_recipe
from tightknit.training.plan.profile import Profile

_SHAPE = (
    "preset",
    "hidden",
    "activation",
    "bias",
    "n_members",
    "precision",
    "quantiles",
    "solver",
    "time_column",
    "monotone",
    "exposure",
)
_LEAST_NEW_ROWS = 10
_GENTLER = 0.4  # times a preset's learning rate, so that less is forgotten


class WarmStart:
    """Only rows that the earlier model surely never saw are held out, or they would flatter it."""

    def __init__(self, model: Model, rows: Rows) -> None:
        self.model, self.is_new = model, are_new(model.seen, rows.table)
        if rows.groups is not None:  # A group goes as a whole, if it is as new as can be told.
            codes = renumbered(rows.groups)
            shares = np.bincount(codes, self.is_new) / np.bincount(codes)
            can_tell = min((seen.share for seen in model.seen or ()), default=1.0)
            self.is_new = (shares > 0.6 * can_tell)[codes]
        (overlap := Overlap(model.seen)).add(rows.table)
        self._overlap = 1.0 if model.seen is None else overlap.share

    def recipe(self, given: dict[str, Any], table: Profile) -> Recipe:
        old = self.model.recipe
        if old.preset == "smooth":
            smooth = option("preset", "smooth")
            raise InputError(f"{smooth} takes no {option('warm_start')}. Fit it on all the rows.")
        for name in _SHAPE:
            if given.get(name, kept := old.settings.get(name)) != kept:
                raise InputError(
                    f"{option('warm_start')} cannot change {option(name)} from {kept!r}."
                )
        if (name := given.get("text_model", old.text_model)) != old.text_model:
            if not (sentences := self.model.encoder.block(Sentences)):
                raise InputError(f"{option('warm_start')} cannot add a {option('text_model')}.")
            sentences.encoder.check(name)
        settings = given | {name: old.settings[name] for name in ("preset", "solver", "n_members")}
        if not table.n_classes:
            settings = {
                name: old.settings[name]
                for name in ("loss", "quantiles", "delta", "power")
                if old.settings.get(name)
            } | settings
        if self.is_new.sum() < _LEAST_NEW_ROWS and not table.has_validation:
            warn(
                "Hardly any of these rows are known to be new to the model, so none can be held "
                f"out, and there are no held-out scores. {option('X_val')} would give some."
            )
            epochs = max(1, choose_recipe(settings, table).epochs // 10)
            settings = {"epochs": epochs} | settings | {"validation_fraction": 0.0}
        recipe = choose_recipe(settings, table)
        if recipe.learning_rate and "learning_rate" not in given:
            recipe = recipe.changed(learning_rate=_GENTLER * recipe.learning_rate)
        shape = {name: old.settings.get(name) for name in _SHAPE}
        effects = self.model.encoder.block(TargetEncoding)
        style = replace(
            old.style, is_format_1=False, encoded=tuple(effects.values) if effects else ()
        )
        kept = {"hidden", "activation"} | ({"dropout", "weight_decay"} - given.keys())
        shape["text_model"] = old.text_model
        shape["variants"] = tuple({k: v[k] for k in v if k in kept} for v in old.variants)
        return recipe.changed(**shape, style=style, enriched=old.enriched, is_free=old.is_free)

    def task(self, classes: Classification | None, rows: Rows) -> Task:
        old = self.model.task
        if isinstance(old, Regression):
            return old.admitting(target_values(old, rows.y))
        assert classes
        return classes

    def encoder(self, table: Table) -> Encoder:
        """The earlier one, less what it learned from targets, with new labels, gaps and columns."""
        old, style = self.model.encoder, self.model.recipe.style
        blocks = {type(block): block for block in old.blocks if not block.learns_from_targets}
        if old.is_sparse:
            sparse = replace(table, numbers=scipy.sparse.csr_array(table.numbers))
            return replace(old, blocks=(old.blocks[0].extended(sparse, style),))
        table = replace(table, numbers=dense(table.numbers))
        blocks.setdefault(MissingFlags, MissingFlags(()))
        extended = (blocks[kind].extended(table, style) for kind in BLOCKS if kind in blocks)
        return replace(old, blocks=tuple(b for b in extended if any(b.sources(old.schema))))

    def supervision(self, rows: Supervision, table: Table, task: Task) -> Supervision:
        """With what the earlier model had learned from its targets."""
        blocks = {type(block): block for block in self.model.encoder.blocks}
        priors = self._priors(table, task)
        return rows._replace(priors=priors, earlier=blocks, trust=1 - self._overlap)

    def _priors(self, table: Table, task: Task) -> dict[int, dict[str | None, tuple[float, Any]]]:
        """The earlier effects, by the rows behind them that are not in this table too."""
        model, priors = self.model, {}
        effects = model.encoder.block(TargetEncoding)
        if not (effects and model.summary):  # Format 1 kept no counts.
            return {}
        for i, known in effects.vocabularies.items():
            counts, present = model.summary.labels[i].counts, set(table.categories_at[i].labels)
            weights = counts * (
                1 - self._overlap * np.array([label in present for label in known.labels])
            )
            values = _effects_for(effects.values[i][:-1], model.task, task)
            priors[i] = dict(zip(known.labels, zip(weights, values, strict=True), strict=True))
        return priors

    def theta(
        self, number: int, architecture: Architecture, encoder: Encoder, task: Task
    ) -> Vector:
        """That member's weights. New inputs start unheeded, and new classes unlikely."""
        member, earlier = self.model.members[number], self.model.encoder
        theta = np.zeros(architecture.n_parameters, member.theta.dtype)
        old, last = member.architecture.views(member.theta), architecture.n_layers - 1
        inputs = _places(_inputs(earlier, member.architecture), _inputs(encoder, architecture))
        for (role, layer), view in architecture.views(theta).items():
            values = old[role, layer]
            if (role, layer) == ("weights", 0):
                values = np.vstack([values, np.zeros_like(values[:1])])[inputs]
            elif role == "scale":
                values = np.append(values, 1)[inputs]
            elif role == "levels":
                values = values[_level_rows(earlier, encoder)]
            if layer == last and role in ("weights", "bias") and isinstance(task, Classification):
                values = self._for_classes(values, task, view.shape[1], role == "bias")
            view[:] = values
        return theta

    def _for_classes(self, values: Any, task: Classification, n_outputs: int, is_bias: bool) -> Any:
        old = self.model.task
        assert isinstance(old, Classification)
        if len(task.classes) == len(old.classes) and n_outputs == values.shape[1]:
            return values
        if values.shape[1] == 1:  # the log-odds of the second class
            values = np.hstack([-values, values]) / 2
        new = (
            values.min(axis=1, keepdims=True) - 1 if is_bias else values.mean(axis=1, keepdims=True)
        )
        values = np.hstack([values, new])[:, old.places(task.classes[:, None])]
        return np.diff(values) if n_outputs == 1 else values


def with_new_classes(old: Task, y: Any) -> Classification:
    assert isinstance(old, Classification)
    if old.multilabel:
        return old
    new = np.unique(y.values[old.places(y.values) < 0])
    if len(new) and (new.dtype.kind in "OUS") != (old.classes.dtype.kind in "OUS"):
        raise ValueError(
            f"y has {new.tolist()[0]!r}, but the model's classes are {old.classes.tolist()}."
        )
    return replace(old, classes=np.union1d(old.classes, new)) if len(new) else old


def _effects_for(values: Any, old: Task, task: Task) -> Any:
    """The same effects, on a task that may have more classes."""
    if not isinstance(old, Classification) or not isinstance(task, Classification):
        return values
    if len(old.classes) == len(task.classes) or len(old.classes) > MOST_OUTPUTS:
        return values
    values = np.hstack([-values, values]) if values.shape[1] == 1 else values
    if len(task.classes) > MOST_OUTPUTS:
        return values @ output_codes(old.classes) / len(old.classes) ** 0.5
    return np.pad(values, ((0, 0), (0, 1)))[:, old.places(task.classes[:, None])]


def _inputs(encoder: Encoder, architecture: Architecture) -> list[Hashable]:
    """A key for each input of the first layer."""
    direct = [key for block in encoder.blocks for key in _direct_keys(block, encoder)]
    return [*direct, *range(architecture.embeddings.width)]


def _direct_keys(block: Block, encoder: Encoder) -> list[Hashable]:
    if isinstance(block, OneHot):
        return [(i, label) for i, known in block.vocabularies.items() for label in known.labels]
    if isinstance(block, TargetEncoding):
        return [(i, j, v.shape[1]) for i, v in block.values.items() for j in range(v.shape[1])]
    if isinstance(block, MissingFlags):
        return [(MissingFlags, i) for i in block.columns]
    # A column that was constant has weights that were never trained.
    is_live = chain(np.not_equal(getattr(block, "factors", ()), 0), repeat(True))
    places = range(len(block.sources(encoder.schema).direct))
    name = type(block).__name__, block.learns_from_targets and len(places)
    return list(zip(repeat(name), places, is_live))


def _level_rows(earlier: Encoder, encoder: Encoder) -> list[int]:
    """A new label starts where all unknown ones were."""
    old, new, rows, first = earlier.block(Levels), encoder.block(Levels), [], 0
    assert old and new
    for known, extended in zip(old.vocabularies.values(), new.vocabularies.values(), strict=True):
        rows += [first + min(place, len(known)) for place in range(len(extended) + 1)]
        first += len(known) + 1
    return rows


def _places(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[int]:
    place = {key: i for i, key in enumerate(old)}
    return [place.get(key, -1) for key in new]
