"""Finding evaluated sessions. A session's time is that of its last step, and a finding's that of its faulty step."""

from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

import msgspec

from storage.database import Connection, Row
from storage.full_text.query import TextSearch
from storage.score import ANALYST
from trajectory.feedback import Outcome
from trajectory.findings import SEVERITIES, UNRAISED_SCORE, Category, Severity, get_severity_rank
from trajectory.values import to_text

NAME_COLUMNS = ("service", "agent", "agent_version")
FAULT_TIME = "CASE WHEN occurred_at < active_at THEN occurred_at ELSE active_at END"
"""A finding's time, which like its session's is never in the future."""
_HAS_CONTENT = "status = 'evaluated' AND EXISTS (SELECT 1 FROM traces WHERE session_id = sessions.id)"
_RATED_SESSIONS = "SELECT session_id FROM feedback"
_FEEDBACK_CONDITIONS = {
    "negative": f"sessions.id IN ({_RATED_SESSIONS} WHERE outcome = 'negative')",
    "positive": f"sessions.id IN ({_RATED_SESSIONS} GROUP BY session_id HAVING min(outcome) = 'positive')",
    "any": f"sessions.id IN ({_RATED_SESSIONS})",
    "none": f"NOT EXISTS ({_RATED_SESSIONS} WHERE session_id = sessions.id)",
}

ScoreOutcome = Literal["passed", "failed", "queued", "skipped", "error"]
FeedbackFilter = Literal[Outcome, "any", "none"]
Condition = tuple[str, list[Any]]
"""A SQL expression and its arguments."""


class Scope(msgspec.Struct, kw_only=True):
    since: float | None = None
    until: float | None = None
    service: str | None = None
    agent: str | None = None
    agent_version: str | None = None

    def build_condition(self) -> Condition:
        return _join_conditions(self.build_time_condition(), self.build_name_condition())

    def build_time_condition(self) -> Condition:
        return _join_conditions(
            self._build_field_condition("active_at >= ?", "since"),
            self._build_field_condition("active_at < ?", "until"),
        )

    def build_fault_time_condition(self) -> Condition:
        """On `findings` and `sessions`."""
        return _join_conditions(
            self._build_field_condition("active_at >= ?", "since"),
            self._build_field_condition("occurred_at >= ?", "since"),
            self._build_field_condition(f"{FAULT_TIME} < ?", "until"),
        )

    def build_name_condition(self, prefix: str = "") -> Condition:
        """An empty name selects the rows that have none."""
        columns = {
            name: prefix + name if getattr(self, name) else f"coalesce({prefix}{name}, '')" for name in NAME_COLUMNS
        }
        return _join_conditions(*(self._build_field_condition(f"{sql} = ?", name) for name, sql in columns.items()))

    def _build_field_condition(self, sql: str, field: str) -> Condition | None:
        return None if (value := getattr(self, field)) is None else (sql, [value])


