"""Running a study over its seeds, in a folder that remembers how far it came."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

import pandas as pd

from climatellm.core.errors import UserError, did_you_mean, listing
from climatellm.core.output import Output, PathLike
from climatellm.core.region import Region
from climatellm.data.sources import Data, as_sources, files_in
from climatellm.experiments.bench import Bench
from climatellm.experiments.mena import STUDIES
from climatellm.reporting.results import PAGE, TABLE, Results
from climatellm.workflows.config import AdaptSettings, TrainSettings, anchored, combine

_SETTINGS, _RUNS = "settings.json", "runs"
_MOST_SEEDS = 100


def _open_folder(out: PathLike, settings: dict[str, Any], overwrite: bool, inputs: list[Path]) -> Path:
    """A folder with these same settings is carried on. Any other needs `overwrite`."""
    folder, text = Output.claim(out, True, (_SETTINGS, _RUNS, TABLE, PAGE), inputs).path, json.dumps(settings, indent=1)
    if not overwrite and folder.exists() and any(folder.iterdir()):
        if (folder / _SETTINGS).exists() and (folder / _SETTINGS).read_text("utf-8") == text:
            return folder
        raise UserError(
            f"{out} holds an experiment with other data or settings. Add --overwrite, or choose another --out."
        )
    shutil.rmtree(folder, ignore_errors=True)
    with Output(folder / _SETTINGS).staged() as draft:
        draft.write_text(text, "utf-8")
    return folder


def experiment(
    name: str,
    data: Data,
    out: PathLike,
    *,
    seeds: int = 1,
    base: PathLike | None = None,
    start: str | None = None,
    period: str | None = None,
    every: str | None = None,
    config: PathLike | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Results:
    """Run a study, and write results.csv and report.html to `out`. Run again, it goes on where it stopped.

    `options` are those of `train`, and every model gets the same budget. `region` is the one to adapt to, by default
    `mena`. `base` is a global model to use, where one would otherwise be trained. `period` and `every` choose the
    starts that are scored, and `start` the case that is drawn.
    """
    if name not in STUDIES:
        raise UserError(
            f"There is no experiment '{name}'.{did_you_mean(name, STUDIES)} Choose from {listing(STUDIES)}."
        )
    if not 1 <= seeds <= _MOST_SEEDS:
        raise UserError(f"--seeds must be from 1 to {_MOST_SEEDS}.")
    paths = [anchored(source, Path.cwd()) for source in as_sources(data) if isinstance(source, str | os.PathLike)]
    unwanted = {"data", "out", "overwrite", "adapt", "made_with", "base", "merge"}
    training, adapting = (
        combine(config, options, kind).model_dump(mode="json", exclude_none=True, exclude=unwanted)
        for kind in (TrainSettings, AdaptSettings)
    )
    training.pop("region", None)
    Region.parse(adapting.setdefault("region", "mena"))
    given = None if base is None else Path(base).expanduser().resolve()
    files, scoring = files_in(data), {"period": period, "every": every}
    stamps = [
        (path.stat().st_size, path.stat().st_mtime_ns)
        for path in (*files, *filter(Path.exists, [given] if given else []))
    ]
    settings = {
        "study": name,
        "data": paths,
        "train": training,
        "adapt": adapting,
        "base": str(given),
        "inputs": stamps,
        **scoring,
    }
    folder = _open_folder(out, settings, overwrite, [*files, *([given] if given else [])])

    rows, benches = [], []
    for seed in range(training["seed"], training["seed"] + seeds):
        runs = folder / _RUNS / f"seed-{seed}"
        benches.append(
            bench := Bench(data, runs, training | {"seed": seed}, adapting | {"seed": seed}, scoring, given, start)
        )
        rows += [
            table.assign(variant=variant, seed=seed, region=bench.region) for variant, table in STUDIES[name](bench)
        ]
    budget = next(
        (f"{adapting[key]:g} {key}" for key in ("minutes", "steps", "epochs") if key in adapting), "5 minutes"
    )
    record = benches[0].base.record
    facts = {
        "Region": adapting["region"],
        "Base": f"preset {record.config['preset']}, trained on {record.seen[0]} and validated on {record.seen[1]}",
        "Data": record.source or listing(paths, 4),
        "Budget": f"{budget} for each model{' but the given base' * bool(given)}, on {benches[0].base.hardware}",
        "Scored": f"{period or 'all that follows validation'}, in the region",
        "Seeds": f"{seeds}" + "; a figure is their mean, with half their range" * (seeds > 1),
    }
    results = Results(name, STUDIES[name].__doc__ or "", facts, pd.concat(rows, ignore_index=True), benches[0].figures)
    results.write(folder)
    return results
