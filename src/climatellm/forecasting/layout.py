"""The layout of a forecast, in memory and as a NetCDF file."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr

from climatellm import __version__
from climatellm.core.grid import Floats
from climatellm.core.periods import Durations, Times
from climatellm.data.dataset import coordinates
from climatellm.data.field import DATA_ATTRIBUTE, KIND_ATTRIBUTE, SEEN_ATTRIBUTE
from climatellm.forecasting.record import Record
from climatellm.forecasting.schema import Schema

DIMS = ("time", "prediction_timedelta", "latitude", "longitude")


def attributes(record: Record, undamped: bool, also_seen: list[str]) -> dict[str, str]:
    return {
        "Conventions": "CF-1.11",
        "source": f"climatellm {__version__}, preset {record.config['preset']}",
        "damping": "none" if undamped else "toward climatology, by lead and scale",
        DATA_ATTRIBUTE: record.source,
        KIND_ATTRIBUTE: "forecast",
        SEEN_ATTRIBUTE: " ".join(dict.fromkeys([*record.seen, *also_seen])),
    }


def as_dataset(fields: Floats, starts: Times, leads: Durations, schema: Schema) -> xr.Dataset:
    """From (starts, leads, O, H, W)."""
    coords = coordinates(schema.grid, starts)
    coords["time"].attrs = {"standard_name": "forecast_reference_time", "long_name": "Start of the forecast"}
    coords[DIMS[1]] = xr.Variable(DIMS[1], leads, {"standard_name": "forecast_period", "long_name": "Lead"})
    variables = {
        name: (DIMS, fields[:, :, place], schema.attributes[name]) for place, name in enumerate(schema.outputs)
    }
    return xr.Dataset(variables, coords)


def write(parts: Iterable[xr.Dataset], path: Path) -> None:
    """Write a forecast as its parts come, so that its size does not matter."""
    parts = iter(parts)
    first = next(parts)
    encoding: dict[Any, dict[str, Any]] = {
        name: {"chunksizes": (1, *array.shape[1:])} for name, array in first.data_vars.items()
    }
    encoding |= {name: {"_FillValue": None} for name in DIMS[2:]}
    encoding["time"] = {"units": "minutes since 1970-01-01", "calendar": "proleptic_gregorian", "dtype": "int64"}
    first.to_netcdf(path, engine="netcdf4", unlimited_dims=["time"], encoding=encoding)
    with netCDF4.Dataset(path, "a") as file:
        for part in parts:
            written = len(file["time"])
            file["time"][written:] = part["time"].values.astype("M8[m]").astype(np.int64)
            for name, array in part.data_vars.items():
                file[str(name)][written:] = array.values
