"""What a study works with: models and scores by name, each made once and kept, so that a stopped study goes on."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import psutil
import tomli_w
from matplotlib.figure import Figure

from climatellm import adapt, evaluate, load, train
from climatellm.core.errors import UserError
from climatellm.core.output import Output
from climatellm.core.progress import log
from climatellm.data.sources import Data, as_sources
from climatellm.forecasting.forecaster import Forecaster

_READING = ("rename", "select", "memory")


@dataclass
class Bench:
    """One seed of one study. The dictionaries are keywords for `train`, `adapt` and `evaluate`."""

    data: Data
    folder: Path
    training: dict[str, Any]
    adapting: dict[str, Any]
    scoring: dict[str, Any]
    given_base: Path | None
    start: str | None
    figures: dict[str, Figure] = field(default_factory=dict)

    @property
    def region(self) -> str:
        return str(self.adapting["region"])

    @property
    def reading(self) -> dict[str, Any]:
        return {key: value for key, value in self.training.items() if key in _READING}

    def _once(self, name: str, make: Callable[[Path], Forecaster]) -> Forecaster:
        """A model's folder appears only when it is whole, so one that is there is done."""
        if (path := self.folder / name).exists():
            return load(path, device=self.training["device"])
        log.info(f"\n== {name} ({self.folder.name})")
        if (model := make(path)).record.outcome.ending == "interrupted":
            shutil.rmtree(path)
            raise KeyboardInterrupt
        return model

    @cached_property
    def base(self) -> Forecaster:
        if self.given_base:
            return load(self.given_base, device=self.training["device"])
        return self._once("global", lambda path: train(self.data, path, **self.training))

    def _adapting(self, options: dict[str, Any]) -> dict[str, Any]:
        return self.adapting | options | {"recipe": self.adapting["recipe"] | options.get("recipe", {})}

    def adapted(self, name: str, **options: Any) -> Forecaster:
        base = self.base
        return self._once(name, lambda path: adapt(base, self.data, path, **self._adapting(options)))

    def from_scratch(self) -> Forecaster:
        """The base's kind of network, on the base's periods, trained on the region alone."""
        alike = {key: self.base.record.config.get(key) for key in ("preset", "variables", "targets", "grid", "step")}
        periods = {key: self.training.get(key) or self.base.record.config[key] for key in ("train", "val")}
        options = self.training | alike | periods | {"region": self.region}
        return self._once("scratch", lambda path: train(self.data, path, **options))

    def adapted_apart(self, name: str, **options: Any) -> tuple[Forecaster, float]:
        """As `adapted`, but in a process of its own, with that process's peak memory in megabytes."""
        paths = [str(source) for source in as_sources(self.data) if isinstance(source, str | os.PathLike)]
        if len(paths) < len(as_sources(self.data)):
            raise UserError("This study runs each model in a process of its own, so it needs the data as files.")
        note, config = self.folder / f"{name}.megabytes", self.folder / f"{name}.toml"

        def make(path: Path) -> Forecaster:
            self.folder.mkdir(parents=True, exist_ok=True)
            config.write_text(tomli_w.dumps(self._adapting(options)), "utf-8")
            command = ["adapt", self.base.lineage[0].path, *paths, "--config", config, "--out", path]
            process, peak = (
                psutil.Popen([sys.executable, "-m", "climatellm", *map(str, command)], stdout=subprocess.DEVNULL),
                0,
            )
            while process.poll() is None:
                with suppress(psutil.Error):
                    peak = max(peak, process.memory_info().rss)
                time.sleep(0.02)
            if process.returncode:
                raise UserError(f"Adapting {name} ended with status {process.returncode}. Its message is above.")
            note.write_text(str(peak / 1e6))
            return load(path, device=self.training["device"])

        if not note.exists():
            shutil.rmtree(self.folder / name, ignore_errors=True)
        return self._once(name, make), float(note.read_text())

    def scores(self, name: str, model: Forecaster, hours: tuple[int, ...]) -> pd.DataFrame:
        """RMSE and ACC in the region, after all that the model has seen."""
        if not (path := self.folder / f"{name}.csv").exists():
            options = self.reading | self.scoring | {"region": self.region, "lead": f"{max(hours)}h", "metrics": "acc"}
            scores = evaluate(model, self.data, **options).scores
            scores = scores[(scores["model"] == "forecast") & scores["lead_hours"].isin(hours)]
            with Output(path).staged() as draft:
                scores[["variable", "lead_hours", "metric", "value"]].to_csv(draft, index=False)
        return pd.read_csv(path, dtype={"variable": str}, keep_default_na=False, na_values={"value": ""})
