"""User-defined activations and losses: tracing a Python function to text, and parsing the text.

The text serves as the formula's name everywhere: in an architecture, in the kernel cache and in a
model file. Parsing it builds an expression graph, and executes no code.
"""

import ast
import inspect
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tightknit.core import terms
from tightknit.core.terms import Term, UntraceableError, function_named
from tightknit.runtime.checks import LIMITS, refuse_past_limit
from tightknit.runtime.diagnostics import InputError, option

# A subexpression with more characters than this gets a variable, so brackets never nest deeply.
_LONGEST_TERM = 200
_CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan}
_SIGNS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "pow",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}


class Tracer:
    """The array namespace `xp` that a user's function receives while it is being traced."""

    def __getattr__(self, name: str) -> Any:
        return _CONSTANTS[name] if name in _CONSTANTS else function_named(name)


def is_formula(value: Any) -> bool:
    """Return whether a value is a function or a formula's text, rather than a built-in name."""
    return callable(value) or (isinstance(value, str) and bool(re.search(r"\b[sz]\b", value)))


def formula_text(setting: str, given: Any, variables: str) -> str:
    """Return the canonical text of a formula given as text or as `f(xp, *variables)`.

    Each letter of `variables` names one variable. The formula must depend on the first.
    """
    names = {name: Term(name) for name in variables}
    try:
        root = _traced(given, names) if callable(given) else parse(given, names)
    except UntraceableError as error:
        raise InputError(f"{option(setting)} cannot be traced: it uses {error}.") from None
    terms.check_size(root)
    if not any(term.op == variables[0] for term in terms.in_order(root)):
        raise InputError(f"{option(setting)} does not depend on {variables[0]}.")
    return text_of(root)


def _traced(function: Callable[..., Any], names: Mapping[str, Term]) -> Any:
    form = f"f(xp, {', '.join(names)})"
    try:
        inspect.signature((lambda: 0) if isinstance(function, np.ufunc) else function).bind(
            None, *names
        )
    except (TypeError, ValueError):
        raise UntraceableError(f"other arguments than those of {form}") from None
    try:
        return terms.as_operand(function(Tracer(), *names.values()))
    except AttributeError as error:
        if not isinstance(error.obj, Term):
            raise
        raise UntraceableError(f".{error.name}, but it is given one number at a time") from None


def parse(text: str, names: Mapping[str, Any]) -> Any:
    """Parse a formula's text into an expression graph, and return its root.

    The text is zero or more assignments followed by one expression. `names` maps each variable's
    name to the term that stands for it.
    """
    if len(text) > 50 * LIMITS["operations in one formula"]:
        refuse_past_limit("A formula's text", "operations in one formula")
    known = _CONSTANTS | dict(names)

    def read(node: ast.AST) -> Any:
        match node:
            case ast.Constant(int() | float() as number):
                return float(number)
            case ast.Name(name) if name in known:
                return known[name]
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in _SIGNS:
                return function_named(_SIGNS[type(op)])(read(a), read(b))
            case ast.UnaryOp(ast.USub(), a):
                return terms.negative(read(a))
            case ast.Call(ast.Name(name), arguments, []):
                return function_named(name)(*map(read, arguments))
        raise UntraceableError(repr(ast.unparse(node)))

    try:
        *assignments, last = ast.parse(text.strip()).body
        for statement in assignments:
            match statement:
                case ast.Assign([ast.Name(name)], value):
                    known[name] = read(value)
                case _:
                    read(statement)
        return read(last.value if isinstance(last, ast.Expr) else last)
    except (SyntaxError, TypeError, RecursionError, MemoryError, OverflowError):
        raise UntraceableError(f"{text[:80]!r}, which is not a formula") from None


def text_of(root: Any) -> str:
    """Return a formula's text, with shared or long subexpressions assigned to variables."""
    ordered, lines = terms.in_order(root), list[str]()
    uses = Counter(id(x) for term in ordered for x in term.operands)
    texts: dict[int, str] = {}
    for term in ordered:
        operands = [texts[id(x)] if isinstance(x, Term) else f"({x!r})" for x in term.operands]
        text = _written(term.op, operands)
        if operands and (uses[id(term)] > 1 or len(text) > _LONGEST_TERM):
            lines.append(f"{(name := f't{len(lines)}')} = {text}")
            text = name
        texts[id(term)] = text
    # Python's own printer drops the brackets that are not needed.
    return "; ".join(ast.unparse(ast.parse(line)) for line in [*lines, texts[id(root)]])


def _written(op: str, operands: list[str]) -> str:
    if op in ("<", "<="):
        return "where({1} {0} {2}, {3}, {4})".format(op, *operands)
    if len(operands) == 2:
        return f"({operands[0]} {op} {operands[1]})"
    return f"({'-' if op == 'negative' else op}({operands[0]}))" if operands else op
