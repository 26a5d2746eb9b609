"""A fit's whole state in a file, from which the same fit goes on to the same bits."""

import hashlib
import math
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from tightknit.core.data import is_sparse
from tightknit.model.model import check_architecture
from tightknit.model.recipe import Recipe
from tightknit.runtime.atomic_files import check_folder, locked, remove_drafts, replacing
from tightknit.runtime.diagnostics import InputError, option, say
from tightknit.runtime.ranks import Ranks
from tightknit.runtime.signals import catching_signals, uninterrupted
from tightknit.solvers.driver import Deadline
from tightknit.storage import format as storage
from tightknit.tables.rows import Rows, renumbered
from tightknit.training.members.run import MemberRun, Snapshot
from tightknit.training.plan.encoders import Plan
from tightknit.training.plan.profile import Profile
from tightknit.training.training_set import RunOptions

# The parts "data" and "settings", each a dictionary of facts.
Fingerprint = dict[str, dict[str, Any]]

# How a message names each fact that is not a setting.
_WORDS = {
    "n_rows": "the number of rows",
    "columns": "the columns",
    "targets": "the targets",
    "n_ranks": "the number of ranks",
    "feature_values": "the features' values",
    "target_values": "the targets' values",
    "weights": "the rows' weights",
    "groups": "the groups",
    "validation": "the validation rows",
    "seed": f"the seed drawn from {option('random_state')}",
}
_CELLS_AT_A_TIME = 1 << 20
# Between writes: a tenth of the run so far, within these seconds, but never so little that
# writing takes over a twentieth of the time.
_SHORTEST_WAIT, _LONGEST_WAIT, _TIMES_A_WRITE = 0.5, 60.0, 20


