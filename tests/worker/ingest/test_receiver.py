import errno
import os

import pydicom
import pytest
from pydicom import uid
from pynetdicom.dsutils import split_dataset
from sqlalchemy import text

from dicom_io.net.errors import UnreachableError
from tests import requirements, servers
from tests.dicom_files import save_dataset
from worker.db import Analysis, Image
from worker.ingest.receiver import InstanceReceiver
from worker.pipeline.image_result import InstanceResult
from worker.spool import Spool


def read_encoded_dataset(path):
    return path.read_bytes()[split_dataset(path)[1] :]


def test_every_scanner_file_is_stored_unchanged(harness):
    files = sorted(requirements.require_shared_path("scanners").glob("*.dcm"))
    assert len(files) == 16
    harness.send_files(*files)

    for file, image in zip(files, harness.list_rows(Image), strict=True):
        spooled_path = harness.spool.get_path(image.path)
        assert read_encoded_dataset(spooled_path) == read_encoded_dataset(file)
        assert split_dataset(spooled_path)[0].TransferSyntaxUID == split_dataset(file)[0].TransferSyntaxUID


def test_private_and_non_image_objects_do_not_abort_the_association(harness, tmp_path):
    non_image_files = []
    for sop_class in ("1.3.46.670589.2.5.1.1", uid.ComprehensiveSRStorage, uid.EncapsulatedPDFStorage):
        dataset = pydicom.dcmread(harness.create_image(SOPClassUID=sop_class))
        del dataset.PixelData
        non_image_files.append(save_dataset(dataset, tmp_path / f"{sop_class}.dcm"))

    study = harness.process_files(*non_image_files, harness.create_image(20), *non_image_files)
    assert (study.state, study.width_mm, study.conflict) == ("delivered", 4.0, None)
    statuses = [
        InstanceResult.from_json(analysis.findings).status for analysis in harness.list_rows(Analysis)
    ]
    assert statuses == ["not-applicable"] * 3 + ["measured"]


def test_the_file_is_synced_before_the_row_is_written_and_both_before_the_response(harness, monkeypatch):
    image_counts_by_inode, original_fsync = {}, os.fsync

    def record_fsync(descriptor):
        original_fsync(descriptor)
        image_counts_by_inode[os.fstat(descriptor).st_ino] = len(harness.list_rows(Image))

    monkeypatch.setattr(os, "fsync", record_fsync)
    association = servers.associate_for_files(harness.port, [head_path := harness.create_image()])
    assert servers.store_file(association, head_path) == 0

    (image,) = harness.list_rows(Image)
    spooled_path = harness.spool.get_path(image.path)
    assert (
        image_counts_by_inode[spooled_path.stat().st_ino]
        == image_counts_by_inode[spooled_path.parent.stat().st_ino]
        == 0
    )
    with harness.database.read() as session:
        assert session.scalar(text("PRAGMA synchronous")) == 2, "FULL"
    association.release()


def test_uids_are_not_used_in_file_paths(make_harness, pacs, database):
    harness = make_harness(destinations=[pacs.destination], **database)
    harness.send_files(
        harness.create_image(
            SOPInstanceUID="../../escape", StudyInstanceUID="/escape", PatientName="Nul\0^Name"
        )
    )

    assert not list(harness.directory.rglob("*escape*"))
    assert harness.list_spool_files() == [harness.spool.get_path(harness.list_rows(Image)[0].path)]


def test_a_nearly_full_disk_refuses_until_space_is_free(make_harness, monkeypatch):
    harness = make_harness(retention={"refuse_below_gb": 1})
    association = servers.associate_for_files(harness.port, [head_path := harness.create_image()])
    monkeypatch.setattr(Spool, "get_free_gb", lambda self: 0.9)
    assert servers.store_file(association, head_path) == 0xA700
    assert not harness.list_spool_files()
    assert not harness.list_rows(Image)

    monkeypatch.setattr(Spool, "get_free_gb", lambda self: 1.1)
    assert servers.store_file(association, head_path) == 0
    association.release()


def test_a_failed_sync_is_not_acknowledged(harness, monkeypatch):
    harness.send_files(harness.create_image())

    def fail_fsync(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_fsync)
    assert servers.send_files(harness.port, [harness.create_image()]) == [0xA700]
    assert len(harness.list_spool_files()) == len(harness.list_rows(Image)) == 1


def test_an_object_over_the_limit_is_refused_and_the_association_continues(make_harness):
    harness = make_harness(listener={"max_object_gb": 0.0002})
    oversized_path = harness.create_image(pixels=[pydicom.dcmread(harness.create_image()).pixel_array] * 3)

    assert servers.send_files(harness.port, [oversized_path, harness.create_image()]) == [0xC000, 0]
    assert len(harness.list_spool_files()) == 1


def test_a_new_listener_closes_the_sessions_of_the_previous_one(harness):
    association = servers.associate_for_files(harness.port, [head_path := harness.create_image()])
    servers.store_file(association, head_path)

    InstanceReceiver(harness.settings, harness.database, harness.study.receiver).close_orphaned_sessions()
    assert harness.advance_and_run(2.1).state == "delivered"
    association.release()


@pytest.mark.parametrize(
    ("calling", "called", "expected_error"),
    [
        ("PACS", "CAVUM", None),
        ("PACS", "CAVUM-SAG", None),
        ("PACS", "OTHER", "Called AE title"),
        ("UNKNOWN", "CAVUM", "Calling AE title"),
        ("REMOTE", "CAVUM", "Calling AE title"),
    ],
)
def test_senders_are_identified_by_ae_title_and_address(make_harness, calling, called, expected_error):
    senders = [
        {"ae_title": "PACS", "address": "127.0.0.0/24"},
        {"ae_title": "REMOTE", "address": "192.0.2.7"},
    ]
    harness = make_harness(listener={"senders": senders}, routes=[{"name": "r", "called_ae": "cavum-*"}])

    if expected_error is None:
        harness.send_files(harness.create_image(), calling=calling, called=called)
    else:
        with pytest.raises(UnreachableError, match=expected_error):
            harness.send_files(harness.create_image(), calling=calling, called=called)
