"""A storage SCP that keeps the received datasets in memory."""

from collections import defaultdict
from collections.abc import Iterator

from pydicom import Dataset
from pynetdicom import AE, AllStoragePresentationContexts, VerificationPresentationContexts, evt

from dicom_io.results.codes import Code

AE_TITLE = "DEMO-PACS"


class DemoPacs:
    def __init__(self) -> None:
        self.studies: defaultdict[str, list[Dataset]] = defaultdict(list)
        application_entity = AE(AE_TITLE)
        application_entity.maximum_pdu_size = 0
        application_entity.supported_contexts = (
            AllStoragePresentationContexts + VerificationPresentationContexts
        )
        server = application_entity.start_server(
            ("127.0.0.1", 0), False, evt_handlers=[(evt.EVT_C_STORE, self._handle_store)]
        )
        assert server
        self.port: int = server.server_address[1]
        self.close = server.shutdown

    def _handle_store(self, event: evt.Event) -> int:
        self.studies[event.dataset.StudyInstanceUID].append(event.dataset)
        return 0


def find_content_items(item: Dataset, concept: Code) -> Iterator[Dataset]:
    """Yield the SR content items named `concept`, at any depth."""
    for child in item.get("ContentSequence", ()):
        if any(name.CodeValue == concept.value for name in child.get("ConceptNameCodeSequence", ())):
            yield child
        yield from find_content_items(child, concept)
