"""Outlines of the structures inside a skull, from the networks' maps, if they pass their thresholds."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from models.imaging.contours import Component, find_largest_component
from models.imaging.geometry import Points, compute_bounding_box, compute_long_axis
from models.tasks.axial.calipers import compute_csp_calipers, find_width_caliper, remove_blur
from models.tasks.axial.cavity import measure_cavity_contrast
from models.tasks.axial.midline import find_midline
from models.tasks.axial.observation import Observation
from models.tasks.axial.thresholds import Thresholds
from models.tasks.definitions import VENTRICLE_WIDTH

OutlineTracer = Callable[[str, NDArray[np.float32]], Component | None]
"""An engine's function from a structure's name and probability map to its outline."""

CSP_EVIDENCE_MAP = "csp-evidence"
"""An optional map that is empty where there is no cavum. With it, the `csp` map is never empty."""
CEREBELLAR_DISCOUNT = 0.5
"""The trans-cerebellar plane cuts the CSP obliquely, so a finding there loses this fraction of its
confidence. That holds for a normal width, an abnormal one and a missing CSP alike. A width must reach
its threshold before the discount, which only ranks it below other planes'."""


@dataclass(frozen=True)
class Detection:
    """A structure that passed its thresholds, in image pixels."""

    outline: Points
    confidence: float
    calipers: dict[str, Points] = field(default_factory=dict)
    """The endpoints of each of its measurements, by name."""


def compute_plane_weight(observation: Observation) -> float:
    return 1 - CEREBELLAR_DISCOUNT * observation.get_plane_score("trans-cerebellar")


@dataclass(frozen=True)
class StructureDetector:
    structures: Collection[str]
    thresholds: Thresholds
    trace: OutlineTracer

    def trace_strip_map(self, observation: Observation, structure: str) -> Component | None:
        # Scaling the odds moves the level `edge` to one half, where every engine traces.
        odds = (1 - self.thresholds.edge) / self.thresholds.edge
        probability = observation.strip.prediction.maps[structure]
        return self.trace(structure, odds * probability / (1 + (odds - 1) * probability))

    def detect_cavum(self, observation: Observation) -> Detection | None:
        classes = observation.strip.prediction.classes
        if classes["shown"] < max(self.thresholds.shown, classes["absent"]):
            return None
        if (component := self.trace_strip_map(observation, "csp")) is None:
            return None
        confidence = classes["shown"] * component.mean_probability * component.mass_fraction
        if confidence < self.thresholds.abnormal:
            return None
        outline = remove_blur(component.points, self.thresholds.blur)
        box = compute_bounding_box(outline, compute_long_axis(outline, 0.0))
        if measure_cavity_contrast(observation.strip.pixels, box) < self.thresholds.contrast:
            return None
        outline = observation.strip.crop.to_image_points(outline)
        calipers = compute_csp_calipers(outline, observation.head.midline)
        return Detection(outline, confidence * compute_plane_weight(observation), calipers)

    def detect_ventricle(self, observation: Observation) -> Detection | None:
        brain = observation.brain
        if "ventricle" not in self.structures or not brain or "ventricle" not in brain.prediction.maps:
            return None
        if (component := find_largest_component(brain.prediction.maps["ventricle"])) is None:
            return None
        view_score = max(brain.prediction.classes["atrium"], observation.get_plane_score("trans-ventricular"))
        confidence = view_score * component.mean_probability
        if confidence < self.thresholds.atrium:
            return None
        outline = brain.crop.to_image_points(component.points)
        caliper = find_width_caliper(outline, observation.head.midline)
        return Detection(outline, confidence, {VENTRICLE_WIDTH: caliper})

    def detect_other_structures(self, observation: Observation) -> dict[str, Detection]:
        """Return the midline, and every structure but the CSP that the segmenter maps."""
        detections = {}
        for name in self.structures:
            is_mapped = name != "csp" and name in observation.strip.prediction.maps
            if is_mapped and (component := self.trace_strip_map(observation, name)):
                outline = observation.strip.crop.to_image_points(component.points)
                detections[name] = Detection(outline, component.mean_probability)
        if "midline" in self.structures:
            band = find_midline(observation.image.grey, observation.head.aligned)
            if band is not None:
                detections["midline"] = Detection(band, 1.0)
        return detections
