"""A reviewer's decision as the API receives it, and its application to a result."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, model_validator

from models.tasks.definitions import CSP_WIDTH
from worker.pipeline import corrections
from worker.pipeline.review_merge import drop_rejected_findings
from worker.pipeline.study_result import StudyResult, Verdict

MAX_EDIT_COUNT = 200
Endpoint = tuple[FiniteFloat, FiniteFloat]


class ImageEdit(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    image: int
    """Zero-based index into the result's `images`."""


class Correction(ImageEdit):
    measurement: str = CSP_WIDTH
    ends: tuple[Endpoint, Endpoint]
    """Each is x and y in pixels, with (0, 0) the centre of the top left pixel."""


class HeadEllipse(ImageEdit):
    """The two axes of the head's ellipse, outer to outer, in the coordinates of `Correction.ends`."""

    bpd_ends: tuple[Endpoint, Endpoint]
    ofd_ends: tuple[Endpoint, Endpoint]


class Discard(ImageEdit):
    measurement: str


class Decision(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    revision_id: int
    """The ID of the revision that was reviewed: the current one, or a later one that is held or withheld."""
    verdict: Verdict
    """`corrected` if, and only if, the decision has an edit."""
    discards: list[Discard] = Field([], max_length=MAX_EDIT_COUNT)
    """Measurements to remove, with those derived from them."""
    head_ellipses: list[HeadEllipse] = Field([], max_length=MAX_EDIT_COUNT)
    corrections: list[Correction] = Field([], max_length=MAX_EDIT_COUNT)
    """Calipers to place or move, on any calibrated image."""
    deciding_images: list[int] = Field([], max_length=MAX_EDIT_COUNT)
    """The index of the deciding image, one per fetus."""
    csp_absent_images: list[int] = Field([], max_length=MAX_EDIT_COUNT)
    """The index of an image that shows the CSP to be absent, one per fetus."""
    overruled_revision_id: int | None = None
    """The revision of later images to leave out. Required to sign without them if they are flagged."""
    comment: str = Field("", max_length=1000)
    """If omitted, the comment of the study's previous review stays, unless that was a rejection."""

    @property
    def has_edits(self) -> bool:
        edits = self.discards, self.head_ellipses, self.corrections, self.deciding_images
        return any((*edits, self.csp_absent_images))

    @model_validator(mode="after")
    def _validate_edits_match_verdict(self) -> Self:
        if self.has_edits != (self.verdict == "corrected"):
            raise ValueError(
                "`verdict` must be `corrected` if, and only if, one of `corrections`, `head_ellipses`,"
                " `discards`, `deciding_images` and `csp_absent_images` is given"
            )
        return self


def apply_edits(result: StudyResult, decision: Decision) -> StudyResult:
    """Apply the decision's edits in the order of its fields. Raise `ValueError` if one is invalid."""
    if not decision.has_edits:
        return result
    original_result = result = drop_rejected_findings(result)
    for discard in decision.discards:
        # A derived measurement may have been removed already, with its input.
        was_removed = _has_measurement(original_result, discard) and not _has_measurement(result, discard)
        if not was_removed:
            result = corrections.discard_measurement(result, discard.image, discard.measurement)
    for ellipse in decision.head_ellipses:
        result = corrections.correct_head_ellipse(result, ellipse.image, ellipse.bpd_ends, ellipse.ofd_ends)
    for correction in decision.corrections:
        result = corrections.correct_caliper(
            result, correction.image, correction.measurement, correction.ends
        )
    for image_index in decision.deciding_images:
        result = corrections.choose_deciding_image(result, image_index)
    for image_index in decision.csp_absent_images:
        result = corrections.assert_csp_absent(result, image_index)
    if not all(_has_measurement(result, correction) for correction in decision.corrections):
        raise ValueError("the CSP of one fetus cannot be both measured and absent")
    if not all(result.images[image_index].deciding for image_index in decision.deciding_images):
        raise ValueError("only one image of each fetus can decide")
    return result


def _has_measurement(result: StudyResult, edit: Correction | Discard) -> bool:
    is_valid_index = 0 <= edit.image < len(result.images)
    return is_valid_index and edit.measurement in result.images[edit.image].findings.measurements
