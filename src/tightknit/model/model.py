"""A fitted model: an encoder, an ensemble of networks, their calibration and a task."""

import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.backends.choice import Hardware, make_backend
from tightknit.core.arrays import Floats
from tightknit.core.backend import Depth, Predictor
from tightknit.encoding.dates.calendar import Calendar
from tightknit.encoding.encoder import Encoder
from tightknit.encoding.text.pretrained import encoding_with
from tightknit.metrics.intervals import Scores, without_metrics
from tightknit.model.members import Member, Readout
from tightknit.model.prediction_summary import PredictionSummary
from tightknit.model.principal_axes import PrincipalAxes
from tightknit.model.recipe import Recipe
from tightknit.model.seen_rows import RowFilter
from tightknit.model.settings import Settings
from tightknit.model.summary import Summary
from tightknit.model.task import Task
from tightknit.runtime.caching import cached_property
from tightknit.runtime.diagnostics import InputError, listing, option
from tightknit.runtime.stored_names import stored
from tightknit.runtime.threads import resolve_threads
from tightknit.tables.origin import Origin
from tightknit.tables.reading.fast_reader import FastReader
from tightknit.tables.roles import ColumnRoles, checked_exposures
from tightknit.tables.table import Table

if TYPE_CHECKING:
    from tightknit.backends.cpu.pipeline import Pipeline
    from tightknit.files.schema import InputSchema

_ROWS_WORTH_PROGRESS = 500  # a pretrained text encoder shows progress above this many rows


@stored("fit_record", "time n_rows warnings")
@dataclass(frozen=True)
class FitRecord:
    """When a model was trained, on how many rows, and with which warnings about the data."""

    time: str  # in ISO form, in UTC
    n_rows: int
    warnings: tuple[str, ...] = ()  # without the text of any cell


