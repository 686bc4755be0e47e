"""From a model and DATA to a forecast."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from climatellm.core.errors import UserError
from climatellm.core.output import Output, PathLike
from climatellm.core.resources import require_disk, require_memory
from climatellm.core.thresholds import Threshold, parse_thresholds
from climatellm.data.interpolation import Interpolator
from climatellm.data.places import At, place_files, read_places
from climatellm.data.sources import Data, files_in, is_our_forecast
from climatellm.forecasting import layout, storage
from climatellm.forecasting.forecaster import Forecaster, Request
from climatellm.forecasting.hardware import Precision

_TABLE_OVERHEAD = 12
"""Bytes that a table takes while it is made, for each byte of the values in it."""


def _claim(
    out: PathLike, overwrite: bool, model: Forecaster, data: Data, request: Request, others: Sequence[Path] = ()
) -> Output:
    driver = [Path(request.boundary).expanduser()] if isinstance(request.boundary, str | os.PathLike) else []
    former = Path(out).expanduser().resolve()
    files = [path for path in files_in(data) if path.resolve() != former or not is_our_forecast(path)]
    return Output.claim(out, overwrite, inputs=[*(stored.path for stored in model.lineage), *driver, *files, *others])


def _at_places(
    model: Forecaster,
    data: Data,
    out: PathLike | None,
    at: At,
    thresholds: Sequence[Threshold],
    overwrite: bool,
    request: Request,
) -> xr.Dataset:
    from climatellm.reporting import meteogram  # late, since a forecast of the whole grid needs no matplotlib
    from climatellm.workflows import places

    schema, chosen = model.schema, read_places(at)
    if picture := places.is_picture(out):
        meteogram.require_room(len(chosen))
    interpolate = Interpolator(schema.grid, chosen)
    output = None if out is None else _claim(out, overwrite, model, data, request, place_files(at))
    size, parts = model.forecast_in_parts(data, request)
    needed = _TABLE_OVERHEAD * size * len(chosen) / schema.grid.cells
    require_memory(needed, "The table", "Ask for fewer places, starts or --variables.")
    orography = dict(zip(schema.maps, model.static, strict=True)).get("orography")
    points = places.at_places(parts, interpolate, orography, thresholds, one_start=picture)
    if output:
        places.write(points, output, everything=bool(request.variables))
    return points


def forecast(
    model: Forecaster | PathLike,
    data: Data,
    out: PathLike | None = None,
    *,
    at: At | None = None,
    threshold: str | Sequence[str] = (),
    overwrite: bool = False,
    base: PathLike | None = None,
    device: str = "auto",
    precision: Precision = "auto",
    **options: Any,
) -> xr.Dataset:
    """As `Forecaster.forecast`. With `out` it streams to that NetCDF file, and returns the file opened lazily.

    With `at`, which is `"51.5,-0.1"`, `(51.5, -0.1)`, a CSV file, a list of those, points by name or a DataFrame, it
    gives only those places, in everyday units, on (time, prediction_timedelta, place). `out` may be a table (.csv),
    a meteogram (.png, .pdf, .svg) or NetCDF, and each `threshold`, such as `"t2m=30C"`, adds an ensemble's probability.
    """
    if (thresholds := parse_thresholds(threshold)) and at is None:
        raise UserError("--threshold gives probabilities at places. Add --at, or map them with plot --threshold.")
    if not isinstance(model, Forecaster):
        model = storage.load(model, base=base, device=device, precision=precision)
    if at is not None:
        return _at_places(model, data, out, at, thresholds, overwrite, Request.parse(options))
    if out is None:
        return model.forecast(data, **options)
    if Path(out).suffix.lower() in (".zarr", ".grib", ".csv", ".png", ".pdf", ".svg", ".jpg", ".jpeg", ".gif"):
        raise UserError(
            f"A forecast is written as NetCDF, not as {Path(out).suffix}. "
            "End --out in .nc, or add --at LAT,LON for a table or a meteogram."
        )
    request = Request.parse(options)
    output = _claim(out, overwrite, model, data, request)
    size, parts = model.forecast_in_parts(data, request)
    require_disk(size, output.path.parent, "The forecast", "Ask for fewer starts, or a shorter --lead.")
    with output.staged() as path:
        layout.write(parts, path)
    with xr.open_dataset(output.path, engine="netcdf4", decode_timedelta=True) as written:
        return written
