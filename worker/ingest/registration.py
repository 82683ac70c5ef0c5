"""Registration of a received instance in the database."""

import hashlib
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Self

from sqlalchemy import bindparam, func, insert, select, update
from sqlalchemy.orm import Session

from dicom_io.rejection_note import RejectionNote
from dicom_io.sop_classes import REPORT_CLASSES
from worker.config import ProcessingPlan
from worker.config.router import Router
from worker.db.states import ImageState, RevisionState, StudyState
from worker.db.tables.studies import Analysis, Image, Revision, Study
from worker.db.types import now
from worker.ingest.routing import update_plan
from worker.ingest.study_matching import do_identities_match, select_study
from worker.ingest.withdrawal import apply_rejection_note
from worker.pipeline.patient_identity import is_fuller_name
from worker.studies.identity import (
    compute_identity_key,
    correct_identity,
    get_identity,
    read_identity,
    set_study_attributes,
)
from worker.studies.state import (
    PATIENT_CONFLICT_REASON,
    delete_analyses,
    lock_study,
    log_study_event,
    log_study_event_once,
    queue_analyses,
    reopen_study,
)

if TYPE_CHECKING:
    from dicom_io.header import Header

_STUDIES_BY_UID = select(Study).where(Study.study_uid == bindparam("uid")).order_by(Study.id)
_STUDIES_BY_UID = _STUDIES_BY_UID.with_for_update(key_share=True)
_STUDY_IDS_BY_INSTANCE_UID = select(Image.study_id).where(
    Image.sop_instance_uid == bindparam("uid"), Image.state != ImageState.NOT_ROUTED
)
_INSERT_IMAGE, _INSERT_ANALYSIS = insert(Image).returning(Image.id), insert(Analysis)
_UPDATE_RECEIVING_STUDY = (
    update(Study)
    .where(
        Study.id == bindparam("study_id"), Study.state == StudyState.RECEIVING, Study.replaced_by_id.is_(None)
    )
    .values(generation=Study.generation + 1)
)


@dataclass(frozen=True)
class ReceivedInstance:
    header: Header
    plan: ProcessingPlan | None
    path: str
    size_bytes: int
    calling_ae: str
    receiver: str
    """The name of the `InstanceReceiver` that accepted it."""
    called_ae: str = ""
    checksum: int | None = None
    rejection_note: RejectionNote | None = None

    @cached_property
    def study_attributes(self) -> dict[str, str]:
        """Header values by `Study` column name. The first four identify the patient."""
        header = self.header
        return read_identity(header) | {
            "study_date": header.study_date,
            "study_time": header.study_time,
            "description": header.study_description,
        }

    def has_same_study(self, other: Self) -> bool:
        key, other_key = (
            (instance.header.study_uid, instance.study_attributes, instance.plan)
            for instance in (self, other)
        )
        return key == other_key


@dataclass(frozen=True)
class RegisteredInstance:
    instance: ReceivedInstance
    study_id: int
    study_plan: ProcessingPlan | None
    may_correct_accession: bool = False
    """Whether it is a known image with another accession number than the study's."""
    is_same_patient: bool = True
    """False for a known image with other patient details: another patient's image may reuse its UID."""


def register_instance(
    session: Session,
    instance: ReceivedInstance,
    router: Router,
    previous_instance: RegisteredInstance | None = None,
) -> RegisteredInstance:
    """Insert `instance` and update its study. `previous_instance` is the association's previous one."""
    if note := instance.rejection_note:
        # A note applies even if it matches no route.
        registered_instance = _register_in_study(session, instance, router)
        accession = instance.header.accession_number
        apply_rejection_note(session, registered_instance.study_id, note, accession, instance.calling_ae)
        return registered_instance
    plan = instance.plan
    # Fast path: most images continue the previous image's study, whose row then need not be loaded.
    if (
        plan
        and previous_instance
        and previous_instance.study_plan
        and previous_instance.is_same_patient
        and instance.has_same_study(previous_instance.instance)
        and _postpone_report(session, previous_instance)
    ):
        _insert_image(session, instance, previous_instance.study_id)
        return previous_instance
    return _register_in_study(session, instance, router)


