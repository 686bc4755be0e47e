"""A trained model, and the forecasts that it makes from data."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import xarray as xr

from climatellm.core.errors import UserError
from climatellm.core.grid import Floats
from climatellm.core.periods import DAY, DurationLike, Durations, Times, format_time
from climatellm.core.progress import log, progress
from climatellm.core.resources import require_memory
from climatellm.data.archive import Archive
from climatellm.data.inventory import Inventory
from climatellm.data.selection import Reading
from climatellm.data.series import Series
from climatellm.data.sources import Data
from climatellm.forecasting import layout, starts
from climatellm.forecasting.damping import Bands, Damping
from climatellm.forecasting.hardware import Hardware
from climatellm.forecasting.record import Record
from climatellm.forecasting.rollout import BATCH_CELLS, Rollout
from climatellm.forecasting.schema import Schema
from climatellm.forecasting.statistics import Statistics
from climatellm.networks.contract import Network

_CHUNK_BYTES = 32_000_000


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
        """Every step up to `lead`."""
        reach = self.record.config["recipe"]["rollout"] if self.network.direct else None
        return starts.leads_up_to(lead, self.schema.step, reach)

    def open(self, inventory: Inventory) -> Archive:
        """DATA with this model's inputs, units, grid and times of day."""
        schema = self.schema
        phase = self.statistics.climatology.hours[0] % schema.step if schema.step <= DAY else None
        archive = inventory.open(schema.inputs, schema.grid, schema.step, phase, maps=False)
        archive.require_like({name: schema.attributes[name] for name in schema.inputs}, "the model")
        return archive

    def chunk(self, leads: int) -> int:
        """How many starts to forecast at once."""
        size = 4 * leads * len(self.schema.outputs) * self.schema.grid.cells
        require_memory(4 * size, "One forecast", "Ask for a shorter --lead.")
        return max(1, min(BATCH_CELLS // self.schema.grid.cells, _CHUNK_BYTES // size))

    @torch.no_grad()
    def predict(self, series: Series, times: Times, leads: Durations, undamped: bool = False) -> Floats:
        """(starts, leads, O, H, W) in physical units, from starts whose history is in the series."""
        steps = (leads // self.schema.step).tolist()
        past = times[:, None] + self.history
        frames = self._rollout.input_statistics.normalise(series.at(past), past)
        anomalies = np.empty((len(times), len(leads), len(self.schema.outputs), *self.schema.grid.shape), np.float32)
        predictions = self._rollout(self.network, torch.from_numpy(frames).to(self.hardware.device), times, steps)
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
        return self._rollout.output_statistics.restore(anomalies, times[:, None] + leads)

    def forecast_in_parts(
        self,
        data: Data,
        start: object,
        every: DurationLike,
        lead: DurationLike | None,
        undamped: bool,
        reading: Reading,
    ) -> tuple[int, Iterator[xr.Dataset]]:
        """The size in bytes of a forecast, and that forecast a few starts at a time."""
        leads = self.leads(lead)
        chunk = self.chunk(len(leads))
        times, series = starts.gather(self.open(Inventory(data, reading)), self.history, start, every)
        if seen := sum(period.holds(times + leads[0]).sum() for period in self.record.seen_periods):
            log.info(f"{seen} of the starts lie where the model trained or was validated, so they flatter it.")

        def parts() -> Iterator[xr.Dataset]:
            with progress("Forecasting") as report:
                for first in range(0, len(times), chunk):
                    now = times[first : first + chunk]
                    fields = self.predict(series, now, leads, undamped)
                    yield layout.as_dataset(fields, now, leads, self.schema, self.record, undamped)
                    report((first + len(now)) / len(times), "")

        return 4 * len(times) * len(leads) * len(self.schema.outputs) * self.schema.grid.cells, parts()

    def forecast(
        self,
        data: Data,
        *,
        start: object = None,
        every: DurationLike = "12h",
        lead: DurationLike | None = None,
        undamped: bool = False,
        **reading: Any,
    ) -> xr.Dataset:
        """A forecast in memory, on (time, prediction_timedelta, latitude, longitude).

        `start` is a time or a period, by default the latest time possible. `lead` is 144 hours by default. `reading`
        takes `rename`, `select` and `memory`.
        """
        size, parts = self.forecast_in_parts(data, start, every, lead, undamped, Reading.parse(reading))
        require_memory(2 * size, "The forecast", "Write it to a file with climatellm.forecast(model, data, out=...).")
        return xr.concat(list(parts), "time")
