"""Encoders: lists of stages, each at half the resolution of the one before."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from models.networks.layers import Conv, build_conv_stack

VGG11_DEPTHS = (1, 1, 2, 2, 2)
VGG16_DEPTHS = (2, 2, 3, 3, 3)


@dataclass(frozen=True)
class Encoder:
    stages: nn.ModuleList
    stride: int
    """The stride of the first stage's output."""


class PixelUnshuffle(nn.Module):
    """Moves each square block of pixels into channels: lossless downsampling."""

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.pixel_unshuffle(x, self.downscale_factor).contiguous(
            memory_format=torch.channels_last
        )


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = Conv(inputs, outputs, stride=stride)
        self.second = Conv(outputs, outputs, relu=False)
        self.shortcut = Conv(inputs, outputs, 1, stride, relu=False) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x)) + self.shortcut(x)).relu_()


def build_stacked_encoder(
    widths: Sequence[int], depths: Sequence[int], fold: int = 1, dropout: float = 0.0, inputs: int = 1
) -> Encoder:
    """Build an encoder of convolutions between max-pools, as in U-net and VGG."""
    input_widths = [inputs * fold**2, *widths]
    stages = (
        nn.Sequential(
            nn.MaxPool2d(2) if index else PixelUnshuffle(fold),
            build_conv_stack(input_widths[index], width, depths[index], dropout),
        )
        for index, width in enumerate(widths)
    )
    return Encoder(nn.ModuleList(stages), fold)


def build_resnet18_encoder(widths: Sequence[int]) -> Encoder:
    """Return the first `len(widths)` stages of ResNet-18, counting the stem."""
    stages: list[nn.Module] = [Conv(1, widths[0], 7, 2)]
    for index in range(1, len(widths)):
        pool = nn.MaxPool2d(3, 2, 1) if index == 1 else nn.Identity()
        first_block = ResidualBlock(widths[index - 1], widths[index], 1 if index == 1 else 2)
        stages.append(nn.Sequential(pool, first_block, ResidualBlock(widths[index], widths[index], 1)))
    return Encoder(nn.ModuleList(stages), 2)
