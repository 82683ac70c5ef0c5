"""Layers that the networks share."""

import torch
from torch import Tensor, nn


class Conv(nn.Module):
    """Convolution, batch norm and ReLU as one unit, so that serving can fuse them."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, relu: bool = True
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.relu = relu

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.conv(x))
        return x.relu_() if self.relu else x


def build_conv_stack(inputs: int, outputs: int, count: int = 2, dropout: float = 0.0) -> nn.Sequential:
    layers: list[nn.Module] = [Conv(inputs, outputs)]
    for _ in range(count - 1):
        layers += [nn.Dropout(dropout), Conv(outputs, outputs)]
    return nn.Sequential(*layers)


class Classifier(nn.Module):
    """Classifies a whole image from the global mean and maximum of each channel."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(2 * channels, classes) if classes else None

    def forward(self, x: Tensor) -> Tensor:
        if self.linear is None:
            return x.new_zeros(len(x), 0)
        return self.linear(torch.cat([x.mean((2, 3)), x.amax((2, 3))], 1))
