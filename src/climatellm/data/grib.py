"""Fields from GRIB 1 and 2, message by message, so that any mix of levels reads and no index file is left behind."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from climatellm.core.errors import UserError
from climatellm.core.grid import Floats
from climatellm.core.periods import SECOND
from climatellm.data import axes
from climatellm.data.cf import reading
from climatellm.data.field import Cube, Field, Overrides, Points

_MISSING = 1e30
_HECTOPASCALS_PER_LEVEL = {"isobaricInhPa": 1.0, "isobaricInPa": 0.01}
_ONE_OF_A_KIND = (
    "surface",
    "meanSea",
    "entireAtmosphere",
    "atmosphereSingleLayer",
    "atmosphere",
    "depthBelowLandLayer",
)


def _eccodes() -> ModuleType:
    try:
        import eccodes
    except (ImportError, RuntimeError) as error:
        raise UserError(f"Reading GRIB needs ecCodes, which did not load ({error}). Run: pip install eccodes") from None
    return eccodes


class _Kind(NamedTuple):
    """What the messages of one field share."""

    name: str
    level_type: str
    level: float
    step_type: str
    grid: str


class _Message(NamedTuple):
    offset: int
    length: int
    valid: np.datetime64
    since: np.datetime64
    number: str
    step: str


@dataclass(eq=False)
class GribCube(Cube):
    origin: str
    path: Path
    messages: list[_Message]
    shape: tuple[int, int]
    by_columns: bool

    def read(self, frames: slice, layers: list[int], rows: slice, columns: slice) -> Floats:
        codes, maps = _eccodes(), []
        with reading(self.origin), self.path.open("rb") as file:
            for message in self.messages[frames]:
                file.seek(message.offset)
                handle = codes.codes_new_from_message(file.read(message.length))
                try:
                    codes.codes_set(handle, "missingValue", _MISSING)
                    values = codes.codes_get_values(handle).reshape(self.shape, order="F" if self.by_columns else "C")
                finally:
                    codes.codes_release(handle)
                maps.append(np.where(values == _MISSING, np.nan, values)[rows, columns].astype(np.float32))
        return np.stack(maps)[:, None]


def _handles(path: Path) -> Iterator[Any]:
    codes = _eccodes()
    with path.open("rb") as file:
        while (handle := codes.codes_grib_new_from_file(file)) is not None:
            try:
                yield handle
            finally:
                codes.codes_release(handle)


def _get(handle: Any, key: str, kind: type = str) -> Any:
    codes = _eccodes()
    return codes.codes_get(handle, key, kind) if codes.codes_is_defined(handle, key) else kind()


def _geometry(handle: Any) -> tuple[Points, bool] | None:
    """The points, and whether they are stored column by column; None for a grid that we cannot read."""
    kind = _get(handle, "gridType")
    if kind not in ("regular_ll", "regular_gg", "reduced_gg") or _get(handle, "alternativeRowScanning", int):
        return None
    latitude, longitude = (_eccodes().codes_get_array(handle, key) for key in ("latitudes", "longitudes"))
    if kind == "reduced_gg":
        return Points(latitude, longitude, reduced=True), False
    by_columns = bool(_get(handle, "jPointsAreConsecutive", int))
    shape = _get(handle, "Nj", int), _get(handle, "Ni", int)
    y, x = (array.reshape(shape, order="F" if by_columns else "C") for array in (latitude, longitude))
    return Points(y[:, 0].copy(), x[0].copy()), by_columns


def _message(handle: Any) -> _Message:
    date, time = f"{_get(handle, 'validityDate', int):08}", f"{_get(handle, 'validityTime', int):04}"
    valid = np.datetime64(f"{date[:4]}-{date[4:6]}-{date[6:]}T{time[:2]}:{time[2:]}", "s")
    _eccodes().codes_set(handle, "stepUnits", "m")
    first, last = _get(handle, "startStep", int), _get(handle, "endStep", int)
    place = _get(handle, "offset", int), _get(handle, "totalLength", int)
    return _Message(
        *place, valid, valid - (last - first) * 60 * SECOND, str(_get(handle, "number", int)), f"{last / 60:g}h"
    )


def _one_series(messages: list[_Message], overrides: Overrides) -> list[_Message]:
    """The messages that `--select` leaves, which must not be several members or overlapping forecasts."""
    for dimension in ("number", "step"):
        choices = list(dict.fromkeys(getattr(message, dimension) for message in messages))
        if dimension in overrides.select and len(choices) > 1:
            choice = choices[axes.position(choices, dimension, overrides.select[dimension])]
            messages = [message for message in messages if getattr(message, dimension) == choice]
        elif len({(m.valid, getattr(m, dimension)) for m in messages}) > len({m.valid for m in messages}):
            raise UserError(axes.ask_for_one(dimension, choices))
    return messages


def scan_file(path: Path, origin: str, overrides: Overrides) -> list[Field]:
    groups: dict[_Kind, list[_Message]] = defaultdict(list)
    attributes, geometries = {}, {}
    with reading(origin):
        for handle in _handles(path):
            name = _get(handle, "cfVarName")
            name = f"param{_get(handle, 'paramId')}" if name in ("", "unknown") else name
            level = _get(handle, "typeOfLevel"), _get(handle, "level", float)
            kind = _Kind(name, *level, _get(handle, "stepType"), _get(handle, "md5GridSection"))
            if kind not in attributes:
                described = {
                    "units": "units",
                    "long_name": "name",
                    "GRIB_stepType": "stepType",
                    "centre": "centreDescription",
                }
                attributes[kind] = {ours: _get(handle, key) for ours, key in described.items()}
            if kind.grid not in geometries:
                geometries[kind.grid] = _geometry(handle)
            groups[kind].append(_message(handle))
    overrides.offered |= {"number", "step", *(kind.name for kind in groups)}

    fields = []
    for kind, messages in groups.items():
        points, by_columns = geometries[kind.grid] or (Points(np.zeros(0), np.zeros(0)), False)
        fault = "" if points.size else axes.PROJECTED
        try:
            messages = _one_series(messages, overrides)
        except UserError as error:
            fault = str(error)
        shape = (1, points.size) if points.reduced else (len(points.latitude), len(points.longitude))
        times, since = np.array([(message.valid, message.since) for message in messages], "M8[s]").T
        label, per_level = overrides.rename.get(kind.name, kind.name), _HECTOPASCALS_PER_LEVEL.get(kind.level_type)
        height = {"heightAboveGround": kind.level, "surface": 0.0}.get(kind.level_type)
        if per_level is None and height is None and kind.level_type not in _ONE_OF_A_KIND:
            label = f"{label}_{kind.level_type}{kind.level:g}"
        if kind.step_type != "instant" and kind._replace(step_type="instant") in groups:
            label = f"{label}_{kind.step_type}"
        described = attributes[kind] | ({} if label == kind.name else {"long_name": label})
        fields.append(
            Field(
                origin,
                label,
                described,
                GribCube(origin, path, messages, shape, by_columns),
                points,
                times,
                level=per_level and per_level * kind.level,
                height=height,
                shares_name=bool(height) and len({other.level for other in groups if other.name == kind.name}) > 1,
                since=since if kind.step_type == "accum" and (since < times).any() else None,
                fault=fault,
                source=described["centre"],
            )
        )
    return fields
