"""Choosing weights and fitting their damping, on the validation period."""

import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from climatellm.core.errors import UserError
from climatellm.core.grid import Floats
from climatellm.core.periods import Times, format_duration
from climatellm.forecasting.damping import KNOTS, Bands, Damping
from climatellm.forecasting.rollout import BATCH_CELLS, Rollout
from climatellm.networks.contract import Network
from climatellm.training.losses import squared_error
from climatellm.training.windows import Batch, Windows

_FEWEST_CHECKED_LEADS = 4
_DAMPED_LEADS = 24
_SHARE_PER_CHECK = 0.005


def overall(errors: Floats) -> float:
    """One figure for RMSE by lead and variable: their geometric mean. NaN marks one that has no truth."""
    return float(np.exp(np.nanmean(np.log(np.hypot(errors, 1e-3)))))


class Validator:
    """It takes as many starts as a few per cent of the `effort` buys, and weighs cells by `area`."""

    def __init__(
        self, windows: Windows, rollout: Rollout, area: Tensor, direct_leads: list[int], horizon: int, effort: float
    ) -> None:
        self.windows, self.rollout, self.area = windows, rollout, area
        checked = direct_leads or list(range(1, max(horizon, _FEWEST_CHECKED_LEADS) + 1))
        count = int(np.clip(_SHARE_PER_CHECK * effort / rollout.schema.grid.cells / _FEWEST_CHECKED_LEADS, 4, 256))
        self.checked, self.damped = windows.spread(count), windows.spread(int(np.clip(2 * count, 16, 384)))
        # Calibration may be cut short by the clock, and should then still have seen all of the period.
        self.damped = np.random.default_rng(0).permutation(self.damped)
        self.checked_leads = self._with_truth(self.checked, checked)
        self.damped_leads = self._with_truth(self.damped, direct_leads or list(range(1, _DAMPED_LEADS + 1)))

    def _with_truth(self, starts: Times, leads: list[int]) -> list[int]:
        """The leads at which at least a third of the starts have truth."""
        reach = np.quantile(self.windows.reach(starts, leads[-1]), 2 / 3, method="lower")
        if not (kept := [lead for lead in leads if lead <= reach]):
            lead = format_duration(leads[0] * self.rollout.schema.step)
            raise UserError(
                f"The validation period, {self.windows.period}, is too short for a lead of {lead}. Lengthen --val."
            )
        return kept

    def _batches(self, starts: Times, leads: list[int]) -> Iterator[Batch]:
        size = max(1, BATCH_CELLS // self.rollout.schema.grid.cells)
        return (self.windows.batch(starts[first : first + size], leads) for first in range(0, len(starts), size))

    def _errors(self, forecast: Callable[[Batch], Tensor]) -> Floats:
        batches = self._batches(self.checked, self.checked_leads)
        sums = [torch.stack(squared_error(forecast(batch), batch.truth, self.area)) for batch in batches]
        error, weight = torch.stack(sums).sum(0)
        if not weight.any():
            raise UserError("No cell has values to validate on. Choose a region and a period where the data has some.")
        return (error.nan_to_num(torch.inf, torch.inf) / weight).sqrt().cpu().numpy()

    @property
    def calibration_cost(self) -> float:
        """In validations."""
        return len(self.damped) * len(self.damped_leads) / (len(self.checked) * len(self.checked_leads))

    def persistence(self) -> Floats:
        """As `errors`, of forecasting that the fields stay as they are."""
        statistics, schema = self.rollout.output_statistics, self.rollout.schema

        def unchanged(batch: Batch) -> Tensor:
            fields = statistics.restore(self.windows.series.at(batch.starts)[:, schema.output_places], batch.starts)
            valid = batch.starts[:, None] + schema.step * np.array(self.checked_leads)
            return torch.from_numpy(statistics.normalise(fields[:, None], valid)).to(batch.truth).nan_to_num()

        return self._errors(unchanged)

    @torch.no_grad()
    def errors(self, network: Network) -> Floats:
        """(`checked_leads`, O): RMSE in units of the typical anomaly."""

        def forecast(batch: Batch) -> Tensor:
            steps = self.rollout(network, batch.frames, batch.starts, self.checked_leads)
            return torch.stack([step.fields for step in steps], 1)

        return self._errors(forecast)

    @torch.no_grad()
    def calibrate(self, network: Network, seconds: float) -> Damping:
        """From as many starts as fit in the time, but at least one batch."""
        bands, leads = Bands(self.rollout.schema.grid, self.windows.device), self.damped_leads
        moments, began = np.zeros((len(leads), 2, len(self.rollout.schema.outputs), KNOTS)), time.perf_counter()
        for count, batch in enumerate(self._batches(self.damped, leads), 1):
            for lead, step in enumerate(self.rollout(network, batch.frames, batch.starts, leads)):
                moments[lead] += bands.moments(step.fields, batch.truth[:, lead], self.area).cpu().numpy()
            if (time.perf_counter() - began) * (1 + 1 / count) > seconds:
                break
        return Damping.fit(np.repeat(moments, np.diff(leads, prepend=0), 0))
