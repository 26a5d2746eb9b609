"""The migration from file format 1, which converts its records to format 2 and migrates those."""

from itertools import repeat
from types import SimpleNamespace
from typing import Any

import numpy as np

from tightknit.core.architecture import Architecture
from tightknit.encoding.block import Block
from tightknit.encoding.categories import Levels, OneHot
from tightknit.encoding.dates.cycles import Cycles
from tightknit.encoding.encoder import Encoder
from tightknit.encoding.numbers import MissingFlags, Numbers
from tightknit.encoding.sparse import SparseNumbers
from tightknit.encoding.target_encoding.categories import TargetEncoding
from tightknit.model.members import Member
from tightknit.storage.migrations import format_2

_CATEGORY_WIDTH = 8
_RENAMED = {"n_quantiles": "outputs_per_target", "ways": "notations", "blocks": "array_widths"}
# The fields that format 2 added to a record, or none if it has only a new name.
_ADDED: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("Classification", "Regression", "Readout", "Schema", "Vocabulary")},
    "Origin": {"is_literal": True},
    "Style": {"time": None, "exposure": None},
    "Recipe": {"category_width": _CATEGORY_WIDTH, "is_free": False, "scouting": 0.0, "variants": ()}
    | {"least_gain": 0.0, "level_pace": 1.0, "by_evidence": False, "piloted": False},
}
_RUN_KEYS = {
    "the number of rows": "n_rows",
    "the columns": "columns",
    "the targets": "targets",
    "the number of ranks": "n_ranks",
    "the features' values": "feature_values",
    "the targets' values": "target_values",
    "the rows' weights": "weights",
    "the groups": "groups",
    "the validation rows": "validation",
    "the seed drawn from random_state": "seed",
}


def record(name: str, fields: dict[str, Any]) -> Any:
    if name not in _ADDED:
        old = SimpleNamespace(**fields)
        return _encoder(old) if name == "Encoder" else _model(old) if name == "Model" else old
    renamed = _ADDED[name] | {_RENAMED.get(key, key): value for key, value in fields.items()}
    renamed |= {"settings": fields, "directions": {}} if name == "Recipe" else {}
    return format_2.record(name.lower(), renamed)


def finish(contents: dict[str, Any]) -> dict[str, Any]:
    if "parameters" in contents:
        contents["settings"] = contents.pop("parameters")
    if state := contents.get("checkpoint"):
        state["is_literal"] = True
        for part, facts in state["run"].items():
            state["run"][part] = {_RUN_KEYS.get(key, key): value for key, value in facts.items()}
    return format_2.finish(contents)


def _encoder(old: Any) -> Encoder:
    """Convert a format-1 encoder to an `Encoder` made of blocks.

    Format 1 indexed numeric and categorical columns separately, so the indices are converted too.
    """
    schema, scaling, n_numbers = old.schema, old.scaling, len(old.schema.numeric)

    def numbers(span: range) -> Numbers:
        knots = {i - span.start: knots for i, knots in old.knots.items() if i in span}
        return Numbers(scaling.centres[span], scaling.factors[span], scaling.knee, knots)

    def by_position(values: dict[int, Any]) -> dict[int, Any]:
        return {schema.labelled[i]: value for i, value in values.items()}

    blocks: list[Block] = []
    if old.is_sparse:
        blocks.append(SparseNumbers(scaling.factors, scaling.knee))
    elif n_numbers:
        blocks.append(numbers(range(n_numbers)))
    if old.cycles:
        counted, periods = zip(*old.cycles, strict=True)
        columns = tuple(schema.numeric[i] for i in counted)
        blocks.append(Cycles(columns, periods, numbers(range(n_numbers, len(scaling.centres)))))
    if old.flagged:
        blocks.append(MissingFlags(tuple(schema.numeric[i] for i in old.flagged)))
    for kind, vocabularies in ((OneHot, old.one_hot), (Levels, old.embedded)):
        blocks += [kind(by_position(vocabularies))] if vocabularies else []
    if effects := by_position(old.effects):
        vocabularies = {i: effect.vocabulary for i, effect in effects.items()}
        values = {i: effect.values for i, effect in effects.items()}
        blocks.append(TargetEncoding(vocabularies, values))
    return Encoder(schema, tuple(blocks), old.n_knots, old.input_dtype)


def _model(old: Any) -> Any:
    """Convert a format-1 model to a `Model`.

    Format 1 stored no architectures, so the one that all members shared is rebuilt from the recipe.
    """
    recipe, encoder = old.recipe, old.encoder
    embeddings = encoder.embeddings(recipe.curve_width, _CATEGORY_WIDTH)
    widths = encoder.n_direct + embeddings.width, *recipe.hidden, len(old.constant_scores)
    activations = tuple(np.broadcast_to(recipe.activation, len(recipe.hidden)).tolist())
    scaled = recipe.enriched and not encoder.is_sparse
    layers = widths, activations, recipe.output, recipe.bias
    architecture = Architecture(*layers, embeddings, scaled, recipe.enriched)
    states = old.solver_states or [{}] * len(old.thetas)
    members = tuple(map(Member, repeat(architecture), old.thetas, repeat(1.0), states))
    appraisal = old.appraisal or {"results": {}}
    rows = {"rows": appraisal.get("rows")}
    scores = {name: rows | results for name, results in appraisal["results"].items()}
    gone = "thetas", "solver_states", "appraisal"
    fields = {key: value for key, value in vars(old).items() if key not in gone}
    return format_2.record("model", fields | {"members": members, "held_out_scores": scores})
