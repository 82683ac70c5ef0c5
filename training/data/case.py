"""One labelled image."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import cv2

from models.imaging.crops import GreyImage
from models.imaging.geometry import Points

Shapes = Mapping[str, tuple[Points, ...]]
"""Outlines in pixels, by structure. A missing key means unlabelled; an empty tuple, labelled as absent."""


class DataError(Exception):
    """The data or the recipe cannot be used. The message names each problem."""


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    patient: str
    source: str
    read: Callable[[], GreyImage]
    shapes: Shapes = field(default_factory=dict)
    split: str = "train"
    plane: str | None = None
    mm_per_pixel: float | None = None
    labelled_by: Literal["people", "model", "simulation"] = "people"

    def get_outline(self, structure: str) -> Points | None:
        return next(iter(self.shapes.get(structure, ())), None)

    def compute_fold(self, fold_count: int) -> int:
        """Return the fold index from a hash of the patient, so that it is independent of the other cases."""
        return zlib.crc32(self.patient.encode()) % fold_count


def read_grey_image(path: Path) -> GreyImage:
    pixels = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
    if pixels is None:
        raise DataError(f"{path} is not a readable image")
    return pixels
