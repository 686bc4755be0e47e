"""From DATA to a trained model."""

import math
import os
import platform
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr

from climatellm import __version__
from climatellm.core.errors import UserError, listing
from climatellm.core.output import Output, PathLike
from climatellm.core.periods import Period, Splits, format_duration
from climatellm.core.progress import log
from climatellm.data.archive import Archive
from climatellm.data.inventory import Inventory
from climatellm.data.series import Series
from climatellm.data.sources import Data, as_sources, files_in
from climatellm.forecasting import storage
from climatellm.forecasting.forecaster import Forecaster
from climatellm.forecasting.hardware import Hardware
from climatellm.forecasting.record import FILES, Outcome, Record
from climatellm.forecasting.rollout import Rollout
from climatellm.forecasting.schema import Schema
from climatellm.forecasting.statistics import Statistics
from climatellm.networks.contract import Network, NetworkSettings, Workload
from climatellm.networks.presets import find_preset
from climatellm.training.budget import Budget
from climatellm.training.loop import fit
from climatellm.training.plan import read_splits
from climatellm.training.recipe import Recipe
from climatellm.training.windows import Windows
from climatellm.workflows.config import TrainSettings, anchored, combine

MOST_CELLS = 1_100_000
"""The globe at 0.25°."""

_ENDINGS = {
    "record exhausted": "It stopped early, since more training only learned the record by heart. More data would help.",
    "interrupted": "It was interrupted, and keeps the best weights so far.",
    "diverged": "The loss stopped being finite, so it keeps the last good weights. Try a lower rate under [recipe].",
}


def train(
    data: Data | None = None, out: PathLike | None = None, *, config: PathLike | None = None, **options: Any
) -> Forecaster:
    """Train a model, and save it to `out` if that is given.

    `options` are those of the command and of a config file: `variables`, `targets`, `grid`, `region`, `step`, `rename`,
    `select`, `memory`, `train`, `val`, one of `minutes`, `steps` and `epochs`, `preset`, `seed`, `device`, `precision`,
    `overwrite`, and the tables `network` and `recipe` as dictionaries.
    """
    return run(data, combine(config, options | {"out": None if out is None else os.fspath(out)}))


def run(data: Data | None, settings: TrainSettings) -> Forecaster:
    if not (sources := as_sources(settings.data if data is None else data)):
        raise UserError("There is no data to train on. Name its files, or set `data` in the config file.")
    preset = find_preset(settings.preset)
    shape, recipe = preset.configure(settings.network), Recipe.parse({**preset.recipe, **settings.recipe}, "recipe")
    hardware = Hardware.choose(settings.device, settings.precision)
    train, val = (None if text is None else Period.parse(text) for text in (settings.train, settings.val))
    files = files_in(sources)
    output = None if settings.out is None else Output.claim(settings.out, settings.overwrite, FILES, files)

    inventory = Inventory(sources, settings)
    archive, schema = _open(inventory, settings, preset.network.direct)
    series, splits = read_splits(archive, train, val, schema.step, shape.history, inventory.memory)
    static = np.array(list(archive.static().values()), np.float32).reshape(-1, *schema.grid.shape)
    statistics = _normalise(series, splits, schema)
    training, validation = (
        Windows(series, p, schema, shape.history, hardware.device) for p in (splits.train, splits.val)
    )

    recipe = recipe.sized(schema.grid.cells)
    per_pass = math.ceil(len(training.starts) / recipe.batch)
    steps = settings.steps or (settings.epochs or 0) * per_pass
    effort = steps * recipe.batch * schema.grid.cells if steps else (settings.seconds or 0) * hardware.pace
    workload = Workload(schema.grid.cells, len(training.starts) * len(schema.variables) * schema.grid.cells, effort)
    shape = shape.sized(workload)
    with torch.random.fork_rng([]):
        torch.manual_seed(settings.seed)
        network = preset.network(schema.signature, shape).to(hardware.device)
        _announce(settings.preset, network, schema, splits, hardware)
        rollout = Rollout(schema, statistics, static, hardware)
        budget = Budget(settings.seconds or math.inf, steps or math.inf, per_pass)
        damping, outcome = fit(network, rollout, training, validation, recipe, budget, workload, settings.seed)
    _conclude(outcome)

    paths = [anchored(source, Path.cwd()) for source in sources if isinstance(source, str | os.PathLike)]
    config = _config(settings, paths, schema, splits, shape, recipe, hardware)
    record = Record(config=config, seen=(str(splits.train), str(splits.val)), source=archive.source, outcome=outcome)
    model = Forecaster(network, schema, statistics, static, damping, record, hardware)
    if output:
        storage.write(model, output)
    return model


