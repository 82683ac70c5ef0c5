"""The fetal axial task: from the networks' outputs for a head to its findings."""

import math
from collections.abc import Callable, Mapping, Sequence

from models.exam import Standards
from models.findings import Findings, Outline
from models.imaging.geometry import Points
from models.imaging.preprocessing import PreprocessedImage
from models.inference.runner import NetworkRunner
from models.registry.manifest import Manifest, Structure
from models.tasks.axial.calipers import compute_head_calipers, compute_interval
from models.tasks.axial.cavity import is_at_cavum_position
from models.tasks.axial.head_detection import COLOUR_FLOW, CUT_OFF, NO_HEAD
from models.tasks.axial.observation import Observation, Observer
from models.tasks.axial.structure_detection import (
    Detection,
    OutlineTracer,
    StructureDetector,
    compute_plane_weight,
)
from models.tasks.axial.thresholds import Thresholds
from models.tasks.definitions import CSP_WIDTH, PLANES, VENTRICLE_WIDTH, update_measurements

EXPECTED_STRUCTURES = ("csp", "thalamus", "midline")
"""Expected in every plane: an image whose thalamus is missing would never be classed as trans-thalamic."""
MAX_VENTRICLE_WIDTH_FOR_CSP = 0.25
"""In head lengths. A wide ventricle explains an anomaly; up to this width, the CSP is still assessed."""
MAX_UNCALIBRATED_VENTRICLE_WIDTH = 0.14
"""In head lengths: 99% of labelled ventricles are narrower. With no scale, a wider one is not recognised."""
MIN_OBSCURED_ANOMALY = 0.98
"""The anomaly score needed if the skull is cut off or under colour flow, which resemble fluid and a mass."""
NOT_VISUALISED = "no CSP is seen in an adequate plane"
CSP_UNCLEAR = "the view does not show the CSP clearly enough to measure"
IMAGE_BLURRED = "the image is too blurred to measure the CSP"
CSP_NOT_ASSESSED = "the model reports no CSP, or only where unvalidated structures are asked for"
SKULL_CUT_OFF = "part of the skull is outside the image, so the head's size is not given"
NOT_RECOGNISED = "the contents of the skull are not recognised as a normal brain"
VENTRICLE_TOO_WIDE = "the CSP cannot be assessed beside a ventricle this wide"
UNCALIBRATED = "the image has no trustworthy scale"


