"""Storage commitment, DICOMweb and retrieval, against Orthanc."""

from unittest.mock import Mock

import pydicom
import pytest

from dicom_io.net.errors import PeerError
from tests.servers import wait_until
from worker.db import Image, Receipt, Revision, Study
from worker.delivery.clients import echo_destination
from worker.ingest import retrieval
from worker.ingest.retrieval import fetch_study, find_studies
from worker.studies.revisions import request_revision


@pytest.fixture(params=["get", "move", "wado"])
def archive_harness(request, make_harness, orthanc):
    destination = orthanc.destination | {"retrieve": request.param}
    if request.param == "wado":
        destination = {"name": "orthanc", "kind": "dicomweb", "url": f"{orthanc.url}/dicom-web"}
    return make_harness(destinations=[destination], listener={"port": orthanc.cavum_port})


def list_modalities(orthanc, harness):
    return sorted(dataset.Modality for dataset in orthanc.download_datasets(harness.study_uid))


def test_fetching_waits_only_for_running_workers_with_a_backlog(harness, monkeypatch):
    monkeypatch.setattr(retrieval, "MAX_BACKLOG_IMAGES", 1)
    sleep_calls = []
    monkeypatch.setattr(
        retrieval, "time", Mock(sleep=lambda _: sleep_calls.append(harness.run_jobs("analyse")))
    )
    harness.send_files(harness.create_image(), harness.create_image())
    retrieval.wait_for_workers(harness.database)
    assert not sleep_calls

    harness.run_jobs("analyse")
    harness.send_files(harness.create_image(), harness.create_image())
    retrieval.wait_for_workers(harness.database)
    assert len(sleep_calls) == 1

    harness.send_files(harness.create_image(), harness.create_image())
    harness.advance_clock(minutes=1)
    retrieval.wait_for_workers(harness.database)
    assert len(sleep_calls) == 1


def test_a_study_is_found_retrieved_and_reported(archive_harness, orthanc):
    harness, accession = archive_harness, archive_harness.study_uid[-12:]
    dataset = pydicom.dcmread(path := harness.create_image(60, AccessionNumber=accession))
    dataset.compress(pydicom.uid.RLELossless)
    dataset.save_as(path)
    orthanc.upload_files([harness.create_image(None, AccessionNumber=accession), path])
    echo_destination(harness.settings, harness.settings.destinations[0])

    assert find_studies(harness.settings, AccessionNumber=accession) == [harness.study_uid]
    assert fetch_study(harness.settings, harness.database, harness.study_uid) == 2
    wait_until(lambda: harness.study.receiver is None)
    study = harness.advance_and_run()
    assert (study.state, study.width_mm) == ("delivered", 12.0)
    assert {"SEG", "SR"} < set(list_modalities(orthanc, harness))
    with pytest.raises(PeerError, match="no archive has images"):
        fetch_study(harness.settings, harness.database, "1.2.3.404")


def test_a_comparison_after_retention_fetches_its_images_and_sends_nothing(archive_harness, orthanc):
    harness = archive_harness
    orthanc.upload_files([head_path := harness.create_image(20), harness.create_image(60)])
    study = harness.process_files(head_path)
    harness.run_retention(days=31)
    assert not harness.list_spool_files()
    initial_modalities = list_modalities(orthanc, harness)

    with harness.database.write() as session:
        request_revision(session, study, compare=True)
    harness.advance_and_run()
    comparison = harness.list_rows(Revision)[-1]
    assert (comparison.state, comparison.width_mm, comparison.compare) == ("done", 4.0, True)
    assert len(harness.list_rows(Image)) == 1
    assert list_modalities(orthanc, harness) == initial_modalities


def test_a_late_image_after_retention_is_reported_with_the_earlier_ones(make_harness, orthanc):
    harness = make_harness(destinations=[orthanc.destination])
    orthanc.upload_files([first_path := harness.create_image(60)])
    harness.process_files(first_path)
    harness.run_retention(days=31)

    harness.process_files(harness.create_image(20))
    study = harness.advance_and_run()
    assert (study.state, study.category) == ("delivered", "enlarged")
    assert [(revision.state, revision.category) for revision in harness.list_rows(Revision)] == [
        ("done", "enlarged")
    ] * 2
    # The conclusion is unchanged, so the second revision is not sent.
    assert list_modalities(orthanc, harness).count("SR") == 1


def test_a_replay_whose_images_cannot_be_retrieved_fails_with_the_reason(make_harness, orthanc):
    harness = make_harness(destinations=[orthanc.destination])
    study = harness.process_files(harness.create_image())
    harness.run_retention(days=31)
    with harness.database.write() as session:
        request_revision(session, study)

    assert harness.advance_and_run().width_mm == 4.0
    replay = harness.list_rows(Revision)[-1]
    assert replay.state == "failed"
    assert "retention has removed 1 of its images" in replay.reason


def test_a_committed_result_can_be_purged_and_an_uncommitted_one_is_resent(make_harness, orthanc):
    destination = orthanc.destination | {"storage_commitment": True}
    harness = make_harness(destinations=[destination], listener={"port": orthanc.cavum_port})
    harness.process_files(harness.create_image())
    orthanc.request_api("DELETE", f"/instances/{orthanc.find_instance_ids(harness.study_uid)[0]}")
    harness.run_retention(days=31)
    assert len(harness.list_spool_files()) == 4

    def list_receipt_states():
        return sorted(receipt.state for receipt in harness.list_rows(Receipt))

    harness.run_jobs("commit")
    wait_until(lambda: list_receipt_states() == ["committed", "committed", "pending"])
    harness.advance_clock(minutes=11)
    harness.advance_and_run()
    wait_until(lambda: list_receipt_states() == ["committed"] * 3)
    assert len(orthanc.find_instance_ids(harness.study_uid)) == 3
    harness.run_retention(days=31)
    assert not harness.list_spool_files()


def test_commitment_reported_on_the_same_association_is_recorded(make_harness, pacs):
    harness = make_harness(destinations=[pacs.destination | {"storage_commitment": True}])
    harness.process_files(harness.create_image())

    wait_until(
        lambda: (
            harness.advance_and_run(3601)
            and {receipt.state for receipt in harness.list_rows(Receipt)} == {"committed"}
        )
    )


def test_a_wrong_dicomweb_address_is_retried_and_not_counted_as_delivered(make_harness, orthanc):
    harness = make_harness(
        destinations=[{"name": "web", "kind": "dicomweb", "url": f"{orthanc.url}/nothing"}]
    )
    harness.process_files(harness.create_image())

    assert [(study.state, study.reason) for study in harness.list_rows(Study)] == [
        ("sending", "web: HTTP status 404")
    ]


@pytest.mark.parametrize(
    "routes",
    [[{"name": "scanner", "calling_ae": "SCANNER"}], [{"name": "renamed"}]],
    ids=["no route matches the archive", "another route matches"],
)
def test_images_fetched_again_are_not_routed_again(make_harness, orthanc, routes):
    initial_harness = make_harness(destinations=[orthanc.destination], routes=[{"name": "scanner"}])
    orthanc.upload_files([head_path := initial_harness.create_image(20)])
    study = initial_harness.process_files(head_path)
    initial_harness.run_retention(days=31)

    harness = make_harness(destinations=[orthanc.destination], routes=routes)
    with harness.database.write() as session:
        request_revision(session, study, compare=True)
    assert harness.advance_and_run().plan == study.plan
    assert [(revision.state, revision.width_mm) for revision in harness.list_rows(Revision)] == [
        ("done", 4.0)
    ] * 2
