"""The route table. A page and its counterpart under /api/ share a view."""

from collections.abc import AsyncIterator
from functools import partial

import anyio
import msgspec
from aiohttp import web

from sidelong.issue_reports import IssueList, IssueReport, IssueSummary
from sidelong.web import sign_in
from sidelong.web.csv_export import HEADER_ROW, format_csv_rows
from sidelong.web.openapi import build_openapi_document
from sidelong.web.parameters import Json, parse_url_parameters
from sidelong.web.responses import build_download_response, build_json_response, run_read_view
from sidelong.web.route_builders import (
    ApiRoute,
    build_api_route,
    build_form_route,
    build_page_route,
    build_write_route,
)
from sidelong.web.schemas.gate import AddedCase, CaseList, RunComparison, RunList, RunPage
from sidelong.web.schemas.overview import Overview
from sidelong.web.schemas.sessions import Choices, Details, LabelResponse, Session, SessionList, Trace
from sidelong.web.schemas.status import SetupResponse, Status, WebhookTest
from sidelong.web.views import (
    dataset,
    feedback,
    issues,
    labels,
    overview,
    runs,
    session,
    sessions,
    setup,
    status,
    trace,
)
from sidelong_common.settings import Settings

_ID_SEGMENTS = (r"{id:[\s\S]+}", "")  # A session id is in the path, or in the query.


async def _handle_csv_download(request: web.Request) -> web.Response:
    """Stream all matching sessions. The first page is read before streaming, so that an invalid filter gets a 400."""
    query = msgspec.structs.replace(parse_url_parameters(request, sessions.SessionsQuery), limit=sessions.MAX_PAGE_SIZE)
    list_page = partial(sessions.list_sessions, has_total=False)

    async def stream_rows(page: Json) -> AsyncIterator[bytes]:
        yield HEADER_ROW
        while True:
            yield await anyio.to_thread.run_sync(format_csv_rows, page["sessions"])
            if page["next"] is None:
                return
            next_query = msgspec.structs.replace(query, cursor=sessions.Cursor.parse(page["next"]))
            page = await run_read_view(request, list_page, next_query)

    return build_download_response(
        stream_rows(await run_read_view(request, list_page, query)), "sessions.csv", "text/csv"
    )


async def _handle_case_download(request: web.Request) -> web.Response:
    body = await run_read_view(
        request, dataset.build_case_file, parse_url_parameters(request, dataset.PromotionRequest)
    )
    return build_download_response(body, "case.yaml", "application/yaml")


async def _handle_openapi_request(_: web.Request) -> web.Response:
    return await build_json_response(await anyio.to_thread.run_sync(build_openapi_document, API_ROUTES))


API_ROUTES = [
    build_api_route("/overview", sessions.ScopeQuery, overview.get_overview, Overview),
    build_api_route("/issues", issues.IssuesQuery, issues.list_issues, IssueList),
    build_api_route("/issues/{id}", issues.IssueQuery, issues.get_issue, IssueReport),
    build_write_route("/issues/{id}", issues.IssueUpdate, issues.update_issue, IssueSummary),
    build_api_route("/sessions", sessions.SessionsQuery, sessions.list_sessions, SessionList),
    ApiRoute("GET", "/api/sessions.csv", _handle_csv_download, "download_sessions", sessions.SessionsQuery, "text/csv"),
    build_api_route("/choices", Settings, sessions.get_choices, Choices),
    *(
        route
        for id_segment in _ID_SEGMENTS
        for route in (
            build_api_route(f"/sessions/{id_segment}", session.SessionQuery, session.get_session, Session),
            build_api_route(f"/details/{id_segment}", session.SessionQuery, session.get_details, Details),
        )
    ),
    build_api_route("/traces/{id}", trace.TraceQuery, trace.get_trace, Trace),
    build_api_route("/setup", setup.SetupQuery, setup.get_setup, SetupResponse),
    build_api_route("/status", status.StatusQuery, status.get_status, Status),
    build_api_route("/runs", runs.RunsQuery, runs.list_runs, RunList),
    build_api_route("/runs/comparison", runs.ComparisonQuery, runs.compare_runs, RunComparison),
    build_api_route("/runs/{id}", runs.RunQuery, runs.get_run, RunPage),
    build_api_route("/cases", runs.CasesQuery, runs.list_cases, CaseList),
    ApiRoute(
        "GET", "/api/case.yaml", _handle_case_download, "download_case", dataset.PromotionRequest, "application/yaml"
    ),
    build_write_route("/feedback", feedback.FeedbackRequest, feedback.add_feedback, feedback.FeedbackReceipt),
    build_write_route("/labels", labels.LabelRequest, labels.set_label, LabelResponse),
    build_write_route(
        "/dataset", dataset.PromotionRequest, dataset.add_to_dataset, AddedCase, writes_to_database=False
    ),
    build_write_route("/webhook-tests", status.WebhookTestRequest, status.send_test_webhook, WebhookTest),
    ApiRoute("GET", "/api/openapi.json", _handle_openapi_request, "get_openapi_document", Settings, Json),
]
"""The OpenAPI document is generated from this list."""

PAGE_ROUTES = [
    build_page_route("/", sessions.ScopeQuery, overview.get_overview_page, "overview"),
    build_page_route("/issues", issues.IssuesQuery, issues.get_issues_page, "issues"),
    build_page_route("/issues/{id}", issues.IssueQuery, issues.get_issue_page, "issue"),
    build_form_route("/issues/{id}", issues.IssueUpdate, issues.update_issue),
    build_page_route("/sessions", sessions.SessionsQuery, sessions.get_sessions_page, "sessions"),
    *(
        build_page_route(f"/sessions/{id_segment}", session.SessionQuery, session.get_session_page, "session")
        for id_segment in _ID_SEGMENTS
    ),
    build_page_route("/traces/{id}", trace.TraceQuery, trace.get_trace_page, "trace"),
    build_page_route("/setup", setup.SetupQuery, setup.get_setup, "setup"),
    build_page_route("/status", status.StatusQuery, status.get_status, "status"),
    build_page_route("/runs", runs.RunsQuery, runs.list_runs, "runs"),
    build_page_route("/runs/comparison", runs.ComparisonQuery, runs.compare_runs, "comparison"),
    build_page_route("/runs/{id}", runs.RunQuery, runs.get_run, "run"),
    build_page_route("/cases", runs.CasesQuery, runs.list_cases, "cases"),
    build_form_route("/labels", labels.LabelRequest, labels.set_label),
    build_form_route(
        "/dataset", dataset.PromotionRequest, dataset.submit_dataset_form, "added", writes_to_database=False
    ),
    build_form_route("/webhook-tests", status.WebhookTestRequest, status.send_test_webhook),
    web.post("/sign-in", sign_in.handle_sign_in, name="sign_in"),
    web.post("/sign-out", sign_in.handle_sign_out),
]
