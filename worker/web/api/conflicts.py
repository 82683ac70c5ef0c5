"""The API for resolving a conflict between two records of a study."""

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict

from worker.auth import audit
from worker.errors import ConflictError
from worker.spool import Spool
from worker.studies import conflicts
from worker.studies.queries import find_study
from worker.studies.snapshots import save_snapshots
from worker.web.dependencies import Admin

router = APIRouter(prefix="/studies", tags=["Studies"])


class Resolution(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    action: conflicts.Action
    """`move`: the images that both records have belong to `target`. `merge`: all images of this record belong
    to `target`. `keep-apart`: both records are right."""
    target: int | None = None
    """The `id` of the other record. It may be omitted if there is only one."""


@router.post("/{study}/resolve", status_code=204)
def resolve_conflict(context: Admin, study: str, resolution: Resolution) -> None:
    """Resolve the conflict between this record and another that has its study UID or its images.

    After a move or a merge, the review is carried over and this record's results are withdrawn.
    """
    with context.database.write() as session:
        source = find_study(session, study)
        target = conflicts.resolve_conflict(
            session, source, resolution.action, resolution.target, context.actor.name
        )
        try:
            save_snapshots(session, Spool(context.settings), (source, target))
        except OSError as error:
            raise ConflictError(f"Nothing was changed: the spool failed ({error.strerror}).") from error
        for record, other in ((source, target), (target, source)):
            detail = f"{resolution.action}, with study {other.id}"
            audit.record_action(session, context.actor, "resolved conflict", record.id, detail)
