"""A builder for a single source file, which is valid both as C99 and as C++.

In the C code given to it, `$` is a placeholder for the prefix that all the file's names share.
"""

import re
import sys
import textwrap
from collections.abc import Iterable
from importlib.resources import files
from types import SimpleNamespace
from typing import Any

import numpy as np

from tightknit.core.activations import activation_named
from tightknit.core.formulas import is_formula
from tightknit.core.terms import FUNCTIONS, Term, in_order

_LONGEST_LITERAL = 4095  # the longest string literal, in bytes, that C99 guarantees to support
_OPERATIONS = {
    "<": "{} < {} ? {} : {}",
    "<=": "{} <= {} ? {} : {}",
    "negative": "-{}",
    "abs": "fabs({})",
    "**": "pow({}, {})",
    "sigmoid": "$sigmoid({})",
    "softplus": "fmax({0}, 0) + log1p(exp(-fabs({0})))",
    **{symbol: f"{{}} {symbol} {{}}" for symbol in "+-*/"},
}


class CSource:
    def __init__(self, dtype: np.dtype[Any]) -> None:
        """Start an empty file, in which the C type `$real` corresponds to `dtype`."""
        self._dtype, self._definitions, self._functions = dtype, list[str](), dict[str, str]()
        self._declarations = list[str]()

    def define(self, code: str) -> None:
        self._definitions.append(code)

    def publish(self, head: str, code: str) -> None:
        """Add a definition that C and C++ files can link to, and declare it as `head`."""
        self._declarations.append(f"extern {head};")
        self.define(code)

    def procedure(self, name: str, parameters: dict[str, str], lines: Iterable[str]) -> str:
        """Define a private function that returns nothing, and return a statement that calls it.

        `parameters` maps names to C types. The call passes the variables of the same names.
        """
        lines = list(lines)  # Producing them may define tables, which must come first.
        name = f"${name}_{len(self._definitions)}"
        head = ", ".join(kind + parameter for parameter, kind in parameters.items())
        used = ", ".join(f"(void){parameter}" for parameter in parameters)
        self.define(function(f"static void {name}({head})", [f"{used};", *lines]))
        return f"{name}({', '.join(parameters)});"

    def table(self, name: str, values: Any, kind: str = "double") -> str:
        """Define a flat constant array whose elements have the C type `kind`, and return its name.

        C has no empty arrays, so an empty one gets a single zero.
        """
        values = np.ravel(values) if np.size(values) else np.zeros(1, int)
        if kind == "$real" and self._dtype == np.float32:
            items = [f"{value:.8e}f" for value in values.astype(np.float32).tolist()]
        else:
            items = list(map(number if kind in ("double", "$real") else str, values.tolist()))
        name = f"${name}_{len(self._definitions)}"
        self.define(f"static const {kind} {name}[] = {_braced(items)};")
        return name

    def strings(self, name: str, texts: Iterable[str], is_public: bool = False) -> str:
        """Define an array of strings that ends with a null pointer, and return its name.

        With `is_public`, other C files can link to the array, and its name gets no number.
        """
        items = ",\n    ".join([*map(self._string, texts), "0"])
        name = f"${name}" if is_public else f"${name}_{len(self._definitions)}"
        head = f"const char *const {name}[]"
        if is_public:
            self.publish(head, f"{head} = {{\n    {items}\n}};")
        else:
            self.define(f"static {head} = {{\n    {items}\n}};")
        return name

    def _string(self, text: str) -> str:
        """Return `text` as a C string, with any byte that is special or in a trigraph in octal."""
        if len(data := encoded(text)) > _LONGEST_LITERAL:
            return self.table("text", [f"'\\{byte:03o}'" for byte in data + b"\0"], "char")
        plain = re.sub(rb"[^\w .,:;=+()<>-]", lambda match: b"\\%03o" % match[0][0], data)
        return f'"{plain.decode()}"'

    def activation(self, name: str) -> str:
        """Define an activation's formula as a C function of one double, and return its name.

        A user's formula may rely on rounding, or pass through infinity or NaN. So its steps are
        volatile, which stops -ffast-math from merging them, and comparisons test for NaN by bits.
        """
        if name not in self._functions:
            root = activation_named(name).value(SimpleNamespace(**FUNCTIONS), Term("s"))
            kind = "volatile double" if is_formula(name) else "double"
            lines, names = [f"{kind} s = given;"], dict[int, str]()
            for term in in_order(root):
                names[id(term)] = step = f"t{len(lines)}" if term.operands else term.op
                if operands := [names.get(id(x)) or f"({number(x)})" for x in term.operands]:
                    value = _OPERATIONS.get(term.op, f"{term.op}({{}})").format(*operands)
                    compared = operands[:2] if term.op in ("<", "<=") else []
                    guards = "".join(f"!$is_nan(&{x}) && " for x in compared if x.startswith("t"))
                    lines.append(f"{kind} {step} = {guards}{value};")
            self._functions[name] = f"$activation_{len(self._definitions)}"
            head = f"static double {self._functions[name]}(double given)"
            self.define(function(head, [*lines, f"return {names[id(root)]};"]))
        return self._functions[name]

    def text(self, opening: str, prefix: str, work_bytes: int) -> str:
        """Return the whole file's text, which starts with `opening` and has `prefix` for each `$`.

        It includes only the helpers that are called, since compilers warn about unused functions.
        `work_bytes` is the size of the arrays that a prediction keeps on the stack.
        """
        helpers = _read("helpers.c").split("\n\n")[1:]
        parts = list(self._definitions)
        called = set(re.findall(r"\$\w+\(", "".join(parts)))
        for helper in reversed(helpers):  # A helper calls only the helpers before it.
            if (names := re.findall(r"\$\w+\(", helper))[0] in called:
                parts.insert(0, helper.strip())
                called.update(names)
        text = _read("frame.c").format(
            opening=opening,
            declarations="\n".join(self._declarations),
            work_bytes=work_bytes,
            real="float" if self._dtype == np.float32 else "double",
            definitions="\n\n".join(parts),
        )
        return text.replace("$", prefix)


def function(head: str, lines: Iterable[str]) -> str:
    return f"{head}\n{compound(lines)}"


def compound(lines: Iterable[str]) -> str:
    """Return the lines as one compound statement, which may have variables of its own."""
    return "{\n" + textwrap.indent("\n".join(lines), "    ") + "\n}"


def number(value: float) -> str:
    """Return a C constant. Infinity becomes the largest double, which -ffast-math honours."""
    largest = sys.float_info.max
    return repr(min(max(float(value), -largest), largest)).replace("nan", "NAN")


def encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _read(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


def _braced(items: list[str]) -> str:
    """Return a C initialiser list, in short lines to stay within C99's limit on line length."""
    lines = (", ".join(items[first : first + 6]) for first in range(0, len(items), 6))
    return "{\n" + textwrap.indent(",\n".join(lines), "    ") + "\n}"
