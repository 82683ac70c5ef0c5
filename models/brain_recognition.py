"""Whether the other images of a fetus override the images in which its brain is not recognised."""

from collections.abc import Collection
from dataclasses import replace

from models.diagnosis import MIN_CONFIDENCE
from models.exam import ExamImage, ImagesByIndex
from models.findings import Findings
from models.tasks.definitions import CSP_WIDTH, HC

MAX_SAME_HEAD_HC_RATIO = 1.12
"""The HC of one head varies by less than this between its axial planes."""
MIN_CONCLUSIVE_IMAGE_COUNT = 2
"""With this many confidently unrecognised images, no recognised image overrides them."""


def is_confidently_unrecognised(findings: Findings) -> bool:
    return not findings.brain_recognised and findings.confidence >= MIN_CONFIDENCE


def drop_overridden_images(heads: ImagesByIndex) -> ImagesByIndex:
    """Return one fetus's `heads`, without the unrecognised ones if the others override them."""
    return drop_unrecognised_images(heads) if are_unrecognised_images_overridden(heads.values()) else heads


def are_unrecognised_images_overridden(images: Collection[ExamImage]) -> bool:
    """Return whether the unrecognised `images` are more likely poor views than an abnormal brain."""
    recognised_images = [image for image in images if shows_recognised_brain(image.findings)]
    if not recognised_images:
        return False
    if any(image.deciding for image in recognised_images):
        return True
    unrecognised_images = [image for image in images if not image.findings.brain_recognised]
    confident_images = [image for image in unrecognised_images if is_confidently_unrecognised(image.findings)]
    landmark_images = [image for image in recognised_images if _shows_landmark(image.findings)]
    if not landmark_images:
        return not confident_images and len(unrecognised_images) <= len(recognised_images)
    return len(confident_images) < MIN_CONCLUSIVE_IMAGE_COUNT and not any(
        # A loop is unrecognised only if at least half of its frames are.
        image.is_loop
        or _differs_in_size(image, landmark_images)
        or _differs_in_size(image, recognised_images)
        for image in confident_images
    )


def shows_recognised_brain(findings: Findings) -> bool:
    """Return whether the brain is recognised. A model that does not assess the head must find a CSP."""
    return findings.brain_recognised and ("head" in findings.assessed or _shows_landmark(findings))


def drop_unrecognised_images(heads: ImagesByIndex) -> ImagesByIndex:
    """Drop the unrecognised `heads`, except those that a reviewer chose, or measured (which do not flag)."""
    selected_images = {}
    for index, image in heads.items():
        if image.findings.brain_recognised or image.deciding or image.csp_absent:
            selected_images[index] = image
        elif image.corrected:
            selected_images[index] = replace(
                image, findings=replace(image.findings, brain_recognised=True, plane=None)
            )
    return selected_images


def _shows_landmark(findings: Findings) -> bool:
    return CSP_WIDTH in findings.measurements or any(map(findings.get_outline, ("csp", "ventricle")))


def _differs_in_size(image: ExamImage, other_images: Collection[ExamImage]) -> bool:
    """Return whether `image` shows a head of another size than all `other_images`, and so perhaps a twin."""
    hc_mm = image.findings.measurements.get(HC)
    other_sizes_mm = list(filter(None, (other.findings.measurements.get(HC) for other in other_images)))
    if not (hc_mm and other_sizes_mm):
        return False
    return all(max(hc_mm / size_mm, size_mm / hc_mm) > MAX_SAME_HEAD_HC_RATIO for size_mm in other_sizes_mm)