def _register_in_study(session: Session, instance: ReceivedInstance, router: Router) -> RegisteredInstance:
    plan = instance.plan
    study = _get_or_create_study(session, instance)
    study.purged_at = None
    if _is_requested_image(session, study, instance.header):
        # The sender is now the archive, which may match another route: keep the study's plan.
        _insert_image(session, replace(instance, plan=study.plan or ProcessingPlan()), study.id)
        return RegisteredInstance(instance, study.id, study.plan)
    if plan is None and study.plan and _follows_study_route(session, study, instance.header):
        plan, instance = study.plan, replace(instance, plan=study.plan)
    is_new = _insert_image(session, instance, study.id)
    if plan is None:
        log_study_event_once(session, study, "An object that matches no route was kept, and not analysed.")
        return RegisteredInstance(instance, study.id, None)
    if router.has_precedence(plan, study.plan):
        _assign_route(session, study, plan)
        reopen_study(session, study)
    elif is_new and study.state != StudyState.RECEIVING:
        log_study_event(session, study, f"More images came from {instance.calling_ae}.")
        reopen_study(session, study)
        if current_plan := router.get_plan(study.plan.route if study.plan else plan.route):
            update_plan(session, study, current_plan)
    session.flush()
    may_correct_accession = not is_new and instance.header.accession_number != study.accession
    is_same_patient = is_new or do_identities_match(get_identity(study), instance.study_attributes)
    registered_instance = RegisteredInstance(
        instance, study.id, study.plan, may_correct_accession, is_same_patient
    )
    _postpone_report(session, registered_instance)
    return registered_instance


def _follows_study_route(session: Session, study: Study, header: Header) -> bool:
    """Return whether an object that matches no route is a scanner's report, or may correct a known image."""
    owner_study_ids = session.connection().scalars(
        _STUDY_IDS_BY_INSTANCE_UID, {"uid": header.sop_instance_uid}
    )
    return study.id in owner_study_ids.all() or header.sop_class_uid in REPORT_CLASSES


def _is_requested_image(session: Session, study: Study, header: Header) -> bool:
    """Return whether `header` is a purged image that a revision in state `fetching` is waiting for."""
    fetching_query = select(Revision.id).filter_by(study_id=study.id, state=RevisionState.FETCHING)
    purged_query = select(Image.id).filter_by(
        study_id=study.id, sop_instance_uid=header.sop_instance_uid, state=ImageState.STORED, path=None
    )
    return bool(session.scalar(purged_query.where(fetching_query.exists()).limit(1)))


def _insert_image(session: Session, instance: ReceivedInstance, study_id: int) -> bool:
    """Insert the image and its analysis. Return whether its UID is new to the study."""
    header, plan, connection = instance.header, instance.plan, session.connection()
    known_study_ids = connection.scalars(_STUDY_IDS_BY_INSTANCE_UID, {"uid": header.sop_instance_uid}).all()
    stored_state = ImageState.REPEATED if known_study_ids else ImageState.STORED
    values = {
        "study_id": study_id,
        "sop_instance_uid": header.sop_instance_uid,
        "sop_class_uid": header.sop_class_uid,
        "series_uid": header.series_uid,
        "state": stored_state if plan else ImageState.NOT_ROUTED,
        "path": instance.path,
        "size_bytes": instance.size_bytes,
        "checksum": instance.checksum,
        "identity_key": compute_identity_key(instance.study_attributes),
        "calling_ae": instance.calling_ae,
        "called_ae": instance.called_ae,
    }
    image_id = connection.scalar(_INSERT_IMAGE, values)
    if plan:
        connection.execute(
            _INSERT_ANALYSIS, {"study_id": study_id, "image_id": image_id, "priority": plan.priority}
        )
    return study_id not in known_study_ids


