"""Export of a whole model as one C99 file, whose interface is described in docs/deployment.md."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from tightknit.export.c.encoder import Columns, Lines
from tightknit.export.c.source import CSource, function, number
from tightknit.model.members import Member, Readout
from tightknit.model.model import Model
from tightknit.model.task import Task
from tightknit.runtime.atomic_files import replacing
from tightknit.runtime.version import __version__

# A task's part of the file. It returns the outputs' names, and the statements that fill `y` from
# the scores `s`.
COutputs = Callable[[CSource], tuple[list[str], Lines]]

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
    """Write the model as a C source file.

    `names` are the columns that the C caller passes, and `slots` has the index among them of each
    column that the model uses.
    """
    source, encoder = CSource(model.recipe.dtype), model.encoder
    outputs, ending = model.task.c_outputs()(source)
    source.strings("columns", names, True)
    source.strings("outputs", outputs, True)
    columns = Columns(source, encoder, model.origin, slots)
    has_labels = bool(encoder.schema.labelled)
    lines = [f"double f[{len(encoder.sources)}], s[{model.n_outputs}] = {{0}}, t = 0;"]
    lines += [*columns.statements(encoder), *_scores(source, model), *ending]
    if (exposure := model.roles.exposure) is not None:
        lines.append(f"t = {columns.number(exposure)};")
        lines.append(each(len(outputs), "y[j] *= t < 0 ? NAN : t;"))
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
    widest = max(max(member.architecture.widths) for member in model.networks)
    yield f"$real a[{widest}], b[{widest}];"
    for member in model.networks:
        yield from _member(source, member, readout.gain * member.share / model.total_share)
    yield each(model.n_outputs, f"s[j] += {source.table('shifts', readout.shifts)}[j];")
    if readout.linear is not None:
        term = f"f[i] * {source.table('linear', readout.linear)}[i * {model.n_outputs} + j]"
        yield f"for (long i = 0; i < {len(readout.linear)}; i++)"
        yield "    " + each(model.n_outputs, f"s[j] += {term};")


def _member(source: CSource, member: Member, weight: float) -> Lines:
    """Yield the C statements for one member's forward pass, which adds to the scores `s`.

    Each layer reads its inputs from the C array `a`, and writes its pre-activations to `b`.
    """
    architecture, embeddings = member.architecture, member.architecture.embeddings
    p, widths = architecture.views(member.theta), architecture.widths
    yield each(architecture.n_direct, "a[j] = ($real)f[j];")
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
            yield each(n_units, f"a[j] = {z};")
    yield each(widths[-1], f"s[j] += {number(weight)} * b[j];")


def apply_output(source: CSource, task: Task) -> str:
    """Return the C statement that applies the output function, in place, to the array `s`.

    That array holds the last layer's pre-activations.
    """
    if task.head.output == "softmax":
        return f"$softmax(s, {task.n_outputs});"
    return each(task.n_outputs, f"s[j] = {source.activation(task.head.output)}(s[j]);")


def each(count: int, statement: str) -> str:
    """Return a loop that runs a statement for each j below `count`."""
    return f"for (long j = 0; j < {count}; j++) {statement}"
