"""The listener role: association access control, and the wiring of the SCP to the receiver."""

import socket
from functools import partial

from dicom_io.net.negotiation import UNKNOWN_CALLED_AE, UNKNOWN_CALLING_AE, AssociationRejectedError
from dicom_io.net.storage_scp import AssociationHandlers, Listener, Requestor
from dicom_io.net.tls import build_server_context
from worker.config import DicomDestination, Settings
from worker.config.router import allows_called_ae
from worker.db import Database
from worker.delivery.commitment import apply_commitment_report
from worker.ingest.receiver import InstanceReceiver
from worker.ingest.rejected_senders import RejectedSenderLog
from worker.observability.metrics import REJECTED_ASSOCIATIONS


def get_association_rejection(settings: Settings, requestor: Requestor) -> AssociationRejectedError | None:
    """Return the A-ASSOCIATE rejection for `requestor`, or None if it is allowed."""
    config = settings.listener
    if not config.allows_sender(requestor.calling_ae, requestor.host):
        return AssociationRejectedError(
            UNKNOWN_CALLING_AE,
            f"Calling AE Title {requestor.calling_ae!r} at {requestor.host} is not among listener.senders",
        )
    if not allows_called_ae(settings, requestor.called_ae):
        return AssociationRejectedError(
            UNKNOWN_CALLED_AE,
            f"Called AE Title {requestor.called_ae!r} is not listener.ae_title ({config.ae_title})",
        )
    return None


def open_listener(
    settings: Settings, database: Database, rejected_senders: RejectedSenderLog | None = None
) -> Listener:
    config = settings.listener
    receiver = InstanceReceiver(settings, database, f"{socket.gethostname()}:{config.port}")

    def accept_association(requestor: Requestor) -> AssociationHandlers:
        if rejection := get_association_rejection(settings, requestor):
            REJECTED_ASSOCIATIONS.inc()
            if rejected_senders:
                rejected_senders.record_rejection(requestor)
            raise rejection
        accepts_commitment = any(
            isinstance(archive, DicomDestination)
            and archive.storage_commitment
            and archive.ae_title == requestor.calling_ae
            for archive in settings.destinations
        )
        receive_session = receiver.open_session(requestor.calling_ae, requestor.called_ae)
        return AssociationHandlers(
            receive_session, partial(apply_commitment_report, database) if accepts_commitment else None
        )

    listener = Listener(
        (config.host, config.port),
        accept_association,
        tls=build_server_context(config.tls.cert, config.tls.key, config.tls.ca_file) if config.tls else None,
        max_associations=config.max_associations,
        idle_timeout_s=config.idle_timeout_s,
    )
    receiver.close_orphaned_sessions()
    return listener
