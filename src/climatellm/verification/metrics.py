"""Each metric is a pointwise statistic, a weighted sum over cells and starts, and a closing formula.

Sums add, so scoring in chunks is exact. Shapes: L leads, V variables, R regions, H rows, W columns.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from climatellm.core.grid import Floats, Grid
from climatellm.core.thresholds import Threshold
from climatellm.verification.ensembles import fair_crps

Reference = Literal["climatology", "mean map"]


class Areas:
    """Sums over regions, each of which is some rows times some columns of a grid."""

    def __init__(self, grid: Grid, masks: list[NDArray[np.bool_]]) -> None:
        self.rows = np.stack([mask.any(1) for mask in masks], 1).astype(float)
        self.columns = np.stack([mask.any(0) for mask in masks], 1).astype(np.float32)
        self.weights = self.rows * grid.weights
        self.whole = self.weights.sum(0) * self.columns.sum(0)

    def sum(self, values: Floats, weighted: bool = True) -> Floats:
        """(..., H, W) to (..., R). Single precision is enough along one row; rows are added in double."""
        along_rows = (values.reshape(-1, values.shape[-1]) @ self.columns).reshape(*values.shape[:-1], -1)
        return np.einsum("...hr,hr->...r", along_rows, self.weights if weighted else self.rows)


class Truth:
    """What happened at the leads of one start, as (L, V, H, W). A cell that is NaN is not scored."""

    def __init__(self, values: Floats, references: dict[Reference, Floats], areas: Areas) -> None:
        self.values, self.references, self.areas = values, references, areas
        self.unscored = np.isnan(values) if np.isnan(values.min()) else None
        self._anomalies: dict[Reference, tuple[Floats, Floats]] = {}
        self.area = np.broadcast_to(areas.whole, (*values.shape[:2], len(areas.whole)))
        if self.unscored is not None:
            self.area = areas.sum((~self.unscored).astype(np.float32))

    def difference(self, first: Floats, second: Floats) -> Floats:
        """Zero where nothing is scored, so that it adds to no sum."""
        difference = first - second
        return difference if self.unscored is None else np.where(self.unscored, np.float32(0), difference)

    def anomaly(self, reference: Reference) -> tuple[Floats, Floats]:
        """The true anomaly, and the sum of its square."""
        if reference not in self._anomalies:
            anomaly = self.difference(self.values, self.references[reference])
            self._anomalies[reference] = anomaly, self.areas.sum(np.square(anomaly))
        return self._anomalies[reference]


@dataclass
class Pair:
    forecast: Floats
    truth: Truth
    members: Floats | None = None
    """(M, L, V, H, W) of an ensemble, whose mean is `forecast`."""

    @cached_property
    def error(self) -> Floats:
        return self.truth.difference(self.forecast, self.truth.values)

    @cached_property
    def errors(self) -> Floats:
        """Of each member. A single forecast is its own only one."""
        return self.error[None] if self.members is None else self.truth.difference(self.members, self.truth.values)

    @cached_property
    def variance(self) -> Floats:
        count = len(self.errors)
        return self.truth.areas.sum(self.errors.var(0)) * count / max(count - 1, 1)

    def brier(self, threshold: Threshold, place: int) -> Floats:
        """Of the variable at `place`, and zero for the others."""
        members, truth = self.forecast[None] if self.members is None else self.members, self.truth.values[:, place]
        miss = threshold.passed(members[..., place, :, :]).mean(0, dtype=np.float32) - threshold.passed(truth)
        sums = np.zeros(self.truth.area.shape)
        sums[:, place] = self.truth.areas.sum(np.square(miss) * ~np.isnan(truth))
        return sums

    def correlation(self, reference: Reference) -> Floats:
        """Uncentred, and zero for a forecast of no anomaly."""
        truth, total = self.truth, self.truth.areas.sum
        predicted, (true, true_power) = (
            truth.difference(self.forecast, truth.references[reference]),
            truth.anomaly(reference),
        )
        norm = np.sqrt(total(np.square(predicted)) * true_power)
        return np.divide(total(predicted * true), norm, out=np.zeros_like(norm), where=norm > 0)


@dataclass(frozen=True)
class Metric:
    statistic: Callable[[Pair], Floats]
    """(L, V, R), to be summed over starts."""
    per: Literal["area", "start", "squared error"] = "area"
    """What that sum is divided by."""
    close: Callable[[Floats], Floats] = np.asarray
    reference: Reference | None = None
    bounds: tuple[float, float] = (-np.inf, np.inf)
    of: Literal["a forecast", "probabilities", "members"] = "a forecast"
    """What it scores. A single forecast gives probabilities of 0 and 1."""
    variable: str | None = None
    """The only one that it is for."""


METRICS = {
    "rmse": Metric(lambda pair: pair.truth.areas.sum(np.square(pair.error)), close=np.sqrt, bounds=(0, np.inf)),
    "acc": Metric(lambda pair: pair.correlation("climatology"), "start", reference="climatology", bounds=(-1, 1)),
    "bias": Metric(lambda pair: pair.truth.areas.sum(pair.error)),
    "mae": Metric(lambda pair: pair.truth.areas.sum(abs(pair.error)), bounds=(0, np.inf)),
    "acc_mean_map": Metric(lambda pair: pair.correlation("mean map"), "start", reference="mean map", bounds=(-1, 1)),
    "crps": Metric(lambda pair: pair.truth.areas.sum(fair_crps(pair.errors)), bounds=(0, np.inf), of="probabilities"),
    "spread": Metric(lambda pair: pair.variance, close=np.sqrt, bounds=(0, np.inf), of="members"),
    # The mean of M members errs by 1 + 1/M times their variance when they are reliable (Fortin et al. 2014).
    "spread_over_error": Metric(
        lambda pair: pair.variance * (1 + 1 / len(pair.errors)), "squared error", np.sqrt, None, (0, np.inf), "members"
    ),
}


def brier_scores(thresholds: Sequence[Threshold], variables: Sequence[str]) -> dict[str, Metric]:
    """By names such as `brier_t2m>303.15`."""
    return {
        f"brier_{each.variable}>{each.value:.8g}": Metric(
            partial(Pair.brier, threshold=each, place=variables.index(each.variable)),
            bounds=(0, 1),
            of="probabilities",
            variable=each.variable,
        )
        for each in thresholds
    }
