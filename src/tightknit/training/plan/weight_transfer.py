"""Carrying a member's weights over to a network with more inputs, categories or outputs."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

import numpy as np

from tightknit.core.architecture import Architecture
from tightknit.core.problem import Vector
from tightknit.encoding.block import Block
from tightknit.encoding.categories import Levels, OneHot
from tightknit.encoding.encoder import Encoder
from tightknit.encoding.numbers import MissingFlags
from tightknit.model.members import Member, Readout
from tightknit.model.model import Model


def transferred(
    member: Member,
    earlier: Encoder,
    architecture: Architecture,
    encoder: Encoder,
    move_outputs: Callable[[Any, bool], Any],
) -> Vector:
    """Return a member's weights in a new architecture. New inputs start with weights of zero.

    `earlier` is the encoder that the member was trained with, and `encoder` is the new one.
    `move_outputs` rearranges the last layer's weights or, if its second argument is true, biases.
    """
    theta = np.zeros(architecture.n_parameters, member.theta.dtype)
    old, last = member.architecture.views(member.theta), architecture.n_layers - 1
    place = {key: i for i, key in enumerate(_input_keys(earlier, member.architecture))}
    inputs = [place.get(key, -1) for key in _input_keys(encoder, architecture)]
    for (role, layer), view in architecture.views(theta).items():
        values = old[role, layer]
        if (role, layer) == ("weights", 0):
            values = np.vstack([values, np.zeros_like(values[:1])])[inputs]
        elif role == "scale":
            values = np.append(values, 1)[inputs]
        elif role == "levels":
            values = values[_level_rows(earlier, encoder)]
        is_output = layer == last and role in ("weights", "bias")
        view[:] = move_outputs(values, role == "bias") if is_output else values
    return theta


def transferred_readout(model: Model, encoder: Encoder) -> Readout:
    """Return a model's calibration and linear blend, for the inputs of another `encoder`."""
    readout = model.readout or Readout(1.0, np.zeros(model.n_outputs))
    if readout.linear is None:
        return readout
    place = {key: i for i, key in enumerate(_all_direct_keys(model.encoder))}
    inputs = [place.get(key, -1) for key in _all_direct_keys(encoder)]
    return replace(readout, linear=np.pad(readout.linear, ((0, 1), (0, 0)))[inputs])


def _input_keys(encoder: Encoder, architecture: Architecture) -> list[Hashable]:
    """Return an identifier for each input of the first layer, to match inputs across encoders."""
    return [*_all_direct_keys(encoder), *range(architecture.embeddings.width)]


def _all_direct_keys(encoder: Encoder) -> list[Hashable]:
    return [key for block in encoder.blocks for key in _direct_keys(block, encoder)]


def _direct_keys(block: Block, encoder: Encoder) -> list[Hashable]:
    if isinstance(block, OneHot):
        return [(i, label) for i, known in block.vocabularies.items() for label in known.labels]
    if block.learns_from_targets:
        return block.input_keys(encoder.schema)
    if isinstance(block, MissingFlags):
        return [(MissingFlags, i) for i in block.columns]
    # A column that was constant has weights that were never trained.
    is_live = chain(np.not_equal(getattr(block, "factors", ()), 0), repeat(True))
    places = range(len(block.sources(encoder.schema).direct))
    return list(zip(repeat(type(block).__name__), places, is_live))


def _level_rows(earlier: Encoder, encoder: Encoder) -> list[int]:
    """Return, for each row of the new category embedding table, the old row to copy it from.

    A new category starts from the embedding of its column's unknown category.
    """
    old, new, rows, first = earlier.block(Levels), encoder.block(Levels), [], 0
    assert old and new
    for known, extended in zip(old.vocabularies.values(), new.vocabularies.values(), strict=True):
        rows += [first + min(place, len(known)) for place in range(len(extended) + 1)]
        first += len(known) + 1
    return rows
