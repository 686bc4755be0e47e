"""A trained model, and the forecasts that it makes from data."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import xarray as xr

from climatellm.core.errors import UserError, listing
from climatellm.core.grid import Floats
from climatellm.core.periods import DAY, DurationLike, Durations, Times, format_time
from climatellm.core.progress import log, progress
from climatellm.core.resources import require_memory
from climatellm.core.variables import Variable, short_name
from climatellm.data.archive import Archive
from climatellm.data.field import BOUNDARY_ATTRIBUTE
from climatellm.data.inventory import Inventory
from climatellm.data.selection import Names, Reading
from climatellm.data.series import Series
from climatellm.data.sources import Data
from climatellm.forecasting import layout, starts
from climatellm.forecasting.boundary import Boundary, rim
from climatellm.forecasting.damping import Bands, Damping
from climatellm.forecasting.hardware import Hardware
from climatellm.forecasting.record import Record
from climatellm.forecasting.rollout import BATCH_CELLS, Drive, Rollout
from climatellm.forecasting.schema import Schema
from climatellm.forecasting.statistics import Statistics
from climatellm.networks.adapters import Changes
from climatellm.networks.contract import Network

_CHUNK_BYTES = 32_000_000


class Stored(NamedTuple):
    """A model's folder, and a checksum of its content."""

    path: Path
    fingerprint: str


class Adaptation(NamedTuple):
    base: "Forecaster"
    changes: Changes


class Request(Reading):
    """Which forecast to make."""

    start: Any = None
    every: Any = "12h"
    lead: Any = None
    undamped: bool = False
    boundary: Any = None
    variables: Names = ()


