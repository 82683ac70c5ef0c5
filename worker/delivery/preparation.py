"""Adjustment of a delivery, just before it is sent, to the instances that the archive already has.

Instances that the archive has stored are omitted, a report is given the archive's last report as its
predecessor, a damaged or missing file is written again, and a rejection note is added for withdrawn results.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_io.errors import UnreadableError
from dicom_io.net.errors import PeerError
from dicom_io.results.reference import ResultReference
from worker.config import ArchiveDestination, Settings
from worker.db import Database, Delivery, Output, Receipt, Revision, Study
from worker.db.states import DeliveryState, ReceiptState
from worker.observability.metrics import FAILURES
from worker.spool import Spool
from worker.studies.outputs import (
    REPORT_KINDS,
    STORED_STATES,
    RenderedOutput,
    build_reference,
    delete_unreferenced_files,
    find_predecessors,
    get_withdrawn_uids,
    is_intact,
    list_receipts,
    save_outputs,
)
from worker.studies.queries import load_result
from worker.studies.state import lock_study, log_study_event

log = logging.getLogger(__name__)


@dataclass
class PreparedDelivery:
    receipts: list[Receipt]
    """The receipts to send, with their outputs loaded. Each has been counted as unanswered."""
    errors: dict[int, PeerError]
    """By receipt id: why an instance cannot be sent now."""


@dataclass
class _DeliveryChanges:
    omitted_ids: set[int] = field(default_factory=set)
    """Receipts to delete."""
    rendered_outputs: list[RenderedOutput] = field(default_factory=list)
    """Instances to send: new ones, and replacements for damaged files."""
    errors: dict[int, PeerError] = field(default_factory=dict)
    repaired_count: int = 0


def prepare_delivery(
    database: Database, settings: Settings, destination: ArchiveDestination, delivery_id: int
) -> PreparedDelivery | None:
    """Return what to send for the delivery, or None if it is no longer pending."""
    spool = Spool(settings)
    with database.read() as session:
        delivery = session.get(Delivery, delivery_id)
        if delivery is None or delivery.state != DeliveryState.PENDING:
            return None
        changes = _compute_changes(session, settings, destination, delivery)
    with (
        save_outputs(database, spool, delivery.study_id, changes.rendered_outputs) as outputs,
        database.write(durable=bool(outputs)) as session,
    ):
        study = lock_study(session, delivery.study_id)
        delivery = session.get_one(Delivery, delivery_id)
        if delivery.state != DeliveryState.PENDING:
            return None
        for receipt in [receipt for receipt in delivery.receipts if receipt.id in changes.omitted_ids]:
            delivery.receipts.remove(receipt)
            session.delete(receipt)
        replaced_paths = [path for output in outputs for path in _attach_output(session, delivery, output)]
        if changes.repaired_count:
            log_study_event(session, study, "A result file was damaged or missing, and was written again.")
            FAILURES.labels("damaged-result").inc(changes.repaired_count)
        receipts = [
            receipt
            for receipt in delivery.receipts
            if receipt.state == ReceiptState.PENDING and receipt.id not in changes.errors
        ]
        for receipt in receipts:
            # Counted before sending, so that a crash leaves the instance marked as possibly stored.
            receipt.unanswered_count += 1
        # Notes go last, so that the archive is never left without a result.
        receipts.sort(key=lambda receipt: receipt.output.kind == "rejection")
    delete_unreferenced_files(database, spool, replaced_paths)
    return PreparedDelivery(receipts, changes.errors)


def _compute_changes(
    session: Session, settings: Settings, destination: ArchiveDestination, delivery: Delivery
) -> _DeliveryChanges:
    study, spool = delivery.revision.study, Spool(settings)
    history = list_receipts(session, study.id, destination.name)
    withdrawn_uids = get_withdrawn_uids(study)
    omitted_uids = withdrawn_uids | {
        receipt.output.sop_instance_uid
        for receipt in history
        if receipt.state in STORED_STATES and (receipt.delivery_id == delivery.id or not delivery.is_resend)
    }
    changes, pending_receipts = _DeliveryChanges(), []
    for receipt in delivery.receipts:
        if receipt.state != ReceiptState.PENDING:
            continue
        output = receipt.output
        if output.sop_instance_uid in omitted_uids or (
            output.kind == "rejection" and not is_intact(spool, output)
        ):
            changes.omitted_ids.add(receipt.id)
        elif output.kind != "rejection":
            pending_receipts.append(receipt)

    predecessors = find_predecessors(history, delivery.revision.number or 0)
    damaged_receipts = [receipt for receipt in pending_receipts if not is_intact(spool, receipt.output)]
    stale_kinds = {
        receipt.output.kind
        for receipt in pending_receipts
        if receipt in damaged_receipts or _has_outdated_predecessor(receipt, predecessors)
    }
    if stale_kinds:
        from worker.studies.rendering import load_render_context, render_outputs

        context = replace(
            load_render_context(session, settings, study, delivery.revision),
            kinds=stale_kinds,
            all_segmentations=destination.all_segmentations,
            predecessors=predecessors,
        )
        try:
            rendered_outputs = render_outputs(load_result(delivery.revision), context)
        except UnreadableError as error:
            # An intact report is sent with the predecessor that it has, which is better than no report.
            cause = (
                f"its file is damaged or missing, and so is a source image ({error}); send the study again"
            )
            changes.errors = {receipt.id: PeerError(cause) for receipt in damaged_receipts}
        else:
            changes.rendered_outputs = [
                output for output in rendered_outputs if output.instance.sop_instance_uid not in omitted_uids
            ]
            rendered_uids = {item.instance.sop_instance_uid for item in rendered_outputs}
            changes.omitted_ids |= {
                receipt.id
                for receipt in pending_receipts
                if receipt.output.kind in stale_kinds and receipt.output.sop_instance_uid not in rendered_uids
            }
            changes.repaired_count = len(damaged_receipts)

    if destination.rejection_notes and withdrawn_uids:
        notes_and_results = [receipt for receipt in history if receipt.id not in changes.omitted_ids]
        if rejected_outputs := _list_outputs_to_reject(session, delivery, notes_and_results, withdrawn_uids):
            changes.rendered_outputs.append(_render_note(spool, study, rejected_outputs))
    return changes


def _has_outdated_predecessor(receipt: Receipt, predecessors: Sequence[ResultReference]) -> bool:
    output = receipt.output
    # A report that the archive may have seen is sent again as the same bytes.
    if receipt.unanswered_count or receipt.transaction_uid or output.kind not in REPORT_KINDS:
        return False
    expected_uids = [
        reference.sop_instance_uid for reference in predecessors if reference.kind == output.kind
    ]
    return output.referenced_uids not in (None, expected_uids)


def _list_outputs_to_reject(
    session: Session, delivery: Delivery, history: Sequence[Receipt], withdrawn_uids: set[str]
) -> list[Output]:
    """Return the withdrawn outputs that the archive has, or may have, and that no note to it names yet."""
    outputs = {
        receipt.output.sop_instance_uid: receipt.output
        for receipt in history
        if receipt.output.sop_instance_uid in withdrawn_uids
        and (receipt.state in STORED_STATES or receipt.unanswered_count)
    }
    for receipt in history:
        note = receipt.output
        if note.kind != "rejection" or not (
            receipt.state in STORED_STATES or receipt.delivery_id == delivery.id
        ):
            continue
        named_uids = note.referenced_uids
        if named_uids is None:
            # A note from before `referenced_uids` existed names all earlier outputs that its revision lacks.
            retained_uids = {
                output.sop_instance_uid for output in session.get_one(Revision, note.revision_id).outputs
            }
            named_uids = [
                uid for uid, output in outputs.items() if output.id < note.id and uid not in retained_uids
            ]
        outputs = {uid: output for uid, output in outputs.items() if uid not in named_uids}
    return list(outputs.values())


def _render_note(spool: Spool, study: Study, rejected_outputs: Sequence[Output]) -> RenderedOutput:
    from worker.studies.rendering import render_rejection_note

    return render_rejection_note(spool, study, [build_reference(output) for output in rejected_outputs])


def _attach_output(session: Session, delivery: Delivery, output: Output) -> list[str | None]:
    """Make `output` part of the delivery, and return the paths of the files that it replaces."""
    same_uid_query = (
        select(Output)
        .join(Revision)
        .where(Revision.study_id == delivery.study_id, Output.sop_instance_uid == output.sop_instance_uid)
    )
    same_uid_rows = session.scalars(same_uid_query).all()
    replaced_paths = [row.path for row in same_uid_rows]
    for row in same_uid_rows:
        row.path, row.digest, row.referenced_uids = output.path, output.digest, output.referenced_uids
    revision_output = next((row for row in same_uid_rows if row.revision_id == delivery.revision_id), None)
    if revision_output is None:
        revision_output = output
        delivery.revision.outputs.append(output)
    if all(receipt.output.sop_instance_uid != output.sop_instance_uid for receipt in delivery.receipts):
        delivery.receipts.append(Receipt(output=revision_output))
    session.flush()
    return replaced_paths
