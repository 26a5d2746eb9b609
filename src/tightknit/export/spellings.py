"""The strings that an exported model accepts for each category and for a missing value."""

from tightknit.encoding.categories import Vocabulary
from tightknit.runtime.diagnostics import InputError, listing, option
from tightknit.tables.clocks import Zone
from tightknit.tables.origin import Origin
from tightknit.tables.table import Schema


def missing_words(origin: Origin, name: str) -> list[str]:
    return [*origin.missing, *origin.spelling(name).missing]


def spelled_places(origin: Origin, name: str, vocabulary: Vocabulary) -> dict[str, int]:
    """Return a mapping from each string that the column `name` accepts to its category's index.

    It includes the categories with the prefixes and suffixes that were stripped in training. The
    empty string and the missing-value markers map to the index for a missing value.
    """
    gap = vocabulary.place.get(None, len(vocabulary))
    places = {label: i for label, i in vocabulary.place.items() if label is not None}
    paddings = origin.spelling(name).paddings
    places = {a + label + b: i for a, b in paddings for label, i in places.items()} | places
    return places | dict.fromkeys(["", *missing_words(origin, name)], gap)


def refuse_text(schema: Schema, form: str) -> None:
    if texts := [name for name, kind in schema.by_name().items() if kind == "text"]:
        keys = (
            texts if schema.names else [i for i, kind in enumerate(schema.kinds) if kind == "text"]
        )
        cures = (option("kinds", dict.fromkeys(keys, kind)) for kind in ("category", "ignore"))
        raise InputError(
            f"The model reads {listing(texts)} as text, and {form} cannot normalise and hash words "
            f"as it does. To export, train with {' or '.join(cures)}."
        )


def refuse_many_zones(schema: Schema, column: int, zone: Zone | None) -> None:
    if zone and zone.is_many:
        raise InputError(
            f"The rows of {schema.describe(column)} had time zones of their own, which an exported "
            "model is not given. To export, train on local times with no zone."
        )
