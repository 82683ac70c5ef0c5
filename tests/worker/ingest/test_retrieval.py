"""Fetching from Orthanc when the study has other objects, or some cannot be sent."""

import pytest
from pydicom import uid

from dicom_io.net.errors import PeerError
from tests.dicom_files import draw_head
from tests.servers import wait_until
from worker.db import Image
from worker.ingest.retrieval import fetch_study


@pytest.fixture(params=["get", "move", "wado"])
def harness(request, make_harness, orthanc):
    destination = orthanc.destination | {"retrieve": request.param}
    if request.param == "wado":
        destination = {"name": "orthanc", "kind": "dicomweb", "url": f"{orthanc.url}/dicom-web"}
    return make_harness(
        destinations=[destination], listener={"port": orthanc.cavum_port, "max_object_gb": 0.0005}
    )


def fetch_and_process(harness):
    try:
        return fetch_study(harness.settings, harness.database, harness.study_uid)
    finally:
        wait_until(lambda: harness.study.receiver is None)
        harness.advance_and_run()


def test_an_unsupported_class_in_a_series_does_not_lose_its_images(harness, orthanc):
    series = {"SeriesInstanceUID": uid.generate_uid()}
    word_capture = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    classes = [uid.EnhancedUSVolumeStorage, uid.UltrasoundImageStorage, "1.2.840.113619.4.30", word_capture]
    paths = [harness.create_image(SOPClassUID=sop_class, **series) for sop_class in classes]
    report_path = harness.create_image(None, SOPClassUID=uid.ComprehensiveSRStorage, Modality="SR")
    orthanc.upload_files([*paths, report_path])

    assert fetch_and_process(harness) == 3
    fetched_classes = {image.sop_class_uid for image in harness.list_rows(Image)}
    assert fetched_classes == {uid.UltrasoundImageStorage, word_capture, uid.ComprehensiveSRStorage}
    assert (harness.study.state, harness.study.width_mm) == ("delivered", 4.0)


def test_an_incomplete_fetch_is_shown_until_the_missing_image_arrives(harness, orthanc):
    instance_uid = uid.generate_uid()
    oversized_path = harness.create_image(pixels=draw_head(60, (900, 900)), SOPInstanceUID=instance_uid)
    orthanc.upload_files([harness.create_image(None), oversized_path])

    with pytest.raises(PeerError, match="incomplete fetch: orthanc sent 1 objects, and failed to send 1"):
        fetch_and_process(harness)
    assert harness.study.state == "failed"
    assert "incomplete fetch" in harness.study.reason

    study = harness.process_files(harness.create_image(60, SOPInstanceUID=instance_uid))
    assert (study.state, study.reason, study.width_mm) == ("delivered", None, 12.0)
