"""From a forecast, and the truth if there is any, to a figure."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from climatellm.core.errors import UserError, listing
from climatellm.core.output import Output, PathLike
from climatellm.core.periods import HOUR, Durations, Period, Times, format_duration, format_time, parse_duration
from climatellm.core.region import Region
from climatellm.data.archive import has_data
from climatellm.data.atmosphere import SOURCE as SIMULATED
from climatellm.data.field import DATA_ATTRIBUTE
from climatellm.data.inventory import Inventory
from climatellm.data.selection import Names, Reading, Text
from climatellm.data.sources import Data, files_in
from climatellm.reporting import figures
from climatellm.reporting.display import STYLE, Display, Frame
from climatellm.workflows import protocol
from climatellm.workflows.contestants import FileContestant

MOST_MAPS, MOST_FRAMES = 60, 240

_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg", ".gif")
_DEFAULT_VARIABLES = {"maps": 6, "errors": 6, "case-study": 2}

Forecast = PathLike | xr.Dataset


class _Options(Reading):
    kind: Literal["maps", "case-study", "errors"] | None = None
    start: Text = None
    lead: Names = ()
    variables: Names = ()
    region: Text = None
    overwrite: bool = False


def _start(contestants: Sequence[FileContestant], asked: str | None) -> Times:
    starts = np.sort(contestants[0].file.starts)
    for contestant in contestants[1:]:
        starts = np.intersect1d(starts, contestant.file.starts)
    if not len(kept := starts[Period.parse(asked).holds(starts)] if asked else starts):
        held = "; ".join(f"{c.origin} starts in {Period.spanning(np.sort(c.file.starts))}" for c in contestants)
        raise UserError(f"No forecast starts at {asked or 'a time that all have'}: {held}. Choose one with --start.")
    return kept[:1]


def _leads(have: Durations, asked: Sequence[str], hours: Sequence[int] | None) -> Durations:
    """Those asked for, or the nearest to the usual `hours`, or all."""
    if not asked:
        return have if hours is None else np.unique([have[abs(have - hour * HOUR).argmin()] for hour in hours])
    leads = np.unique([parse_duration(lead) for lead in asked])
    if len(lacking := np.setdiff1d(leads, have)):
        raise UserError(
            f"The forecast has no lead of {format_duration(lacking[0])}. It has {listing(map(format_duration, have))}."
        )
    return have[have <= leads[0]] if hours is None and len(leads) == 1 else leads


def plot(
    forecast: Forecast,
    data: Data | None = None,
    out: PathLike | None = None,
    *,
    against: Sequence[Forecast] | dict[str, Forecast] = (),
    **options: Any,
) -> Figure:
    """Draw one start of a forecast, return the figure, and save it to `out` if that is given.

    `kind` is `maps`, or with `data` a `case-study` (the default then) or `errors`, which also shows those of the
    forecasts in `against`. An `out` that ends in `.gif` is an animation. Other `options` are `start`, `lead`,
    `variables`, `region`, `rename`, `select` and `overwrite`.
    """
    chosen, entries = _Options.parse(options), protocol.named(forecast, against)
    suffix = ".png" if out is None else Path(out).suffix.lower()
    if suffix not in _SUFFIXES:
        raise UserError(f"Cannot draw to {out}. End --out in one of {listing(_SUFFIXES)}.")
    has_truth, moving = data is not None, suffix == ".gif"
    kind = chosen.kind or ("errors" if len(entries) > 1 else "case-study" if has_truth and not moving else "maps")
    if kind != "maps" and (moving or not has_truth):
        raise UserError(f"A figure of kind {kind} is a still picture and needs the truth. Give DATA, and no .gif.")
    if kind != "errors" and len(entries) > 1:
        raise UserError("Only the error maps show other forecasts. Leave out --against, or use --kind errors.")
    inputs = [Path(entry) for entry in entries.values() if isinstance(entry, str | os.PathLike)]
    output = (
        None
        if out is None
        else Output.claim(out, chosen.overwrite, inputs=[*inputs, *files_in([] if data is None else data)])
    )

    contestants = [FileContestant(entry, chosen) for entry in entries.values()]
    inventory = None if data is None else Inventory(data, chosen, protocol.offered(contestants))
    names = protocol.common_variables(contestants, inventory, chosen.variables)
    names = names if chosen.variables else names[: _DEFAULT_VARIABLES[kind]]
    grid = protocol.common_grid(contestants, inventory, names, [Region.parse(chosen.region)] if chosen.region else [])
    start = _start(contestants, chosen.start)
    usual = None if moving else (24, 72, 144) if kind == "maps" else (24,)
    leads = _leads(protocol.common_leads(contestants, None), chosen.lead, usual)
    if (
        len(leads) > MOST_FRAMES
        or len(names) * (1 if moving else len(leads)) * (5 if kind == "case-study" else len(entries)) > MOST_MAPS
    ):
        raise UserError(
            f"A figure holds at most {MOST_MAPS} maps and {MOST_FRAMES} frames. Narrow --variables or --lead."
        )

    forecasts = {}
    for name, contestant in zip(entries, contestants, strict=True):
        forecasts[name] = contestant.read(contestant.prepare(start, leads, names, grid))[0]
    truth = initial = None
    source = contestants[0].file.attributes.get(DATA_ATTRIBUTE, "")
    if inventory:
        archive = protocol.open_truth(contestants, inventory, names, grid)
        truth, initial, source = archive.read(start + leads), archive.read(start)[0], archive.source
        wanted = np.r_[leads, 0 * HOUR] if kind == "case-study" else leads
        if kind != "maps" and not (known := has_data(np.concatenate([truth, initial[None]])[: len(wanted)])).all():
            raise UserError(
                f"The data ({Period.spanning(archive.times)}) lacks {listing(names)} "
                f"at {format_time(start[0] + wanted[~known][0])}. "
                "Choose another --start or --lead, or leave out the data."
            )
    seen = any(period.holds(start + leads).any() for contestant in contestants for period in contestant.seen)
    notes = "The model was trained or validated on these times." * seen, source and f"Data: {source}"
    displays = [Display.of(name, contestants[0].attributes(name)) for name in names]
    case = figures.Case(
        start[0], leads, displays, Frame(grid, SIMULATED not in source), forecasts, truth, " ".join(notes).strip()
    )

    if moving and output:
        with output.staged() as path:
            return figures.animation(case, path)
    if truth is None or initial is None or kind == "maps":
        figure = figures.maps(case)
    else:
        figure = figures.case_study(case, truth, initial) if kind == "case-study" else figures.error_maps(case, truth)
    if output:
        with output.staged() as path, matplotlib.rc_context(STYLE):
            figure.savefig(path, bbox_inches="tight")
    return figure
