"""CA-Unet (Wu et al. 2022, doi:10.3390/math10234612): a U-net with channel attention on its skips."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from models.networks import encoders
from models.networks.layers import Classifier, build_conv_stack


class ChannelAttention(nn.Module):
    """Weighs each channel by a tanh gate on the means of all channels."""

    def __init__(self, channels: int, reduction: int = 4) -> None:
        super().__init__()
        self.squeeze = nn.Linear(channels, max(channels // reduction, 4))
        self.score = nn.Linear(self.squeeze.out_features, channels)
        # With a zero bias, the tanh gate would initially block every skip connection.
        nn.init.ones_(self.score.bias)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.score(self.squeeze(x.mean((2, 3))).relu()).tanh()[:, :, None, None]


class CAUnet(nn.Module):
    """With `attention` off, this is the plain U-net that the paper compares with."""

    def __init__(
        self,
        maps: int,
        classes: int,
        widths: Sequence[int],
        encoder: Literal["plain", "vgg11", "resnet18"] = "plain",
        decoder_widths: Sequence[int] | None = None,
        decoder_depth: int = 2,
        fold: int = 1,
        dropout: float = 0.0,
        attention: bool = True,
    ) -> None:
        super().__init__()
        if encoder == "resnet18":
            backbone = encoders.build_resnet18_encoder(widths)
        else:
            depths = encoders.VGG11_DEPTHS if encoder == "vgg11" else [2] * len(widths)
            backbone = encoders.build_stacked_encoder(widths, depths, fold, dropout)
        self.encoder = backbone.stages
        # With fewer decoder_widths than skip connections, the decoder ends at a lower resolution.
        output_widths = list(decoder_widths or widths[:-1])[::-1]
        skip_widths = list(widths[:-1])[::-1][: len(output_widths)]
        input_widths = [widths[-1], *output_widths]
        self.gates = nn.ModuleList(
            ChannelAttention(width) if attention else nn.Identity() for width in skip_widths
        )
        self.ups = nn.ModuleList(
            nn.ConvTranspose2d(input_width, output_width, 2, 2)
            for input_width, output_width in zip(input_widths, output_widths, strict=False)
        )
        self.decoder = nn.ModuleList(
            build_conv_stack(output_width + width, output_width, decoder_depth)
            for output_width, width in zip(output_widths, skip_widths, strict=True)
        )
        self.stride = backbone.stride * 2 ** (len(widths) - 1 - len(output_widths))
        self.head = nn.Conv2d(output_widths[-1], maps * self.stride**2, 1)
        self.classifier = Classifier(widths[-1], classes)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        skips = []
        for stage in self.encoder:
            x = stage(x)
            skips.append(x)
        classes = self.classifier(skips.pop())
        for gate, upsample, block in zip(self.gates, self.ups, self.decoder, strict=True):
            x = block(torch.cat([upsample(x), gate(skips.pop())], 1))
        return nn.functional.pixel_shuffle(self.head(x), self.stride), classes
