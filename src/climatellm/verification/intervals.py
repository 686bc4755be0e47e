"""95% intervals by a circular block bootstrap over starts, whose errors are far from independent."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from climatellm.core.grid import Floats

FEWEST_STARTS = 12
_RESAMPLES = 500


def block_length(series: Floats) -> int:
    """For (N, ...) series: twice Carlstein's length for the more persistent ones, but leaving four blocks.

    His length gives the best estimate of a variance. That estimate is too small, so coverage wants longer blocks.
    """
    count = len(series)
    centred = np.nan_to_num(series - series.mean(0)).reshape(count, -1)
    power = np.square(centred).sum(0)
    correlations = (centred[1:] * centred[:-1]).sum(0)[power > 0] / power[power > 0]
    rho = min(np.quantile(correlations, 0.9) + 4 / count, 0.99) if len(correlations) else 0
    length = 2 * (2 * max(rho, 0) / (1 - rho**2)) ** (2 / 3) * count ** (1 / 3)
    return int(np.clip(round(length), 1, max(1, count // 4)))


@dataclass(frozen=True)
class Bootstrap:
    counts: Floats
    """(resamples, N): how often each start is drawn. All scores share them, which is what pairs a comparison."""
    block: int

    @classmethod
    def draw(cls, count: int, block: int, seed: int) -> Self:
        firsts = np.random.default_rng(seed).integers(count, size=(_RESAMPLES, -(-count // block), 1))
        drawn = ((firsts + np.arange(block)) % count).reshape(_RESAMPLES, -1)[:, :count]
        return cls(np.array([np.bincount(row, minlength=count) for row in drawn], float), block)

    def sums(self, values: Floats) -> Floats:
        """(N, ...) to (resamples, ...)."""
        return np.tensordot(self.counts, values, 1)

    def margin(self, replicates: Floats) -> Floats:
        """Half the interval's width. Few blocks understate the spread and know it poorly, which this allows for."""
        blocks = self.counts.shape[1] / self.block
        spread = np.ma.masked_invalid(replicates).std(0).filled(np.nan)
        return np.asarray(stdtrit(blocks - 1, 0.975) * spread / np.sqrt(1 - 1 / blocks))
