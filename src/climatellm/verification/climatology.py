"""The normal weather of each cell: a mean and a few annual harmonics for each hour of the day."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from climatellm.core.errors import UserError, listing
from climatellm.core.grid import Floats
from climatellm.core.periods import DAY, Durations, Times, format_duration, time_of_day, year_angle
from climatellm.core.resources import require_memory

HARMONICS = 3
_LONGEST_UNSEEN_SEASON = 2 * np.pi * 45 / 365
_MASK_RIDGE = 0.02


def spans_a_year(times: Times) -> bool:
    """Whether `times` can tell the annual cycle: ten winters cannot."""
    angles = np.sort(year_angle(times))
    unseen = np.diff(angles, append=angles[0] + 2 * np.pi).max()
    return bool(np.ptp(times) >= 360 * DAY and unseen < _LONGEST_UNSEEN_SEASON)


def _terms(times: Times, harmonics: int) -> Floats:
    angles = year_angle(times)[:, None] * np.arange(1, harmonics + 1)
    return np.hstack([np.ones((len(times), 1)), np.cos(angles), np.sin(angles)])


class _Regression:
    """Running sums for a least-squares fit in every cell, of which some may lack values."""

    def __init__(self, terms: int, cells: int) -> None:
        self.gram = np.zeros((terms, terms))
        self.moments = np.zeros((terms, cells))
        self.missed: Floats | None = None  # each cell's share of `gram` that had no value

    def add(self, terms: Floats, values: Floats) -> None:
        self.gram += terms.T @ terms
        if (holes := np.isnan(values)).any():
            missed = holes.T @ (terms[:, :, None] * terms[:, None]).reshape(len(terms), -1)
            self.missed = missed if self.missed is None else self.missed + missed
            values = np.where(holes, 0, values)
        self.moments += terms.T @ values

    def solve(self) -> Floats:
        fit = np.linalg.lstsq(self.gram, self.moments)[0]
        if self.missed is not None:
            masked = self.missed[:, 0] > 0
            grams = self.gram - self.missed[masked].reshape(-1, *self.gram.shape)
            count = grams[:, :1, :1]
            # A cell seen in one season only cannot fix the harmonics: a ridge holds them toward zero.
            ridge = _MASK_RIDGE * (1 - count / self.gram[0, 0]) * count * np.diag(np.arange(len(fit)) > 0)
            solved = np.linalg.solve(grams + ridge + (count < 0.5) * np.eye(len(fit)), self.moments.T[masked, :, None])
            fit[:, masked] = np.where(count < 0.5, np.nan, solved)[..., 0].T
        return fit


@dataclass(frozen=True, eq=False)
class Climatology:
    hours: Durations
    """The times of day that it knows, ascending."""
    coefficients: Floats
    """(hours, terms, V, H, W); NaN in a cell that never had a value."""

    @classmethod
    def fit(cls, times: Times, blocks: Iterable[tuple[Times, Floats]]) -> Self:
        """Fit to `blocks` of times and (N, V, H, W) values, which together hold `times`."""
        hours = np.unique(time_of_day(times))
        harmonics = HARMONICS if spans_a_year(times) else 0
        sums: list[list[_Regression]] = []
        for when, values in blocks:
            _, variables, rows, columns = values.shape
            if not sums:
                size = 16 * len(hours) * (2 * harmonics + 1) * values[0].size
                require_memory(size, "The climatology", "Choose fewer variables, or a coarser --grid.")
                sums = [[_Regression(2 * harmonics + 1, rows * columns) for _ in range(variables)] for _ in hours]
            for hour, regressions in zip(hours, sums, strict=True):
                if (now := time_of_day(when) == hour).any():
                    terms = _terms(when[now], harmonics)
                    for variable, regression in enumerate(regressions):
                        regression.add(terms, values[now, variable].reshape(len(terms), -1))
        fits = np.array([[regression.solve() for regression in hour] for hour in sums], np.float32)
        return cls(hours, np.ascontiguousarray(fits.swapaxes(1, 2)).reshape(len(hours), -1, variables, rows, columns))

    @property
    def seasonal(self) -> bool:
        return self.coefficients.shape[1] > 1

    def design(self, times: Times) -> tuple[NDArray[np.intp], Floats]:
        """For each time, its place in `hours` and the factors of that hour's coefficients."""
        if len(unknown := np.setdiff1d(time_of_day(times), self.hours)):
            known = listing(map(format_duration, self.hours))
            raise UserError(
                f"The climatology knows the times of day {known} (UTC), but not {format_duration(unknown[0])}. "
                "Take it from a period that holds every time of day."
            )
        terms = _terms(times, self.coefficients.shape[1] // 2).astype(np.float32)
        return np.searchsorted(self.hours, time_of_day(times)), terms

    def at(self, times: Times) -> Floats:
        """The normals, shaped as `times` and then (V, H, W)."""
        slots, terms = self.design(times.ravel())
        normals = np.empty((times.size, *self.coefficients.shape[2:]), np.float32)
        for slot in np.unique(slots):
            normals[slots == slot] = np.tensordot(terms[slots == slot], self.coefficients[slot], 1)
        return normals.reshape(times.shape + normals.shape[1:])
