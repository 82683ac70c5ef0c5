"""The identifying attributes of an instance, read without decoding its pixel data."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path

from pydicom import Dataset

from dicom_io import normalisation
from dicom_io.errors import UnreadableError
from dicom_io.parsing import UNDEFINED_LENGTH, ParsedFile, get_sequence, get_text, parse_file

PRODUCT = "cavum"
SERIES_SUFFIX = f" (made by {PRODUCT})"
VERSION = version(PRODUCT)
IMPLEMENTATION_CLASS_UID = normalisation.derive_uid(PRODUCT)
IMPLEMENTATION_VERSION = f"CAVUM_{VERSION}"[:16]


@dataclass(frozen=True)
class Header:
    """Normalised values; a missing or invalid one is empty. A UID is not safe to use as a file name."""

    sop_class_uid: str
    sop_instance_uid: str
    series_uid: str
    study_uid: str
    transfer_syntax_uid: str
    patient_name: str
    patient_id: str
    patient_issuer: str
    patient_birth_date: str
    patient_sex: str
    accession_number: str
    study_date: str
    study_time: str
    study_description: str
    series_description: str
    modality: str
    is_own_result: bool
    """Whether cavum created the instance. Not based on UIDs, because a PACS may rewrite them."""
    scanner: str = ""
    """The scanner's manufacturer, model, station name and serial number, where present."""
    values: Mapping[str, str] = field(default_factory=dict)
    """The additional attributes requested with `keywords`."""


def read_header(path: Path, keywords: Iterable[str] = ()) -> Header:
    return build_header(parse_file(Path(path)), keywords)


def build_header(parsed_file: ParsedFile, keywords: Iterable[str] = ()) -> Header:
    read = partial(get_text, parsed_file.dataset)
    instance_uid = normalisation.normalise_uid(
        read("SOPInstanceUID") or get_text(parsed_file.meta, "MediaStorageSOPInstanceUID")
    )
    if not instance_uid:
        raise UnreadableError("the DICOM header is damaged or truncated: it has no SOP Instance UID")
    series_uid = normalisation.normalise_uid(read("SeriesInstanceUID")) or normalisation.derive_uid(
        "series", instance_uid
    )
    series_description = normalisation.normalise_text(read("SeriesDescription"))
    manufacturer_names = (read("Manufacturer").lower(), read("ManufacturerModelName").lower())
    return Header(
        sop_class_uid=normalisation.normalise_uid(
            read("SOPClassUID") or get_text(parsed_file.meta, "MediaStorageSOPClassUID")
        ),
        sop_instance_uid=instance_uid,
        series_uid=series_uid,
        study_uid=normalisation.normalise_uid(read("StudyInstanceUID"))
        or normalisation.derive_uid("study", series_uid),
        transfer_syntax_uid=normalisation.normalise_uid(parsed_file.syntax),
        patient_name=normalisation.normalise_person_name(read("PatientName")),
        # Not truncated to 64 bytes, because the PACS matches on the full ID.
        patient_id=normalisation.normalise_text(read("PatientID"), 256),
        patient_issuer=normalisation.normalise_text(read("IssuerOfPatientID")),
        patient_birth_date=normalisation.normalise_date(read("PatientBirthDate")),
        patient_sex=normalisation.normalise_sex(read("PatientSex")),
        accession_number=normalisation.normalise_text(read("AccessionNumber")),
        study_date=normalisation.normalise_date(read("StudyDate")),
        study_time=normalisation.normalise_time(read("StudyTime")),
        study_description=normalisation.normalise_text(read("StudyDescription")),
        series_description=series_description,
        modality=normalisation.normalise_text(read("Modality"), 16).upper(),
        is_own_result=PRODUCT in manufacturer_names or series_description.lower().endswith(SERIES_SUFFIX),
        scanner=_format_scanner(parsed_file),
        values={keyword: _get_nested_text(parsed_file.dataset, keyword) for keyword in keywords},
    )


def _get_nested_text(dataset: Dataset, keyword_path: str) -> str:
    """Read a keyword, or a path such as ProcedureCodeSequence.CodeValue with one value for each item."""
    keyword, _, remaining_path = keyword_path.partition(".")
    if not remaining_path:
        return get_text(dataset, keyword)
    texts = (_get_nested_text(item, remaining_path) for item in get_sequence(dataset, keyword))
    return "\\".join(filter(None, texts))


def _format_scanner(parsed_file: ParsedFile) -> str:
    manufacturer, model, station, serial_number = (
        normalisation.normalise_text(get_text(parsed_file.dataset, keyword))
        for keyword in ("Manufacturer", "ManufacturerModelName", "StationName", "DeviceSerialNumber")
    )
    product, device = f"{manufacturer} {model}".strip(), ", ".join(filter(None, (station, serial_number)))
    return f"{product} ({device})" if product and device else product or device


def read_pixel_digest(path: Path) -> str:
    """Return the SHA-256 of Pixel Data as stored. All objects without Pixel Data have the same digest."""
    return compute_pixel_digest(parse_file(Path(path)))


def compute_pixel_digest(parsed_file: ParsedFile) -> str:
    digest = hashlib.sha256()
    remaining_bytes = parsed_file.pixels_length
    with parsed_file.open_pixel_stream() as stream:
        while remaining_bytes and (chunk := stream.read(min(remaining_bytes, 1 << 20))):
            digest.update(chunk)
            remaining_bytes -= 0 if remaining_bytes == UNDEFINED_LENGTH else len(chunk)
    return digest.hexdigest()
