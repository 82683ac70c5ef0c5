"""The training sample type, and helpers that the samplers share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import cv2
import numpy as np
from numpy.typing import NDArray

from models.imaging.crops import AffineCrop, GreyImage, standardise_pixels
from models.imaging.geometry import Points
from models.registry.manifest import NetworkConfig
from training.data.case import Case, DataError, Shapes

SUPERSAMPLING = 4
MAX_CACHED_IMAGES = 6000
_pixel_cache: WeakKeyDictionary[Callable[[], GreyImage], GreyImage] = WeakKeyDictionary()


class Sample(NamedTuple):
    image: NDArray[np.float32]
    maps: NDArray[np.float32]
    map_weights: NDArray[np.float32]
    """0 for an unlabelled structure."""
    classes: NDArray[np.float32]
    """NaN where unknown."""


Sampler = Callable[[np.random.Generator], Sample]


def load_pixels(case: Case) -> GreyImage:
    if (pixels := _pixel_cache.get(case.read)) is None:
        pixels = case.read()
        if len(_pixel_cache) < MAX_CACHED_IMAGES:
            _pixel_cache[case.read] = pixels
    return pixels


def cache_pixels(cases: Iterable[Case]) -> None:
    """Load pixels before the loader forks, so that its processes share one copy."""
    for case in cases:
        if len(_pixel_cache) < MAX_CACHED_IMAGES:
            load_pixels(case)


def rasterise_coverage(outlines: Iterable[Points], size: tuple[int, int]) -> NDArray[np.uint8]:
    """Return the fraction of each pixel that `outlines` cover, from 0 to 255."""
    coverage = np.zeros(size[::-1], np.uint8)
    polygons = [
        np.round(((outline + 0.5) * SUPERSAMPLING - 0.5) * 16).astype(np.int32) for outline in outlines
    ]
    if not polygons:
        return coverage
    # Only the outlines' bounding window is supersampled.
    pixel_positions = np.vstack(polygons) // (SUPERSAMPLING * 16)
    start, end = np.clip([pixel_positions.min(0) - 1, pixel_positions.max(0) + 2], 0, size)
    columns, rows = (end - start).tolist()
    if not columns or not rows:
        return coverage
    supersampled_mask = np.zeros((rows * SUPERSAMPLING, columns * SUPERSAMPLING), np.uint8)
    for polygon in polygons:
        points = [polygon - (start * SUPERSAMPLING * 16).astype(np.int32)]
        cv2.fillPoly(supersampled_mask, points, 255, shift=4)
        # OpenCV fills every pixel that the edge touches, which would bias the trained widths upwards.
        cv2.polylines(supersampled_mask, points, True, 128, shift=4)
    double_size_mask = cv2.resize(supersampled_mask, (columns * 2, rows * 2), interpolation=cv2.INTER_AREA)
    coverage[start[1] : end[1], start[0] : end[0]] = cv2.resize(
        double_size_mask, (columns, rows), interpolation=cv2.INTER_AREA
    )
    return coverage


def assemble_sample(
    network: NetworkConfig,
    crop_pixels: GreyImage,
    crop: AffineCrop,
    shapes: Shapes,
    classes: Mapping[str, float],
    weight: float = 1.0,
) -> Sample:
    maps = np.zeros((len(network.maps), *crop_pixels.shape), np.float32)
    coverage_cache: dict[int, NDArray[np.uint8]] = {}
    for index, structure in enumerate(network.maps):
        if outlines := shapes.get(structure):
            # The cavum and its evidence share their outlines.
            if id(outlines) not in coverage_cache:
                coverage_cache[id(outlines)] = rasterise_coverage(
                    map(crop.to_crop_points, outlines), crop.size
                )
            np.divide(coverage_cache[id(outlines)], np.float32(255), out=maps[index])
    weights = np.array([weight * (structure in shapes) for structure in network.maps], np.float32)
    targets = np.array([classes.get(name, np.nan) for name in network.classes], np.float32)
    return Sample(standardise_pixels(crop_pixels)[None], maps, weights, targets)


def deform_sample(sample: Sample, rng: np.random.Generator, amplitude: float) -> Sample:
    """Warp the image and its maps by a smooth random field, with an SD of `amplitude` image widths."""
    rows, columns = sample.image.shape[1:]
    coarse_field = rng.normal(0, amplitude * columns, (4, 5, 2)).astype(np.float32)
    coordinates = cv2.resize(coarse_field, (columns, rows), interpolation=cv2.INTER_CUBIC)
    coordinates[..., 0] += np.arange(columns, dtype=np.float32)
    coordinates[..., 1] += np.arange(rows, dtype=np.float32)[:, None]
    for plane in (*sample.image, *sample.maps):
        plane[:] = cv2.remap(plane, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return sample


class WeightedGroupSampler:
    """Draws a group by its weight, then a case of that group. Empty groups are skipped."""

    def __init__(self, groups: Mapping[str, tuple[float, Sequence[Case]]]) -> None:
        self.groups = {name: cases for name, (_, cases) in groups.items() if cases}
        if not self.groups:
            raise DataError(f"there is nothing to train on: no case is among {', '.join(groups)}")
        weights = np.array([groups[name][0] for name in self.groups])
        self.probabilities = weights / weights.sum()

    def draw(self, rng: np.random.Generator) -> tuple[str, Case]:
        name = list(self.groups)[rng.choice(len(self.probabilities), p=self.probabilities)]
        return name, self.groups[name][int(rng.integers(len(self.groups[name])))]
