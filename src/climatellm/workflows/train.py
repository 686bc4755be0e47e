"""From DATA to a trained model."""

import os
from typing import Any

import numpy as np

from climatellm.core.errors import UserError
from climatellm.core.output import Output, PathLike
from climatellm.data.archive import Archive
from climatellm.data.inventory import Inventory
from climatellm.data.sources import Data, files_in
from climatellm.forecasting import storage
from climatellm.forecasting.forecaster import Forecaster
from climatellm.forecasting.hardware import Hardware
from climatellm.forecasting.record import FILES, Record
from climatellm.forecasting.rollout import Rollout
from climatellm.forecasting.schema import Schema
from climatellm.forecasting.statistics import Statistics
from climatellm.networks.presets import find_preset
from climatellm.training.loop import fit
from climatellm.training.plan import Plan
from climatellm.training.recipe import Recipe
from climatellm.training.splits import read_splits
from climatellm.workflows import fitting
from climatellm.workflows.config import TrainSettings, combine


def train(
    data: Data | None = None, out: PathLike | None = None, *, config: PathLike | None = None, **options: Any
) -> Forecaster:
    """Train a model, and save it to `out` if that is given.

    `options` are those of the command and of a config file: `variables`, `targets`, `grid`, `region`, `step`, `rename`,
    `select`, `memory`, `train`, `val`, one of `minutes`, `steps` and `epochs`, `preset`, `ensemble`, `base`, `seed`,
    `device`, `precision`, `overwrite`, and the tables `network` and `recipe` as dictionaries.
    """
    return run(data, combine(config, options | {"out": None if out is None else os.fspath(out)}, TrainSettings))


def run(data: Data | None, settings: TrainSettings) -> Forecaster:
    sources, preset = fitting.sources_of(data, settings), find_preset(settings.preset)
    shape, recipe = preset.configure(settings.network), Recipe.parse({**preset.recipe, **settings.recipe}, "recipe")
    shape = shape.resting_on(settings.base) if settings.base else shape
    if settings.ensemble and not preset.network.takes_noise:
        raise UserError(f"The preset {settings.preset} takes no noise, so it cannot be an ensemble. Use the default.")
    if settings.targets and preset.network.any_variable:
        raise UserError(f"The preset {settings.preset} forecasts each variable from itself. Leave out --targets.")
    hardware, periods = Hardware.choose(settings.device, settings.precision), settings.periods
    output = None if settings.out is None else Output.claim(settings.out, settings.overwrite, FILES, files_in(sources))

    inventory = Inventory(sources, settings)
    archive, schema = _open(inventory, settings, preset.network.direct)
    series, splits = read_splits(archive, *periods, schema.step, shape.history, inventory.memory)
    static = np.array(list(archive.static().values()), np.float32).reshape(-1, *schema.grid.shape)
    statistics = Statistics.fit(series, splits.train.holds(series.times), schema.step)
    fitting.normalise(series, splits, statistics)
    rollout = Rollout(schema, statistics, static, hardware)
    plan = Plan.make(series, splits, rollout, shape.history, preset.network.direct, recipe, settings.limit)

    with fitting.seeded(settings.seed):
        network = preset.network(schema.signature, shape.sized(plan.workload)).to(hardware.device)
        fitting.announce(f"{settings.preset}, {network.size:,} weights", plan, splits)
        damping, outcome = fit(network, plan, plan.budget(), settings.seed)
    fitting.conclude(outcome, plan)

    config = fitting.settled(settings, sources, network, plan, splits)
    seen, leads = (str(splits.train), str(splits.val)), tuple(plan.direct_leads)
    record = Record(config=config, seen=seen, direct_leads=leads, source=archive.source, outcome=outcome)
    model = Forecaster(network, schema, statistics, static, damping, record, hardware)
    return storage.write(model, output) if output else model


def _open(inventory: Inventory, settings: TrainSettings, direct: bool) -> tuple[Archive, Schema]:
    targets = inventory.names(settings.targets) if settings.targets else ()
    inputs = inventory.names(settings.variables)
    if not settings.variables and not direct:
        inputs = tuple(name for name in inputs if name not in targets) or inputs
    names = tuple(dict.fromkeys(inputs + targets))
    step = inventory.training_step(names)
    archive = inventory.open(names, step=step)
    fitting.require_within_limit(archive.grid)
    attributes = {name: archive.attributes(name) for name in names}
    outputs = targets if direct and targets else names
    return archive, Schema(inputs, outputs, tuple(archive.maps), attributes, archive.grid, step, settings.ensemble)
