"""Posts a transaction to a FHIR server, and interprets its response."""

import json
from http import HTTPStatus

import requests
from pydantic import HttpUrl

from worker.config.message_destinations import FhirDestination
from worker.delivery.messages import http, oauth
from worker.delivery.messages.errors import HttpStatusError, MessageError

CONTENT_HEADERS = {"Content-Type": "application/fhir+json; charset=utf-8", "Accept": "application/fhir+json"}


def send_bundle(destination: FhirDestination, bundle: bytes) -> None:
    try:
        response = _send_request(destination, "POST", destination.url, bundle)
    except HttpStatusError as error:
        if not _is_unresolved_patient(error):
            raise
        raise MessageError(
            f"unknown patient: {error}, having no single Patient with this ID and birth date; "
            "register the patient or correct patient_system, then retry",
            permanent=True,
        ) from None
    try:
        statuses = [entry["response"]["status"] for entry in response.json()["entry"]]
        is_stored = len(statuses) == len(json.loads(bundle)["entry"]) and all(
            status[0] == "2" for status in statuses
        )
    except ValueError, LookupError, TypeError:
        is_stored = False
    if not is_stored:
        raise MessageError(f"{destination.address} did not confirm that it stored the report")


def check_connection(destination: FhirDestination) -> None:
    _send_request(destination, "GET", HttpUrl(f"{str(destination.url).rstrip('/')}/metadata"))


def _send_request(
    destination: FhirDestination, method: str, url: HttpUrl, body: bytes | None = None
) -> requests.Response:
    def send_with_token(token: str | None) -> requests.Response:
        headers = CONTENT_HEADERS | ({"Authorization": f"Bearer {token}"} if token else {})
        return http.send_request(destination, method, url, data=body, headers=headers)

    if destination.token_url is None:
        return send_with_token(destination.token.get_secret_value() if destination.token else None)
    try:
        return send_with_token(oauth.get_access_token(destination))
    except HttpStatusError as error:
        if error.status != HTTPStatus.UNAUTHORIZED:
            raise
    # The server may have revoked the cached token before its expiry.
    return send_with_token(oauth.get_access_token(destination, refresh=True))


def _is_unresolved_patient(error: HttpStatusError) -> bool:
    """Return whether `error` means that the patient reference did not resolve.

    FHIR fixes no status for a conditional reference that matches no resource, or several.

    HAPI answers 404 or 412, and other servers 400. They quote the reference in an OperationOutcome.
    """
    if "OperationOutcome" not in error.body:
        return False
    return error.status == HTTPStatus.NOT_FOUND or (error.permanent and "Patient?" in error.body)
