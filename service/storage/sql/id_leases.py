"""Disjoint ranges of decision ids, so that workers assign ids without coordination."""

from sqlalchemy import case, update

from service.storage.sql.database import Database
from service.storage.sql.schema import installation

LEASE_SIZE = 1 << 32
LEASE_EPOCH_S = 1_700_000_000


class IdLeaseRepository:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def acquire_id_range(self, now_s: float) -> range:
        """Reserve LEASE_SIZE ids.

        The lease number is at least `now_s - LEASE_EPOCH_S`, so a database that is restored from a
        backup never reissues a lease.
        """
        last_lease, min_lease = installation.c.leases, int(now_s) - LEASE_EPOCH_S
        next_lease = case((last_lease < min_lease, min_lease), else_=last_lease + 1)
        statement = update(installation).values(leases=next_lease).returning(last_lease)
        lease = await self._database.run_transaction(
            lambda connection: connection.execute(statement).scalar_one()
        )
        return range(lease * LEASE_SIZE, (lease + 1) * LEASE_SIZE)
