"""ImageNet weights for an encoder."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from models.networks.layers import Conv
from training.data.case import DataError


def load_pretrained_weights(name: str) -> dict[str, Tensor]:
    if Path(name).is_file():
        return load_file(name)
    from huggingface_hub import hf_hub_download

    try:
        return load_file(hf_hub_download(name, "model.safetensors"))
    except (OSError, ValueError) as error:
        raise DataError(f"{name} is not a file and could not be downloaded: {error}") from error


def list_layer_names(weights: dict[str, Tensor]) -> list[tuple[str, str]]:
    """Return (convolution, batch norm) names in network order, for torchvision and timm VGG and ResNet."""
    kernels = [name.removesuffix(".weight") for name, value in weights.items() if value.ndim == 4]
    if "conv1" in kernels:
        return [
            (kernel, kernel.replace("conv", "bn").replace("downsample.0", "downsample.1"))
            for kernel in sorted(kernels)
        ]
    numbers = sorted(int(kernel.split(".")[1]) for kernel in kernels if kernel.startswith("features."))
    return [(f"features.{number}", f"features.{number + 1}") for number in numbers]


@torch.no_grad()
def load_encoder(encoder: nn.Module, weights: dict[str, Tensor]) -> None:
    """Copy `weights` into `encoder`. A narrower layer takes the first filters; RGB filters are summed."""
    target_layers = [module for module in encoder.modules() if isinstance(module, Conv)]
    source_layers = list_layer_names(weights)
    if len(source_layers) < len(target_layers):
        raise DataError(
            f"the encoder has {len(target_layers)} convolutions, and the weights only {len(source_layers)}"
        )
    for index, (layer, (conv, norm)) in enumerate(zip(target_layers, source_layers, strict=False)):
        kernel = weights[f"{conv}.weight"]
        outputs, inputs = layer.conv.weight.shape[:2]
        if index == 0:
            kernel = nn.functional.pad(kernel.sum(1, keepdim=True), (0, 0, 0, 0, 0, inputs - 1))
        if kernel[:outputs, :inputs].shape != layer.conv.weight.shape:
            raise DataError(
                f"{conv} is {tuple(kernel.shape)}, which does not fit {tuple(layer.conv.weight.shape)}"
            )
        layer.conv.weight.copy_(kernel[:outputs, :inputs])
        if f"{norm}.running_mean" in weights:
            for parameter_name in ("weight", "bias", "running_mean", "running_var"):
                getattr(layer.norm, parameter_name).copy_(weights[f"{norm}.{parameter_name}"][:outputs])


def load_encoders(network: nn.Module, name: str) -> None:
    weights = load_pretrained_weights(name)
    for module_name, module in network.named_modules():
        if module_name.split(".")[-1] == "encoder":
            load_encoder(module, weights)
