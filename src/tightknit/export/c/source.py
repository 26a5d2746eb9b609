"""A builder for a single C99 source file.

In the C code given to it, `$` is a placeholder for the prefix that all the file's names share.
"""

import re
import textwrap
from collections.abc import Iterable
from importlib.resources import files
from types import SimpleNamespace
from typing import Any

import numpy as np

from tightknit.core.activations import activation_named
from tightknit.core.terms import FUNCTIONS, Term, in_order

_LONGEST_LITERAL = 4095  # the longest string literal, in bytes, that C99 guarantees to support
_OPERATIONS = {
    "<": "{} < {} ? {} : {}",
    "<=": "{} <= {} ? {} : {}",
    "negative": "-{}",
    "abs": "fabs({})",
    "**": "pow({}, {})",
    "sigmoid": "1 / (1 + exp(-{}))",
    "softplus": "fmax({0}, 0) + log1p(exp(-fabs({0})))",
    **{symbol: f"{{}} {symbol} {{}}" for symbol in "+-*/"},
}


class CSource:
    def __init__(self, dtype: np.dtype[Any]) -> None:
        """Start an empty file, in which the C type `$real` corresponds to `dtype`."""
        self._dtype, self._definitions, self._functions = dtype, list[str](), dict[str, str]()

    def define(self, code: str) -> None:
        self._definitions.append(code)

    def table(self, name: str, values: Any, kind: str = "double") -> str:
        """Define a flat constant array whose elements have the C type `kind`, and return its name.

        C has no empty arrays, so an empty one gets a single zero.
        """
        values = np.ravel(values) if np.size(values) else np.zeros(1, int)
        if kind == "$real" and self._dtype == np.float32:
            items = [f"{value:.8e}f" for value in values.tolist()]
        else:
            items = list(map(number if kind in ("double", "$real") else str, values.tolist()))
        name = f"${name}_{len(self._definitions)}"
        self.define(f"static const {kind} {name}[] = {_braced(items)};")
        return name

    def strings(self, name: str, texts: Iterable[str], is_public: bool = False) -> str:
        """Define an array of strings that ends with a null pointer, and return its name.

        With `is_public`, other C files can link to the array, and its name gets no number.
        """
        name = f"${name}" if is_public else f"${name}_{len(self._definitions)}"
        items = ",\n    ".join([*map(_literal, texts), "0"])
        linkage = "" if is_public else "static "
        self.define(f"{linkage}const char *const {name}[] = {{\n    {items}\n}};")
        return name

    def activation(self, name: str) -> str:
        """Define an activation's formula as a C function of one double, and return its name."""
        if name not in self._functions:
            root = activation_named(name).value(SimpleNamespace(**FUNCTIONS), Term("s"))
            lines, names = list[str](), dict[int, str]()
            for term in in_order(root):
                names[id(term)] = f"t{len(lines)}" if term.operands else term.op
                operands = [names.get(id(x)) or f"({number(x)})" for x in term.operands]
                form = _OPERATIONS.get(term.op, f"{term.op}({{}})")
                lines += [f"double t{len(lines)} = {form.format(*operands)};"] if operands else []
            self._functions[name] = f"$activation_{len(self._definitions)}"
            head = f"static double {self._functions[name]}(double s)"
            self.define(function(head, [*lines, f"return {names[id(root)]};"]))
        return self._functions[name]

    def text(self, opening: str, prefix: str) -> str:
        """Return the whole file's text, which starts with `opening` and has `prefix` for each `$`.

        It includes only the helpers that are called, since compilers warn about unused functions.
        """
        helpers = files(__package__).joinpath("helpers.c").read_text("utf-8").split("\n\n")[1:]
        parts = list(self._definitions)
        called = set(re.findall(r"\$\w+\(", "".join(parts)))
        for helper in reversed(helpers):  # A helper calls only the helpers before it.
            if (names := re.findall(r"\$\w+\(", helper))[0] in called:
                parts.insert(0, helper.strip())
                called.update(names)
        real = f"typedef {'float' if self._dtype == np.float32 else 'double'} $real;"
        return "\n\n".join([opening, "#include <math.h>", real, *parts]).replace("$", prefix) + "\n"


def function(head: str, lines: Iterable[str]) -> str:
    return "\n".join([head, "{", *(f"    {line}" for line in lines), "}"])


def number(value: float) -> str:
    return repr(float(value)).replace("inf", "INFINITY").replace("nan", "NAN")


def encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _literal(text: str) -> str:
    """Return `text` as a C string, escaping in octal any byte that is special or in a trigraph."""
    if len(data := encoded(text)) > _LONGEST_LITERAL:
        return "(const char[])" + _braced([*(f"'\\{byte:03o}'" for byte in data), "0"])
    plain = re.sub(rb"[^\w .,:;=+()<>-]", lambda match: b"\\%03o" % match[0][0], data)
    return f'"{plain.decode()}"'


def _braced(items: list[str]) -> str:
    """Return a C initialiser list, in short lines to stay within C99's limit on line length."""
    lines = (", ".join(items[first : first + 6]) for first in range(0, len(items), 6))
    return "{\n" + textwrap.indent(",\n".join(lines), "    ") + "\n}"
