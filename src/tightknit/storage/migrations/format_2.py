"""Reading model files and checkpoints of format 2 as objects of the current format.

In format 2, the recipe also held the loss, and the time, exposure and monotone columns.
"""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from tightknit.encoding.block import EncoderConfig
from tightknit.encoding.numbers import Numbers
from tightknit.encoding.text.embedding_rules import EmbeddingRules
from tightknit.model.members import Member
from tightknit.model.model import Model
from tightknit.model.recipe import Recipe, Variant
from tightknit.model.summary import Summary
from tightknit.model.task import Head
from tightknit.runtime.stored_names import from_stored
from tightknit.storage.migrations.format_1_run import Format1Planner, verbatim
from tightknit.storage.migrations.format_2_run import Format2Planner
from tightknit.tables.origin import AS_ASKED, INDEX
from tightknit.tables.roles import ColumnRoles

_RENAMED = {"level_pace": "embedding_rate", "piloted": "gp_init"}
# These are completed by the model or the checkpoint that holds them.
_PARTS = {"recipe", "style", "classification", "regression", "uncertainty", "origin", "plan"}


def record(name: str, fields: dict[str, Any]) -> Any:
    if name in _PARTS:
        return SimpleNamespace(record_name=name, **fields)
    if name == "spelling":
        fields["format"] = fields.pop("way")
    if name == "sentence_encoder":
        pooling = ("cls" if fields.pop("pools_first") else "mean",)
        fields |= {"weights_digest": None, "rules": EmbeddingRules(pooling)}
    if name == "row_filter":  # It was not measured, and only a majority of seen rows was reported.
        fields["recurrence"] = 0.5
    return _model(**fields) if name == "model" else from_stored(name, fields)


def finish(contents: dict[str, Any]) -> dict[str, Any]:
    if state := contents.get("checkpoint"):
        if plan := state.pop("plan", None):
            state["encoded"] = {"encoder": plan.encoder, "task": _task(plan.task, state["recipe"])}
            state["encoded"] |= {"out_of_fold": plan.out_of_fold, "held_out": plan.held_out}
        is_literal, kinds = state.pop("is_literal", False), plan and plan.encoder.schema.by_name()
        state["planner"] = Format1Planner() if is_literal else Format2Planner(kinds=kinds or {})
        state["implied_settings"] = {"known_entities": True}  # No entities were held out.
        state["recipe"] = _recipe(state["recipe"])
    return contents


def _recipe(old: Any) -> Recipe:
    style, defaults = old.style, Recipe().settings
    settings = {name: old.settings.get(name, default) for name, default in defaults.items()}
    holdout = settings["validation_fraction"] or old.scouting
    is_short = (old.refit or style.time is not None) and settings["n_members"] == 1
    return Recipe(
        **settings,
        encoder=EncoderConfig(
            style.knee, style.n_knots, style.most_one_hot, style.embed_categories
        ),
        curve_width=old.curve_width,
        category_width=old.category_width,
        enriched=old.enriched,
        auto_architecture=old.is_free,
        holdout_fraction=holdout,
        refit=bool(old.scouting or (is_short and holdout)),
        label_smoothing=old.smoothing,
        min_gain=old.least_gain,
        embedding_rate=old.level_pace,
        by_evidence=old.by_evidence,
        gp_init=old.piloted,
        variants=tuple(Variant(**{_RENAMED.get(k, k): v[k] for k in v}) for v in old.variants),
    )


def _task(old: Any, recipe: Any, threshold: Any = None, uncertainty: Any = None) -> Any:
    settings, fields = recipe.settings, dict(vars(old))
    parameters = {k: settings[k] for k in ("quantiles", "delta", "power") if settings.get(k)}
    fields["head"] = Head(settings["loss"], settings["output"], parameters)
    if (name := fields.pop("record_name")) == "classification":
        return from_stored(name, fields | {"threshold": threshold})
    del fields["outputs_per_target"]
    fields |= {"exposure": settings.get("exposure"), "uncertainty": uncertainty}
    return from_stored(name, fields)


def _model(
    recipe: Any, task: Any, origin: Any, threshold: Any = None, uncertainty: Any = None, **same: Any
) -> Model:
    new, members = _recipe(recipe), same["members"]
    if uncertainty and (targets := uncertainty.owners):  # Each member was padded to every target.
        pairs = zip(members, targets, uncertainty.draws, strict=True)
        draws = [np.array([_narrowed(m, k, d).theta for d in some]) for m, k, some in pairs]
        uncertainty.draws = tuple(draws)
        members = tuple(_narrowed(m, k, m.theta) for m, k in zip(members, targets, strict=True))
        shapes = [(m.architecture, m.target) for m in members]
        variants = tuple(Variant(a.widths[1:-1], a.activations, target=k) for a, k in shapes)
        new = replace(new, variants=variants)
    if uncertainty:
        kept = "noises", "spreads", "neighbourhood", "draws"
        uncertainty = from_stored("uncertainty", {key: getattr(uncertainty, key) for key in kept})
    if summary := same.get("summary"):
        same["summary"] = _summary(summary, same["encoder"].block(Numbers))
    return Model(
        new,
        task=_task(task, recipe, threshold, uncertainty),
        roles=ColumnRoles(recipe.style.time, recipe.style.exposure, recipe.directions),
        origin=_origin(origin, same["encoder"].schema, task.names),
        **same | {"members": members},
    )


def _summary(old: Summary, block: Numbers | None) -> Summary:
    """Return a summary in which no column is constant that the model may have seen vary.

    Format 2 summarised only a stream's sample, the first batch, or the last warm start.
    """
    if not block:
        return old
    return replace(
        old, numbers=old.numbers.beside(np.where(block.factors, -np.inf, np.nan), np.nan)
    )


def _narrowed(member: Member, target: int, theta: Any) -> Member:
    """Return a single-output member for `target`, from one that was padded to all the targets.

    `theta` holds the weights to use, in the padded layout.
    """
    wide = member.architecture
    narrow = replace(wide, widths=(*wide.widths[:-1], 1))
    views = narrow.views(narrowed := np.zeros(narrow.n_parameters))
    for key, view in wide.views(theta).items():
        views[key][:] = view if key[1] < wide.n_layers - 1 else view[:, [target]] / wide.widths[-1]
    return Member(narrow, narrowed, member.share, target=target)


def _origin(old: Any, schema: Any, targets: tuple[str, ...]) -> Any:
    fields = {k: value for k, value in vars(old).items() if k not in ("record_name", "is_literal")}
    if old.is_literal:
        return verbatim(from_stored("origin", fields), schema, targets)
    unlisted = (INDEX,) if old.delimiter is None else (INDEX, AS_ASKED)
    ignored = tuple(name for name, why in old.left_out.items() if why not in unlisted)
    return from_stored("origin", fields | {"ignored": ignored})
