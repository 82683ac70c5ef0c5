"""The predictor for all tasks but fetal-axial: a finder on the whole image, then a segmenter on its region.

In a bundle without a finder, the segmenter runs on the whole image.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from models.findings import Findings, Outline
from models.imaging import crops
from models.imaging.contours import find_largest_component
from models.imaging.crops import build_region_crop
from models.imaging.geometry import Points
from models.imaging.preprocessing import PreprocessedImage
from models.inference.runner import NetworkRunner, Prediction
from models.registry.manifest import Manifest
from models.tasks.axial.structure_detection import OutlineTracer
from models.tasks.definitions import update_measurements
from models.tasks.rules import HEAD_REJECTION_THRESHOLD, VETO_ROLE, get_task

CropPrediction = tuple[crops.AffineCrop, Prediction]
# In steps of the network's grid. An outline this close to an edge may continue beyond it.
MIN_EDGE_MARGIN_STEPS = 0.75
CUT_OFF_REASON = "the {} is cut off by the edge of the image"


@dataclass(frozen=True)
class Thresholds:
    """Each is a probability. A manifest's `thresholds` override them."""

    task: float = 0.95
    """The minimum probability that the image belongs to this task."""
    present: float = 0.5
    """The minimum probability that a structure is present, if the network has a class of that name."""
    certain: float = 0.8
    """The minimum confidence of each measured outline, and the minimum mean over an image's structures."""
    cut_off: float = 0.5


def reaches_edge(image: PreprocessedImage, crop: crops.AffineCrop, points: Points) -> bool:
    step = float(np.linalg.norm(crop.axes[:, 0]))

    def compute_margin(inner_points: Points, size: tuple[int, ...]) -> float:
        return float(np.minimum(inner_points + 0.5, np.array(size) - 0.5 - inner_points).min())

    return (
        min(
            compute_margin(crop.to_image_points(points), image.grey.shape[::-1]) / step,
            compute_margin(points, crop.size),
        )
        < MIN_EDGE_MARGIN_STEPS
    )


def predict_full_images(runner: NetworkRunner, images: Sequence[PreprocessedImage]) -> list[CropPrediction]:
    full_crops = [crops.build_full_crop(image.grey.shape, runner.config.size) for image in images]
    predictions = runner(
        [crop.crop_image(image.grey) for crop, image in zip(full_crops, images, strict=True)]
    )
    return list(zip(full_crops, predictions, strict=True))


