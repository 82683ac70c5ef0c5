import pytest
from pydicom.uid import generate_uid

from tests import requirements
from tests.dicom_files import get_numeric_values
from tests.servers import Pacs, Service
from tests.studies import WIDTHS_MM, write_image_file

WIDTH_CODE = "103355008"


def test_a_celery_worker_on_a_gpu_reports_the_widths_that_one_on_the_cpu_does(tmp_path, redis):
    files = {(uid := generate_uid()): write_image_file(tmp_path, uid, width) for width in WIDTHS_MM}
    reported_widths = []
    for device in (requirements.require_gpu(), "cpu"):
        values = {"broker_url": redis.url, "worker": {"device": device}}
        with Pacs() as pacs, Service(tmp_path / device, destinations=[pacs.destination], **values) as service:
            service.send_files(list(files.values()))
            service.wait_until_idle()
            assert {
                heartbeat.detail["device"]
                for heartbeat in service.list_heartbeats()
                if heartbeat.role == "worker"
            } == {device}
            reported_widths.append(
                [get_numeric_values(pacs.get_datasets("sr", uid)[0], WIDTH_CODE)[0] for uid in files]
            )
    assert reported_widths[0] == pytest.approx(reported_widths[1], abs=0.051)
