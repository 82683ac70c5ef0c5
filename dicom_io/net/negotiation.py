"""Association negotiation for the listener: storage of any SOP class, verification and commitment reports."""

from dataclasses import dataclass
from typing import Any

from pydicom import uid
from pynetdicom.pdu import A_ASSOCIATE_AC, A_ASSOCIATE_RJ, A_ASSOCIATE_RQ
from pynetdicom.pdu_primitives import (
    A_ASSOCIATE,
    ImplementationClassUIDNotification,
    ImplementationVersionNameNotification,
    MaximumLengthNotification,
    SCP_SCU_RoleSelectionNegotiation,
)
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import ServiceClass, StorageServiceClass, VerificationServiceClass
from pynetdicom.sop_class import uid_to_service_class

from dicom_io.header import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION
from dicom_io.net.pdu_stream import MAX_PDU_BYTES, ProtocolError

# Result, source and reason of a rejection (PS3.8 table 9-21).
UNKNOWN_CALLING_AE, UNKNOWN_CALLED_AE, LOCAL_LIMIT_EXCEEDED = (1, 1, 3), (1, 1, 7), (2, 3, 2)
# The result for one presentation context (PS3.8 table 9-18).
_ACCEPTANCE, _ABSTRACT_SYNTAX_NOT_SUPPORTED, _TRANSFER_SYNTAXES_NOT_SUPPORTED = 0, 3, 4

STORAGE_COMMITMENT = "1.2.840.10008.1.20.1"
JPEG_XL_LOSSLESS, JPEG_XL_RECOMPRESSION, JPEG_XL = (
    f"1.2.840.10008.1.2.4.{suffix}" for suffix in (110, 111, 112)
)
LOSSLESS_SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    JPEG_XL_LOSSLESS,
    uid.RLELossless,
)
LEGACY_SYNTAXES = (uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian)
LOSSY_SYNTAXES = (
    *(uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000, uid.HTJ2K),
    *(JPEG_XL_RECOMPRESSION, JPEG_XL, *uid.MPEGTransferSyntaxes),
)
# The Called and Calling AE Title fields of A-ASSOCIATE-RQ and -AC (PS3.8 table 9-11).
_TITLE_FIELDS = slice(10, 42)
_TITLE_BYTES = 16
_FIXED_FIELD_BYTES = 74


@dataclass(frozen=True)
class AssociationRequest:
    title_fields: bytes
    """Both AE titles as they were received. The response must repeat them."""
    primitive: A_ASSOCIATE
    """The other fields. Its AE titles are placeholders."""

    @property
    def called_ae(self) -> str:
        return _decode_ae_title(self.title_fields[:_TITLE_BYTES])

    @property
    def calling_ae(self) -> str:
        """Empty if the peer left it blank."""
        return _decode_ae_title(self.title_fields[_TITLE_BYTES:])


class AssociationRejectedError(Exception):
    def __init__(self, reason: tuple[int, int, int], cause: str) -> None:
        super().__init__(cause)
        self.reason = reason

    def encode(self) -> bytes:
        response = A_ASSOCIATE()
        response.result, response.result_source, response.diagnostic = self.reason
        return A_ASSOCIATE_RJ(response).encode()


def decode_request(data: bytes) -> AssociationRequest:
    if len(data) < _FIXED_FIELD_BYTES:
        raise ProtocolError(f"the association request is too short ({len(data)} bytes)")
    # pynetdicom refuses a blank title, so the titles are decoded separately.
    patched_pdu = bytearray(data)
    patched_pdu[_TITLE_FIELDS] = b"PLACEHOLDER".ljust(_TITLE_BYTES) * 2
    try:
        pdu = A_ASSOCIATE_RQ()
        pdu.decode(bytes(patched_pdu))
        return AssociationRequest(data[_TITLE_FIELDS], pdu.to_primitive())
    except Exception as error:
        # pynetdicom's message names the field. An association request has no patient data.
        raise ProtocolError(f"the association request is malformed: {error!s:.200}") from error


def _decode_ae_title(field: bytes) -> str:
    """Decode an AE title up to its first NUL. Some peers pad with NULs or leave arbitrary bytes there."""
    title = field.partition(b"\0")[0].decode("ascii", "replace").strip(" ")
    return "".join(character if character.isprintable() else "\ufffd" for character in title)


def accept_association(
    association_request: AssociationRequest, *, accepts_commitment: bool
) -> tuple[bytes, dict[int, uid.UID]]:
    """Return the encoded A-ASSOCIATE-AC, and the transfer syntax of each accepted context by ID."""
    request = association_request.primitive
    contexts = [
        _negotiate_context(context, accepts_commitment)
        for context in request.presentation_context_definition_list
    ]
    roles = [item for item in request.user_information if isinstance(item, SCP_SCU_RoleSelectionNegotiation)]
    commitment_roles = [
        item
        for item in roles
        if accepts_commitment and item.sop_class_uid == STORAGE_COMMITMENT and item.scp_role
    ]
    for role in commitment_roles:
        role.scu_role = False

    response = A_ASSOCIATE()
    response.application_context_name = request.application_context_name
    response.calling_ae_title, response.called_ae_title = request.calling_ae_title, request.called_ae_title
    response.result, response.result_source = 0, 1
    response.presentation_context_definition_results_list = contexts
    response.user_information = build_user_information(*commitment_roles)
    accepted_contexts = {
        context.context_id or 0: context.transfer_syntax[0]
        for context in contexts
        if context.result == _ACCEPTANCE
    }
    encoded_pdu = bytearray(A_ASSOCIATE_AC(response).encode())
    encoded_pdu[_TITLE_FIELDS] = association_request.title_fields
    return bytes(encoded_pdu), accepted_contexts


def build_user_information(*roles: SCP_SCU_RoleSelectionNegotiation) -> list[Any]:
    length = MaximumLengthNotification()
    length.maximum_length_received = MAX_PDU_BYTES
    implementation = ImplementationClassUIDNotification()
    implementation.implementation_class_uid = uid.UID(IMPLEMENTATION_CLASS_UID)
    version = ImplementationVersionNameNotification()
    version.implementation_version_name = IMPLEMENTATION_VERSION
    return [length, implementation, *roles, version]


def _negotiate_context(
    proposed_context: PresentationContext, accepts_commitment: bool
) -> PresentationContext:
    context = PresentationContext()
    context.context_id, context.abstract_syntax = (
        proposed_context.context_id,
        proposed_context.abstract_syntax,
    )
    context.transfer_syntax = [
        min(proposed_context.transfer_syntax, key=_rank_syntax, default=uid.ImplicitVRLittleEndian)
    ]
    # pynetdicom maps a private or retired SOP class to the base ServiceClass; treat it as storage.
    service = uid_to_service_class(proposed_context.abstract_syntax or "")
    is_supported = service is ServiceClass or issubclass(
        service, StorageServiceClass | VerificationServiceClass
    )
    is_supported |= accepts_commitment and proposed_context.abstract_syntax == STORAGE_COMMITMENT
    if not is_supported:
        context.result = _ABSTRACT_SYNTAX_NOT_SUPPORTED
    else:
        context.result = _ACCEPTANCE if proposed_context.transfer_syntax else _TRANSFER_SYNTAXES_NOT_SUPPORTED
    return context


def _rank_syntax(syntax: uid.UID) -> int:
    """Rank lossless first, so that no sender has to compress with loss. Ties keep the sender's order."""
    groups = (LOSSLESS_SYNTAXES, LEGACY_SYNTAXES, LOSSY_SYNTAXES)
    return next((rank for rank, group in enumerate(groups) if syntax in group), len(groups))
