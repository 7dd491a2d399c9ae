"""Lists, describes and updates issues, for the API, the pages, the command line and MCP. Times are ISO 8601 in UTC."""

import msgspec

from collector.issues.suspects import Suspect, find_suspects
from detectors.engine import Engine
from sidelong.times import Time, format_iso_time
from sidelong.web.links import build_issue_url, build_session_url
from storage import issue_queries, issues, results, scores
from storage.database import Connection, Database
from storage.issues import IssueStatus
from storage.search import Scope
from trajectory.findings import Evidence

_EXAMPLE_COUNT = 3
_MAX_EVIDENCE_PER_EXAMPLE = 4
_TIME_FIELDS = [field.name for field in msgspec.structs.fields(issue_queries.Issue) if field.type == float | None]


class IssueSummary(issue_queries.IssueFields[Time], kw_only=True):
    """`first_seen` and `last_seen` are times of faulty steps. A mute with no `muted_until` ends when it escalates."""

    url: str


class IssueList(msgspec.Struct):
    """By severity, then by sessions. `total` counts the issues of the requested status."""

    issues: list[IssueSummary]
    total: int
    status_counts: dict[IssueStatus, int]


class TrendBucket(msgspec.Struct):
    since: Time
    until: Time
    session_count: int


class IssueExample(msgspec.Struct):
    """`evidence` and a judge's `reason` quote traces."""

    session_id: str
    url: str
    summary: str
    evidence: list[Evidence]
    reason: str | None = None


class IssueReport(IssueSummary, kw_only=True):
    """`share` is `session_count` over `agent_session_count`, the agent's sessions since `first_seen`."""

    user_count: int
    agent_session_count: int
    share: float
    trend: list[TrendBucket]
    suspects: list[Suspect]
    examples: list[IssueExample]


async def list_issues(
    connection: Connection,
    base_url: str,
    status: IssueStatus | None,
    scope: Scope | None = None,
    limit: int = 50,
    offset: int = 0,
) -> IssueList:
    """A `status` of None lists all. Counts and times cover only the sessions in `scope`."""
    page = await issue_queries.list_issues(connection, status, scope, limit, offset)
    return IssueList([_summarize_issue(issue, base_url) for issue in page.issues], page.total, dict(page.status_counts))


async def load_issue_report(connection: Connection, engine: Engine, base_url: str, issue_id: str) -> IssueReport | None:
    if (details := await issue_queries.load_issue_details(connection, issue_id)) is None:
        return None
    issue = details.issue
    session_ids = await issue_queries.list_session_ids(connection, issue_id, _EXAMPLE_COUNT)
    return IssueReport(
        **msgspec.structs.asdict(_summarize_issue(issue, base_url)),
        user_count=details.user_count,
        agent_session_count=details.agent_session_count,
        share=details.share,
        trend=[TrendBucket(format_iso_time(since), format_iso_time(until), n) for since, until, n in details.trend],
        suspects=await find_suspects(connection, engine, issue_id, issue.service, issue.agent),
        examples=[await _load_example(connection, issue, base_url, session_id) for session_id in session_ids],
    )


async def update_issue(
    database: Database,
    base_url: str,
    issue_id: str,
    status: IssueStatus,
    mute_seconds: float | None = None,
    fixed_version: str | None = None,
) -> IssueSummary | None:
    """Returns None if there is no such issue. Raises ValueError if an argument does not apply to `status`."""
    async with database.begin_transaction() as transaction:
        await issues.set_status(transaction, issue_id, status, mute_seconds, fixed_version)
        issue = await issue_queries.load_issue(transaction, issue_id)
    return None if issue is None else _summarize_issue(issue, base_url)


def _summarize_issue(issue: issue_queries.Issue, base_url: str) -> IssueSummary:
    fields = msgspec.structs.asdict(issue)
    fields |= {name: format_iso_time(fields[name]) for name in _TIME_FIELDS if fields[name] is not None}
    return IssueSummary(**fields, url=build_issue_url(base_url, issue.id))


async def _load_example(
    connection: Connection, issue: issue_queries.Issue, base_url: str, session_id: str
) -> IssueExample:
    example = IssueExample(session_id, build_session_url(base_url, session_id), issue.title, [])
    for finding in (await results.load_results(connection, session_id))[0]:
        if finding.issue_id == issue.id:
            example.summary, example.evidence = finding.summary, finding.evidence[:_MAX_EVIDENCE_PER_EXAMPLE]
            return example
    session_scores = (await scores.load_scores(connection, [session_id])).get(session_id, [])
    failed_scores = (score for score in session_scores if score.binding == issue.subject and score.passed is False)
    example.reason = next((score.reason for score in failed_scores), None)
    return example
