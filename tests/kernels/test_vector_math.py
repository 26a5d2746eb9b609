from decimal import Decimal, localcontext

import numpy as np
import pytest

from tightknit.backends.cpu.memory import Buffer
from tightknit.backends.cpu.team import Program, Programs, Team
from tightknit.kernels import vector_math
from tightknit.kernels.emitter import Emitter, Matrix
from tightknit.kernels.targets import current_target

precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])
EXACT = {
    "exp": Decimal.exp,
    "exp_of_negative": Decimal.exp,
    "log": Decimal.ln,
    "log1p": lambda x: (1 + x).ln(),
    "tanh": lambda x: ((2 * x).exp() - 1) / ((2 * x).exp() + 1),
}


def in_place(e: Emitter, values: Matrix, *, function: str) -> None:
    for j in e.vectors(values):
        values.start.store(j, getattr(vector_math, function)(values.start.vector(j)))


def compiled(function, x):
    values = np.resize(x, (1, len(x) + -len(x) % 16))
    programs = Programs(*(Program(current_target(), x.dtype) for _ in range(3)))
    programs.before.add(in_place, Buffer(values), function=function)
    Team([programs], 1).run_rows(0, 0)
    return values[0, : len(x)]


@precisions
@pytest.mark.parametrize("function", EXACT)
def test_results_are_right_to_a_few_units_in_the_last_place(function, dtype):
    generator, top = np.random.default_rng(0), np.log(np.finfo(dtype).max)
    small = np.exp(generator.uniform(-25, 3, 1000)) * generator.choice([-1, 1], 1000)
    wide = generator.uniform(2 - top, top, 1000)
    x = {
        "exp": [*small, *wide],
        "exp_of_negative": -np.abs([*small, *(0.8 * wide)]),
        "log": np.exp([*small, *(0.99 * wide)]),
        "log1p": small[small > -1],
        "tanh": small,
    }[function]
    x = np.array(x, dtype)
    with localcontext(prec=50):
        errors = [
            abs(Decimal(float(ours)) - EXACT[function](Decimal(float(given))))
            / Decimal(float(np.spacing(abs(ours))))
            for given, ours in zip(x, compiled(function, x), strict=True)
        ]
    assert max(errors) < 3


@precisions
def test_extremes(dtype):
    x = np.array([np.nan, np.inf, -np.inf, 1e4, -1e4, 0], dtype)
    np.testing.assert_array_equal(compiled("exp", x), [np.nan, np.inf, 0, np.inf, 0, 1])
    np.testing.assert_array_equal(compiled("tanh", x), [np.nan, 1, -1, 1, -1, 0])
    np.testing.assert_array_equal(compiled("log", x[:2]), [np.nan, np.inf])
