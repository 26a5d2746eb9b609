"""Levenberg-Marquardt with Bayesian regularisation (MacKay's evidence framework, 1992).

The L2 penalties are tuned to maximise the marginal likelihood, or evidence. Parameters share
Gaussian priors in groups: the weights that leave one input, each later layer's weights, and each
layer's biases. The posterior is approximated as Gaussian too (Laplace's approximation), with the
Gauss-Newton matrix as its curvature. That gives each group's effective number of parameters, from
which its prior and the noise variance are re-estimated.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy

from tightknit.core.architecture import Architecture
from tightknit.core.problem import Problem, Vector
from tightknit.solvers.driver import Progress, State
from tightknit.solvers.marquardt import Marquardt, MarquardtRun

# The iterations to wait, since before any fit the evidence would shrink every weight to zero.
_FIRST_ESTIMATE = 10
_MOST_CHANGE = 3.0  # the largest factor by which one estimate may change a precision or the noise
_LEAST_NOISE = 1e-15  # a variance, for targets of unit variance
_N_DRAWS = 8
_SETTLED = 0.02  # converged once the log evidence typically changes by less than this


@dataclass(frozen=True)
class Evidence(Marquardt):
    """The settings of Levenberg-Marquardt with penalties tuned by the marginal likelihood."""

    noise: float = 1e-3  # the initial noise variance
    seed: int = 0

    def start(self, problem: Problem, theta: Vector) -> "EvidenceRun":
        self.check(problem, theta)
        return EvidenceRun(self, problem, theta)


class EvidenceRun(MarquardtRun):
    saved = (*MarquardtRun.saved, "precisions", "noise", "count", "evidence", "unrest")

    def __init__(self, solver: Evidence, problem: Problem, theta: Vector) -> None:
        architecture, self._seed = problem.backend.architecture, solver.seed
        self._groups, self._n_values = _groups(architecture), problem.weight_of_known_targets()
        # The first layer's prior variances start at the mean square of its initial weights.
        squares = np.bincount(self._groups, theta * theta) / np.bincount(self._groups)
        self.precisions = np.ones(len(squares))
        if architecture.n_layers > 1:
            first = slice(architecture.widths[0] + architecture.bias)
            self.precisions[first] = 1 / np.maximum(squares[first], 0.01)
        self.noise, self.count, self.evidence, self.unrest = solver.noise, 0, 0.0, 1.0
        super().__init__(replace(solver, tolerance=0), problem, theta)

    def move_to(self, problem: Problem, theta: Vector) -> Progress:
        """Move to theta, and report the loss without the penalty."""
        super().move_to(penalised := self._penalised(problem), theta)
        return Progress(max(self.value - penalised.penalty(theta), 0.0))

    def iterate(self, problem: Problem, time_used: float) -> Iterator[Progress]:
        matrix = yield from problem.gauss_newton_matrix(self.theta, pause=Progress())
        self.count += 1
        if self.count > _FIRST_ESTIMATE and self.count % 2:
            self._estimate(problem, matrix)
            self.move_to(problem, self.theta)
        damping = self.damping
        for progress in self.descend(self._penalised(problem), matrix):
            if progress.stop_reason:  # Do not stop, since re-estimated penalties may allow a step.
                self.damping, progress = damping, self.move_to(problem, self.theta)
            is_settled = progress.value is not None and self.unrest < _SETTLED
            yield progress._replace(stop_reason="converged" if is_settled else None)

    def posterior(self, problem: Problem, theta: Vector) -> State:
        """Return the log marginal likelihood, the noise variance and posterior draws.

        The draws are deviations from theta, under Laplace's approximation.
        """
        self.move_to(problem, theta)
        pieces = problem.gauss_newton_matrix(theta, pause=None)
        try:
            while True:
                next(pieces)
        except StopIteration as end:
            root, evidence = self._laplace(problem, end.value)
        draws = root @ np.random.default_rng(self._seed).normal(size=(len(theta), _N_DRAWS))
        draws *= np.sqrt(2 * self.noise / problem.data.total_weight)
        return {"evidence": np.array(evidence), "noise": np.array(self.noise), "draws": draws.T}

    def _penalised(self, problem: Problem) -> Problem:
        penalties = 2 * self.noise * self.precisions[self._groups] / problem.data.total_weight
        return replace(problem, own_penalties=penalties)

    def _laplace(self, problem: Problem, matrix: Vector) -> tuple[Vector, float]:
        """Return a square root of the unscaled posterior covariance, and the log evidence.

        The root R satisfies R R' = inverse(`matrix` + the diagonal of L2 penalties), where `matrix`
        is the Gauss-Newton matrix. This is Laplace's approximation.
        """
        while True:
            penalties = np.asarray(self._penalised(problem).penalties)
            factor, has_failed = scipy.linalg.lapack.dpotrf(matrix + np.diag(penalties))
            if not has_failed or self.noise > 1e30:
                break
            self.noise *= _MOST_CHANGE  # Rounding error outweighed the penalties, so raise them.
            self.move_to(problem, self.theta)
        weight, n_values = problem.data.total_weight, self._n_values
        volume = np.sum(2 * np.log(factor.diagonal()) - np.log(penalties))
        evidence = -(weight * self.value / self.noise + volume + n_values * np.log(self.noise)) / 2
        return scipy.linalg.lapack.dtrtri(factor, overwrite_c=True)[0], float(evidence)

    def _estimate(self, problem: Problem, matrix: Vector) -> None:
        """Re-estimate each group's prior precision and the noise variance, by MacKay's updates."""
        root, evidence = self._laplace(problem, matrix)
        self.unrest += (min(abs(evidence - self.evidence), 1) - self.unrest) / 2
        self.evidence, penalised = evidence, self._penalised(problem)
        shares = 1 - penalised.penalties * np.einsum("ij,ij->i", root, root)
        determined = np.maximum(np.bincount(self._groups, shares), 1e-6)
        wanted = determined / (np.bincount(self._groups, self.theta**2) + 1e-300)
        self.precisions = np.clip(_towards(self.precisions, wanted), 1e-8, 1e10)
        weight, loss = problem.data.total_weight, self.value - penalised.penalty(self.theta)
        # Each active prior was fitted to the data too, and so costs a degree of freedom.
        used = np.sum(determined + np.minimum(determined, 1))
        spare = self._n_values - used
        self.noise = max(float(_towards(self.noise, weight * loss / max(spare, 0.5))), _LEAST_NOISE)


def _towards(now: Vector | float, wanted: Vector | float) -> Vector:
    """Return `wanted`, clipped to within a factor of `_MOST_CHANGE` of the current value."""
    return np.asarray(np.clip(wanted, now / _MOST_CHANGE, now * _MOST_CHANGE))


def _groups(architecture: Architecture) -> Vector:
    """Return, for each parameter, the index of the group whose Gaussian prior it shares.

    The weights that leave each input form one group, and those groups come first. Each other
    parameter array then forms one group, in order.
    """
    n_inputs, n_units = architecture.widths[:2]
    numbers = {key: float(n) for n, key in enumerate(architecture.parts, n_inputs - 1)}
    groups = architecture.spread(numbers).astype(np.intp)
    groups[: n_inputs * n_units] = np.repeat(np.arange(n_inputs), n_units)
    return groups