def _open(inventory: Inventory, settings: TrainSettings, direct: bool) -> tuple[Archive, Schema]:
    targets = inventory.names(settings.targets) if settings.targets else ()
    inputs = inventory.names(settings.variables)
    if not settings.variables and not direct:
        inputs = tuple(name for name in inputs if name not in targets) or inputs
    names = tuple(dict.fromkeys(inputs + targets))
    step = inventory.training_step(names)
    archive = inventory.open(names, step=step)
    if archive.grid.cells > MOST_CELLS:
        raise UserError(f"The grid ({archive.grid}) is past the limit of {MOST_CELLS:,} cells. Use --grid or --region.")
    attributes = {name: archive.attributes(name) for name in names}
    outputs = targets if direct and targets else names
    return archive, Schema(inputs, outputs, tuple(archive.maps), attributes, archive.grid, step)


def _normalise(series: Series, splits: Splits, schema: Schema) -> Statistics:
    """Turn the frames of both periods into anomalies, in place, by the statistics of the training period."""
    training = splits.train.holds(series.times)
    statistics = Statistics.fit(series, training, schema.step)
    for places, frames in series.blocks(training | splits.val.holds(series.times)):
        series.values[places] = statistics.normalise(frames, series.times[places])
    return statistics


def _announce(preset: str, network: Network, schema: Schema, splits: Splits, hardware: Hardware) -> None:
    maps = f", with the maps {listing(schema.maps)}" if schema.maps else ""
    weights = sum(tensor.numel() for tensor in network.state_dict().values())
    log.info(f"Data: {listing(schema.variables)} every {format_duration(schema.step)} on {schema.grid}{maps}")
    log.info(f"Periods: training {splits.train}, validation {splits.val}")
    log.info(f"Network: {preset}, {weights:,} weights, on {hardware}")


def _conclude(outcome: Outcome) -> None:
    log.info(
        f"Trained {outcome.steps} steps in {outcome.seconds:.0f} s. Validation error {outcome.best.error:.4f} "
        f"(step {outcome.best.step}), against persistence's {outcome.persistence:.4f}."
    )
    if outcome.ending in _ENDINGS:
        (log.warning if outcome.ending == "diverged" else log.info)(_ENDINGS[outcome.ending])
    if outcome.best.error >= outcome.persistence:
        log.warning("The model is no better than persistence. Give it more time, or more data.")


def _config(
    settings: TrainSettings,
    paths: list[str],
    schema: Schema,
    splits: Splits,
    shape: NetworkSettings,
    recipe: Recipe,
    hardware: Hardware,
) -> dict[str, Any]:
    """The settings with every default filled in, so that they make the same model again."""
    versions = {module.__name__: str(module.__version__) for module in (torch, np, xr)}
    settled = {
        "data": tuple(paths),
        "variables": schema.inputs,
        "targets": schema.outputs if settings.targets else (),
        "step": format_duration(schema.step),
        "train": str(splits.train),
        "val": str(splits.val),
        "minutes": settings.seconds and settings.seconds / 60,
        "network": shape.model_dump(mode="json", exclude_none=True),
        "recipe": recipe.model_dump(mode="json"),
        "made_with": {
            "climatellm": __version__,
            "python": platform.python_version(),
            **versions,
            "hardware": str(hardware),
        },
    }
    filled = settings.model_copy(update=settled)
    return filled.model_dump(mode="json", exclude_none=True, exclude={"out", "overwrite", "memory"})
