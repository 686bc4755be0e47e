"""The default network: SAED-Former blocks between local blocks, as a pseudo-spectral model changes between spaces."""

from typing import ClassVar, Self

from pydantic import Field
from torch import Tensor, nn

from climatellm.core.grid import Grid
from climatellm.networks.contract import Inputs, Network, Prediction, Signature, Workload
from climatellm.networks.local import GridConvolution, LocalBlock, patch_for, patch_head, unpatch
from climatellm.networks.saed.block import LAYER_GROUPS, SAEDBlock
from climatellm.networks.saed.former import SAEDFormer
from climatellm.networks.saed.settings import SAEDSettings
from climatellm.networks.saed.spectrum import modes_of


class HybridSettings(SAEDSettings):
    width: int | None = Field(None, ge=2, le=2048)
    depth: int = Field(4, ge=1, le=48)
    patch: int | None = Field(None, ge=1, le=32)
    spectral_blocks: int = Field(1, ge=0, le=48)
    spectral_channels: int = Field(16, ge=2, le=1024)
    spectral_width: int = Field(32, ge=2, le=1024)
    wavenumbers: int = Field(64, ge=1, le=4096)

    def sized(self, workload: Workload) -> Self:
        """As wide as the budget can train and the record can constrain, on patches that leave a few thousand cells."""
        affordable, supported = 96 * (workload.effort / 4e7) ** 0.2, 96 * (workload.values / 3e7) ** 0.25
        width = 16 * round(min(max(min(affordable, supported), 48), 384) / 16)
        return self.model_copy(update={"width": self.width or width, "patch": self.patch or patch_for(workload.cells)})


class SpectralBlock(nn.Module):
    """Moves the longest waves of a few latent channels with a SAED block, and gates the result by place."""

    def __init__(self, width: int, settings: HybridSettings) -> None:
        super().__init__()
        self.wavenumbers, self.fft = settings.wavenumbers, settings.fft
        self.norm = nn.LayerNorm(width)
        self.project = nn.Linear(width, 2 * settings.spectral_channels)
        block = SAEDBlock.new(settings.spectral_width, 1, settings)
        self.former = SAEDFormer(settings.spectral_channels, settings.spectral_width, [block], settings)
        self.mix = nn.Linear(settings.spectral_channels, width)

    def forward(self, x: Tensor, grid: Grid) -> Tensor:
        modes = modes_of(grid, tuple(x.shape[1:3]), self.wavenumbers, x.device, self.fft)
        latent, gate = self.project(self.norm(x)).chunk(2, -1)
        moved = modes.synthesise(self.former(modes.analyse(latent), modes))
        return x + self.mix(moved.to(gate.dtype) * gate.sigmoid())


class HybridNetwork(Network):
    """No weight is tied to a position, so the same ones run on any grid."""

    Settings = HybridSettings
    layer_groups: ClassVar = Network.layer_groups | {
        "attention": LAYER_GROUPS["attention"],
        "fc1": (*LAYER_GROUPS["fc1"], "*.filters.convolution"),
        "fc2": (*LAYER_GROUPS["fc2"], "*.mix"),
        "embeddings": ("embed.convolution",),
    }

    def __init__(self, signature: Signature, settings: HybridSettings) -> None:
        super().__init__(signature, settings)
        if settings.width is None or settings.patch is None:
            raise ValueError("Give width and patch, or pass settings.sized(workload).")
        width, self.patch = settings.width, settings.patch
        self.embed = GridConvolution(signature.channels(settings.history), width, self.patch)
        self.blocks = nn.ModuleList(LocalBlock(width) for _ in range(settings.depth))
        for count in range(settings.spectral_blocks, 0, -1):
            self.blocks.insert(count * settings.depth // (settings.spectral_blocks + 1), SpectralBlock(width, settings))
        self.head = patch_head(width, len(signature.outputs), self.patch)

    def forward(self, inputs: Inputs) -> Prediction:
        x = self.embed(inputs.stacked(), inputs.grid)
        for block in self.blocks:
            x = block(x, inputs.grid)
        return Prediction(self.advance(inputs, unpatch(self.head(x), self.patch, inputs.grid)))
