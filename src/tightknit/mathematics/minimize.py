"""`minimize`, which runs a solver on an `Objective`, and the `Result` that it returns."""

import math
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tightknit.backends.choice import clock_of
from tightknit.core.arrays import Floats
from tightknit.mathematics.objective import Objective
from tightknit.runtime.checks import check_count, check_number, refuse_setting
from tightknit.runtime.stored_names import PickledByPublicName
from tightknit.runtime.threads import thread_limit
from tightknit.solvers.catalogue import OPTIONS, make_solver
from tightknit.solvers.driver import Deadline, Driver, Iteration, KeepLatest, Run, asks_to_stop

_DIVERGED = 1e9  # a value this many times the initial one counts as divergence
_METHODS = "value", "gradient", "value_and_gradient", "gauss_newton", "hessian"


@dataclass(frozen=True)
class Result(PickledByPublicName):
    """The result of `minimize`: the final parameters, and why the solver stopped.

    Attributes
    ----------
    theta : ndarray of shape (n_parameters,)
    value : float
        The exact value of f(theta). In a callback, it is the latest value in `history` instead.
    history : list of dict
        The "iteration", "value" and "seconds" of each iteration. Under a mini-batch solver, its
        values are estimates from the batches' losses.
    stop_reason : str
        "converged", "max_iter", "time_limit", "no_progress" (no step lowers f in this precision),
        "callback" or "diverged" (theta is then the last point before that). In a callback, it
        is an empty string.

    Examples
    --------
    >>> from tightknit import Network, Objective, minimize
    >>> net = Network([1, 4, 1], "tanh")
    >>> f = Objective(net, [[0.0], [1.0], [2.0]], [0.0, 1.0, 4.0])
    >>> minimize(f, net.init(0), max_iter=2).stop_reason
    'max_iter'
    """

    theta: NDArray[np.float64] = field(repr=False)
    value: float
    history: list[dict[str, float]] = field(repr=False)
    stop_reason: str


def minimize(
    objective: Objective,
    theta: ArrayLike,
    solver: str = "lbfgs",
    *,
    max_iter: int = 100,
    time_limit: float | None = None,
    seed: int | None = None,
    verbose: bool = False,
    callback: Callable[[Result], Any] | None = None,
    **options: Any,
) -> Result:
    """Minimise an objective, starting from theta, which is not modified.

    Solvers work on f / (C l), where l is the number of rows or the sum of their weights, so that a
    learning rate means the same on any number of rows. With no C, they work on f, which is then a
    mean already.

    Parameters
    ----------
    objective : Objective
    theta : array-like of shape (n_parameters,)
    solver : str, default="lbfgs"
        A full-batch solver (gd, lbfgs, newton, or lm for Levenberg-Marquardt) or a mini-batch one
        (sgd, adagrad, rmsprop, adam, adamw, amsgrad or nadam).
    max_iter : int, default=100
        The maximum number of iterations, or of epochs under a mini-batch solver.
    time_limit : float, optional
        The maximum running time, in seconds.
    seed : int, optional
        The random seed for shuffling, sampling and dropout.
    verbose : bool, default=False
        Print each iteration's value on standard error.
    callback : callable, optional
        Called after each iteration with the `Result` so far. Raising StopIteration ends the run.
    **options : keywords
        The solver's options. One that the solver cannot use raises an error.
        Mini-batch solvers take `learning_rate`, `schedule`, `weight_decay`, `batch_size` and
        `dropout`, and their rule's `momentum`, `nesterov`, `alpha`, `betas` or `epsilon`.
        Full-batch solvers take `tolerance`. In addition, gd takes `learning_rate`, `schedule` and
        `weight_decay`; lbfgs takes `memory`; newton takes `sample_fraction` and `damping`; and lm
        takes `damping`.
        `learning_rate` may be a function of the step's number, which counts from 1.

    Returns
    -------
    Result

    Examples
    --------
    >>> from tightknit import Network, Objective, minimize
    >>> net = Network([1, 4, 1], "tanh")
    >>> f = Objective(net, [[0.0], [1.0], [2.0]], [0.0, 1.0, 4.0])
    >>> minimize(f, net.init(0), "lm").value < 1e-10
    True
    """
    if not isinstance(objective, Objective):
        raise TypeError(f"objective must be a tightknit.Objective; got {type(objective).__name__}.")
    for name in _METHODS:
        if getattr(getattr(objective, name), "__func__", None) is not getattr(Objective, name):
            raise TypeError(
                f"objective overrides {name}, but the solvers work on the compiled network, and "
                "would ignore that. Give your own loss=, or use scipy.optimize.minimize."
            )
    if not (callback is None or callable(callback)):
        refuse_setting("callback", "be a function", callback)
    with (ranks := objective._ranks).together():
        start = objective._checked(theta)
        seed = ranks.agreed(int(np.random.default_rng(seed).integers(2**63)))
        method = make_solver(solver, check_count("max_iter", max_iter), seed, options)
        seconds = math.inf if time_limit is None else check_number("time_limit", time_limit)
        alike = {"max_iter": max_iter, "time_limit": time_limit, "callback": bool(callback)}
        is_shaped = callable(options.get("learning_rate"))  # a function cannot be compared
        ranks.require_same(alike | {"solver": solver if is_shaped else method})
        driver = Driver(max_iter, Deadline(seconds, clock_of(ranks)))
        if verbose and ranks.rank == 0:
            driver.report = partial(_report, objective._scale)
        if callback:
            driver.callback = partial(_call, callback, objective, [])
        run = method.start(objective._problem, start)
        return ranks.agreed(_driven(driver, run, objective, start, solver))


def _report(scale: float, iteration: Iteration) -> None:
    print(f"iteration {iteration.number}: f = {scale * iteration.value:.8g}", file=sys.stderr)


def _call(
    callback: Callable[[Result], Any], f: Objective, history: list[Any], now: Iteration, run: Run
) -> bool:
    history.append(_entry(f._scale, now))
    so_far = Result(np.array(run.theta, np.float64), history[-1]["value"], history, "")
    return any(f._ranks.gathered(asks_to_stop(callback, so_far)))


def _entry(scale: float, iteration: Iteration) -> dict[str, float]:
    number, mean_value, _, seconds = iteration
    return {"iteration": number, "value": scale * mean_value, "seconds": seconds}


def _driven(driver: Driver, run: Run, objective: Objective, start: Floats, solver: str) -> Result:
    """Run the solver to its end, and return the `Result`.

    If it diverges, warn and return the last parameters from before that, or else `start`.
    """
    problem, scale = objective._problem, objective._scale
    latest, ceiling = KeepLatest(theta=start), _DIVERGED * (1 + abs(problem.value(start)))
    driver.watcher, driver.ceiling = latest, ceiling
    with thread_limit(objective._n_threads):
        stop_reason = driver.drive(run, problem)
    end = run.theta
    if stop_reason == "diverged" or not (value := problem.value(end)) <= ceiling:
        remedy = "Lower learning_rate" if "learning_rate" in OPTIONS[solver] else "Shrink theta"
        message = f"solver={solver!r} diverged. {remedy}, or scale X and Y."
        warnings.warn(message, RuntimeWarning, stacklevel=3)
        usable = latest.theta is not None and problem.value(latest.theta) <= ceiling
        stop_reason, end = "diverged", latest.theta if usable else start  # type: ignore[assignment]
        value = problem.value(end)
    history = [_entry(scale, iteration) for iteration in driver.history]
    return Result(np.array(end, np.float64), scale * value, history, stop_reason)
