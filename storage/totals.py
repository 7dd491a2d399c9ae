"""Aggregates over the sessions in a scope.

Rows start with a service, an agent and its version. Each docstring lists the further columns.
"""

from storage.database import Connection, Row
from storage.labels import Precision
from storage.search import FAULT_TIME, NAME_COLUMNS, Condition, Scope
from storage.usage import AMOUNTS, SECONDS_PER_DAY

_NAME_COLUMN_LIST = ", ".join(NAME_COLUMNS)
_FINDING_NAME_COLUMN_LIST = ", ".join(f"findings.{name}" for name in NAME_COLUMNS)
_SHORT_RANGE_FRACTION = 0.2


async def _build_session_join(connection: Connection, table: str, scope: Scope) -> Condition:
    """Return FROM and WHERE clauses. SQLite keeps the order of a CROSS JOIN, and has no statistics for another.

    In a range that is a small part of the database, each of its sessions looks up its rows. Otherwise each row looks
    up its session, since most sessions have none.
    """
    [(first_time, last_time)] = await connection.execute(
        "SELECT (SELECT min(active_at) FROM sessions), (SELECT max(active_at) FROM sessions)"
    )
    is_short, is_by_fault = False, table == "findings"
    if first_time:
        range_seconds = min(last_time, (not is_by_fault and scope.until) or last_time) - max(
            first_time, scope.since or 0
        )
        is_short = range_seconds < _SHORT_RANGE_FRACTION * (last_time - first_time)
    time_condition, time_arguments = scope.build_fault_time_condition() if is_by_fault else scope.build_time_condition()
    name_condition, name_arguments = scope.build_name_condition("findings." if is_by_fault else "sessions.")
    tables = f"sessions CROSS JOIN {table}" if is_short else f"{table} CROSS JOIN sessions"
    return (
        f"FROM {tables} WHERE sessions.id = session_id AND {time_condition} AND {name_condition}",
        time_arguments + name_arguments,
    )


