"""Handling of an image with a known SOP Instance UID: a duplicate, a correction, or a conflict."""

import filecmp
from pathlib import Path

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from dicom_io.errors import UnreadableError
from dicom_io.header import Header, read_header, read_pixel_digest
from dicom_io.rejection_note import RejectionReason
from worker.db import Analysis, Database, Image, Study
from worker.db.states import ImageState
from worker.ingest.study_matching import do_identities_match, is_correctable
from worker.ingest.withdrawal import WITHDRAWAL_REASONS
from worker.observability.metrics import DUPLICATE_IMAGES
from worker.spool import Spool
from worker.studies.conflicts import (
    MOVED_REASON,
    SHARED_IMAGES_REASON,
    clear_conflict,
    list_conflicting_studies,
    merge_studies,
)
from worker.studies.identity import (
    StudyIdentity,
    correct_identity,
    find_corrections,
    get_identity,
    read_identity,
)
from worker.studies.outputs import is_image_damaged
from worker.studies.snapshots import is_refiled, save_snapshots
from worker.studies.state import lock_studies, log_study_event_once, queue_analyses, reopen_study

PIXEL_CONFLICT_REASON = (
    "An image came with a known UID but other pixels or another scale. It is kept apart, unmeasured."
)
_REFILING_OUTCOMES = ("corrected", "restored", "repaired")
_DUPLICATE_EVENTS = {
    "duplicate": "Images that it already has came again. Nothing is sent for them.",
    "restored": "Images that retention had removed are back.",
    "repaired": "Images that were damaged or missing in the spool came again, and replaced their files.",
}


def compute_image_digest(path: Path) -> str | None:
    """Return "<transfer syntax UID> <pixel data hash>", or None if `path` is unreadable."""
    try:
        return f"{read_header(path).transfer_syntax_uid} {read_pixel_digest(path)}"
    except UnreadableError:
        return None


def resolve_duplicate(database: Database, spool: Spool, image: Image) -> None:
    """Compare `image` with the images that share its UID. Its analysis is deleted unless it is accepted."""
    assert image.path
    path = spool.get_path(image.path)
    with database.read() as session:
        known_images = _list_known_images(session, image)
    # An image that cannot be compared counts as a match: the received copy is the only intact one.
    damaged_ids = {
        other.id
        for other in known_images
        if other.state == ImageState.STORED and is_image_damaged(spool, other)
    }
    match = next(
        (
            other
            for other in known_images
            if other.id in damaged_ids
            or other.state == ImageState.WITHDRAWN
            or _has_same_pixels(spool, other, path)
        ),
        None,
    )
    header = read_header(path)

    with database.write() as session:
        same_uid_ids = session.scalars(select(Study.id).filter_by(study_uid=header.study_uid))
        study_ids = {image.study_id, *same_uid_ids, *(other.study_id for other in known_images)}
        lock_studies(session, study_ids)
        row = session.get(Image, image.id)
        if row is None or row.state != ImageState.REPEATED:
            return
        versions = [
            [(other.id, other.study_id, other.state, other.path) for other in images]
            for images in ([image, *known_images], [row, *_list_known_images(session, row)])
        ]
        outcome, unused_path = None, None
        if versions[0] == versions[1]:
            original = session.get_one(Image, match.id) if match else None
            is_damaged = bool(match and match.id in damaged_ids)
            outcome, unused_path = _apply_comparison(
                session, row, header, original, is_damaged=is_damaged, is_known=bool(known_images)
            )
            if match and original and (outcome in _REFILING_OUTCOMES or original.state != match.state):
                studies = (session.get_one(Study, study_id) for study_id in sorted(study_ids))
                save_snapshots(session, spool, [study for study in studies if is_refiled(session, study)])
    if outcome is None:
        # A concurrent job changed an image with this UID while the pixels were being compared.
        resolve_duplicate(database, spool, row)
        return
    spool.remove_files([unused_path])
    DUPLICATE_IMAGES.labels(outcome).inc()


def quarantine_image(session: Session, study: Study, image: Image, reason: str) -> None:
    """Exclude `image` from analysis, and record `reason` as the study's conflict."""
    image.state, image.reason, study.conflict = ImageState.CONFLICT, reason, reason
    session.execute(delete(Analysis).where(Analysis.image_id == image.id))
    log_study_event_once(session, study, reason)


def _list_known_images(session: Session, image: Image) -> list[Image]:
    """Return the images to compare `image` with, those of its own study first."""
    query = select(Image).where(Image.sop_instance_uid == image.sop_instance_uid)
    is_withdrawn_here = (Image.state == ImageState.WITHDRAWN) & (Image.study_id == image.study_id)
    query = query.where(Image.state.in_((ImageState.STORED, ImageState.CONFLICT)) | is_withdrawn_here)
    return sorted(session.scalars(query), key=lambda other: (other.study_id != image.study_id, other.id))


