"""An active shape model (Cootes et al. 1995), searched on a probability map.

Pose is a full affine transform, not a similarity. Length and width are therefore unbounded pose parameters:
the model constrains a structure's form, and cannot bias an abnormal size towards the mean.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from models.imaging.contours import Component
from models.imaging.geometry import Points, compute_area
from models.imaging.landmarks import (
    LANDMARK_COUNT,
    compute_landmarks,
    list_landmark_orderings,
    whiten_outline,
)
from models.registry.lookup import BundleError

ENGINE = "ac-fcn-asm"
FILE_NAME = "shape-models.safetensors"
RETAINED_VARIANCE = 0.98
MAX_MODE_DEVIATIONS = 3.0
"""The limit on each mode's weight, in standard deviations."""
SEARCH_ITERATIONS = 8
PROFILE_OFFSETS = np.linspace(-1, 1, 25)


def to_homogeneous(points: Points) -> NDArray[np.float64]:
    return np.column_stack([points, np.ones(len(points))])


def align_shape(shape: Points, target: Points) -> Points:
    """Return the affine transform of `shape` that is nearest to `target` (Procrustes alignment)."""
    return to_homogeneous(shape) @ np.linalg.lstsq(to_homogeneous(shape), target)[0]


def reorder_landmarks(points: Points, reference: Points) -> Points:
    """Return the ordering of `points` that corresponds best to the landmarks in `reference`."""
    candidates = list_landmark_orderings(whiten_outline(points))
    basis = np.linalg.qr(to_homogeneous(reference))[0]
    return list_landmark_orderings(points)[np.square(basis.T @ candidates).sum((1, 2)).argmax()]


def compute_outward_normals(points: Points) -> Points:
    tangents = np.roll(points, -1, 0) - np.roll(points, 1, 0)
    normals = tangents[:, ::-1] * (1, -1) / np.linalg.norm(tangents, axis=1, keepdims=True).clip(1e-9)
    return normals * np.sign((normals * (points - points.mean(0))).sum())


def find_nearest_edges(
    probability: NDArray[np.float32], points: Points, search_radius_px: float
) -> tuple[Points, NDArray[np.float64]]:
    """Return the nearest 0.5 crossing along each normal, and its relative gradient from 0 to 1."""
    normals, offsets = compute_outward_normals(points), PROFILE_OFFSETS * search_radius_px
    sample_points = points[:, None] + normals[:, None] * offsets[:, None]
    profiles = cv2.remap(probability, sample_points.astype(np.float32), None, cv2.INTER_LINEAR) - 0.5
    inner, outer = profiles[:, :-1], profiles[:, 1:]
    crossings = (inner > 0) & (outer <= 0)
    index = np.arange(len(points)), np.where(crossings, np.abs(offsets[:-1] + offsets[1:]), np.inf).argmin(1)
    gradients = np.where(crossings[index], (inner - outer)[index], 0)
    if not gradients.any():
        return points, gradients
    displacements = offsets[index[1]] + (offsets[1] - offsets[0]) * inner[index] / np.where(
        gradients > 0, gradients, np.inf
    )
    return points + normals * displacements[:, None], np.minimum(
        gradients / np.median(gradients[gradients > 0]), 1
    )


@dataclass(frozen=True)
class ShapeModel:
    mean: Points
    modes: NDArray[np.float64]
    """Principal components of the aligned landmarks, one in each row."""
    deviations: NDArray[np.float64]

    @classmethod
    def fit_outlines(cls, outlines: Sequence[Points]) -> ShapeModel:
        shapes = [compute_landmarks(outline) for outline in outlines]
        mean = whiten_outline(shapes[0])
        for _ in range(4):
            aligned_shapes = np.stack([align_shape(reorder_landmarks(shape, mean), mean) for shape in shapes])
            mean = whiten_outline(aligned_shapes.mean(0))
        _, singular_values, modes = np.linalg.svd(
            (aligned_shapes - aligned_shapes.mean(0)).reshape(len(shapes), -1), False
        )
        variances = singular_values**2
        mode_count = int(np.searchsorted(np.cumsum(variances), RETAINED_VARIANCE * variances.sum())) + 1
        return cls(
            aligned_shapes.mean(0), modes[:mode_count], singular_values[:mode_count] / np.sqrt(len(shapes))
        )

    def project_landmarks(self, points: Points) -> Points:
        """Return the shape within the mode limits that is nearest to `points`, in their pose."""
        weights = self.modes @ (align_shape(points, self.mean) - self.mean).ravel()
        clipped_weights = weights.clip(
            -MAX_MODE_DEVIATIONS * self.deviations, MAX_MODE_DEVIATIONS * self.deviations
        )
        return align_shape(self.mean + (clipped_weights @ self.modes).reshape(LANDMARK_COUNT, 2), points)

    def search_outline(self, probability: NDArray[np.float32], component: Component) -> Component:
        """Fit the model to `probability`. Landmarks on a weak or missing edge follow the shape prior."""
        points = self.project_landmarks(reorder_landmarks(compute_landmarks(component.points), self.mean))
        search_radius_px = max(0.15 * compute_area(component.points) ** 0.5, 2.0)
        for _ in range(SEARCH_ITERATIONS):
            edges, sharpness = find_nearest_edges(probability, points, search_radius_px)
            points = self.project_landmarks(points + sharpness[:, None] * (edges - points))
        return replace(component, points=points)


def save_shape_models(models: Mapping[str, ShapeModel], directory: Path) -> None:
    arrays = {
        f"{structure}/{field_name}": np.ascontiguousarray(array)
        for structure, model in models.items()
        for field_name, array in asdict(model).items()
    }
    save_file(arrays, directory / FILE_NAME)


def load_shape_models(directory: Path) -> dict[str, ShapeModel]:
    try:
        arrays_by_structure: dict[str, dict[str, NDArray[np.float64]]] = {}
        for name, array in load_file(directory / FILE_NAME).items():
            structure, _, field_name = name.rpartition("/")
            arrays_by_structure.setdefault(structure, {})[field_name] = array
        return {structure: ShapeModel(**arrays) for structure, arrays in arrays_by_structure.items()}
    except (OSError, SafetensorError, TypeError) as error:
        raise BundleError(f"{directory / FILE_NAME} is missing or damaged") from error
