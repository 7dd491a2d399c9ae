"""The list of issues, and one issue."""

from typing import Annotated, Literal

import msgspec

from sidelong import issue_reports
from sidelong.issue_reports import IssueList, IssueReport, IssueSummary
from sidelong.query_context import QueryContext
from sidelong.web.parameters import Json, PageNumber, RequestError, paginate_items
from sidelong.web.views.names import resolve_names
from sidelong.web.views.sessions import MAX_PAGE_SIZE, ScopeQuery, get_choices
from sidelong_common.settings import Lifetime, Settings
from storage.issues import IssueStatus

_MAX_MUTE_SECONDS = 3650 * 86400


class IssuesQuery(ScopeQuery, frozen=True):
    status: Literal[IssueStatus, "all"] | None = None
    page: PageNumber = 1
    limit: Annotated[int, msgspec.Meta(ge=1, le=MAX_PAGE_SIZE)] = 50


class IssueQuery(Settings, frozen=True):
    id: str


class MuteDuration(Lifetime):
    """A duration with its unit, such as 4h or 7d."""


class IssueUpdate(Settings, frozen=True):
    id: str
    status: IssueStatus
    mute_for: MuteDuration | None = None
    fixed_version: Annotated[str, msgspec.Meta(max_length=256)] | None = None


async def list_issues(context: QueryContext, query: IssuesQuery) -> IssueList:
    async with context.database.begin_read() as connection:
        scope = (await resolve_names(connection, context, query)).to_scope(connection.now)
        status, offset = None if query.status == "all" else query.status, (query.page - 1) * query.limit
        return await issue_reports.list_issues(connection, context.config.base_url, status, scope, query.limit, offset)


async def get_issues_page(context: QueryContext, query: IssuesQuery) -> Json:
    query = msgspec.structs.replace(query, status=query.status or "open")
    issue_list = await list_issues(context, query)
    return msgspec.structs.asdict(issue_list) | {
        "status": query.status,
        "paging": paginate_items(issue_list.total, query.page, query.limit)[1],
        "choices": await get_choices(context),
    }


async def get_issue(context: QueryContext, query: IssueQuery) -> IssueReport:
    issue_id = _normalize_id(query.id)
    async with context.database.begin_read() as connection:
        report = await issue_reports.load_issue_report(connection, context.engine, context.config.base_url, issue_id)
    if report is None:
        raise RequestError(404, "no such issue")
    return report


async def get_issue_page(context: QueryContext, query: IssueQuery) -> Json:
    return {"issue": await get_issue(context, query)}


async def update_issue(context: QueryContext, request: IssueUpdate) -> IssueSummary:
    if (request.mute_for or 0) > _MAX_MUTE_SECONDS:
        raise RequestError(400, "mute_for: expected at most 3650d")
    fixed_version = (request.fixed_version or "").strip() or None
    arguments = _normalize_id(request.id), request.status, request.mute_for, fixed_version
    try:
        issue = await issue_reports.update_issue(context.database, context.config.base_url, *arguments)
    except ValueError as error:
        raise RequestError(400, str(error)) from error
    if issue is None:
        raise RequestError(404, "no such issue")
    return issue


def _normalize_id(issue_id: str) -> str:
    return issue_id.strip().lower()
