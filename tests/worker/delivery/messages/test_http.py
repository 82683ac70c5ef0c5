import base64
import hashlib
import hmac
import json
import ssl
from urllib.parse import parse_qs

import pytest
from fhir.resources.R4B.bundle import Bundle
from pydantic import ValidationError
from standardwebhooks import Webhook, WebhookVerificationError

from tests.certificates import CertificateAuthority
from tests.console import SPECIAL_CHARACTER_NAMES, ConsoleHarness
from tests.worker.delivery.messages.receivers import WEBHOOK_SECRET, WebServer
from worker.config.message_destinations import FhirDestination, WebhookDestination
from worker.delivery.messages.errors import MessageError
from worker.delivery.messages.sender import check_connection
from worker.formatting.text import format_person_name


@pytest.fixture
def server():
    with WebServer() as server:
        yield server


@pytest.fixture
def fhir(tmp_path, server):
    destination = server.fhir_destination | {"token": "T0KEN", "patient_system": "urn:oid:1.2"}
    with ConsoleHarness(tmp_path, destination) as console:
        yield console


@pytest.fixture
def webhook(tmp_path, server):
    with ConsoleHarness(tmp_path, server.webhook_destination) as console:
        yield console


def parse_bundle(body):
    """Validate with fhir.resources. Return the report's entry, and the observations' entries by code."""
    report, *observations = Bundle.model_validate_json(body).entry
    return report, {entry.resource.code.coding[0].code: entry for entry in observations}


def test_fhir_carries_a_report_and_its_observations(fhir, server):
    study_id = fhir.receive(11.2, AccessionNumber="ACC7")

    entry, observations = parse_bundle(*server.bodies)
    report, width = entry.resource, observations["csp_width_mm"].resource
    assert (report.status, report.basedOn[0].identifier.value) == ("preliminary", "ACC7")
    assert (report.subject.identifier.system, report.subject.identifier.value) == ("urn:oid:1.2", "P1")
    assert {element.reference for element in report.result} == {
        element.fullUrl for element in observations.values()
    }
    assert (float(width.valueQuantity.value), width.valueQuantity.code) == (11.2, "mm")
    assert width.interpretation[0].coding[0].code == "H" and observations["flagged"].resource.valueBoolean
    assert observations["11820-8"].resource.code.coding[0].system == "http://loinc.org"
    assert server.requests[0][1]["Authorization"] == "Bearer T0KEN"
    assert fhir.get_study_detail(study_id)["state"] == "delivered"


def test_fhir_revisions_update_the_same_resources(fhir, server):
    study_id = fhir.receive(4)
    for review in (("accepted",), ("corrected", 6), ("rejected",)):
        fhir.review(study_id, *review)

    sent_entries = [
        (report, observations["csp_width_mm"]) for report, observations in map(parse_bundle, server.bodies)
    ]
    statuses = ["preliminary", "final", "corrected", "entered-in-error"]
    assert [(report.resource.status, width.resource.status) for report, width in sent_entries] == [
        (status, status) for status in statuses
    ]
    assert len({(report.request.url, width.request.url) for report, width in sent_entries}) == 1
    assert sent_entries[0][1].resource.valueQuantity and sent_entries[-1][1].resource.valueQuantity is None


def test_fhir_preserves_special_characters_in_names(fhir, server):
    for name in SPECIAL_CHARACTER_NAMES:
        fhir.receive(4, PatientName=name)

    assert [parse_bundle(body)[0].resource.subject.display for body in server.bodies] == list(
        map(format_person_name, SPECIAL_CHARACTER_NAMES)
    )


@pytest.mark.parametrize(
    ("response", "state"),
    [
        ((200, "<html>Please log in</html>"), "sending"),
        ((307, ""), "sending"),
        ((503, ""), "sending"),
        ((422, ""), "failed"),
    ],
)
def test_fhir_is_delivered_only_on_a_transaction_response(fhir, server, response, state):
    server.build_response = lambda body: response
    study = fhir.get_study_detail(fhir.receive(4))

    assert study["state"] == state and "s3cret" not in study["reason"]
    assert {path for path, _, _ in server.requests} == {"/s3cret-path"}


