"""The `distill` command, which trains a small network to imitate a model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tightknit.cli.evaluate import as_lines
from tightknit.cli.files import check_output, load_model
from tightknit.cli.flags import RUNNING, SETTINGS, Data, ModelPath, flag, split, with_flags
from tightknit.cli.terminal import show, tell


@with_flags({name: SETTINGS[name] for name in ("hidden", "random_state")} | RUNNING)
def distill(
    model: ModelPath,
    data: Data,
    out: Path | None = flag("MODEL", "Where to save it [beside the model].", "-o", "--out"),
    test: Path | None = flag("DATA", "Compare the two models' scores on this file."),
    **flags: Any,
) -> None:
    """Train one small network to imitate a model, on rows that need no targets."""
    from tightknit.loading import as_estimator, entry_of

    files, settings = split(data, flags)
    out = out or model.with_stem(f"{model.stem}.small")
    tested = replace(files, paths=test) if test else None
    check_output(out, [model], [files, *filter(None, [tested])])
    hidden = settings.pop("hidden", None)
    original = as_estimator(load_model(model, **{"random_state": 0} | settings))
    if not hasattr(original, "distill"):
        task = entry_of(original).name
        raise ValueError(f"A model for {task} cannot be distilled. Train it with --preset fast.")
    (small := original.distill(files, hidden)).save(out)
    tell(f"Saved {out}.")
    for name, value in small.distillation_.items():
        show(f"{name:24}{value:{',' if isinstance(value, int) else '.4g'}}")
    if tested:
        show("\n" + as_lines(small.evaluate(tested, small.target_names_, against=original)))
