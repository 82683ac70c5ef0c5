"""Encoding of a revision's DICOM instances, for the report job, for signing, and for repairs.

Importing this module loads highdicom, so other modules of the delivery and web roles import it on first use.
"""

import io
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby

import numpy as np
from sqlalchemy.orm import Session

from dicom_io.errors import UnreadableError
from dicom_io.instance import Instance, open_instance
from dicom_io.results.reference import ResultReference
from dicom_io.ultrasound_builder import build_ultrasound_instance
from worker.config import ArchiveDestination, Settings
from worker.db import Revision, Study
from worker.db.states import ImageState
from worker.pipeline.outputs import write_rejection_note, write_results, write_segmentation
from worker.pipeline.study_result import StudyResult
from worker.spool import Spool
from worker.studies.deliveries import get_destinations, get_required_output_kinds
from worker.studies.identity import IDENTITY_KEYWORDS, get_identity, read_identity
from worker.studies.outputs import (
    REPORT_KINDS,
    RenderedOutput,
    build_reference,
    find_predecessors,
    get_withdrawn_uids,
    is_image_damaged,
    list_receipts,
)
from worker.studies.revisions import get_next_revision_number

MAX_VERIFIED_BYTES = 1 << 24
"""A larger source is not compared with its checksum, because reading a whole loop would delay the report."""


class SourceImages(Mapping[str, Instance]):
    """A study's spooled images by SOP Instance UID, opened on demand and given the study's identity."""

    def __init__(self, spool: Spool, study: Study) -> None:
        # A signed result that is issued again may include an image that has since been withdrawn.
        self._images = {
            image.sop_instance_uid: image
            for image in study.images
            if image.path and image.state in (ImageState.STORED, ImageState.WITHDRAWN)
        }
        self._identity, self._is_corrected = get_identity(study), bool(study.former_identities)
        self._spool = spool
        self._instances: dict[str, Instance] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._images)

    def __len__(self) -> int:
        return len(self._images)

    def __contains__(self, uid: object) -> bool:
        return uid in self._images

    def __getitem__(self, uid: str) -> Instance:
        if uid not in self._images:
            raise UnreadableError("retention has removed the file")
        if uid not in self._instances:
            image = self._images[uid]
            if image.size_bytes <= MAX_VERIFIED_BYTES and is_image_damaged(self._spool, image):
                raise UnreadableError("its file in the spool is damaged or missing")
            instance = self._instances[uid] = open_instance(self._spool.get_path(image.path or ""))
            instance.override_attributes(
                {
                    IDENTITY_KEYWORDS[column]: self._identity[column]
                    for column, value in read_identity(instance.header).items()
                    if value != self._identity[column] and (self._is_corrected or not value)
                }
            )
        return self._instances[uid]


@dataclass(frozen=True)
class RenderContext:
    """The inputs of a revision's instances other than its result. It holds no database session."""

    sources: SourceImages
    kinds: Collection[str]
    all_segmentations: bool
    revision_number: int
    predecessors: Sequence[ResultReference]
    withdrawn_uids: Collection[str]
    created_at: datetime | None
    """When the revision was requested. A signed result is dated by its review instead."""


def load_render_context(
    session: Session, settings: Settings, study: Study, revision: Revision | None = None
) -> RenderContext:
    """Return the context of `revision` or, without one, of the study's next review."""
    plan = (revision and revision.plan) or study.plan
    revision_number = (revision and revision.number) or get_next_revision_number(session, study.id)
    # The delivery job writes another report for a destination whose predecessor differs from this one.
    receipts = list_receipts(session, study.id)
    predecessors = find_predecessors(receipts, revision_number)
    if not receipts and study.revision_id:
        outputs = session.get_one(Revision, study.revision_id).outputs
        predecessors = [build_reference(output) for output in outputs if output.kind in REPORT_KINDS]
    archives = [
        destination
        for destination in get_destinations(settings, plan)
        if isinstance(destination, ArchiveDestination)
    ]
    return RenderContext(
        sources=SourceImages(Spool(settings), study),
        kinds=get_required_output_kinds(settings, plan),
        all_segmentations=any(archive.all_segmentations for archive in archives),
        revision_number=revision_number,
        predecessors=predecessors,
        withdrawn_uids=get_withdrawn_uids(study),
        created_at=revision.created_at if revision else None,
    )


def render_outputs(result: StudyResult, context: RenderContext) -> list[RenderedOutput]:
    """Encode the instances of `result`, SEGs first. Raise `UnreadableError` if a source cannot be read."""
    rendered_outputs = list(_render_segmentations(result, context)) if "seg" in context.kinds else []
    for instance in write_results(
        result,
        context.sources,
        set(context.kinds) - {"seg"},
        context.revision_number,
        context.predecessors,
        created_at=context.created_at,
    ):
        predecessor_uids = [
            predecessor.sop_instance_uid
            for predecessor in context.predecessors
            if predecessor.kind == instance.kind
        ]
        rendered_outputs.append(RenderedOutput(instance, referenced_uids=predecessor_uids))
    return rendered_outputs


def _render_segmentations(result: StudyResult, context: RenderContext) -> Iterator[RenderedOutput]:
    if result.rejected:
        return
    key_uids = {image.sop_instance_uid for image in result.key_images}
    # A SEG is the model's outline, which a reviewer's correction contradicts.
    corrected_uids = {
        image.sop_instance_uid
        for image in result.images
        if image.corrected or image.discarded or image.csp_absent
    }
    for uid, images in groupby(result.reported, lambda image: image.sop_instance_uid):
        if uid not in corrected_uids and (uid in key_uids or context.all_segmentations):
            for instance in write_segmentation(list(images), context.sources[uid], context.withdrawn_uids):
                yield RenderedOutput(instance, is_optional=uid not in key_uids)


def render_rejection_note(
    spool: Spool, study: Study, rejected_outputs: Sequence[ResultReference]
) -> RenderedOutput:
    """Encode the note that withdraws `rejected_outputs`, under the identity of `study`."""
    note = write_rejection_note(_open_any_source(spool, study), rejected_outputs)
    return RenderedOutput(
        note, referenced_uids=[reference.sop_instance_uid for reference in rejected_outputs]
    )


def _open_any_source(spool: Spool, study: Study) -> Instance:
    """Return a readable image of `study` or, if it has none, a placeholder with the study's attributes."""
    sources = SourceImages(spool, study)
    for uid in sources:
        with suppress(UnreadableError):
            return sources[uid]
    placeholder = build_ultrasound_instance(
        np.zeros((8, 8), np.uint8),
        None,
        StudyInstanceUID=study.study_uid,
        StudyDate=study.study_date,
        StudyTime=study.study_time,
        StudyDescription=study.description,
        **{IDENTITY_KEYWORDS[column]: value for column, value in get_identity(study).items()},
    )
    placeholder.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return Instance(buffer.getvalue())