class GenericPredictor:
    def __init__(
        self,
        create_runner: Callable[[str], NetworkRunner],
        manifest: Manifest,
        structure_names: Sequence[str],
        trace_outline: OutlineTracer,
    ) -> None:
        self.task, self.thresholds = get_task(manifest.task), Thresholds(**manifest.thresholds)
        self.segmenter, self.trace_outline = create_runner("segmenter"), trace_outline
        self.finder = create_runner("finder") if "finder" in manifest.networks else None
        self.head_filter = create_runner(VETO_ROLE) if VETO_ROLE in manifest.networks else None
        self.structures = {name: manifest.structures[name] for name in structure_names}

    def run_finder(self, images: Sequence[PreprocessedImage]) -> list[CropPrediction]:
        results = predict_full_images(self.finder or self.segmenter, images)
        if self.head_filter:
            for (_, prediction), (_, head_prediction) in zip(
                results, predict_full_images(self.head_filter, images), strict=True
            ):
                prediction.classes["task"] *= head_prediction.classes["head"] < HEAD_REJECTION_THRESHOLD
        return results

    def screen_images(self, images: Sequence[PreprocessedImage]) -> list[float]:
        """Return, for each image, the probability that it belongs to this task."""
        return [prediction.classes["task"] for _, prediction in self.run_finder(images)]

    def predict(self, images: Sequence[PreprocessedImage]) -> list[Findings]:
        results = dict(enumerate(self.run_finder(images)))
        rejections = {
            index: self.get_rejection_reason(prediction) for index, (_, prediction) in results.items()
        }
        if self.finder:
            region_crops = {
                index: crop
                for index in results
                if not rejections[index] and (crop := self.select_region_crop(*results[index]))
            }
            predictions = self.segmenter(
                [crop.crop_image(images[index].grey) for index, crop in region_crops.items()]
            )
            results = dict(
                zip(region_crops, zip(region_crops.values(), predictions, strict=True), strict=True)
            )
            rejections = {
                index: reason or self.task.not_applicable_reason for index, reason in rejections.items()
            }
            rejections |= {
                index: self.get_rejection_reason(prediction) for index, (_, prediction) in results.items()
            }
        return [
            Findings("not-applicable", rejections[index])
            if rejections[index]
            else self.build_findings(image, *results[index])
            for index, image in enumerate(images)
        ]

    def get_rejection_reason(self, prediction: Prediction) -> str | None:
        # A cut-off image scores lower on "task", so the lower threshold of 0.5 selects the specific reason.
        if (
            prediction.classes["task"] >= 0.5
            and prediction.classes.get("cut-off", 0) >= self.thresholds.cut_off
        ):
            return CUT_OFF_REASON.format(" or ".join(self.structures).replace("-", " "))
        return self.task.not_applicable_reason if prediction.classes["task"] < self.thresholds.task else None

    def select_region_crop(self, crop: crops.AffineCrop, prediction: Prediction) -> crops.AffineCrop | None:
        outlines = [
            component.points
            for component in map(find_largest_component, prediction.maps.values())
            if component
        ]
        return (
            build_region_crop(crop.to_image_points(np.vstack(outlines)), self.segmenter.config)
            if outlines
            else None
        )

    def build_findings(
        self, image: PreprocessedImage, crop: crops.AffineCrop, prediction: Prediction
    ) -> Findings:
        thresholds, mm_per_pixel = self.thresholds, image.mm_per_pixel
        components = {
            name: component
            for name in self.structures
            if prediction.classes.get(name, 1) >= thresholds.present
            and (component := self.trace_outline(name, prediction.maps[name]))
        }
        missing_structures = tuple(name for name in self.structures if name not in components)
        confidences = [
            component.mean_probability * component.mass_fraction for component in components.values()
        ]
        # A missing structure has a confidence only if the network has a presence class for it.
        confidences += [
            1 - prediction.classes[name] for name in missing_structures if name in prediction.classes
        ]
        # An out-of-distribution image can score high on "task", but its maps are then uncertain or empty.
        if not confidences or np.mean(confidences) < thresholds.certain:
            return Findings("not-applicable", self.task.not_applicable_reason)
        shapes = {name: crop.to_image_points(component.points) for name, component in components.items()}
        sizes: dict[str, float] = {}
        calipers: dict[str, Points] = {}
        reasons = [] if mm_per_pixel else ["the image has no trustworthy scale"]
        for name, component in components.items():
            if reaches_edge(image, crop, component.points) or self.task.is_cut_off(
                name, shapes[name], image.grey
            ):
                reasons.append(CUT_OFF_REASON.format(name.replace("-", " ")))
            elif component.mean_probability * component.mass_fraction < thresholds.certain:
                reasons.append(f"the {name.replace('-', ' ')} is not clear enough to measure")
            elif mm_per_pixel:
                measurements = self.task.measure(name, shapes[name], mm_per_pixel)
                sizes |= update_measurements({}, measurements.sizes)
                calipers |= measurements.calipers
        if reason := self.task.get_implausibility_reason(sizes):
            return Findings("not-applicable", reason)
        return Findings(
            status="measured" if mm_per_pixel else "uncalibrated",
            reason="; ".join(reasons) or None,
            plane=self.task.name,
            adequate=True,
            confidence=round(prediction.classes["task"] * min(confidences), 3),
            outlines=tuple(self.build_outline(name, image, points) for name, points in shapes.items()),
            measurements=sizes,
            calipers={name: image.to_source_caliper(endpoints) for name, endpoints in calipers.items()},
            missing=missing_structures,
            grade=self.task.get_severity_grade(sizes, image.source.valsalva),
        )

    def build_outline(self, name: str, image: PreprocessedImage, points: Points) -> Outline:
        structure = self.structures[name]
        return Outline(name, image.to_source_outline(points), structure.validated, structure.description)
