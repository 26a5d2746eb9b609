"""Import this before NumPy. It clears settings that slow OpenBLAS, and so scikit-learn."""

import os

for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(name, None)
