"""Creates network clients from a destination's settings."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from sqlalchemy.exc import DBAPIError

from dicom_io.net import association
from dicom_io.net.archive import ArchiveClient
from dicom_io.net.dicomweb import WebClient
from dicom_io.net.errors import PeerError, UnreachableError
from dicom_io.net.query_retrieve import QueryClient
from dicom_io.net.storage_scu import StoreClient
from dicom_io.net.tls import build_client_context
from worker.config import ArchiveDestination, Destination, DicomDestination, DicomWebDestination, Settings
from worker.delivery.messages import sender
from worker.delivery.messages.errors import MessageError

log = logging.getLogger(__name__)


def build_node(settings: Settings, destination: DicomDestination) -> association.Node:
    try:
        tls = (
            build_client_context(destination.ca_file, destination.cert, destination.key)
            if destination.tls
            else None
        )
    except OSError as error:
        raise UnreachableError(f"ca_file, cert or key cannot be used: {error.strerror}") from error
    calling_ae = destination.calling_ae_title or settings.listener.ae_title
    return association.Node(
        destination.ae_title, destination.host, destination.port, calling_ae, tls, destination.timeout_s
    )


def _create_web_client(destination: DicomWebDestination) -> WebClient:
    return WebClient(
        str(destination.url),
        token=destination.token.get_secret_value() if destination.token else None,
        basic_auth=(
            destination.username,
            destination.password.get_secret_value() if destination.password else "",
        )
        if destination.username
        else None,
        ca_file=destination.ca_file,
        cert=destination.cert,
        key=destination.key,
        timeout_s=destination.timeout_s,
    )


def create_store_client(
    settings: Settings, destination: ArchiveDestination, sop_classes: Iterable[str]
) -> StoreClient | WebClient:
    if isinstance(destination, DicomWebDestination):
        return _create_web_client(destination)
    return StoreClient(build_node(settings, destination), sop_classes)


def open_query_client(settings: Settings, destination: ArchiveDestination) -> closing[ArchiveClient]:
    if isinstance(destination, DicomWebDestination):
        return closing(_create_web_client(destination))
    move_to = settings.listener.ae_title if destination.retrieve == "move" else None
    return closing(QueryClient(build_node(settings, destination), move_to))


@contextmanager
def convert_to_peer_errors() -> Iterator[None]:
    """Re-raise any error as a `PeerError`, so that it fails one delivery and not the whole queue."""
    try:
        yield
    except PeerError:
        raise
    except MessageError as error:
        error_class = (
            UnreachableError if isinstance(error.__context__, OSError) and not error.permanent else PeerError
        )
        raise error_class(
            str(error), permanent=error.permanent, may_have_arrived=error.was_sent and not error.permanent
        ) from error
    except DBAPIError:
        raise
    except Exception as error:
        log.exception("sending failed")
        raise PeerError(f"cavum failed to send it ({type(error).__name__}); see the log") from error


def echo_destination(settings: Settings, destination: Destination) -> None:
    """Test the connection to `destination`. Raise `PeerError` if it does not respond."""
    if isinstance(destination, DicomDestination):
        association.send_echo(build_node(settings, destination))
    elif isinstance(destination, DicomWebDestination):
        with closing(_create_web_client(destination)) as client:
            client.echo()
    else:
        with convert_to_peer_errors():
            sender.check_connection(destination)