def test_a_webhook_is_signed(webhook, server):
    webhook.receive(1.6, PatientName=SPECIAL_CHARACTER_NAMES[3])

    ((_, headers, body),) = server.requests
    signed_content = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    expected = base64.b64encode(
        hmac.new(WEBHOOK_SECRET.encode(), signed_content, hashlib.sha256).digest()
    ).decode()
    assert headers["webhook-signature"] == f"v1,{expected}"
    payload = json.loads(body)
    assert (payload["category"], payload["flagged"], payload["measurements"]["csp_width_mm"]) == (
        "narrow",
        True,
        1.6,
    )
    assert payload["patient"]["name"] == SPECIAL_CHARACTER_NAMES[3]


def test_an_echo_sends_no_result(webhook, server):
    assert webhook.create_user_client().post("/api/destinations/hook/echo").json()["answered"]
    assert json.loads(*server.bodies)["type"] == "cavum.ping"


def test_plain_http_to_another_host_requires_allow_http():
    with pytest.raises(ValidationError, match="in the clear"):
        FhirDestination(name="ehr", url="http://ehr.example/fhir")
    assert FhirDestination(name="ehr", url="http://ehr.example/fhir", allow_http=True)


def test_a_proxy_in_the_environment_is_given_no_patient_details(webhook, server, monkeypatch):
    with WebServer() as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.port}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        webhook.receive(4)

    assert (len(proxy.requests), len(server.requests)) == (0, 1)


def parse_patient_query(body):
    report, observations = parse_bundle(body)
    (reference,) = {entry.resource.subject.reference for entry in (report, *observations.values())}
    assert reference.startswith("Patient?")
    return parse_qs(reference.partition("?")[2])


def test_the_fhir_subject_is_a_conditional_reference_in_which_the_id_stays_one_value(fhir, server):
    fhir.receive(4)
    fhir.receive(4, PatientID="A&b=1,2|3 #$", PatientBirthDate="19900102")

    assert list(map(parse_patient_query, server.bodies)) == [
        {"identifier": ["urn:oid:1.2|P1"]},
        {"identifier": [r"urn:oid:1.2|A&b=1\,2\|3 #\$"], "birthdate": ["1990-01-02"]},
    ]


def test_without_a_patient_system_the_id_alone_does_not_select_the_patient(tmp_path, server):
    with ConsoleHarness(tmp_path, {"name": "ehr", "kind": "fhir", "url": server.url}) as console:
        console.receive(4)

    assert parse_patient_query(*server.bodies) == {"identifier": ["P1"], "family": ["Doe"]}


@pytest.mark.parametrize("status", [404, 400, 412])
def test_an_unknown_patient_fails_the_delivery_without_naming_the_patient(fhir, server, status):
    issue = {"severity": "error", "diagnostics": 'Invalid match URL "Patient?identifier=urn:oid:1.2|MRN77"'}
    outcome = json.dumps({"resourceType": "OperationOutcome", "issue": [issue]})
    server.build_response = lambda body: (status, outcome)
    study = fhir.get_study_detail(fhir.receive(4, PatientID="MRN77"))

    assert study["state"] == "failed"
    assert "unknown patient" in study["reason"] and "MRN77" not in study["reason"]


@pytest.fixture
def token_server():
    with WebServer() as token_server:
        token_server.expires_in = 3600
        token_server.build_response = lambda body: (
            200,
            json.dumps(
                {"access_token": f"T{len(token_server.requests)}", "expires_in": token_server.expires_in}
            ),
        )
        yield token_server


