"""Packages that only some features need."""

from importlib.util import find_spec

_PACKAGES = {
    "gpu": ("torch", "array_api_compat"),
    "mpi": ("mpi4py",),
    "onnx": ("onnx",),
    "report": ("jinja2", "matplotlib"),
}


def require(extra: str, user: str = "This") -> None:
    for package in _PACKAGES[extra]:
        if find_spec(package) is None:
            raise ModuleNotFoundError(f"{user} needs {package}: pip install 'tightknit[{extra}]'")