def _has_same_pixels(spool: Spool, known_image: Image, path: Path) -> bool:
    if known_image.path:
        from dicom_io.comparison import is_lossy_copy
        from dicom_io.instance import has_same_pixels

        known_path = spool.get_path(known_image.path)
        return known_path.exists() and (
            filecmp.cmp(known_path, path, shallow=False)
            or has_same_pixels(known_path, path)
            or is_lossy_copy(known_path, path)
        )
    # The original file is purged, so only digests can be compared. Digests of different transfer
    # syntaxes are not comparable, and an archive may transcode: such a copy counts as a match.
    stored_digest, received_digest = known_image.digest or "", compute_image_digest(path) or ""
    return stored_digest == received_digest or stored_digest.split()[:1] != received_digest.split()[:1]


def _apply_comparison(
    session: Session,
    duplicate: Image,
    header: Header,
    original: Image | None,
    *,
    is_damaged: bool,
    is_known: bool,
) -> tuple[str, str | None]:
    """Classify `duplicate`. Return the outcome's metric label, and the path of a file to delete.

    `original` is the known image that it matches. `is_known` is whether its UID has any other image.
    """
    study, identity = duplicate.study, read_identity(header)
    if original and (
        original.study is study
        or (original.study.study_uid == study.study_uid and is_correctable(original.study, identity))
    ):
        return _merge_duplicate(session, duplicate, original, identity, is_damaged=is_damaged)
    if is_known and not (original and original.state == ImageState.STORED):
        quarantine_image(session, study, duplicate, PIXEL_CONFLICT_REASON)
        return "conflict", None
    duplicate.state = ImageState.STORED
    reopen_study(session, study)
    if original:
        _flag_shared_images(session, study, original.study)
    return "adopted", None


def _merge_duplicate(
    session: Session, duplicate: Image, original: Image, identity: StudyIdentity, *, is_damaged: bool
) -> tuple[str, str | None]:
    """Delete the row of `duplicate`, after taking from it a corrected identity or a file that was lost."""
    study, outcome, unused_path = original.study, "duplicate", duplicate.path
    session.execute(delete(Analysis).where(Analysis.image_id == duplicate.id))
    session.delete(duplicate)
    if is_damaged or not original.path:
        outcome, unused_path = "repaired" if is_damaged else "restored", original.path
        original.path, original.size_bytes = duplicate.path, duplicate.size_bytes
        original.checksum = duplicate.checksum
        original.series_uid = original.series_uid or duplicate.series_uid
        study.purged_at = None
    if is_damaged:
        # Its findings may have come from the damaged file.
        session.execute(delete(Analysis).where(Analysis.image_id == original.id))
        queue_analyses(session, study)
        reopen_study(session, study)

    if _apply_correction(session, duplicate, original, identity):
        outcome = "corrected"
    elif original.state == ImageState.WITHDRAWN:
        log_study_event_once(session, study, "Withdrawn images arrived. They are not analysed.")
        if original.reason == MOVED_REASON:
            owner_query = (
                select(Study)
                .join(Image)
                .where(Image.sop_instance_uid == original.sop_instance_uid, Image.state == ImageState.STORED)
            )
            for owner in session.scalars(owner_query).all():
                _flag_shared_images(session, study, owner)
    else:
        log_study_event_once(session, study, _DUPLICATE_EVENTS[outcome])
    return outcome, unused_path


def _apply_correction(session: Session, duplicate: Image, original: Image, identity: StudyIdentity) -> bool:
    """Correct the study of `original` if `duplicate` carries a new identity. Return whether it did."""
    study = original.study
    if duplicate.identity_key == original.identity_key or not is_correctable(study, identity):
        return False
    corrections = find_corrections(study, identity, duplicate)
    if original.state == ImageState.WITHDRAWN:
        # After rejecting images for an incorrect worklist entry, a PACS sends them under the right one.
        former_accessions = {
            former_identity["accession"] for former_identity in study.former_identities or ()
        }
        is_new_entry = "accession" in corrections or (
            identity["accession"] == study.accession and bool(former_accessions - {study.accession})
        )
        if (
            original.reason != WITHDRAWAL_REASONS[RejectionReason.INCORRECT_WORKLIST_ENTRY]
            or not is_new_entry
        ):
            return False
        original.state, original.reason = ImageState.STORED, None
        queue_analyses(session, study)
        reopen_study(session, study)
    if corrections:
        correct_identity(session, study, corrections, duplicate)
        # A new image with the corrected identity may have arrived first, and been given its own record.
        for other in list_conflicting_studies(session, study):
            if (
                other.study_uid == study.study_uid
                and is_correctable(other, get_identity(study))
                and do_identities_match(get_identity(other), get_identity(study))
            ):
                merge_studies(session, other, study)
                clear_conflict(session, other, study)
    if identity["accession"] in ("", study.accession) and do_identities_match(identity, get_identity(study)):
        original.identity_key = duplicate.identity_key
    return bool(corrections)


def _flag_shared_images(session: Session, first: Study, second: Study) -> None:
    for study in (first, second):
        study.conflict = study.conflict or SHARED_IMAGES_REASON
        log_study_event_once(session, study, SHARED_IMAGES_REASON)
