"""The live sources, against a loopback server that serves GRIB 2 and its indexes as the providers lay them out."""

import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import accumulate
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from weather import HOUR, TINY, grib_grid, times, waves, write_grib

from climatellm import UserError, adapt, evaluate, forecast, inspect, open_data, prepare, train
from climatellm.core.grid import Grid
from climatellm.data import download, supply

CYCLES = times(24, "2026-06-01")
LATEST, BEFORE = CYCLES[-1], CYCLES[-2]
GRID = Grid(np.linspace(-90, 90, 13), np.arange(0, 360, 15))
TRUTH = waves(len(CYCLES), GRID, seed=1, start="2026-06-01")
LAND = np.broadcast_to(GRID.longitude < 90, GRID.shape).astype(float)
PLANETARY = 1.45842e-4 * np.sin(np.radians(GRID.latitude))[:, None]

PATHS = {
    "oper": "/{0:%Y%m%d}/{0:%H}z/ifs/0p25/oper/{0:%Y%m%d%H%M%S}-0h-oper-fc.grib2",
    "scda": "/{0:%Y%m%d}/{0:%H}z/ifs/0p25/scda/{0:%Y%m%d%H%M%S}-0h-scda-fc.grib2",
    "v16": "/gfs.{0:%Y%m%d}/{0:%H}/atmos/gfs.t{0:%H}z.pgrb2.0p25.f000",
    "v17": "/gfs.{0:%Y%m%d}/{0:%H}/products/atmos/grib2/0p25/gfs.t{0:%H}z.pres_a.0p25.f000.grib2",
}


def code(discipline, category, number, surface, value=0):
    """A field by the numbers of the WMO's tables."""
    what = {"discipline": discipline, "parameterCategory": category, "parameterNumber": number}
    where = {"typeOfFirstFixedSurface": surface, "scaleFactorOfFirstFixedSurface": 0}
    return what | where | {"scaledValueOfFirstFixedSurface": value}


def on(name, level):
    return {"typeOfLevel": "isobaricInhPa", "level": level, "shortName": name}


# By a field's name in the index: its keys, and its values or the variable of TRUTH that has them.
USUAL = {
    "ecmwf": {"gh pl 500": (on("gh", 500), 5500), "msl sfc": ({"shortName": "msl"}, "msl")}
    | {"2t sfc": ({"shortName": "2t"}, "t2m")},
    "gfs": {"PRMSL:mean sea level": (code(0, 3, 1, 101), "msl"), "HGT:500 mb": (code(0, 3, 5, 100, 50000), 5500)}
    | {"TMP:2 m above ground": (code(0, 0, 0, 103, 2), "t2m")},
}
OTHERS = {
    "ecmwf": {
        "gh pl 850": (on("gh", 850), 1),
        "z pl 850": (on("z", 850), 14000),
        "u pl 100": (on("u", 100), 20),
        "r pl 850": (on("r", 850), 60),
        "vo pl 850": (on("vo", 850), 1e-5),
        "100u sfc": ({"shortName": "100u"}, 7),
        "2d sfc": ({"shortName": "2d"}, 253.16),
        "sp sfc": ({"shortName": "sp"}, 1e5),
        "tcc sfc": ({"paramId": 164}, 0.4),
        "vsw sol 1": ({"shortName": "vsw"}, 0.3),
        "tp sfc": ({"shortName": "tp"}, 0),
        "z sfc": ({"shortName": "z"}, 980.665),
    },
    "gfs": {
        "TMP:300 mb": (code(0, 0, 0, 100, 30000), 233.16),
        "SPFH:300 mb": (code(0, 1, 0, 100, 30000), 0.622 * 12.85 / 30000),  # saturated over ice
        "TMP:700 mb": (code(0, 0, 0, 100, 70000), 261.66),
        "SPFH:700 mb": (code(0, 1, 0, 100, 70000), 0.622 * (0.25 * 254.7 + 0.75 * 227.7) / 2 / 70000),
        "TMP:850 mb": (code(0, 0, 0, 100, 85000), 283.16),
        "SPFH:850 mb": (code(0, 1, 0, 100, 85000), 0.622 * 1228 / (85000 - 0.378 * 1228)),  # and over water
        "TMP:0.4 mb": (code(0, 0, 0, 100, 40), 260),
        "ABSV:850 mb": (code(0, 2, 10, 100, 85000), 1e-5 + PLANETARY),
        "VVEL:850 mb": (code(0, 2, 8, 100, 85000), -0.2),
        "CLMR:850 mb": (code(0, 1, 22, 100, 85000), 1e-4),
        "ICMR:300 mb": (code(0, 1, 23, 100, 30000), 2e-5),
        "UGRD:10 m above ground": (code(0, 2, 2, 103, 10), 3),
        "VGRD:10 m above ground": (code(0, 2, 3, 103, 10), -4),
        "DPT:2 m above ground": (code(0, 0, 6, 103, 2), "t2m"),
        "SPFH:2 m above ground": (code(0, 1, 0, 103, 2), 0.004),
        "TMP:surface": (code(0, 0, 0, 1), 290),
        "PRES:surface": (code(0, 3, 0, 1), 1e5),
        "HGT:surface": (code(0, 3, 5, 1), 100),
        "TCDC:entire atmosphere": (code(0, 6, 1, 10), 40),
        "PWAT:entire atmosphere (considered as a single layer)": (code(0, 1, 3, 200), 25),
        "ICEC:surface": (code(10, 2, 0, 1), 0.5),
        "LAND:surface": (code(2, 0, 0, 1), LAND),
    },
}


