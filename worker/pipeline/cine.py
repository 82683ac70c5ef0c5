"""Selection of the reported frames of a cine loop. Only one batch of frames is in memory at a time."""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.brain_recognition import MIN_CONCLUSIVE_IMAGE_COUNT, is_confidently_unrecognised
from models.diagnosis import MIN_CONFIDENCE
from models.findings import Findings
from models.loop_rules import (
    has_confidently_abnormal_width,
    select_additional_frames,
    select_best_frame,
    select_source_frames,
)
from models.tasks.definitions import AXIAL, VENTRICLE_WIDTH
from worker.pipeline.batches import count_image_pixels, split_into_batches
from worker.pipeline.cine_screening import screen_loop
from worker.pipeline.image_result import ImageResult, InstanceResult, Stability
from worker.pipeline.panes import InstancePane
from worker.pipeline.report_text import format_damaged_frames
from worker.pipeline.stills import correct_skip_reason
from worker.pipeline.study_result import conclude_study

if TYPE_CHECKING:
    from models.analyser import Analyser

EVENLY_SPACED_FRAMES, OUTLIER_FRAMES = 14, 3
NEIGHBOUR_RADIUS = 2
MAX_REFINEMENT_STEPS = 4
"""Exceeded only while each new best frame raises a flag."""


class _Frame(NamedTuple):
    result: ImageResult
    pixels: NDArray[np.uint8]


class _FrameSearch:
    """Analyses each frame at most once, and keeps only those that may be reported."""

    def __init__(self, pane: InstancePane, analyser: Analyser) -> None:
        self._pane, self._analyser = pane, analyser
        self.measurements: dict[int, dict[str, float]] = {}
        """By frame number."""
        self.best: _Frame | None = None
        self._best_unrecognised: _Frame | None = None
        self._source_frames: list[_Frame] = []
        """The recognised frames that best show the head's size and the ventricle."""
        self._head_counts: Counter[bool] = Counter()
        """The number of frames with a head, by `brain_recognised`."""
        self._confidently_unrecognised_count = 0
        self._has_confident_csp = False

    def analyse_frames(self, numbers: Iterable[int]) -> ImageResult:
        """Return the best of all the frames analysed so far."""
        pane = self._pane
        frames = pane.instance.iterate_intact_frames(sorted(set(numbers) - set(self.measurements)))
        inputs = ((number, frame, pane.build_input_image(frame)) for number, frame in frames)
        for batch in split_into_batches(inputs, lambda item: count_image_pixels(item[2])):
            batch_findings = self._analyser.analyse([image for _, _, image in batch])
            for (number, frame, image), findings in zip(batch, batch_findings, strict=True):
                self.measurements[number] = findings.measurements
                result = pane.build_result(
                    correct_skip_reason(findings, image), self._analyser.identity, number
                )
                self._record_frame(_Frame(result, frame))
        if self.best is None:
            raise pane.instance.build_no_frames_error()
        return self.best.result

    def _record_frame(self, frame: _Frame) -> None:
        result, findings = frame.result, frame.result.findings
        if self.best is None or _is_better(result, self.best.result):
            self.best = frame
        if not (result.recognised and result.task == AXIAL):
            return
        self._head_counts[findings.brain_recognised] += 1
        self._confidently_unrecognised_count += is_confidently_unrecognised(findings)
        if findings.get_outline("csp") and findings.confidence >= MIN_CONFIDENCE:
            self._has_confident_csp = True
        if findings.brain_recognised:
            frames = [*self._source_frames, frame]
            self._source_frames = [frames[index] for index in select_source_frames(_list_findings(frames))]
        elif self._best_unrecognised is None or _is_better(result, self._best_unrecognised.result):
            self._best_unrecognised = frame

    def select_reported_frames(self, best_result: ImageResult) -> list[_Frame]:
        """Return the frame that represents the loop, and then any that show a finding which it lacks."""
        assert self.best
        frames = [
            _Frame(best_result, self.best.pixels),
            *(frame for frame in self._source_frames if frame.result.frame != best_result.frame),
        ]
        best_frame, *other_frames = map(self._clear_missing_csp, frames)
        indices = select_additional_frames(best_frame.result.findings, _list_findings(other_frames))
        frames = [best_frame, *(other_frames[index] for index in indices)]
        if self._best_unrecognised and self._is_unrecognised(_list_findings(frames)):
            abnormal_frames = [
                frame for frame in frames if has_confidently_abnormal_width(frame.result.findings)
            ]
            return [self._best_unrecognised, *abnormal_frames]
        return frames

    def _is_unrecognised(self, reported_findings: Sequence[Findings]) -> bool:
        """Return whether the unrecognised frames outweigh the others.

        A long loop of an abnormal brain is likely to have a frame that passes as recognised. If that shows
        nothing, a majority of unrecognised frames is enough; otherwise they must be confidently so.
        """
        recognised_count = self._head_counts[True]
        if any(
            findings.adequate or VENTRICLE_WIDTH in findings.measurements for findings in reported_findings
        ):
            return self._confidently_unrecognised_count >= max(recognised_count, MIN_CONCLUSIVE_IMAGE_COUNT)
        return self._head_counts[False] >= recognised_count

    def _clear_missing_csp(self, frame: _Frame) -> _Frame:
        findings = frame.result.findings
        if not (self._has_confident_csp and "csp" in findings.missing):
            return frame
        reason = "the CSP is seen in other frames of the loop"
        findings = replace(findings, adequate=False, missing=(), reason=reason)
        return _Frame(replace(frame.result, findings=findings), frame.pixels)


