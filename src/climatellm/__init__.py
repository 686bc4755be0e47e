"""From gridded weather files to a trained, verified forecast model.

Names load on first use, so that importing the package does not import torch or xarray.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_HOMES = {
    "Forecaster": "forecasting.forecaster",
    "UserError": "core.errors",
    "demo": "workflows.demo",
    "evaluate": "workflows.evaluate",
    "forecast": "workflows.forecast",
    "load": "forecasting.storage",
    "open_data": "data.dataset",
    "train": "workflows.train",
}
__all__ = ["Forecaster", "UserError", "demo", "evaluate", "forecast", "load", "open_data", "train"]

if TYPE_CHECKING:
    from climatellm.core.errors import UserError
    from climatellm.data.dataset import open_data
    from climatellm.forecasting.forecaster import Forecaster
    from climatellm.forecasting.storage import load
    from climatellm.workflows.demo import demo
    from climatellm.workflows.evaluate import evaluate
    from climatellm.workflows.forecast import forecast
    from climatellm.workflows.train import train


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
