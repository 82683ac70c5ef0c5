"""The entry point from calibrated pixels to findings, used by both serving and evaluation."""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from models.findings import Findings, InputImage
from models.imaging import shape_model
from models.imaging.contours import Component, find_largest_component
from models.imaging.preprocessing import PreprocessedImage
from models.inference.device import get_default_device, get_usable_device, set_malloc_trim_threshold
from models.inference.runner import NetworkRunner
from models.networks.build import SERVING_ARCHITECTURES, Architectures
from models.registry import validation
from models.registry.lookup import Bundle
from models.tasks.axial.predictor import AxialPredictor
from models.tasks.definitions import AXIAL
from models.tasks.generic import GenericPredictor


class Analyser:
    """Runs one model bundle.

    `full_precision` disables fused layers and reduced precision. `unvalidated` also reports structures that
    were never validated on real images.
    """

    def __init__(
        self,
        bundle: Bundle,
        device: str | torch.device | None = None,
        thread_count: int | None = None,
        full_precision: bool = False,
        unvalidated: bool = False,
        architectures: Architectures = SERVING_ARCHITECTURES,
    ) -> None:
        set_malloc_trim_threshold(200)
        if thread_count:
            torch.set_num_threads(thread_count)
        # These OpenCV calls are too small to parallelise, and its thread pool would contend with torch's.
        cv2.setNumThreads(0)
        self.bundle, self.identity, manifest = bundle, bundle.identity, bundle.manifest
        validation.validate_manifest(manifest)
        self.shape_models = (
            shape_model.load_shape_models(bundle.path) if manifest.engine == shape_model.ENGINE else {}
        )
        self.device = get_usable_device(torch.device(device)) if device else get_default_device()
        create_runner = partial(
            NetworkRunner,
            bundle,
            device=self.device,
            full_precision=full_precision,
            architectures=architectures,
        )
        # A model with no validated structure runs only when requested, so it reports all its structures.
        include_all = unvalidated or not manifest.validated
        structures = {
            name: structure
            for name, structure in manifest.structures.items()
            if structure.validated or include_all
        }
        self.predictor: AxialPredictor | GenericPredictor = (
            AxialPredictor(create_runner, manifest, structures, self.trace_outline)
            if manifest.task == AXIAL
            else GenericPredictor(create_runner, manifest, list(structures), self.trace_outline)
        )

    def trace_outline(self, structure: str, probability: NDArray[np.float32]) -> Component | None:
        component, model = find_largest_component(probability), self.shape_models.get(structure)
        return model.search_outline(probability, component) if component and model else component

    def analyse(self, images: Sequence[InputImage]) -> list[Findings]:
        return self.predictor.predict([PreprocessedImage(image) for image in images])

    @property
    def min_screening_score(self) -> float:
        """The bundle's threshold: `analyse` rejects an image that `screen_images` scores lower."""
        if isinstance(self.predictor, AxialPredictor):
            return self.predictor.thresholds.head
        # From 0.5, the generic predictor says that an image is cut off, rather than not of its task.
        return min(self.predictor.thresholds.task, 0.5)

    def screen_images(self, images: Sequence[InputImage]) -> list[float]:
        """Return, for each image, the finder's probability that it belongs to this task."""
        return self.predictor.screen_images([PreprocessedImage(image) for image in images])
