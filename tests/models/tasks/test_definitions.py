import subprocess
import sys

import pytest

from models.tasks.definitions import (
    MEASUREMENTS,
    STRUCTURES,
    MeasurementDefinition,
    get_measurement,
    update_measurements,
)
from tests.console import ConsoleHarness
from tests.dicom_files import find_content_items
from tests.worker.delivery.messages.receivers import MllpServer
from tests.worker.pipeline.analysers import DetailedAnalyser
from worker.db import Revision
from worker.pipeline.study_result import StudyResult


def test_a_measurement_added_to_the_table_reaches_the_sr_hl7_json_and_console(monkeypatch, tmp_path, pacs):
    definition = MeasurementDefinition(
        "mean_diameter_mm",
        "Mean head diameter",
        "head",
        ("99999-9", "LN", "Made-up diameter"),
        inputs=("bpd_mm", "ofd_mm"),
        derive=lambda bpd_mm, ofd_mm: (bpd_mm + ofd_mm) / 2,
    )
    monkeypatch.setitem(MEASUREMENTS, definition.name, definition)
    with MllpServer() as ris, ConsoleHarness(tmp_path, ris.destination, pacs.destination) as console:
        console.jobs["analyse"].analysers.get_analysers = lambda plan: [DetailedAnalyser()]
        study_id = console.receive(4)
        page = console.create_user_client("viewer").get(f"/studies/{study_id}").text
        with console.database.read() as session:
            result = StudyResult.from_json(session.get_one(Revision, console.study.revision_id).result)

    (item,) = find_content_items(pacs.get_datasets("sr")[0], "99999-9")
    assert item.MeasuredValueSequence[0].NumericValue == 54.2
    assert "|99999-9^Made-up diameter^LN||54.2|" in ris.messages[0]
    assert result.to_public_dict()["reported_measurements"]["mean_diameter_mm"]["value"] == 54.2
    assert "Mean head diameter" in page and "54.2 mm" in page


def test_a_measurement_that_is_not_defined_is_an_error_unless_its_name_defines_it():
    with pytest.raises(ValueError, match="'odd_index' is not in"):
        update_measurements({}, {"odd_index": 1})
    definition = get_measurement("pubic_symphysis_area_cm2")
    assert (definition.label, definition.structure) == ("Pubic symphysis area", "pubic-symphysis")


def test_the_table_names_known_structures_and_derives_in_dependency_order():
    underived_names = {name for name, definition in MEASUREMENTS.items() if definition.derive}
    for name, definition in MEASUREMENTS.items():
        assert definition.structure in STRUCTURES and not underived_names.intersection(definition.inputs), (
            name
        )
        underived_names.discard(name)


@pytest.mark.parametrize(("hc_mm", "age_weeks"), [(90, None), (175, 20.2), (235, 25.6), (245, None)])
def test_no_age_is_given_outside_its_formulas_range(hc_mm, age_weeks):
    assert update_measurements({}, {"hc_mm": hc_mm}).get("gestational_age_weeks") == age_weeks


def test_the_table_and_the_settings_import_no_numerical_library():
    script = "import sys, worker.config; print(*{'torch', 'cv2', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""
