from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import event, select, text
from sqlalchemy.exc import IntegrityError

from tests.servers import wait_until
from worker.config import Settings
from worker.db import Database, DestinationState, StudyEvent
from worker.db.group_commit import GroupCommitter


@pytest.fixture
def database(tmp_path):
    with closing(Database(Settings(data_dir=tmp_path))) as database:
        yield database


def build_insert_operation(name):
    def insert_row(session):
        session.add(DestinationState(name=name))
        return name

    return insert_row


def list_names(database):
    with database.read() as session:
        return sorted(session.scalars(select(DestinationState.name)))


def submit_during_commit(database, operations):
    """Submit `operations` while another write is in progress, and return their futures."""
    committer, futures = GroupCommitter(database), []

    def submit_writes(session):
        for operation in operations:
            futures.append(pool.submit(committer.write, operation))
            wait_until(lambda: len(committer._pending_writes) == len(futures))

    with ThreadPoolExecutor(len(operations)) as pool:
        committer.write(submit_writes)
    return futures


def test_writes_submitted_during_a_commit_share_the_next_commit(database):
    commits = []
    event.listen(database.engine, "commit", commits.append)

    futures = submit_during_commit(database, [build_insert_operation(name) for name in "abcd"])

    assert [future.result() for future in futures] == list_names(database) == list("abcd")
    assert len(commits) == 2


def test_a_write_that_raises_does_not_fail_the_others(database):
    first_write, duplicate_write, last_write = submit_during_commit(
        database, [build_insert_operation(name) for name in "aab"]
    )

    assert isinstance(duplicate_write.exception(), IntegrityError)
    assert [first_write.result(), last_write.result()] == list_names(database) == ["a", "b"]


def test_a_failed_commit_is_not_retried_and_fails_all_its_writes(database):
    calls = []

    def insert_orphan(session):
        calls.append(session.execute(text("PRAGMA defer_foreign_keys=ON")))
        session.add(StudyEvent(study_id=7, text=""))

    futures = submit_during_commit(
        database, [build_insert_operation("a"), insert_orphan, build_insert_operation("b")]
    )

    assert all(isinstance(future.exception(), IntegrityError) for future in futures)
    assert (len(calls), list_names(database)) == (1, [])


def test_each_write_sees_the_changes_of_the_previous_write(database):
    loaded_rows = []

    def increment_attempts(session):
        loaded_rows.append(row := session.scalar(select(DestinationState)))
        session.connection().execute(text("UPDATE destinations SET attempts = attempts + 1"))
        return row.attempts

    futures = submit_during_commit(
        database, [build_insert_operation("a"), increment_attempts, increment_attempts]
    )

    assert [future.result() for future in futures[1:]] == [0, 1]
