"""The base class of the DIMSE and DICOMweb clients: instance selection and failure counting."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from pydicom import uid

from dicom_io.header import SERIES_SUFFIX
from dicom_io.net.errors import PeerError, UnreachableError
from dicom_io.net.receiver import Receiver
from dicom_io.sop_classes import ANALYSED_CLASSES, IMAGE_MODALITIES

Level = Literal["STUDY", "SERIES", "IMAGE"]
UNIQUE_KEYWORDS = {"STUDY": "StudyInstanceUID", "SERIES": "SeriesInstanceUID", "IMAGE": "SOPInstanceUID"}

# A Key Object Selection may be a rejection note that withdraws one of the images.
RETRIEVED_CLASSES = (*ANALYSED_CLASSES, uid.KeyObjectSelectionDocumentStorage)
RETRIEVED_MODALITIES = (*IMAGE_MODALITIES, "SR", "KO")
MAX_CONSECUTIVE_ERRORS = 10


@dataclass(frozen=True)
class RetrieveRequest:
    study_uid: str
    series_uid: str
    instance_uid: str = ""
    """Empty for a whole series."""
    sop_class_uid: str = ""
    """Empty if the archive does not report it."""


@dataclass
class RetrieveOutcome:
    received_count: int = 0
    failed_requests: list[RetrieveRequest] = field(default_factory=list)
    error: PeerError | None = None
    """The last error. A request that merely matched nothing fails without one."""


class ArchiveClient(ABC):
    def find_studies(self, **keys: str) -> list[str]:
        """Return the UIDs of the studies that match `keys`, which are DICOM keywords."""
        return list(self._find_matches("STUDY", keys, ()))

    def find_instances(self, study_uid: str) -> list[RetrieveRequest]:
        """Return a request for each instance of the study that cavum uses.

        Requesting a whole series would fail on any instance of a SOP class that was not negotiated.
        """
        keys = {"StudyInstanceUID": study_uid}
        matches = self._find_matches("SERIES", keys, ("Modality", "SeriesDescription"))
        return [
            request
            for series_uid, series in matches.items()
            if series["Modality"] in RETRIEVED_MODALITIES
            and not series["SeriesDescription"].lower().endswith(SERIES_SUFFIX)
            for request in self._find_series_instances(study_uid, series_uid)
        ]

    def find_own_revision_number(self, study_uid: str) -> int:
        """Return the highest Instance Number of cavum's own reports in the study, or 0."""
        keys = {"StudyInstanceUID": study_uid}
        numbers = [
            instance["InstanceNumber"]
            for series_uid, series in self._find_matches(
                "SERIES", keys, ("Modality", "SeriesDescription")
            ).items()
            if series["Modality"] in ("SR", "OT")
            and series["SeriesDescription"].lower().endswith(SERIES_SUFFIX)
            for instance in self._find_matches(
                "IMAGE", keys | {"SeriesInstanceUID": series_uid}, ("InstanceNumber",)
            ).values()
        ]
        return max((int(number) for number in numbers if number.isdecimal()), default=0)

    def retrieve(self, requests: Sequence[RetrieveRequest], receiver: Receiver) -> RetrieveOutcome:
        """Retrieve each request in turn. One failure does not stop the rest, unless the archive is down."""
        outcome, error_count = RetrieveOutcome(), 0
        for request in sorted(requests, key=lambda request: request.sop_class_uid):
            is_complete = False
            if error_count < MAX_CONSECUTIVE_ERRORS and not isinstance(outcome.error, UnreachableError):
                try:
                    received_count, is_complete = self._run_retrieve(request, receiver)
                except PeerError as error:
                    outcome.error, error_count = error, error_count + 1
                else:
                    outcome.received_count, error_count = outcome.received_count + received_count, 0
            if not is_complete:
                outcome.failed_requests.append(request)
        return outcome

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _run_query(self, level: Level, keys: dict[str, str], keywords: Sequence[str]) -> list[dict[str, str]]:
        """Return the values of `keywords` in each match of `keys`; a missing value is empty."""

    @abstractmethod
    def _run_retrieve(self, request: RetrieveRequest, receiver: Receiver) -> tuple[int, bool]:
        """Return the number of instances received, and whether the request was fulfilled completely."""

    def _find_matches(
        self, level: Level, keys: dict[str, str], keywords: Sequence[str]
    ) -> dict[str, dict[str, str]]:
        unique_keyword = UNIQUE_KEYWORDS[level]
        matches = self._run_query(level, keys, (unique_keyword, *keywords))
        return {match[unique_keyword]: match for match in matches if match[unique_keyword]}

    def _find_series_instances(self, study_uid: str, series_uid: str) -> list[RetrieveRequest]:
        keys = {"StudyInstanceUID": study_uid, "SeriesInstanceUID": series_uid}
        try:
            matches = self._find_matches("IMAGE", keys, ("SOPClassUID",))
        except UnreachableError:
            raise
        except PeerError:
            matches = {}
        if not matches:
            # Some archives do not support queries at image level.
            return [RetrieveRequest(study_uid, series_uid)]
        return [
            RetrieveRequest(study_uid, series_uid, instance_uid, match["SOPClassUID"])
            for instance_uid, match in matches.items()
            if match["SOPClassUID"] in ("", *RETRIEVED_CLASSES)
        ]