@pytest.fixture
def oauth_destination(server, token_server):
    client = {"client_id": "cavum", "client_secret": "a:b c", "scope": "system/*.cu"}
    return {"name": "ehr", "kind": "fhir", "url": server.url, "token_url": token_server.url} | client


@pytest.mark.parametrize(("expires_in", "expected_tokens"), [(3600, ["T1", "T1"]), ("1", ["T1", "T2"])])
def test_an_access_token_is_reused_until_it_expires(
    server, token_server, oauth_destination, expires_in, expected_tokens
):
    token_server.expires_in = expires_in
    for _ in expected_tokens:
        check_connection(FhirDestination(**oauth_destination))

    _, headers, body = token_server.requests[0]
    assert parse_qs(body.decode()) == {"grant_type": ["client_credentials"], "scope": ["system/*.cu"]}
    assert headers["Authorization"] == f"Basic {base64.b64encode(b'cavum:a%3Ab+c').decode()}"
    assert [headers["Authorization"] for _, headers, _ in server.requests] == [
        f"Bearer {token}" for token in expected_tokens
    ]


def test_a_revoked_access_token_is_replaced(tmp_path, server, oauth_destination):
    build_success = server.build_response
    server.build_response = lambda body: build_success(body) if len(server.requests) > 1 else (401, "")
    with ConsoleHarness(tmp_path, oauth_destination) as console:
        assert console.get_study_detail(console.receive(4))["state"] == "delivered"

    assert [headers["Authorization"] for _, headers, _ in server.requests] == ["Bearer T1", "Bearer T2"]


@pytest.mark.parametrize("response", [(400, '{"error": "invalid_client"}'), (200, "<html>")])
def test_a_refused_token_request_is_a_transient_failure(server, token_server, oauth_destination, response):
    token_server.build_response = lambda body: response
    with pytest.raises(MessageError, match="no access token") as raised:
        check_connection(FhirDestination(**oauth_destination))

    assert not raised.value.permanent and not server.requests


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"client_secret": None}, "needs all of"),
        ({"token": "fixed"}, "not both"),
        ({"token_url": "http://login.example/token"}, "in the clear"),
    ],
)
def test_inconsistent_oauth_settings_are_rejected(oauth_destination, values, message):
    with pytest.raises(ValidationError, match=message):
        FhirDestination(**oauth_destination | values)


def test_a_whsec_secret_verifies_with_the_standardwebhooks_library(server):
    secret, other_secret = (f"whsec_{base64.b64encode(bytes([byte]) * 32).decode()}" for byte in (251, 7))
    check_connection(WebhookDestination(name="hook", url=server.url, secret=secret))

    ((_, headers, body),) = server.requests
    assert Webhook(secret).verify(body, dict(headers))["type"] == "cavum.ping"
    with pytest.raises(WebhookVerificationError):
        Webhook(other_secret).verify(body, dict(headers))
    with pytest.raises(ValidationError, match="must be base64"):
        WebhookDestination(name="hook", url=server.url, secret="whsec_not base64 at all!")


@pytest.mark.parametrize(
    ("destination_class", "values"), [(FhirDestination, {}), (WebhookDestination, {"secret": WEBHOOK_SECRET})]
)
def test_https_uses_the_system_authorities_and_reports_the_tls_error(
    tmp_path, monkeypatch, destination_class, values
):
    authority, server = CertificateAuthority(tmp_path / "authority"), WebServer()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*authority.issue_certificate("127.0.0.1"))
    server.socket = context.wrap_socket(server.socket, server_side=True)
    destination = destination_class(name="peer", url=server.url.replace("http:", "https:"), **values)
    with server:
        with pytest.raises(MessageError, match="certificate") as raised:
            check_connection(destination)
        # OpenSSL reads the system's trust store from this variable.
        monkeypatch.setenv("SSL_CERT_FILE", str(authority.file))
        check_connection(destination)

    assert len(server.requests) == 1 and "s3cret" not in str(raised.value)
