"""The single entry point for instances (C-STORE, STOW-RS, retrieval).

An instance is acknowledged only after its spool file is synced and its database row is committed.
"""

import logging
import threading
import time
from collections import Counter

from imagecodecs import zlibng_crc32
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from dicom_io.errors import UnreadableError
from dicom_io.header import Header, read_header
from dicom_io.net.receiver import CANNOT_UNDERSTAND, OUT_OF_RESOURCES, StoreError
from dicom_io.rejection_note import KEY_OBJECT_SELECTION_CLASS, read_rejection_note
from worker.config import Settings
from worker.config.router import Router
from worker.db import Database, Study
from worker.db.group_commit import GroupCommitter
from worker.ingest.own_results import record_own_result
from worker.ingest.registration import (
    ReceivedInstance,
    RegisteredInstance,
    register_instance,
    start_quiet_period,
)
from worker.observability.metrics import RECEIVED_OBJECTS, STAGE_SECONDS
from worker.spool import GB, Spool, SpoolFile
from worker.studies.snapshots import save_snapshot_if_messages_sent
from worker.studies.state import OPEN_STATES

log = logging.getLogger(__name__)

SPACE_CHECK_INTERVAL_BYTES = 1 << 26


class InstanceReceiver:
    def __init__(self, settings: Settings, database: Database, name: str) -> None:
        """`name` identifies this receiver among all processes, and is stable across restarts."""
        self.settings, self.database, self.name = settings, database, name
        self.spool = Spool(settings)
        self._router = Router(settings.routes)
        self.group_committer = GroupCommitter(database)
        self._open_session_counts: Counter[int] = Counter()
        self._lock = threading.Lock()

    def get_router(self) -> Router:
        """Return a router for the current routes, which a reload replaces."""
        if self._router.routes is not self.settings.routes:
            self._router = Router(self.settings.routes)
        return self._router

    def open_session(self, calling_ae: str, called_ae: str) -> ReceiveSession:
        return ReceiveSession(self, calling_ae, called_ae)

    def close_orphaned_sessions(self) -> None:
        """Start the quiet period of studies whose associations ended with the previous process."""
        with self.database.write() as session:
            open_studies_query = select(Study.id).where(
                Study.state.in_(OPEN_STATES), Study.receiver == self.name
            )
            for study_id in session.scalars(open_studies_query.order_by(Study.id)).all():
                start_quiet_period(session, study_id)

    def acquire_study(self, study_id: int) -> None:
        with self._lock:
            self._open_session_counts[study_id] += 1

    def release_studies(self, study_ids: set[int]) -> None:
        """Start the quiet period of each of `study_ids` that no other session is receiving."""
        with self._lock:
            self._open_session_counts -= Counter(study_ids)
            idle_study_ids = sorted(study_ids - self._open_session_counts.keys())
        for study_id in idle_study_ids:
            try:
                with self.database.write() as session:
                    if study_id not in self._open_session_counts:
                        start_quiet_period(session, study_id)
            except SQLAlchemyError:
                log.warning(
                    "could not record the end of an association; the report waits for open_s", exc_info=True
                )


class ReceiveSession:
    """The state of one association or HTTP request."""

    def __init__(self, receiver: InstanceReceiver, calling_ae: str, called_ae: str) -> None:
        self.receiver, self.calling_ae, self.called_ae = receiver, calling_ae, called_ae
        self.router = receiver.get_router()
        self.study_ids: set[int] = set()
        self._corrected_study_ids: set[int] = set()
        self._previous: RegisteredInstance | None = None

    def begin(self) -> InstanceWriter:
        self.router = self.receiver.get_router()
        return InstanceWriter(self)

    def close(self) -> None:
        self.receiver.release_studies(self.study_ids)

    def validate_header(self, header: Header) -> None:
        """Hook for subclasses, which raise `StoreError` to reject the instance."""

    def register_file(self, header: Header, file: SpoolFile, checksum: int) -> None:
        receiver = self.receiver
        plan = self.router.select_plan(self.calling_ae, self.called_ae, header.values)
        note = read_rejection_note(file.path) if header.sop_class_uid == KEY_OBJECT_SELECTION_CLASS else None
        instance = ReceivedInstance(
            header,
            plan,
            file.name,
            file.size_bytes,
            self.calling_ae,
            receiver.name,
            self.called_ae,
            checksum,
            note,
        )
        previous_instance, self._previous = self._previous, None

        def write_rows(session: Session) -> RegisteredInstance:
            registered_instance = register_instance(session, instance, self.router, previous_instance)
            study_id = registered_instance.study_id
            if note or (
                registered_instance.may_correct_accession and study_id not in self._corrected_study_ids
            ):
                # `cavum recover` must know which messages to withdraw, even if no worker has run since.
                save_snapshot_if_messages_sent(session, receiver.spool, study_id)
            if study_id not in self.study_ids:
                self.study_ids.add(study_id)
                receiver.acquire_study(study_id)
                log.info("receiving", extra={"study": study_id, "sender": self.calling_ae})
            return registered_instance

        self._previous = receiver.group_committer.write(write_rows)
        if self._previous.may_correct_accession:
            self._corrected_study_ids.add(self._previous.study_id)