def _list_findings(frames: Iterable[_Frame]) -> list[Findings]:
    return [frame.result.findings for frame in frames]


def analyse_loop(pane: InstancePane, analyser: Analyser) -> list[ImageResult]:
    """Return the result that represents the loop, and then those of any additional frames."""
    screening, search = screen_loop(pane, analyser), _FrameSearch(pane, analyser)
    scores, candidates = screening.scores, screening.list_candidates()
    scored_candidates = screening.list_scored_candidates()
    # The score says that a frame shows a head, not that it is in the plane, so the whole sweep is sampled.
    sampled_numbers = _sample_evenly([number for number in candidates if screening.is_clear(number)])
    sampled_numbers += screening.select_outliers(sampled_numbers, OUTLIER_FRAMES)
    # With no candidate, one frame is analysed for the model's own reason.
    best_result = search.analyse_frames(
        sampled_numbers or scored_candidates or heapq.nlargest(1, scores, scores.__getitem__)
    )
    if not best_result.recognised:
        # An abnormal head can have a borderline score, lower than that of other anatomy in the loop.
        best_result = search.analyse_frames(scored_candidates)
    additional_results: list[ImageResult] = []
    if best_result.recognised:
        if not screening.is_clear(best_result.frame):
            best_result = search.analyse_frames(_sample_evenly(candidates))
        best_result = _refine_best_frame(search, best_result, candidates, max(scores))
        frames = search.select_reported_frames(best_result)
        pane.instance.frame_cache.update((frame.result.frame, frame.pixels) for frame in frames)
        best_result, *additional_results = (frame.result for frame in frames)
    return [
        _add_damaged_frames(best_result, sorted(pane.instance.damaged_frames)),
        *(replace(result, is_additional_frame=True) for result in additional_results),
    ]


def _sample_evenly(numbers: list[int]) -> list[int]:
    indices = np.linspace(0, len(numbers) - 1, min(len(numbers), EVENLY_SPACED_FRAMES)).round()
    return [numbers[int(index)] for index in indices]


def _refine_best_frame(
    search: _FrameSearch, best_result: ImageResult, candidates: list[int], last_number: int
) -> ImageResult:
    findings = best_result.findings
    if not findings.adequate or (findings.missing and "csp_width_mm" not in findings.measurements):
        # "Not visualised" must hold for the whole loop, not for a sample of it.
        best_result = search.analyse_frames(candidates)
    for step_count in itertools.count(1):
        neighbours = range(
            max(1, best_result.frame - NEIGHBOUR_RADIUS),
            min(last_number, best_result.frame + NEIGHBOUR_RADIUS) + 1,
        )
        previous_best = search.best
        candidate = search.analyse_frames(neighbours)
        if candidate is best_result:
            break
        if step_count >= MAX_REFINEMENT_STEPS and not conclude_study([InstanceResult((candidate,))]).flagged:
            # The new best frame's neighbours are not analysed, so its stability would be unknown.
            search.best = previous_best
            break
        best_result = candidate
    neighbour_measurements = [
        search.measurements[number] for number in neighbours if number in search.measurements
    ]
    return replace(best_result, stability=_compute_stability(best_result, neighbour_measurements))


def _is_better(result: ImageResult, best_result: ImageResult) -> bool:
    """Rank two frames as the images of a study are ranked."""
    if not (result.recognised and best_result.recognised):
        return _rank_status(result) > _rank_status(best_result)
    if result.task == AXIAL:
        return select_best_frame([best_result.findings, result.findings]) == 1
    selected_result = conclude_study([InstanceResult((best_result, result))]).best
    return selected_result is not None and selected_result.frame == result.frame


def _rank_status(result: ImageResult) -> tuple[bool, bool]:
    return result.recognised, result.findings.has_unmeasurable_skull


def _add_damaged_frames(best_result: ImageResult, numbers: list[int]) -> ImageResult:
    if not numbers:
        return best_result
    if best_result.recognised or best_result.findings.has_unmeasurable_skull:
        return replace(best_result, damaged_frames=tuple(numbers))
    # A damaged frame may have shown the head, so the loop does not count as having none.
    reason = f"{format_damaged_frames(numbers)}; in the other frames: {best_result.findings.reason}"
    return replace(best_result, findings=Findings("unreadable", reason))


def _compute_stability(
    best_result: ImageResult, neighbour_measurements: list[dict[str, float]]
) -> Stability | None:
    measurements = best_result.findings.measurements
    name = "csp_width_mm" if "csp_width_mm" in measurements else next(iter(measurements), None)
    if name is None:
        return None
    values = [frame[name] for frame in neighbour_measurements if name in frame]
    return Stability(name, len(neighbour_measurements), len(values), min(values), max(values))
