"""The layout of a forecast, in memory and as a NetCDF file."""

from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr

from climatellm import __version__
from climatellm.core.grid import Floats
from climatellm.core.periods import HOUR, Durations, Times
from climatellm.data.dataset import coordinates
from climatellm.data.field import DATA_ATTRIBUTE, KIND_ATTRIBUTE, SEEN_ATTRIBUTE, START_ATTRIBUTE
from climatellm.forecasting.record import Record
from climatellm.forecasting.schema import Schema

DIMS = ("time", "prediction_timedelta", "latitude", "longitude")
MEMBER, VALID = "number", "valid_time"
MINUTE = np.timedelta64(60, "s")


def attributes(record: Record, undamped: bool, also_seen: list[str], started_from: str) -> dict[str, str]:
    return {
        "Conventions": "CF-1.11",
        "source": f"climatellm {__version__}, preset {record.config['preset']}",
        "damping": "none" if undamped else "toward climatology, by lead and scale",
        DATA_ATTRIBUTE: record.source,
        START_ATTRIBUTE: started_from,
        KIND_ATTRIBUTE: "forecast",
        SEEN_ATTRIBUTE: " ".join(dict.fromkeys([*record.seen, *also_seen])),
    }


def as_dataset(fields: Floats, starts: Times, leads: Durations, schema: Schema) -> xr.Dataset:
    """From (members, starts, leads, O, H, W), of which a single forecast is one member."""
    coords = coordinates(schema.grid, starts)
    coords["time"].attrs = {"standard_name": "forecast_reference_time", "long_name": "Start of the forecast"}
    coords[DIMS[1]] = xr.Variable(DIMS[1], leads, {"standard_name": "forecast_period", "long_name": "Lead"})
    coords[VALID] = xr.Variable(DIMS[:2], starts[:, None] + leads, {"standard_name": "time", "long_name": "Valid time"})
    coords[MEMBER] = xr.Variable(MEMBER, np.arange(len(fields)), {"standard_name": "realization"})
    variables = {
        name: ((MEMBER, *DIMS), fields[:, :, :, place], schema.attributes[name])
        for place, name in enumerate(schema.outputs)
    }
    dataset = xr.Dataset(variables, coords)
    return dataset if schema.ensemble else dataset.squeeze(MEMBER, drop=True)


def joined(parts: Iterable[xr.Dataset]) -> xr.Dataset:
    by_start = groupby(parts, lambda part: part["time"].values[0])
    return xr.concat([xr.concat(list(some), DIMS[1]) for _, some in by_start], "time")


def write(parts: Iterable[xr.Dataset], path: Path) -> None:
    """Write a forecast as its parts come, so that its size does not matter."""
    parts = iter(parts)
    first = next(parts)
    encoding: dict[Any, dict[str, Any]] = {
        name: {"chunksizes": (*[1] * (array.ndim - 3), *array.shape[-3:])} for name, array in first.data_vars.items()
    }
    encoding |= {name: {"_FillValue": None} for name in DIMS[2:]}
    stamp = {"units": "minutes since 1970-01-01", "calendar": "proleptic_gregorian", "dtype": "int64"}
    unit, step = ("minutes", MINUTE) if (first[DIMS[1]].values % HOUR).any() else ("hours", HOUR)
    encoding |= {"time": stamp, VALID: dict(stamp), DIMS[1]: {"units": unit, "dtype": "int64"}}
    first.to_netcdf(path, engine="netcdf4", unlimited_dims=DIMS[:2], encoding=encoding)
    rows, columns = (slice(0, first.sizes[name]) for name in DIMS[:2])
    with netCDF4.Dataset(path, "a") as file:
        for name in first.data_vars:
            file[str(name)].set_var_chunk_cache(0)
        for part in parts:
            if part[DIMS[1]].values[0] == first[DIMS[1]].values[0]:
                rows, columns = slice(rows.stop, rows.stop + part.sizes["time"]), slice(0, 0)
            columns = slice(columns.stop, columns.stop + part.sizes[DIMS[1]])
            file["time"][rows] = part["time"].values.astype("M8[m]").astype(np.int64)
            file[DIMS[1]][columns] = part[DIMS[1]].values // step
            file[VALID][rows, columns] = part[VALID].values.astype("M8[m]").astype(np.int64)
            for name, array in part.data_vars.items():
                file[str(name)][..., rows, columns, :, :] = array.values
