"""Leases on database rows. A lease expires unless its process renews it."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from worker.db import Analysis, DestinationState, Revision, now

LEASE_DURATION = timedelta(seconds=8)
LeasedRow = Analysis | Revision | DestinationState


@dataclass
class Lease:
    token: str = field(default_factory=lambda: secrets.token_hex(8))
    table: type[LeasedRow] = Analysis
    row_ids: Sequence[int] = ()

    def acquire_rows(self, rows: Sequence[LeasedRow]) -> None:
        for row in rows:
            row.holder, row.due_at = self.token, now() + LEASE_DURATION
            self.table = type(row)
        self.row_ids = [row.id for row in rows]

    def lock_held_rows(self, session: Session) -> Sequence[LeasedRow]:
        """Lock and return the leased rows that have not been deleted or leased by another process."""
        held_rows = select(self.table).where(self.table.id.in_(self.row_ids), self.table.holder == self.token)
        rows = session.scalars(held_rows.with_for_update().execution_options(populate_existing=True)).all()
        return rows  # type: ignore[return-value]


class LeaseRegistry:
    def __init__(self) -> None:
        self._leases: dict[str, Lease] = {}

    def __bool__(self) -> bool:
        return bool(self._leases)

    @contextmanager
    def open_lease(self) -> Iterator[Lease]:
        lease = Lease()
        self._leases[lease.token] = lease
        try:
            yield lease
        finally:
            del self._leases[lease.token]

    def renew_all(self, session: Session) -> None:
        for lease in list(self._leases.values()):
            table = lease.table
            # A locked row is being finalised by its job, and waiting for the lock could deadlock.
            held_ids = select(table.id).where(table.id.in_(lease.row_ids), table.holder == lease.token)
            renewal = update(table).where(table.id.in_(held_ids.with_for_update(skip_locked=True)))
            session.execute(
                renewal.values(due_at=now() + LEASE_DURATION).execution_options(synchronize_session=False)
            )
