"""Which tasks a commit publishes. It imports no job, so that the listener and the commands stay small."""

from collections.abc import Set
from typing import NamedTuple


class Trigger(NamedTuple):
    queue: str
    tables: Set[str]
    """A write to any of these may have created work for the job."""


TRIGGERS = {
    "analyse": Trigger("inference", {"analyses"}),
    "report": Trigger("reports", {"analyses", "revisions", "studies"}),
    "release": Trigger("delivery", {"revisions"}),
    "deliver": Trigger("delivery", {"deliveries", "destinations"}),
    "fetch": Trigger("delivery", {"revisions"}),
    "feed": Trigger("delivery", {"replays"}),
}
"""By job name. The other jobs fall due by the clock alone."""


def qualify_celery_name(name: str) -> str:
    """Return Celery's name for a job or a queue."""
    return f"cavum.{name}"
