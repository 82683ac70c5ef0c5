"""Runs the axial task's networks. `predictor` interprets their outputs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from models.imaging import crops
from models.imaging.preprocessing import PreprocessedImage
from models.inference.runner import NetworkRunner, Prediction
from models.tasks.axial.head_detection import Head, HeadFinder
from models.tasks.axial.sharpness import measure_sharpness
from models.tasks.axial.thresholds import Thresholds

BRAIN_ROLE = "brain"


@dataclass(frozen=True)
class CropPrediction:
    crop: crops.AffineCrop
    pixels: crops.GreyImage
    prediction: Prediction


@dataclass(frozen=True)
class Observation:
    """The networks' outputs for one detected head."""

    image: PreprocessedImage
    head: Head
    strip: CropPrediction
    brain: CropPrediction | None
    """None for a bundle that has no brain network."""

    def get_plane_score(self, plane: str) -> float:
        """Return the probability of `plane`, from the brain network if any: it sees the whole head."""
        return (self.brain or self.strip).prediction.classes[plane]

    def measure_sharpness(self) -> float:
        """Return 1 for an uncalibrated image, in which sharpness is undefined."""
        scale = self.image.mm_per_pixel
        return measure_sharpness(self.strip.pixels, self.strip.crop.step_px * scale) if scale else 1.0


def predict_on_heads(
    runner: NetworkRunner, images: Sequence[PreprocessedImage], heads: Mapping[int, Head]
) -> dict[int, CropPrediction]:
    config = runner.config
    head_crops = [crops.build_strip_crop(head.aligned, config.span, config.size) for head in heads.values()]
    inputs = [crop.crop_image(images[index].grey) for index, crop in zip(heads, head_crops, strict=True)]
    return dict(zip(heads, map(CropPrediction, head_crops, inputs, runner(inputs), strict=True), strict=True))


def is_axial_skull(finder_score: float, second_score: float, thresholds: Thresholds) -> bool:
    """Combine the finder's score and a second network's as independent evidence."""
    likelihood = finder_score * second_score
    normaliser = likelihood + (1 - finder_score) * (1 - second_score)
    return second_score >= thresholds.brain and likelihood >= thresholds.both * normaliser


class Observer:
    def __init__(
        self, create_runner: Callable[[str], NetworkRunner], roles: Collection[str], thresholds: Thresholds
    ) -> None:
        self.thresholds = thresholds
        self.head_finder = HeadFinder(create_runner("finder"), create_runner("skull"), thresholds.head)
        self.segmenter = create_runner("segmenter")
        self.brain = create_runner(BRAIN_ROLE) if BRAIN_ROLE in roles else None

    def observe_heads(self, images: Sequence[PreprocessedImage]) -> list[Observation | None]:
        """Return None for each image that shows no axial skull."""
        heads = self.head_finder.find_heads(images)
        if self.brain:
            brains = predict_on_heads(self.brain, images, heads)
            # Rejected candidates skip the segmenter, which is the slowest network.
            heads = self.confirm_heads(heads, brains, "head")
            strips = predict_on_heads(self.segmenter, images, heads)
        else:
            brains, strips = {}, predict_on_heads(self.segmenter, images, heads)
            heads = self.confirm_heads(heads, strips, "brain")
        return [
            Observation(image, heads[index], strips[index], brains.get(index)) if index in heads else None
            for index, image in enumerate(images)
        ]

    def confirm_heads(
        self, heads: Mapping[int, Head], outputs: Mapping[int, CropPrediction], class_name: str
    ) -> dict[int, Head]:
        """Return the `heads` that a second network's score for `class_name` confirms."""
        return {
            index: head
            for index, head in heads.items()
            if is_axial_skull(head.score, outputs[index].prediction.classes[class_name], self.thresholds)
        }
