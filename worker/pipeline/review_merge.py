"""Carries a signed review into a later result, so that no rejected or corrected value returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from models.conclusion import CATEGORY_FLAGS, FLAG_LABELS
from models.diagnosis import CATEGORY_LABELS
from models.findings import Findings
from models.tasks.definitions import CSP_WIDTH
from worker.pipeline.corrections import reconclude_study
from worker.pipeline.image_result import ImageResult
from worker.pipeline.report_text import (
    FLAG_MEASUREMENTS,
    format_flag,
    format_image_location,
    format_image_summary,
    format_value,
)
from worker.pipeline.study_result import StudyResult

_REJECTED_FINDINGS = Findings("not-applicable", "a reviewer rejected its automatic result")


@dataclass(frozen=True)
class MergedResult:
    result: StudyResult
    """Unsigned: the reviewed images as the reviewer left them, and the later ones as the model did."""
    summary: str
    """What the later images add, as a clause for a clinician."""


def get_image_key(image: ImageResult) -> str:
    """Return an identifier of the image that, unlike its index, is the same in every revision."""
    key = f"{image.sop_instance_uid}/{image.pane}"
    return f"{key}/{image.frame}" if image.is_additional_frame else key


def drop_rejected_findings(result: StudyResult) -> StudyResult:
    """Return the result from which a new review starts: for a rejected one, its images with no findings."""
    if not result.rejected:
        return result
    images = [_clear_findings(image) if image.recognised else image for image in result.images]
    return reconclude_study(result, images)


def _clear_findings(image: ImageResult) -> ImageResult:
    return replace(
        image,
        findings=_REJECTED_FINDINGS,
        stability=None,
        corrected=(),
        discarded=(),
        deciding=False,
        csp_absent=False,
    )


def merge_review(signed_result: StudyResult, automatic_result: StudyResult) -> MergedResult:
    """Combine the review in `signed_result` with `automatic_result`, which also has the later images."""
    reviewed_images = {
        get_image_key(image): image
        for image in drop_rejected_findings(signed_result).images
        if image.recognised or image.findings == _REJECTED_FINDINGS
    }
    late_result = reconclude_study(
        automatic_result,
        [
            _clear_findings(image) if get_image_key(image) in reviewed_images else image
            for image in automatic_result.images
        ],
    )
    # A scanner's report that came later may label the fetus.
    images = [
        replace(reviewed_images.get(get_image_key(image), image), fetus=image.fetus)
        for image in automatic_result.images
    ]
    contradicted_images = [image for image in images if _is_contradicted(image, late_result)]
    images = [
        replace(image, deciding=False, csp_absent=False) if image in contradicted_images else image
        for image in images
    ]
    result = reconclude_study(automatic_result, images)
    clauses = [
        *_describe_late_findings(signed_result, late_result, result),
        *_describe_contradictions(contradicted_images),
    ]
    return MergedResult(result, "; ".join(clauses) or "no change in the measurements")


def _is_contradicted(image: ImageResult, late_result: StudyResult) -> bool:
    """Return whether the reviewer's choice of `image` would hide what a later image shows."""
    if image.csp_absent:
        return any(
            late_image.fetus == image.fetus and late_image.findings.get_outline("csp")
            for late_image in late_result.reported
        )
    return image.deciding and any(
        conclusion.fetus in (None, image.fetus)
        and any(flag.startswith(("csp-", "brain-")) for flag in conclusion.flags)
        for conclusion in late_result.conclusion.per_fetus
    )


def _describe_late_findings(
    signed_result: StudyResult, late_result: StudyResult, merged_result: StudyResult
) -> Iterator[str]:
    conclusion, described_flags = late_result.conclusion, set()
    if conclusion.width_mm is not None:
        described_flags.add(CATEGORY_FLAGS.get(conclusion.category))
        yield f"{CATEGORY_LABELS[conclusion.category]} ({format_value(CSP_WIDTH, conclusion.width_mm)})"
    elif (best := late_result.best) and best.findings.brain_recognised:
        described_flags.add("csp-not-visualised" if "csp" in best.findings.missing else None)
        yield format_image_summary(best)
    for image in late_result.reported:
        if not image.findings.brain_recognised:
            described_flags.add("brain-not-recognised")
            yield f"{FLAG_LABELS['brain-not-recognised']} in {format_image_location(image)}"
    for flag in merged_result.flags:
        # A signed flag is repeated if the later images raise it too: their value may be worse.
        is_new = flag not in signed_result.flags or (flag in late_result.flags and flag in FLAG_MEASUREMENTS)
        if is_new and flag not in described_flags:
            yield format_flag(conclusion, flag)


def _describe_contradictions(images: Sequence[ImageResult]) -> Iterator[str]:
    for image in images:
        location = format_image_location(image)
        decision = f"finding of an absent CSP in {location}" if image.csp_absent else f"choice of {location}"
        yield f"this contradicts the reviewer's {decision}, which must be made again"
