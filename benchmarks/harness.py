"""What the benchmarks share: made-up files, and the time and peak memory of a process."""

import subprocess
import sys
import time

import numpy as np
import psutil
import xarray as xr

COMMAND = [sys.executable, "-m", "climatellm"]


def fields(times, latitude, longitude, seed=0):
    """`t2m` and `msl`: travelling waves and noise, rounded as by ERA5's packing so that they compress alike."""
    random = np.random.default_rng(seed)
    hours = ((times - np.datetime64("2000")) / np.timedelta64(1, "h"))[:, None, None]
    y, x = np.radians(latitude).astype("f4")[:, None], np.radians(longitude).astype("f4")
    variables = {}
    for name, unit, mean, size, number in (("t2m", "K", 280, 16, 3), ("msl", "Pa", 101300, 2048, 5)):
        values = np.cos(y) * np.cos(number * x + 4 * y - (hours / 20 % (2 * np.pi)).astype("f4"))
        values += 0.03 * random.standard_normal(values.shape, "f4")
        variables[name] = (
            ("time", "latitude", "longitude"),
            mean + size * (values * 4096).round() / 4096,
            {"units": unit},
        )
    return xr.Dataset(variables, {"time": times, "latitude": latitude, "longitude": longitude})


def six_hourly(first, stop):
    return np.arange(np.datetime64(first, "h"), np.datetime64(stop, "h"), 6).astype("M8[s]")


def measure(*command):
    """Seconds, and peak resident megabytes of the process."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            peak = max(peak, process.memory_info().rss)
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - began, peak / 1e6


def best_seconds(*jobs, rounds=3):
    """The shortest time of each job, run in turn."""
    seconds = np.zeros((rounds, len(jobs)))
    for row in seconds:
        for place, job in enumerate(jobs):
            began = time.perf_counter()
            job()
            row[place] = time.perf_counter() - began
    return seconds.min(0)
