"""A replay's old and new results, per study and in aggregate."""

from pydantic import BaseModel, ConfigDict
from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session, aliased, undefer

from worker.db import Revision
from worker.db.states import ReplayItemState, RevisionState
from worker.db.tables.replays import Replay, ReplayItem
from worker.replay import deliveries
from worker.replay.progress import Progress, get_progress, get_replay
from worker.review.worklist import Entry, get_entry
from worker.studies.queries import get_study_measurements, load_result

_OLD_REVISION, _NEW_REVISION = aliased(Revision), aliased(Revision)
_HAS_BOTH_RESULTS = _OLD_REVISION.id.is_not(None) & _NEW_REVISION.id.is_not(None)
_NO_LONGER_REPORTED = _OLD_REVISION.reportable & ~_NEW_REVISION.reportable
_CATEGORY_CHANGED = _OLD_REVISION.category.is_distinct_from(_NEW_REVISION.category) | (
    _OLD_REVISION.reportable != _NEW_REVISION.reportable
)
_FLAGS_CHANGED = _OLD_REVISION.flags != _NEW_REVISION.flags
_WIDTH_LOST = _OLD_REVISION.width_mm.is_not(None) & _NEW_REVISION.width_mm.is_(None)
_RESULT_CHANGED = _HAS_BOTH_RESULTS & (_CATEGORY_CHANGED | _FLAGS_CHANGED | _WIDTH_LOST)
_WIDTH_DIFFERENCE_MM = func.abs(_NEW_REVISION.width_mm - _OLD_REVISION.width_mm)


class RevisionSummary(BaseModel):
    # The released name of its OpenAPI schema.
    __qualname__ = "Side"

    revision_id: int
    category: str | None
    review: str | None
    model_name: str | None
    model_version: str | None
    measurements: dict[str, float]
    reportable: bool
    flags: list[str]

    @property
    def row_measurement_names(self) -> list[str]:
        """The names of up to three measurements to show in a table row."""
        preferred_names: list[str] = [
            name for name in ("csp_width_mm", "hc_mm", "bpd_mm") if name in self.measurements
        ]
        return preferred_names or list(self.measurements)[:3]


class Item(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    study: Entry
    state: str
    outcome: str | None
    old: RevisionSummary | None
    new: RevisionSummary | None
    changed: bool
    """Whether the category or the flags differ, or the result or its width was lost."""


class Agreement(BaseModel):
    """Statistics of the studies that have both an old and a new result."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    compared: int
    categories_changed: int
    """Includes the studies that only one side can report."""
    mean_width_difference_mm: float | None
    largest_width_difference_mm: float | None
    widths_compared: int
    """The number of studies with a width on both sides, which the mean and the largest are taken over."""
    no_longer_reported: int
    """The number of studies that had a result, and in which the new model finds nothing to report."""
    flags_changed: int


class Outcome(Progress):
    agreement: Agreement
    items: list[Item]
    """Failures first, then changed results, then the largest changes of width."""


def get_outcome(session: Session, replay_id: int, limit: int, offset: int = 0) -> Outcome:
    replay = get_replay(session, replay_id)
    undelivered_items = deliveries.select_undelivered_items(replay)
    state = func.coalesce(undelivered_items.c.state, ReplayItem.state)
    sort_keys = (
        state == ReplayItemState.FAILED,
        _RESULT_CHANGED,
        func.coalesce(_WIDTH_DIFFERENCE_MM, -1),
        ReplayItem.study_id,
    )
    rows = session.execute(
        _select_started_items(replay_id)
        .outerjoin(undelivered_items, undelivered_items.c.study_id == ReplayItem.study_id)
        .add_columns(state, _RESULT_CHANGED)
        .order_by(*(key.desc() for key in sort_keys))
        .limit(limit)
        .offset(offset)
    ).all()
    items = [
        Item(
            study=get_entry(session, item.study_id),
            state=item_state,
            outcome=_describe_outcome(session, replay, item),
            old=_summarise_revision(session, item.old_revision_id),
            new=_summarise_revision(session, item.new_revision_id),
            changed=is_changed,
        )
        for item, item_state, is_changed in rows
    ]
    agreement = _compute_agreement(session, replay_id)
    return Outcome(**dict(get_progress(session, replay_id)), agreement=agreement, items=items)


def _select_started_items(replay_id: int) -> Select[ReplayItem]:
    return (
        select(ReplayItem)
        .where(ReplayItem.replay_id == replay_id)
        .where(ReplayItem.state.not_in((ReplayItemState.WAITING, ReplayItemState.CANCELLED)))
        .outerjoin(_OLD_REVISION, _OLD_REVISION.id == ReplayItem.old_revision_id)
        .outerjoin(
            _NEW_REVISION,
            (_NEW_REVISION.id == ReplayItem.new_revision_id) & (_NEW_REVISION.state == RevisionState.DONE),
        )
    )


def _compute_agreement(session: Session, replay_id: int) -> Agreement:
    aggregates = (
        func.count().label("compared"),
        func.count().filter(_CATEGORY_CHANGED).label("categories_changed"),
        func.avg(_WIDTH_DIFFERENCE_MM).label("mean_width_difference_mm"),
        func.max(_WIDTH_DIFFERENCE_MM).label("largest_width_difference_mm"),
        func.count(_WIDTH_DIFFERENCE_MM).label("widths_compared"),
        func.count().filter(_NO_LONGER_REPORTED).label("no_longer_reported"),
        func.count().filter(_FLAGS_CHANGED).label("flags_changed"),
    )
    pairs = _select_started_items(replay_id).where(_HAS_BOTH_RESULTS)
    row = session.execute(pairs.with_only_columns(*aggregates, maintain_column_froms=True)).one()
    return Agreement(**{name: value and round(value, 2) for name, value in row._asdict().items()})


def _describe_outcome(session: Session, replay: Replay, item: ReplayItem) -> str | None:
    if item.state in (ReplayItemState.WORKING, ReplayItemState.DONE) and (
        item_deliveries := deliveries.list_item_deliveries(session, replay, item.study_id)
    ):
        return deliveries.describe_deliveries(session, item_deliveries)
    if item.state == ReplayItemState.WORKING and item.new_revision_id:
        revision = session.get_one(Revision, item.new_revision_id)
        if revision.state == RevisionState.FETCHING:
            return revision.reason or "fetching its images from the PACS"
    return item.outcome


def _summarise_revision(session: Session, revision_id: int | None) -> RevisionSummary | None:
    revision = session.get(Revision, revision_id, options=[undefer(Revision.result)]) if revision_id else None
    if revision is None or revision.result is None:
        return None
    return RevisionSummary(
        revision_id=revision.id,
        category=revision.category,
        review=revision.review,
        model_name=revision.model_name,
        model_version=revision.model_version,
        measurements=get_study_measurements(load_result(revision)),
        reportable=revision.reportable,
        flags=list(revision.flags),
    )
