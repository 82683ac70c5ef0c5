"""API routes for erasing a patient or a study."""

from fastapi import APIRouter

from worker.erasure import erase, preview
from worker.erasure.scope import ErasureRequest
from worker.web.dependencies import Admin

router = APIRouter(prefix="/erasures", tags=["Erasure"])


@router.post("/dry-run")
def preview_erasure(context: Admin, request: ErasureRequest) -> preview.ErasurePreview:
    """What the erasure would remove."""
    return preview.preview_erasure(context.database, context.actor, request)


@router.post("")
def run_erasure(context: Admin, request: ErasureRequest) -> erase.ErasureResult:
    """Erase permanently. Answers once the database has been compacted."""
    return erase.run_erasure(context.database, context.settings, context.actor, request)
