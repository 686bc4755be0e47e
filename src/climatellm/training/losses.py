"""The training objective (equations 13 and 16)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from climatellm.networks.contract import Prediction

_ERROR_FLOOR = 0.005
"""In squared typical changes. It keeps a variable that is forecast almost perfectly from taking all the weight."""


def error_of(members: Tensor, truth: Tensor) -> Tensor:
    """Of (M, ...) forecasts in each cell: the squared error of one, or the fair CRPS of several."""
    errors, count = members - truth.nan_to_num(), len(members)
    if count == 1:
        return errors[0].square()
    apart = sum((errors[lag:] - errors[:-lag]).abs().sum(0) for lag in range(1, count))
    return errors.abs().mean(0) - apart / (count * (count - 1))


def area_sums(errors: Tensor, truth: Tensor, area: Tensor) -> tuple[Tensor, Tensor]:
    """Area-weighted sums over the samples and cells of (B, ..., H, W) that have truth: of the errors, and of one."""
    weights = area * ~truth.isnan()
    return (errors * weights).sum((-2, -1)).sum(0), weights.sum((-2, -1)).sum(0)


def total_loss(predictions: Sequence[Prediction], truth: Tensor, area: Tensor, change: Tensor, balance: bool) -> Tensor:
    """Equation 13 for each lead and variable of (B, leads, O, H, W), in typical changes, plus any extra terms.

    An ensemble's predictions hold each sample once for each member, and the fair CRPS takes the square's place.
    """
    members = torch.stack([prediction.fields for prediction in predictions], 1).unflatten(0, (-1, len(truth)))
    error, weight = area_sums(error_of(members, truth), truth, area)
    power = 2 if len(members) == 1 else 1
    error = error / weight.clamp(min=1e-6) / change.flatten() ** power
    if balance:
        error = error / (error.detach() + _ERROR_FLOOR ** (power / 2))
    loss = error.mean()
    for prediction, fields in zip(predictions, truth.unbind(1), strict=True):
        if prediction.extra_loss:
            fields = fields.repeat(len(members), 1, 1, 1)
            known = torch.where(fields.isnan(), prediction.fields.detach(), fields)
            loss = loss + prediction.extra_loss(known) / len(predictions)
    return loss
