"""The papers' studies, as short recipes over the public functions, on any data and budget."""

from climatellm.experiments.runner import experiment

__all__ = ["experiment"]
