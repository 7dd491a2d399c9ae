"""The `gate_runs`, `gate_cases` and `gate_attempts` tables."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import msgspec

from storage import expired_attributes
from storage.database import Connection, Row
from trajectory.values import to_text

VERSION_SEPARATOR = ", "
"""Between the values in a version column."""
VERSION_COLUMNS = ("agent_version", "prompt_version", "model", "tool_schema", "evaluator_version")
_MAX_INTEGER = 2**63 - 1


class RunRow(NamedTuple):
    id: int
    finished_at: float
    expired_at: float | None
    passed: bool
    source: str
    cases: int
    failed_cases: int
    body: str
    """JSON: the report without its cases."""


class CaseRow(NamedTuple):
    run: int
    case_id: str
    origin: str | None
    status: str
    agent_version: str
    prompt_version: str
    model: str
    tool_schema: str
    evaluator_version: str
    body: str
    """JSON: the case as it appears in the report."""
    document: str | None


class AttemptRow(NamedTuple):
    run: int
    case_id: str
    attempt: int
    session_id: str | None
    body: str
    """JSON. While this row exists, it replaces the placeholder in the case's `attempts`."""
    quoting: str
    """`body` with the quoted text, which replaces `body` until the run's content expires."""
    recording: bytes | None


_RUN_COLUMNS, _CASE_COLUMNS, _ATTEMPT_COLUMNS = (", ".join(row._fields) for row in (RunRow, CaseRow, AttemptRow))


async def add_run(transaction: Connection, passed: bool, source: str, cases: int, failed_cases: int, body: str) -> int:
    [(run_id,)] = await transaction.execute(
        "INSERT INTO gate_runs (finished_at, passed, source, cases, failed_cases, body) VALUES (?, ?, ?, ?, ?, ?) "
        "RETURNING id",
        *(transaction.now, int(passed), source, cases, failed_cases, body),
    )
    return int(run_id)


async def add_cases(transaction: Connection, rows: Iterable[CaseRow]) -> None:
    sql = f"INSERT INTO gate_cases (place, {_CASE_COLUMNS}) VALUES {{rows}}"
    await transaction.execute_values(sql, [(index, *row) for index, row in enumerate(rows)])


async def add_attempts(transaction: Connection, rows: Sequence[AttemptRow]) -> None:
    await transaction.execute_values(f"INSERT INTO gate_attempts ({_ATTEMPT_COLUMNS}) VALUES {{rows}}", rows)


async def list_runs(
    connection: Connection, limit: int, before: int = _MAX_INTEGER, only_passed: bool = False
) -> list[RunRow]:
    """Newest first. For the next page, pass the last row's id as `before`."""
    sql = f"SELECT {_RUN_COLUMNS} FROM gate_runs WHERE id < ? AND passed >= ? ORDER BY id DESC LIMIT ?"
    return list(map(_parse_run_row, await connection.execute(sql, before, int(only_passed), limit)))


async def load_run(connection: Connection, run_id: int) -> RunRow | None:
    rows = await connection.execute(f"SELECT {_RUN_COLUMNS} FROM gate_runs WHERE id = ?", run_id)
    return _parse_run_row(rows[0]) if rows else None


async def count_runs(connection: Connection) -> int:
    [(run_count,)] = await connection.execute("SELECT count(*) FROM gate_runs")
    return int(run_count)


async def list_cases(
    connection: Connection, where: Mapping[str, str | int], limit: int = _MAX_INTEGER, offset: int = 0
) -> list[CaseRow]:
    """Newest run first, then in case order. The keys of `where` are run, case_id, status and VERSION_COLUMNS."""
    condition, arguments = _build_case_condition(where)
    return await _load_cases(
        connection, f"{condition} ORDER BY run DESC, place LIMIT ? OFFSET ?", *arguments, limit, offset
    )


async def count_cases(connection: Connection, where: Mapping[str, str | int]) -> int:
    condition, arguments = _build_case_condition(where)
    [(case_count,)] = await connection.execute(f"SELECT count(*) FROM gate_cases WHERE {condition}", *arguments)
    return int(case_count)


async def list_case_statuses(connection: Connection, run_id: int) -> list[tuple[str, str]]:
    """Return each case's id and status, in case order."""
    rows = await connection.execute("SELECT case_id, status FROM gate_cases WHERE run = ? ORDER BY place", run_id)
    return [(case_id, status) for case_id, status in rows]


