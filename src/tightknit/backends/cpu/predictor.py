"""Thread-safe prediction on the CPU engine, with a fast path for a few rows."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.cpu.memory import DataBuffers, Form, has_mostly_zeros, index_bits
from tightknit.backends.cpu.planner import Planner, Plans
from tightknit.backends.cpu.team import Team
from tightknit.core.backend import Depth
from tightknit.core.data import density_of, shares_of_zeros
from tightknit.kernels.rows import scatter

_FEW_CELLS = 16_384
# A plan for a few rows: its team, and its arrays for the rows, compact rows and results.
_FewRows = tuple[Team, NDArray[Any], NDArray[Any], NDArray[Any]]


class Runner:
    """The base class of thread-safe predictors. A subclass builds its kernel calls in `_plan`.

    A program signals invalid input by reporting an infinite loss, which raises FloatingPointError.
    The rows may come with a second input matrix of `n_compact` columns, in the engine's precision.
    """

    def __init__(
        self,
        engine: Planner,
        n_columns: int,
        n_results: int,
        dtype: np.dtype[Any],
        n_compact: int = 0,
    ) -> None:
        self._engine, self._dtype = engine, dtype
        self._n_columns, self._n_results, self._n_compact = n_columns, n_results, n_compact
        self._plans = Plans()
        self._few_plans: list[_FewRows] = []
        self._few = max(1, min(engine.block_rows, _FEW_CELLS // max(1, n_columns + n_results)))
        while self._few > 1 and engine.threads_for(self._few, self._row_work(1.0)) > 1:
            self._few //= 2

    def __call__(self, rows: Any) -> NDArray[Any]:
        return self.with_loss(rows)[0]

    def with_loss(self, rows: Any, compact: Any = None) -> tuple[NDArray[Any], float | None]:
        """Return the predictions for `rows`, and the value that the program reports as its loss.

        A model's `Pipeline` uses that value to count unusual inputs. It is None unless `rows` is a
        dense array of only a few rows. `compact` is an optional second input matrix.
        """
        if type(rows) is not np.ndarray or (n_rows := len(rows)) > self._few:
            return self._many(rows, compact), None
        # Copying a few rows in and out costs less than asking NumPy for their addresses.
        try:
            plan = self._few_plans.pop()
        except IndexError:
            plan = self._plan_for_few()
        team, inbox, compact_inbox, outbox = plan
        inbox[:n_rows] = rows
        if compact is not None:
            compact_inbox[:n_rows] = compact
        loss = _run(team, 0, n_rows)
        results = outbox[:n_rows].copy()
        self._few_plans.append(plan)
        return results, loss

    def _many(self, rows: Any, compact: Any = None) -> NDArray[Any]:
        n_rows, work = rows.shape[0], self._row_work(density_of(rows))
        results = np.empty((n_rows, self._n_results), self._dtype)
        n_threads = self._engine.threads_for(n_rows, work)
        key = n_threads, self._engine.block_rows, self._form(rows), rows.dtype
        with self._plans.borrowed(type(self)._plan, self, *key) as (team, data):
            data.point_at_features(rows)
            if compact is not None:
                data.compact.point_at(compact)
            data.results.point_at(results)
            for first, stop in self._engine.spans(n_rows, work, n_threads):
                _run(team, first, stop)
            data.release()
        return results

    def _plan_for_few(self) -> _FewRows:
        team, data = self._plan(1, self._few, Form(0), self._dtype)
        inbox = np.zeros((self._few, self._n_columns), self._dtype)
        outbox = np.zeros((self._few, self._n_results), self._dtype)
        compact_inbox = np.zeros((self._few, self._n_compact), self._engine.dtype)
        data.point_at_features(inbox)
        data.compact.point_at(compact_inbox)
        data.results.point_at(outbox)
        return team, inbox, compact_inbox, outbox

    def _row_work(self, density: float) -> int:
        return self._engine.architecture.row_work(density)

    def _form(self, rows: Any) -> Form:
        return Form(index_bits(rows))

    def _plan(
        self, n_threads: int, most_rows: int, form: Form, dtype: np.dtype[Any]
    ) -> tuple[Team, DataBuffers]:
        raise NotImplementedError


def _run(team: Team, first: int, stop: int) -> float:
    team.run_rows(first, stop)
    if (loss := team.loss) == math.inf:
        raise FloatingPointError("A row holds an infinite number.")
    return loss


class NetworkPredictor(Runner):
    def __init__(self, engine: Planner, theta: NDArray[Any], depth: Depth) -> None:
        architecture = engine.architecture
        width = architecture.widths[-2 if depth == "features" else -1]
        super().__init__(engine, architecture.n_features, width, engine.dtype)
        self._theta, self._depth = engine.layout.planes(1)[0], depth
        self.parameters = engine.layout.views(self._theta)
        engine.layout.pack(theta, self._theta)

    def _many(self, rows: Any, compact: Any = None) -> NDArray[Any]:
        n_layers = self._engine.architecture.n_layers
        if index_bits(rows) and self._depth == "features" and n_layers == 1:
            return np.asarray(rows.toarray())
        return super()._many(rows)

    def _form(self, rows: Any) -> Form:
        mostly_zeros = has_mostly_zeros(shares_of_zeros(rows), self._engine.architecture)
        return Form(index_bits(rows), mostly_zeros=mostly_zeros)

    def _plan(
        self, n_threads: int, most_rows: int, form: Form, dtype: np.dtype[Any]
    ) -> tuple[Team, DataBuffers]:
        data = DataBuffers(self._engine.layout, form)
        passes = [self._engine.new_pass(self._theta, data, most_rows) for _ in range(n_threads)]
        for pass_ in passes:
            pass_.add(scatter, getattr(pass_, self._depth)(), data.results)
        return Team([pass_.programs for pass_ in passes], most_rows), data