@dataclass(frozen=True, eq=False, repr=False)
class Forecaster:
    """All that a forecast needs. `climatellm.train` and `climatellm.load` return one."""

    network: Network
    schema: Schema
    statistics: Statistics
    static: Floats
    """(maps, H, W)"""
    damping: Damping
    record: Record
    hardware: Hardware
    adaptation: Adaptation | None = None
    """For an adapter: its base, and the changes that `network` already has in it."""
    stored: Stored | None = None

    def __repr__(self) -> str:
        return (
            f"<Forecaster '{self.record.config['preset']}' of {', '.join(self.schema.outputs)} on {self.schema.grid}>"
        )

    @cached_property
    def _rollout(self) -> Rollout:
        return Rollout(self.schema, self.statistics, self.static, self.hardware)

    @cached_property
    def _bands(self) -> Bands:
        return Bands(self.schema.grid, self.hardware.device)

    @property
    def history(self) -> Durations:
        """The times of the frames that a forecast starts from, counted from its start."""
        return self.schema.step * np.arange(1 - self.network.history, 1)

    def leads(self, lead: DurationLike | None) -> Durations:
        """Every step up to `lead`, or those of them that a direct network was trained for."""
        return starts.leads_up_to(lead, self.schema.step, self.record.direct_leads)

    @property
    def lineage(self) -> list[Stored]:
        """Its own folder and those of the models that it rests on; none if it was never saved."""
        return [self.stored, *(self.adaptation.base.lineage if self.adaptation else [])] if self.stored else []

    @property
    def phase(self) -> np.timedelta64 | None:
        """How long after midnight its steps begin."""
        return self.statistics.climatology.hours[0] % self.schema.step if self.schema.step <= DAY else None

    def open(self, inventory: Inventory) -> Archive:
        """DATA with this model's inputs, units, grid and times of day."""
        schema = self.schema
        archive = inventory.open(schema.inputs, schema.grid, schema.step, self.phase, maps=False)
        archive.require_like({name: schema.attributes[name] for name in schema.inputs}, "the model")
        return archive

    def chunk(self, leads: int) -> int:
        """How many starts to forecast at once."""
        size = 4 * leads * len(self.schema.outputs) * self.schema.grid.cells
        require_memory(4 * size, "One forecast", "Ask for a shorter --lead.")
        return max(1, min(BATCH_CELLS // self.schema.grid.cells, _CHUNK_BYTES // size))

    @torch.no_grad()
    def predict(
        self, series: Series, times: Times, leads: Durations, undamped: bool, boundary: Boundary | None = None
    ) -> Floats:
        """(starts, leads, O, H, W) in physical units, from starts whose history is in the series."""
        steps = (leads // self.schema.step).tolist()
        past = times[:, None] + self.history
        frames = self._rollout.input_statistics.normalise(series.at(past), past)
        anomalies = np.empty((len(times), len(leads), len(self.schema.outputs), *self.schema.grid.shape), np.float32)
        drive = None
        if boundary:
            outer = self._rollout.input_statistics.normalise(boundary.read(times, leads), times[:, None] + leads)
            drive = Drive(
                *(torch.from_numpy(array).to(self.hardware.device) for array in (outer, rim(self.schema.grid)))
            )
        predictions = self._rollout(
            self.network, torch.from_numpy(frames).to(self.hardware.device), times, steps, drive
        )
        for place, (step, prediction) in enumerate(zip(steps, predictions, strict=True)):
            fields = prediction.fields if undamped else self._bands.scale(prediction.fields, self.damping.at(step))
            anomalies[:, place] = fields.cpu().numpy()
        if not (finite := np.isfinite(anomalies).all((1, 2, 3, 4))).all():
            raise UserError(
                f"The forecast from {format_time(times[~finite][0])} grew without bound. Ask for a shorter --lead."
            )
        for place, name in enumerate(self.schema.outputs):
            if (
                name in self.schema.inputs
                and (masked := np.isnan(frames[:, -1:, self.schema.inputs.index(name)])).any()
            ):
                np.copyto(anomalies[:, :, place], np.nan, where=masked)
        forecast = self._rollout.output_statistics.restore(anomalies, times[:, None] + leads)
        for values, variable in zip(np.moveaxis(forecast, 2, 0), map(Variable.named, self.schema.outputs), strict=True):
            if variable and np.isfinite(variable.quantity.bounds).any():
                values.clip(*variable.quantity.bounds, out=values)
        return forecast

    def forecast_in_parts(self, data: Data, request: Request) -> tuple[int, Iterator[xr.Dataset]]:
        """The size in bytes of a forecast, and that forecast a few starts at a time."""
        leads, boundary = self.leads(request.lead), None
        names = list(dict.fromkeys(map(short_name, request.variables))) or list(self.schema.outputs)
        if others := [name for name in names if name not in self.schema.outputs]:
            raise UserError(
                f"The model does not forecast {listing(others)}. Choose from {listing(self.schema.outputs)}."
            )
        chunk = self.chunk(len(leads))
        if request.boundary is not None:
            if self.network.direct:
                raise UserError("--boundary drives a model step by step, and this one forecasts each lead at once.")
            boundary = Boundary.open(request.boundary, self.schema, leads, request)
        archive = self.open(Inventory(data, request, {*request.rename, *request.select} if boundary else ()))
        times, series = starts.gather(archive, self.history, request.start, request.every)
        if boundary and len(asked := times) > len(times := boundary.usable(times, leads)):
            log.warning(
                f"Skipped {len(asked) - len(times)} of {len(asked)} starts, which {boundary.origin} cannot drive."
            )
        if seen := np.any([period.holds(times + leads[0]) for period in self.record.seen_periods], 0).sum():
            log.info(f"{seen} of the starts lie where the model trained or was validated, so they flatter it.")
        # The factors were fitted without a driver, whose information they would damp away.
        undamped = request.undamped or boundary is not None
        attributes = layout.attributes(self.record, undamped, boundary.seen if boundary else [])
        if boundary:
            truth = boundary.is_truth(archive, times[:1], leads, self._rollout.input_statistics.scale)
            attributes[BOUNDARY_ATTRIBUTE] = "truth" if truth else "forecast"

        def parts() -> Iterator[xr.Dataset]:
            with progress("Forecasting") as report:
                for first in range(0, len(times), chunk):
                    now = times[first : first + chunk]
                    fields = self.predict(series, now, leads, undamped, boundary)
                    yield layout.as_dataset(fields, now, leads, self.schema)[names].assign_attrs(attributes)
                    report((first + len(now)) / len(times), "")

        return 4 * len(times) * len(leads) * len(names) * self.schema.grid.cells, parts()

    def forecast(self, data: Data, **options: Any) -> xr.Dataset:
        """A forecast in memory, on (time, prediction_timedelta, latitude, longitude).

        `options` are `start` (a time or a period, by default the latest time possible), `every` (12h), `lead` (144h),
        `undamped`, `boundary`, `variables`, `rename`, `select` and `memory`.
        """
        size, parts = self.forecast_in_parts(data, Request.parse(options))
        require_memory(2 * size, "The forecast", "Write it to a file with climatellm.forecast(model, data, out=...).")
        return xr.concat(list(parts), "time")
