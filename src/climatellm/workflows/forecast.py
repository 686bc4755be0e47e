"""From a model and DATA to a forecast."""

from pathlib import Path
from typing import Any

import xarray as xr

from climatellm.core.errors import UserError
from climatellm.core.output import Output, PathLike
from climatellm.core.periods import DurationLike
from climatellm.core.resources import require_disk
from climatellm.data.selection import Reading
from climatellm.data.sources import Data, files_in
from climatellm.forecasting import layout, storage
from climatellm.forecasting.forecaster import Forecaster
from climatellm.forecasting.hardware import Precision


def forecast(
    model: Forecaster | PathLike,
    data: Data,
    out: PathLike | None = None,
    *,
    start: object = None,
    every: DurationLike = "12h",
    lead: DurationLike | None = None,
    undamped: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    precision: Precision = "auto",
    **reading: Any,
) -> xr.Dataset:
    """As `Forecaster.forecast`. With `out` it streams to that NetCDF file, and returns the file opened lazily."""
    folders = [] if isinstance(model, Forecaster) else [Path(model).expanduser()]
    forecaster = model if isinstance(model, Forecaster) else storage.load(model, device=device, precision=precision)
    if out is None:
        return forecaster.forecast(data, start=start, every=every, lead=lead, undamped=undamped, **reading)
    if Path(out).suffix.lower() in (".zarr", ".grib", ".csv"):
        raise UserError(f"A forecast is written as NetCDF, not as {Path(out).suffix}. End --out in .nc.")
    output = Output.claim(out, overwrite, inputs=[*folders, *files_in(data)])
    size, parts = forecaster.forecast_in_parts(data, start, every, lead, undamped, Reading.parse(reading))
    require_disk(size, output.path.parent, "The forecast", "Ask for fewer starts, or a shorter --lead.")
    with output.staged() as path:
        layout.write(parts, path)
    with xr.open_dataset(output.path, engine="netcdf4", decode_timedelta=True) as written:
        return written
