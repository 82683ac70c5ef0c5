"""Building a network from its configuration in a manifest."""

from collections.abc import Callable

from torch import nn

from models.networks.ac_fcn import ACFCN
from models.networks.ca_unet import CAUnet
from models.registry.lookup import BundleError
from models.registry.manifest import NetworkConfig

Architectures = dict[str, Callable[..., nn.Module]]
SERVING_ARCHITECTURES: Architectures = {"ca-unet": CAUnet, "ac-fcn": ACFCN}


def build_network(config: NetworkConfig, architectures: Architectures = SERVING_ARCHITECTURES) -> nn.Module:
    if config.architecture not in architectures:
        raise BundleError(
            f"unknown architecture {config.architecture!r}; use one of {', '.join(architectures)}"
        )
    try:
        return architectures[config.architecture](len(config.maps), len(config.classes), **config.options)
    except (TypeError, ValueError) as error:
        raise BundleError(f"invalid options for {config.architecture}: {error}") from error
