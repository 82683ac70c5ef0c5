"""The studies and events that a fault-injection run sends, and the verification of their results."""

import io
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pydicom
from fastapi.testclient import TestClient
from pydicom.uid import generate_uid
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from dicom_io.integrity import matches_derived_uid
from dicom_io.net.errors import PeerError
from tests import servers
from tests.console import TEST_ACTOR
from tests.dicom_files import iterate_content_items
from tests.pacs_changes import (
    create_corrected_copy,
    create_rejection_note,
    get_predecessor_uid,
    list_visible_results,
)
from tests.studies import ACCESSION, NAME, PATIENT_ID, WIDTHS_MM, write_image_file
from worker.auth import tokens
from worker.auth.roles import Role
from worker.db import Analysis, Image, Output, Revision, Study
from worker.spool import Spool
from worker.studies.queries import load_result
from worker.web.app import create_app

OUT_OF_RESOURCES = 0xA700
OTHER_PATIENT_ID = f"{PATIENT_ID}-2"


@dataclass
class Exam:
    """One study as the PACS has it."""

    uid: str = field(default_factory=generate_uid)
    paths: list[Path] = field(default_factory=list)
    """The files as the scanner wrote them, each named for its SOP Instance UID."""
    head_uids: set[str] = field(default_factory=set)
    withdrawn_uids: set[str] = field(default_factory=set)
    note_uids: set[str] = field(default_factory=set)
    identity: dict[str, str] = field(
        default_factory=lambda: {"PatientID": PATIENT_ID, "PatientName": NAME, "AccessionNumber": ACCESSION}
    )
    change_count: int = 0
    """How many revisions the events may have caused."""

    @property
    def has_obsolete_record(self):
        return self.identity["PatientID"] != PATIENT_ID


