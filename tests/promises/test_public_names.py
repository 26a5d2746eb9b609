"""What a program may rely on. public.txt lists it, and a release may only add to that list."""

import inspect
from dataclasses import fields, is_dataclass
from pathlib import Path

import typer
from sklearn.base import BaseEstimator, TransformerMixin

import tightknit
import tightknit.mlflow
import tightknit.sklearn
from tightknit.cli import app
from tightknit.core.activations import OUTPUTS
from tightknit.core.losses import LOSSES
from tightknit.core.schedules import SCHEDULES
from tightknit.model.settings import PRESETS
from tightknit.solvers.catalogue import OPTIONS

LISTED = Path(__file__).with_name("public.txt")
INHERITED = {*dir(BaseEstimator), *dir(TransformerMixin)}


def arguments(function):
    """X@0 may be given first or by name, and C= may be left out."""
    own = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return [
        p.name + f"@{i}" * (p.kind == p.POSITIONAL_OR_KEYWORD) + "=" * (p.default is not p.empty)
        for i, p in enumerate(own)
    ]


def surface():
    found = {"presets": PRESETS, "outputs": OUTPUTS, "losses": LOSSES, "schedules": SCHEDULES}
    found |= {f"solver {name}": options for name, options in OPTIONS.items()}
    for module in (tightknit, tightknit.mlflow, tightknit.sklearn):
        for name in module.__all__:
            thing, name = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(thing) and issubclass(thing, Warning):
                found[name] = []
                continue
            found[f"{name}()"] = arguments(thing)
            if inspect.isclass(thing):
                defaults = {field.name for field in fields(thing)} if is_dataclass(thing) else set()
                members = {*dir(thing)} - INHERITED - defaults
                members = {m for m in members if m[0] != "_" and not m.endswith("_request")}
                found[name] = sorted(members)
                for member in found[name]:
                    if inspect.isfunction(method := getattr(thing, member, None)):
                        found[f"{name}.{member}()"] = arguments(method)
    main = typer.main.get_command(app)
    for name, command in {"": main, **main.commands}.items():
        flags = [flag for p in command.params for flag in (*p.opts, *p.secondary_opts)]
        found[f"$ tightknit {name}".strip()] = flags
    return {name: list(words) for name, words in found.items()}


def entries(table):
    return {(name, word) for name, words in table.items() for word in ("", *words)}


def listed():
    lines = LISTED.read_text("utf-8").replace("\n  ", " ").splitlines()
    return {name: words.split() for name, _, words in (line.partition(":") for line in lines)}


def test_nothing_public_has_gone():
    assert sorted(entries(listed()) - entries(surface())) == []


def test_nothing_is_public_by_accident():
    assert sorted(entries(surface()) - entries(listed())) == []
