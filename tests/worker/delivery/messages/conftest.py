import pytest

from tests.console import ConsoleHarness
from tests.worker.delivery.messages.receivers import MllpServer, WebServer


@pytest.fixture
def ris():
    with MllpServer() as server:
        yield server


@pytest.fixture
def fhir_server():
    with WebServer() as server:
        yield server


@pytest.fixture
def webhook_server():
    with WebServer() as server:
        yield server


@pytest.fixture
def message_console(tmp_path, ris, fhir_server, webhook_server):
    """Yield a console with an HL7, a FHIR and a webhook destination."""
    destinations = ris.destination, fhir_server.fhir_destination, webhook_server.webhook_destination
    with ConsoleHarness(tmp_path, *destinations) as console:
        yield console
