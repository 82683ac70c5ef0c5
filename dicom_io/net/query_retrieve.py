"""Query and retrieval over DIMSE: C-FIND, with C-GET or C-MOVE."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from pydicom import Dataset, config, uid
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement
from pynetdicom import _config, build_context, build_role, evt
from pynetdicom.association import Association

from dicom_io.net.archive import RETRIEVED_CLASSES, ArchiveClient, Level, RetrieveRequest
from dicom_io.net.association import NO_RESPONSE_REASON, Node, get_status, open_association
from dicom_io.net.errors import PeerError
from dicom_io.net.negotiation import LEGACY_SYNTAXES, LOSSLESS_SYNTAXES, LOSSY_SYNTAXES
from dicom_io.net.receiver import Receiver, StoreError, copy_to_sink
from dicom_io.parsing import get_integer, get_text
from dicom_io.sop_classes import IMAGE_CLASSES

# The Study Root information model.
FIND, MOVE, GET = (f"1.2.840.10008.5.1.4.1.2.2.{number}" for number in (1, 2, 3))
_PENDING_STATUSES = (0xFF00, 0xFF01)
_MOVE_DESTINATION_UNKNOWN, _SUBOPERATION_WARNING = 0xA801, 0xB000
_PERMANENT_STATUSES = (_MOVE_DESTINATION_UNKNOWN, 0xA900, 0x0122, 0x0124)

_ALL_SYNTAXES = (*LOSSLESS_SYNTAXES, *LEGACY_SYNTAXES, *LOSSY_SYNTAXES)
_UNCOMPRESSED_SYNTAXES = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
# An association has at most 128 presentation contexts, so all classes together get only these syntaxes.
_COMMON_SYNTAXES = (
    *_UNCOMPRESSED_SYNTAXES,
    *(uid.ExplicitVRBigEndian, uid.RLELossless, uid.JPEGLosslessSV1, uid.JPEGLossless, uid.JPEGLSLossless),
    *(uid.JPEG2000Lossless, uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless),
    *(uid.JPEG2000, uid.MPEG2MPML, uid.MPEG4HP41),
)


class QueryClient(ArchiveClient):
    """Keeps one association open between requests of the same kind. Call `close` when done."""

    def __init__(self, node: Node, move_to: str | None = None) -> None:
        """With `move_to`, instances are sent by C-MOVE to that AE title, and not to the receiver."""
        self._node, self._move_to = node, move_to
        self._exit_stack = ExitStack()
        self._associations: dict[tuple[str, str], Association] = {}
        """The open association, if any, by its service and the SOP class that it retrieves."""

    def close(self) -> None:
        self._associations.clear()
        self._exit_stack.close()

    def _run_query(self, level: Level, keys: dict[str, str], keywords: Sequence[str]) -> list[dict[str, str]]:
        identifier = _build_identifier(level, dict.fromkeys(keywords, "") | keys)
        with self._use_association(FIND) as association:
            responses = list(association.send_c_find(identifier, FIND))
            status = get_status(responses[-1][0])
        if status:
            raise PeerError(
                f"C-FIND failed with status 0x{status:04X}", permanent=status in _PERMANENT_STATUSES
            )
        return [
            {keyword: get_text(match, keyword) for keyword in keywords}
            for response, match in responses
            if match and response.Status in _PENDING_STATUSES
        ]

    def _run_retrieve(self, request: RetrieveRequest, receiver: Receiver) -> tuple[int, bool]:
        keys = {"StudyInstanceUID": request.study_uid, "SeriesInstanceUID": request.series_uid}
        if request.instance_uid:
            keys["SOPInstanceUID"] = request.instance_uid
        identifier = _build_identifier("IMAGE" if request.instance_uid else "SERIES", keys)
        if self._move_to:
            with self._use_association(MOVE) as association:
                *_, (response, _) = association.send_c_move(identifier, self._move_to, MOVE)
                return _read_final_response(response)

        statuses: list[int] = []
        handler = partial(_handle_store, receiver=receiver, statuses=statuses)
        with (
            self._use_association(GET, request.sop_class_uid) as association,
            _use_chunked_receive(association),
        ):
            association.bind(evt.EVT_C_STORE, handler)
            *_, (response, _) = association.send_c_get(identifier, GET)
            _, is_complete = _read_final_response(response)
        return statuses.count(0), is_complete and set(statuses) == {0}

    @contextmanager
    def _use_association(self, service: str, sop_class_uid: str = "") -> Iterator[Association]:
        """Yield the open association if it fits, or else a new one. An error closes it."""
        association = self._associations.get((service, sop_class_uid))
        if association is None or not association.is_established:
            self.close()
            pairs = _list_storage_contexts(sop_class_uid) if service == GET else []
            contexts = [build_context(service), *(build_context(*pair) for pair in pairs)]
            roles = [build_role(sop_class, scp_role=True) for sop_class in dict(pairs)]
            name = {FIND: "C-FIND", MOVE: "C-MOVE", GET: "C-GET"}[service]
            association = self._exit_stack.enter_context(
                open_association(self._node, name, contexts, ext_neg=roles)
            )
            self._associations[service, sop_class_uid] = association
        try:
            yield association
        except PeerError:
            self.close()
            raise
        except RuntimeError as error:  # The peer has just ended the association.
            raise PeerError(NO_RESPONSE_REASON) from error


def _list_storage_contexts(sop_class_uid: str) -> list[tuple[str, str]]:
    """Return (class, syntax) pairs. Each syntax gets a context, since an archive may be unable to convert."""
    if sop_class_uid:
        return [(sop_class_uid, syntax) for syntax in _ALL_SYNTAXES]
    return [
        (sop_class, syntax)
        for sop_class in RETRIEVED_CLASSES
        for syntax in (_COMMON_SYNTAXES if sop_class in IMAGE_CLASSES else _UNCOMPRESSED_SYNTAXES)
    ]


def _build_identifier(level: Level, keys: dict[str, str]) -> Dataset:
    identifier = Dataset()
    identifier.QueryRetrieveLevel = level
    if not all(value.isascii() for value in keys.values()):
        identifier.SpecificCharacterSet = "ISO_IR 192"
    for keyword, value in keys.items():
        # A scanner's malformed UID must be requested unchanged.
        identifier.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=config.IGNORE))
    return identifier


def _read_final_response(response: Dataset) -> tuple[int, bool]:
    """Return the number of instances sent, and whether that is all that were requested."""
    status = get_status(response)
    if status in _PERMANENT_STATUSES:
        cause = (
            "the listener's AE title is an unknown move destination"
            if status == _MOVE_DESTINATION_UNKNOWN
            else f"status 0x{status:04X}"
        )
        raise PeerError(f"the peer refused to send the images: {cause}", permanent=True)
    # The counts are optional in a final response. Success without them means that at least one was sent.
    sent_count = get_integer(response, "NumberOfCompletedSuboperations", int(status == 0))
    sent_count += get_integer(response, "NumberOfWarningSuboperations")
    failed_count = get_integer(response, "NumberOfFailedSuboperations", int(status != 0))
    return sent_count, status in (0, _SUBOPERATION_WARNING) and sent_count > 0 and not failed_count


def _handle_store(event: evt.Event, receiver: Receiver, statuses: list[int]) -> int:
    path, status = event.dataset_path, 0
    try:
        with path.open("rb") as file:
            copy_to_sink(iter(partial(file.read, 1 << 20), b""), receiver.begin())
    except StoreError as error:
        status = error.status
    finally:
        path.unlink()
    statuses.append(status)
    return status


@contextmanager
def _use_chunked_receive(association: Association) -> Iterator[None]:
    """Receive into temporary files. Otherwise pynetdicom holds a whole cine loop in memory."""
    previous_setting, _config.STORE_RECV_CHUNKED_DATASET = _config.STORE_RECV_CHUNKED_DATASET, True
    try:
        yield
    finally:
        _config.STORE_RECV_CHUNKED_DATASET = previous_setting
        # After an abort pynetdicom leaves the partial file, with patient data, and has no public way to
        # find it. pyproject.toml bounds its version for this attribute.
        if (unfinished_message := association.dimse.message) and unfinished_message._data_set_path:
            Path(str(unfinished_message._data_set_path)).unlink(missing_ok=True)