async def load_cases(connection: Connection, run_id: int, case_ids: Sequence[str]) -> list[CaseRow]:
    """In the order of `case_ids`."""
    condition = f"run = ? AND case_id IN ({','.join('?' * len(case_ids)) or 'NULL'})"
    return sorted(
        await _load_cases(connection, condition, run_id, *case_ids), key=lambda row: case_ids.index(row.case_id)
    )


def _build_case_condition(where: Mapping[str, str | int]) -> tuple[str, list[str | int]]:
    """Names are compared without regard to letter case."""
    conditions, arguments = ["1 = 1"], list[str | int]()
    for column, value in where.items():
        if column in VERSION_COLUMNS:
            delimited_column = f"lower('{VERSION_SEPARATOR}' || {column} || '{VERSION_SEPARATOR}')"
            conditions.append(f"replace({delimited_column}, lower(?), '') <> {delimited_column}")
            arguments.append(f"{VERSION_SEPARATOR}{value}{VERSION_SEPARATOR}")
        elif column in ("run", "case_id", "status"):
            conditions.append("lower(trim(case_id)) = lower(?)" if column == "case_id" else f"{column} = ?")
            arguments.append(value)
        else:
            raise ValueError(f"cases cannot be selected by {column}")
    return " AND ".join(conditions), arguments


async def _load_cases(connection: Connection, condition: str, *arguments: str | int) -> list[CaseRow]:
    rows = await connection.execute(
        f"SELECT {', '.join(f'page.{field}' for field in CaseRow._fields)}, attempt, "
        f"coalesce(quoting, gate_attempts.body) FROM (SELECT * FROM gate_cases WHERE {condition}) AS page "
        "LEFT JOIN gate_attempts USING (run, case_id) ORDER BY page.run DESC, place",
        *arguments,
    )
    return [
        _merge_attempts(CaseRow._make(case), case_rows) for case, case_rows in groupby(rows, key=lambda row: row[:-2])
    ]


async def load_recordings(connection: Connection, run_id: int) -> list[tuple[str, bytes]]:
    """Return each recording with its case id, in attempt order."""
    sql = "SELECT case_id, recording FROM gate_attempts WHERE run = ? AND recording IS NOT NULL ORDER BY attempt"
    return [(case_id, recording) for case_id, recording in await connection.execute(sql, run_id)]


async def load_recordings_after(connection: Connection, key: tuple[int, str, int], limit: int) -> list[Row]:
    """Page through all runs. Each row has the three key columns, the source session id and the recording."""
    return await connection.execute(
        "SELECT run, case_id, attempt, coalesce(session_id, origin), recording "
        "FROM gate_attempts JOIN gate_cases USING (run, case_id) "
        "WHERE (run, case_id, attempt) > (?, ?, ?) AND recording IS NOT NULL ORDER BY run, case_id, attempt LIMIT ?",
        *(*key, limit),
    )


def _merge_attempts(case: CaseRow, rows: Iterable[Row]) -> CaseRow:
    body = msgspec.json.decode(case.body)
    for *_, attempt_index, attempt in rows:
        if attempt is not None:
            body["attempts"][attempt_index] = msgspec.Raw(attempt)
    return case._replace(body=to_text(body))


def _parse_run_row(row: Row) -> RunRow:
    run_row = RunRow._make(row)
    return run_row._replace(passed=bool(run_row.passed))


async def lock_runs(transaction: Connection) -> None:
    """For changes to stored runs, which belong to no single session."""
    await transaction.lock_resource("gate_runs")


ERASED_MESSAGE = "its session has been erased"

_SELECT_RUNS_WITH_CONTENT = "SELECT id FROM gate_runs WHERE finished_at < ? AND expired_at IS NULL ORDER BY id LIMIT ?"
# The last run that passed stays. Without it, `--baseline last` would leave every regression unchecked.
_SELECT_EXPIRED_RUNS = (
    "SELECT id FROM gate_runs WHERE finished_at < ? "
    "AND id <> (SELECT coalesce(max(id), 0) FROM gate_runs WHERE passed = 1) ORDER BY id LIMIT ?"
)


