"""Grouping of input files into studies."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path

from dicom_io.dicomdir import is_dicomdir
from dicom_io.errors import UnreadableError
from dicom_io.header import read_pixel_digest
from dicom_io.image_import import is_raster_image
from dicom_io.instance import Instance, has_same_pixels
from worker.offline.input_files import SkippedFile, SourceFile, expand_paths
from worker.pipeline.analysis import count_batch_pixels
from worker.pipeline.patient_identity import PatientIdentity, is_fuller_name, is_same_patient

# Further headers are parsed again when their files are analysed, so that memory stays flat.
MAX_CACHED_HEADERS = 1000


@dataclass
class InputFile:
    source: SourceFile
    is_raster_image: bool = False
    """PNG or JPEG."""
    instance: Instance | None = None
    """The parsed header, if it is cached."""
    pixel_count: int = 0
    """The number of pixels that the file adds to a batch."""
    uid_collision_index: int = 1
    """Its study's 1-based index among the studies that share a Study Instance UID."""


@dataclass
class DiscoveredFiles:
    studies: list[list[InputFile]] = field(default_factory=list)
    skipped_files: list[SkippedFile] = field(default_factory=list)


@dataclass
class _Patient:
    """One patient's files under one Study Instance UID."""

    identity: PatientIdentity
    sources_by_uid: defaultdict[str, list[SourceFile]] = field(default_factory=lambda: defaultdict(list))
    studies: list[list[InputFile]] = field(default_factory=list)
    """The n-th distinct image under one SOP Instance UID goes in the nth study."""


def discover_files(paths: Iterable[Path], exit_stack: ExitStack) -> DiscoveredFiles:
    """Group files by study. Different patients, or different images under one instance UID, are split.

    The files of a zip archive exist until `exit_stack` is closed.
    """
    discovered_files = DiscoveredFiles()
    patients_by_study: defaultdict[str, list[_Patient]] = defaultdict(list)
    for index, source in enumerate(expand_paths(paths, exit_stack)):
        if isinstance(source, SkippedFile):
            discovered_files.skipped_files.append(source)
            continue
        try:
            if is_raster_image(source.path):
                discovered_files.studies.append([InputFile(source, is_raster_image=True)])
                continue
            if is_dicomdir(source.path):
                raise UnreadableError("a DICOMDIR, which only lists other files")
            instance = Instance(source.path)
            patients = patients_by_study[instance.header.study_uid]
            patient = _match_patient(patients, PatientIdentity.from_header(instance.header))
            same_uid_sources = patient.sources_by_uid[instance.header.sop_instance_uid]
            _reject_copy(source, instance, same_uid_sources)
        except UnreadableError as error:
            discovered_files.skipped_files.append(SkippedFile(source.display_path, str(error)))
            continue
        if len(same_uid_sources) == len(patient.studies):
            patient.studies.append([])
            discovered_files.studies.append(patient.studies[-1])
        inputs = patient.studies[len(same_uid_sources)]
        same_uid_sources.append(source)
        collision_index = (
            inputs[0].uid_collision_index if inputs else sum(len(other.studies) for other in patients)
        )
        # The instance of a deflated file holds all of its inflated bytes.
        is_cacheable = index < MAX_CACHED_HEADERS and isinstance(instance.parsed_file.source, Path)
        cached_instance = instance if is_cacheable else None
        inputs.append(
            InputFile(source, False, cached_instance, count_batch_pixels(instance), collision_index)
        )
    return discovered_files


def _match_patient(patients: list[_Patient], identity: PatientIdentity) -> _Patient:
    """Return the matching patient, appending a new one if there is none."""
    for patient in patients:
        if is_same_patient(patient.identity, identity):
            # Missing attributes are filled in, as in the service: a blank name must not match two patients.
            pairs = zip(astuple(patient.identity), astuple(identity), strict=True)
            patient.identity = PatientIdentity(
                *(stored_value or received_value for stored_value, received_value in pairs)
            )
            if is_fuller_name(identity.name, patient.identity.name):
                patient.identity = replace(patient.identity, name=identity.name)
            return patient
    patients.append(_Patient(identity))
    return patients[-1]


def _reject_copy(source: SourceFile, instance: Instance, other_sources: list[SourceFile]) -> None:
    for other in other_sources:
        # Equal pixel data with a different scale is not a copy.
        if read_pixel_digest(other.path) == read_pixel_digest(source.path) and has_same_pixels(
            other.path, instance
        ):
            raise UnreadableError(f"a copy of {other.display_path}")
