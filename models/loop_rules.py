"""The reporting rules for a cine loop: which of its frames are reported.

A sweep shows one fetus, although its head varies in size. The rules run before the study's context is known,
so they use the default limits and no clinical age.
"""

from collections.abc import Sequence

from models.brain_recognition import drop_unrecognised_images
from models.conclusion import Conclusion
from models.diagnosis import MIN_CONFIDENCE, has_head_size
from models.exam import ExamImage, Standards
from models.fetus_rules import FetusRules
from models.findings import Findings
from models.tasks.definitions import CSP_WIDTH, VENTRICLE_WIDTH, get_measurement


def select_best_frame(frames: Sequence[Findings]) -> int:
    """Return the index of the frame that decides the CSP. All must show a head; the first wins a tie."""
    best_index = _conclude_frames(frames).best
    assert best_index is not None
    return best_index


def select_source_frames(frames: Sequence[Findings]) -> list[int]:
    """Return the indices of the frames that give the head's size, or a measurement other than the CSP's."""
    conclusion = _conclude_frames(frames)
    indices = {
        measurement.image
        for measurement in conclusion.measurements
        if get_measurement(measurement.name).structure != "csp"
    }
    # A trans-cerebellar frame's size is not reported, but the CSP is compared with it.
    sized_indices = [index for index, frame in enumerate(frames) if has_head_size(frame)]
    return sorted(indices if indices.intersection(sized_indices) else indices.union(sized_indices[:1]))


def select_additional_frames(best_frame: Findings, other_frames: Sequence[Findings]) -> list[int]:
    """Return the indices of the `other_frames` without which the loop would be concluded differently."""

    def summarise_frames(indices: Sequence[int]) -> object:
        conclusion = _conclude_frames([best_frame, *(other_frames[index] for index in indices)])
        width = conclusion.get_measurement(CSP_WIDTH)
        borderline_names = [measurement.name for measurement in conclusion.borderline_measurements]
        return conclusion.category, conclusion.flags, borderline_names, width and width.interpretation

    selected_indices = list(range(len(other_frames)))
    expected_summary = summarise_frames(selected_indices)
    for index in range(len(other_frames)):
        remaining_indices = [other_index for other_index in selected_indices if other_index != index]
        if summarise_frames(remaining_indices) == expected_summary:
            selected_indices = remaining_indices
    return selected_indices


def has_confidently_abnormal_width(frame: Findings) -> bool:
    """Return whether `frame` has an abnormal CSP or ventricle width that no normal image can outrank."""
    csp, ventricle = map(_conclude_frames([frame]).get_measurement, (CSP_WIDTH, VENTRICLE_WIDTH))
    is_csp_abnormal = csp is not None and csp.is_abnormal and frame.confidence >= MIN_CONFIDENCE
    return is_csp_abnormal or (ventricle is not None and ventricle.is_abnormal)


def _conclude_frames(frames: Sequence[Findings]) -> Conclusion:
    heads = dict(enumerate(map(ExamImage, frames)))
    heads = drop_unrecognised_images(heads) or heads
    references = [image.findings for image in heads.values()]
    return FetusRules(heads, None, Standards(), size_references=references).conclude()
