"""Every part of a study's result reaches HL7, FHIR and the webhook."""

import json

import hl7
import pytest
from fhir.resources.R4B.bundle import Bundle
from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.parser import parse_message

from models.conclusion import FLAG_LABELS
from models.tasks.definitions import MEASUREMENTS, MeasurementDefinition
from tests.dicom_files import FakeAnalyser
from tests.pacs_changes import create_rejection_note
from tests.worker.pipeline.analysers import (
    UNRECOGNISED,
    UNSIZED,
    WIDE_VENTRICLE,
    AbnormalAnalyser,
    DetailedAnalyser,
)

# 154 days before the harness's study date. The drawn head is of about 19 weeks.
LMP_AT_22_WEEKS = "20250928"


class Receivers:
    def __init__(self, console, ris, fhir_server, webhook_server):
        self.console, self.ris, self.fhir_server, self.webhook_server = (
            console,
            ris,
            fhir_server,
            webhook_server,
        )

    def parse_hl7(self):
        """Return the last message's OBX segments, by code and sub-ID."""
        text = self.ris.messages[-1]
        parse_message(text, validation_level=VALIDATION_LEVEL.STRICT).validate()
        segments = ([str(field) for field in segment] for segment in hl7.parse(text).segments("OBX"))
        return {f"{fields[3].split('^')[0]} {fields[4]}".strip(): fields for fields in segments}

    def parse_fhir(self):
        """Return the last bundle's resources, by code and focus."""
        body = self.fhir_server.bodies[-1]
        Bundle.model_validate_json(body)
        resources = [entry["resource"] for entry in json.loads(body)["entry"]]
        return {
            " ".join(
                [get_code(resource["code"]), *(focus["display"] for focus in resource.get("focus", ()))]
            ): resource
            for resource in resources
        }

    def parse_webhook(self):
        return json.loads(self.webhook_server.bodies[-1])


def get_code(concept):
    return concept["coding"][0]["code"]


@pytest.fixture
def receivers(message_console, ris, fhir_server, webhook_server):
    return Receivers(message_console, ris, fhir_server, webhook_server)


def test_a_width_that_is_wide_for_size_is_never_coded_normal(receivers):
    receivers.console.receive(8.6)

    segments, resources, body = receivers.parse_hl7(), receivers.parse_fhir(), receivers.parse_webhook()
    assert segments["conclusion"][5].startswith("csp-wide-for-size^") and segments["conclusion"][8] == "H"
    assert segments["csp_width_mm"][5:9] == ["8.6", "mm^^UCUM", "", "H"]
    assert segments["flags"][5].startswith("csp-wide-for-size^") and segments["checklist-csp"][8] == "A"
    assert list(map(get_code, resources["CAVUM"]["conclusionCode"])) == ["csp-wide-for-size"]
    assert get_code(resources["csp_width_mm"]["interpretation"][0]) == "H"
    assert body["flags"] == ["csp-wide-for-size"] and body["checklist"]["csp"] == "abnormal"
    # (8.6 - 3.74) / (0.15 * 3.74), for a BPD of 48.2 mm.
    assert float(segments["csp_width_z_score"][5]) == 8.7
    assert resources["csp_width_z_score"]["valueQuantity"]["value"] == 8.7
    assert body["reported_measurements"]["csp_width_mm"]["z_score"] == 8.7


def test_a_borderline_width_is_neither_flagged_nor_coded_normal(receivers):
    receivers.console.jobs["analyse"].analysers.get_analysers = lambda plan: [
        DetailedAnalyser(ventricle_mm=6)
    ]
    receivers.console.receive(5.2)

    segments, resources, body = receivers.parse_hl7(), receivers.parse_fhir(), receivers.parse_webhook()
    assert segments["conclusion"][5].startswith("borderline^CSP width borderline (5.2 mm, z +2.6)")
    assert (segments["conclusion"][8], *segments["csp_width_mm"][7:9]) == ("", "", "")
    assert "interpretation" not in resources["csp_width_mm"]
    assert (body["flags"], body["reported_measurements"]["csp_width_mm"]["interpretation"]) == (
        [],
        "borderline",
    )


def test_a_width_that_may_be_either_twins_is_not_concluded_normal(receivers):
    receivers.console.receive(4.0, StudyDescription="Twins")
    assert receivers.parse_hl7()["conclusion"][5].startswith("within-range^")
    assert list(map(get_code, receivers.parse_fhir()["CAVUM"]["conclusionCode"])) == ["within-range"]


