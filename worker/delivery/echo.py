"""Echoing a destination on request, and recording the result as its reachability."""

from sqlalchemy import select

from dicom_io.net.errors import PeerError
from worker.config import Destination, Settings
from worker.db import Database, DestinationState, now
from worker.delivery.clients import echo_destination


def echo_and_record(database: Database, settings: Settings, destination: Destination) -> str | None:
    """Return None if `destination` answers, and otherwise the cause."""
    try:
        echo_destination(settings, destination)
        cause = None
    except PeerError as error:
        cause = str(error)
    with database.write() as session:
        state = session.scalar(select(DestinationState).filter_by(name=destination.name).with_for_update())
        if state is None:
            session.add(state := DestinationState(name=destination.name))
        state.error = cause
        if cause:
            state.down_since = state.down_since or now()
        else:
            state.down_since, state.reached_at = None, now()
    return cause
