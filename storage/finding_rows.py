"""The rows of `findings`. A session's rows are read and replaced together, with its occurrences."""

import operator
from collections.abc import Collection
from dataclasses import dataclass

import msgspec

from storage import occurrences, reviews
from storage.database import Connection
from trajectory.findings import UNRAISED_SCORE, Finding, Severity
from trajectory.values import to_text


@dataclass(slots=True)
class StoredFinding:
    finding: Finding
    highest_severity: Severity
    found_at: float
    withdrawn_at: float | None = None
    expired_at: float | None = None
    return_count: int = 0


FindingKey = tuple[str, str, str | None]
FindingsByKey = dict[FindingKey, StoredFinding]
_JSON_FIELDS = ("evidence", "error_signature")
get_key = operator.attrgetter("detector", "subject", "service")
_HISTORY_COLUMNS = ("highest_severity", "found_at", "withdrawn_at", "expired_at", "return_count")
_FINDING_COLUMNS = ("session_id", *Finding.__struct_fields__, *_HISTORY_COLUMNS)
_FINDING_COLUMN_LIST = ", ".join(_FINDING_COLUMNS)


async def load_findings(connection: Connection, session_ids: Collection[str]) -> dict[str, FindingsByKey]:
    findings: dict[str, FindingsByKey] = {}
    rows = await connection.execute_in(
        f"SELECT {_FINDING_COLUMN_LIST} FROM findings WHERE session_id IN ({{values}}) "
        "ORDER BY session_id, detector, subject, id",
        values=session_ids,
    )
    for session_id, *values, highest_severity, found_at, withdrawn_at, expired_at, return_count in rows:
        fields = dict(zip(Finding.__struct_fields__, values, strict=True))
        fields |= {name: msgspec.json.decode(fields[name] or "null") for name in _JSON_FIELDS}
        finding = msgspec.convert(fields, Finding)
        entry = StoredFinding(finding, highest_severity, found_at, withdrawn_at, expired_at, return_count)
        findings.setdefault(session_id, {})[get_key(finding)] = entry
    return findings


def list_current(stored: FindingsByKey) -> list[Finding]:
    return [entry.finding for entry in stored.values() if entry.withdrawn_at is None]


async def replace_findings(
    transaction: Connection, findings: dict[str, FindingsByKey], source_id: str | None = None
) -> None:
    """Also replaces the sessions' occurrences. `source_id` is the session from which findings are being moved."""
    current = {session_id: list_current(stored) for session_id, stored in findings.items()}
    wrong_ids = await reviews.find_wrong_findings(transaction, current)
    counted = {key: [finding for finding in found if finding.id not in wrong_ids] for key, found in current.items()}
    await occurrences.replace_occurrences(transaction, counted, source_id)
    await transaction.execute_in("DELETE FROM findings WHERE session_id IN ({values})", values=findings)
    await transaction.execute_values(
        f"INSERT INTO findings ({_FINDING_COLUMN_LIST}, is_listed) VALUES {{rows}}",
        [
            _build_finding_row(session_id, entry, entry.finding.id in wrong_ids)
            for session_id, stored in findings.items()
            for entry in stored.values()
        ],
    )


def _build_finding_row(session_id: str, entry: StoredFinding, is_wrong: bool) -> tuple[object, ...]:
    fields = msgspec.structs.asdict(entry.finding)
    fields |= {name: to_text(fields[name]) for name in _JSON_FIELDS if fields[name] is not None}
    is_listed = entry.withdrawn_at is None and not is_wrong and entry.finding.detector != UNRAISED_SCORE
    return session_id, *fields.values(), *operator.attrgetter(*_HISTORY_COLUMNS)(entry), int(is_listed)
