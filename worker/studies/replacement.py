"""Follows a PACS that rejects a study's images, and sends copies with new UIDs under another order."""

from contextlib import suppress

from sqlalchemy import select

from dicom_io.errors import UnreadableError
from dicom_io.header import read_header
from dicom_io.rejection_note import KEY_OBJECT_SELECTION_CLASS
from worker.db import Database, Image, Study
from worker.db.states import ImageState
from worker.spool import Spool
from worker.studies.identity import correct_identity
from worker.studies.state import lock_study

INCORRECT_WORKLIST_ENTRY_REASON = "the PACS rejected it for an incorrect worklist entry"


def apply_replacement_accession(database: Database, spool: Spool, study_id: int) -> None:
    """Correct the accession number if images were withdrawn, and all the others have one new number."""
    images = select(Image).filter_by(study_id=study_id)
    with database.read() as session:
        if not session.scalar(images.filter_by(state=ImageState.WITHDRAWN).limit(1)):
            return
        study = session.get_one(Study, study_id)
        remaining_images = session.scalars(
            images.where(Image.state == ImageState.STORED, Image.sop_class_uid != KEY_OBJECT_SELECTION_CLASS)
        ).all()
        last_rejected_image = session.scalar(
            images.filter_by(state=ImageState.WITHDRAWN, reason=INCORRECT_WORKLIST_ENTRY_REASON)
            .order_by(Image.id.desc())
            .limit(1)
        )
    known_accessions = {study.accession}
    # A former number marks a scanner's late image, unless the PACS has rejected the current number.
    if not (
        last_rejected_image
        and all(image.id > last_rejected_image.id for image in remaining_images)
        and _read_accession(spool, last_rejected_image) == study.accession
    ):
        known_accessions |= {identity["accession"] for identity in study.former_identities or ()}
    accessions = set()
    for image in remaining_images:
        if (accession := _read_accession(spool, image)) is None:
            accession = study.accession
        if accession and accession.casefold() in map(str.casefold, known_accessions):
            return
        accessions.add(accession)
    if len(accessions := accessions - {""}) == 1:
        with database.write() as session:
            locked_study = lock_study(session, study_id)
            # Otherwise the images have changed, and the report that this causes checks them again.
            if locked_study.generation == study.generation:
                correct_identity(session, locked_study, {"accession": accessions.pop()})


def _read_accession(spool: Spool, image: Image) -> str | None:
    """Return the accession number with which `image` first arrived, or None if its file is unreadable."""
    with suppress(UnreadableError, OSError):
        if image.path:
            return read_header(spool.get_path(image.path)).accession_number
    return None
