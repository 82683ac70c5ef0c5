"""Analysis of single-frame images. A JPEG that is clearly negative is decoded at reduced size only."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from dicom_io.errors import UnreadableError
from models.findings import Findings, InputImage
from worker.pipeline.image_result import ImageResult
from worker.pipeline.panes import InstancePane, build_instance_image_result

if TYPE_CHECKING:
    from models.analyser import Analyser

MAX_NEGATIVE_SCORE = 0.05
MAX_NEGATIVE_FRACTION = 2 / 3
"""A negative preview also scores at most this fraction of the model's `min_screening_score`:
on real images, a borderline preview scored up to a fifth less than its full image."""
NO_ECHOES_REASON = "no echoes beyond the near field, as when the probe is in air"
MIN_ECHO_LEVEL, MIN_ECHO_FRACTION = 32, 0.03


def analyse_stills(panes: Sequence[InstancePane], analysers: Sequence[Analyser]) -> list[ImageResult]:
    """Return, for each pane, the result of the first analyser that recognises it.

    If none does, a result with `has_unmeasurable_skull` takes precedence over the first analyser's.
    """
    results: dict[int, ImageResult] = {}

    def load_images(indices: Sequence[int], *, preview: bool) -> dict[int, InputImage]:
        images = {}
        for index in indices:
            pane, instance = panes[index], panes[index].instance
            try:
                if preview:
                    images[index] = pane.build_input_image(instance.preview, instance.preview_factor)
                else:
                    images[index] = pane.build_input_image(instance.get_frame())
            except UnreadableError as error:
                results[index] = build_instance_image_result(instance, Findings("unreadable", str(error)))
        return images

    preview_indices = [index for index, pane in enumerate(panes) if pane.instance.preview_factor > 1]
    for index, findings in _screen_previews(load_images(preview_indices, preview=True), analysers).items():
        results[index] = panes[index].build_result(findings, analysers[0].identity)

    pending_images = load_images(
        [index for index in range(len(panes)) if index not in results], preview=False
    )
    for analyser in analysers:
        batch_findings = analyser.analyse(list(pending_images.values())) if pending_images else []
        for (index, image), findings in zip(list(pending_images.items()), batch_findings, strict=True):
            result = panes[index].build_result(correct_skip_reason(findings, image), analyser.identity)
            if result.recognised:
                del pending_images[index]
            if result.recognised or result.findings.has_unmeasurable_skull or index not in results:
                results[index] = result
    return [results[index] for index in range(len(panes))]


def correct_skip_reason(findings: Findings, image: InputImage) -> Findings:
    """Replace the skip reason for a probe in air, whose reverberation arcs can look like a cut-off skull."""
    if findings.status != "not-applicable":
        return findings
    step = max(image.pixels.shape[0] // 64, 1)
    near_field, far_field = np.split(image.pixels[::step, ::step], [image.pixels.shape[0] // step // 4])
    is_in_air = (
        np.mean(far_field > MIN_ECHO_LEVEL) < MIN_ECHO_FRACTION <= np.mean(near_field > MIN_ECHO_LEVEL)
    )
    return Findings("not-applicable", NO_ECHOES_REASON) if is_in_air else findings


def _screen_previews(previews: dict[int, InputImage], analysers: Sequence[Analyser]) -> dict[int, Findings]:
    """Return the findings of the previews that every analyser scores as negative."""
    for analyser in analysers:
        scores = analyser.screen_images(list(previews.values())) if previews else []
        max_score = min(MAX_NEGATIVE_SCORE, MAX_NEGATIVE_FRACTION * analyser.min_screening_score)
        previews = {
            index: preview
            for (index, preview), score in zip(previews.items(), scores, strict=True)
            if score <= max_score
        }
    if not (previews and analysers):
        return {}
    # All negatives have the same findings, so one is analysed to get the model's own wording.
    (findings,) = analysers[0].analyse([next(iter(previews.values()))])
    if findings.status != "not-applicable":
        return {}
    return {index: correct_skip_reason(findings, preview) for index, preview in previews.items()}
