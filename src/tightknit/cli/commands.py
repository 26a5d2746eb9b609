"""The commands' flags. The work is imported on use, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tightknit import __version__
from tightknit.cli import options as shared
from tightknit.cli.options import Task, listed, option
from tightknit.cli.terminal import show

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(wanted: bool) -> None:
    if wanted:
        show(f"tightknit {__version__}")
        raise typer.Exit


@app.callback()
def tightknit(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Train fully-connected neural networks on tables."""


@app.command()
def train(
    data: shared.Data,
    target: Annotated[list[str] | None, option("COLUMN", "What to predict. Repeatable.")] = None,
    out: Annotated[
        Path, option("MODEL", "Where to save the model [model.safetensors].", "-o", "--out")
    ] = Path("model.safetensors"),
    test: Annotated[Path | None, option("DATA", "Score the model on this file.")] = None,
    report: Annotated[Path | None, option("FILE.html", "Write a report on the model.")] = None,
    task: Annotated[Task | None, option("TASK", "classification or regression.")] = None,
    drop: Annotated[list[str] | None, option("COLUMN", "Leave out. Repeatable.")] = None,
    categorical: Annotated[
        list[str] | None, option("COLUMN", "Read as categories. Repeatable.")
    ] = None,
    numeric: Annotated[list[str] | None, option("COLUMN", "Read as numbers. Repeatable.")] = None,
    weight: Annotated[str | None, option("COLUMN", "Each row's weight.")] = None,
    validation: Annotated[Path | None, option("DATA", "Validate on this file.")] = None,
    group: Annotated[
        str | None, option("COLUMN", "Hold out whole groups of rows for validation.")
    ] = None,
    random_state: Annotated[
        int, option("N", "The random seed [0].", "--seed", "--random-state")
    ] = 0,
    n_jobs: shared.Threads = None,
    device: shared.Device = "cpu",
    quiet: Annotated[bool, option("", "Print no progress.", "-q", "--quiet")] = False,
    preset: Annotated[str | None, option("NAME", "plain, fast, default or best.")] = None,
    hidden: Annotated[
        Any, option("N,N", "The hidden layers' widths, or none.", parser=shared.parse_hidden)
    ] = None,
    activation: Annotated[
        Any, option("NAME", "One for all layers, or one each.", parser=shared.parse_activation)
    ] = None,
    output: Annotated[str | None, option("NAME", "The last layer's function.")] = None,
    bias: Annotated[bool | None, option("", "Whether layers have biases.")] = None,
    loss: Annotated[str | None, option("NAME", "The loss to minimise.")] = None,
    solver: Annotated[str | None, option("NAME", "The solver, such as adam, lbfgs or lm.")] = None,
    C: Annotated[
        float | None, option("X", "The loss's weight against the L2 penalty.", "-C", "--C")
    ] = None,
    epochs: Annotated[int | None, option("N", "The most passes over the rows.")] = None,
    batch_size: Annotated[int | None, option("N", "Rows in each step.")] = None,
    learning_rate: Annotated[float | None, option("X", "The step size.")] = None,
    schedule: Annotated[str | None, option("NAME", "How the step size changes.")] = None,
    dropout: Annotated[float | None, option("X", "The share of hidden units dropped.")] = None,
    weight_decay: Annotated[float | None, option("X", "Decoupled weight decay.")] = None,
    validation_fraction: Annotated[
        float | None, option("X", "The share of rows held out to decide when to stop.")
    ] = None,
    n_members: Annotated[int | None, option("N", "Networks in the ensemble.")] = None,
    time_limit: Annotated[float | None, option("SECONDS", "The longest to train for.")] = None,
    checkpoint: Annotated[
        Path | None, option("FILE", "Keep the run's state here, and go on from it.")
    ] = None,
    distributed: Annotated[
        bool, option("", "Train one model on all of mpiexec's ranks.", "--distributed")
    ] = False,
    precision: Annotated[str | None, option("NAME", "float32, float64 or bfloat16.")] = None,
    class_weight: Annotated[
        Any, option("WEIGHTS", "balanced, or LABEL=X,LABEL=X.", parser=shared.parse_class_weight)
    ] = None,
    quantiles: Annotated[
        Any, option("Q,Q", "Those of --loss quantile.", parser=listed(float, "0.05,0.5,0.95"))
    ] = None,
    delta: Annotated[float | None, option("X", "Where --loss huber turns linear.")] = None,
    max_memory: shared.Memory = None,
    encoding: shared.Encoding = "utf-8",
    delimiter: shared.Delimiter = None,
    header: shared.Header = None,
    decimal: shared.Decimal = None,
    date_order: shared.Dates = None,
    missing: shared.Missing = None,
    sheet: shared.Worksheet = None,
) -> None:
    """Train a model to predict columns of a table from the others."""
    flags = {name: value for name, value in locals().items() if value is not None}
    from tightknit.cli import training

    training.train(flags)


@app.command()
def predict(
    model: shared.Model,
    data: shared.Data,
    out: Annotated[
        Path | None, option("FILE", "Write here, not to standard output.", "-o", "--out")
    ] = None,
    proba: Annotated[bool, option("", "Add each class's probability.", "--proba")] = False,
    keep: Annotated[list[str] | None, option("COLUMN", "Copy across. Repeatable.")] = None,
    n_jobs: shared.Threads = None,
    device: shared.Device = "cpu",
    max_memory: shared.Memory = None,
    encoding: shared.Encoding = "utf-8",
    delimiter: shared.Delimiter = None,
    header: shared.Header = None,
    decimal: shared.Decimal = None,
    date_order: shared.Dates = None,
    missing: shared.Missing = None,
    sheet: shared.Worksheet = None,
) -> None:
    """Write a model's predictions for each row of a table, as CSV or Parquet."""
    flags = locals().copy()
    from tightknit.cli import predicting

    predicting.predict(model, shared.pop_source(flags), out, proba, keep or [], n_jobs, device)


@app.command()
def evaluate(
    model: shared.Model,
    data: shared.Data,
    as_json: Annotated[bool, option("", "Print one JSON object.", "--json")] = False,
    n_jobs: shared.Threads = None,
    device: shared.Device = "cpu",
    max_memory: shared.Memory = None,
    encoding: shared.Encoding = "utf-8",
    delimiter: shared.Delimiter = None,
    header: shared.Header = None,
    decimal: shared.Decimal = None,
    date_order: shared.Dates = None,
    missing: shared.Missing = None,
    sheet: shared.Worksheet = None,
) -> None:
    """Score a model on a table that holds its targets."""
    flags = locals().copy()
    from tightknit.cli import scoring

    scoring.evaluate(model, shared.pop_source(flags), as_json, n_jobs, device)


@app.command()
def inspect(model: shared.Model) -> None:
    """Describe a model file."""
    from tightknit.cli import inspecting

    inspecting.inspect(model)


@app.command()
def export(
    model: shared.Model,
    out: Annotated[
        Path | None, option("FILE.onnx", "Where to write it [beside the model].", "-o", "--out")
    ] = None,
) -> None:
    """Write a model as an ONNX graph."""
    from tightknit.cli import inspecting

    inspecting.export(model, out)
