"""Spool files that no row refers to, because it was lost or restored from a backup."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from sqlalchemy import func, select

from dicom_io.errors import UnreadableError
from dicom_io.header import Header, read_header
from dicom_io.net.receiver import StoreError, copy_to_sink
from worker.config import Settings
from worker.config.routes import AE_TITLE_KEYS
from worker.db import Database, Output, Study
from worker.db.spool_paths import find_unreferenced_paths
from worker.errors import RequestError
from worker.ingest.own_results import record_own_result
from worker.ingest.receiver import InstanceReceiver
from worker.ingest.result_recovery import register_results
from worker.ingest.snapshot_recovery import restore_snapshots
from worker.spool import DICOM_SUFFIX, FLUSH_BYTES, SNAPSHOT_SUFFIX, Spool
from worker.studies.outputs import delete_unreferenced_files
from worker.studies.snapshots import StudySnapshot
from worker.studies.state import lock_study, log_study_event_once

LOST_REVIEW_EVENT = "A reviewer signed a report that is not in this database. Review the study again."


@dataclass
class RecoverySummary:
    image_count: int = 0
    snapshot_count: int = 0
    errors: Counter[str] = field(default_factory=Counter)
    """The number of files left in the spool, by cause."""
    results: dict[str, Header] = field(default_factory=dict)
    """The header of each of cavum's own results, by spool name."""

    @property
    def signed_study_uids(self) -> set[str]:
        headers = self.results.values()
        return {header.study_uid for header in headers if header.values["VerificationFlag"] == "VERIFIED"}


def check_recent_files(settings: Settings, database: Database) -> list[str]:
    """Reserve the revision numbers of results newer than the database, and warn of such images."""
    with database.read() as session:
        newest_name = session.scalar(select(func.max(Output.path)))
    summary, spool, first_directory = RecoverySummary(), Spool(settings), Path(newest_name or "").parent.name
    for name in _list_unknown_names(spool, database, DICOM_SUFFIX, first_directory):
        with suppress(UnreadableError, OSError):
            summary.image_count += not _record_if_own_result(database, spool, name, summary)
    _log_lost_reviews(database, summary)
    snapshot_count = len(_list_unknown_names(spool, database, SNAPSHOT_SUFFIX, first_directory))
    warning = (
        f"the spool has {summary.image_count} images and {snapshot_count} snapshots of corrected studies "
        "that the database does not know. If it was restored from a backup, stop the service and run "
        "`cavum recover`."
    )
    return [warning] if summary.image_count or snapshot_count else []


def validate_titles(settings: Settings, calling_ae: str | None, called_ae: str | None) -> None:
    """Raise `RequestError` if the routes need an AE title that is None."""
    for key, title in zip(AE_TITLE_KEYS, (calling_ae, called_ae), strict=True):
        if title is None and any(key in route.conditions | route.exclude for route in settings.routes):
            option = f"--{key.replace('_', '-')}"
            raise RequestError(f"A route depends on {key}, which the spool does not record: give {option}.")


def recover_spool(
    settings: Settings, database: Database, calling_ae: str | None, called_ae: str | None
) -> RecoverySummary:
    """Receive each unknown file again, in the order of its arrival. No process may be running."""
    summary, receiver = RecoverySummary(), InstanceReceiver(settings, database, "recover")
    spool, titles = receiver.spool, (calling_ae or "RECOVERED", called_ae or settings.listener.ae_title)
    # Snapshots are restored first, so that the files that they name are not filed by their headers.
    _recover_snapshots(settings, database, summary)
    with closing(receiver.open_session(*titles)) as receive_session:
        for name in _list_unknown_names(spool, database, DICOM_SUFFIX):
            with _count_errors(summary):
                if not _record_if_own_result(database, spool, name, summary):
                    with spool.get_path(name).open("rb") as file:
                        copy_to_sink(iter(partial(file.read, FLUSH_BYTES), b""), receive_session.begin())
                    summary.image_count += 1
                    spool.remove_files([name])
    with database.write() as session:
        register_results(session, settings, summary.results)
    delete_unreferenced_files(database, spool, summary.results)
    _log_lost_reviews(database, summary)
    return summary


def _recover_snapshots(settings: Settings, database: Database, summary: RecoverySummary) -> None:
    spool, snapshots = Spool(settings), {}
    for name in _list_unknown_names(spool, database, SNAPSHOT_SUFFIX):
        with _count_errors(summary):
            snapshots[name] = StudySnapshot.read_file(spool.get_path(name))
    with database.write() as session:
        image_names = [
            image.path for snapshot in snapshots.values() for image in snapshot.images if image.path
        ]
        unknown_names = find_unreferenced_paths(session, image_names)
        summary.snapshot_count = restore_snapshots(session, settings, list(snapshots.values()))
        summary.image_count += len(unknown_names - find_unreferenced_paths(session, unknown_names))
    spool.remove_files(snapshots)


@contextmanager
def _count_errors(summary: RecoverySummary) -> Iterator[None]:
    try:
        yield
    except (UnreadableError, StoreError, OSError) as error:
        summary.errors[str(error)] += 1


def _list_unknown_names(
    spool: Spool, database: Database, suffix: str, first_directory: str = ""
) -> list[str]:
    """List the files that no row refers to, oldest first."""
    with database.read() as session:
        names = find_unreferenced_paths(session, spool.list_names(first_directory, suffix))
    return sorted(names, key=lambda name: spool.get_path(name).stat().st_mtime_ns)


def _record_if_own_result(database: Database, spool: Spool, name: str, summary: RecoverySummary) -> bool:
    header = read_header(spool.get_path(name), ["VerificationFlag", "InstanceNumber"])
    if header.is_own_result:
        record_own_result(database, spool.get_path(name))
        summary.results[name] = header
    return header.is_own_result


def _log_lost_reviews(database: Database, summary: RecoverySummary) -> None:
    for study_uid in summary.signed_study_uids:
        with database.write() as session:
            for study_id in session.scalars(select(Study.id).filter_by(study_uid=study_uid)).all():
                study = lock_study(session, study_id)
                study.read_at = None
                log_study_event_once(session, study, LOST_REVIEW_EVENT)
