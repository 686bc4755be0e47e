"""Every way that files count time, mapped to one axis."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from climatellm.core.errors import UserError
from climatellm.core.periods import DAY, SECOND, Times


def _from_model_calendar(dates: NDArray[Any]) -> Times:
    """Frames that are neighbours on our axis are neighbours in the model: days that it lacks become gaps."""
    calendar = dates[0].calendar
    if calendar in ("all_leap", "366_day"):
        raise UserError(f"its {calendar} calendar has more days than a real year. Convert it to the standard calendar")
    if calendar not in ("360_day", "noleap", "365_day"):
        return np.array([date.change_calendar("proleptic_gregorian").isoformat() for date in dates], "M8[s]")
    year, day, second = np.array([(d.year, d.dayofyr - 1, d.hour * 3600 + d.minute * 60 + d.second) for d in dates]).T
    first, following = ((year - 1970 + on).astype("M8[Y]").astype("M8[s]") for on in (0, 1))
    length = (following - first) // DAY
    day = day * length // 360 if calendar == "360_day" else day + (length - 365) * (day >= 59)
    return first + day * DAY + second * SECOND


def decode(values: NDArray[Any]) -> Times:
    """Times to the nearest minute, which undoes the rounding of times that were stored as fractions of days."""
    flat = values.ravel()
    if flat.size and hasattr(flat[0], "calendar"):
        flat = _from_model_calendar(flat)
    elif flat.dtype.kind != "M":
        text = flat.astype(str)
        flat = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True).tz_localize(None).to_numpy()
        if np.isnat(flat).any() or (np.char.str_len(text) < len("20200101")).any():
            raise UserError("its times are no dates. Give the time axis units such as 'hours since 1900-01-01'")
    if np.isnat(flat).any():
        raise UserError("its time axis has missing values. Download or write the file again")
    return (flat.astype("M8[s]") + 30 * SECOND).astype("M8[m]").astype("M8[s]").reshape(values.shape)
