"""Tells the webhooks of the findings that `backfill` withdrew or downgraded."""

from collector.exporters.notifier import Notifier
from sidelong_common.worker import Worker
from storage import pending_withdrawals, results
from storage.database import Database

_SESSIONS_PER_TRANSACTION = 64


class WithdrawalWorker(Worker):
    poll_seconds = 3

    def __init__(self, database: Database, notifier: Notifier) -> None:
        super().__init__()
        self._database, self._notifier = database, notifier

    async def step(self) -> bool:
        async with self._database.begin_read() as connection:
            if not (session_ids := await pending_withdrawals.list_session_ids(connection, _SESSIONS_PER_TRANSACTION)):
                return False
        async with self._database.begin_transaction() as transaction:
            session_ids -= await transaction.try_lock_sessions(session_ids)
            for session_id in session_ids:
                finding_ids = await pending_withdrawals.pop_finding_ids(transaction, session_id)
                change = await results.load_withdrawals(transaction, session_id, finding_ids)
                await self._notifier.publish_changes(transaction, [change])
        self._notifier.wake()
        return bool(session_ids)
