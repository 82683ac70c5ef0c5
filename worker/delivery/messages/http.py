"""Sends HTTP requests, and classifies each failure as transient or permanent."""

from typing import Any

import requests
from pydantic import HttpUrl
from urllib3.exceptions import MaxRetryError

from dicom_io.net.http import create_http_session, describe_tls_error
from worker.config.message_destinations import FhirDestination, WebhookDestination, format_origin
from worker.delivery.messages.errors import HttpStatusError, MessageError


def send_request(
    destination: FhirDestination | WebhookDestination, method: str, url: HttpUrl, **options: Any
) -> requests.Response:
    """Return a 2xx response, or raise `MessageError`."""
    origin = format_origin(url)
    try:
        with create_http_session(destination.ca_file) as session:
            # Redirects are not followed, so that patient details go only to `url`.
            response = session.request(
                method, str(url), timeout=destination.timeout_s, allow_redirects=False, **options
            )
    except requests.exceptions.SSLError as error:
        raise MessageError(f"TLS with {origin} failed: {describe_tls_error(error)}", was_sent=False) from None
    except OSError as error:
        # str(error) contains the full URL, and a webhook's path is often a secret.
        cause = f"no answer from {origin}: {type(error).__name__}"
        # urllib3 wraps only a failure to connect in MaxRetryError, because requests disables read retries.
        raise MessageError(cause, was_sent=not isinstance(error.__context__, MaxRetryError)) from None
    if not 200 <= response.status_code < 300:
        raise HttpStatusError(origin, response.status_code, response.text)
    return response
