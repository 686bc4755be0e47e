"""SOAP (Vyas et al. 2024) for matrices and kernels, and AdamW for the rest.

Neighbouring cells and channels of weather are much alike, so a gradient is mostly a few directions. SOAP is Adam in the
basis of those directions, and so learns the weak ones as fast as the strong.
"""

import torch
from torch import Tensor, nn

from climatellm.training.recipe import Recipe

_MOMENTUM, _MEMORY, _BASIS_MEMORY = 0.9, 0.99, 0.9
_LONGEST_AXIS = 512
"""A longer one is left unrotated, since its eigenvectors would cost more than they gain."""
_FEWEST_WEIGHTS = 500
_STEPS_PER_SAMPLE, _STEPS_PER_BASIS = 2, 20
_LARGEST_UPDATE = 3


def _axes(weight: Tensor) -> Tensor:
    """As (outputs, taps, inputs). It is a view of a matrix, and of a kernel that is stored channels last."""
    return weight.movedim(1, -1).reshape(len(weight), -1, weight.shape[1])


class Soap:
    """The state of one weight."""

    def __init__(self, weight: Tensor) -> None:
        self.steps, self.momentum, self.power = 0, *(_axes(weight).new_zeros(_axes(weight).shape) for _ in range(2))
        sizes = {axis: size for axis, size in enumerate(self.power.shape) if 1 < size <= _LONGEST_AXIS}
        self.covariances = {axis: weight.new_zeros(size, size) for axis, size in sizes.items()}
        self.bases = {axis: torch.eye(size, device=weight.device) for axis, size in sizes.items()}

    def _rotate(self, x: Tensor, back: bool = False) -> Tensor:
        for axis, basis in self.bases.items():
            basis = basis.T if back else basis
            x = x @ basis if axis == 2 else basis.T @ x if axis == 1 else (basis.T @ x.flatten(1)).view(x.shape)
        return x

    def _follow(self, gradient: Tensor) -> None:
        """Keep the bases in step with the gradients: closely at first, while those change fast."""
        early = self.steps < _STEPS_PER_BASIS
        if early or not self.steps % _STEPS_PER_SAMPLE:
            for axis, covariance in self.covariances.items():
                rows = gradient.movedim(axis, 0).flatten(1)
                covariance.addmm_(rows, rows.T, beta=_BASIS_MEMORY)
        if self.steps.bit_count() == 1 if early else not self.steps % _STEPS_PER_BASIS:
            momentum = self._rotate(self.momentum, back=True)
            for axis, covariance in self.covariances.items():
                # Not every device has eigh, and the ridge lets it converge on a covariance of low rank.
                scaled = (covariance / covariance.trace().clamp(min=1e-30)).cpu() + 1e-8 * torch.eye(len(covariance))
                self.bases[axis] = torch.linalg.eigh(scaled).eigenvectors.to(covariance.device)
            self.momentum = self._rotate(momentum)

    def direction(self, gradient: Tensor) -> Tensor:
        """Shaped as the gradient, with entries of about one at most."""
        self.steps += 1
        self._follow(axes := _axes(gradient))
        rotated = self._rotate(axes)
        self.momentum.lerp_(rotated, 1 - _MOMENTUM)
        self.power.mul_(_MEMORY).addcmul_(rotated, rotated, value=1 - _MEMORY)
        unbiased = (1 - _MEMORY**self.steps) ** 0.5 / (1 - _MOMENTUM**self.steps)
        update = (
            (self.momentum * (self.power + 1e-20).rsqrt_()).mul_(unbiased).clamp_(-_LARGEST_UPDATE, _LARGEST_UPDATE)
        )
        return self._rotate(update, back=True).view(gradient.movedim(1, -1).shape).movedim(-1, 1)


def _is_worth_rotating(weight: Tensor) -> bool:
    if weight.ndim < 2 or weight.numel() < _FEWEST_WEIGHTS or weight.is_complex():
        return False
    return any(1 < size <= _LONGEST_AXIS for size in _axes(weight).shape)


class Optimiser:
    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self.recipe = recipe
        self.weights = [weight for weight in network.parameters() if weight.requires_grad]
        rotated = filter(_is_worth_rotating, self.weights) if recipe.optimiser == "soap" else ()
        self.states = {weight: Soap(weight.detach()) for weight in rotated}
        rest = [weight for weight in self.weights if weight not in self.states]
        groups = [
            {"params": [weight for weight in rest if weight.ndim > 1], "weight_decay": recipe.weight_decay},
            {"params": [weight for weight in rest if weight.ndim <= 1], "weight_decay": 0.0},
        ]
        fused = all(weight.device.type in ("cpu", "cuda") and weight.is_floating_point() for weight in rest)
        self.adam = torch.optim.AdamW(groups, recipe.rate, (_MOMENTUM, _MEMORY), fused=fused)

    def step(self, loss: Tensor, rate_factor: float) -> bool:
        """Descend on `loss`. Returns False, having changed no weight, if it or its gradient is not finite."""
        for weight in self.weights:
            weight.grad = None
        loss.backward()
        if not (loss + nn.utils.clip_grad_norm_(self.weights, self.recipe.clip)).isfinite():
            return False
        rate = self.recipe.rate * rate_factor
        for group in self.adam.param_groups:
            group["lr"] = rate
        self.adam.step()
        with torch.no_grad():
            for weight, state in self.states.items():
                if weight.grad is not None:
                    weight.mul_(1 - rate * self.recipe.weight_decay).sub_(state.direction(weight.grad), alpha=rate)
        return True
