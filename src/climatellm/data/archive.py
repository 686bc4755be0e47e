"""DATA as one checked record: any variables at any times, on one grid and in our units."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray

from climatellm.core.errors import UserError
from climatellm.core.grid import Floats, Grid
from climatellm.core.periods import Period, Times
from climatellm.core.units import spelling
from climatellm.data import live, weatherbench
from climatellm.data.accumulation import Accumulation
from climatellm.data.meaning import PERIOD_ATTRIBUTE, Meaning
from climatellm.data.supply import Supply
from climatellm.data.track import Reader, Track

BLOCK_BYTES = 16_000_000
"""Enough work to hide the cost of a call, and little enough to stay in the processor's cache."""


def has_data(frames: Floats) -> NDArray[np.bool_]:
    """For (..., V, H, W): whether every variable has a value somewhere. A frame where one has none is a gap."""
    return np.asarray(~np.isnan(frames).all((-2, -1)).any(-1))


@dataclass(frozen=True, eq=False)
class Archive:
    reader: Reader
    tracks: Mapping[str, Track]
    accumulations: Mapping[str, Accumulation]
    maps: Mapping[str, Meaning]
    listed: Mapping[str, Times]
    """The times that the files list for each variable. Some may turn out to be empty when read."""
    step: np.timedelta64 | None
    """None where there is only one time."""

    @property
    def grid(self) -> Grid:
        return self.reader.grid

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(self.tracks)

    @cached_property
    def times(self) -> Times:
        """Those of any variable."""
        return reduce(np.union1d, self.listed.values())

    @cached_property
    def common_times(self) -> Times:
        return reduce(np.intersect1d, self.listed.values())

    @property
    def source(self) -> str:
        """What the files say of themselves."""
        said = (meaning.field.source for track in self.tracks.values() for meaning in track.meanings)
        return "; ".join(filter(None, dict.fromkeys(said)))[:400]

    @property
    def supplies(self) -> list[Supply]:
        """The live feeds that it draws on."""
        return live.supplies(meaning for track in self.tracks.values() for meaning in track.meanings)

    def reaching(self, period: Period) -> "Archive":
        """The same, with what its feeds have in that period, at its own times of day."""
        tracks, listed = dict(self.tracks), dict(self.listed)
        for name, track in self.tracks.items():
            if live.supplies(track.meanings):
                tracks[name] = Track([live.reaching(meaning, period) for meaning in track.meanings])
                times = tracks[name].times
                listed[name] = (
                    times if self.step is None else times[~((times - self.times[0]) % self.step).astype(bool)]
                )
        return replace(self, tracks=tracks, listed=listed)

    def attributes(self, name: str) -> dict[str, str]:
        attributes = (self.maps.get(name) or self.tracks[name].meanings[0]).attributes
        return attributes | self.accumulations[name].attributes if name in self.accumulations else attributes

    def require_like(self, expected: Mapping[str, Mapping[str, str]], owner: str) -> None:
        """Refuse variables whose unit, or period of accumulation, is not the one that `owner` has."""
        for name, wanted in expected.items():
            for key in ("units", PERIOD_ATTRIBUTE):
                ours, theirs = self.attributes(name).get(key, ""), wanted.get(key, "")
                if spelling(ours) != spelling(theirs) and not {ours, theirs} & {"", "unknown"}:
                    raise UserError(
                        f"{name} has the {key.replace('_', ' ')} '{ours}' in the data, but '{theirs}' in {owner}. "
                        "Give data that matches."
                    )

    def static(self) -> dict[str, Floats]:
        return {name: self.reader.static(meaning) for name, meaning in self.maps.items()}

    def fetch(self, times: Times, variables: Sequence[str] | None = None) -> None:
        """Download what a named source needs for these times, having said how much. Reading would do it piecemeal."""
        requests = (request for name in variables or self.variables for request in self.tracks[name].requests(times))
        needs = [(meaning.field, frames) for meaning, frames, _ in requests]
        weatherbench.prefetch(needs)
        live.prefetch(needs)

    def read(self, times: Times, variables: Sequence[str] | None = None) -> Floats:
        """Shaped as `times` and then (V, H, W); NaN where the files have nothing."""
        names = variables or self.variables
        distinct, back = np.unique(times, return_inverse=True)
        plain = [name for name in names if name not in self.accumulations]
        frames = self.reader.read([self.tracks[name] for name in plain], distinct)
        if len(plain) < len(names):
            columns = dict(zip(plain, frames.swapaxes(0, 1), strict=True))
            columns |= {
                name: self.accumulations[name].read(self.reader, distinct) for name in names if name not in plain
            }
            frames = np.stack([columns[name] for name in names], 1)
        return frames if np.array_equal(distinct, times) else frames[back.reshape(times.shape)]

    def blocks(self, times: Times) -> Iterator[slice]:
        """Cuts the ascending `times` where the files' chunks end, into blocks that fit in memory."""
        frame_bytes = 4 * self.grid.cells * len(self.tracks)
        widest = max(self.tracks.values(), key=lambda track: track.meanings[0].field.cube.chunk)
        source_bytes = max(frame_bytes, 4 * widest.meanings[0].field.points.size)
        least, most = max(1, BLOCK_BYTES // source_bytes), max(1, self.reader.memory // (4 * frame_bytes))
        first = 0
        for stop in [*(np.flatnonzero(np.diff(widest.chunks(times))) + 1).tolist(), len(times)]:
            while stop - first > most:
                yield slice(first, first := first + most)
            if stop - first >= least or stop == len(times) > first:
                yield slice(first, first := stop)
