"""When each detector, contract and binding got its present settings.

The sessions before that are no baseline: a new check would otherwise appear to find a wave.
"""

import hashlib
from collections.abc import Mapping

import msgspec

from storage import metadata, totals
from storage.database import Database
from trajectory.issues import IssueKey

_FACT_NAME = "baseline_starts"

Check = tuple[str, str]
"""A detector, and the name of its contract or binding, if any."""
_StoredStarts = list[tuple[Check, str, float]]


class BaselineStarts:
    def __init__(self, starts: Mapping[Check, float]) -> None:
        self._starts = starts

    def get_start(self, key: IssueKey) -> float:
        """A contract's subjects start with its name and a slash, and a binding's subject is its name."""
        return max(
            (
                start
                for (detector, name), start in self._starts.items()
                if detector == key.detector and (not name or f"{key.subject}/".startswith(f"{name}/"))
            ),
            default=0,
        )


async def record_checks(database: Database, settings_by_check: Mapping[Check, object]) -> BaselineStarts:
    """A new or changed check's baseline starts after the sessions that are stored now."""
    async with database.begin_read() as connection:
        stored = msgspec.json.decode(await metadata.get_value(connection, _FACT_NAME) or "[]", type=_StoredStarts)
        latest_time, _ = await totals.get_latest_session_times(connection)
    stored_starts = {(check, digest): start for check, digest, start in stored}
    current: _StoredStarts = []
    for check, settings in settings_by_check.items():
        digest = hashlib.blake2b(msgspec.json.encode(settings, enc_hook=str, order="sorted"), digest_size=8).hexdigest()
        current.append((check, digest, stored_starts.get((check, digest), latest_time and latest_time + 1)))
    if current != stored:
        async with database.begin_transaction() as transaction:
            await metadata.set_value(transaction, _FACT_NAME, msgspec.json.encode(current).decode())
    return BaselineStarts({check: start for check, _, start in current})
