"""Screening scores for the frames of a cine loop, from as few decodes and inferences as possible."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

from models.findings import InputImage
from worker.pipeline.batches import count_image_pixels, split_into_batches
from worker.pipeline.panes import InstancePane

if TYPE_CHECKING:
    from models.analyser import Analyser

MIN_CLEAR_SCORE = 0.5
"""Frames from the model's own threshold up to this score are borderline: few of them show a head."""
FRAME_STRIDE = 3
"""Anything in view for this many consecutive frames is in a sampled frame."""
MAX_UNSAMPLED_LOOP_FRAMES = 12
"""A loop this short may be a set of unrelated stills, so all of its frames are screened."""
MAX_SIZE_CHANGE, MAX_SIZE_CHANGE_OVER_MEDIAN = 0.05, 5
"""A frame is also sampled if its compressed size changes by more than either of these."""
THUMBNAIL_SIZE = (16, 12)
MAX_RELATIVE_DIFFERENCE, MAX_CELL_DIFFERENCE = 0.25, 48
"""Between the thumbnails of frames that share a score: the mean as a fraction of the contrast, and the
maximum in grey levels. In a sample of real images, a head and a non-head differed by 0.45 or more."""


@dataclass
class LoopScreening:
    """The dictionaries are by frame number, and omit frames that were found to be damaged."""

    min_score: float
    """The model rejects a frame that scores less."""
    scores: dict[int, float] = field(default_factory=dict)
    thumbnails: dict[int, NDArray[np.uint8]] = field(default_factory=dict)
    """Of the frames that were decoded."""
    scored_numbers: list[int] = field(default_factory=list)
    """The frames that the network scored. The others took the score of a similar frame."""

    def is_clear(self, number: int) -> bool:
        return self.scores[number] >= max(self.min_score, MIN_CLEAR_SCORE)

    def list_candidates(self) -> list[int]:
        return sorted(number for number, score in self.scores.items() if score >= self.min_score)

    def list_scored_candidates(self) -> list[int]:
        return [number for number in self.scored_numbers if self.scores[number] >= self.min_score]

    def select_outliers(self, selected_numbers: Sequence[int], max_count: int) -> list[int]:
        """Return the decoded candidates least like `selected_numbers`, by farthest-point sampling."""
        numbers = [number for number in self.list_candidates() if number in self.thumbnails]
        if not (numbers and selected_numbers):
            return []
        thumbnails = np.array([self.thumbnails[number].ravel() for number in numbers], np.int16)

        def compute_distances(number: int) -> NDArray[np.int16]:
            nearest_index = np.abs(np.subtract(numbers, number)).argmin()
            return np.abs(thumbnails - thumbnails[nearest_index]).max(axis=1)

        distances = np.min([compute_distances(number) for number in selected_numbers], axis=0)
        outliers: list[int] = []
        while len(outliers) < max_count and distances.any():
            outliers.append(numbers[distances.argmax()])
            distances = np.minimum(distances, compute_distances(outliers[-1]))
        return outliers


def screen_loop(pane: InstancePane, analyser: Analyser) -> LoopScreening:
    instance, screening = pane.instance, LoopScreening(analyser.min_screening_score)
    numbers = _sample_frames(instance.layout.frame_count, instance.encoded_frame_sizes)
    _screen_frames(pane, analyser, numbers, screening, skip_near_equal=True)
    scores = screening.scores
    undecided_numbers: list[int] = []
    for previous_number, next_number in pairwise(numbers):
        gap = range(previous_number + 1, next_number)
        # A damaged frame has no score, so its neighbours must be screened.
        if (
            previous_number in scores
            and next_number in scores
            and screening.is_clear(previous_number) == screening.is_clear(next_number)
        ):
            scores |= dict.fromkeys(gap, min(scores[previous_number], scores[next_number]))
        else:
            undecided_numbers += gap
    _screen_frames(pane, analyser, undecided_numbers, screening, skip_near_equal=False)
    return screening


def _sample_frames(frame_count: int, encoded_sizes: Sequence[int] | None) -> list[int]:
    """Return every third frame, and each frame whose compressed size shows a change of content.

    Uncompressed frames cost little to read, and video is decoded whole anyway, so all of those are returned.
    """
    numbers = range(1, frame_count + 1)
    if encoded_sizes is None or frame_count <= MAX_UNSAMPLED_LOOP_FRAMES:
        return list(numbers)
    sizes = np.array(encoded_sizes)
    changes = np.abs(np.diff(sizes))
    limit = min(MAX_SIZE_CHANGE * np.median(sizes), MAX_SIZE_CHANGE_OVER_MEDIAN * np.median(changes))
    changed_numbers = np.flatnonzero((changes > limit) | (sizes[1:] == 0)) + 2
    return sorted({*numbers[::FRAME_STRIDE], frame_count, *changed_numbers.tolist()})


def _screen_frames(
    pane: InstancePane,
    analyser: Analyser,
    numbers: Sequence[int],
    screening: LoopScreening,
    *,
    skip_near_equal: bool,
) -> None:
    """Decode the previews of `numbers`, and add their scores and thumbnails to `screening`."""
    factor = pane.instance.preview_factor
    source_numbers: dict[int, int] = {}

    def iterate_distinct_images() -> Iterator[tuple[int, InputImage]]:
        reference_number, reference = 0, None
        for number, frame in pane.instance.iterate_intact_frames(numbers, factor):
            image = pane.build_input_image(frame, factor)
            thumbnail = screening.thumbnails[number] = _build_thumbnail(image.pixels)
            if reference is None or not (skip_near_equal and _is_near_equal(thumbnail, reference)):
                reference_number, reference = number, thumbnail
                yield number, image
            source_numbers[number] = reference_number

    scores: dict[int, float] = {}
    for batch in split_into_batches(iterate_distinct_images(), lambda item: count_image_pixels(item[1])):
        batch_numbers, images = zip(*batch, strict=True)
        scores.update(zip(batch_numbers, analyser.screen_images(images), strict=True))
    screening.scored_numbers += scores
    screening.scores |= {number: scores[source] for number, source in source_numbers.items()}


def _build_thumbnail(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    # INTER_AREA is fast only for an integer ratio, so the image is first sampled at 8 times the size.
    subsampled_pixels = cv2.resize(
        pixels, tuple(8 * side for side in THUMBNAIL_SIZE), interpolation=cv2.INTER_NEAREST
    )
    thumbnail = cv2.resize(subsampled_pixels, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
    return cv2.cvtColor(thumbnail, cv2.COLOR_RGB2GRAY) if thumbnail.ndim == 3 else thumbnail


def _is_near_equal(thumbnail: NDArray[np.uint8], reference: NDArray[np.uint8]) -> bool:
    difference, contrast = cv2.absdiff(thumbnail, reference), np.abs(reference - reference.mean()).mean()
    return bool(
        difference.mean() <= MAX_RELATIVE_DIFFERENCE * contrast and difference.max() <= MAX_CELL_DIFFERENCE
    )
