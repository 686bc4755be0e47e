import shlex

import numpy as np
from weather import waves

from climatellm import demo, inspect, load
from climatellm.core.grid import Grid


def test_the_demo_leaves_a_model_a_forecast_and_a_page_that_says_it_is_simulated(tmp_path):
    demo(tmp_path / "demo", minutes=0.02, days=40)
    assert "This weather is simulated" in (tmp_path / "demo" / "report.html").read_text()
    assert load(tmp_path / "demo" / "model").forecast(tmp_path / "demo" / "weather.nc").msl.notnull().all()
    assert (tmp_path / "demo" / "forecast.nc").exists()


def test_inspect_tells_gaps_masks_and_units():
    data = waves(60).drop_isel(time=[10, 11])
    data.t2m[:, :2] = np.nan
    data.msl[30] = np.nan
    data["msl"] = (data.msl / 100).assign_attrs(units="hPa")
    description = inspect(data)
    assert description.facts["Step"] == "6h"
    assert description.variables[["units", "in files", "missing", "gaps"]].to_dict("list") == {
        "units": ["K", "Pa"],
        "in files": ["t2m", "msl (hPa)"],
        "missing": ["25%", "0%"],
        "gaps": ["2, from 2020-01-03T12:00", "3, from 2020-01-03T12:00"],
    }


def test_inspect_prints_a_command_that_fits(tmp_path):
    data = waves(48, Grid.regular(2))
    data.assign(t2m=data.t2m.assign_attrs(units="furlongs")).to_netcdf(path := tmp_path / "my data.nc")
    advice = inspect(path).advice
    assert "furlongs" in advice
    assert shlex.split(advice.splitlines()[-1]) == [
        "climatellm",
        "train",
        str(path),
        "--variables",
        "msl",
        "--grid",
        "5.625",
        "--out",
        "model",
    ]


def test_inspect_says_when_data_cannot_be_trained_on():
    monthly = waves(50).assign_coords(time=np.arange("2000-01", "2004-03", dtype="M8[M]").astype("M8[s]"))
    assert "monthly" in inspect(monthly).advice
    assert set(inspect(monthly).variables["gaps"]) == {"none"}
    assert "too short" in inspect(waves(5)).advice


def test_inspect_says_what_a_model_needs_and_saw(model_folder):
    facts = inspect(model_folder).facts
    assert facts["Needs"].startswith("3 frames of its inputs, 6h apart, at 00:00, 06:00")
    assert facts["Trained on"] == "2020-01-01T00:00/2020-02-17T18:00"
