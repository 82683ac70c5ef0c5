"""A study's files in the spool, their integrity, and which results each destination has."""

import hashlib
import logging
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import cast

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session, joinedload

from dicom_io.results.reference import EncodedInstance, ResultKind, ResultReference
from worker.db import Database, Delivery, Image, Output, Receipt, Revision, Study
from worker.db.states import ReceiptState
from worker.spool import Spool

log = logging.getLogger(__name__)

REPORT_KINDS = ("sr", "ob-sr")
"""The output kinds that name a predecessor."""
STORED_STATES = (ReceiptState.STORED, ReceiptState.UNCOMMITTED, ReceiptState.COMMITTED)


@dataclass(frozen=True)
class RenderedOutput:
    """An encoded instance, with the values of the `Output` columns that are not in its header."""

    instance: EncodedInstance
    is_optional: bool = False
    referenced_uids: Sequence[str] = ()


@contextmanager
def save_outputs(
    database: Database, spool: Spool, study_id: int, rendered_outputs: Sequence[RenderedOutput]
) -> Iterator[list[Output]]:
    """Write `rendered_outputs` to the spool, and yield rows for the caller to insert within the `with` block.

    An intact file of the same study and content is reused. A new file that no row names when the block ends,
    by an exception or not, is deleted.
    """
    if not rendered_outputs:
        yield []
        return
    uids = [item.instance.sop_instance_uid for item in rendered_outputs]
    query = (
        select(Output).join(Revision).where(Revision.study_id == study_id, Output.sop_instance_uid.in_(uids))
    )
    with database.read() as session:
        saved_outputs = session.scalars(query.where(Output.path.is_not(None))).all()
    outputs, new_paths = [], []
    try:
        for item in rendered_outputs:
            instance, digest = item.instance, hashlib.sha256(item.instance.data).hexdigest()
            path = next(
                (
                    output.path
                    for output in saved_outputs
                    if output.digest == digest and is_intact(spool, output)
                ),
                None,
            )
            if path is None:
                new_paths.append(path := spool.save_bytes(instance.data))
            outputs.append(
                Output(
                    kind=instance.kind,
                    sop_class_uid=instance.sop_class_uid,
                    sop_instance_uid=instance.sop_instance_uid,
                    series_uid=instance.series_uid,
                    study_uid=instance.study_uid,
                    path=path,
                    digest=digest,
                    is_optional=item.is_optional,
                    referenced_uids=list(item.referenced_uids),
                )
            )
        yield outputs
    finally:
        delete_unreferenced_files(database, spool, new_paths)


def delete_unreferenced_files(database: Database, spool: Spool, paths: Iterable[str | None]) -> None:
    """Delete those of the result files `paths` that no `Output` row names."""
    if not (candidates := set(filter(None, paths))):
        return
    try:
        with database.read() as session:
            referenced_paths = set(session.scalars(select(Output.path).where(Output.path.in_(candidates))))
    except SQLAlchemyError:
        log.warning("the database is unavailable, so retention will delete %d unused files", len(candidates))
    else:
        spool.remove_files(candidates - referenced_paths)


def is_intact(spool: Spool, output: Output) -> bool:
    """Return whether the file of `output` exists and has the content that was saved."""
    if not output.path:
        return False
    if not output.digest:
        # Release 0.1.0 stored no digest, but a result's SOP Instance UID is a hash of its content.
        from dicom_io.integrity import matches_derived_uid

        return matches_derived_uid(spool.get_path(output.path), output.sop_instance_uid)
    try:
        with spool.get_path(output.path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == output.digest
    except OSError:
        return False


def is_image_damaged(spool: Spool, image: Image) -> bool:
    """Return whether the spooled file of `image` is missing, or differs from what was received."""
    if not image.path:
        return False
    size_bytes = checksum = 0
    try:
        with spool.get_path(image.path).open("rb") as file:
            while chunk := file.read(1 << 20):
                size_bytes, checksum = size_bytes + len(chunk), zlib.crc32(chunk, checksum)
    except OSError:
        return True
    return size_bytes != image.size_bytes or image.checksum not in (None, checksum)


def build_reference(output: Output) -> ResultReference:
    return ResultReference(
        cast(ResultKind, output.kind),
        output.sop_class_uid,
        output.sop_instance_uid,
        output.series_uid,
        output.study_uid,
    )


def list_receipts(session: Session, study_id: int, destination: str | None = None) -> Sequence[Receipt]:
    """Return the study's receipts at `destination` (None: at all), in the order of their revisions."""
    query = select(Receipt).join(Delivery).where(Delivery.study_id == study_id)
    if destination is not None:
        query = query.where(Delivery.destination == destination)
    query = query.join(Delivery.revision).order_by(Revision.number, Receipt.id)
    return session.scalars(query.options(joinedload(Receipt.output))).all()


def find_predecessors(receipts: Iterable[Receipt], revision_number: int) -> list[ResultReference]:
    """Return the last stored report of each kind among `receipts` that precedes `revision_number`."""
    latest_by_kind = {
        receipt.output.kind: receipt.output
        for receipt in receipts
        if receipt.state in STORED_STATES
        and receipt.output.kind in REPORT_KINDS
        and (receipt.delivery.revision.number or 0) < revision_number
    }
    return [build_reference(output) for output in latest_by_kind.values()]


def get_withdrawn_uids(study: Study) -> set[str]:
    """Return the UIDs of queued outputs that a later revision with `withdraws_earlier` does not contain."""
    valid_uids: set[str] = set()
    withdrawn_uids: set[str] = set()
    revisions = sorted(
        (revision for revision in study.revisions if revision.number),
        key=lambda revision: revision.number or 0,
    )
    if not any(revision.withdraws_earlier for revision in revisions):
        return withdrawn_uids
    for revision in revisions:
        uids = {output.sop_instance_uid for output in revision.outputs if output.kind != "rejection"}
        if revision.withdraws_earlier:
            withdrawn_uids |= valid_uids - uids
            valid_uids &= uids
        if revision.deliveries:
            valid_uids |= uids
    return withdrawn_uids
