"""Preparing a job whose rows belong to entities, as if the user had given them as `groups`."""

from dataclasses import replace

from tightknit.data_checks.entity_search import EntitySearch
from tightknit.data_checks.repeated_visits import warn_of_repeated_visits
from tightknit.runtime.diagnostics import listing, option, warn
from tightknit.tables.identifiers import IDENTIFIERS, hashes_or_blanks
from tightknit.tables.roles import ColumnRoles
from tightknit.tables.rows import Rows
from tightknit.tables.table import Schema
from tightknit.training.job import Job


def with_entities(job: Job) -> Job:
    """Return the job with any entities that its rows have, and without the columns that name them.

    Such a column would let a network memorise the targets. It would also mislead the model about
    new entities, where the numbers were given out class by class. A warm start must keep the
    earlier model's columns.
    """
    if job.settings.known_entities or job.task.target_type == "none":
        return job
    are_classes, rows = job.task.target_type == "labels", job.hooks.comparable(job.task, job.rows)
    if not (entities := EntitySearch(rows, are_classes).entities()):
        if job.settings.validation_fraction != 0 and job.rows.groups is None:
            warn_of_repeated_visits(rows, are_classes)
        return job
    whole, roles, origin = job.rows.table.schema, job.roles, job.origin
    names, kinds = list(whole.by_name()), whole.kinds
    needed = {roles.exposure, *roles.monotone}
    kept = [i for i, name in enumerate(names) if name not in entities.labels or i in needed]
    if job.earlier and len(kept) < len(names):
        warn(
            f"A warm start must keep {listing(entities.labels)} as a feature, so the model may "
            "still rely on the entities that it knows. The scores are for a model that does not. "
            f"For new entities, train without {option('warm_start')}."
        )
    if job.earlier or len(kept) in (0, len(names)):
        return replace(job, entities=replace(entities, labels=()))
    dropped = {name: i for i, name in enumerate(names) if i not in kept}
    schema = Schema(tuple(kinds[i] for i in kept), tuple(names[i] for i in kept))

    def narrowed(piece: Rows) -> Rows:
        hashes = {name: hashes_or_blanks(piece.table.column(i)) for name, i in dropped.items()}
        table = replace(piece.table.select(kept), schema=schema)
        return replace(piece, table=table, identifiers=piece.identifiers | hashes)

    origin = replace(
        origin,
        columns=origin.columns or tuple(names),
        has_header=origin.has_header and bool(whole.names),
        left_out=origin.left_out | dict.fromkeys(dropped, IDENTIFIERS),
        ignored=(*origin.ignored, *dropped),
        spellings={name: s for name, s in origin.spellings.items() if name not in dropped},
    )
    roles = ColumnRoles(
        exposure=None if roles.exposure is None else kept.index(roles.exposure),
        monotone={kept.index(i): sign for i, sign in roles.monotone.items()},
    )
    entities = replace(entities, labels=tuple(dropped))
    return replace(
        job, rows=job.rows.changed(narrowed), origin=origin, roles=roles, entities=entities
    )