async def sum_usage(connection: Connection, scope: Scope, since: float, until: float) -> list[Row]:
    """The provider, the model, the first and last session times, and the AMOUNTS."""
    name_condition, arguments = scope.build_name_condition()
    sums = ", ".join(f"sum({amount}) AS {amount}" for amount in AMOUNTS)
    return await connection.execute(
        f"SELECT {_NAME_COLUMN_LIST}, provider, model, min(first_at), max(last_at), {sums} FROM "
        f"(SELECT cohort, min(active_at) AS first_at, max(active_at) AS last_at, {sums} FROM usage "
        "WHERE day BETWEEN ? AND ? AND active_at >= ? AND active_at < ? GROUP BY day, cohort) AS daily "
        f"JOIN cohorts ON id = cohort WHERE {name_condition} GROUP BY {_NAME_COLUMN_LIST}, provider, model",
        *(int(since // SECONDS_PER_DAY), int(until // SECONDS_PER_DAY), since, until, *arguments),
    )


async def count_findings(connection: Connection, scope: Scope, bucket_seconds: float) -> list[Row]:
    """The index of the time bucket, the detector, the severity, the category and the finding count."""
    from_clause, arguments = await _build_session_join(connection, "findings", scope)
    # The two databases share no floor(), and round halves differently.
    return await connection.execute(
        f"SELECT {_FINDING_NAME_COLUMN_LIST}, round({FAULT_TIME} / ? - 0.499999), "
        "detector, severity, category, count(*) "
        f"{from_clause} AND is_listed = 1 GROUP BY 4, 5, 6, 7, 1, 2, 3",
        bucket_seconds,
        *arguments,
    )


async def count_flagged_sessions(connection: Connection, scope: Scope) -> list[Row]:
    """The number of sessions with a finding of at least `warn`, and the number with a `critical` one."""
    from_clause, arguments = await _build_session_join(connection, "findings", scope)
    return await connection.execute(
        f"SELECT {_FINDING_NAME_COLUMN_LIST}, count(DISTINCT session_id), "
        "count(DISTINCT CASE WHEN severity = 'critical' THEN session_id END) "
        f"{from_clause} AND is_listed = 1 AND severity <> 'info' GROUP BY 1, 2, 3",
        *arguments,
    )


async def count_duplicate_sessions(connection: Connection, scope: Scope) -> tuple[int, int, int]:
    """Return by how much `sum_usage` and `count_flagged_sessions` overcount all, flagged and critical sessions.

    A session with several services, agents or versions counts in the row of each.
    """
    time_condition, time_arguments = scope.build_time_condition()
    name_condition, name_arguments = scope.build_name_condition()
    from_clause = f"FROM cohorts JOIN usage ON cohort = cohorts.id WHERE is_partial = 1 AND {name_condition}"
    [(session_count,)] = await connection.execute(
        f"SELECT sum(sessions) - count(DISTINCT session_id) {from_clause} AND {time_condition}",
        *(*name_arguments, *time_arguments),
    )
    fault_condition, fault_arguments = scope.build_fault_time_condition()
    finding_condition, _ = scope.build_name_condition("findings.")
    [(flagged_count, critical_count)] = await connection.execute(
        "SELECT count(*) - count(DISTINCT session_id), count(critical_id) - count(DISTINCT critical_id) FROM ("
        "SELECT session_id, max(CASE WHEN severity = 'critical' THEN session_id END) AS critical_id "
        f"FROM findings CROSS JOIN sessions WHERE session_id IN (SELECT session_id {from_clause}) "
        f"AND sessions.id = session_id AND {finding_condition} AND {fault_condition} AND is_listed = 1 "
        f"AND severity <> 'info' GROUP BY session_id, {_FINDING_NAME_COLUMN_LIST}) AS by_origin",
        *(*name_arguments, *name_arguments, *fault_arguments),
    )
    return int(session_count or 0), flagged_count, critical_count


async def sum_scores(connection: Connection, scope: Scope) -> list[Row]:
    """The binding, the analyst's category, the verdict count, the score sum, the pass count and the cost."""
    from_clause, arguments = await _build_session_join(connection, "scores", scope)
    return await connection.execute(
        f"SELECT {_NAME_COLUMN_LIST}, binding, category, count(*), sum(score), sum(passed), sum(cost) "
        f"{from_clause} AND state = 'scored' GROUP BY 4, 5, 1, 2, 3",
        *arguments,
    )


async def count_tool_failures(connection: Connection, scope: Scope) -> list[Row]:
    """Each row has only the failed calls by tool, as JSON, and the number of sessions with that value."""
    sql, arguments = scope.build_condition()
    return await connection.execute(
        f"SELECT failed_tools, count(*) FROM sessions WHERE failed_tools IS NOT NULL AND {sql} GROUP BY failed_tools",
        *arguments,
    )


async def count_blind_sessions(connection: Connection, scope: Scope) -> list[Row]:
    """Each row has only a service and its number of blind sessions, the largest first."""
    sql, arguments = scope.build_condition()
    return await connection.execute(
        f"SELECT service, count(*) FROM sessions WHERE is_blind = 1 AND {sql} GROUP BY service ORDER BY 2 DESC, 1",
        *arguments,
    )


async def compute_precision(connection: Connection, scope: Scope) -> dict[str, Precision]:
    """By detector, from the labels of the findings in `scope`."""
    time_condition, time_arguments = scope.build_fault_time_condition()
    name_condition, name_arguments = scope.build_name_condition("findings.")
    rows = await connection.execute(
        "SELECT name, sum(faulty), count(*) FROM labels CROSS JOIN sessions "
        "WHERE kind = 'finding' AND sessions.id = labels.session_id AND EXISTS ("
        "SELECT 1 FROM findings WHERE findings.session_id = labels.session_id AND detector = labels.name "
        "AND findings.subject = labels.subject AND coalesce(findings.service, '') = labels.service "
        f"AND {time_condition} AND {name_condition}) GROUP BY name",
        *(*time_arguments, *name_arguments),
    )
    return {detector: Precision(correct_count, labelled_count) for detector, correct_count, labelled_count in rows}


async def get_latest_session_times(connection: Connection) -> tuple[float, float]:
    """The latest time of any session, and of any evaluation. 0 if there is none."""
    [(active_at, evaluated_at)] = await connection.execute(
        "SELECT (SELECT max(active_at) FROM sessions), (SELECT max(evaluated_at) FROM sessions)"
    )
    return active_at or 0, evaluated_at or 0


async def has_any_calls(connection: Connection) -> bool:
    """Whether any session ever had a model call or a tool call."""
    return bool(await connection.execute("SELECT 1 FROM usage WHERE llm_calls > 0 OR tool_calls > 0 LIMIT 1"))


async def list_distinct_names(connection: Connection, limit: int) -> dict[str, list[str]]:
    """Return the distinct services, agents and versions, by column name."""
    values_by_column = {}
    for name in NAME_COLUMNS:
        sql = f"SELECT DISTINCT {name} FROM cohorts WHERE {name} IS NOT NULL ORDER BY {name} LIMIT ?"
        values_by_column[name] = [value for (value,) in await connection.execute(sql, limit)]
    return values_by_column
