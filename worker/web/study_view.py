"""The view model of the study page."""

from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote

from sqlalchemy.orm import Session

from worker.config import Settings
from worker.db import Revision, Study
from worker.errors import NotFoundError
from worker.pipeline.study_result import StudyResult
from worker.review.earlier_exams import list_earlier_exams
from worker.review.signing import get_signed_comment
from worker.review.worklist import Entry, get_entry
from worker.studies.conflicts import get_obsolete_reason, list_conflicting_studies, select_image_sharing_ids
from worker.studies.late_images import get_unpublished_revision, load_reviewable_result
from worker.studies.queries import get_spooled_images
from worker.web.chart import Chart, build_charts
from worker.web.study_images import SkippedImage, ViewerImage, list_skipped_images, list_viewer_images


@dataclass(frozen=True)
class StudyView:
    entry: Entry
    viewer_url: str | None
    revision: Revision | None
    """The displayed revision."""
    unpublished_revision: Revision | None
    """A result newer than the current one: held for more images, or withheld."""
    result: StudyResult | None
    images: list[ViewerImage]
    skipped_images: list[SkippedImage]
    charts: list[Chart]
    is_signable: bool
    """Whether this user can sign the displayed revision."""
    signed_comment: str
    obsolete_reason: str | None
    conflicting_studies: Sequence[Study]
    image_sharing_ids: set[int]
    """Those of `conflicting_studies` to which images can be moved."""

    @property
    def is_current(self) -> bool:
        return self.revision is not None and self.revision.id == self.entry.revision_id


def build_study_view(
    session: Session, settings: Settings, study: Study, revision_id: int | None, may_review: bool
) -> StudyView:
    unpublished_revision = get_unpublished_revision(study)
    revision = _select_revision(study, revision_id or study.revision_id) or unpublished_revision
    result = load_reviewable_result(session, study, revision) if revision else None
    urls = {
        uid: f"/api/studies/{study.id}/images/{image.id}" for uid, image in get_spooled_images(study).items()
    }
    is_latest = revision is not None and (
        revision.id == study.revision_id or revision is unpublished_revision
    )
    has_sources = (
        bool(urls) and all(image.sop_instance_uid in urls for image in result.reported) if result else False
    )
    obsolete_reason = get_obsolete_reason(session, study)
    can_edit = may_review and is_latest and has_sources and not obsolete_reason
    images = list_viewer_images(result, urls, include_skipped=can_edit) if result else []
    return StudyView(
        entry=get_entry(session, study.id),
        viewer_url=_build_viewer_url(settings, study),
        revision=revision,
        unpublished_revision=unpublished_revision,
        result=result,
        images=images,
        skipped_images=list(list_skipped_images(session, study, result, urls)),
        charts=build_charts(result, list_earlier_exams(session, study, result)) if result else [],
        is_signable=can_edit and result is not None and (result.sendable or bool(images)),
        signed_comment=get_signed_comment(session, study) if can_edit else "",
        obsolete_reason=obsolete_reason,
        conflicting_studies=list_conflicting_studies(session, study) if study.conflict else [],
        image_sharing_ids=set(session.scalars(select_image_sharing_ids(study)) if study.conflict else ()),
    )


def _select_revision(study: Study, revision_id: int | None) -> Revision | None:
    revision = next((revision for revision in study.revisions if revision.id == revision_id), None)
    if revision_id is not None and revision is None:
        raise NotFoundError("The study has no such revision.")
    return revision


def _build_viewer_url(settings: Settings, study: Study) -> str | None:
    fields = {"study_uid": study.study_uid, "accession": study.accession, "patient_id": study.patient_id}
    template = settings.web.viewer_url
    return template and template.format(**{name: quote(value, safe="") for name, value in fields.items()})
