"""Made-up weather, and files of it in the shapes that people have."""

import numpy as np
import xarray as xr

from climatellm.core.grid import Grid

DIMS = ("time", "latitude", "longitude")
GLOBE = Grid.regular(22.5)
HOUR = np.timedelta64(3600, "s")
TINY = {"width": 16, "depth": 1, "spectral_channels": 4, "spectral_width": 8}


def times(count, start="2020-01-01", hours=6):
    return np.datetime64(start, "s") + hours * HOUR * np.arange(count)


def dataset(when, grid=GLOBE, **fields):
    """Each field is (values, unit)."""
    variables = {name: (DIMS, np.asarray(values, "f4"), {"units": unit}) for name, (values, unit) in fields.items()}
    return xr.Dataset(variables, {"time": when, **grid.coords})


def waves(count=240, grid=GLOBE, seed=0, start="2020-01-01", hours=6):
    """`msl` and `t2m` with waves that travel east and slowly lose their memory, and a daily cycle."""
    random, when = np.random.default_rng(seed), times(count, start, hours)
    latitude, longitude = np.meshgrid(np.radians(grid.latitude), np.radians(grid.longitude), indexing="ij")
    shapes = np.array([np.exp(1j * k * longitude) * np.cos(n * latitude) for k in (1, 2, 3) for n in (1, 2, 3)])
    turns, state, fields = np.exp(-0.25j * np.repeat([1, 2, 3], 3)), 0, []
    for step in range(count + 30):
        state = 0.97 * turns * state + 0.2 * (random.normal(size=9) + 1j * random.normal(size=9))
        fields += [np.tensordot(state, shapes, 1)] * (step >= 30)
    fields = np.array(fields)
    day = np.cos(2 * np.pi * ((when - when.astype("M8[D]")) / (24 * HOUR))[:, None, None] + longitude)
    temperature = 260 + 30 * np.cos(latitude) + 2 * fields.imag + 3 * day
    return dataset(when, grid, msl=(101300 + 500 * fields.real, "Pa"), t2m=(temperature, "K"))


def forecast_of(truth, starts, hours=(6, 12, 18, 24), noise=0.0, seed=0):
    """The truth at each start and lead, with errors of `noise` standard deviations."""
    starts = xr.DataArray(starts, dims="start")
    leads = xr.DataArray(np.array(hours) * HOUR, dims="prediction_timedelta")
    perfect = truth.sel(time=starts + leads).drop_vars("time").rename(start="time")
    perfect = perfect.assign_coords(time=starts.values, prediction_timedelta=leads.values)
    random = np.random.default_rng(seed)
    for name, array in perfect.items():
        array.values = (array.values + noise * float(truth[name].std()) * random.normal(size=array.shape)).astype("f4")
    return perfect


def score(evaluation, model="forecast", metric="rmse", variable="msl", region="all", column="value"):
    """By lead."""
    rows = evaluation.scores.query(
        "model == @model and metric == @metric and variable == @variable and region == @region"
    )
    return rows[column].to_numpy()


def write_grib(path, messages, edition=2, template=None):
    """Each message is (values or None, time, keys). Values are on (latitude, longitude) as the keys describe them."""
    import eccodes

    with path.open("wb") as file:
        for values, time, keys in messages:
            handle = eccodes.codes_grib_new_from_samples(template or f"regular_ll_sfc_grib{edition}")
            stamp = np.datetime64(time, "m").item()
            dated = {"dataDate": int(f"{stamp:%Y%m%d}"), "dataTime": int(f"{stamp:%H%M}")}
            for key, value in (dated | keys | {"bitsPerValue": 24}).items():
                eccodes.codes_set(handle, key, value)
            if callable(values):
                values = values(*(eccodes.codes_get_array(handle, key) for key in ("latitudes", "longitudes")))
            if np.isnan(values).any():
                eccodes.codes_set(handle, "bitmapPresent", 1)
                eccodes.codes_set(handle, "missingValue", 1e20)
            eccodes.codes_set_values(handle, np.nan_to_num(np.asarray(values, float).ravel(), nan=1e20))
            eccodes.codes_write(handle, file)
            eccodes.codes_release(handle)
    return path


def grib_grid(latitude, longitude):
    return {
        "Nj": len(latitude),
        "Ni": len(longitude),
        "jScansPositively": int(latitude[1] > latitude[0]),
        "latitudeOfFirstGridPointInDegrees": float(latitude[0]),
        "latitudeOfLastGridPointInDegrees": float(latitude[-1]),
        "longitudeOfFirstGridPointInDegrees": float(longitude[0]),
        "longitudeOfLastGridPointInDegrees": float(longitude[-1]),
        "jDirectionIncrementInDegrees": float(abs(latitude[1] - latitude[0])),
        "iDirectionIncrementInDegrees": float((longitude[1] - longitude[0]) % 360),
    }
