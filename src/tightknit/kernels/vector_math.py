"""The namespace `xp` that the formulas of `core` get inside a kernel.

Numba has no vector maths library, so exp, log and their relatives are written out here. Each is
right to a few units in the last place.
"""

import math
from typing import NamedTuple

from llvmlite import ir

from tightknit.core.elementary import polynomial
from tightknit.kernels.values import Operand, Value, bits_of, with_element


class _Format(NamedTuple):
    mantissa_bits: int
    exponent_bias: int
    ln2_high: float  # so few bits that its product with an exponent is exact
    ln2_low: float
    exp_degree: int
    log_terms: int


_FORMATS = {
    32: _Format(23, 127, 0.693359375, -2.1219444005469058e-4, 7, 4),
    64: _Format(52, 1023, 0.6931471803691238, 1.9082149292705877e-10, 13, 10),
}


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    if isinstance(if_true, Value):
        first, second = if_true.matched(if_false)
    else:
        assert isinstance(if_false, Value)
        second, first = if_false.matched(if_true)
    if condition.is_vector:
        kind = first.type if first.is_vector else with_element(condition.type, first.type)
        first, second = first.to(kind), second.to(kind)
    return condition.wrap(condition.builder.select(condition.ir, first.ir, second.ir))


def maximum(x: Value, y: Operand) -> Value:
    """A NaN in x is kept."""
    return where(x < y, y, x)


def minimum(x: Value, y: Operand) -> Value:
    """A NaN in x is kept."""
    return where(x > y, y, x)


def ones_like(x: Value) -> Value:
    return x.like(1)


def zeros_like(x: Value) -> Value:
    return x.like(0)


def abs(x: Value) -> Value:
    return x.apply("fabs")


def sqrt(x: Value) -> Value:
    return x.apply("sqrt")


def exp(x: Value) -> Value:
    form = _FORMATS[bits_of(x.type)]
    limit = (form.exponent_bias + form.mantissa_bits + 2) * math.log(2)
    n, rest = _split_exp(maximum(minimum(x, limit), -limit))
    # 2^n is applied in two halves, each a normal number, so that the result overflows and
    # underflows where it should.
    half = ((n + 2 * form.exponent_bias) >> 1) - form.exponent_bias
    return (1 + rest) * _power_of_two(half, x) * _power_of_two(n - half, x)


def exp_of_negative(x: Value) -> Value:
    """A cheaper exp for x <= 0, whose denormal results are zero."""
    form = _FORMATS[bits_of(x.type)]
    n, rest = _split_exp(maximum(x, -form.exponent_bias * math.log(2)))
    power = _power_of_two(n, x)
    return power * rest + power


def expm1_of_negative(x: Value) -> Value:
    n, rest = _split_exp(maximum(x, -40.0))  # from there on, the result rounds to -1
    power = _power_of_two(n, x)
    return power * rest + (power - 1)


def tanh(x: Value) -> Value:
    less_one = expm1_of_negative(-2 * abs(x))
    return (less_one / (2 + less_one)).apply("copysign", x)


def log(x: Value) -> Value:
    """For normal x > 0. Infinity and NaN are kept."""
    form = _FORMATS[bits_of(x.type)]
    # x = 2^n m, with m between sqrt(1/2) and sqrt(2).
    exponent = (_as_bits(x * math.sqrt(2)) >> form.mantissa_bits) - form.exponent_bias
    f = (_as_bits(x) - (exponent << form.mantissa_bits)).reinterpreted(x.type) - 1
    n = exponent.to(with_element(x.type, ir.IntType(32))).to(x.type)
    # log m = 2 atanh(t), and 2 t = f - t f keeps the leading term exact.
    t = f / (2 + f)
    tail = t * t * polynomial(t * t, [2 / (2 * k + 3) for k in range(form.log_terms)])
    result = n * form.ln2_high + (f - (t * (f - tail) - n * form.ln2_low))
    return where(x < math.inf, result, x)


def log1p(x: Value) -> Value:
    """For finite x > -1."""
    rounded = 1 + x
    return log(rounded) + (x - (rounded - 1)) / rounded


def floor(x: Value) -> Value:
    return x.apply("floor")


def sin_of_turns(turns: Value) -> Value:
    """sin(2 pi turns)."""
    rest = turns - floor(turns + 0.5)
    x = 2 * math.pi * minimum(abs(rest), 0.5 - abs(rest)).apply("copysign", rest)
    return x * polynomial(x * x, [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)])


def sin(x: Value) -> Value:
    return sin_of_turns(x * (0.5 / math.pi))


def cos(x: Value) -> Value:
    return sin_of_turns(x * (0.5 / math.pi) + 0.25)


def _split_exp(x: Value) -> tuple[Value, Value]:
    """The integer n and the float r for which exp(x) = 2^n (1 + r)."""
    form = _FORMATS[bits_of(x.type)]
    # Adding so large a number rounds to a whole one, and leaves it in the low bits.
    shift = x.like(1.5 * 2**form.mantissa_bits)
    shifted = x * math.log2(math.e) + shift
    n = shifted - shift
    r = x - n * form.ln2_high - n * form.ln2_low
    taylor = [1 / math.factorial(k) for k in range(2, form.exp_degree + 1)]
    return _as_bits(shifted) - _as_bits(shift), r * r * polynomial(r, taylor) + r


def _as_bits(x: Value) -> Value:
    return x.reinterpreted(with_element(x.type, ir.IntType(bits_of(x.type))))


def _power_of_two(n: Value, like: Value) -> Value:
    form = _FORMATS[bits_of(like.type)]
    return ((n + form.exponent_bias) << form.mantissa_bits).reinterpreted(like.type)
