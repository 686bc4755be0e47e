"""From a model and DATA to a forecast."""

import os
from pathlib import Path
from typing import Any

import xarray as xr

from climatellm.core.errors import UserError
from climatellm.core.output import Output, PathLike
from climatellm.core.resources import require_disk
from climatellm.data.sources import Data, files_in, is_our_forecast
from climatellm.forecasting import layout, storage
from climatellm.forecasting.forecaster import Forecaster, Request
from climatellm.forecasting.hardware import Precision


def forecast(
    model: Forecaster | PathLike,
    data: Data,
    out: PathLike | None = None,
    *,
    overwrite: bool = False,
    base: PathLike | None = None,
    device: str = "auto",
    precision: Precision = "auto",
    **options: Any,
) -> xr.Dataset:
    """As `Forecaster.forecast`. With `out` it streams to that NetCDF file, and returns the file opened lazily."""
    if not isinstance(model, Forecaster):
        model = storage.load(model, base=base, device=device, precision=precision)
    if out is None:
        return model.forecast(data, **options)
    if Path(out).suffix.lower() in (".zarr", ".grib", ".csv"):
        raise UserError(f"A forecast is written as NetCDF, not as {Path(out).suffix}. End --out in .nc.")
    request = Request.parse(options)
    driver = [Path(request.boundary).expanduser()] if isinstance(request.boundary, str | os.PathLike) else []
    former = Path(out).expanduser().resolve()
    files = [path for path in files_in(data) if path.resolve() != former or not is_our_forecast(path)]
    output = Output.claim(out, overwrite, inputs=[*(stored.path for stored in model.lineage), *driver, *files])
    size, parts = model.forecast_in_parts(data, request)
    require_disk(size, output.path.parent, "The forecast", "Ask for fewer starts, or a shorter --lead.")
    with output.staged() as path:
        layout.write(parts, path)
    with xr.open_dataset(output.path, engine="netcdf4", decode_timedelta=True) as written:
        return written