class SessionFilter(Scope, kw_only=True):
    evaluated_since: float | None = None
    issue: str | None = None
    id_part: str | None = None
    tool: str | None = None
    failed_tool: str | None = None
    detector: str | None = None
    category: Category | None = None
    severity: Severity | Literal["none"] | None = None
    """The minimum severity, or `none` for sessions with no matching finding."""
    binding: str | None = None
    score: ScoreOutcome | None = None
    min_score: float | None = None
    max_score: float | None = None
    feedback: FeedbackFilter | None = None
    text_search: TextSearch | None = None
    has_content: bool = False

    def build_condition(self) -> Condition:
        """With a finding or issue filter, `since` and `until` apply to the finding's time."""
        is_by_finding = self.issue or (self.severity != "none" and any((self.detector, self.category, self.severity)))
        return _join_conditions(
            self._build_field_condition("active_at >= ?", "since") if is_by_finding else self.build_time_condition(),
            self._build_field_condition("evaluated_at >= ?", "evaluated_since"),
            self._build_any_turn_condition(),
            _build_substring_condition("sessions.id", self.id_part),
            _build_substring_condition("tools", self.tool and f"{to_text([self.tool])[1:-1]}:"),
            _build_substring_condition("failed_tools", self.failed_tool and f"{to_text([self.failed_tool])[1:-1]}:"),
            self._build_issue_condition(),
            self._build_finding_condition(),
            self._build_score_condition(),
            self.feedback and (_FEEDBACK_CONDITIONS[self.feedback], []),
            self.text_search and self.text_search.condition,
            (_HAS_CONTENT, []) if self.has_content else None,
        )

    def _build_any_turn_condition(self) -> Condition | None:
        sql, arguments = self.build_name_condition()
        subquery = f"SELECT session_id FROM cohorts JOIN usage ON cohort = cohorts.id WHERE is_partial = 1 AND {sql}"
        return (f"({sql} OR sessions.id IN ({subquery}))", arguments * 2) if arguments else None

    def _build_issue_condition(self) -> Condition | None:
        if self.issue is None:
            return None
        sql, arguments = _join_conditions(
            ("issue_id = lower(?)", [self.issue]),
            self._build_field_condition("occurred_at >= ?", "since"),
            self._build_field_condition("occurred_at < ?", "until"),
        )
        return f"sessions.id IN (SELECT session_id FROM occurrences WHERE {sql})", arguments

    def _build_finding_condition(self) -> Condition | None:
        conditions = [
            self._build_field_condition("detector = ?", "detector"),
            self._build_field_condition("category = ?", "category"),
        ]
        if self.severity is not None and self.severity != "none":
            severities = SEVERITIES[get_severity_rank(self.severity) :]
            conditions.append((f"severity IN ({','.join('?' * len(severities))})", [*severities]))
        if not any(conditions) and self.severity is None:
            return None
        conditions += self.build_name_condition("findings."), self.build_fault_time_condition()
        sql, arguments = _join_conditions(*conditions)
        exists = "NOT EXISTS" if self.severity == "none" else "EXISTS"
        is_current = "session_id = sessions.id AND is_listed = 1"
        return f"{exists} (SELECT 1 FROM findings WHERE {is_current} AND {sql})", arguments

    def _build_score_condition(self) -> Condition | None:
        by_verdict = self.score in ("passed", "failed")
        conditions = [
            ("passed = ?", [int(self.score == "passed")])
            if by_verdict
            else self._build_field_condition("state = ?", "score"),
            self._build_field_condition("binding = ?", "binding"),
            self._build_field_condition("score >= ?", "min_score"),
            self._build_field_condition("score <= ?", "max_score"),
        ]
        sql, arguments = _join_conditions(("binding <> ?", [ANALYST]), *conditions)
        exists = f"EXISTS (SELECT 1 FROM scores WHERE session_id = sessions.id AND {sql})"
        return (exists, arguments) if any(conditions) else None


def _build_substring_condition(column: str, text: str | None) -> Condition | None:
    """Ignores letter case. Not LIKE, in which % and _ are wildcards."""
    return (f"replace(lower({column}), lower(?), '') <> lower({column})", [text]) if text else None


def _join_conditions(*conditions: Condition | None) -> Condition:
    present = list(filter(None, conditions))
    return " AND ".join(sql for sql, _ in present) or "TRUE", [value for _, values in present for value in values]


class SessionSummary(NamedTuple):
    id: str
    service: str | None
    agent: str | None
    agent_version: str | None
    start_ns: int
    end_ns: int
    spans: int
    evaluated_at: float
    active_at: float
    tools: dict[str, int]


class FindingSummary(NamedTuple):
    """A finding without its evidence."""

    id: str
    detector: str
    subject: str
    severity: Severity
    summary: str
    withdrawn_at: float | None


class ScoreSummary(NamedTuple):
    """A score without its reasons."""

    binding: str
    state: str
    score: float | None
    passed: bool | None


