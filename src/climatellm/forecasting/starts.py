"""The starts and the leads of a forecast."""

from collections.abc import Sequence

import numpy as np

from climatellm.core.errors import UserError
from climatellm.core.periods import (
    HOUR,
    DurationLike,
    Durations,
    Period,
    Times,
    format_duration,
    format_time,
    parse_duration,
    with_history,
)
from climatellm.core.progress import log
from climatellm.data.archive import Archive, has_data
from climatellm.data.series import Series

DEFAULT_LEAD = 144 * HOUR
MOST_STEPS = 2000


def leads_up_to(lead: DurationLike | None, step: np.timedelta64, direct: Sequence[int]) -> Durations:
    """`direct` are the only leads, in steps, of a network that forecasts each at once."""
    possible = np.array(direct or range(1, MOST_STEPS + 1))
    if lead is None:
        return step * possible[possible <= max(DEFAULT_LEAD // step, possible[0])]
    steps, rest = divmod(parse_duration(lead), step)
    if rest:
        nearest = format_duration((steps + 1) * step)
        raise UserError(
            f"--lead {lead} is no multiple of the model's step, {format_duration(step)}. Try --lead {nearest}."
        )
    if not possible[0] <= steps <= possible[-1]:
        first, last = map(format_duration, step * possible[[0, -1]])
        raise UserError(f"--lead {lead} is outside this model's limits. Ask for {last} or less, and at least {first}.")
    return step * possible[possible <= steps]


def _needs(archive: Archive, history: Durations) -> str:
    apart = f", {format_duration(history[1] - history[0])} apart" if len(history) > 1 else ""
    return (
        f"A forecast needs {len(history)} frames of {', '.join(archive.variables)} up to its start{apart}, "
        f"and the data covers {Period.spanning(archive.times)}."
    )


def _latest(archive: Archive, history: Durations) -> Times:
    for start in with_history(archive.common_times, archive.common_times, history)[::-1]:
        archive.fetch(start + history)
        if has_data(archive.read(start + history)).all():
            return np.array([start])
    raise UserError(f"There is no time to start from. {_needs(archive, history)} Give more, or unbroken, data.")


def gather(archive: Archive, history: Durations, start: object, every: DurationLike) -> tuple[Times, Series]:
    """The starts that can be used, of a period or by default the latest, and the frames that they need."""
    interval, period = parse_duration(every), None if start is None else Period.parse(start)
    wanted = period.on_beat(archive.common_times, interval) if period else _latest(archive, history)
    if len(usable := with_history(archive.common_times, wanted, history)):
        series = Series.read(archive, np.unique(usable[:, None] + history))
        usable = with_history(series.times, usable, history)
    if not len(usable):
        raise UserError(
            f"No forecast can start at --start {start}. {_needs(archive, history)} "
            f"Choose a time that the data holds, such as {format_time(archive.times[-1])}."
        )
    asked = period.beats(interval if archive.step is None else max(interval, archive.step)) if period else 1
    if (skipped := asked - len(usable)) > 0:
        log.warning(f"Skipped {skipped} of {asked} starts, for which the data lacks frames.")
    return usable, series
