"""A result as signed JSON, with the headers of the Standard Webhooks convention."""

import base64
import hashlib
import hmac
import json
import time
from dataclasses import asdict

from worker.config.message_destinations import WebhookDestination
from worker.delivery.messages import http
from worker.delivery.messages.payload import ResultPayload

# These have the same form as in `cavum analyze --json`.
RESULT_KEYS = (
    "flags",
    "incomplete",
    "checklist",
    "gestational_age",
    "reported_measurements",
    "fetus",
    "fetuses",
    "models",
)


def build_body(destination: WebhookDestination, payload: ResultPayload) -> bytes:
    result = payload.result
    public_result = result.to_public_dict()
    body = {
        "type": "cavum.result",
        "version": 1,
        "report_id": payload.get_uuid(),
        "revision": payload.revision,
        "issued_at": payload.issued_at.isoformat(timespec="seconds"),
        "status": payload.status,
        "replaces": payload.replaces,
        "reviewer": payload.reviewer,
        "study_uid": payload.study_uid,
        "accession": payload.accession,
        "study_date": payload.study_date,
        "patient": asdict(payload.patient),
        "category": result.conclusion.category if payload.has_csp_conclusion else None,
        "flagged": result.flagged,
        "conclusion": payload.headline,
        "measurements": {measurement.name: measurement.value for measurement in result.measurements},
        **{key: public_result[key] for key in RESULT_KEYS},
        "notes": payload.notes,
        "url": payload.url,
    }
    return json.dumps(body, ensure_ascii=False, default=str).encode()


def send_body(destination: WebhookDestination, body: bytes) -> None:
    message_id, timestamp = hashlib.sha256(body).hexdigest()[:32], str(int(time.time()))
    signature = hmac.digest(destination.signing_key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    headers = {
        "Content-Type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    http.send_request(destination, "POST", destination.url, data=body, headers=headers)


def check_connection(destination: WebhookDestination) -> None:
    send_body(destination, b'{"type": "cavum.ping", "version": 1}')
