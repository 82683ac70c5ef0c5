"""AC-FCN (Wang et al., ISBI 2018): a cascade of modified FCN-8s, each refining the previous level's maps."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import (
    affine_grid,
    grid_sample,
    interpolate,
    max_pool2d,
    pixel_shuffle,
    pixel_unshuffle,
)

from models.networks.encoders import VGG16_DEPTHS, PixelUnshuffle, build_resnet18_encoder
from models.networks.layers import Classifier, Conv, build_conv_stack

STRIDE = 8
LevelInput = Tensor | tuple[Tensor, Tensor]
"""The image, or the shared encoder's features of stride 8 and 16."""


class Vgg16(nn.Module):
    """Returns pool3, pool4 and pool5. With `fold` > 1, a pixel unshuffle replaces the first pools."""

    def __init__(self, inputs: int, widths: Sequence[int], fold: int) -> None:
        super().__init__()
        input_widths = [inputs * fold**2, *widths[:-1]]
        self.fold = PixelUnshuffle(fold)
        self.stages = nn.ModuleList(map(build_conv_stack, input_widths, widths, VGG16_DEPTHS, strict=True))

    def forward(self, x: Tensor) -> list[Tensor]:
        x, pools = self.fold(x), []
        for number, stage in enumerate(self.stages, 1):
            x = stage(x)
            if 2**number > self.fold.downscale_factor:
                x = max_pool2d(x, 2, ceil_mode=True)
            pools.append(x)
        return pools[2:]


def upsample_to(x: Tensor, reference: Tensor) -> Tensor:
    return interpolate(x, reference.shape[2:], mode="bilinear")


