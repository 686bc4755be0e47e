"""From DATA to an analysis-ready Zarr store."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import xarray as xr

from climatellm import __version__
from climatellm.core.errors import UserError
from climatellm.core.output import Output, PathLike
from climatellm.core.periods import Period
from climatellm.data.archive import Archive
from climatellm.data.inventory import Inventory
from climatellm.data.selection import Selection
from climatellm.data.sources import Data, as_sources, files_in
from climatellm.data.store import contents, write_store


def _job(data: Data, archive: Archive, selection: Selection) -> str:
    """A fingerprint of the inputs and the options. Data in memory has none, so its runs are never carried on."""
    if any(isinstance(source, xr.Dataset | xr.DataArray) for source in as_sources(data)):
        return ""
    paths = [file for path in files_in(data) for file in (sorted(path.rglob("*")) if path.is_dir() else [path])]
    files = sorted((str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in paths)
    job = __version__, files, archive.source, str(archive.grid), selection.model_dump(exclude={"memory"})
    return hashlib.sha256(repr(job).encode() + archive.times.tobytes()).hexdigest()


def prepare(
    data: Data,
    out: PathLike,
    *,
    period: str | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    **selection: Any,
) -> Path:
    """Write DATA as a Zarr store, and return its path. Run again after a kill, it goes on where it stopped.

    `selection` is as for `open_data`. `scheduler` is the address of a dask cluster whose workers see the same files.
    """
    chosen = Selection.parse(selection)
    span = None if period is None else Period.parse(period)
    if Path(out).suffix.lower() in (".nc", ".grib"):
        raise UserError(f"A store is a Zarr folder, not a {Path(out).suffix} file. End --out in .zarr.")
    output = Output.claim(out, overwrite, contents(Path(out).expanduser()), files_in(data))
    archive = Inventory(data, chosen).open(period=span)
    workers = min(os.cpu_count() or 1, 8)
    archive = replace(archive, reader=replace(archive.reader, memory=archive.reader.memory // workers))
    write_store(archive, output, _job(data, archive, chosen), workers, scheduler)
    return output.path
