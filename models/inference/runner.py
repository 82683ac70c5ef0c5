"""Batched inference with one network of a bundle."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from models.imaging.crops import GreyImage, standardise_pixels
from models.inference.cuda_graph import CudaGraphRunner, ForwardPass
from models.inference.device import has_bfloat16
from models.networks.build import SERVING_ARCHITECTURES, Architectures, build_network
from models.networks.layers import Conv
from models.registry.lookup import Bundle, BundleError

# A larger batch exceeds a CPU's cache, and leaves a GPU waiting for preprocessing.
BATCH_SIZE = 8


@dataclass(frozen=True)
class Prediction:
    """A network's probabilities for one input."""

    maps: dict[str, NDArray[np.float32]]
    classes: dict[str, float]


def fuse_batch_norms(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, Conv):
            layer.conv = fuse_conv_bn_eval(layer.conv, layer.norm)
            layer.add_module("norm", nn.Identity())


class NetworkRunner:
    def __init__(
        self,
        bundle: Bundle,
        role: str,
        device: torch.device,
        full_precision: bool,
        architectures: Architectures = SERVING_ARCHITECTURES,
    ) -> None:
        if role not in bundle.manifest.networks:
            raise BundleError(f"the bundle {bundle.path} has no {role} network")
        self.config = bundle.manifest.networks[role]
        self.device, self.batch_size = device, BATCH_SIZE
        network = build_network(self.config, architectures).eval().requires_grad_(False)
        try:
            network.load_state_dict(load_file(bundle.get_weights_path(role)))
        except (RuntimeError, SafetensorError) as error:
            raise BundleError(
                f"{bundle.get_weights_path(role)} is damaged or does not match its manifest"
            ) from error
        self.dtype = torch.float32
        if not full_precision:
            fuse_batch_norms(network)
            if device.type == "cuda":
                self.dtype = torch.float16
            elif has_bfloat16(device):
                self.dtype = torch.bfloat16
        self.network = network.to(device, self.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._forward: ForwardPass = (
            self.capture_cuda_graph() if device.type == "cuda" else self.compute_probabilities
        )

    def capture_cuda_graph(self) -> CudaGraphRunner:
        columns, rows = self.config.size
        while True:
            try:
                return CudaGraphRunner(
                    self.compute_probabilities, (self.batch_size, 1, rows, columns), self.device
                )
            except torch.OutOfMemoryError:
                if self.batch_size == 1:
                    raise
                self.batch_size //= 2

    def __call__(self, crops: Sequence[GreyImage]) -> list[Prediction]:
        batches = (crops[start : start + self.batch_size] for start in range(0, len(crops), self.batch_size))
        return [prediction for batch in batches for prediction in self.predict_batch(batch)]

    @torch.inference_mode()
    def predict_batch(self, crops: Sequence[GreyImage]) -> list[Prediction]:
        maps, classes = self._forward(
            torch.from_numpy(np.stack([standardise_pixels(crop) for crop in crops])[:, None])
        )
        config = self.config
        return [
            Prediction(
                dict(zip(config.maps, image_maps, strict=True)),
                dict(zip(config.classes, image_classes, strict=True)),
            )
            for image_maps, image_classes in zip(maps.cpu().numpy(), classes.tolist(), strict=True)
        ]

    def compute_probabilities(self, images: Tensor) -> tuple[Tensor, Tensor]:
        maps, classes = self.compute_logits(images.to(self.device, self.dtype))
        return maps.sigmoid_(), classes.sigmoid_()

    def compute_logits(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if not self.config.mirrored:
            maps, classes = self.network(images)
            return maps.float().contiguous(), classes.float()
        maps, classes = self.network(torch.cat([images, images.flip(3)]))
        original_maps, flipped_maps = maps.float().contiguous().chunk(2)
        return (original_maps + flipped_maps.flip(3)) / 2, classes.float().unflatten(0, (2, -1)).mean(0)
