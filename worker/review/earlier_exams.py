"""Finds a patient's earlier exams in the same pregnancy."""

from dataclasses import dataclass
from datetime import date, timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from models.biometry import estimate_age_weeks
from models.tasks.definitions import HC
from worker.db import Revision, Study
from worker.db.states import StudyState
from worker.formatting.text import parse_dicom_date
from worker.pipeline.patient_identity import PatientIdentity, is_same_patient
from worker.pipeline.study_result import StudyResult
from worker.studies.queries import load_result

MAX_EXAM_COUNT = 12
TERM_AGE_WEEKS = 40


@dataclass(frozen=True)
class EarlierExam:
    study_id: int
    study_date: date
    result: StudyResult


def list_earlier_exams(session: Session, study: Study, result: StudyResult) -> list[EarlierExam]:
    """Return the current results of the patient's earlier studies since the pregnancy began, oldest first."""
    study_date, age_weeks = parse_dicom_date(study.study_date), _get_age_weeks(result)
    if not (study.patient_id and study_date and age_weeks) or study.conflict:
        return []
    first_day = max(study_date.toordinal() - timedelta(weeks=age_weeks).days, 1)
    rows = session.execute(
        select(Study, Revision)
        .join(Revision, Revision.id == Study.revision_id)
        .where(Study.patient_id == study.patient_id, Study.study_uid != study.study_uid)
        .where(Study.study_date > f"{date.fromordinal(first_day):%Y%m%d}")
        .where(Study.study_date + Study.study_time < study.study_date + study.study_time)
        .where(Study.state != StudyState.OBSOLETE, Study.conflict.is_(None), Revision.reportable)
        .order_by(Study.study_date.desc(), Study.study_time.desc())
        .limit(MAX_EXAM_COUNT)
    ).all()
    return [
        EarlierExam(other.id, date.fromisoformat(other.study_date), load_result(revision))
        for other, revision in reversed(rows)
        if is_same_patient(_get_identity(study), _get_identity(other))
    ]


def _get_identity(study: Study) -> PatientIdentity:
    return PatientIdentity(study.patient_name, study.patient_id, study.issuer, study.birth_date)


def _get_age_weeks(result: StudyResult) -> float | None:
    """Return the clinical age, else the age from HC."""
    if age := result.conclusion.gestational_age:
        return age.weeks
    hc = result.conclusion.get_measurement(HC)
    return min(estimate_age_weeks(hc.value), TERM_AGE_WEEKS) if hc else None
