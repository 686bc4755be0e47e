"""A forecast at places, from a model as it runs."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import xarray as xr

from climatellm.core.errors import UserError, listing
from climatellm.core.grid import Floats
from climatellm.core.output import Output, PathLike
from climatellm.core.thresholds import Threshold
from climatellm.data.field import credit_of
from climatellm.data.interpolation import Interpolator
from climatellm.reporting import figures, meteogram, timetable
from climatellm.reporting.outlook import Samples, outlook, require_thresholds
from climatellm.reporting.spreadsheet import write_csv

_SUFFIXES = (".csv", ".nc", *figures.STILLS)


def is_picture(out: PathLike | None) -> bool:
    """Whether `out`, which must suit a forecast at places, asks for a meteogram."""
    if (suffix := ".csv" if out is None else Path(out).suffix.lower()) not in _SUFFIXES:
        raise UserError(f"Cannot write places to {out}. End --out in one of {listing(_SUFFIXES)}.")
    return suffix in figures.STILLS


def at_places(
    parts: Iterable[xr.Dataset],
    interpolate: Interpolator,
    orography: Floats | None,
    thresholds: Sequence[Threshold],
    one_start: bool = False,
) -> xr.Dataset:
    """Keeps only the places of each part. A wrong request is refused at the first part that shows it."""
    samples: list[Samples] = []
    for part in parts:
        samples.append(latest := Samples.of(part, interpolate))
        require_thresholds(thresholds, latest.members, latest.quantities)
        if one_start and (latest.starts != samples[0].starts[0]).any():
            raise UserError("A meteogram shows one start. Give --start one time, or write a table with --out FILE.csv.")
        attributes = part.attrs
    return outlook(Samples.joined(samples), interpolate, orography, thresholds).assign_attrs(attributes)


def write(points: xr.Dataset, output: Output, everything: bool) -> None:
    """A table, a meteogram or NetCDF, by the output's suffix."""
    if is_picture(output.path):
        source = credit_of(points.attrs)
        figures.save(meteogram.meteogram(points, everything, f"Data: {source}" if source else ""), output)
        return
    with output.staged() as path:
        if path.suffix.lower() == ".csv":
            write_csv(timetable.as_table(points), path)
        else:
            points.to_netcdf(path, engine="netcdf4")
