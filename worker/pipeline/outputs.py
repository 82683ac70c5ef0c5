"""Writes a study's result as DICOM objects."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache
from itertools import groupby
from pathlib import Path

from dicom_io.errors import UnreadableError
from dicom_io.instance import Instance, open_instance
from dicom_io.results import rejection
from dicom_io.results.encapsulated_pdf import write_encapsulated_pdf
from dicom_io.results.measurement_report import write_measurement_report
from dicom_io.results.obstetric_report import write_obstetric_report
from dicom_io.results.reference import DEFAULT_OUTPUTS, EncodedInstance, ResultReference
from dicom_io.results.secondary_capture import write_capture
from dicom_io.results.segmentation import write_segmentations
from dicom_io.results.sop_common import get_acquisition_timestamp
from worker.pipeline import report_content
from worker.pipeline.annotation import build_annotation
from worker.pipeline.image_result import ImageResult
from worker.pipeline.study_result import StudyResult


def write_results(
    study: StudyResult,
    sources: Mapping[str, Path | Instance],
    outputs: Collection[str] = DEFAULT_OUTPUTS,
    revision: int = 1,
    previous: Sequence[ResultReference] = (),
    withdrawn: Collection[str] = (),
    created_at: datetime | None = None,
) -> list[EncodedInstance]:
    """Return SEGs, then captures, then reports; nothing for a study that is not `sendable`.

    `sources` has the file of each reported image by SOP Instance UID; a deleted one raises `UnreadableError`.
    `previous` is what the last revision sent. A SEG depends only on its own image's result, but never
    takes one of the UIDs that a rejection note has `withdrawn`. `created_at` dates a later revision.
    """
    if not study.sendable:
        return []
    open_source = cache(lambda sop_instance_uid: open_instance(sources[sop_instance_uid]))
    instances: list[EncodedInstance] = []
    if "seg" in outputs and not study.rejected:
        for sop_instance_uid, images in groupby(study.reported, lambda image: image.sop_instance_uid):
            instances += write_segmentation(list(images), open_source(sop_instance_uid), withdrawn)

    best_image = study.best
    header_source = (
        open_source(best_image.sop_instance_uid) if best_image else open_header_source(study, sources)
    )
    dated_sources = [header_source, *(open_source(image.sop_instance_uid) for image in study.reported)]
    timestamp = _compute_timestamp(study, dated_sources, revision, created_at)
    report = report_content.build_report(study, timestamp, revision, previous)
    if "capture" in outputs:
        for image in study.capture_images:
            source = open_source(image.sop_instance_uid)
            reference = report_content.build_image_reference(image)
            instances.append(write_capture(source, reference, build_annotation(study, image), report))
        if best_image is None:
            instances.append(write_capture(header_source, None, build_annotation(study, None), report))
    for kind, write in (("sr", write_measurement_report), ("ob-sr", write_obstetric_report)):
        if kind in outputs:
            instances.append(write(report, header_source))
    if "pdf" in outputs:
        # Imported here, because ReportLab and its fonts load slowly and the output is off by default.
        from worker.pipeline.pdf.document import render_pdf

        document = render_pdf(study, header_source.header, revision, open_source)
        instances.append(write_encapsulated_pdf(document, report, header_source))
    return instances


def open_header_source(study: StudyResult, sources: Mapping[str, Path | Instance]) -> Instance:
    """Open the instance whose patient and study attributes go into the results.

    That is the best image, else any image, else a scanner's report, whose header is often incomplete.
    """
    for image in (*study.key_images, *sorted(study.images, key=lambda image: not image.rows)):
        if image.sop_instance_uid in sources:
            with suppress(UnreadableError):
                return open_instance(sources[image.sop_instance_uid])
    raise UnreadableError("no file of the study has a readable header")


def _compute_timestamp(
    study: StudyResult, sources: Sequence[Instance], revision: int, created_at: datetime | None
) -> datetime:
    """Return a content time after every earlier revision's, even if the scanner's clock is ahead."""
    timestamp = max(map(get_acquisition_timestamp, sources)) + timedelta(seconds=revision - 1)
    clock_time = study.review.at if study.review else created_at if revision > 1 else None
    return max(timestamp, clock_time + timedelta(seconds=revision - 1)) if clock_time else timestamp


def write_segmentation(
    images: Sequence[ImageResult], source: Instance, withdrawn: Collection[str] = ()
) -> list[EncodedInstance]:
    """Return the SEG of one instance's recognised panes, if anything in them was outlined."""
    segments = report_content.build_segments(images)
    scales = {image.spacing_mm for image in images}
    return write_segmentations(source, segments, scales.pop() if len(scales) == 1 else None, withdrawn)


def write_rejection_note(
    source: Path | Instance, rejected_results: Sequence[ResultReference]
) -> EncodedInstance:
    """Return a note that asks a PACS to withdraw `rejected_results`. `source` is any image of their study."""
    return rejection.write_rejection_note(open_instance(source), rejected_results)
