import socket
import ssl

import hl7
import pytest
from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.parser import parse_message

from tests.certificates import CertificateAuthority
from tests.console import SPECIAL_CHARACTER_NAMES, ConsoleHarness
from tests.servers import find_free_port
from tests.worker.delivery.messages.receivers import MllpServer, build_acknowledgement
from worker.config.message_destinations import Hl7Destination
from worker.delivery.messages import mllp
from worker.delivery.messages.errors import MessageError
from worker.delivery.messages.sender import deliver_revision

MESSAGE = b"MSH|^~\\&|CAVUM||||20260301||ORU^R01|ID1|P|2.5.1\r"


@pytest.fixture
def console(tmp_path, ris):
    with ConsoleHarness(tmp_path, ris.destination) as console:
        yield console


def parse_and_validate(text):
    """Validate with hl7apy, which the sender does not use. Return the order, and the OBXs by code."""
    message = parse_message(text, validation_level=VALIDATION_LEVEL.STRICT)
    message.validate()
    order = message.oru_r01_patient_result.oru_r01_order_observation
    return order, {
        observation.obx.obx_3.ce_1.value: observation.obx for observation in order.oru_r01_observation
    }


def test_an_enlarged_cavum_is_flagged_and_preliminary(console, ris):
    study_id = console.receive(11.2, AccessionNumber="ACC7")

    order, values = parse_and_validate(*ris.messages)
    assert (order.obr.obr_18.value, order.obr.obr_25.value) == ("ACC7", "P")
    assert order.oru_r01_timing_qty.tq1.tq1_9.value.startswith("A^")
    width = values["csp_width_mm"]
    assert [field.value for field in (width.obx_5, width.obx_6, width.obx_7, width.obx_8, width.obx_11)] == [
        "11.2", "mm^^UCUM", "2-10", "H", "P"
    ]  # fmt: skip
    assert values["11820-8"].obx_5.value == "48.2"
    assert "certified medical device" in ris.messages[0]
    assert console.get_study_detail(study_id)["state"] == "delivered"


def test_the_message_does_not_use_the_order_numbers_of_the_radiologists_report(console, ris):
    console.receive(4, AccessionNumber="ACC7")

    obr = parse_and_validate(*ris.messages)[0].obr
    assert not obr.obr_2.value
    assert "ACC7" not in obr.obr_3.value and obr.obr_3.value.endswith("^CAVUM")
    assert obr.obr_4.ce_3.value == "99CAVUM"


def test_not_visualised_is_flagged_with_no_measurement_or_interpretation(console, ris):
    console.receive(0)

    values = parse_and_validate(*ris.messages)[1]
    assert values["flagged"].obx_8.value == "A"
    assert (
        values["conclusion"].obx_5.value.startswith("not-visualised^")
        and not values["conclusion"].obx_8.value
    )
    assert "csp_width_mm" not in values


def test_replay_and_review_update_one_order(console, ris):
    study_id = console.receive(4)
    console.replay(studies=[str(study_id)], model="second")
    console.review(study_id, "accepted")
    console.review(study_id, "corrected", 1.6)
    console.review(study_id, "rejected")

    sent_segments = [
        (order.obr, values["csp_width_mm"]) for order, values in map(parse_and_validate, ris.messages)
    ]
    assert [
        (obr.obr_25.value, obx.obx_11.value, obx.obx_5.value, obx.obx_8.value) for obr, obx in sent_segments
    ] == [
        ("P", "P", "4", "N"),
        ("P", "C", "5", "N"),
        ("F", "F", "5", "N"),
        ("C", "C", "1.6", "L"),
        ("C", "W", "", ""),
    ]
    assert len({obr.obr_3.value for obr, _ in sent_segments}) == 1
    assert len({message.split("|")[9] for message in ris.messages}) == 5
    assert "Test reviewer" in sent_segments[2][0].obr_32.value


def test_a_resent_message_is_the_same_bytes(console, ris):
    study_id = console.receive(4)
    console.replay(studies=[str(study_id)], action="resend")

    original_message, resent_message = ris.messages
    assert original_message == resent_message


def test_an_old_result_never_overwrites_a_later_one(console, ris):
    study = console.get_study_detail(console.receive(4))
    console.review(study["id"], "corrected", 11)

    with pytest.raises(MessageError, match="later result"):
        deliver_revision(
            console.database, console.settings, *console.settings.destinations, study["revision_id"]
        )
    assert len(ris.messages) == 2


