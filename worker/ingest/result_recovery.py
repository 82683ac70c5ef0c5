"""Registers the results in the spool that the database has lost, so that they can still be withdrawn."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from pydicom import uid
from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_io.header import Header
from dicom_io.rejection_note import KEY_OBJECT_SELECTION_CLASS, read_rejection_note
from worker.config import ArchiveDestination, Settings
from worker.db import Delivery, Image, Output, Receipt, Revision, Study, now
from worker.db.states import DeliveryState, ImageState, RevisionState
from worker.ingest.own_results import get_revision_number
from worker.ingest.study_matching import list_matching_studies
from worker.spool import Spool
from worker.studies.deliveries import get_destination_output_kinds, get_destinations
from worker.studies.identity import find_changed_values, read_identity
from worker.studies.state import update_study_state

RECOVERED_REASON = "these results were found in the spool; it is not known where they were sent"
KINDS_BY_SOP_CLASS: dict[str, str] = {
    uid.SegmentationStorage: "seg",
    uid.Comprehensive3DSRStorage: "sr",
    uid.ComprehensiveSRStorage: "ob-sr",
    uid.EncapsulatedPDFStorage: "pdf",
    uid.SecondaryCaptureImageStorage: "capture",
}


def register_results(session: Session, settings: Settings, headers: dict[str, Header]) -> None:
    """Add the results `headers`, by spool name, to their studies as revisions with the origin `recovery`.

    Those that a note names, or that have an obsolete identity or a withdrawn image, are withdrawn again: the
    first note may not have been sent. Notes, and results of an unknown study, are not registered.
    """
    spool, rejected_uids = Spool(settings), set[str]()
    headers_by_study: defaultdict[Study, dict[str, Header]] = defaultdict(dict)
    for name, header in headers.items():
        if header.sop_class_uid == KEY_OBJECT_SELECTION_CLASS:
            note = read_rejection_note(spool.get_path(name))
            rejected_uids.update(note.sop_class_uids if note else ())
        elif header.sop_class_uid in KINDS_BY_SOP_CLASS:
            candidates = session.scalars(select(Study).filter_by(study_uid=header.study_uid)).all()
            for study in list_matching_studies(candidates, read_identity(header))[:1]:
                headers_by_study[study][name] = header

    for study, study_headers in headers_by_study.items():
        withdrawn_image_uids = set(
            session.scalars(
                select(Image.sop_instance_uid).filter_by(study_id=study.id, state=ImageState.WITHDRAWN)
            )
        )
        withdrawn_headers = {
            name: header
            for name, header in study_headers.items()
            if header.sop_instance_uid in rejected_uids
            or _has_obsolete_identity(study, header)
            or _refers_to_any(spool.get_path(name), withdrawn_image_uids)
        }
        valid_headers = {
            name: header for name, header in study_headers.items() if name not in withdrawn_headers
        }
        archives = [
            destination
            for destination in get_destinations(settings, study.plan)
            if isinstance(destination, ArchiveDestination)
        ]
        earlier_number = (
            _add_revision(session, study, withdrawn_headers, archives).number if withdrawn_headers else 0
        )
        revision = _add_revision(session, study, valid_headers, archives, earlier_number or 0)
        revision.withdraws_earlier = bool(withdrawn_headers)
        # A delivery without receipts sends only the rejection note.
        session.add_all(
            Delivery(study_id=study.id, revision=revision, destination=archive.name)
            for archive in archives
            if withdrawn_headers and archive.rejection_notes
        )
        update_study_state(session, study)


def _has_obsolete_identity(study: Study, header: Header) -> bool:
    is_corrected = study.identity_version and find_changed_values(study, read_identity(header))
    return bool(study.replaced_by_id or is_corrected)


def _refers_to_any(path: Path, instance_uids: Collection[str]) -> bool:
    """Return whether the file's bytes contain one of `instance_uids`, in whichever sequence."""
    data = path.read_bytes() if instance_uids else b""
    return any(
        re.search(re.escape(instance_uid.encode()) + rb"(?![0-9.])", data) for instance_uid in instance_uids
    )


def _add_revision(
    session: Session,
    study: Study,
    headers: dict[str, Header],
    archives: Sequence[ArchiveDestination],
    earlier_number: int = 0,
) -> Revision:
    """Add a revision of the results `headers`, which each of `archives` may have stored."""
    revision = Revision(
        study_id=study.id,
        origin="recovery",
        state=RevisionState.DONE,
        reason=RECOVERED_REASON if headers else "it withdraws the results that were found in the spool",
        number=max([earlier_number + 1, *map(get_revision_number, headers.values())]),
        finished_at=now(),
        outputs=[
            Output(
                kind=KINDS_BY_SOP_CLASS[header.sop_class_uid],
                sop_class_uid=header.sop_class_uid,
                sop_instance_uid=header.sop_instance_uid,
                series_uid=header.series_uid,
                study_uid=header.study_uid,
                path=name,
            )
            for name, header in headers.items()
        ],
    )
    session.add(revision)
    for archive in archives:
        kinds = get_destination_output_kinds(archive, study.plan)
        receipts = [
            Receipt(output=output, unanswered_count=1) for output in revision.outputs if output.kind in kinds
        ]
        if receipts:
            session.add(
                Delivery(
                    study_id=study.id,
                    revision=revision,
                    destination=archive.name,
                    state=DeliveryState.SUPERSEDED,
                    finished_at=now(),
                    receipts=receipts,
                )
            )
    session.flush()
    return revision
