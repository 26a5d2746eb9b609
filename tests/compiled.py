"""An exported C file, compiled strictly and called from Python."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

STRICT = "-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"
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
        x, labels = np.zeros(X.shape), {}
        for i, (_, column) in enumerate(pd.DataFrame(X).items()):
            if column.dtype.kind == "M":
                x[:, i] = (
                    pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
                ).dt.total_seconds()
            elif column.dtype.kind in "biuf":
                x[:, i] = column
            else:
                labels[i] = [None if pd.isna(cell) else cell.encode() for cell in column]
        y = np.zeros((len(x), len(self.texts("outputs"))))
        for k, (numbers, out) in enumerate(zip(x, y, strict=True)):
            texts = [labels[i][k] if i in labels else None for i in range(len(numbers))]
            more = [(ctypes.c_char_p * len(texts))(*texts)] * bool(labels)
            self.library[f"{self.name}_predict"](numbers.ctypes, *more, out.ctypes)
        return y
