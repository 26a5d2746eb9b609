"""The migration from format 1, whose names and constants are known here alone."""

from itertools import repeat
from types import SimpleNamespace
from typing import Any

import numpy as np

from tightknit.core.architecture import Architecture
from tightknit.encoding.block import Block, EncoderConfig
from tightknit.encoding.categories import Levels, OneHot, Vocabulary
from tightknit.encoding.dates.cycles import Cycles
from tightknit.encoding.encoder import Encoder
from tightknit.encoding.numbers import MissingFlags, Numbers
from tightknit.encoding.sparse import SparseNumbers
from tightknit.encoding.target_encoding.categories import TargetEncoding
from tightknit.model.model import Member, Model, Readout
from tightknit.model.recipe import Recipe
from tightknit.model.task import Classification, Regression
from tightknit.tables.origin import Origin
from tightknit.tables.table import Schema

_CATEGORY_WIDTH = 8
_RENAMED = {"n_quantiles": "outputs_per_target"}
# Records that differ in no more than those fields' names.
_UNCHANGED: dict[str, Any] = {"Classification": Classification, "Regression": Regression}
_UNCHANGED |= {"Readout": Readout, "Schema": Schema}
_UNCHANGED |= {"Vocabulary": Vocabulary}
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


def renamed(contents: dict[str, Any]) -> dict[str, Any]:
    """A file's contents under today's keys."""
    if "parameters" in contents:
        contents["settings"] = contents.pop("parameters")
    if checkpoint := contents.get("checkpoint"):
        # With no "plan", the encoder and the folds are fitted again, under `EncoderConfig.is_format_1`.
        checkpoint["is_literal"] = True
        for part, facts in checkpoint["run"].items():
            checkpoint["run"][part] = {_RUN_KEYS.get(k, k): value for k, value in facts.items()}
    return contents


def record(name: str, fields: dict[str, Any]) -> Any:
    """Today's object for a stored record."""
    old = SimpleNamespace(**fields)
    if name in _UNCHANGED:
        return _UNCHANGED[name](**{_RENAMED.get(key, key): fields[key] for key in fields})
    if name == "Origin":
        how = old.has_header, old.delimiter, old.missing, old.ways, old.blocks, old.first_index
        return Origin(old.columns, old.left_out, *how, is_literal=True)
    if name == "Recipe":
        return Recipe({}).changed(**fields, category_width=_CATEGORY_WIDTH)
    if name == "Style":
        return EncoderConfig(*fields.values(), is_format_1=True)
    return _encoder(old) if name == "Encoder" else _model(old) if name == "Model" else old


def _encoder(old: Any) -> Encoder:
    """Its columns were counted among the numbers, or among the categories."""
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


def _model(old: Any) -> Model:
    """All its members had one architecture, which followed from the recipe."""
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
    training = old.constant_scores, old.history, old.stop_reason, old.seed
    return Model(recipe, encoder, old.task, members, *training, old.readout, old.origin, scores)