class Level(nn.Module):
    """FCN-8s without fc6 and fc7, with a layer that fuses pool5 with pool4."""

    def __init__(self, maps: int, classes: int, widths: Sequence[int], scores: int, fold: int) -> None:
        super().__init__()
        self.encoder = Vgg16(1 + maps, widths, fold)
        self.fusion = Conv(widths[4] + widths[3], scores)
        self.score = Conv(widths[2], scores, 1, relu=False)
        # Followed by the pixel shuffle, this equals a transposed convolution of stride 8, and is faster.
        self.upsampling = nn.Conv2d(scores, maps * STRIDE**2, 3, padding=1)
        self.classifier = Classifier(widths[4], classes)

    def forward(self, image: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        pool3, pool4, pool5 = self.encoder(torch.cat([image, 4 * context.to(image.dtype) - 2], 1))
        fused_features = self.fusion(torch.cat([upsample_to(pool5, pool4), pool4], 1))
        scores = (upsample_to(fused_features, pool3) + self.score(pool3)).relu_()
        return pixel_shuffle(self.upsampling(scores), STRIDE), self.classifier(pool5)

    @torch.no_grad()
    def clear_context_weights(self) -> None:
        kernel = self.get_parameter("encoder.stages.0.0.conv.weight")
        kernel[:, self.encoder.fold.downscale_factor**2 :] = 0


class SharedEncoderLevel(nn.Module):
    """An FCN-8s head on features of stride 8 and 16 that all levels share. The context joins at stride 8."""

    def __init__(self, maps: int, classes: int, widths: Sequence[int], scores: int) -> None:
        super().__init__()
        self.coarse_score = Conv(widths[3], scores)
        self.fusion = build_conv_stack(maps * STRIDE**2 + widths[2] + scores, scores)
        self.upsampling = nn.Conv2d(scores, maps * STRIDE**2, 3, padding=1)
        self.classifier = Classifier(widths[3], classes)

    def forward(self, features: tuple[Tensor, Tensor], context: Tensor) -> tuple[Tensor, Tensor]:
        fine, coarse = features
        context = pixel_unshuffle(2 * context.to(fine.dtype) - 1, STRIDE)
        scores = self.fusion(torch.cat([context, fine, upsample_to(self.coarse_score(coarse), fine)], 1))
        return pixel_shuffle(self.upsampling(scores), STRIDE), self.classifier(coarse)

    @torch.no_grad()
    def clear_context_weights(self) -> None:
        self.get_parameter("fusion.0.conv.weight")[:, : self.upsampling.out_channels] = 0


def perturb_maps(maps: Tensor) -> Tensor:
    """Corrupt a level's output for training, so that the next level learns to correct it, not to copy it."""
    count, device = len(maps), maps.device
    strength = torch.rand(count, 1, 1, device=device) ** 2
    warp = torch.eye(2, 3, device=device) + 0.04 * strength * torch.randn(count, 2, 3, device=device)
    grid = affine_grid(warp, list(maps.shape), align_corners=False)
    maps = grid_sample(maps.float(), grid, padding_mode="border", align_corners=False)
    patches = upsample_to(torch.randn(count, 1, 5, 7, device=device), maps)
    # Replace random regions with another image's map, and others with the uninformative value 0.5.
    maps = torch.lerp(maps, maps.roll(1, 0), (4 * (patches - 1.8 + strength[..., None])).clamp(0, 1))
    erasure = (-4 * (patches + 1.8 - strength[..., None])).clamp(0, 1)
    return 0.5 + (maps - 0.5) * (1 - erasure) * (torch.rand(count, 1, 1, 1, device=device) > 0.15)


class ACFCN(nn.Module):
    """Each level has its own "vgg16" encoder, as in the paper, or all share one "resnet18" encoder."""

    def __init__(
        self,
        maps: int,
        classes: int,
        widths: Sequence[int] = (64, 128, 256, 512, 512),
        scores: int = 64,
        fold: Literal[1, 2, 4] = 1,
        levels: int = 3,
        encoder: Literal["vgg16", "resnet18"] = "vgg16",
    ) -> None:
        super().__init__()
        if (encoder, len(widths), fold) not in (
            ("resnet18", 4, 1),
            *(("vgg16", 5, factor) for factor in (1, 2, 4)),
        ):
            raise ValueError(
                'encoder "vgg16" takes 5 widths and a fold of 1, 2 or 4, and "resnet18" takes 4 widths; '
                f"got encoder={encoder!r}, widths={widths}, fold={fold}"
            )
        self.maps = maps
        self.encoder = (
            nn.Sequential(*build_resnet18_encoder(widths).stages) if encoder == "resnet18" else None
        )
        self.levels = nn.ModuleList(
            SharedEncoderLevel(maps, classes, widths, scores)
            if self.encoder
            else Level(maps, classes, widths, scores, fold)
            for _ in range(levels)
        )
        self.training_level: int | None = None
        """The index of the level to train. With None, a random level is trained in each batch."""

    def encode_image(self, image: Tensor) -> LevelInput:
        if self.encoder is None:
            return image
        # Training only a later level must not change the features that the earlier levels were fitted to.
        is_trained = self.training and not self.training_level
        self.encoder.train(is_trained)
        with torch.set_grad_enabled(is_trained and torch.is_grad_enabled()):
            *early_stages, last_stage = self.encoder
            for stage in early_stages:
                image = stage(image)
            return image, last_stage(image)

    def run_cascade(
        self, image: Tensor, depth: int, level_input: LevelInput | None = None
    ) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
        """Return the logits of the first `depth` levels, and the context input for the next level."""
        level_input = self.encode_image(image) if level_input is None else level_input
        outputs, context = [], image.new_full((len(image), self.maps, *image.shape[2:]), 0.5)
        for level in list(self.levels)[:depth]:
            outputs.append(level(level_input, context))
            context = outputs[-1][0].sigmoid()
        return outputs, context

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        if not self.training:
            outputs, _ = self.run_cascade(image, len(self.levels))
            return outputs[-1][0], torch.stack([classes for _, classes in outputs]).mean(0)
        level_index = (
            int(torch.randint(len(self.levels), ())) if self.training_level is None else self.training_level
        )
        level_input = self.encode_image(image)
        self.levels.eval()
        with torch.no_grad():
            _, context = self.run_cascade(image, level_index, level_input)
        return self.levels[level_index].train()(
            level_input, perturb_maps(context) if level_index else context
        )

    def copy_to_later_levels(self, level_index: int) -> None:
        """Initialise every level after `level_index` with that level's weights."""
        level = self.levels[level_index]
        if level_index == 0 and isinstance(level, Level | SharedEncoderLevel):
            # Level 0's context input is constant, so the weights for those channels are untrained.
            level.clear_context_weights()
        for later_level in list(self.levels)[level_index + 1 :]:
            later_level.load_state_dict(level.state_dict())
