"""Frames for quick random access: in memory where they fit, and in a scratch file where they do not."""

import tempfile
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from climatellm.core.grid import Floats, Grid
from climatellm.core.periods import Times
from climatellm.core.progress import log, progress
from climatellm.core.resources import format_size, require_disk

_BLOCK_BYTES = 8_000_000


def grid_of(data: xr.Dataset) -> Grid:
    return Grid(data["latitude"].values, data["longitude"].values)


def times_of(data: xr.Dataset) -> Times:
    return data["time"].values.astype("M8[s]")


def read_frames(data: xr.Dataset, variables: Sequence[str], index: NDArray[np.intp]) -> Floats:
    """The frames at places on the time axis, shaped as `index` and then (V, H, W). The place -1 gives NaN."""
    places, back = np.unique(index, return_inverse=True)
    frames = np.full((len(places), len(variables), data.sizes["latitude"], data.sizes["longitude"]), np.nan, np.float32)
    if len(present := places[places >= 0]):
        for column, name in enumerate(variables):
            frames[-len(present) :, column] = data[name].variable[present].values
    return frames if np.array_equal(places, index) else frames[back.reshape(index.shape)]


def has_data(frames: Floats) -> NDArray[np.bool_]:
    """For (..., V, H, W): whether every variable has a value somewhere. A frame where one has none is a gap."""
    return np.asarray(~np.isnan(frames).all((-2, -1)).any(-1))


def spans(count: int, frame_bytes: int) -> Iterator[slice]:
    """Slices of `count` frames, each small enough to work on at once."""
    length = max(1, _BLOCK_BYTES // frame_bytes)
    return (slice(first, min(first + length, count)) for first in range(0, count, length))


class ScratchArray:
    """A float32 array in a temporary file, indexed on its first axis.

    A chunked, compressed store is slow to read at random. From here a window is one plain read, so training on a
    record of any size runs at the same speed, and gives the same weights, as training in memory.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self._frame_bytes = shape, 4 * int(np.prod(shape[1:]))
        remedy = "Choose fewer variables or years, a coarser --grid, or set TMPDIR to a larger disk."
        require_disk(shape[0] * self._frame_bytes, Path(tempfile.gettempdir()), "Streaming the data", remedy)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the array)
        weakref.finalize(self, self._file.close)

    def __getitem__(self, index: NDArray[np.intp]) -> Floats:
        frames = np.empty((index.size, *self.shape[1:]), np.float32)
        for frame, place in zip(frames, index.ravel().tolist(), strict=True):
            self._file.seek(place * self._frame_bytes)
            self._file.readinto(frame.data)
        return frames.reshape(index.shape + self.shape[1:])

    def __setitem__(self, index: NDArray[np.intp], frames: Floats) -> None:
        for frame, place in zip(np.ascontiguousarray(frames, np.float32), index.tolist(), strict=True):
            self._file.seek(place * self._frame_bytes)
            self._file.write(frame.data)


@dataclass(frozen=True, eq=False)
class Series:
    """`values[i]` is the (V, H, W) frame at `times[i]`. Gaps are left out."""

    times: Times
    values: Floats | ScratchArray

    @classmethod
    def read(cls, data: xr.Dataset, variables: Sequence[str], wanted: NDArray[np.bool_], memory: int) -> Self:
        """Read the `wanted` times of a dataset from `open_data`, holding at most `memory` bytes of it."""
        places = np.flatnonzero(wanted)
        shape = (len(places), len(variables), *grid_of(data).shape)
        size = 4 * int(np.prod(shape))
        if size > memory:
            log.info(f"The data's {format_size(size)} exceed the memory limit of {format_size(memory)}: streaming it.")
        values = np.empty(shape, np.float32) if size <= memory else ScratchArray(shape)
        kept: list[int] = []
        with progress("Reading") as report:
            for span in spans(len(places), size // len(places)):
                frames = read_frames(data, variables, places[span])
                whole = has_data(frames)
                values[len(kept) + np.arange(whole.sum())] = frames[whole]
                kept += places[span][whole].tolist()
                report(span.stop / len(places), "")
        return cls(times_of(data)[kept], values)

    def blocks(self, wanted: NDArray[np.bool_]) -> Iterator[tuple[NDArray[np.intp], Floats]]:
        """The places and the frames of the `wanted` times, a few at a time."""
        places = np.flatnonzero(wanted)
        for span in spans(len(places), 4 * int(np.prod(self.values.shape[1:]))):
            yield places[span], self.values[places[span]]
