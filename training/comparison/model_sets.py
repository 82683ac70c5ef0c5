"""The models in each paper's comparison, with reduced widths so that it takes minutes on a CPU."""

from dataclasses import dataclass
from typing import Any

from training.data.case import DataError


@dataclass(frozen=True)
class ModelConfig:
    name: str
    architecture: str
    options: dict[str, Any]


UNET = {"widths": [16, 32, 48, 64], "fold": 2}
VGG16 = {"widths": [32, 32, 32, 48, 64], "fold": 4}
MODEL_SETS = {
    "ca-unet": (
        ModelConfig("U-net", "ca-unet", UNET | {"attention": False}),
        ModelConfig("U-net with VGG11", "ca-unet", UNET | {"attention": False, "encoder": "vgg11"}),
        ModelConfig("U-net++", "unet++", UNET),
        ModelConfig("CA-Unet", "ca-unet", UNET | {"encoder": "vgg11"}),
    ),
    "ac-fcn-asm": (
        ModelConfig("U-net", "ca-unet", {"widths": [32, 32, 48, 64], "fold": 4, "attention": False}),
        ModelConfig("SegNet", "segnet", VGG16),
        ModelConfig("FCN-8s", "fcn-8s", VGG16 | {"scores": 48}),
        ModelConfig("AC-FCN", "ac-fcn", VGG16 | {"scores": 48}),
    ),
}


def build_model_set(paper: str, width_multiplier: int = 1) -> list[ModelConfig]:
    if paper not in MODEL_SETS:
        raise DataError(f"there is no comparison for {paper!r}; use one of {', '.join(MODEL_SETS)}")
    return [
        ModelConfig(
            model.name,
            model.architecture,
            model.options | {"widths": [width_multiplier * width for width in model.options["widths"]]},
        )
        for model in MODEL_SETS[paper]
    ]
