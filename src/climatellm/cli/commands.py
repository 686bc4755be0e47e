"""One function for each command. Its parameters are those of the Python function that it calls."""

from typing import Annotated, Any

import typer

import climatellm
from climatellm.cli import options as o
from climatellm.cli.options import argument, option

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

_INTERRUPTED = 130


def _given(parameters: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in parameters.items() if value is not None and value is not False}


def _show_version(asked: bool) -> None:
    if asked:
        print(f"climatellm {climatellm.__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """From gridded weather files to a trained, verified forecast model."""


@app.command()
def demo(
    out: Annotated[str, option("The folder for its files. Default: climatellm-demo.", "DIR")] = "climatellm-demo",
    minutes: Annotated[float | None, option("Of training. Default: 1.5.", "M")] = None,
    seed: o.Seed = None,
    device: o.Device = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Simulate an atmosphere, train on it, and leave a page with maps and scores. Needs no data or network."""
    evaluation = climatellm.demo(**_given(locals()))
    print(f"{evaluation}\n\nThis weather is simulated. Open {out}/report.html")


@app.command()
def inspect(
    data: Annotated[list[str], argument("Data as for any command, or a model folder.", "DATA...|MODEL")],
    variables: o.Variables = None,
    grid: o.Grid = None,
    region: o.Region = None,
    step: o.Step = None,
    rename: o.Rename = None,
    select: o.Select = None,
    memory: o.Memory = None,
) -> None:
    """Say what data holds and how to train on it, or what a model needs and how it was trained."""
    print(climatellm.inspect(**_given(locals())))


@app.command()
def prepare(
    data: o.Data,
    out: Annotated[str, option("The store to write.", "STORE.zarr")],
    period: Annotated[str | None, option("Keep only these times.", "A/B", "Selection")] = None,
    variables: o.Variables = None,
    grid: o.Grid = None,
    region: o.Region = None,
    step: o.Step = None,
    rename: o.Rename = None,
    select: o.Select = None,
    memory: o.Memory = None,
    scheduler: Annotated[str | None, option("A dask cluster that sees the same files.", "ADDRESS", "Machine")] = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Write data as a Zarr store that reads quickly. Run again after a kill, it goes on where it stopped."""
    climatellm.prepare(**_given(locals()))
    print(f"Wrote {out}")


@app.command()
def train(
    data: o.OptionalData = None,
    out: Annotated[str | None, option("The model folder to write.", "MODEL")] = None,
    config: Annotated[
        str | None, option("A TOML file of settings, or a model whose own to take. Flags win.", "FILE")
    ] = None,
    preset: Annotated[str | None, option("default, paper, resnet, linear, or one that is installed.", "NAME")] = None,
    variables: o.Variables = None,
    targets: Annotated[
        list[str] | None, option("Variables to forecast but not feed back.", "NAMES", "Selection")
    ] = None,
    grid: o.Grid = None,
    region: o.Region = None,
    step: Annotated[
        str | None, option("Of the model. Default: the data's, but at least 6h.", "TIME", "Selection")
    ] = None,
    rename: o.Rename = None,
    select: o.Select = None,
    train: Annotated[str | None, option("The training period. Default: the first 80%.", "A/B", "Fitting")] = None,
    val: Annotated[str | None, option("The validation period. Default: the next 10%.", "A/B", "Fitting")] = None,
    minutes: Annotated[float | None, option("The budget by the clock. Default: 5.", "M", "Fitting")] = None,
    steps: Annotated[int | None, option("A budget in steps, which is repeatable.", "N", "Fitting")] = None,
    epochs: Annotated[int | None, option("A budget in passes, which is repeatable.", "N", "Fitting")] = None,
    seed: o.Seed = None,
    device: o.Device = None,
    precision: o.Precision = None,
    memory: o.Memory = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Train a forecast model. Ctrl-C keeps the best so far."""
    flags = _given(locals())
    from climatellm.workflows.config import combine
    from climatellm.workflows.train import run

    settings = combine(flags.pop("config", None), flags)
    if settings.out is None:
        raise climatellm.UserError("There is nowhere to put the model. Name a folder with --out.")
    model = run(None, settings)
    print(f"Wrote {settings.out}")
    if model.record.outcome.ending == "interrupted":
        raise typer.Exit(_INTERRUPTED)


@app.command()
def forecast(
    model: Annotated[str, argument("A model folder.", "MODEL")],
    data: o.Data,
    out: Annotated[str, option("The NetCDF file to write.", "F.nc")],
    start: Annotated[str | None, option("A time or a period. Default: the latest possible.", "T|A/B")] = None,
    every: o.Every = None,
    lead: o.Lead = None,
    undamped: o.Undamped = False,
    rename: o.Rename = None,
    select: o.Select = None,
    device: o.Device = None,
    precision: o.Precision = None,
    memory: o.Memory = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Forecast from the latest data, or from many starts."""
    written = climatellm.forecast(**_given(locals()))
    first, last = (str(time)[:16] for time in written["time"].values[[0, -1]])
    starts = first if first == last else f"{written.sizes['time']} starts, {first} to {last}"
    print(f"Wrote {out}: {', '.join(map(str, written))} at {written.sizes['prediction_timedelta']} leads from {starts}")


@app.command()
def evaluate(
    forecast: Annotated[str, argument("A model folder, or anyone's forecast file.", "MODEL|F.nc")],
    data: o.Data,
    out: Annotated[str, option("The folder for scores.csv and report.html.", "DIR")],
    period: Annotated[
        str | None, option("Of the starts. Default: all after validation, or all in the file.", "A/B")
    ] = None,
    every: o.Every = None,
    lead: o.Lead = None,
    region: Annotated[
        list[str] | None, option("Score here: a box S,N,W,E, a name, or all. Repeatable.", "AREA")
    ] = None,
    against: Annotated[list[str] | None, option("Compare with this model or file. Repeatable.", "MODEL|F.nc")] = None,
    climatology: Annotated[
        str | None, option("A period of DATA, or a file. Default: the model's own.", "A/B|FILE")
    ] = None,
    metrics: Annotated[list[str] | None, option("Only these, as in rmse,acc, and no diagnostics.", "NAMES")] = None,
    allow_seen: Annotated[
        bool, option("Score times that a model trained on, marked as such.", name="--allow-seen")
    ] = False,
    skip_missing: Annotated[bool, option("Score only where all forecasts have values.", name="--skip-missing")] = False,
    undamped: o.Undamped = False,
    variables: o.Variables = None,
    rename: o.Rename = None,
    select: o.Select = None,
    seed: o.Seed = None,
    device: o.Device = None,
    precision: o.Precision = None,
    memory: o.Memory = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Score forecasts against data, beside persistence, climatology and the same hour yesterday."""
    evaluation = climatellm.evaluate(**_given(locals()))
    print(f"{evaluation}\n\nWrote {out}/scores.csv and {out}/report.html")


@app.command()
def plot(
    forecast: Annotated[str, argument("A forecast file.", "F.nc")],
    out: Annotated[str, option("A .png, .pdf, .svg or .jpg picture, or a .gif animation.", "FILE")],
    data: o.OptionalData = None,
    kind: Annotated[
        str | None, option("maps, case-study or errors. Default: case-study with DATA, else maps.", "NAME")
    ] = None,
    start: Annotated[str | None, option("Which start. Default: the first in the file.", "T")] = None,
    lead: Annotated[list[str] | None, option("Which leads, as in 24h,72h.", "TIMES")] = None,
    against: Annotated[list[str] | None, option("Another forecast for the error maps. Repeatable.", "F.nc")] = None,
    variables: o.Variables = None,
    region: o.Region = None,
    rename: o.Rename = None,
    select: o.Select = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Draw a forecast as maps or an animation, or with the truth as a case study or error maps."""
    climatellm.plot(**_given(locals()))
    print(f"Wrote {out}")
