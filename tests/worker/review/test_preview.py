from tests.console import ConsoleHarness
from tests.servers import find_free_port


def test_a_rejection_is_described_for_each_destination(tmp_path, pacs):
    destinations = (
        pacs.destination | {"name": "default"},
        pacs.destination | {"name": "notes", "rejection_notes": True},
        pacs.destination | {"name": "segs", "outputs": ["seg"]},
        {"name": "ris", "kind": "hl7", "host": "127.0.0.1", "port": find_free_port()},
    )
    with ConsoleHarness(tmp_path, *destinations) as console:
        study = console.get_study_detail(console.receive(4))
        response = console.create_user_client("reviewer").post(
            f"/api/studies/{study['id']}/review?dry_run=true",
            json={"revision_id": study["revision_id"], "verdict": "rejected"},
        )

    default_text, notes_text, segs_text, ris_text = response.json()["destinations"]
    assert default_text.startswith("default keeps") and "gets a report of the rejection" in default_text
    assert notes_text.startswith("notes is asked by a rejection note to hide")
    assert segs_text.startswith("segs keeps") and "is not told" in segs_text
    assert ris_text.startswith("ris gets a corrected HL7 message")
