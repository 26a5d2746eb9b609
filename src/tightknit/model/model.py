"""A fitted model: an encoder, members and a readout, and the way through them to predictions."""

import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.backends.choice import Hardware, make_backend
from tightknit.core.architecture import Architecture
from tightknit.core.array_checks import is_finite
from tightknit.core.arrays import Floats
from tightknit.core.backend import Depth, Predictor
from tightknit.core.data import dense, is_sparse
from tightknit.core.losses import Loss
from tightknit.encoding.encoder import Encoder
from tightknit.encoding.text.pretrained import encoding_with
from tightknit.model.decoder import Decoder
from tightknit.model.recipe import Recipe
from tightknit.model.seen_rows import RowFilter
from tightknit.model.summary import Summary
from tightknit.model.task import Classification, Task
from tightknit.runtime.checks import check_count
from tightknit.runtime.stored_names import stored
from tightknit.runtime.threads import resolve_threads
from tightknit.solvers.driver import State
from tightknit.tables.kinds import label_of
from tightknit.tables.origin import Origin
from tightknit.tables.roles import checked_exposures
from tightknit.tables.table import Table
from tightknit.tasks.regression.uncertainty import Uncertainty

if TYPE_CHECKING:
    from tightknit.backends.cpu.pipeline import Pipeline
    from tightknit.files.schema import InputSchema
    from tightknit.tables.reading.fast_reader import FastReader

Scores = dict[str, float]  # "rows", and each metric on them

_ROWS_WORTH_PROGRESS = 500  # through a pretrained encoder
_FLOATS = np.dtype(np.float64), np.dtype(np.float32)


@stored("member", "architecture theta share solver_state")
@dataclass(frozen=True)
class Member:
    """One network of an ensemble."""

    architecture: Architecture
    theta: NDArray[np.floating]
    share: float = 1.0  # its weight in the members' mean
    solver_state: State = field(default_factory=dict)  # once training has gone on in pieces


@stored("readout", "gain shifts linear")
@dataclass(frozen=True)
class Readout:
    """The calibration: gain * scores + shifts + (the direct features) @ linear."""

    gain: float
    shifts: Floats
    linear: Floats | None = None

    def apply(self, scores: Floats, features: NDArray[Any]) -> Floats:
        adjusted = self.gain * scores + self.shifts
        if self.linear is not None and is_sparse(features):
            adjusted += features @ self.linear
        elif self.linear is not None:
            # Not a BLAS call, whose threads `n_jobs` would not bound.
            adjusted += np.einsum("ij,jk", features[:, : len(self.linear)], self.linear)
        return adjusted

    def check(self, n_direct: int, n_outputs: int) -> None:
        fits = self.linear is None or self.linear.shape == (n_direct, n_outputs)
        if not (fits and self.shifts.shape == (n_outputs,)):
            raise ValueError("its readout does not match its network.")


@stored("fit_record", "time n_rows warnings")
@dataclass(frozen=True)
class FitRecord:
    time: str  # in ISO form, in UTC
    n_rows: int
    warnings: tuple[str, ...] = ()  # about the data, without the text of any cell