@cache
def message(feed, name, cycle, west):
    """From north to south, and east from `west`."""
    keys, values = (USUAL[feed] | OTHERS[feed])[name]
    values = TRUTH[values].sel(time=cycle).values if isinstance(values, str) else np.broadcast_to(values, GRID.shape)
    grid = grib_grid(GRID.latitude[::-1], (GRID.longitude + west) % 360)
    packing = {"centre": 7} if feed == "gfs" else {"packingType": "grid_ccsds"}
    with tempfile.TemporaryDirectory() as folder:
        turned = np.roll(values[::-1], -west // 15, 1)
        return write_grib(Path(folder, "one"), [(turned, cycle, packing | grid | keys)]).read_bytes()


def ecmwf_files(messages, _):
    lines = []
    for (name, content), offset in zip(
        messages.items(), accumulate(map(len, messages.values()), initial=0), strict=False
    ):
        what = dict(zip(("param", "levtype", "levelist"), name.split(), strict=False))
        lines.append(json.dumps({"type": "fc", "step": "0", **what, "_offset": offset, "_length": len(content)}))
    return b"".join(messages.values()), lines


def gfs_files(messages, cycle):
    """A northward wind shares the message of the eastward one."""
    body, lines, offset, number = b"", [], 0, 0
    for name, content in messages.items():
        if name.startswith("VGRD"):
            place = 16
            while content[place + 4] != 4:
                place += int.from_bytes(content[place : place + 4])
            both = body[offset + 16 : -4] + content[place:]
            body = body[: offset + 8] + (16 + len(both)).to_bytes(8) + both
        else:
            number, offset, body = number + 1, len(body), body + content
        part = {"UGRD": ".1", "VGRD": ".2"}.get(name[:4], "")
        lines.append(f"{number}{part}:{offset}:d={cycle.item():%Y%m%d%H}:{name}:anl:")
    return body, lines


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        part = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        self.server.asked.append((self.path, part and part[0]))
        faults = self.server.faults.get(self.path, [])
        fault = faults[self.server.asked.count((self.path, part and part[0])) - 1 :][:1] or [None]
        content = self.server.files.get(self.path)
        if content is None or isinstance(fault[0], int):
            self.send_error(fault[0] or 404)
            return
        ranged = part and fault != ["whole"]
        content = content[int(part[1]) : int(part[2]) + 1] if ranged else content
        with suppress(OSError):  # the client has given up
            time.sleep(2 * download.TIMEOUT * (fault == ["silent"]))
            self.send_response(206 if ranged else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            while fault == ["trickle"] and content:
                content = content[self.wfile.write(content[:1]) :]
                time.sleep(0.02)
            self.wfile.write(content[: len(content) // 2] if fault == ["cut"] else content)

    def log_message(self, *_):
        pass


class Provider(ThreadingHTTPServer):
    request_queue_size = 32

    def __init__(self, feed):
        super().__init__(("127.0.0.1", 0), Handler)
        self.feed, self.files, self.faults, self.asked = feed, {}, {}, []

    def paths(self, cycle, layout=None):
        """Of a cycle's GRIB file and of its index."""
        path = PATHS[layout or {"ecmwf": "oper", "gfs": "v16"}[self.feed]].format(cycle.item())
        return path, path.replace(".grib2", ".index") if self.feed == "ecmwf" else path + ".idx"

    def publish(self, cycles, layout=None, others=False, west=None):
        west = {"ecmwf": 180, "gfs": 0}[self.feed] if west is None else west
        names = USUAL[self.feed] | (OTHERS[self.feed] if others else {})
        for cycle in cycles:
            messages = {name: message(self.feed, name, cycle, west) for name in names}
            body, lines = (ecmwf_files if self.feed == "ecmwf" else gfs_files)(messages, cycle)
            self.files |= zip(self.paths(cycle, layout), (body, "\n".join([*lines, ""]).encode()), strict=True)

    def withdraw(self, cycles):
        for cycle in cycles:
            for path in self.paths(cycle):
                del self.files[path]

    def as_files(self, folder, cycles):
        folder.mkdir()
        for number, cycle in enumerate(cycles):
            (folder / f"{number}.grib2").write_bytes(self.files[self.paths(cycle)[0]])
        return folder

    @property
    def downloads(self):
        return [(path, part) for path, part in self.asked if not path.endswith((".idx", ".index"))]

    def close(self):
        self.shutdown()
        self.server_close()


@pytest.fixture(params=["ecmwf", "gfs"])
def provider(request, tmp_path, monkeypatch):
    """A feed on time: `LATEST` is just due."""
    server = Provider(request.param)
    threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
    for name in ("ECMWF", "GFS"):
        monkeypatch.setenv(f"CLIMATELLM_{name}_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("CLIMATELLM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "PAUSES", (0, 0, 0))
    monkeypatch.setattr(supply, "now", lambda: LATEST + {"ecmwf": 9, "gfs": 5}[server.feed] * HOUR)
    server.publish(CYCLES)
    yield server
    server.close()


def only(feed):
    return pytest.mark.parametrize("provider", [feed], indirect=True)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """In place of the shared one, which takes longer to train."""
    return train(waves(80), tmp_path_factory.mktemp("live") / "model", steps=3, network=TINY, precision="float32")


def run(model, data, **options):
    return model.forecast(data, lead="6h", undamped=True, **options)


def cached(tmp_path):
    return sorted(f"{path.parent.name}/{path.name}" for path in (tmp_path / "cache").rglob("*") if path.is_file())


def files_of(cycles):
    return [f"{cycle.astype('M8[h]')}/{name}.nc" for cycle in cycles for name in ("msl", "t2m")]


def test_a_forecast_from_the_feed_is_that_from_its_files_and_takes_only_what_it_needs(provider, model, tmp_path, said):
    live = forecast(model, provider.feed, tmp_path / "today.nc", lead="12h", undamped=True)
    assert list(live.time.values) == [LATEST]
    assert {"ecmwf": "ECMWF", "gfs": "NOAA"}[provider.feed] in live.attrs["initial_conditions"]
    assert not said()
    for same in (provider.as_files(tmp_path / "files", CYCLES[-3:]), tmp_path / "cache" / provider.feed, TRUTH):
        xr.testing.assert_allclose(live, model.forecast(same, lead="12h", undamped=True), rtol=1e-6)
    assert cached(tmp_path) == files_of(CYCLES[-3:])
    downloads = provider.downloads
    # The length of the last message in GFS's file is asked for first.
    assert len(downloads) == len(set(downloads)) == 3 * {"ecmwf": 2, "gfs": 3}[provider.feed]
    assert all(part for _, part in downloads)
    run(model, provider.feed)
    assert provider.downloads == downloads


def test_the_provider_is_credited_also_by_the_cache(provider, tmp_path):
    source = open_data(provider.feed, variables="msl").attrs["source"]
    assert {"ecmwf": "CC BY 4.0", "gfs": "NOAA"}[provider.feed] in source
    assert open_data(tmp_path / "cache" / provider.feed).attrs["source"] == source


def test_a_history_may_span_a_change_of_layout_and_of_first_longitude(provider, model):
    provider.withdraw(CYCLES[-1:])
    layout, west = {"ecmwf": ("scda", 0), "gfs": ("v17", 180)}[provider.feed]
    provider.publish(CYCLES[-1:], layout, west=west)
    xr.testing.assert_allclose(run(model, provider.feed), run(model, TRUTH), rtol=1e-6)


@only("ecmwf")
def test_ecmwf_in_era5s_terms(provider):
    provider.publish([LATEST], others=True)
    expected = {"z500": 5500 * 9.80665, "z850": 14000, "u100hpa": 20, "u100": 7, "r850": 60, "vo850": 1e-5}
    expected |= {"tcc": 0.4, "swvl1": 0.3, "q2m": 0.622 * 125.5 / 1e5}
    read = open_data("ecmwf:2026-06-06T18", variables=list(expected))
    assert {name: float(field.mean()) for name, field in read.items()} == pytest.approx(
        expected | {"orography": 100}, rel=3e-3
    )


@only("gfs")
def test_gfs_in_era5s_terms(provider):
    provider.publish([LATEST], others=True)
    expected = {"z500": 5500 * 9.80665, "r300": 100, "r700": 50, "r850": 100, "r2m": 100, "vo850": 1e-5, "t0.4": 260}
    expected |= {"w850": -0.2, "clwc850": 1e-4, "ciwc300": 2e-5, "u10": 3, "v10": -4, "q2m": 0.004, "skt": 290}
    expected |= {"sp": 1e5, "tcc": 0.4, "tcwv": 25, "siconc": np.where(LAND, np.nan, 0.5)}
    read = open_data("gfs:2026-06-06T18", variables=list(expected)).squeeze("time")
    for name, values in (expected | {"orography": 100, "lsm": LAND}).items():
        np.testing.assert_allclose(read[name], np.broadcast_to(values, GRID.shape), rtol=3e-3, err_msg=name)


def test_all_that_the_feed_lacks_is_named_before_any_download(provider):
    provider.publish([LATEST], others=True)
    with pytest.raises(UserError, match=f"{provider.feed} have no tp, sst, z975"):
        open_data(provider.feed, variables="msl,tp,sst,z975")
    assert not provider.downloads


@only("gfs")
def test_a_start_takes_an_earlier_cycle_than_the_recent_ones(provider, model):
    xr.testing.assert_allclose(*(run(model, data, start="2026-06-02") for data in ("gfs", TRUTH)), rtol=1e-6)
    with pytest.raises(UserError, match=r"No forecast can start at --start 2026-05-20T06.*not published"):
        run(model, "gfs", start="2026-05-20T06")
    with pytest.raises(UserError, match=r"No forecast can start at --start 2026-06-07.*such as 2026-06-06T18"):
        run(model, "gfs", start="2026-06-07")


@only("gfs")
def test_a_model_with_a_longer_step_starts_at_its_own_hours_without_a_warning(provider, said):
    daily = train(waves(80, hours=24), steps=1, network=TINY, precision="float32")
    before = said()
    assert list(daily.forecast("gfs", lead="24h").time.values) == [CYCLES[-4]]
    assert said() == before


def spoil(provider, fault, cycle):
    data, index = provider.paths(cycle)
    if fault == "late":
        provider.withdraw([cycle])
    elif fault == "no file yet":
        del provider.files[data]
    elif fault in ("half an index", "half a file"):
        path = index if fault == "half an index" else data
        provider.files[path] = provider.files[path][: len(provider.files[path]) * 3 // 4]
    elif fault == "error page":
        provider.files[index] = b"<html>Down for maintenance</html>"
    elif fault == "shifted":
        provider.files[data] = b"\0\0" + provider.files[data]
    elif fault == "another cycle":
        provider.files |= zip((data, index), map(provider.files.get, provider.paths(CYCLES[0])), strict=True)
    else:
        provider.faults[data] = [fault] * 99


FAULTS = {
    "late": "late or incomplete",
    "no file yet": "404",
    "half an index": "index lacks t2m",
    "half a file": "cut off",
    "error page": "late or incomplete",
    "shifted": "no whole GRIB message",
    "another cycle": "of another cycle, 2026-06-01T00",
    "cut": "cut off",
    "whole": "does not serve byte ranges",
    503: "503",
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_cycle_gives_way_to_the_last_complete_one(provider, model, tmp_path, said, fault):
    spoil(provider, fault, LATEST)
    xr.testing.assert_allclose(run(model, provider.feed), run(model, TRUTH.isel(time=slice(-1))), rtol=1e-6)
    assert FAULTS[fault] in said()
    assert "last complete cycle, 2026-06-06T12:00" in said()
    assert max(map(provider.asked.count, provider.asked)) <= 4
    assert set(cached(tmp_path)) - {"2026-06-06T18/msl.nc"} == set(files_of(CYCLES[-4:-1]))


@pytest.mark.parametrize(("fault", "cause"), [("silent", "timed out"), ("trickle", "too slow")])
def test_a_slow_feed_is_given_up(provider, model, monkeypatch, said, fault, cause):
    run(model, provider.feed, start="2026-06-06T12")
    spoil(provider, fault, LATEST)
    monkeypatch.setattr(download, "TIMEOUT", 0.25)
    monkeypatch.setattr(download, "PAUSES", ())
    assert list(run(model, provider.feed).time.values) == [BEFORE]
    assert cause in said()


def test_passing_faults_are_retried(provider, model, said):
    provider.faults = {path: [503, "cut", 429] for path in provider.paths(LATEST)}
    assert list(run(model, provider.feed).time.values) == [LATEST]
    assert not said()


@only("ecmwf")
def test_a_hole_in_the_history_moves_the_start_before_it(provider, model, said):
    provider.withdraw([BEFORE])
    assert list(run(model, "ecmwf").time.values) == [CYCLES[-3]]
    assert "ecmwf did not give 2026-06-06T12:00: it is not published" in said()


@only("ecmwf")
def test_a_feed_that_always_fails_is_left_after_three_cycles(provider, model, tmp_path):
    for cycle in CYCLES:
        spoil(provider, "cut", cycle)
    with pytest.raises(UserError, match=r"cut off.*CLIMATELLM_ECMWF_URL"):
        run(model, "ecmwf")
    assert len(provider.downloads) == 3 * 4
    assert not cached(tmp_path)


def test_an_unreachable_feed_leaves_the_cache_while_that_is_recent(provider, model, monkeypatch, tmp_path, said):
    run(model, provider.feed, start="2026-06-06T12")
    provider.close()
    assert list(run(model, provider.feed).time.values) == [BEFORE]
    assert "last complete cycle, 2026-06-06T12:00" in said()
    monkeypatch.setattr(supply, "now", lambda: LATEST + 100 * HOUR)
    with pytest.raises(UserError, match="no complete cycle to start from since 2026-06-07"):
        run(model, provider.feed)
    assert list(run(model, provider.feed, start="2026-06-06T12").time.values) == [BEFORE]
    monkeypatch.setenv("CLIMATELLM_CACHE", str(tmp_path / "empty"))
    with pytest.raises(UserError, match=r"gave no analysis.*Check the connection"):
        run(model, provider.feed)


@only("gfs")
def test_two_processes_fill_one_cache_at_once(provider, tmp_path):
    data = "climatellm.open_data('gfs:2026-06-06', variables='msl,t2m').load()"
    command = [sys.executable, "-c", f"import climatellm; print(float({data}.t2m.mean()))"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) for _ in range(2)]
    means = [float(process.communicate(timeout=120)[0]) for process in processes]
    assert means == pytest.approx([float(TRUTH.t2m[-4:].mean())] * 2)
    assert cached(tmp_path) == files_of(CYCLES[-4:])


@only("ecmwf")
def test_inspect_takes_one_field_and_evaluate_the_recent_days(provider, model, tmp_path):
    assert re.search(r"CC BY.*11 times.*z500", str(inspect("ecmwf", variables="msl")), re.DOTALL)
    assert len(provider.downloads) == 1
    live, given = (
        evaluate(model, data, lead="12h", metrics="rmse").scores
        for data in ("ecmwf", TRUTH.isel(time=slice(-11, None)))
    )
    np.testing.assert_allclose(live.value, given.value, rtol=1e-3)
    assert set(cached(tmp_path)) <= set(files_of(CYCLES[-11:]))


@only("gfs")
def test_a_period_fills_the_cache_which_then_adapts_a_model(provider, model, tmp_path):
    stored = xr.open_zarr(prepare("gfs", tmp_path / "june.zarr", variables="msl,t2m", period="2026-06"))
    np.testing.assert_allclose(stored.t2m, TRUTH.t2m, rtol=1e-6)
    downloads = provider.downloads
    adapted = adapt(model, "gfs", train="2026-06-01/2026-06-04", val="2026-06-05/2026-06-06", method="head", steps=2)
    assert "NOAA" in adapted.record.source
    assert provider.downloads == downloads


@only("gfs")
def test_a_period_without_cycles_and_a_folder_of_the_same_name_get_a_message(provider, tmp_path, monkeypatch, said):
    with pytest.raises(UserError, match="gfs has no analysis in 2019"):
        open_data("gfs:2019")
    monkeypatch.chdir(tmp_path)
    provider.as_files(tmp_path / "gfs", CYCLES[:2])
    assert [open_data(name, variables="msl").sizes["time"] for name in ("./gfs", "gfs")] == [2, 12]
    assert "write ./gfs" in said()
