"""Applies a received IOCM rejection note to its study."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_io.rejection_note import RejectionNote, RejectionReason
from worker.db import Image, Output, Revision
from worker.db.states import ImageState
from worker.studies.replacement import INCORRECT_WORKLIST_ENTRY_REASON
from worker.studies.state import lock_study, log_study_event, reopen_study, withdraw_image

WITHDRAWAL_REASONS = {
    RejectionReason.QUALITY: "the PACS rejected it for quality reasons",
    RejectionReason.PATIENT_SAFETY: "the PACS rejected it for patient safety reasons",
    RejectionReason.INCORRECT_WORKLIST_ENTRY: INCORRECT_WORKLIST_ENTRY_REASON,
    RejectionReason.RETENTION_EXPIRED: "the PACS rejected it because its retention period expired",
}


def apply_rejection_note(
    session: Session, study_id: int, note: RejectionNote, accession: str, calling_ae: str
) -> None:
    """Withdraw the images that `note` names. One that has not arrived gets a row without a file.

    `accession` is the note's own accession number.
    """
    study = lock_study(session, study_id)
    former_accessions = {identity["accession"] for identity in study.former_identities or ()}
    is_already_corrected = accession in former_accessions - {"", study.accession}
    if note.reason == RejectionReason.INCORRECT_WORKLIST_ENTRY and is_already_corrected:
        log_study_event(session, study, "A rejection note for a former accession number was ignored.")
        return
    result_uids = set(
        session.scalars(select(Output.sop_instance_uid).join(Revision).filter_by(study_id=study_id))
    )
    uids, reason = note.sop_class_uids.keys() - result_uids, WITHDRAWAL_REASONS[note.reason]
    images = [
        image
        for image in session.scalars(select(Image).filter_by(study_id=study_id))
        if image.sop_instance_uid in uids and image.state != ImageState.REPEATED
    ]
    for image in images:
        if image.state != ImageState.CONFLICT:
            withdraw_image(session, image, reason)
    session.add_all(
        Image(
            study_id=study_id,
            sop_instance_uid=uid,
            sop_class_uid=note.sop_class_uids[uid],
            state=ImageState.WITHDRAWN,
            reason=reason,
        )
        for uid in sorted(
            uids - {image.sop_instance_uid for image in images if image.state != ImageState.CONFLICT}
        )
    )
    counts = f"{len(uids)} images and {len(note.sop_class_uids) - len(uids)} results"
    log_study_event(session, study, f"{calling_ae} withdrew {counts}: {reason}.")
    if images and study.plan:
        reopen_study(session, study)
