import pytest
from pydantic import ValidationError

from worker.auth import audit
from worker.auth.roles import Actor, Role
from worker.config.worker import RetentionSettings
from worker.db import Study
from worker.db.tables.auth import AuditEntry


def add_viewed_study(harness, study_uid):
    study = harness.process_files(harness.create_image(StudyInstanceUID=study_uid))
    audit.record_access(harness.database, Actor("ann", Role.VIEWER), "viewed study", study.id)
    return study.id


def test_by_default_no_row_expires(make_harness):
    harness = make_harness()
    add_viewed_study(harness, "1.1")
    harness.run_retention(days=30_000)

    assert len(harness.list_rows(Study)) == len(harness.list_rows(AuditEntry)) == 1


def test_studies_and_audit_entries_expire_each_at_their_own_age(make_harness, database):
    harness = make_harness(retention={"database_days": 100, "audit_days": 200}, **database)
    add_viewed_study(harness, "1.1")
    harness.run_retention(days=60)
    newer_id = add_viewed_study(harness, "1.2")

    harness.run_retention(days=60)
    assert [study.id for study in harness.list_rows(Study)] == [newer_id]
    assert [entry.study_id for entry in harness.list_rows(AuditEntry)] == [None, newer_id]
    harness.run_retention(days=100)
    assert (len(harness.list_rows(Study)), len(harness.list_rows(AuditEntry))) == (0, 1)


def test_an_undelivered_study_never_expires(make_harness, pacs):
    harness = make_harness(destinations=[pacs.destination], retention={"database_days": 30})
    pacs.stop()
    add_viewed_study(harness, "1.1")
    harness.run_retention(days=400)

    assert harness.study.state == "sending"


def test_rows_cannot_expire_before_their_files():
    with pytest.raises(ValidationError, match=r"database_days \(7\) must be at least days \(30\)"):
        RetentionSettings(database_days=7)
