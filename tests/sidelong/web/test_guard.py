import subprocess
import sys

import pytest

from testkit.spans import Trace
from tests.support.site import Page, build_failed_booking_trace, open_site

pytestmark = pytest.mark.anyio

LABEL = {"session_id": "c-1", "kind": "finding", "name": "error", "verdict": "right"}
MARKUP = "\"'><img src=x onerror=alert(1)>{{7*7}}"


async def test_pages_escape_markup_from_traces(site):
    trace = Trace(MARKUP, agent=MARKUP, attributes={MARKUP: MARKUP})
    trace.add_user_message(MARKUP)
    trace.add_tool_call(MARKUP, {MARKUP: MARKUP}, {"error": MARKUP})
    trace.add_span(MARKUP, error=MARKUP)
    trace.add_reply(f"I have booked it {MARKUP}.", attributes={"gen_ai.request.model": MARKUP})
    await site.ingest_traces(trace, service=MARKUP, resource={"service.version": MARKUP})
    page_requests = [("/", {}), ("/setup", {}), ("/sessions", {"agent": MARKUP}), ("/sessions/", {"id": MARKUP})]
    page_requests += [(f"/issues/{issue_id}", {}) for (issue_id,) in await site.rig.query_rows("SELECT id FROM issues")]
    page_requests += [("/issues", {})]
    page_requests += [(f"/traces/{trace.id.hex()}", {"span": span.span_id.hex()}) for span in trace.spans]
    pages = [await site.get_page(path, **query) for path, query in page_requests]
    pages.append(Page(await (await site.request("/labels", "POST", data={MARKUP: "1"})).text()))
    for page in pages:
        assert MARKUP in page.text
        assert [
            tag
            for tag, attributes in page.elements
            if tag in ("script", "style") or {"onerror", "style"} & {*attributes}
        ] == []


async def test_every_response_has_security_headers(site):
    for path in ("/", "/api/sessions", "/static/style.css", "/nowhere", "/api/nowhere", "/static/", "/api/labels"):
        headers = (await site.request(path)).headers
        assert headers["Content-Security-Policy"].startswith("default-src 'none'"), path
        assert headers["X-Content-Type-Options"] == "nosniff"
    assert await site.get_json("/api/labels", 405) == {"error": "method not allowed"}


@pytest.mark.parametrize(
    ("config", "host", "status"),
    [
        ({}, "localhost:4380", 200),
        ({}, "[::1]:4380", 200),
        ({}, "elsewhere.test", 403),
        ({}, "localhost.elsewhere.test", 403),
        ({}, "localhost:port", 400),
        ({"public_url": "https://sidelong.test/under"}, "sidelong.test", 200),
        ({"ui_token": "token"}, "elsewhere.test", 403),
        ({"ui_token": "token", "ui": "0.0.0.0:4380"}, "elsewhere.test", 200),
    ],
)
async def test_unknown_host_header_is_rejected(tmp_path, config, host, status):
    async with open_site(tmp_path, **config) as site:
        assert (
            await site.request("/api/sessions", headers={"Host": host, "Authorization": "Bearer token"})
        ).status == status


async def test_cross_origin_write_is_rejected(site):
    await site.ingest_traces(build_failed_booking_trace())
    cross_origin_headers = [{"Sec-Fetch-Site": value} for value in ("cross-site", "same-site")]
    cross_origin_headers += [{"Origin": value} for value in ("http://elsewhere.test", "null", "http://127.0.0.1:1")]
    for headers in cross_origin_headers:
        assert (await site.request("/labels", "POST", data=LABEL, headers=headers)).status == 403
        assert (await site.request("/api/labels", "POST", json=LABEL, headers=headers)).status == 403
    assert await site.rig.query_rows("SELECT * FROM labels") == []
    for headers in ({"Sec-Fetch-Site": "same-origin"}, {"Origin": site.url}, {}):
        assert (await site.request("/labels", "POST", data=LABEL, headers=headers)).status == 303


@pytest.mark.parametrize(
    "return_path", ["//elsewhere.test", "https://elsewhere.test", "\\\\elsewhere.test", "a\r\nX: y"]
)
async def test_form_redirect_stays_on_same_origin(site, return_path):
    location = (await site.request("/sign-in", "POST", data={"back": return_path})).headers["Location"]
    assert location.startswith("./") and location.isprintable()


def test_startup_does_not_import_jinja():
    code = "import sys, sidelong.sidecar; sys.exit('jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