_SELECT_SUMMARIES = f"SELECT {', '.join(SessionSummary._fields)} FROM sessions"


async def list_sessions(
    connection: Connection, scope: Scope, limit: int, before: tuple[float, str] | None = None
) -> list[SessionSummary]:
    """Newest first. `before` is the time and the id of the last session on the previous page."""
    page_condition = before and ("active_at <= ? AND (active_at < ? OR id < ?)", [before[0], *before])
    sql, arguments = _join_conditions(scope.build_condition(), page_condition)
    rows = await connection.execute(
        f"{_SELECT_SUMMARIES} WHERE {sql} ORDER BY active_at DESC, id DESC LIMIT ?", *arguments, limit
    )
    return list(_parse_summary_rows(rows))


async def count_sessions(connection: Connection, scope: Scope) -> int:
    sql, arguments = scope.build_condition()
    [(session_count,)] = await connection.execute(f"SELECT count(*) FROM sessions WHERE {sql}", *arguments)
    return int(session_count)


async def count_matches(connection: Connection, session_filter: SessionFilter) -> int | None:
    """Returns None for very common words with another filter, which would be slow to count."""
    text_search = session_filter.text_search
    if text_search and text_search.matches and session_filter == SessionFilter(text_search=text_search):
        sql, arguments = text_search.matches
        [(match_count,)] = await connection.execute(f"SELECT count(*) FROM ({sql}) AS matches", *arguments)
        return int(match_count)
    return None if text_search and text_search.is_scan else await count_sessions(connection, session_filter)


async def load_session_summary(connection: Connection, session_id: str) -> SessionSummary | None:
    return next(_parse_summary_rows(await connection.execute(f"{_SELECT_SUMMARIES} WHERE id = ?", session_id)), None)


def _parse_summary_rows(rows: list[Row]) -> Iterator[SessionSummary]:
    return (SessionSummary._make([*row[:-1], msgspec.json.decode(row[-1])]) for row in rows)


async def load_finding_summaries(
    connection: Connection, session_ids: Collection[str]
) -> dict[str, list[FindingSummary]]:
    """By session, most severe first, the listed findings and the withdrawn ones."""
    summaries_by_session: dict[str, list[FindingSummary]] = {}
    rows = await connection.execute_in(
        f"SELECT session_id, {', '.join(FindingSummary._fields)} FROM findings "
        "WHERE (is_listed = 1 OR withdrawn_at IS NOT NULL) AND detector <> ? AND session_id IN ({values})",
        UNRAISED_SCORE,
        values=session_ids,
    )
    for session_id, *fields in sorted(rows, key=lambda row: (-get_severity_rank(row[4]), row[2], row[3])):
        summaries_by_session.setdefault(session_id, []).append(FindingSummary(*fields))
    return summaries_by_session


async def load_score_summaries(connection: Connection, session_ids: Collection[str]) -> dict[str, list[ScoreSummary]]:
    """By session, the lowest score of each binding."""
    summaries_by_session: dict[str, list[ScoreSummary]] = {}
    for session_id, binding, state, score, passed in await connection.execute_in(
        "SELECT session_id, binding, min(state), min(score), min(passed) FROM scores WHERE binding <> ? "
        "AND session_id IN ({values}) GROUP BY session_id, binding ORDER BY binding",
        ANALYST,
        values=session_ids,
    ):
        score_summary = ScoreSummary(
            binding, state if score is None else "scored", score, None if passed is None else bool(passed)
        )
        summaries_by_session.setdefault(session_id, []).append(score_summary)
    return summaries_by_session


async def list_open_sessions(connection: Connection, limit: int) -> list[tuple[str, float]]:
    """Return the id and due time of the open sessions with the most recent spans."""
    rows = await connection.execute("SELECT session_id, due_at FROM open_sessions ORDER BY due_at DESC LIMIT ?", limit)
    return [(session_id, due_at) for session_id, due_at in rows]
