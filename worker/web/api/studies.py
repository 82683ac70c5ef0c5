"""API endpoints for the worklist, study results and reviews."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from worker.auth import audit
from worker.db import Revision
from worker.errors import NotFoundError
from worker.pipeline import report_text
from worker.review import signing, worklist, worklist_csv
from worker.review.decision import Decision
from worker.review.filters import StudyFilter
from worker.review.preview import describe_rejection_effects, list_result_changes
from worker.studies import state as studies
from worker.studies.queries import find_study, get_current_revision, load_result
from worker.web.dependencies import MAX_ID, Admin, Id, Reviewer, Viewer

router = APIRouter(prefix="/studies", tags=["Studies"])


class Paging(StudyFilter):
    limit: int = Field(50, ge=1, le=1000)
    offset: int = Field(0, ge=0, le=MAX_ID)


class Page(BaseModel):
    studies: list[worklist.Entry]
    next_offset: int | None


class Row(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class ImageRow(Row):
    id: int
    sop_instance_uid: str
    state: str
    reason: str | None


class OutputRow(Row):
    id: int
    kind: str
    sop_instance_uid: str


class DeliveryRow(Row):
    id: int
    destination: str
    state: str
    reason: str | None
    attempts: int


class RevisionRow(Row):
    id: int
    number: int | None
    origin: str
    state: str
    reason: str | None
    compare: bool
    review: str | None
    requested_by: str | None
    finished_at: datetime | None
    category: str | None
    width_mm: float | None
    engine: str | None
    model_name: str | None
    model_version: str | None
    outputs: list[OutputRow]
    deliveries: list[DeliveryRow]


class JournalRow(Row):
    at: datetime
    actor: str | None
    text: str


class Detail(worklist.Entry):
    result: dict[str, Any] | None
    """As `cavum analyze --json` prints a study, with the report's sentences as `statements`."""
    images: list[ImageRow]
    revisions: list[RevisionRow]
    journal: list[JournalRow]


class OverruledResult(BaseModel):
    revision_id: int
    summary: str


class Signed(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    headline: str
    category: str
    width_mm: float | None
    rests_on: str | None
    revision_id: int | None
    flags: list[str]
    changes: list[str]
    """How the signed result differs from the reviewed one."""
    overrules: OverruledResult | None
    """The result of later images that this review leaves out."""
    destinations: list[str]
    """For the dry run of a rejection, what would happen at each destination."""


@router.get("")
def list_studies(context: Viewer, query: Annotated[Paging, Query()]) -> Page:
    """The worklist: studies that need review first, then unread ones, then the newest."""
    context.record_access("listed studies", detail=str(query))
    with context.database.read() as session:
        entries, has_more = worklist.get_page(session, query, query.limit, query.offset)
    return Page(studies=entries, next_offset=query.offset + query.limit if has_more else None)


@router.get(".csv", response_class=StreamingResponse)
def list_studies_as_csv(context: Viewer, selection: Annotated[StudyFilter, Query()]) -> StreamingResponse:
    context.record_access("exported the worklist", detail=str(selection))
    headers = {"Content-Disposition": 'attachment; filename="worklist.csv"'}
    return StreamingResponse(
        worklist_csv.generate_csv(context.database, selection), media_type="text/csv", headers=headers
    )


@router.get("/{study}")
def get_study(context: Viewer, study: str) -> Detail:
    """Get a study. In every path, `study` is the study's `id` or its Study Instance UID."""
    with context.database.read() as session:
        study_row = find_study(session, study)
        current_revision = get_current_revision(session, study_row)
        related_rows = {name: getattr(study_row, name) for name in ("images", "revisions", "journal")}
        detail = Detail(
            **dict(worklist.get_entry(session, study_row.id)),
            **related_rows,
            result=_build_public_result(current_revision) if current_revision else None,
        )
    context.record_access("viewed study", study_row.id)
    return detail


@router.get("/{study}/revisions/{revision_id}")
def get_result(context: Viewer, study: str, revision_id: Id) -> dict[str, Any]:
    """The result of an earlier revision, or of a comparison."""
    with context.database.read() as session:
        study_row, revision = find_study(session, study), session.get(Revision, revision_id)
        if revision is None or revision.study_id != study_row.id:
            raise NotFoundError("The study has no such revision.")
        public_result = _build_public_result(revision)
    context.record_access("viewed study", study_row.id)
    return public_result


@router.post("/{study}/review", name="review")
def submit_review(context: Reviewer, study: str, decision: Decision, dry_run: bool = False) -> Signed:
    """Sign a verdict, which sends a verified SR. With `dry_run`, only see what it would conclude."""
    settings, actor = context.settings, context.actor
    saved_revision, rejection_effects = None, []
    with context.database.read() as session:
        study_row = find_study(session, study)
        if dry_run:
            prepared_review = signing.prepare_review(session, settings, actor, study_row, decision)
            if prepared_review.signed_result.rejected:
                rejection_effects = list(describe_rejection_effects(settings, study_row))
    context.record_access("viewed study", study_row.id)
    if not dry_run:
        prepared_review, saved_revision = signing.submit_review(
            context.database, settings, actor, study_row.id, decision
        )
    result, overruled_revision = prepared_review.signed_result, prepared_review.overruled_revision
    return Signed(
        headline=report_text.format_headline(result),
        category=result.conclusion.category,
        width_mm=result.conclusion.width_mm,
        rests_on=report_text.format_image_location(result.best) if result.best else None,
        revision_id=saved_revision.id if saved_revision else None,
        flags=list(result.flags),
        changes=[] if result.rejected else list_result_changes(prepared_review.reviewed_result, result),
        overrules=OverruledResult(revision_id=overruled_revision.id, summary=overruled_revision.reason or "")
        if overruled_revision
        else None,
        destinations=rejection_effects,
    )


@router.post("/{study}/read", status_code=204)
def mark_read(context: Viewer, study: str, read: Annotated[bool, Body(embed=True)] = True) -> None:
    with context.database.write() as session:
        study_row = find_study(session, study)
        worklist.set_read_status(study_row, read)
        audit.record_action(session, context.actor, "marked read" if read else "marked unread", study_row.id)


@router.post("/{study}/retry", status_code=204)
def retry_study(context: Admin, study: str) -> None:
    """Retry the study's permanently failed analyses and its failed report."""
    with context.database.write() as session:
        study_row = find_study(session, study)
        studies.retry_study(session, study_row, context.actor.name)
        audit.record_action(session, context.actor, "retried study", study_row.id)


@router.post("/{study}/dismiss", status_code=204)
def dismiss_conflict(context: Admin, study: str) -> None:
    """Remove the study's conflict from the problems view. Quarantined data stays quarantined."""
    with context.database.write() as session:
        study_row = find_study(session, study)
        studies.dismiss_conflict(session, study_row, context.actor.name)
        audit.record_action(session, context.actor, "dismissed conflict", study_row.id)


def _build_public_result(revision: Revision) -> dict[str, Any]:
    result = load_result(revision)
    public_result = result.to_public_dict() | {"statements": report_text.list_statements(result)}
    # As in the SR, a rejected result exposes no measurements.
    return public_result | {"images": []} if result.rejected else public_result