class InstanceWriter:
    """Streams one instance to the spool, and registers it on `finish`."""

    def __init__(self, receive_session: ReceiveSession) -> None:
        self.header: Header | None = None
        self._session, self._receiver = receive_session, receive_session.receiver
        self._started_at = time.monotonic()
        self._file: SpoolFile | None = None
        self._failure: tuple[str, StoreError] | None = None
        self._next_space_check_bytes = self._checksum = 0

    def write(self, data: bytes | memoryview) -> None:
        if self._failure:
            return
        settings, spool = self._receiver.settings, self._receiver.spool
        try:
            self._file = self._file or spool.create_file()
            if self._file.size_bytes + len(data) > settings.listener.max_object_gb * GB:
                message = f"an object may be at most {settings.listener.max_object_gb:g} GB"
                return self._record_failure("too-large", CANNOT_UNDERSTAND, message)
            if self._file.size_bytes >= self._next_space_check_bytes:
                self._next_space_check_bytes += SPACE_CHECK_INTERVAL_BYTES
                if spool.get_free_gb() < settings.retention.refuse_below_gb:
                    return self._record_failure("disk-full", OUT_OF_RESOURCES, "the disk is nearly full")
            self._file.write(data)
            # Equal to zlib.crc32, which takes ten times as long.
            self._checksum = zlibng_crc32(data, self._checksum)
        except OSError as error:
            self._record_failure("spool-failed", OUT_OF_RESOURCES, f"the spool failed: {error.strerror}")
        return None

    def finish(self) -> None:
        try:
            self.write(b"")
            if not self._failure:
                RECEIVED_OBJECTS.labels(self._store_instance()).inc()
        except UnreadableError as error:
            self._record_failure("unreadable", CANNOT_UNDERSTAND, str(error))
        except StoreError as store_error:
            self._record_failure("unwanted", store_error.status, str(store_error))
        except OSError as error:
            self._record_failure("spool-failed", OUT_OF_RESOURCES, f"the spool failed: {error.strerror}")
        except SQLAlchemyError:
            # The commit may have succeeded despite the error, so the file must not be deleted.
            self._file = None
            self._record_failure("ledger-failed", OUT_OF_RESOURCES, "the database is not available")
        if self._failure:
            outcome, failure = self._failure
            RECEIVED_OBJECTS.labels(outcome).inc()
            log.warning("object refused: %s", failure, extra={"sender": self._session.calling_ae})
            raise failure
        STAGE_SECONDS.labels("receive").observe(time.monotonic() - self._started_at)

    def discard(self) -> None:
        if self._file:
            self._file.discard()
            self._file = None

    def _store_instance(self) -> str:
        assert self._file
        self._file.flush()
        self.header = read_header(self._file.path, self._session.router.keywords)
        self._session.validate_header(self.header)
        if self.header.is_own_result:
            record_own_result(self._receiver.database, self._file.path)
            self.discard()
            return "own-result"
        self._file.commit()
        self._receiver.spool.limit_page_cache(self._file)
        self._session.register_file(self.header, self._file, self._checksum)
        return "stored"

    def _record_failure(self, outcome: str, status: int, cause: str) -> None:
        self.discard()
        self._failure = outcome, StoreError(status, cause)
