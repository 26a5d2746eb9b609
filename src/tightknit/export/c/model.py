"""Export of a whole model as one C99 file, whose interface is described in docs/deployment.md."""

import os
import re
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tightknit.encoding.numbers import Unscaled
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
 *
 * A call keeps {work_bytes} bytes of arrays on the stack. This file compiles as C99 or as C++.
 * To use it as its own header, in either, define $DECLARATIONS_ONLY before including it.
 */"""
_LABELS = """
 * labels has as many. A category is read from there, as UTF-8, and not from x. A null pointer or
 * the empty string is missing."""
# An unoptimised function's stack frame grows with its length, so the encoder is cut into pieces.
_STATEMENTS_A_FUNCTION = 64
# A row is encoded once for each group of members, whose first layers share the stack.
_MOST_MEMBERS_A_GROUP, _MOST_UNITS_A_GROUP = 8, 1024


class _Work(NamedTuple):
    """The sizes of the C arrays `a` and `b`, which a member's layers write to in turn.

    Each of a group's `n_members` has its own part of `a`, with `a` entries. They all share `b`.
    """

    a: int
    b: int
    n_members: int

    @classmethod
    def of(cls, model: Model) -> "_Work":
        layers = [member.architecture.widths[1:] for member in model.networks]
        a, b = (max(n for widths in layers for n in (1, *widths[k::2])) for k in (0, 1))
        return cls(a, b, min(len(layers), _MOST_MEMBERS_A_GROUP, _MOST_UNITS_A_GROUP // a or 1))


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
    row = {"x": "const double *"}
    if has_labels := bool(encoder.schema.labelled):
        row["labels"] = "const char *const *"
    work = _Work.of(model)
    lines = [f"$real a[{work.n_members * work.a}], b[{work.b}];"]
    lines.append(f"double s[{model.n_outputs}] = {{0}}, t = 0;")
    no_answer = f"{{ $fill_with_nan(y, {len(outputs)}); return; }}"
    if encoder.block(Unscaled):  # It has no value for a gap, and `predict` raises an error.
        lines.append(f"if (!$are_finite(x, {len(slots)})) {no_answer}")
    if (exposure := model.roles.exposure) is not None:
        lines.append(f"double exposure = {columns.number(exposure)};")
        lines.append(f"if ($is_gap(exposure) || exposure < 0) {no_answer}")
        ending = chain(ending, [each(len(outputs), "y[j] *= exposure;")])
    lines += [*_scores(columns, model, row, work), *ending]
    head = f"void $predict({''.join(kind + name + ', ' for name, kind in row.items())}double *y)"
    source.publish(head, function(head, [*lines, "(void)t;"]))

    n_reals = work.n_members * work.a + work.b
    work_bytes = n_reals * np.dtype(model.recipe.dtype).itemsize + 8 * model.n_outputs
    facts = {"version": __version__, "head": head, "labels": _LABELS * has_labels}
    sizes = {"n_columns": len(names), "n_outputs": len(outputs), "work_bytes": work_bytes}
    stem = re.sub(r"\W", "_", Path(path).stem, flags=re.ASCII)
    prefix = "model_" * (not stem[:1].isalpha()) + stem + "_"
    text = source.text(_OPENING.format(**facts, **sizes), prefix, work_bytes)
    with replacing(path) as file:
        file.write(text.encode())


def _scores(columns: Columns, model: Model, row: dict[str, str], work: _Work) -> Lines:
    """Yield the C statements that fill the scores `s`. `row` has the inputs' C types, by name."""
    source, readout = columns.source, model.readout or Readout(1.0, np.zeros(model.n_outputs))
    encode = _encoding(source, list(columns.statements(model.encoder)), row)
    arrays = {"a": "$real *", "b": "$real *", "s": "double *"}
    for first in range(0, len(model.networks), work.n_members):
        group = model.networks[first : first + work.n_members]
        entries, calls = [], []
        for k, member in enumerate(group):
            layer = _first_layer(source, member, f"a + {k * work.a}")
            linear = "0, 0, 0"
            if first + k == 0 and readout.linear is not None:
                linear = f"{source.table('linear', readout.linear)}, s, {model.n_outputs}"
            entries.append(f"    {{{layer}, {linear}, {int(k == len(group) - 1)}}},")
            weight = readout.gain * member.share / model.total_share
            calls += [source.procedure("member", arrays, _layers(source, member, weight))]
            calls += [f"a += {work.a};"]
        lines = [
            "const $first_layer p[] = {",
            *entries,
            "};",
            each(len(group) * work.a, "a[j] = 0;"),
        ]
        yield source.procedure("group", row | arrays, [*lines, encode, *calls[:-1]])
    yield each(model.n_outputs, f"s[j] += {source.table('shifts', readout.shifts)}[j];")


def _encoding(source: CSource, statements: list[str], row: dict[str, str]) -> str:
    """Define the encoder's statements as C functions, and return one statement that runs all."""
    parameters, size = row | {"p": "const $first_layer *"}, _STATEMENTS_A_FUNCTION
    pieces = (statements[first : first + size] for first in range(0, len(statements) or 1, size))
    calls = [source.procedure("encode", parameters, piece) for piece in pieces]
    return calls[0] if len(calls) == 1 else _encoding(source, calls, row)


def _first_layer(source: CSource, member: Member, out: str) -> str:
    """Return the leading fields of a member's `$first_layer`, which adds to the C array `out`."""
    architecture, embeddings = member.architecture, member.architecture.embeddings
    p = architecture.views(member.theta)
    weights = p["weights", 0] * (p["scale", 0].T if architecture.scaled else 1)
    lookups = dict.fromkeys(("curves", "levels"), "{0, 0, 0}")
    for role, _, inputs, width in architecture.lookups:
        table = p[role, 0]
        if role == "curves":
            table = (embeddings.basis @ table).reshape(embeddings.n_knots, -1, width).swapaxes(0, 1)
        lookups[role] = f"{{{source.table(role, table, '$real')}, {inputs.start}, {width}}}"
    product = f"{source.table('weights', weights, '$real')}, {out}, {weights.shape[1]}"
    return ", ".join([product, *lookups.values()])


def _layers(source: CSource, member: Member, weight: float) -> Lines:
    """Yield the C statements for one member's forward pass, which adds to the scores `s`.

    The C array `a` holds the first layer's product. Later layers write to `b` and `a` in turn.
    """
    architecture = member.architecture
    p, widths = architecture.views(member.theta), architecture.widths
    for layer, n_units in enumerate(widths[1:]):
        before, out = "ab" if layer % 2 else "ba"
        biases = source.table("biases", p.get(("bias", layer), np.zeros(n_units)), "$real")
        yield each(n_units, f"{out}[j] {'=' if layer else '+='} {biases}[j];")
        if layer:
            weights = source.table("weights", p["weights", layer], "$real")
            yield f"$layer({before}, {widths[layer]}, {weights}, {out}, {n_units});"
        if layer < len(architecture.activations):
            z = f"($real){source.activation(architecture.activations[layer])}({out}[j])"
            if architecture.mixed:
                mixes = source.table("mixes", p["mix", layer], "$real")
                z = f"{out}[j] + {mixes}[j] * ({z} - {out}[j])"
            yield each(n_units, f"{out}[j] = {z};")
    yield each(widths[-1], f"s[j] += {number(weight)} * {out}[j];")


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
