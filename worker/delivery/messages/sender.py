"""Sends a stored revision by the protocol of a message destination."""

from collections.abc import Callable
from typing import Any, NamedTuple

from worker.config import Settings
from worker.config.message_destinations import MessageDestination
from worker.db import Database
from worker.delivery.messages import fhir, fhir_client, mllp, oru, webhook
from worker.delivery.messages.payload import ResultPayload, build_cancellations, build_payload


class MessageProtocol(NamedTuple):
    build: Callable[[Any, ResultPayload], bytes]
    send: Callable[[Any, bytes], None]
    check_connection: Callable[[Any], None]


PROTOCOLS = {
    "hl7": MessageProtocol(oru.build_message, mllp.send_message, mllp.check_connection),
    "fhir": MessageProtocol(fhir.build_bundle, fhir_client.send_bundle, fhir_client.check_connection),
    "webhook": MessageProtocol(webhook.build_body, webhook.send_body, webhook.check_connection),
}


def deliver_revision(
    database: Database, settings: Settings, destination: MessageDestination, revision_id: int
) -> None:
    with database.read() as session:
        payload = build_payload(session, settings, destination.name, revision_id)
    # A destination that got nothing under the current accession number has nothing to withdraw there.
    if payload.result.sendable or payload.replaces:
        _send_payload(destination, payload)


def cancel_former_orders(
    database: Database, settings: Settings, destination: MessageDestination, revision_id: int
) -> None:
    """Withdraw the results that `destination` has under accession numbers that the PACS has replaced."""
    with database.read() as session:
        payloads = build_cancellations(session, settings, destination.name, revision_id)
    for payload in payloads:
        _send_payload(destination, payload)


def _send_payload(destination: MessageDestination, payload: ResultPayload) -> None:
    protocol = PROTOCOLS[destination.kind]
    protocol.send(destination, protocol.build(destination, payload))


def check_connection(destination: MessageDestination) -> None:
    PROTOCOLS[destination.kind].check_connection(destination)
