"""A whole model as one C99 file. docs/deployment.md describes what it defines."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tightknit.export.c.encoder import Columns, Lines
from tightknit.export.c.source import CSource, function, number
from tightknit.model.model import Member, Model, Readout
from tightknit.model.task import Classification, Regression
from tightknit.report.description import output_names
from tightknit.runtime.atomic_files import replacing
from tightknit.runtime.version import __version__
from tightknit.tables.kinds import label_of
from tightknit.tasks.regression.skewed_targets import MOST_BENT

_OPENING = """/* A model, written by tightknit {version}. It allocates nothing, and keeps no state.
 *
 *     {head};
 *
 * x has {n_columns} entries, in the order of $columns. NAN is missing, a boolean is 0 or 1, and a
 * date is seconds since 1970 in UTC.{labels}
 * y has room for {n_outputs}, and is filled in the order of $outputs.
 */"""
_LABELS = """
 * labels has as many. A category is read from there, as UTF-8, and not from x. A null pointer or
 * the empty string is missing."""


def write_c(
    path: str | os.PathLike[str], model: Model, names: Sequence[str], slots: Sequence[int]
) -> None:
    """`names` are the caller's columns, and `slots` the places of the encoder's among them."""
    source, task, encoder = CSource(model.recipe.dtype), model.task, model.encoder
    outputs = output_names(model)
    if isinstance(task, Classification) and not task.multilabel:
        source.strings("classes", classes := list(map(label_of, task.classes)), True)
        outputs = classes if model.decoder.gives_probabilities else outputs
        source.define(function("long $class(const double *y)", _choice(model, len(outputs))))
    source.strings("columns", names, True)
    source.strings("outputs", outputs, True)

    columns, has_labels = (
        Columns(source, encoder, model.origin, slots),
        bool(encoder.schema.labelled),
    )
    lines = [f"double f[{len(encoder.sources)}], s[{model.n_outputs}] = {{0}}, t = 0;"]
    lines += [*columns.statements(encoder), *_scores(source, model)]
    if isinstance(task, Regression):
        lines += _amounts(source, model, task, columns)
    else:
        lines += _evidence(source, model, task)
    labels = "const char *const *labels, " * has_labels
    head = f"void $predict(const double *x, {labels}double *y)"
    source.define(function(head, [*lines, "(void)x, (void)t;"]))

    facts = {"version": __version__, "head": head, "labels": _LABELS * has_labels}
    opening = _OPENING.format(**facts, n_columns=len(names), n_outputs=len(outputs))
    stem = re.sub(r"\W", "_", Path(path).stem, flags=re.ASCII)
    text = source.text(opening, "model_" * (not stem[:1].isalpha()) + stem + "_")
    with replacing(path) as file:
        file.write(text.encode())


def _scores(source: CSource, model: Model) -> Lines:
    readout = model.readout or Readout(1.0, np.zeros(model.n_outputs))
    widest = max(max(member.architecture.widths) for member in model.members)
    yield f"$real a[{widest}], b[{widest}];"
    for member in model.members:
        yield from _member(source, member, readout.gain * member.share / model.total_share)
    yield _each(model.n_outputs, f"s[j] += {source.table('shifts', readout.shifts)}[j];")
    if readout.linear is not None:
        term = f"f[i] * {source.table('linear', readout.linear)}[i * {model.n_outputs} + j]"
        yield f"for (long i = 0; i < {len(readout.linear)}; i++)"
        yield "    " + _each(model.n_outputs, f"s[j] += {term};")


def _member(source: CSource, member: Member, weight: float) -> Lines:
    """Each layer reads `a`, and leaves its s in `b`."""
    architecture, embeddings = member.architecture, member.architecture.embeddings
    p, widths = architecture.views(member.theta), architecture.widths
    yield _each(architecture.n_direct, "a[j] = ($real)f[j];")
    for role, positions, inputs, width in architecture.lookups:
        table, shape = p[role, 0], str(width)
        if role == "curves":
            table = (embeddings.basis @ table).reshape(embeddings.n_knots, -1, width).swapaxes(0, 1)
            shape = f"{embeddings.n_knots}, {width}"
        read = f"f + {positions.start}, {positions.stop - positions.start}"
        yield f"${role}({read}, {source.table(role, table, '$real')}, {shape}, a + {inputs.start});"
    for layer, n_units in enumerate(widths[1:]):
        weights = p["weights", layer] * (p["scale", 0].T if ("scale", layer) in p else 1)
        biases = source.table("biases", p.get(("bias", layer), np.zeros(n_units)), "$real")
        tables = f"{source.table('weights', weights, '$real')}, {biases}"
        yield f"$layer(a, {widths[layer]}, {tables}, b, {n_units});"
        if layer < len(architecture.activations):
            z = f"($real){source.activation(architecture.activations[layer])}(b[j])"
            if architecture.mixed:
                z = f"b[j] + {source.table('mixes', p['mix', layer], '$real')}[j] * ({z} - b[j])"
            yield _each(n_units, f"a[j] = {z};")
    yield _each(widths[-1], f"s[j] += {number(weight)} * b[j];")


def _output(source: CSource, model: Model) -> str:
    if model.recipe.output == "softmax":
        return f"$softmax(s, {model.n_outputs});"
    return _each(model.n_outputs, f"s[j] = {source.activation(model.recipe.output)}(s[j]);")


def _amounts(source: CSource, model: Model, task: Regression, columns: Columns) -> Lines:
    yield _output(source, model)
    ranks = np.argsort(np.argsort(model.loss.quantiles or [0]))
    for k, (scale, centre) in enumerate(zip(task.scales, task.centres, strict=True)):
        first = k * len(ranks)
        if len(ranks) > 1:
            yield f"$sort(s + {first}, {len(ranks)});"
        for j, rank in enumerate(ranks, first):
            yield f"t = s[{first + rank}] * {number(scale)} + {number(centre)};"
            if task.bends and task.bends[k]:
                size = f"expm1(fmin(fabs(t), {MOST_BENT}))"
                yield f"t = {number(task.bends[k])} * copysign({size}, t);"
            yield f"y[{j}] = {'t < 0 ? 0 : t' if task.least[k] == 0 else 't'};"
    if (exposure := model.recipe.style.exposure) is not None:
        yield f"t = {columns.number(exposure)};"
        yield _each(model.n_outputs, "y[j] *= t < 0 ? NAN : t;")


def _evidence(source: CSource, model: Model, task: Classification) -> Lines:
    """What `predict_proba` gives, or else `decision_function`."""
    n_outputs, decoder = model.n_outputs, model.decoder
    if not decoder.gives_probabilities:
        yield _output(source, model)
        if decoder.is_binary and n_outputs == 2:
            yield "y[0] = s[1] - s[0];"
        else:
            yield _each(n_outputs, f"y[j] = s[j] - {0.5 * (model.loss.targets == 'real')};")
    elif n_outputs == 1:
        yield "y[0] = 1 / (1 + exp(s[0])), y[1] = 1 / (1 + exp(-s[0]));"
    elif task.multilabel:
        yield _each(n_outputs, "y[j] = 1 / (1 + exp(-s[j]));")
    else:  # A sigmoid sets each class against the rest.
        logs = "s[j]" if decoder.output == "softmax" else "fmin(s[j], 0) - log1p(exp(-fabs(s[j])))"
        yield _each(n_outputs, f"y[j] = {logs};")
        yield f"$softmax(y, {n_outputs});"


def _choice(model: Model, n_values: int) -> list[str]:
    if model.threshold is not None:
        return [f"return y[1] >= {number(model.threshold)};"]
    if n_values == 1:
        return ["return y[0] > 0;"]
    return ["long best = 0;", _each(n_values, "if (y[j] > y[best]) best = j;"), "return best;"]


def _each(count: int, statement: str) -> str:
    return f"for (long j = 0; j < {count}; j++) {statement}"
