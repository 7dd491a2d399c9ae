import re
import shlex

import pytest

from sidelong.web.routes import API_ROUTES
from sidelong.web.views.sessions import SessionsQuery
from testkit.paths import ROOT
from tests.support.site import build_failed_booking_trace

DOCUMENTATION = (ROOT / "docs" / "api.md").read_text()


def test_every_route_and_filter_is_documented():
    paths = {re.sub(r"\{id.*|(?<=/)$", "{id}", route.path) for route in API_ROUTES}
    assert [name for name in (*paths, *SessionsQuery.__struct_fields__) if f"`{name}`" not in DOCUMENTATION] == []


@pytest.mark.anyio
async def test_documented_curl_examples_succeed(site):
    await site.ingest_traces(build_failed_booking_trace("c-17"))
    commands = [shlex.split(line) for line in DOCUMENTATION.splitlines() if line.startswith("curl")]
    assert commands
    for _, url, *data in commands:
        path = url.removeprefix("http://127.0.0.1:4380")
        response = await (site.request(path, "POST", data=data[1]) if data else site.request(path))
        assert (response.status, "c-17" in await response.text()) == (200, True)
    assert [field for field in await site.get_json("/api/sessions/c-17") if f"`{field}`" not in DOCUMENTATION] == []
