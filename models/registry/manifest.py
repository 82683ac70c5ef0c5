"""A bundle's manifest: the configuration that training and serving share."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

FILE_NAME = "manifest.json"


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class NetworkConfig(StrictModel):
    architecture: str = "ca-unet"
    options: dict[str, Any] = {}
    """The architecture's own arguments, such as `widths`."""
    size: tuple[int, int]
    """Columns and rows of the input."""
    span: float = 1.0
    """The extent of the crop. Axial segmenter: its width in head lengths. Skull network: its depth in head
    radii. Other tasks: its size relative to the finder's region."""
    maps: tuple[str, ...]
    classes: tuple[str, ...] = ()
    mirrored: bool = False
    """Whether serving averages the prediction with that of the horizontally flipped input."""


class Structure(StrictModel):
    validated: bool = False
    """Whether it was checked against real, human-labelled images."""
    description: str = ""


class Manifest(StrictModel):
    format: Literal[1] = 1
    name: str
    task: str
    engine: str
    structures: dict[str, Structure]
    networks: dict[str, NetworkConfig]
    """By role; the weights of each are in `ROLE.safetensors`."""
    thresholds: dict[str, float] = {}
    training_data: tuple[str, ...] = ()
    validation: dict[str, float] = {}
    """Metrics on the patients held out of training."""

    @property
    def validated(self) -> bool:
        return any(structure.validated for structure in self.structures.values())


def write_manifest(manifest: Manifest, directory: Path) -> None:
    (directory / FILE_NAME).write_text(manifest.model_dump_json(indent=1) + "\n", encoding="utf-8")
