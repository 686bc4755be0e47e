"""`prepare` beside open_mfdataset, xarray-regrid and to_zarr, on a year of 1° fields; and its memory on ten years."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
import xarray_regrid  # noqa: F401 (it adds the `regrid` accessor)
from harness import COMMAND, best_seconds, fields, measure, six_hourly

ENCODINGS = {
    "compressed, as Copernicus gives now": {"zlib": True, "complevel": 1, "shuffle": True, "chunksizes": (56, 91, 180)},
    "plain float32": {},
}


def with_xarray(folder, out):
    target = xr.Dataset(coords={"latitude": np.arange(32) * 5.625 - 87.1875, "longitude": np.arange(64) * 5.625})
    with xr.open_mfdataset(f"{folder}/*.nc") as data:
        regridded = data.regrid.conservative(target, latitude_coord="latitude")
        regridded.chunk(time=122, latitude=-1, longitude=-1).drop_encoding().to_zarr(out, mode="w", zarr_format=2)


def write_months(folder, count, encoding):
    folder.mkdir()
    for month in np.datetime64("2010-01") + np.arange(count):
        data = fields(six_hourly(month, month + 1), np.arange(90, -91.0, -1), np.arange(360.0))
        data.to_netcdf(folder / f"{month}.nc", encoding=dict.fromkeys(data, encoding))
    return folder


def speed(label, folder, out):
    import climatellm

    ours = [*COMMAND, "prepare", folder, "--grid", 5.625, "--out", f"{out}/ours.zarr", "--overwrite"]
    jobs = {
        "Python": (
            lambda: climatellm.prepare(folder, f"{out}/ours.zarr", grid=5.625, overwrite=True),
            lambda: with_xarray(folder, f"{out}/theirs.zarr"),
        ),
        "command": (lambda: measure(*ours), lambda: measure(sys.executable, __file__, folder, f"{out}/theirs.zarr")),
    }
    for interface, pair in jobs.items():
        mine, theirs = best_seconds(*pair)
        print(f"{label}, {interface}: prepare {mine:.2f} s, xarray {theirs:.2f} s, {theirs / mine:.1f} times as fast")


def main():
    with tempfile.TemporaryDirectory() as scratch:
        for number, (label, encoding) in enumerate(ENCODINGS.items()):
            speed(label, write_months(Path(scratch, f"year-{number}"), 12, encoding), scratch)
        folders = Path(scratch, "year-1"), write_months(Path(scratch, "decade"), 120, {})
        options = "--grid", 5.625, "--memory", "500MB", "--out", f"{scratch}/ours.zarr", "--overwrite"
        one, ten = (measure(*COMMAND, "prepare", folder, *options)[1] for folder in folders)
        print(f"peak memory: one year {one:.0f} MB, ten years {ten:.0f} MB, {ten / one - 1:+.0%}")


if __name__ == "__main__":
    with_xarray(*sys.argv[1:]) if sys.argv[1:] else main()
