"""Choosing weights and fitting their damping, on the validation period."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from climatellm.core.periods import Times
from climatellm.forecasting.damping import KNOTS, Bands, Damping
from climatellm.forecasting.rollout import BATCH_CELLS, Rollout
from climatellm.networks.contract import Network
from climatellm.training.losses import squared_error
from climatellm.training.windows import Batch, Windows

_CHECKED_LEADS = 4
_DAMPED_LEADS = 24
_SHARE_PER_CHECK = 0.005


class Validator:
    """It takes as many starts as a few per cent of the `effort` buys. `longest` is a direct network's last lead."""

    def __init__(self, windows: Windows, rollout: Rollout, longest: int | None, effort: float) -> None:
        self.windows, self.rollout = windows, rollout
        grid = rollout.schema.grid
        self.area = torch.from_numpy(grid.weights.astype(np.float32)).to(windows.device)
        count = int(np.clip(_SHARE_PER_CHECK * effort / grid.cells / _CHECKED_LEADS, 8, 256))
        self.checked, self.damped = windows.spread(count), windows.spread(int(np.clip(2 * count, 16, 384)))
        self.checked_leads = self._leads(self.checked, longest or _CHECKED_LEADS)
        self.damped_leads = self._leads(self.damped, longest or _DAMPED_LEADS)

    def _leads(self, starts: Times, most: int) -> range:
        """The leads at which at least a third of the starts have truth."""
        return range(1, int(np.quantile(self.windows.reach(starts, most), 2 / 3, method="lower")) + 1)

    def _batches(self, starts: Times, leads: range) -> Iterator[Batch]:
        size = max(1, BATCH_CELLS // self.rollout.schema.grid.cells)
        return (self.windows.batch(starts[first : first + size], leads) for first in range(0, len(starts), size))

    def _error(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> float:
        sums = [torch.stack(squared_error(fields, truth, self.area)) for fields, truth in pairs]
        error, weight = torch.stack(sums).sum(0)
        return float((error[weight > 0] / weight[weight > 0] + 1e-6).log().mean().mul(0.5).exp())

    @property
    def calibration_cost(self) -> float:
        """In validations."""
        return len(self.damped) * len(self.damped_leads) / (len(self.checked) * len(self.checked_leads))

    def persistence(self) -> float:
        """The error of forecasting that the fields stay as they are."""
        statistics, schema = self.rollout.output_statistics, self.rollout.schema

        def unchanged(batch: Batch) -> Tensor:
            fields = statistics.restore(self.windows.series.at(batch.starts)[:, schema.output_places], batch.starts)
            valid = batch.starts[:, None] + schema.step * np.array(self.checked_leads)
            return torch.from_numpy(statistics.normalise(fields[:, None], valid)).to(batch.truth).nan_to_num()

        return self._error((unchanged(batch), batch.truth) for batch in self._batches(self.checked, self.checked_leads))

    @torch.no_grad()
    def error(self, network: Network) -> float:
        """The geometric mean of RMSE over the variables and the first leads."""

        def forecast(batch: Batch) -> Tensor:
            steps = self.rollout(network, batch.frames, batch.starts, self.checked_leads)
            return torch.stack([step.fields for step in steps], 1)

        return self._error((forecast(batch), batch.truth) for batch in self._batches(self.checked, self.checked_leads))

    @torch.no_grad()
    def calibrate(self, network: Network) -> Damping:
        bands, leads = Bands(self.rollout.schema.grid, self.windows.device), self.damped_leads
        moments = np.zeros((len(leads), 2, len(self.rollout.schema.outputs), KNOTS))
        for batch in self._batches(self.damped, leads):
            for lead, step in enumerate(self.rollout(network, batch.frames, batch.starts, leads)):
                moments[lead] += bands.moments(step.fields, batch.truth[:, lead]).cpu().numpy()
        return Damping.fit(moments)
