"""What a study is: variants that are named at once and made on demand, so that they can be counted and can fail."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import pandas as pd


class Variant(NamedTuple):
    name: str
    rows: Callable[[], pd.DataFrame]
    """Makes its models, and gives `metric` and `value`, with `variable` and `lead_hours` for scores."""
    models: tuple[str, ...] = ()
    """The names of those that it trains."""
    curve: tuple[str, float] | None = None
    """The line of the study's chart that it is a point of, and where."""


Variants = Iterator[Variant]
