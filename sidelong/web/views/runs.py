"""The gate's runs, and their cases."""

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Literal

import anyio
import msgspec

from sidelong.gate.results import CaseResult, Run
from sidelong.pipeline import Pipeline
from sidelong.times import format_iso_time
from sidelong.web.parameters import Json, PageNumber, RequestError, paginate_items
from sidelong_common.settings import Settings
from storage import gate_runs
from storage.database import Connection
from storage.gate_runs import VERSION_COLUMNS, CaseRow, RunRow

_PAGE_SIZE = 50
_MAX_RUN_ID = 2**63 - 1

RunId = Annotated[int, msgspec.Meta(ge=1, le=_MAX_RUN_ID)]


class RunsQuery(Settings, frozen=True):
    cursor: RunId = _MAX_RUN_ID


class RunQuery(Settings, frozen=True):
    id: RunId
    page: PageNumber = 1


class ComparisonQuery(Settings, frozen=True):
    before: RunId
    after: RunId
    page: PageNumber = 1


class CasesQuery(Settings, frozen=True):
    case_id: str | None = None
    status: Literal["passed", "failed", "flaky", "error"] | None = None
    agent_version: str | None = None
    prompt_version: str | None = None
    model: str | None = None
    tool_schema: str | None = None
    evaluator_version: str | None = None
    page: PageNumber = 1


async def list_runs(pipeline: Pipeline, query: RunsQuery) -> Json:
    async with pipeline.database.begin_read() as connection:
        rows = await gate_runs.list_runs(connection, _PAGE_SIZE + 1, query.cursor)
        total = await gate_runs.count_runs(connection)
    next_cursor = rows[_PAGE_SIZE - 1].id if rows[_PAGE_SIZE:] else None
    return {"total": total, "runs": list(map(_serialize_run, rows[:_PAGE_SIZE])), "next": next_cursor}


async def get_run(pipeline: Pipeline, query: RunQuery) -> Json:
    """The cases that failed the gate come first, then the others that did not pass."""
    async with pipeline.database.begin_read() as connection:
        run = _serialize_run(await _load_run(connection, query.id))
        blocking_ids = {
            case_id for result in run["dimensions"] if result["status"] == "failed" for case_id in result["cases"]
        }
        statuses = await gate_runs.list_case_statuses(connection, query.id)
        statuses.sort(key=lambda entry: (entry[0] not in blocking_ids, entry[1] == "passed"))
        page_slice, page_info = paginate_items(len(statuses), query.page, _PAGE_SIZE)
        rows = await gate_runs.load_cases(connection, query.id, [case_id for case_id, _ in statuses[page_slice]])
        previous_rows = await gate_runs.list_runs(connection, 1, query.id)
        return {
            "run": run,
            "previous_run": previous_rows[0].id if previous_rows else None,
            "cases": await _serialize_cases(connection, rows),
            "paging": page_info,
        }


async def list_cases(pipeline: Pipeline, query: CasesQuery) -> Json:
    typed_filters = {key: value for key, value in msgspec.structs.asdict(query).items() if key != "page"}
    where = {key: value.strip() for key, value in typed_filters.items() if value and value.strip()}
    async with pipeline.database.begin_read() as connection:
        total = await gate_runs.count_cases(connection, where)
        rows = await gate_runs.list_cases(connection, where, _PAGE_SIZE, (query.page - 1) * _PAGE_SIZE)
        return {
            "total": total,
            "cases": await _serialize_cases(connection, rows),
            "next_page": query.page + 1 if query.page * _PAGE_SIZE < total else None,
        }


async def compare_runs(pipeline: Pipeline, query: ComparisonQuery) -> Json:
    from sidelong.gate.comparison import compare_cases

    run_ids = {"before": query.before, "after": query.after}
    async with pipeline.database.begin_read() as connection:
        runs = {key: _serialize_run(await _load_run(connection, run_id)) for key, run_id in run_ids.items()}
        rows = [await gate_runs.list_cases(connection, {"run": run_id}) for run_id in run_ids.values()]
        changes = await anyio.to_thread.run_sync(
            compare_cases, map(_decode_case, rows[0]), map(_decode_case, rows[1]), pipeline.config.gate.latency_slack
        )
        page_slice, page_info = paginate_items(len(changes), query.page, _PAGE_SIZE)
        latest_rows = {row.case_id: row for row in (*rows[0], *rows[1])}
        cases = await _serialize_cases(connection, [latest_rows[change.case_id] for change in changes[page_slice]])
    return runs | {
        "counts": Counter(change.kind for change in changes),
        "cases": [
            case | {"change": change.kind, "differences": change.differences}
            for case, change in zip(cases, changes[page_slice], strict=True)
        ],
        "paging": page_info,
    }


async def _load_run(connection: Connection, run_id: int) -> RunRow:
    if (row := await gate_runs.load_run(connection, run_id)) is None:
        raise RequestError(404, f"no such run: {run_id}")
    return row


def _serialize_run(row: RunRow) -> Json:
    columns = {
        "id": row.id,
        "finished_at": format_iso_time(row.finished_at),
        "cases": row.cases,
        "failed_cases": row.failed_cases,
    }
    return msgspec.json.decode(row.body, type=Json) | columns | {"expired": row.expired_at is not None}


def _decode_case(row: CaseRow) -> CaseResult:
    return msgspec.json.decode(row.body, type=CaseResult)  # Fills in the keys that an erased case lacks.


async def _serialize_cases(connection: Connection, rows: list[CaseRow]) -> list[Json]:
    run_bodies = {run_id: (await _load_run(connection, run_id)).body for run_id in {row.run for row in rows}}

    def serialize_rows() -> Iterator[Json]:
        runs = {run_id: msgspec.json.decode(body, type=Run) for run_id, body in run_bodies.items()}
        for row in rows:
            case = _decode_case(row)
            columns = {key: getattr(row, key) for key in ("run", *VERSION_COLUMNS)}
            yield msgspec.to_builtins(case) | columns | {"waived_by": runs[row.run].list_waiving_overrides(case)}

    return await anyio.to_thread.run_sync(list, serialize_rows())
