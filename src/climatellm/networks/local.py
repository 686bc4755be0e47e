"""Layers that work in grid space, on (B, H, W, C)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from climatellm.core.grid import Grid


class GridConvolution(nn.Module):
    """A convolution that sees one cell past its stride, and wraps in longitude where the grid does."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.stride = stride
        self.convolution = nn.Conv2d(inputs, outputs, stride + 2, stride)
        self.convolution.weight.data = self.convolution.weight.data.contiguous(memory_format=torch.channels_last)

    def forward(self, x: Tensor, grid: Grid) -> Tensor:
        north, east = (1 + -size % self.stride for size in x.shape[1:3])
        if grid.periodic:
            x = functional.pad(torch.cat([x[:, :, -1:], x, x[:, :, :east]], 2), (0, 0, 0, 0, 1, north))
        else:
            x = functional.pad(x, (0, 0, 1, east, 1, north))
        return self.convolution(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class LocalBlock(nn.Module):
    """A gated 3 x 3 convolution. Its product of two filters can express advection, which is a wind times a gradient."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.filters = GridConvolution(width, 2 * width)
        self.mix = nn.Linear(width, width)

    def forward(self, x: Tensor, grid: Grid) -> Tensor:
        gate, value = self.filters(self.norm(x), grid).chunk(2, -1)
        return x + self.mix(functional.silu(gate) * value)
