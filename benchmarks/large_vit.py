"""The MENA paper's 108M `vit` at 1.40625° with 48 inputs: memory and time of training, full fine-tuning and LoRA.

The fields are made up, since only the costs are measured.
"""

import json
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import xarray as xr
from harness import COMMAND, fields, measure, six_hourly

from climatellm.core.grid import Grid

PAPER = Path(__file__).parents[1] / "configs" / "mena-paper.toml"


def write_data(folder):
    """Under names outside the catalogue, which have no bounds on their values."""
    config, grid = tomllib.loads(PAPER.read_text("utf-8")), Grid.regular(1.40625)
    wave = fields(six_hourly("2020-01-01", "2020-01-06"), grid.latitude, grid.longitude).t2m
    variables = {
        f"x_{name}": wave.copy(data=np.roll(wave.values, 5 * n, -1)) for n, name in enumerate(config["variables"])
    }
    maps = {name: wave[n].drop_vars("time") for n, name in enumerate(("first_map", "second_map"))}
    xr.Dataset(variables | maps).to_netcdf(folder / "data.nc")
    return ",".join(variables), ",".join(f"x_{name}" for name in config["targets"])


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        variables, targets = write_data(folder)
        text = PAPER.read_text("utf-8").replace('leads = ["12h", "24h", "36h", "48h", "60h", "72h"]', 'leads = ["12h"]')
        (config := folder / "config.toml").write_text(
            f'targets = "{targets}"\n' + text.replace("\ntargets =", "\n# targets ="), "utf-8"
        )
        common = folder / "data.nc", "--config", config, "--variables", variables
        common += "--train", "2020-01-01/2020-01-04", "--val", "2020-01-05"
        runs = {
            "train on the globe": ("train", *common, "--steps", 2),
            "adapt, full": ("adapt", folder / "0", *common, "--method", "full", "--layers", "all", "--steps", 8),
            "adapt, LoRA": ("adapt", folder / "0", *common, "--steps", 8),
        }
        for number, (label, arguments) in enumerate(runs.items()):
            peak = measure(*COMMAND, *arguments, "--out", folder / str(number))[1]
            outcome = json.loads((folder / str(number) / "model.json").read_text())["record"]["outcome"]
            step = outcome["stepping"] / outcome["steps"]
            print(
                f"{label}: {outcome['weights']:,} weights, {peak:.0f} MB, {step:.2f} s a step",
                flush=True,
            )


if __name__ == "__main__":
    main()
