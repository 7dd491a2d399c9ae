"""Detects that the database clock moved backwards, and clamps the stored deadlines."""

from functools import partial

import structlog

from sidelong_common.worker import Worker
from storage import deadlines
from storage.database import Database
from storage.open_sessions import EvaluationWindow

_TOLERANCE_SECONDS = 2

log = structlog.get_logger()


class ClockSkewMonitor(Worker):
    def __init__(self, database: Database, window: EvaluationWindow) -> None:
        super().__init__()
        self._database, self._window = database, window
        self._last_seen_time: float | None = None

    async def step(self) -> bool:
        async with self._database.begin_read() as connection:
            if self._last_seen_time is None:  # The clock may have moved while no process was running.
                self._last_seen_time = await deadlines.get_last_arrival_time(connection)
        if (skew_seconds := self._last_seen_time - connection.now) > _TOLERANCE_SECONDS:
            log.warning("the clock was set back, so deadlines are brought forward", seconds=round(skew_seconds))
            await self._database.run_transaction(partial(deadlines.clamp_deadlines, window=self._window))
        self._last_seen_time = connection.now
        return False
