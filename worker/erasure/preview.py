"""What an erasure would remove."""

from pydantic import BaseModel, ConfigDict

from worker.auth import audit
from worker.auth.roles import Actor
from worker.db import Database
from worker.erasure import cascade
from worker.erasure.scope import ErasureRequest, find_scope
from worker.review.worklist import Entry, get_entries


class ErasurePreview(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    studies: list[Entry]
    file_count: int
    reassigned_studies: list[Entry]
    """Studies that once had the patient ID. Only the data that contains the former ID is removed."""


def preview_erasure(database: Database, actor: Actor, request: ErasureRequest) -> ErasurePreview:
    with database.read() as session:
        scope = find_scope(session, request)
        preview = ErasurePreview(
            studies=get_entries(session, scope.study_ids),
            file_count=len(cascade.list_file_paths(session, scope.study_ids)),
            reassigned_studies=get_entries(session, scope.reassigned_study_ids),
        )
    for study_id in scope.study_ids + scope.reassigned_study_ids:
        audit.record_access(database, actor, "previewed erasure", study_id)
    return preview