@stored(
    "model",
    "recipe encoder task members constant_scores roles origin history stop_reason seed readout "
    "held_out_scores summary seen importances record distillation projection "
    "prediction_summary",
)
@dataclass(frozen=True)
class Model:
    """Everything that a fit produces, and that a model file holds."""

    recipe: Recipe
    encoder: Encoder
    task: Task
    members: tuple[Member, ...]
    constant_scores: Floats  # of the best constant prediction on the training rows
    roles: ColumnRoles = field(default_factory=ColumnRoles)
    origin: Origin = field(default_factory=Origin)
    # A row for each epoch of each member: member, epoch, training loss, validation loss, seconds.
    history: Floats = field(default_factory=lambda: np.empty((0, 5)))
    stop_reason: str = ""
    seed: int = 0
    readout: Readout | None = None
    held_out_scores: dict[str, Scores] = field(default_factory=dict)  # "network", and baselines
    summary: Summary | None = None  # of the training columns
    seen: tuple[RowFilter, ...] | None = None  # the rows of each fit, or None if they are unknown
    importances: NDArray[np.floating] | None = None  # of the encoder's columns
    record: FitRecord | None = None
    distillation: dict[str, float] | None = None  # how it compares with the model that it imitates
    projection: PrincipalAxes | None = None  # of the learned features
    prediction_summary: PredictionSummary | None = None

    @property
    def n_outputs(self) -> int:
        return len(self.constant_scores)

    @property
    def n_learned_features(self) -> int:
        return self.projection.axes.shape[1] if self.projection else self._n_last_units

    @property
    def total_share(self) -> float:
        return sum(member.share for member in self.members)

    @property
    def settings(self) -> dict[str, Any]:
        """The resolved settings that shape the model."""
        return self.recipe.settings | self.task.settings

    @cached_property
    def networks(self) -> tuple[Member, ...]:
        """The members, with single-target ones padded to all outputs so they can be averaged."""
        gain = len({member.target for member in self.members})
        return tuple(
            member if member.target is None else member.widened(self.n_outputs, gain)
            for member in self.members
        )

    @cached_property
    def constant_columns(self) -> NDArray[np.intp]:
        """The indices in `Table.numbers` of the columns that never varied in training.

        The model cannot know their effects. Dates, the time and the exposure are not among them.
        """
        schema, roles = self.encoder.schema, (self.roles.time, self.roles.exposure)
        constant = np.flatnonzero(self.summary.numbers.are_constant if self.summary else ())
        positions = ((j, schema.numeric[j]) for j in constant)
        kept = [j for j, i in positions if schema.kinds[i] != "date" and i not in roles]
        return np.array(kept, np.intp)

    @cached_property
    def reader(self) -> "InputSchema":
        """The reader of new tables, in memory or in files, which parses them as in training."""
        from tightknit.files.schema import InputSchema  # loads Arrow

        labels, kinds = self.task.target_labels | self._known_labels(), self.task.target_kinds
        schema, calendar = self.encoder.schema, self.encoder.block(Calendar)
        names, lines = list(schema.by_name()), calendar.timelines if calendar else {}
        zones = {names[i]: line.zone for i, line in lines.items()}
        return InputSchema(schema, self.origin, labels, kinds, self._with_gaps(), zones)

    @cached_property
    def fast_reader(self) -> FastReader:
        return FastReader(self.encoder.schema, self.origin, self._known_labels())

    @property
    def row_bytes(self) -> int:
        """The approximate memory that predicting one row takes."""
        n_features = 0 if self.encoder.is_sparse else self.members[0].architecture.n_features
        return 4 * n_features + 16 * self.n_outputs

    def with_settings(self, settings: Settings) -> "Model":
        """Return the model updated with settings that may change after a fit, like `threshold`.

        If they make another class the positive one, the held-out scores no longer apply.
        """
        if (task := self.task.with_settings(settings)) is self.task:
            return self
        if task.score_notes == self.task.score_notes:
            outdated = task.outdated_metrics(self.task)
            scores = {k: without_metrics(v, outdated) for k, v in self.held_out_scores.items()}
            return replace(self, task=task, held_out_scores=scores)
        self.check_keeps_directions(task)
        return replace(self, task=task, held_out_scores={})

    def check_keeps_directions(self, task: Task) -> None:
        """Raise an error if the monotone constraints would mean their opposite under `task`."""
        if self.roles.monotone and task.score_notes != self.task.score_notes:
            raise InputError(
                f"{option('positive')} cannot change, since the model's directions are about "
                f"{listing(self.task.output_names)}. Train a new model."
            )

    def check(self) -> None:
        """Raise a ValueError if the parts of a model loaded from a file are inconsistent."""
        self.encoder.check()
        self.task.check(self)
        self.task.loss.check_output(self.task.head.output)
        if not self.members or self.constant_scores.shape != (self.task.n_outputs,):
            raise ValueError("its constant prediction does not match its network.")
        self.task.check_members(self)
        if self.history.shape[1:] != (5,) or not isinstance(self.origin, Origin):
            raise ValueError("its history or its origin has the wrong form.")
        if not all(rows.is_sound() for rows in self.seen or ()):
            raise ValueError("its filter of rows has the wrong form.")
        schema = self.encoder.schema
        if not {self.roles.exposure, *self.roles.monotone} <= {None, *schema.numeric}:
            raise ValueError("its exposure or its monotone constraints do not match its columns.")
        if self.importances is not None and self.importances.shape != (len(schema.kinds),):
            raise ValueError("its importances do not match its columns.")
        if self.summary:
            self.summary.check(self.encoder)
        if self.readout:
            self.readout.check(self.encoder.n_direct, self.n_outputs)
        if self.prediction_summary:
            self.prediction_summary.check()
        if self.projection:
            self.projection.check(self._n_last_units)

    def scores(self, table: Table, hardware: Hardware, softmax: bool = False) -> Floats:
        """Return the ensemble's calibrated raw outputs, such as logits, with shape (rows, outputs).

        With `softmax`, a softmax is applied to them.
        """
        if not len(table):
            return np.empty((0, self.n_outputs))
        if self.is_compiled_on(hardware):
            return self.compiled_scores(table, hardware, softmax)[0]
        scores = self.scores_of(self.encoded(table, hardware), hardware)
        return np.asarray(scipy.special.softmax(scores, axis=1)) if softmax else scores

    def compiled_scores(
        self, table: Table, hardware: Hardware, softmax: bool
    ) -> tuple[Floats, float | None]:
        """Return the raw outputs from the compiled CPU pipeline, and a count for the drift check.

        The count is of the numbers that are out of their usual range or unexpectedly missing. It is
        None except for small batches.
        """
        pipeline = self.pipeline(hardware, softmax)
        if not self.recipe.text_model:  # Entering a context is a noticeable part of one row's time.
            return pipeline.of_table(table)
        with self._encoding(table, hardware):
            return pipeline.of_table(table)

    def is_compiled_on(self, hardware: Hardware) -> bool:
        """Return whether prediction can use the compiled pipeline: on a CPU, with dense inputs."""
        return hardware.device == "cpu" and self._is_dense

    def pipeline(self, hardware: Hardware, softmax: bool) -> "Pipeline":
        """Return the encoder, the networks and the calibration as one compiled program."""
        if (hardware, softmax) not in self._compiled:
            from tightknit.backends.cpu.pipeline import Pipeline  # loads LLVM

            readout = self.readout or Readout(1.0, np.zeros_like(self.constant_scores))
            weights = [readout.gain * member.share / self.total_share for member in self.members]
            members = [(self._backend(m, hardware), m.theta) for m in self.networks]
            parts = self.encoder, members, weights, readout.shifts, readout.linear
            usual, numeric = [], self.encoder.schema.numeric
            if summary := self.summary:
                usual.append((*summary.numbers.usual_bounds, summary.n_missing[numeric] > 0))
            self._compiled[hardware, softmax] = Pipeline(*parts, softmax, *usual)
        pipeline: Pipeline = self._compiled[hardware, softmax]
        return pipeline

    def encoded(self, table: Table, hardware: Hardware) -> Any:
        with self._encoding(table, hardware):
            return self.encoder.transform(table, self.recipe.dtype)

    def scores_of(self, features: Any, hardware: Hardware) -> Floats:
        """Return the ensemble's calibrated raw outputs for rows that are already encoded."""
        return self.read_out(self.mean_scores(features, hardware), features)

    def mean_scores(self, features: Any, hardware: Hardware) -> Floats:
        """Return the weighted mean of the members' raw outputs, before calibration."""
        total = np.zeros((features.shape[0], self.n_outputs))
        for member, predict in zip(self.members, self.predictors("scores", hardware), strict=True):
            total += np.float64(member.share) * predict(features)
        return total / self.total_share

    def read_out(self, scores: Floats, features: Any) -> Floats:
        """Apply the calibration and the linear blend, if any, to the members' mean scores."""
        return self.readout.apply(scores, features) if self.readout else scores

    def exposures(self, table: Table) -> Floats | None:
        """Return each row's checked exposure, or None if the model has no such column."""
        if (column := self.roles.exposure) is None:
            return None
        return checked_exposures(table.number_column(column), self.encoder.schema, column)

    def features(self, table: Table, hardware: Hardware) -> NDArray[np.floating]:
        """Return the members' last hidden layers, side by side, or else their projection."""
        if not len(table):
            return np.empty((0, self.n_learned_features), self.recipe.dtype)
        inputs = self.encoded(table, hardware)
        units = np.hstack([predict(inputs) for predict in self.predictors("features", hardware)])
        return self.projection(units) if self.projection else units

    def predictors(self, depth: Depth, hardware: Hardware) -> list[Predictor]:
        """Return a function for each member that runs it on encoded rows.

        `depth` chooses the result: "features" for the last hidden layer, "scores" for the raw
        outputs, or "outputs" for those after the output function.
        """
        if (hardware, depth) not in self._compiled:
            made = [self._backend(m, hardware).predictor(m.theta, depth) for m in self.networks]
            self._compiled[hardware, depth] = made
        return list(self._compiled[hardware, depth])

    def _encoding(self, table: Table, hardware: Hardware) -> AbstractContextManager[None]:
        if not self.recipe.text_model:
            return nullcontext()
        is_slow = len(table) > _ROWS_WORTH_PROGRESS and sys.stderr.isatty()
        return encoding_with(resolve_threads(hardware.n_jobs), is_slow)

    def _known_labels(self) -> dict[str, Any]:
        names = list(self.encoder.schema.by_name())
        return {names[i]: known.place for i, known in self.encoder.vocabularies.items()}

    def _with_gaps(self) -> set[str]:
        n_missing = self.summary.n_missing if self.summary else ()
        return set(compress(self.encoder.schema.by_name(), n_missing))

    def _backend(self, member: Member, hardware: Hardware) -> Any:
        return make_backend(member.architecture, self.task.loss, self.recipe.dtype, *hardware)

    @property
    def _n_last_units(self) -> int:
        return sum(member.architecture.widths[-2] for member in self.members)

    @cached_property
    def _is_dense(self) -> bool:
        return not self.encoder.is_sparse

    @cached_property
    def _compiled(self) -> dict[tuple[Hardware, Depth | bool], Any]:
        return {}
