"""The SAED-Former block (equations 3 to 10, and lines 8 to 15 of algorithm 1).

States are (B, T, N, D): samples, frames, wavenumbers and width. Where a token holds all frames, T is one.
"""

from typing import Literal, NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional

from climatellm.networks.saed.spectrum import Modes
from climatellm.verification.scales import BANDS

Evolution = Literal["shared", "banded"]
"""`shared`: one gate, g and 1 - g, and a LayerNorm (equations 8 to 10). `banded`: two gates and a projector for each
band (algorithm 1)."""

SCALE_WIDTH = 16
LAYER_GROUPS = {"attention": ("*.kernel.*",), "fc1": ("*.experts.*.0",), "fc2": ("*.experts.*.2",)}


class DualState(NamedTuple):
    energy: Tensor
    propagation: Tensor


class ScaleEmbedding(nn.Embedding):
    """Equation 3: a learned vector for each band of wavenumber magnitude."""

    def __init__(self) -> None:
        super().__init__(BANDS, SCALE_WIDTH)


class PropagationKernel(nn.Module):
    """Equations 4 to 7: attention weights from the propagation state alone, which carry both states.

    A token attends to all wavenumbers of its own frame and of earlier ones.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        # Queries and keys are as wide as both values together, which lets torch use its fused kernels.
        self.query_key = nn.Linear(width, 4 * width)
        self.energy_value = nn.Linear(width, width)
        self.propagation_value = nn.Linear(width, width)

    def _by_head(self, x: Tensor) -> Tensor:
        return rearrange(x, "b t n (h d) -> b h (t n) d", h=self.heads)

    def forward(self, state: DualState) -> DualState:
        _, frames, tokens, _ = state.energy.shape
        query, key = map(self._by_head, self.query_key(state.propagation).chunk(2, -1))
        values = self.energy_value(state.energy), self.propagation_value(state.propagation)
        causal = None
        if frames > 1:
            frame = torch.arange(frames, device=query.device).repeat_interleave(tokens)
            causal = frame[:, None] >= frame
        value = torch.cat([self._by_head(value) for value in values], -1)
        carried = functional.scaled_dot_product_attention(query, key, value, causal)
        return DualState(*rearrange(carried, "b h (t n) (s d) -> s b t n (h d)", t=frames, s=2))


class EvolutionProjector(nn.Module):
    """The paper's Φ: one small network for all tokens, or one for each band."""

    def __init__(self, width: int, banded: bool) -> None:
        super().__init__()
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width))
            for _ in range(BANDS if banded else 1)
        )

    def forward(self, state: Tensor, modes: Modes) -> Tensor:
        if len(self.experts) == 1:
            return self.experts[0](state)
        bands = state.split(list(modes.band_sizes), 2)
        return torch.cat([expert(band) for expert, band in zip(self.experts, bands, strict=True)], 2)


class DynamicsArbiter(nn.Module):
    """Equation 8, or algorithm 1's line 14: how far each state evolves, given both states and the scale."""

    def __init__(self, width: int, two_gates: bool) -> None:
        super().__init__()
        self.two_gates = two_gates
        self.gate = nn.Linear(2 * width + SCALE_WIDTH, 2 * width if two_gates else 1)

    def forward(self, state: DualState, scale: Tensor) -> tuple[Tensor, Tensor]:
        scale = scale.to(state.energy.dtype).expand(*state.energy.shape[:-1], -1)
        gate = self.gate(torch.cat([*state, scale], -1)).sigmoid()
        return gate.chunk(2, -1) if self.two_gates else (gate, 1 - gate)


class SAEDBlock(nn.Module):
    def __init__(self, width: int, heads: int, evolution: Evolution) -> None:
        super().__init__()
        banded = evolution == "banded"
        self.kernel = PropagationKernel(width, heads)
        self.arbiter = DynamicsArbiter(width, two_gates=banded)
        self.projectors = nn.ModuleList(EvolutionProjector(width, banded) for _ in DualState._fields)
        self.norms = nn.ModuleList(nn.Identity() if banded else nn.LayerNorm(width) for _ in DualState._fields)

    def forward(self, state: DualState, scale: Tensor, modes: Modes) -> DualState:
        # Equations 6 and 7 have no residual. GPT-2's is kept: without it every token becomes the same average.
        state = DualState(*map(torch.add, state, self.kernel(state)))
        parts = zip(state, self.arbiter(state, scale), self.projectors, self.norms, strict=True)
        return DualState(*(norm(h + gate * project(h, modes)) for h, gate, project, norm in parts))
