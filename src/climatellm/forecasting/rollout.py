"""The one rollout, for training, validation and forecasts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from climatellm.core.grid import Floats
from climatellm.core.periods import HOUR, Times
from climatellm.forecasting.forcings import Forcings
from climatellm.forecasting.hardware import Hardware
from climatellm.forecasting.schema import Schema
from climatellm.forecasting.statistics import Statistics
from climatellm.networks.contract import Inputs, Network, Prediction

BATCH_CELLS = 40_000
"""Grid cells in a batch that needs no gradients."""


class Drive(NamedTuple):
    """Fields from outside that each step is drawn toward."""

    fields: Tensor
    """(B, steps, V, H, W), normalised."""
    share: Tensor
    """(H, W)"""


class Rollout:
    """Runs any network from (B, T, V, H, W) normalised frames, in which NaN marks a masked cell."""

    def __init__(self, schema: Schema, statistics: Statistics, static: Floats, hardware: Hardware) -> None:
        self.schema, self.hardware = schema, hardware
        self.output_statistics = statistics.select(schema.output_places)
        self.input_statistics = statistics = statistics.select(schema.input_places)
        self.forcings = Forcings(schema.grid, static, statistics.climatology, statistics.scale, hardware.device)
        self.change = torch.from_numpy(statistics.change).to(hardware.device)

    def inputs(self, network: Network, frames: Tensor, now: Times, steps: int = 1) -> Inputs:
        """What the network needs to forecast `steps` on from unmasked frames that end at `now`."""
        grid, device = self.schema.grid, self.hardware.device
        lead = torch.full((len(now),), float(steps * self.schema.step / HOUR), device=device)
        noise = torch.randn(len(now), network.noise, *grid.shape, device=device) if network.noise else None
        return Inputs(frames, self.forcings.normals(now), self.forcings.at(now), self.change, lead, grid, noise)

    def _predict(self, network: Network, inputs: Inputs) -> Prediction:
        with self.hardware.autocast():
            prediction = network(inputs)
        return replace(prediction, fields=prediction.fields.float())

    def __call__(
        self, network: Network, frames: Tensor, starts: Times, leads: Sequence[int], drive: Drive | None = None
    ) -> Iterator[Prediction]:
        """One prediction for each of the ascending `leads`, which count steps."""
        masked, frames = frames[:, -1].isnan(), frames.nan_to_num()
        if network.direct:
            yield from (self._predict(network, self.inputs(network, frames, starts, lead)) for lead in leads)
            return
        for done in range(leads[-1]):
            prediction = self._predict(network, self.inputs(network, frames, starts + done * self.schema.step))
            fed_back = prediction.fields[:, : len(self.schema.inputs)]
            if drive:
                outer = drive.fields[:, done]
                fed_back.copy_(torch.where(outer.isnan(), fed_back, fed_back.lerp(outer, drive.share)))
            if done + 1 in leads:
                yield prediction
            frames = torch.cat([frames[:, 1:], fed_back.masked_fill(masked, 0)[:, None]], 1)