@stored(
    "model",
    "recipe encoder task members constant_scores history stop_reason seed "
    "readout origin held_out_scores summary seen "
    "threshold importances record uncertainty distillation",
)
@dataclass(frozen=True)
class Model:
    recipe: Recipe
    encoder: Encoder
    task: Task
    members: tuple[Member, ...]
    constant_scores: Floats  # of the best constant prediction on the training rows
    # A row for each epoch of each member: member, epoch, training loss, validation loss, seconds.
    history: Floats
    stop_reason: str
    seed: int
    readout: Readout | None = None
    origin: Origin = field(default_factory=Origin)
    held_out_scores: dict[str, Scores] = field(default_factory=dict)  # the "network"'s, and rivals'
    summary: Summary | None = None  # of the training columns
    seen: tuple[RowFilter, ...] | None = None  # of each fit's rows. None if they are not known.
    threshold: float | None = None  # that the held-out rows chose
    importances: NDArray[np.floating] | None = None  # of the encoder's columns, on training rows
    record: FitRecord | None = None
    uncertainty: Uncertainty | None = None
    distillation: dict[str, float] | None = None  # how it compares with the model that it imitates

    @cached_property
    def decoder(self) -> Decoder:
        return Decoder(self.task, self.loss, self.recipe.output, self.threshold)

    @cached_property
    def loss(self) -> Loss:
        return self.recipe.make_loss(self.task)

    @property
    def n_outputs(self) -> int:
        return len(self.constant_scores)

    @property
    def n_learned_features(self) -> int:
        return sum(member.architecture.widths[-2] for member in self.members)

    @cached_property
    def reader(self) -> "InputSchema":
        """Of later tables, in memory or in files."""
        from tightknit.files.schema import InputSchema  # loads Arrow

        labels, task = self._known_labels(), self.task
        if isinstance(task, Classification) and task.kind == "category":
            labels.setdefault(task.names[0], set(map(label_of, task.classes)))
        return InputSchema(
            self.encoder.schema,
            self.origin,
            labels,
            dict.fromkeys(task.names, task.kind),
            self._with_gaps(),
        )

    @cached_property
    def shortcut(self) -> "FastReader":
        from tightknit.tables.reading.fast_reader import FastReader  # loads Narwhals

        return FastReader(self.encoder.schema, self.origin, self._known_labels(), self._with_gaps())

    @property
    def row_bytes(self) -> int:
        """About the memory that predicting one row takes."""
        n_features = 0 if self.encoder.is_sparse else self.members[0].architecture.n_features
        return 4 * n_features + 16 * self.n_outputs

    def check(self) -> None:
        """That the parts fit each other, for a model that came from a file."""
        self.encoder.check()
        self.task.check()
        self.loss.check_output(self.recipe.output)
        if not self.members or self.constant_scores.shape != (self.task.n_outputs(self.loss),):
            raise ValueError("its constant prediction does not match its network.")
        for member in self.members:
            check_architecture(member.architecture, self.encoder, self.n_outputs)
            if member.architecture.output != self.recipe.output:
                raise ValueError("a member's output does not match its recipe.")
            theta, shape = member.theta, (member.architecture.n_parameters,)
            if theta.shape != shape or theta.dtype != self.recipe.dtype:
                raise ValueError(f"its weights have shape {theta.shape}, and it needs {shape}.")
            if theta.dtype not in _FLOATS or not (is_finite(theta) and 0 < member.share < np.inf):
                raise ValueError("its weights are not finite float32 or float64 numbers.")
        if self.history.shape[1:] != (5,) or not isinstance(self.origin, Origin):
            raise ValueError("its history or its origin has the wrong form.")
        if not all(rows.is_sound() for rows in self.seen or ()):
            raise ValueError("its filter of rows has the wrong form.")
        schema, exposure = self.encoder.schema, self.recipe.style.exposure
        if not {exposure, *self.recipe.directions} <= {None, *schema.numeric}:
            raise ValueError("its exposure or its directions do not match its columns.")
        if self.importances is not None and self.importances.shape != (len(schema.kinds),):
            raise ValueError("its importances do not match its columns.")
        sizes = self.n_outputs, self.encoder.n_direct, [len(m.theta) for m in self.members]
        if self.uncertainty and not self.uncertainty.is_sound(*sizes):
            raise ValueError("its error bars do not match its network.")
        self.decoder.with_threshold(self.threshold)
        if self.summary:
            self.summary.check(self.encoder)
        if self.readout:
            self.readout.check(self.encoder.n_direct, self.n_outputs)

    def scores(self, table: Table, hardware: Hardware, softmax: bool = False) -> Floats:
        """The last layer's s: the mean of the members', through the readout."""
        if not len(table):
            return np.empty((0, self.n_outputs))
        if hardware.device == "cpu" and not self.encoder.is_sparse:
            return self.compiled_scores(table, hardware, softmax)[0]
        features = self.encoded(table, hardware)
        scores = self.read_out(self.mean_scores(features, hardware), features)
        return np.asarray(scipy.special.softmax(scores, axis=1)) if softmax else scores

    def compiled_scores(
        self, table: Table, hardware: Hardware, softmax: bool
    ) -> tuple[Floats, float | None]:
        """With, for a few rows, a count of the numbers that are unlike training's."""
        with self._encoding(table, hardware):
            return self.pipeline(hardware, softmax).of_table(table)

    def takes_as_it_is(self, X: Any) -> bool:
        """Whether X is an array that `pipeline` can read with no table between."""
        is_array = type(X) is np.ndarray and X.dtype in _FLOATS
        return is_array and X.shape[1:] == self._row_shape and len(X) > 0

    def pipeline(self, hardware: Hardware, softmax: bool) -> "Pipeline":
        """`scores` as one compiled program, for an encoder that is not sparse."""
        if (hardware, softmax) not in self._compiled:
            from tightknit.backends.cpu.pipeline import Pipeline  # loads LLVM

            readout = self.readout or Readout(1.0, np.zeros_like(self.constant_scores))
            weights = [readout.gain * member.share / self.total_share for member in self.members]
            members = [(self._backend(m, hardware), m.theta) for m in self.members]
            parts = self.encoder, members, weights, readout.shifts, readout.linear
            summary, numeric = self.summary, self.encoder.schema.numeric
            usual = (
                [(*summary.numbers.usual_bounds, summary.n_missing[numeric] > 0)] if summary else []
            )
            self._compiled[hardware, softmax] = Pipeline(*parts, softmax, *usual)
        pipeline: Pipeline = self._compiled[hardware, softmax]
        return pipeline

    @property
    def total_share(self) -> float:
        return sum(member.share for member in self.members)

    def mean_scores(self, features: Any, hardware: Hardware) -> Floats:
        total = np.zeros((features.shape[0], self.n_outputs))
        for member, predict in zip(self.members, self.predictors("scores", hardware), strict=True):
            total += np.float64(member.share) * predict(features)
        return total / self.total_share

    def read_out(self, scores: Floats, features: Any) -> Floats:
        return self.readout.apply(scores, features) if self.readout else scores

    def exposures(self, numbers: NDArray[Any]) -> Floats | None:
        """From a table's numbers. None if the model has no exposure."""
        if (column := self.recipe.style.exposure) is None:
            return None
        schema = self.encoder.schema
        values = dense(numbers[:, [schema.numeric.index(column)]])[:, 0].astype(np.float64)
        return checked_exposures(values, schema, column)

    def features(self, table: Table, hardware: Hardware) -> NDArray[np.floating]:
        """The members' last hidden layers, side by side."""
        if not len(table):
            return np.empty((0, self.n_learned_features), self.recipe.dtype)
        inputs = self.encoded(table, hardware)
        return np.hstack([predict(inputs) for predict in self.predictors("features", hardware)])

    def predictors(self, depth: Depth, hardware: Hardware) -> list[Predictor]:
        if (hardware, depth) not in self._compiled:
            made = [self._backend(m, hardware).predictor(m.theta, depth) for m in self.members]
            self._compiled[hardware, depth] = made
        return list(self._compiled[hardware, depth])

    def encoded(self, table: Table, hardware: Hardware) -> Any:
        with self._encoding(table, hardware):
            return self.encoder.transform(table, self.recipe.dtype)

    def _encoding(self, table: Table, hardware: Hardware) -> AbstractContextManager[None]:
        if not self.recipe.style.text_model:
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
        return make_backend(member.architecture, self.loss, self.recipe.dtype, *hardware)

    @cached_property
    def _row_shape(self) -> tuple[int] | None:
        kinds = self.encoder.schema.kinds
        is_plain = self.encoder.reads_numbers_alone and set(kinds) == {"number"}
        return (len(kinds),) if is_plain and self.origin.is_plain else None

    @cached_property
    def _compiled(self) -> dict[tuple[Hardware, Depth | bool], Any]:
        return {}


def check_architecture(architecture: Architecture, encoder: Encoder, n_outputs: int) -> None:
    """That one from a file reads this encoder's matrix. Kernels check no bounds."""
    widths, embeddings = architecture.widths, architecture.embeddings
    layers = widths, architecture.activations, architecture.output, architecture.bias
    if Architecture.checked(*layers).activations != architecture.activations:
        raise ValueError("a member does not list its activations.")
    if architecture.scaled and encoder.is_sparse:
        raise ValueError("a member scales its inputs, which are sparse.")
    sizes = [check_count("width", n) for n in (embeddings.curve_width, embeddings.category_width)]
    expected = encoder.embeddings(*sizes), encoder.n_direct, n_outputs
    if (embeddings, architecture.n_direct, widths[-1]) != expected:
        raise ValueError("a member's architecture does not match its encoder and targets.")
