"""The auxiliary losses in frequency space (equations 14 and 15), as means so that grid size does not weigh in."""

import math

from torch import Tensor

from climatellm.networks.saed.spectrum import phase_of, polar


def wrap(angle: Tensor) -> Tensor:
    """Equation 15: the same angle, within half a turn of zero."""
    return (angle + math.pi) % (2 * math.pi) - math.pi


def amplitude_loss(predicted: Tensor, true: Tensor) -> Tensor:
    return (true - predicted).square().mean()


def phase_loss(predicted: Tensor, true: Tensor) -> Tensor:
    return wrap(true - predicted).square().mean()


def frequency_loss(predicted: Tensor, true: Tensor, amplitude_weight: float, phase_weight: float) -> Tensor:
    """The weighted sum of both losses, from two complex spectra."""
    amplitude = amplitude_loss(polar(predicted)[0], polar(true)[0])
    return amplitude_weight * amplitude + phase_weight * phase_loss(phase_of(predicted), phase_of(true))