def _postpone_report(session: Session, registered_instance: RegisteredInstance) -> bool:
    """Move `quiet_at` forward by `open_s`. Return False, changing nothing, unless the study takes images."""
    assert registered_instance.study_plan
    timestamp = now()
    quiet_at = timestamp + timedelta(seconds=registered_instance.study_plan.open_s)
    values = {"study_id": registered_instance.study_id, "last_image_at": timestamp, "quiet_at": quiet_at}
    values["receiver"] = registered_instance.instance.receiver
    return session.connection().execute(_UPDATE_RECEIVING_STUDY, values).rowcount > 0


def start_quiet_period(session: Session, study_id: int) -> None:
    """Schedule the report `quiet_s` from now, because the study's last association has ended."""
    study = lock_study(session, study_id)
    if study.receiver and study.plan:
        study.quiet_at = min(study.quiet_at, now() + timedelta(seconds=study.plan.quiet_s))
        study.receiver = None


def _assign_route(session: Session, study: Study, plan: ProcessingPlan) -> None:
    if study.plan and study.plan.choices != plan.choices:
        delete_analyses(session, study)
    study.plan = plan
    unrouted_update = update(Image).filter_by(study_id=study.id, state=ImageState.NOT_ROUTED)
    session.execute(
        unrouted_update.where(Image.sop_class_uid.in_(REPORT_CLASSES)).values(state=ImageState.STORED)
    )
    queue_analyses(session, study)
    if plan.route != "default":
        log_study_event(session, study, f"It takes the route {plan.route}.")


def _get_or_create_study(session: Session, instance: ReceivedInstance) -> Study:
    header, attributes, note = instance.header, instance.study_attributes, instance.rejection_note
    if session.get_bind().dialect.name == "postgresql":
        # Two associations may both insert a study's first image, and there is no row to lock yet.
        session.execute(select(func.pg_advisory_xact_lock(zlib.crc32(header.study_uid.encode()))))
    candidates = session.scalars(_STUDIES_BY_UID, {"uid": header.study_uid}).all()
    if not candidates:
        return _create_study(session, instance, candidates)
    instance_uids = note.sop_class_uids.keys() if note else [header.sop_instance_uid]
    owner_study_ids = {
        study_id
        for uid in instance_uids
        for study_id in session.connection().scalars(_STUDY_IDS_BY_INSTANCE_UID, {"uid": uid})
    }
    study = select_study(candidates, attributes, owner_study_ids, is_rejection_note=note is not None)
    if study is None:
        return _create_study(session, instance, candidates)
    if study.id in owner_study_ids:
        # A known image changes the study's attributes only once its pixels have been compared.
        return study
    if study.replaced_by_id:
        log_study_event(session, study, "A new image arrived, so the record is no longer obsolete.")
        study.replaced_by_id = None
    # Fill in empty columns: a scanner's SR often has fewer header attributes than its images.
    missing_values = {
        column: value for column, value in attributes.items() if value and not getattr(study, column)
    }
    if not study.former_identities and is_fuller_name(attributes["patient_name"], study.patient_name):
        # A surname alone would go on matching every patient of that surname.
        missing_values["patient_name"] = attributes["patient_name"]
    if "accession" in missing_values and study.revision_id:
        # Results without an accession number cannot be matched to the order.
        correct_identity(session, study, {"accession": missing_values["accession"]})
    set_study_attributes(study, missing_values)
    return study


def _create_study(session: Session, instance: ReceivedInstance, same_uid_studies: Sequence[Study]) -> Study:
    attributes = instance.study_attributes
    study = Study(
        study_uid=instance.header.study_uid,
        patient_key=hashlib.sha256(repr(list(attributes.values())[:4]).encode()).hexdigest()[:32],
        state=StudyState.NOT_ROUTED,
        reason="no route matches it",
    )
    set_study_attributes(study, attributes)
    session.add(study)
    session.flush()
    log_study_event(session, study, f"Its first image came from {instance.calling_ae}.")
    if other_studies := [other for other in same_uid_studies if not other.replaced_by_id]:
        for conflicting_study in (*other_studies, study):
            conflicting_study.conflict = PATIENT_CONFLICT_REASON
            log_study_event(session, conflicting_study, PATIENT_CONFLICT_REASON)
    return study