class AxialPredictor:
    def __init__(
        self,
        create_runner: Callable[[str], NetworkRunner],
        manifest: Manifest,
        structures: Mapping[str, Structure],
        trace: OutlineTracer,
    ) -> None:
        self.structures = structures
        self.thresholds = Thresholds(**manifest.thresholds)
        self.detector = StructureDetector(structures, self.thresholds, trace)
        self.observer = Observer(create_runner, manifest.networks, self.thresholds)

    def screen_images(self, images: Sequence[PreprocessedImage]) -> list[float]:
        """Return, for each image, the probability that it belongs to this task."""
        return [prediction.classes["head"] for _, prediction in self.observer.head_finder.run_finder(images)]

    def predict(self, images: Sequence[PreprocessedImage]) -> list[Findings]:
        return [self.interpret(observation) for observation in self.observer.observe_heads(images)]

    def interpret(self, observation: Observation | None) -> Findings:
        if observation is None:
            return Findings("not-applicable", NO_HEAD)
        head = observation.head
        anomaly = observation.brain.prediction.classes["anomaly"] if observation.brain else 0.0
        if head.rejection_reason:
            is_obscured = head.rejection_reason in (CUT_OFF, COLOUR_FLOW)
            if anomaly < self.thresholds.anomaly or (is_obscured and anomaly < MIN_OBSCURED_ANOMALY):
                return Findings("not-applicable", head.rejection_reason, has_unmeasurable_skull=True)
            return self.build_findings(observation, {}, NOT_RECOGNISED, anomaly)

        ventricle = self.detector.detect_ventricle(observation)
        detections = {"ventricle": ventricle} if ventricle else {}
        width_px = math.dist(*ventricle.calipers[VENTRICLE_WIDTH]) if ventricle else 0.0
        mm_per_pixel = observation.image.mm_per_pixel
        if ventricle and not mm_per_pixel and width_px > MAX_UNCALIBRATED_VENTRICLE_WIDTH * head.skull.length:
            return self.build_findings(observation, {}, NOT_RECOGNISED, max(anomaly, ventricle.confidence))
        if anomaly >= self.thresholds.anomaly:
            if width_px * (mm_per_pixel or 0) < Standards.ventricle_wide_mm:
                return self.build_findings(observation, {}, NOT_RECOGNISED, anomaly)
            if width_px > MAX_VENTRICLE_WIDTH_FOR_CSP * head.skull.length:
                return self.build_findings(observation, detections, VENTRICLE_TOO_WIDE, 0.0)
        return self.assess_cavum(observation, detections | self.detector.detect_other_structures(observation))

    def assess_cavum(self, observation: Observation, detections: dict[str, Detection]) -> Findings:
        """Return the findings of a recognised brain. `detections` has all of its structures but the CSP."""
        absent_score = observation.strip.prediction.classes["absent"] * compute_plane_weight(observation)
        if "csp" not in self.structures:
            reason = CSP_NOT_ASSESSED
        elif observation.measure_sharpness() < self.thresholds.sharp:
            reason = IMAGE_BLURRED
        else:
            cavum = self.detector.detect_cavum(observation)
            if cavum and is_at_cavum_position(cavum.outline, observation.head.aligned):
                return self.build_findings(observation, {"csp": cavum} | detections, None, cavum.confidence)
            if cavum:
                # A raised third ventricle, as in callosal agenesis, is evidence that there is no CSP.
                absent_score = max(absent_score, cavum.confidence)
            reason = NOT_VISUALISED if absent_score >= self.thresholds.absent else CSP_UNCLEAR
        if observation.head.is_complete or reason == NOT_VISUALISED:
            return self.build_findings(observation, detections, reason, absent_score)
        if "ventricle" in detections:
            return self.build_findings(observation, detections, SKULL_CUT_OFF, 0.0)
        return Findings("not-applicable", CUT_OFF, has_unmeasurable_skull=True)

    @staticmethod
    def classify_plane(observation: Observation, detections: Mapping[str, Detection]) -> str:
        if observation.brain and "ventricle" in detections:
            return "trans-ventricular"
        return max(PLANES, key=observation.get_plane_score)

    def build_findings(
        self,
        observation: Observation,
        detections: Mapping[str, Detection],
        reason: str | None,
        confidence: float,
    ) -> Findings:
        """Build the findings from `detections`.

        `reason` says why there is no CSP width, and `confidence` is that of the CSP or of `reason`.
        """
        image, head = observation.image, observation.head
        is_recognised, is_adequate = reason != NOT_RECOGNISED, reason in (None, NOT_VISUALISED)
        has_size = head.is_complete and not head.rejection_reason
        shapes = {name: detection.outline for name, detection in detections.items()}
        calipers = {
            name: ends for detection in detections.values() for name, ends in detection.calipers.items()
        }
        if has_size:
            calipers |= compute_head_calipers(head.skull)
        if has_size or not is_recognised:
            shapes["head"] = head.skull.sample_ellipse()
        if is_recognised and not (image.mm_per_pixel and has_size):
            reason = SKULL_CUT_OFF if image.mm_per_pixel else UNCALIBRATED
        mm_per_pixel = image.mm_per_pixel or 0.0
        calipers = calipers if mm_per_pixel else {}
        lengths_mm = {name: math.dist(*ends) * mm_per_pixel for name, ends in calipers.items()}
        measurements = update_measurements({}, lengths_mm)
        fractions = {
            CSP_WIDTH: self.thresholds.csp_interval,
            VENTRICLE_WIDTH: self.thresholds.ventricle_interval,
        }
        return Findings(
            status="measured" if image.mm_per_pixel else "uncalibrated",
            reason=reason,
            plane=self.classify_plane(observation, detections) if is_recognised else None,
            adequate=is_adequate,
            confidence=round(confidence, 3),
            outlines=tuple(self.build_outline(name, image, points) for name, points in shapes.items()),
            measurements=measurements,
            calipers={name: image.to_source_caliper(ends) for name, ends in calipers.items()},
            missing=tuple(
                name
                for name in EXPECTED_STRUCTURES
                if is_adequate and name in self.structures.keys() - shapes
            ),
            brain_recognised=is_recognised,
            intervals={
                name: compute_interval(measurements[name], fraction)
                for name, fraction in fractions.items()
                if fraction and name in measurements
            },
            confidences={
                name: round(detection.confidence, 3)
                for name, detection in detections.items()
                if name == "ventricle"
            },
            assessed=tuple(dict.fromkeys(["head", *self.structures])),
        )

    def build_outline(self, name: str, image: PreprocessedImage, points: Points) -> Outline:
        structure = self.structures.get(name, Structure())
        return Outline(name, image.to_source_outline(points), structure.validated, structure.description)
