"""The networks that the papers compare with. The U-nets are CA-Unet with its attention off."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, max_pool2d, max_unpool2d, pixel_shuffle

from models.networks import encoders
from models.networks.ac_fcn import STRIDE, Vgg16, upsample_to
from models.networks.build import SERVING_ARCHITECTURES, Architectures
from models.networks.layers import Classifier, Conv, build_conv_stack


class UnetPlusPlus(nn.Module):
    """Zhou et al. 2018: nested, dense skips, with the mean of the nested outputs."""

    def __init__(self, maps: int, classes: int, widths: Sequence[int], fold: int = 1) -> None:
        super().__init__()
        self.fold = fold
        self.encoder = encoders.build_stacked_encoder(widths, [2] * len(widths), fold).stages
        self.columns = nn.ModuleList(
            nn.ModuleList(
                build_conv_stack(column * widths[level] + widths[level + 1], widths[level])
                for level in range(len(widths) - column)
            )
            for column in range(1, len(widths))
        )
        self.heads = nn.ModuleList(nn.Conv2d(widths[0], maps * fold**2, 1) for _ in self.columns)
        self.classifier = Classifier(widths[-1], classes)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        rows = []
        for stage in self.encoder:
            x = stage(x)
            rows.append([x])
        for column in self.columns:
            for level, node in enumerate(column.children()):
                rows[level].append(
                    node(torch.cat([*rows[level], interpolate(rows[level + 1][-1], scale_factor=2)], 1))
                )
        outputs = torch.stack(
            [head(features) for head, features in zip(self.heads, rows[0][1:], strict=True)]
        )
        return pixel_shuffle(outputs.mean(0), self.fold), self.classifier(x)


class SegNet(nn.Module):
    """Badrinarayanan et al. 2017: a VGG16 encoder and a symmetric decoder that share only pooling indices."""

    def __init__(self, maps: int, classes: int, widths: Sequence[int], fold: int = 1) -> None:
        super().__init__()
        self.encoder = Vgg16(1, widths, fold)
        self.decoder = nn.ModuleList(
            nn.Sequential(build_conv_stack(width, width, depth - 1), Conv(width, output_width))
            for output_width, width, depth in zip(
                [widths[0], *widths], widths, encoders.VGG16_DEPTHS, strict=False
            )
        )
        self.head = nn.Conv2d(widths[0], maps * fold**2, 1)
        self.classifier = Classifier(widths[-1], classes)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        fold = self.encoder.fold
        x, pool_indices = fold(x), {}
        for level, stage in enumerate(self.encoder.stages):
            x = stage(x)
            if 2 ** (level + 1) > fold.downscale_factor:
                x, pool_indices[level] = max_pool2d(x, 2, return_indices=True)
        classes = self.classifier(x)
        for level, block in reversed(list(enumerate(self.decoder))):
            x = block(
                max_unpool2d(x, pool_indices[level], [2, 2]).to(x.dtype) if level in pool_indices else x
            )
        return pixel_shuffle(self.head(x), fold.downscale_factor), classes


class FCN8s(nn.Module):
    """Long et al. 2015: VGG16 with fc6 and fc7 as convolutions, and scores summed from three depths.

    It has as many score channels, and the same last upsampling, as the AC-FCN that it is compared with.
    """

    def __init__(
        self, maps: int, classes: int, widths: Sequence[int], scores: int = 64, fold: int = 1
    ) -> None:
        super().__init__()
        self.encoder = Vgg16(1, widths, fold)
        dense_width = 4 * widths[4]
        self.dense = nn.Sequential(
            Conv(widths[4], dense_width, 7), nn.Dropout(), Conv(dense_width, dense_width, 1), nn.Dropout()
        )
        self.scores = nn.ModuleList(
            nn.Conv2d(width, scores, 1) for width in (widths[2], widths[3], dense_width)
        )
        self.upsampling = nn.Conv2d(scores, maps * STRIDE**2, 3, padding=1)
        self.classifier = Classifier(widths[4], classes)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        pool3, pool4, pool5 = self.encoder(x)
        score_maps = self.scores[1](pool4) + upsample_to(self.scores[2](self.dense(pool5)), pool4)
        score_maps = self.scores[0](pool3) + upsample_to(score_maps, pool3)
        return pixel_shuffle(self.upsampling(score_maps), STRIDE), self.classifier(pool5)


COMPARISON_ARCHITECTURES: Architectures = SERVING_ARCHITECTURES | {
    "unet++": UnetPlusPlus,
    "segnet": SegNet,
    "fcn-8s": FCN8s,
}