async def has_expired_runs(connection: Connection, content_lifetime: float, metadata_lifetime: float) -> bool:
    """The lifetimes are in seconds."""
    runs_with_content = await connection.execute(_SELECT_RUNS_WITH_CONTENT, connection.now - content_lifetime, 1)
    return bool(
        runs_with_content or await connection.execute(_SELECT_EXPIRED_RUNS, connection.now - metadata_lifetime, 1)
    )


async def delete_expired_runs(
    transaction: Connection, content_lifetime: float, metadata_lifetime: float, limit: int
) -> None:
    """Delete up to `limit` expired runs, and the content of up to `limit` more."""
    await lock_runs(transaction)
    rows = await transaction.execute(_SELECT_EXPIRED_RUNS, transaction.now - metadata_lifetime, limit)
    run_ids = [run_id for (run_id,) in rows]
    origins = await transaction.execute_in(
        "SELECT DISTINCT origin FROM gate_cases WHERE run IN ({values})", values=run_ids
    )
    for table, key in (("gate_attempts", "run"), ("gate_cases", "run"), ("gate_runs", "id")):
        await transaction.execute_in(f"DELETE FROM {table} WHERE {key} IN ({{values}})", values=run_ids)
    await expired_attributes.delete_unreferenced_digests(transaction, [origin for (origin,) in origins if origin])
    await delete_content(transaction, transaction.now - content_lifetime, limit)


async def delete_content(transaction: Connection, before: float, limit: int) -> bool:
    """Keeps the fields that a baseline needs. Returns whether any run had content."""
    await lock_runs(transaction)
    run_ids = [run_id for (run_id,) in await transaction.execute(_SELECT_RUNS_WITH_CONTENT, before, limit)]
    for update in ("gate_attempts SET quoting = NULL, recording = NULL", "gate_cases SET document = NULL"):
        await transaction.execute_in(f"UPDATE {update} WHERE run IN ({{values}})", values=run_ids)
    await transaction.execute_in(
        "UPDATE gate_runs SET expired_at = ? WHERE id IN ({values})", transaction.now, values=run_ids
    )
    return bool(run_ids)


async def erase_cases(transaction: Connection, origins: Collection[str]) -> None:
    """Reduce each case made of `origins` to its status, and replace its id, which is often the session id."""
    await lock_runs(transaction)
    renamed: dict[int, dict[str, str]] = {}
    for run_id, index, case_id, status in await transaction.execute_in(
        "SELECT run, place, case_id, status FROM gate_cases WHERE origin IN ({values})", values=origins
    ):
        new_case_id = renamed.setdefault(run_id, {})[case_id] = f"(erased case {index + 1})"
        attempts = [{"errors": [ERASED_MESSAGE]}]
        body = {"id": new_case_id, "status": status, "tags": [], "attempts": attempts}
        await transaction.execute("DELETE FROM gate_attempts WHERE run = ? AND case_id = ?", run_id, case_id)
        await transaction.execute(  # With a NULL document, a replay would skip the case and pass.
            "UPDATE gate_cases SET case_id = ?, origin = NULL, body = ?, "
            "document = CASE WHEN document IS NOT NULL THEN ? END WHERE run = ? AND place = ?",
            *(new_case_id, to_text(body), to_text({"id": new_case_id}), run_id, index),
        )
    await _rename_in_reports(
        transaction, renamed, {*origins, *(old_case_id for names in renamed.values() for old_case_id in names)}
    )


async def _rename_in_reports(
    transaction: Connection, renamed: Mapping[int, Mapping[str, str]], erased_ids: set[str]
) -> None:
    """A report lists the ids of its failed cases, and of the cases that only its baseline had."""
    for run_id, body in await transaction.execute("SELECT id, body FROM gate_runs"):
        report, names = msgspec.json.decode(body), renamed.get(run_id, {})
        if names or not erased_ids.isdisjoint(report["dropped_cases"]):
            report["dropped_cases"] = [case_id for case_id in report["dropped_cases"] if case_id not in erased_ids]
            for dimension in report["dimensions"]:
                dimension["cases"] = [names.get(case_id, case_id) for case_id in dimension["cases"]]
            await transaction.execute("UPDATE gate_runs SET body = ? WHERE id = ?", to_text(report), run_id)
