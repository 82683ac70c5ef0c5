"""The attributes of every result: the source's patient and study, the equipment, content-derived UIDs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset

from dicom_io import normalisation
from dicom_io.header import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION, PRODUCT, SERIES_SUFFIX, VERSION
from dicom_io.instance import Instance
from dicom_io.parsing import PIXEL_DATA, get_text
from dicom_io.results.encoded_dataset import UTF_8, EncodedDataset, encode_long_header
from dicom_io.results.reference import EncodedInstance, ResultKind, ResultReference
from dicom_io.results.source_text import copy_source_text
from dicom_io.ultrasound_builder import build_ultrasound_instance

DEVICE_UID = normalisation.derive_uid(PRODUCT, "device")
SERIES_NUMBER_BASES: dict[ResultKind, int] = {
    "capture": 9000,
    "sr": 9100,
    "ob-sr": 9200,
    "rejection": 9300,
    "pdf": 9400,
    "seg": 10000,
}
# Required by highdicom's constructors, and replaced by `encode_instance`.
PLACEHOLDER_ARGUMENTS: dict[str, Any] = {
    "series_instance_uid": "2.25.1",
    "series_number": 1,
    "sop_instance_uid": "2.25.2",
    "instance_number": 1,
    "manufacturer": PRODUCT,
}


@dataclass(frozen=True)
class SourceImageReference:
    """A source image, or one frame of it."""

    series_uid: str
    sop_class_uid: str
    sop_instance_uid: str
    frame: int | None = None


def build_sop_reference(target: SourceImageReference | ResultReference) -> EncodedDataset:
    return EncodedDataset(
        ReferencedSOPClassUID=target.sop_class_uid,
        ReferencedSOPInstanceUID=target.sop_instance_uid,
        ReferencedFrameNumber=target.frame if isinstance(target, SourceImageReference) else None,
    )


def build_hierarchical_references(
    study_uid: str, targets: Iterable[SourceImageReference | ResultReference]
) -> list[EncodedDataset]:
    """Return the value of a sequence that lists `targets` under their study and series."""
    series: dict[str, dict[str, EncodedDataset]] = {}
    for target in targets:
        instances = series.setdefault(target.series_uid, {})
        instances[target.sop_instance_uid] = build_sop_reference(target).replace(ReferencedFrameNumber=None)
    series_items = [
        EncodedDataset(SeriesInstanceUID=series_uid, ReferencedSOPSequence=references.values())
        for series_uid, references in series.items()
    ]
    return [EncodedDataset(StudyInstanceUID=study_uid, ReferencedSeriesSequence=series_items)]


@cache
def build_placeholder_dataset() -> Dataset:
    """Return a valid source image for highdicom's templates. It refuses most real ones, and any cine."""
    return build_ultrasound_instance(np.zeros((8, 8), np.uint8), None)


def build_template(dataset: Dataset) -> EncodedDataset:
    """Encode `dataset` without its creation times, which would make a repeated result differ."""
    return EncodedDataset.from_elements(element for element in dataset if element.tag != PIXEL_DATA).replace(
        SpecificCharacterSet=UTF_8,
        Manufacturer=PRODUCT,
        ManufacturerModelName=PRODUCT,
        SoftwareVersions=VERSION,
        InstanceCreationDate=None,
        InstanceCreationTime=None,
        DateOfSecondaryCapture=None,
        TimeOfSecondaryCapture=None,
        ContributingEquipmentSequence=None,
    )


def get_acquisition_timestamp(source: Instance) -> datetime:
    """Return the most specific acquisition time in the header, in its time zone or else the server's."""
    timestamp = datetime(1970, 1, 1)
    for stage in ("Content", "Acquisition", "Series", "Study"):
        if day := normalisation.normalise_date(get_text(source.dataset, f"{stage}Date")):
            time = normalisation.normalise_time(get_text(source.dataset, f"{stage}Time"))
            timestamp = datetime.strptime(day + time[:6].ljust(6, "0"), "%Y%m%d%H%M%S")
            break
    offset = get_text(source.dataset, "TimezoneOffsetFromUTC")
    if not re.fullmatch(r"[+-](0\d|1[0-4])[0-5]\d", offset, re.ASCII):
        offset = f"{timestamp.astimezone():%z}"[:5]
    return timestamp.replace(tzinfo=datetime.strptime(offset, "%z").tzinfo)


def encode_instance(
    kind: ResultKind,
    sop_class_uid: str,
    content: EncodedDataset,
    source: Instance,
    *,
    description: str,
    number: int,
    timestamp: datetime,
    pixels: bytes | memoryview = b"",
) -> EncodedInstance:
    """Return a DICOM file in a new series, under the patient and study of `source`."""
    header = source.header
    # The offset also applies to Study Time, so every result uses the time zone of its source.
    timestamp = timestamp.astimezone(get_acquisition_timestamp(source).tzinfo)
    body = content.replace(
        PatientName=header.patient_name,
        PatientID=header.patient_id,
        IssuerOfPatientID=header.patient_issuer or None,
        PatientBirthDate=header.patient_birth_date,
        PatientSex=header.patient_sex,
        StudyInstanceUID=header.study_uid,
        StudyDate=header.study_date,
        StudyTime=header.study_time,
        StudyID=normalisation.discard_invalid_identifier(get_text(source.dataset, "StudyID"), 16),
        StudyDescription=header.study_description or None,
        AccessionNumber=normalisation.discard_invalid_identifier(header.accession_number, 16),
        ReferringPhysicianName=normalisation.normalise_person_name(
            get_text(source.dataset, "ReferringPhysicianName")
        ),
        SeriesDescription=normalisation.normalise_text(description, 64 - len(SERIES_SUFFIX)) + SERIES_SUFFIX,
        SeriesNumber=SERIES_NUMBER_BASES[kind] + number % 10**6,
        InstanceNumber=number,
        SeriesDate=f"{timestamp:%Y%m%d}",
        SeriesTime=f"{timestamp:%H%M%S}",
        ContentDate=f"{timestamp:%Y%m%d}",
        ContentTime=f"{timestamp:%H%M%S}",
        TimezoneOffsetFromUTC=f"{timestamp:%z}",
    )
    body = copy_source_text(body, source)
    instance_uid = normalisation.derive_uid(body.data, pixels)
    series_uid = normalisation.derive_uid("series", instance_uid)
    meta = EncodedDataset(
        FileMetaInformationVersion=b"\0\1",
        MediaStorageSOPClassUID=sop_class_uid,
        MediaStorageSOPInstanceUID=instance_uid,
        TransferSyntaxUID=uid.ExplicitVRLittleEndian,
        ImplementationClassUID=IMPLEMENTATION_CLASS_UID,
        ImplementationVersionName=IMPLEMENTATION_VERSION,
    )
    parts: list[bytes | memoryview] = [
        bytes(128) + b"DICM",
        meta.replace(FileMetaInformationGroupLength=len(meta.data)).data,
        body.replace(SOPInstanceUID=instance_uid, SeriesInstanceUID=series_uid).data,
    ]
    if pixels:
        padding = bytes(len(pixels) % 2)
        parts += [encode_long_header(PIXEL_DATA, b"OB", len(pixels) + len(padding)), pixels, padding]
    return EncodedInstance(
        kind, str(sop_class_uid), instance_uid, series_uid, header.study_uid, b"".join(parts)
    )