class Workload:
    """Sends studies, each followed by one of `events` on an earlier study, and acts as the archive."""

    def __init__(self, directory, service, rng):
        self.directory, self.service, self.rng = directory, service, rng
        self.spool = Spool(service.settings)
        self.exams, self.acknowledged_uids, self.reported_study_uids = [], set(), set()
        self.stored_objects = []
        """The bytes of each instance that the archive stored, in order."""
        self.event_counts = Counter()
        self.events = [
            self._resend_images,
            self._send_images_slowly,
            self._forward_results,
            self._correct_identity,
            self._withdraw_head,
            self._withdraw_before_sending,
            self._damage_result,
            self._damage_image,
            self._move_exam,
            self._merge_exam,
        ]
        self._event_queue, self._study_uids_to_damage = [], set()
        self._copy_paths = {}
        """By SOP Instance UID: the file with which the PACS gave a moved image to the other patient."""
        app = create_app(service.settings, service.database)
        with service.database.write() as session:
            secret = tokens.add_token(session, TEST_ACTOR, "administrator", Role.ADMIN, None, None)
        self._admin_client = TestClient(
            app, service.url, raise_server_exceptions=False, headers={"Authorization": f"Bearer {secret}"}
        )

    def send_study(self):
        exam = Exam()
        self._send_files(
            [self._create_image(exam, None), self._create_image(exam, self.rng.choice(WIDTHS_MM))]
        )
        self.exams.append(exam)
        self._event_queue = self._event_queue or self.rng.sample(self.events, len(self.events))
        event = self._event_queue.pop()
        event(self.rng.choice([exam for exam in self.exams[-10:] if not exam.has_obsolete_record]))
        self.event_counts[event.__name__.strip("_")] += 1

    def handle_store(self, dataset, data):
        """Return the archive's status. To test repairs, it refuses some reports and truncates their files."""
        if dataset.Modality == "SR" and dataset.StudyInstanceUID in self._study_uids_to_damage:
            with suppress(SQLAlchemyError):
                self._truncate_file(Output, dataset.SOPInstanceUID)
                self._study_uids_to_damage.discard(dataset.StudyInstanceUID)
            return OUT_OF_RESOURCES
        self.stored_objects.append(data)
        if dataset.Modality == "SR":
            self.reported_study_uids.add(dataset.StudyInstanceUID)
        return 0

    def _resend_images(self, exam):
        self._send_files(self.rng.sample(exam.paths, 2))

    def _send_images_slowly(self, exam):
        for width_mm in (self.rng.choice(WIDTHS_MM), None, self.rng.choice(WIDTHS_MM)):
            self._send_files([self._create_image(exam, width_mm)])
            time.sleep(self.rng.uniform(0, 0.4))

    def _forward_results(self, exam):
        """Send results back under new SOP Instance UIDs, as some archives forward them."""
        paths = []
        for data in self.stored_objects[-3:]:
            dataset = pydicom.dcmread(io.BytesIO(data))
            dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = generate_uid()
            paths.append(self.directory / f"{dataset.SOPInstanceUID}.dcm")
            dataset.save_as(paths[-1])
        self._send_files(paths, calling="PACS")

    def _correct_identity(self, exam):
        exam.change_count += 1
        keyword = self.rng.choice(["PatientName", "AccessionNumber"])
        prefix = "Quennell^Ysolde" if keyword == "PatientName" else f"{ACCESSION}-"
        exam.identity[keyword] = f"{prefix}{exam.change_count}"
        jpeg_quality = self.rng.choice([None, 90])
        self._send_files(
            [create_corrected_copy(path, jpeg_quality, **exam.identity) for path in exam.paths], "PACS"
        )

    def _withdraw_head(self, exam):
        uid = next(path.stem for path in exam.paths if path.stem in exam.head_uids)
        self._send_files([self._create_image(exam, self.rng.choice(WIDTHS_MM))])
        self._send_note(exam, self.directory / f"{uid}.dcm")

    def _withdraw_before_sending(self, exam):
        path = self._create_image(exam, max(WIDTHS_MM))
        self._send_note(exam, path)
        self._send_files([path])

    def _damage_result(self, exam):
        self._study_uids_to_damage.add(exam.uid)
        self._correct_identity(exam)

    def _damage_image(self, exam):
        path = next(path for path in exam.paths if path.stem in exam.head_uids)
        while True:
            with suppress(SQLAlchemyError):
                self._truncate_file(Image, path.stem)
                break
            time.sleep(0.2)
        exam.change_count += 2
        self._send_files([path])

    def _move_exam(self, exam):
        """Reassign `exam` to another patient. Withdrawn images and notes stay in the old record."""
        exam.identity["PatientID"] = OTHER_PATIENT_ID
        copy_paths = {
            path.stem: create_corrected_copy(path, **exam.identity)
            for path in exam.paths
            if path.stem not in exam.withdrawn_uids
        }
        self._copy_paths |= copy_paths
        self.acknowledged_uids -= exam.withdrawn_uids | exam.note_uids
        self._send_files(copy_paths.values(), "PACS")
        self._resolve_conflict(exam, "move")

    def _merge_exam(self, exam):
        """Continue `exam` under another Patient ID, and merge the two records."""
        exam.identity["PatientID"] = OTHER_PATIENT_ID
        path = self._create_image(exam, self.rng.choice(WIDTHS_MM))
        self._copy_paths[path.stem] = create_corrected_copy(path, **exam.identity)
        self._send_files([self._copy_paths[path.stem]])
        self._resolve_conflict(exam, "merge")

    def _resolve_conflict(self, exam, action):
        """Call the API until it has taken effect. The scanner then sends a head with the old identity."""
        source_query = select(Study).filter_by(study_uid=exam.uid, patient_id=PATIENT_ID)
        pending_query = (
            select(Analysis.id).filter_by(state="pending").join(Study).filter_by(study_uid=exam.uid)
        )

        def try_resolution():
            with suppress(SQLAlchemyError):
                with self.service.database.read() as session:
                    source, is_pending = session.scalar(source_query), session.scalar(pending_query)
                if not (source.replaced_by_id or is_pending):
                    self._admin_client.post(f"/api/studies/{source.id}/resolve", json={"action": action})
                return source.replaced_by_id

        servers.wait_until(try_resolution, 300)
        exam.change_count += 2
        self._send_files([self._create_image(exam, self.rng.choice(WIDTHS_MM))])

    def _truncate_file(self, table, sop_instance_uid):
        query = select(table.path).filter_by(sop_instance_uid=sop_instance_uid).order_by(table.id)
        with (
            self.service.database.read() as session,
            self.spool.get_path(session.scalar(query)).open("r+b") as file,
        ):
            file.truncate(1000)

    def _create_image(self, exam, width_mm):
        exam.paths.append(path := write_image_file(self.directory, exam.uid, width_mm))
        self.acknowledged_uids.add(path.stem)
        if width_mm:
            exam.head_uids.add(path.stem)
            exam.change_count += 1
        return path

    def _send_note(self, exam, path):
        exam.head_uids.remove(path.stem)
        exam.withdrawn_uids.add(path.stem)
        exam.change_count += 1
        note = create_rejection_note([path], self.rng.choice(["113001", "113037", "113039"]))
        exam.note_uids.add(note.stem)
        self.acknowledged_uids.add(note.stem)
        self._send_files([note], "PACS")

    def _send_files(self, paths, calling="SCANNER"):
        """Send as a scanner does: retry each file until it is acknowledged."""
        pending_paths = list(paths)
        while pending_paths:
            with suppress(PeerError, RuntimeError):
                association = servers.associate_for_files(self.service.port, pending_paths, calling=calling)
                while pending_paths and servers.store_file(association, pending_paths[0]) == 0:
                    pending_paths.pop(0)
                association.release()
            time.sleep(0.2 if pending_paths else 0)

    def verify_outcome(self, studies):
        """Assert that nothing is lost, duplicated or filed under an obsolete identity. Return a summary."""
        expected_states = [(exam.uid, "delivered", None) for exam in self.exams]
        expected_states += [(exam.uid, "obsolete", None) for exam in self.exams if exam.has_obsolete_record]
        states = [(study.study_uid, study.state, study.conflict) for study in studies]
        assert Counter(states) == Counter(expected_states)
        studies_by_uid = {study.study_uid: study for study in studies if study.state == "delivered"}
        self._verify_images()
        contents, datasets = {}, []
        for data in self.stored_objects:
            dataset = pydicom.dcmread(io.BytesIO(data))
            if dataset.SOPInstanceUID not in contents:
                datasets.append(dataset)
                (path := self.directory / "result.dcm").write_bytes(data)
                assert matches_derived_uid(path, dataset.SOPInstanceUID), "a damaged result was sent"
            assert contents.setdefault(dataset.SOPInstanceUID, data) == data, "one UID with two contents"
        for exam in self.exams:
            self._verify_exam(
                exam,
                studies_by_uid[exam.uid],
                [dataset for dataset in datasets if dataset.StudyInstanceUID == exam.uid],
            )
        return (
            f"{len(self.exams)} studies, {len(self.acknowledged_uids)} images, {len(contents)} results, "
            f"{len(self.stored_objects) - len(contents)} resent unchanged, events: {dict(self.event_counts)}"
        )

    def _verify_images(self):
        with self.service.database.read() as session:
            images = session.scalars(select(Image).join(Study).filter_by(replaced_by_id=None)).all()
            analysed_ids = set(session.scalars(select(Analysis.image_id).filter_by(state="done")))
        assert sorted(image.sop_instance_uid for image in images) == sorted(self.acknowledged_uids)
        withdrawn_uids = {uid for exam in self.exams for uid in exam.withdrawn_uids}
        withdrawn_uids &= self.acknowledged_uids
        assert {image.sop_instance_uid for image in images if image.id not in analysed_ids} == withdrawn_uids
        for image in images:
            uid = image.sop_instance_uid
            sent_path = self._copy_paths.get(uid, self.directory / f"{uid}.dcm")
            assert pydicom.dcmread(self.spool.get_path(image.path)) == pydicom.dcmread(sent_path)

    def _verify_exam(self, exam, study, datasets):
        visible_results = list_visible_results(datasets)
        for dataset in visible_results:
            assert {keyword: dataset.get(keyword) for keyword in exam.identity} == exam.identity
            assert not _get_referenced_image_uids(dataset) & exam.withdrawn_uids
        reports = [dataset for dataset in datasets if dataset.Modality == "SR"]
        assert len(reports) <= exam.change_count, "a revision with no change"
        reports = [report for report in reports if report.PatientID == study.patient_id]
        numbers = [report.InstanceNumber for report in reports]
        assert numbers == sorted(set(numbers)), "revisions out of order"
        assert {get_predecessor_uid(report) for report in reports} <= {
            None,
            *(report.SOPInstanceUID for report in reports),
        }

        with self.service.database.read() as session:
            current_revision = session.get(Revision, study.revision_id)
            query = select(Revision).filter_by(study_id=study.id).order_by(Revision.id.desc())
            sent_result, latest_result = load_result(current_revision), load_result(session.scalar(query))
        assert reports[-1] in visible_results and reports[-1].InstanceNumber == current_revision.number
        assert {image.sop_instance_uid for image in latest_result.reported} == exam.head_uids, (
            "a head was left out"
        )
        assert (sent_result.conclusion.category, sent_result.flags) == (
            latest_result.conclusion.category,
            latest_result.flags,
        )
        segmented_uids = {
            uid
            for dataset in visible_results
            if dataset.Modality == "SEG"
            for uid in _get_referenced_image_uids(dataset)
        }
        assert {image.sop_instance_uid for image in sent_result.key_images} <= segmented_uids


def _get_referenced_image_uids(dataset):
    if dataset.Modality != "SR":
        return {item.ReferencedSOPInstanceUID for item in dataset.get("SourceImageSequence", ())}
    images = (item for item in iterate_content_items(dataset) if item.ValueType == "IMAGE")
    return {item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for item in images}
