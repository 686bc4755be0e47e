"""Muon for hidden matrices and AdamW for the rest.

`torch.optim.Muon` takes no convolution kernels, and works in bfloat16 even on processors where that is slow.
"""

from collections import defaultdict

import torch
from torch import Tensor, nn

from climatellm.networks.contract import Network
from climatellm.training.recipe import Recipe

_MOMENTUM = 0.95
_NEWTON_SCHULZ = 3.4445, -4.775, 2.0315
"""Muon's quintic (Jordan et al. 2024), which in five rounds takes all singular values near to one."""


def orthogonalise(matrices: Tensor) -> Tensor:
    """Each of (N, R, C) with its singular values set near to one."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    linear, cubic, quintic = _NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


def _rows(weight: Tensor) -> Tensor:
    """A view with the input channels last, which flattens without a copy for a channels-last kernel."""
    return weight.movedim(1, -1)


class Optimiser:
    def __init__(self, network: Network, recipe: Recipe, dtype: torch.dtype) -> None:
        self.recipe, self.dtype = recipe, dtype
        self.weights = [weight for weight in network.parameters() if weight.requires_grad]
        hidden = network.hidden_matrices() if recipe.optimiser == "muon" else []
        self.momenta = {weight: torch.zeros_like(weight) for weight in hidden if weight.requires_grad}
        rest = [weight for weight in self.weights if weight not in self.momenta]
        groups = [
            {"params": [weight for weight in rest if weight.ndim > 1], "weight_decay": recipe.weight_decay},
            {"params": [weight for weight in rest if weight.ndim <= 1], "weight_decay": 0.0},
        ]
        fused = all(weight.device.type in ("cpu", "cuda") and weight.is_floating_point() for weight in rest)
        self.adam = torch.optim.AdamW(groups, recipe.rate, (0.9, 0.95), fused=fused)

    def step(self, loss: Tensor, rate_factor: float) -> bool:
        """Descend on `loss`. Returns False, having changed no weight, if it or its gradient is not finite."""
        for weight in self.weights:
            weight.grad = None
        loss.backward()
        if not (loss + nn.utils.clip_grad_norm_(self.weights, self.recipe.clip, foreach=True)).isfinite():
            return False
        for group in self.adam.param_groups:
            group["lr"] = self.recipe.rate * rate_factor
        self.adam.step()
        self._muon(self.recipe.muon_rate * rate_factor)
        return True

    @torch.no_grad()
    def _muon(self, rate: float) -> None:
        alike = defaultdict(list)
        for weight, momentum in self.momenta.items():
            if weight.grad is not None:
                ahead = weight.grad.lerp_(momentum.lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
                alike[weight.shape].append((_rows(weight), _rows(ahead).flatten(1).to(self.dtype)))
        for pairs in alike.values():
            weights, gradients = zip(*pairs, strict=True)
            for rows, update in zip(weights, orthogonalise(torch.stack(gradients)), strict=True):
                # This size gives the update the root mean square of a typical Adam one.
                size = 0.2 * max(update.shape) ** 0.5
                rows.mul_(1 - rate * self.recipe.weight_decay).sub_(update.reshape(rows.shape), alpha=rate * size)
