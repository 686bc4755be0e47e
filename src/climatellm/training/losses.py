"""The training objective (equations 13 and 16)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from climatellm.networks.contract import Prediction

_ERROR_FLOOR = 0.005
"""In squared typical changes. It keeps a variable that is forecast almost perfectly from taking all the weight."""


def squared_error(fields: Tensor, truth: Tensor, area: Tensor) -> tuple[Tensor, Tensor]:
    """Area-weighted sums over the samples and cells of (B, ..., H, W) that have truth: of squared error, and of one."""
    weights = area * ~truth.isnan()
    return ((fields - truth.nan_to_num()).square() * weights).sum((-2, -1)).sum(0), weights.sum((-2, -1)).sum(0)


def total_loss(predictions: Sequence[Prediction], truth: Tensor, area: Tensor, change: Tensor, balance: bool) -> Tensor:
    """Equation 13 for each lead and variable of (B, leads, O, H, W), in typical changes, plus any extra terms."""
    error, weight = squared_error(torch.stack([prediction.fields for prediction in predictions], 1), truth, area)
    error = error / weight.clamp(min=1e-6) / change.flatten().square()
    if balance:
        error = error / (error.detach() + _ERROR_FLOOR)
    loss = error.mean()
    for prediction, fields in zip(predictions, truth.unbind(1), strict=True):
        if prediction.extra_loss:
            known = torch.where(fields.isnan(), prediction.fields.detach(), fields)
            loss = loss + prediction.extra_loss(known) / len(predictions)
    return loss
