"""Training that streams, beside training in memory: the time of a step, and peak memory on ten times the data."""

import json
import tempfile
from pathlib import Path

from harness import COMMAND, fields, measure, six_hourly

import climatellm
from climatellm.core.grid import Grid

STEPS = 150


def train(store, memory):
    """Milliseconds of a step, and peak megabytes. The network is fixed, since it would size itself to the data."""
    model, config = store.with_name("model"), store.with_name("config.toml")
    config.write_text("[network]\nwidth = 64\n")
    options = "--steps", STEPS, "--memory", memory, "--config", config, "--out", model, "--overwrite"
    peak = measure(*COMMAND, "train", store, *options)[1]
    checks = json.loads((model / "model.json").read_text())["record"]["outcome"]["checks"]
    return 1000 * (checks[-1]["seconds"] - checks[0]["seconds"]) / STEPS, peak


def main():
    with tempfile.TemporaryDirectory() as scratch:
        grid, stores = Grid.regular(5.625), []
        for years in (4, 40):
            parts = [
                fields(six_hourly(str(y), str(y + 1)), *grid.coords.values(), y) for y in range(1980, 1980 + years)
            ]
            stores.append(climatellm.prepare(parts, Path(scratch, f"{years}.zarr")))
        (_, small), (streamed, large), (held, _) = (
            train(stores[0], "80MB"),
            train(stores[1], "80MB"),
            train(stores[1], "4GB"),
        )
        print(f"peak under --memory 80MB: 4 years {small:.0f} MB, 40 years {large:.0f} MB, {large / small - 1:+.0%}")
        print(f"a step on 40 years: in memory {held:.1f} ms, streamed {streamed:.1f} ms, {streamed / held - 1:+.0%}")


if __name__ == "__main__":
    main()
