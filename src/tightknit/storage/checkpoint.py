"""Checkpoints: a fit's whole state in a file, from which it resumes with bit-identical results."""

import math
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tightknit.model.recipe import Recipe
from tightknit.model.settings import model_settings
from tightknit.runtime.atomic_files import check_folder, locked, remove_dead_drafts, replacing
from tightknit.runtime.diagnostics import InputError, say
from tightknit.runtime.ranks import Ranks
from tightknit.runtime.signals import catching_signals, uninterrupted
from tightknit.solvers.driver import Deadline
from tightknit.storage import format as storage
from tightknit.storage.fingerprint import Digests, Fingerprint, differences
from tightknit.tables.rows import Rows
from tightknit.training.fit import Fit, FitPlan
from tightknit.training.job import Checkpoint, Job
from tightknit.training.members.run import MemberRun, Snapshot
from tightknit.training.plan.encoders import reuse_encoder
from tightknit.training.plan.profile import Profile

# The wait between writes is a tenth of the run so far, within these seconds, but never so short
# that writing takes over a twentieth of the time.
_SHORTEST_WAIT, _LONGEST_WAIT, _TIMES_A_WRITE = 0.5, 60.0, 20


class CheckpointFile(Checkpoint):
    """A checkpoint on disk. Under MPI, only rank 0 reads and writes it.

    It holds the hyperparameters, the encoder and the folds, so that a resumed run uses the same
    ones even if the library would now choose differently.
    """

    def __init__(self, path: Path, ranks: Ranks) -> None:
        self._path, self._ranks, self._is_writer = path, ranks, ranks.rank == 0
        self._state: dict[str, Any] = ranks.agreed(self._read() if self._is_writer else {})
        self.planner, self.seed = self._state.get("planner"), self._state.get("seed")
        self.implied_settings = self._state.get("implied_settings", {})
        self._digests = Digests()
        self._lock, self._due, self._is_stale = threading.Lock(), 0.0, False

    @classmethod
    @contextmanager
    def opened(cls, path: Path, ranks: Ranks) -> Iterator["CheckpointFile"]:
        """Open a checkpoint, and lock other runs out of it until the block ends."""
        if is_writer := ranks.rank == 0:
            check_folder(path, f"the checkpoint {path}")
        with locked(path, f"the checkpoint {path}") if is_writer else nullcontext():
            yield cls(path, ranks)

    def stored_recipe(self, job: Job, profile: Profile) -> Recipe | None:
        shape = profile.n_rows, profile.n_columns, profile.n_classes
        settings = model_settings(job.preset_settings)
        self._asked: dict[str, Any] = {"settings": settings, "shape": shape}
        return self._state["recipe"] if self._state.get("asked") == self._asked else None

    def resumed(self, plan: FitPlan) -> FitPlan:
        rows, options, schema = plan.rows, plan.job.options, plan.rows.table.schema
        budget = rows.unsampled and rows.unsampled.budget
        data = {"n_rows": self._asked["shape"][0], "columns": schema.names or len(schema.kinds)}
        data |= {"targets": rows.y.names, "n_ranks": self._ranks.size}
        data["max_memory"] = budget and int(budget.limit)
        limit = options.time_limit if options.time_limit < math.inf else None
        settings = plan.recipe.settings | plan.task.settings
        settings |= {"time_limit": limit, "seed": options.seed}
        self._digests.add(rows)
        if plan.job.validation is not None:
            self._digests.add(plan.job.validation, "validation")
        data |= self._digests.of_all(self._ranks)
        self._start: Fingerprint = {"data": data, "settings": settings}
        kept = self._state.get("encoded")
        if not kept or differences(self._state["start"], self._start):
            return plan
        if kept["held_out"].shape != (plan.recipe.n_members, len(rows)):
            raise ValueError(f"{self._path} is inconsistent: its folds do not match its rows.")
        inputs = {name: kept.get(name, ()) for name in ("out_of_fold", "fold_inputs")}
        encoder = plan.resumed_encoder or partial(reuse_encoder, kept["encoder"], **inputs)
        folds, task = kept["held_out"], kept["task"].with_metric_function(plan.job.settings.metric)
        return replace(plan, task=task, encoder=encoder, splitter=lambda _: folds)

    def note_rows(self, rows: Rows) -> None:
        self._digests.add(rows)

    @contextmanager
    def keeping(self, fit: Fit) -> Iterator[None]:
        run = self._start | {"data": self._start["data"] | self._digests.of_all(self._ranks)}
        if self._state:
            self._resume(fit.runs, run, fit.deadline)
        else:
            self._state = {"run": run, "seed": fit.model.seed, "members": [None] * len(fit.runs)}
        encoded = {
            "encoder": fit.encoded.encoder,
            "task": fit.plan.task,
            "held_out": fit.encoded.folds,
        }
        encoded |= {"out_of_fold": fit.encoded.out_of_fold, "fold_inputs": fit.encoded.fold_inputs}
        self._state.update(asked=self._asked, recipe=fit.plan.recipe)
        self._state.update(encoded=encoded, start=self._start)
        self._deadline, self._began = fit.deadline, time.monotonic()
        for member in fit.runs:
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
        remove_dead_drafts(self._path, is_only_writer=True)
        if not self._path.exists():
            return {}
        contents = storage.read(self._path, "checkpoint")[0]
        if "checkpoint" not in contents:
            raise ValueError(f"{self._path} holds a model, not a checkpoint. Give another path.")
        if encoded := contents["checkpoint"].get("encoded"):
            encoded["encoder"].check()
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
        try:
            with replacing(self._path, keep_finished=False) as file:
                file.write(data)
            self._is_stale = False
        except OSError as error:  # Stopping would lose more than going on.
            warnings.warn(
                f"Could not write the checkpoint {self._path}: {error.strerror}. "
                "Any earlier one is still whole.",
                stacklevel=2,
            )
