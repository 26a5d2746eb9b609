"""Published test functions for surrogates, each with the bounds of its inputs.

They are as in S. Surjanovic and D. Bingham's Virtual Library of Simulation Experiments.
"""

import numpy as np
from numpy import cos, exp, log, pi, sin, sqrt
from scipy.stats import qmc


def borehole(rw, r, Tu, Hu, Tl, Hl, L, Kw):
    ratio = log(r / rw)
    return 2 * pi * Tu * (Hu - Hl) / (ratio * (1 + 2 * L * Tu / (ratio * rw**2 * Kw) + Tu / Tl))


def otl_circuit(Rb1, Rb2, Rf, Rc1, Rc2, beta):
    gain = beta * (Rc2 + 9)
    terms = (12 * Rb2 / (Rb1 + Rb2) + 0.74) * gain + 11.35 * Rf + 0.74 * Rf * gain / Rc1
    return terms / (gain + Rf)


def piston(M, S, V0, k, P0, Ta, T0):
    A = P0 * S + 19.62 * M - k * V0 / S
    V = S / (2 * k) * (sqrt(A**2 + 4 * k * P0 * V0 * Ta / T0) - A)
    return 2 * pi * sqrt(M / (k + S**2 * P0 * V0 * Ta / (T0 * V**2)))


def wing_weight(Sw, Wfw, A, sweep, q, taper, tc, Nz, Wdg, Wp):
    c = cos(np.radians(sweep))
    shape = (A / c**2) ** 0.6 * taper**0.04 * (100 * tc / c) ** -0.3
    return 0.036 * Sw**0.758 * Wfw**0.0035 * q**0.006 * shape * (Nz * Wdg) ** 0.49 + Sw * Wp


def robot_arm(*inputs):
    angles, lengths = np.cumsum(inputs[:4], axis=0), np.array(inputs[4:])
    return np.abs(np.sum(lengths * exp(1j * angles), axis=0))


def friedman(a, b, c, d, e):
    return 10 * sin(pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def ishigami(a, b, c):
    return sin(a) + 7 * sin(b) ** 2 + 0.1 * c**4 * sin(a)


def branin(a, b):
    bowl = (b - 5.1 * a**2 / (4 * pi**2) + 5 * a / pi - 6) ** 2
    return bowl + 10 * (1 - 1 / (8 * pi)) * cos(a) + 10


def franke(a, b):
    a, b = 9 * a, 9 * b
    hills = exp(-((a - 2) ** 2 + (b - 2) ** 2) / 4) + exp(-((a + 1) ** 2) / 49 - (b + 1) / 10)
    rest = 0.5 * exp(-((a - 7) ** 2 + (b - 3) ** 2) / 4) - 0.2 * exp(-((a - 4) ** 2) - (b - 7) ** 2)
    return 0.75 * hills + rest


def hartmann_3(*inputs):
    widths = np.array([[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]])
    centres = np.array(
        [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]
    )
    distances = np.sum(widths * (np.transpose(inputs)[:, None] - centres / 1e4) ** 2, axis=2)
    return -exp(-distances) @ [1, 1.2, 3, 3.2]


def dette_pepelyshev(a, b, c):
    return (
        4 * (a - 2 + 8 * b - 8 * b**2) ** 2 + (3 - 4 * b) ** 2 + 16 * sqrt(c + 1) * (2 * c - 1) ** 2
    )


def gramacy_lee(a, b, c, d, *unused):
    return exp(sin((0.9 * (a + 0.48)) ** 10)) + b * c + d


# fmt: off
BOUNDS = {
    borehole: [(0.05, 0.15), (100, 50000), (63070, 115600), (990, 1110), (63.1, 116), (700, 820),
               (1120, 1680), (9855, 12045)],
    otl_circuit: [(50, 150), (25, 70), (0.5, 3), (1.2, 2.5), (0.25, 1.2), (50, 300)],
    piston: [(30, 60), (0.005, 0.02), (0.002, 0.01), (1000, 5000), (90000, 110000), (290, 296),
             (340, 360)],
    wing_weight: [(150, 200), (220, 300), (6, 10), (-10, 10), (16, 45), (0.5, 1), (0.08, 0.18),
                  (2.5, 6), (1700, 2500), (0.025, 0.08)],
    robot_arm: [(0, 2 * pi)] * 4 + [(0, 1)] * 4,
    friedman: [(0, 1)] * 5,
    ishigami: [(-pi, pi)] * 3,
    branin: [(-5, 10), (0, 15)],
    franke: [(0, 1)] * 2,
    hartmann_3: [(0, 1)] * 3,
    dette_pepelyshev: [(0, 1)] * 3,
    gramacy_lee: [(0, 1)] * 6,
}
# fmt: on
FUNCTIONS = {function.__name__: function for function in BOUNDS}


def latin_hypercube(name: str, n_rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    bounds = np.array(BOUNDS[function := FUNCTIONS[name]])
    X = qmc.scale(qmc.LatinHypercube(len(bounds), rng=seed).random(n_rows), *bounds.T)
    return X, function(*X.T)
