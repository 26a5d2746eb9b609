"""An exported C file, compiled strictly and called from Python."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

STRICT = "-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"
FAST = "-O3", "-ffast-math"
C_PLUS_PLUS = "-x", "c++", "-std=c++11"
# The builds that this machine can make, among those that change the arithmetic or the language.
BUILDS = [
    build
    for build in (("cc", *FAST), ("c++", *C_PLUS_PLUS, "-ffinite-math-only"), ("clang", *FAST))
    if shutil.which(build[0])
]
needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


class Compiled:
    def __init__(self, path, name="m"):
        library = Path(path).with_suffix(".so")
        subprocess.run(["cc", *STRICT, "-shared", "-fPIC", path, "-o", library, "-lm"], check=True)
        self.library, self.name = ctypes.CDLL(library.resolve()), name

    def texts(self, name):
        array = (ctypes.c_char_p * 10_000).in_dll(self.library, f"{self.name}_{name}")
        return [text.decode() for text in iter(iter(array).__next__, None)]

    def predict(self, X):
        x, labels = cells_of(X)
        y = np.zeros((len(x), len(self.texts("outputs"))))
        for k, (numbers, out) in enumerate(zip(x, y, strict=True)):
            more = [(ctypes.c_char_p * len(numbers))(*labels[k])] if labels else []
            self.library[f"{self.name}_predict"](numbers.ctypes, *more, out.ctypes)
        return y


def cells_of(X):
    """Return the rows of numbers, and the rows of labels if any column has labels."""
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        return np.ascontiguousarray(X, float), []
    x, labels = np.zeros(X.shape), {}
    for i, (_, column) in enumerate(pd.DataFrame(X).items()):
        if column.dtype.kind == "M":
            since = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
            x[:, i] = since.dt.total_seconds()
        elif column.dtype.kind in "biuf":
            x[:, i] = column
        else:
            labels[i] = [None if pd.isna(cell) else cell.encode() for cell in column]
    columns = [labels.get(i, [None] * len(x)) for i in range(x.shape[1])]
    return x, list(zip(*columns, strict=True)) if labels else []


def predicted_by_program(folder, X, build, caller=("cc",)):
    """Return the outputs of `folder / "m.c"`, from a program that calls it on a small stack.

    `build` compiles the model, and `caller` compiles and links the program. It is a process of its
    own, because a library built with -ffast-math may change the arithmetic of whoever loads it.
    """
    x, labels = cells_of(X)
    x.tofile(folder / "x")
    (folder / "labels").write_bytes(b"".join((c or b"") + b"\0" for row in labels for c in row))
    shutil.copy(Path(__file__).with_name("small_stack.c"), folder)
    sizes = f"-DN_ROWS={len(x)}", f"-DN_COLUMNS={x.shape[1]}", f"-DHAS_LABELS={int(bool(labels))}"
    for command in (
        [*build, *STRICT[1:], "-c", "m.c"],
        [*caller, *sizes, "small_stack.c", "-x", "none", "m.o", "-pthread", "-lm", "-o", "program"],
        [folder / "program"],
    ):
        subprocess.run(command, cwd=folder, check=True)
    return np.fromfile(folder / "y").reshape(len(x), -1)
