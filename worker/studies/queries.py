"""Read-only queries on a study and its results."""

from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from worker.db import Image, Revision, Study
from worker.db.states import ImageState
from worker.errors import ConflictError, NotFoundError
from worker.pipeline.study_result import StudyResult
from worker.spool import Spool


def find_study(session: Session, identifier: str) -> Study:
    """Return the study whose row id or Study Instance UID is `identifier`."""
    is_row_id = identifier.isascii() and identifier.isdigit() and len(identifier) < 10
    studies = session.scalars(
        select(Study).where(Study.id == int(identifier) if is_row_id else Study.study_uid == identifier)
    ).all()
    if not studies:
        raise NotFoundError("There is no such study.")
    studies = [study for study in studies if not study.replaced_by_id] or studies
    if len(studies) > 1:
        study_ids = " and ".join(str(study.id) for study in studies)
        raise ConflictError(
            f"Several patients share this study UID. They are kept apart, as studies {study_ids}."
        )
    return studies[0]


def get_current_revision(session: Session, study: Study) -> Revision | None:
    return session.get(Revision, study.revision_id) if study.revision_id else None


def get_last_issued_revision(session: Session, study: Study) -> Revision | None:
    """Return the current revision, or the last sent result that `cavum recover` has restored since."""
    current_revision = get_current_revision(session, study)
    query = select(Revision).filter_by(study_id=study.id, origin="recovery", reportable=True)
    if current_revision:
        query = query.where(Revision.finished_at > current_revision.finished_at)
    return session.scalar(query.order_by(Revision.number.desc()).limit(1)) or current_revision


def load_result(revision: Revision) -> StudyResult:
    if revision.result is None:
        raise NotFoundError("That revision has no result.")
    return StudyResult.from_json(revision.result)


def get_study_measurements(result: StudyResult) -> dict[str, float]:
    """Return the reported value of each measurement, with the CSP width first."""
    return {measurement.name: measurement.value for measurement in result.measurements}


def get_spooled_images(study: Study) -> dict[str, Image]:
    """Return the analysable images whose files are in the spool, by SOP Instance UID."""
    return {
        image.sop_instance_uid: image
        for image in study.images
        if image.state == ImageState.STORED and image.path
    }


def get_source_paths(spool: Spool, study: Study) -> dict[str, Path]:
    return {uid: spool.get_path(image.path or "") for uid, image in get_spooled_images(study).items()}