class Digests:
    """Of rows as they were given, since their encoding may vary with the CPU in its last bit."""

    def __init__(self) -> None:
        self._hashes: dict[str, Any] = defaultdict(hashlib.sha256)

    def add(self, rows: Rows, name: str | None = None) -> None:
        numbers: Any = rows.table.numbers
        features = [numbers]
        if is_sparse(numbers):
            features = [numbers.data, numbers.indices, numbers.indptr]
        for column in rows.table.categories:
            features += [column.codes, np.array(column.labels, object)]
        parts: dict[str, Any] = {"feature_values": features, "target_values": [rows.y.values]}
        groups = None if rows.groups is None else renumbered(rows.groups)
        parts |= {"weights": [rows.weights], "groups": [groups]}
        for part, arrays in parts.items():
            for array in (array for array in arrays if array is not None):
                for piece in np.array_split(array, 1 + array.size // _CELLS_AT_A_TIME):
                    is_text = piece.dtype == object
                    data = ascii(piece.tolist()).encode() if is_text else piece.tobytes()
                    self._hashes[name or part].update(data)

    def of_all(self, ranks: Ranks) -> dict[str, str]:
        local = {name: digest.digest() for name, digest in self._hashes.items()}
        gathered = ranks.gathered(local)
        return {
            name: hashlib.sha256(b"".join(theirs[name] for theirs in gathered)).hexdigest()
            for name in local
        }


def differences(there: Fingerprint, here: Fingerprint) -> str:
    """Those in the data, if there are any, since they would change the preset's choices too."""
    for part in ("data", "settings"):
        found = []
        for name in here[part] | there[part]:
            if (old := there[part].get(name)) != (new := here[part].get(name)):
                values = f" ({old!r} there, {new!r} here)"
                found.append(_WORDS.get(name, option(name)) + values * (len(values) < 70))
        if found:
            return ", and in ".join(found)
    return ""


class Checkpoint:
    """Only the first rank reads and writes it."""

    def __init__(self, path: Path, ranks: Ranks) -> None:
        self._path, self._ranks, self._is_writer = path, ranks, ranks.rank == 0
        self.digests = Digests()
        self._state: dict[str, Any] = ranks.agreed(self._read() if self._is_writer else {})
        self._lock, self._due, self._is_stale = threading.Lock(), 0.0, False

    @classmethod
    @contextmanager
    def opened(cls, path: Path, ranks: Ranks) -> Iterator["Checkpoint"]:
        """No other run can use it meanwhile."""
        if is_writer := ranks.rank == 0:
            check_folder(path, f"the checkpoint {path}")
        with locked(path, f"the checkpoint {path}") if is_writer else nullcontext():
            yield cls(path, ranks)

    @property
    def is_literal(self) -> bool:
        """Whether its run read the table as format 1 did."""
        return bool(self._state.get("is_literal"))

    @property
    def seed(self) -> int | None:
        """Of the run that it holds, if it holds one."""
        return self._state.get("seed")

    def choose_recipe(
        self, choose: Callable[..., Recipe], given: dict[str, Any], table: Profile
    ) -> Recipe:
        """A run that is asked for again keeps its recipe, even if the presets have changed."""
        asked = {"settings": given, "shape": (table.n_rows, table.n_columns, table.n_classes)}
        is_same = self._state.get("asked") == asked
        recipe: Recipe = self._state["recipe"] if is_same else choose(given, table)
        self._asked, self._recipe, self._n_rows = asked, recipe, table.n_rows
        return recipe

    def begin(self, rows: Rows, validation: Rows | None, options: RunOptions) -> Plan | None:
        """The stored plan, unless these rows or settings already show that it is another run's."""
        schema, budget = rows.table.schema, rows.unsampled and rows.unsampled.budget
        data: dict[str, Any] = {"n_rows": self._n_rows}
        data["columns"] = schema.names or len(schema.kinds)
        data |= {"targets": rows.y.names, "n_ranks": self._ranks.size}
        data["max_memory"] = budget and int(budget.limit)
        limit = options.time_limit if options.time_limit < math.inf else None
        settings = self._recipe.settings | {"time_limit": limit, "seed": options.seed}
        self.digests.add(rows)
        if validation is not None:
            self.digests.add(validation, "validation")
        data |= self.digests.of_all(self._ranks)
        self._start: Fingerprint = {"data": data, "settings": settings}
        is_same = "plan" in self._state and not differences(self._state["start"], self._start)
        plan: Plan | None = self._state["plan"] if is_same else None
        if plan and plan.held_out.shape != (len(plan.architectures), len(rows)):
            raise ValueError(f"{self._path} is inconsistent: its folds do not match its rows.")
        return plan

    @contextmanager
    def keeping(self, members: list[MemberRun], plan: Plan, deadline: Deadline) -> Iterator[None]:
        """Puts the members back where they were, and keeps up with them until the block ends."""
        run = self._start | {"data": self._start["data"] | self.digests.of_all(self._ranks)}
        if self._state:
            self._resume(members, run, deadline)
        else:
            self._state = {"run": run, "seed": run["settings"]["seed"]}
            self._state["members"] = [None] * len(members)
        self._state.update(asked=self._asked, recipe=self._recipe, plan=plan, start=self._start)
        self._deadline, self._began = deadline, time.monotonic()
        for member in members:
            member.keep = self._record if self._is_writer else None
        with catching_signals():
            try:
                yield
            finally:
                with uninterrupted(), self._lock:
                    self._is_writer = False  # a member's thread may outlive an interruption
                    if self._is_stale:
                        self._write()
                    self._state = {}

    def _read(self) -> dict[str, Any]:
        remove_drafts(self._path)
        if not self._path.exists():
            return {}
        contents = storage.read(self._path, "checkpoint")[0]
        if "checkpoint" not in contents:
            raise ValueError(f"{self._path} holds a model, not a checkpoint. Give another path.")
        if plan := contents["checkpoint"].get("plan"):
            plan.encoder.check()
            n_outputs = plan.task.n_outputs(contents["checkpoint"]["recipe"].make_loss())
            for architecture in plan.architectures:
                check_architecture(architecture, plan.encoder, n_outputs)
        return dict(contents["checkpoint"])

    def _resume(self, members: list[MemberRun], run: Fingerprint, deadline: Deadline) -> None:
        if found := differences(self._state["run"], run):
            raise InputError(
                f"The checkpoint {self._path} is from a run that differs in {found}. To start "
                "again, delete it or give another path."
            )
        for member, snapshot in zip(members, self._state["members"], strict=True):
            if snapshot:
                member.restore(snapshot)
        deadline.spend(self._state["seconds"])
        begun = [member for member in members if member.history or member.is_finished]
        member = next((member for member in begun if not member.is_finished), begun[-1])
        whose = f" of member {member.number + 1}/{len(members)}" * (len(members) > 1)
        if self._is_writer:
            say(f"resuming from epoch {len(member.history)}{whose}\n")

    def _record(self, number: int, snapshot: Snapshot) -> None:
        with self._lock:
            if not self._is_writer:
                return
            self._state["members"][number] = snapshot
            self._state["seconds"], self._is_stale = self._deadline.elapsed, True
            if (start := time.monotonic()) >= self._due:
                self._write()
                now = time.monotonic()
                wait = min(max(_SHORTEST_WAIT, (now - self._began) / 10), _LONGEST_WAIT)
                self._due = now + max(wait, _TIMES_A_WRITE * (now - start))

    def _write(self) -> None:
        data = storage.to_bytes({"checkpoint": self._state})
        remove_drafts(self._path)  # any that a failed write has left
        try:
            with replacing(self._path) as file:
                file.write(data)
            self._is_stale = False
        except OSError as error:  # to stop would lose more than to go on
            warnings.warn(
                f"Could not write the checkpoint {self._path}: {error.strerror}. "
                "Any earlier one is still whole.",
                stacklevel=2,
            )