@pytest.mark.parametrize("name", SPECIAL_CHARACTER_NAMES)
def test_delimiters_in_a_name_are_escaped(console, ris, name):
    console.receive(4, PatientName=name, PatientID="1|2^3&4~5", AccessionNumber='""')

    parse_and_validate(*ris.messages)
    message = hl7.parse(*ris.messages)
    component_groups = [group.split("^") for group in name.split("=") if group]
    for repetition, parts in enumerate(component_groups, 1):
        assert [
            message[f"PID.F5.R{repetition}.C{component}"] for component in range(1, len(parts) + 1)
        ] == parts
    assert message["PID.F3.R1.C1"] == "1|2^3&4~5"
    assert message["OBR.F18"] == '""' != str(message.segment("OBR")[18])


def test_a_refusal_fails_the_study_without_quoting_the_receiver(console, ris):
    ris.build_response = lambda message: build_acknowledgement(message, "AE")
    study = console.get_study_detail(console.receive(4))
    assert study["state"] == "failed" and "AE" in study["reason"] and "Doe" not in study["reason"]

    ris.build_response, admin = build_acknowledgement, console.create_user_client()
    (failure,) = admin.get("/api/status").json()["failures"]
    assert admin.post(failure["retry"]).status_code == 204
    console.run_jobs()
    assert console.get_study_detail(study["id"])["state"] == "delivered"


def test_a_patient_with_no_id_is_not_sent(console, ris):
    study = console.get_study_detail(console.receive(4, PatientID=""))

    assert not ris.messages and "no Patient ID" in study["reason"]


@pytest.mark.parametrize(
    ("response", "permanent"),
    [
        (lambda message: build_acknowledgement(message, "AR"), False),
        (lambda message: build_acknowledgement(message, "CR"), True),
        (lambda message: build_acknowledgement(message, "AA", "OTHER"), False),
        (lambda message: build_acknowledgement(message)[:-9], False),
        (lambda message: b"\x0bOK\x1c\r", False),
        (lambda message: b"\x0b\x1c\r", False),
        (lambda message: b"\x0bMSH|^~\\&|RIS\r\x1c\r", False),
        (lambda message: b"", False),
    ],
)
def test_only_a_matching_positive_acknowledgement_is_success(ris, response, permanent):
    ris.build_response = response
    with pytest.raises(MessageError) as raised:
        mllp.send_message(Hl7Destination(**ris.destination), MESSAGE)
    assert raised.value.permanent is permanent


def test_an_acknowledgement_with_line_feeds_is_accepted(ris):
    ris.build_response = lambda message: build_acknowledgement(message, "CA").replace(b"\rMSA", b"\r\nMSA")
    mllp.send_message(Hl7Destination(**ris.destination), MESSAGE)
    assert ris.messages == [MESSAGE.decode()]


def test_tls_requires_a_trusted_certificate(tmp_path):
    authority, ris = CertificateAuthority(tmp_path / "authority"), MllpServer()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*authority.issue_certificate("127.0.0.1"))
    ris.socket = context.wrap_socket(ris.socket, server_side=True)
    with ris:
        with pytest.raises(MessageError, match="certificate"):
            mllp.send_message(Hl7Destination(**ris.destination, tls=True), MESSAGE)
        mllp.send_message(Hl7Destination(**ris.destination, tls=True, ca_file=authority.file), MESSAGE)
    assert ris.messages == [MESSAGE.decode()]


def test_an_unresponsive_receiver_times_out():
    with (
        socket.create_server(("127.0.0.1", 0)) as unresponsive_socket,
        pytest.raises(MessageError, match="timed out"),
    ):
        mllp.send_message(
            Hl7Destination(
                name="ris", host="127.0.0.1", port=unresponsive_socket.getsockname()[1], timeout_s=0.1
            ),
            MESSAGE,
        )


def test_a_result_waits_for_a_receiver_that_is_down(tmp_path):
    with ConsoleHarness(
        tmp_path, {"name": "ris", "kind": "hl7", "host": "127.0.0.1", "port": find_free_port()}
    ) as console:
        assert console.get_study_detail(console.receive(4))["state"] == "sending"
        assert console.create_user_client().post("/api/destinations/ris/echo").json()["answered"] is False


def test_the_filler_number_is_stable_within_a_study_and_differs_between_patients(console, ris):
    console.receive(4, StudyInstanceUID="1.2.3")
    console.receive(11, StudyInstanceUID="1.2.3", IssuerOfPatientID="HOSPITAL")
    console.receive(4, StudyInstanceUID="1.2.3", PatientName="Another^Patient")

    first_number, revised_number, other_patient_number = (
        parse_and_validate(message)[0].obr.obr_3.value for message in ris.messages
    )
    assert first_number == revised_number != other_patient_number
