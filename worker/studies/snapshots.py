"""A copy in the spool of how a study is filed, from which `cavum recover` restores it.

Spooled images keep the identity that they arrived with, so they do not show a correction, a move or a merge.
Nor does the spool show which messages were sent, and may have to be withdrawn.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError
from sqlalchemy import event, select
from sqlalchemy.orm import Session

from dicom_io.errors import UnreadableError
from worker.db import Image, Study
from worker.db.states import ImageState
from worker.db.tables.studies import Snapshot
from worker.spool import SNAPSHOT_SUFFIX, Spool
from worker.studies.sent_results import SentResult, list_sent_results


class _Columns(BaseModel):
    """Each field is named for a column."""

    model_config = ConfigDict(from_attributes=True)


class StudyKey(_Columns):
    """Identifies a record in any database, unlike its row id."""

    study_uid: str
    patient_key: str


class StudyColumns(StudyKey):
    patient_name: str
    patient_id: str
    issuer: str
    birth_date: str
    sex: str
    accession: str
    study_date: str
    study_time: str
    description: str
    conflict: str | None
    identity_version: int
    former_identities: list[dict[str, str]] | None


class ImageColumns(_Columns):
    sop_instance_uid: str
    sop_class_uid: str
    series_uid: str
    state: str
    reason: str | None
    path: str | None
    size_bytes: int
    checksum: int | None
    identity_key: str | None
    calling_ae: str
    called_ae: str


class StudySnapshot(BaseModel):
    study: StudyColumns
    replaced_by: StudyKey | None
    images: list[ImageColumns]
    sent_results: list[SentResult] = []

    @classmethod
    def read_file(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError:
            # Not chained: pydantic's message quotes the content, which has patient details.
            raise UnreadableError("the snapshot of a corrected, moved or merged study is damaged") from None


def save_snapshots(session: Session, spool: Spool, studies: Iterable[Study]) -> None:
    """Write a snapshot of each of the locked `studies`. It replaces the last one when `session` commits."""
    for study in studies:
        target = session.get(Study, study.replaced_by_id) if study.replaced_by_id else None
        images = select(Image).where(Image.study_id == study.id, Image.state != ImageState.REPEATED)
        snapshot = StudySnapshot(
            study=StudyColumns.model_validate(study),
            replaced_by=StudyKey.model_validate(target) if target else None,
            images=list(map(ImageColumns.model_validate, session.scalars(images.order_by(Image.id)))),
            sent_results=list_sent_results(session, study),
        )
        name = spool.save_bytes(snapshot.model_dump_json().encode(), SNAPSHOT_SUFFIX)
        event.listen(session, "after_rollback", lambda _, name=name: spool.remove_files([name]), once=True)
        delete_snapshot(session, spool, study)
        session.add(Snapshot(study_id=study.id, path=name))


def save_snapshot_if_messages_sent(session: Session, spool: Spool, study_id: int) -> None:
    """Write a snapshot of the locked study if a message destination may have one of its results."""
    study = session.get_one(Study, study_id)
    if list_sent_results(session, study):
        save_snapshots(session, spool, [study])


def delete_snapshot(session: Session, spool: Spool, study: Study) -> None:
    """Delete the study's snapshot, if it has one. The file is deleted when `session` commits."""
    if row := session.get(Snapshot, study.id):
        name = row.path
        session.delete(row)
        session.flush()
        event.listen(session, "after_commit", lambda _: spool.remove_files([name]), once=True)


def is_refiled(session: Session, study: Study) -> bool:
    """Return whether the headers of the study's images may not show how it is filed."""
    return bool(study.former_identities or study.replaced_by_id or session.get(Snapshot, study.id))