def test_the_clinical_age_is_distinct_from_the_age_from_hc(receivers, monkeypatch):
    build_findings = FakeAnalyser.build_findings

    def build_findings_with_age(analyser, image):
        findings = build_findings(analyser, image)
        findings.measurements.update(gestational_age_weeks=19.5, hc_mm=160.0, bpd_mm=45.0, made_up_mm=1.5)
        return findings

    monkeypatch.setattr(FakeAnalyser, "build_findings", build_findings_with_age)
    monkeypatch.setitem(MEASUREMENTS, "made_up_mm", MeasurementDefinition("made_up_mm", "Made up", "head"))
    receivers.console.receive(8.6, LastMenstrualDate=LMP_AT_22_WEEKS)

    segments, resources, body = receivers.parse_hl7(), receivers.parse_fhir(), receivers.parse_webhook()
    assert "18185-9" not in segments.keys() | resources.keys()
    assert (segments["11930-5"][5], segments["clinical_age_days"][5]) == ("19.5", "154")
    assert resources["11930-5"]["valueQuantity"]["code"] == "wk"
    assert resources["clinical_age_days"]["valueQuantity"]["value"] == 154
    assert body["gestational_age"] == {"days": 154, "source": "image-header"}
    assert [flag.split("^")[0] for flag in segments["flags"][5].split("~")] == body["flags"]
    components = resources["flags"]["component"]
    assert [get_code(component["valueCodeableConcept"]) for component in components] == body["flags"]
    assert "head-small" in body["flags"] and segments["11984-2"][8] == "L"
    assert "outer to outer" in resources["11820-8"]["note"][0]["text"]
    assert float(segments["made_up_mm"][5]) == resources["made_up_mm"]["valueQuantity"]["value"] == 1.5


def test_each_twin_has_its_own_values_and_the_abnormal_one_decides(receivers):
    receivers.console.receive(4, StudyInstanceUID="1.2.3")
    for width_mm, label in ((4, "A"), (0, "B")):
        receivers.console.receive(width_mm, StudyInstanceUID="1.2.3", ImageComments=f"Twin {label}")

    segments, resources, body = receivers.parse_hl7(), receivers.parse_fhir(), receivers.parse_webhook()
    assert segments["conclusion"][5].startswith("not-visualised^")
    assert segments["csp_width_mm Fetus A"][5] == "4" and "csp_width_mm Fetus B" not in segments
    assert get_code(resources["fetus-conclusion Fetus B"]["valueCodeableConcept"]) == "not-visualised"
    # The first revision showed one fetus, and its unlabelled width must not stay current.
    assert (segments["csp_width_mm"][11], resources["csp_width_mm"]["status"]) == ("D", "entered-in-error")
    assert [(fetus["fetus"], fetus["flags"]) for fetus in body["fetuses"] if fetus["fetus"]] == [
        ("A", []),
        ("B", ["csp-not-visualised"]),
    ]


def test_a_rejection_withdraws_the_flags_and_z_scores_too(receivers):
    receivers.console.review(receivers.console.receive(8.6), "rejected")

    segments, resources, body = receivers.parse_hl7(), receivers.parse_fhir(), receivers.parse_webhook()
    for name in ("flags", "checklist-csp", "csp_width_z_score"):
        assert (segments[name][5], segments[name][11]) == ("", "W")
        assert not any(key.startswith("value") for key in resources[name])
    assert (body["flags"], body["measurements"], body["reported_measurements"]) == ([], {}, {})


def test_a_result_whose_image_the_pacs_withdraws_is_withdrawn(receivers):
    console = receivers.console
    path = console.create_image(43)
    for sent_path in (path, create_rejection_note([path])):
        console.send_files(sent_path)
        console.run_jobs()

    segments, resources, body = receivers.parse_hl7(), receivers.parse_fhir(), receivers.parse_webhook()
    assert segments["conclusion"][5].startswith("withdrawn^") and segments["csp_width_mm"][11] == "W"
    assert {resource["status"] for resource in resources.values()} == {"entered-in-error"}
    assert (body["status"], body["category"], body["measurements"]) == ("withdrawn", None, {})
    assert console.create_user_client().get("/api/quality").json()["scanners"] == []


@pytest.mark.parametrize(
    ("width_px", "mm_per_pixel", "flag"),
    [
        (UNRECOGNISED, None, "brain-not-recognised"),
        (UNSIZED, 0.2, "brain-not-recognised"),
        (WIDE_VENTRICLE, 0.2, "ventricle-wide"),
    ],
)
def test_an_abnormal_brain_without_a_csp_is_sent_listed_and_signed(receivers, width_px, mm_per_pixel, flag):
    console = receivers.console
    console.jobs["analyse"].analysers.get_analysers = lambda plan: [AbnormalAnalyser()]
    study_id = console.receive(width_px / 5, mm_per_pixel=mm_per_pixel)

    assert receivers.parse_hl7()["conclusion"][5].startswith(f"{flag}^")
    assert list(map(get_code, receivers.parse_fhir()["CAVUM"]["conclusionCode"])) == [flag]
    assert receivers.parse_webhook()["flags"] == [flag]
    client = console.create_user_client("reviewer")
    assert flag in client.get("/api/studies.csv?view=needs-review").text
    assert FLAG_LABELS[flag] in client.get(f"/studies/{study_id}").text
    assert console.review(study_id, "accepted").status_code == 200
    assert receivers.parse_hl7()["flags"][5].startswith(f"{flag}^")
