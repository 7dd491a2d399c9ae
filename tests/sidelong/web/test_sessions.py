import csv
import io

import pytest

from sidelong.web.views import sessions
from testkit.judges import ScriptedJudge, build_verdict
from tests.support.site import build_booking_trace, build_failed_booking_trace, open_site

pytestmark = pytest.mark.anyio


async def test_each_filter_selects_its_sessions(tmp_path, each_database):
    with ScriptedJudge() as judge:
        judge.default_response = lambda judge_request: build_verdict(0.2 if "slot taken" in judge_request.user else 0.9)
        config = judge.build_config({"name": "booking", "metric": "tools_error", "where": {"service": "clinic"}})
        async with open_site(tmp_path, **config) as site:
            await site.ingest_traces(
                build_booking_trace("old", attributes={"app.flow": "booking", "app.tries": 3}), wait=61
            )
            await site.rig.advance_clock(7200)
            await site.ingest_traces(
                build_failed_booking_trace("lied"), resource={"service.version": "2", "region": "eu"}
            )
            truthful_trace = build_booking_trace(
                "honest", {"error": "down"}, "That failed, sorry.", "Book_%", agent="helper"
            )
            await site.ingest_traces(truthful_trace, service="desk")
            expectations = [
                ({}, "honest lied old"),
                ({"since": "1h"}, "honest lied"),
                ({"until": "1h"}, "old"),
                ({"since": "2027-01-15T09:00Z", "until": "2027-01-16"}, "honest lied"),
                ({"since": "2027-01-15T09:00+02:00"}, "honest lied old"),
                ({"service": "desk"}, "honest"),
                ({"agent": "scheduler"}, "lied old"),
                ({"version": "2"}, "lied"),
                ({"id_part": "ie"}, "lied"),
                ({"tool": "book_slot"}, "lied old"),
                ({"tool": "Book_%"}, "honest"),
                ({"tool": "slot"}, ""),
                ({"tool": "BOOK_SLOT"}, "lied old"),
                ({"failed_tool": "book_slot"}, "lied"),
                ({"detector": "error"}, "honest lied"),
                ({"detector": "error", "severity": "critical"}, ""),
                ({"severity": "warn"}, "honest lied"),
                ({"severity": "critical"}, "lied"),
                ({"severity": "none"}, "old"),
                ({"category": "model_reasoning"}, "lied"),
                ({"binding": "booking"}, "lied old"),
                ({"score": "failed"}, "lied"),
                ({"score": "passed"}, "old"),
                ({"score": "error"}, ""),
                ({"min_score": "0.5"}, "old"),
                ({"max_score": "0.2", "binding": "booking"}, "lied"),
                ({"attribute": "app.flow=book*"}, "old"),
                ({"attribute": "app.tries=3"}, "old"),
                ({"attribute": "region"}, "lied"),
                ({"attribute": ["app.flow=booking", "region=eu"]}, ""),
                ({"attribute": "region=eu", "severity": "none"}, ""),
                ({"service": "", "attribute": ""}, "honest lied old"),
            ]
            assert [
                (query, " ".join(await site.list_session_ids(**query))) for query, _ in expectations
            ] == expectations

            [row] = (await site.get_json("/api/sessions", score="failed"))["sessions"]
            assert [row[key] for key in ("tool_calls", "failed_calls", "input_tokens")] == [1, 1, 200]
            assert [finding["detector"] for finding in row["findings"]] == ["ignored_error", "error"]
            assert row["scores"] == [{"binding": "booking", "state": "scored", "score": 0.2, "passed": False}]


async def list_ids_by_page(site, **filters):
    pages, cursor = [], ""
    while cursor is not None:
        response = await site.get_json("/api/sessions", cursor=cursor, **filters)
        pages.append([session["id"] for session in response["sessions"]])
        cursor = response["next"]
    return pages


async def test_cursor_pagination_is_stable_while_sessions_arrive(tmp_path, each_database):
    async with open_site(tmp_path) as site:
        await site.ingest_traces(*(build_booking_trace(f"a{index}") for index in range(3)))
        await site.ingest_traces(*(build_booking_trace(f"b{index}") for index in range(3)))
        assert await list_ids_by_page(site, limit=2) == [["b2", "b1"], ["b0", "a2"], ["a1", "a0"]]
        first = await site.get_json("/api/sessions", limit=4)
        await site.ingest_traces(build_booking_trace("c"))
        assert await site.list_session_ids(cursor=first["next"]) == ["a0", "a1"]


@pytest.mark.parametrize("limit", ["MAX_SPANS_PER_SEARCH", "MAX_BYTES_PER_SEARCH"])
async def test_attribute_search_continues_across_pages(site, monkeypatch, limit):
    spans = build_booking_trace().spans
    monkeypatch.setattr(
        sessions, limit, 1.5 * (len(spans) if "SPANS" in limit else sum(span.ByteSize() for span in spans))
    )
    await site.ingest_traces(
        *(
            build_booking_trace(f"s{index}", attributes={"user.id": "target" if index < 2 else "other"})
            for index in range(6)
        )
    )
    assert await list_ids_by_page(site, attribute="user.id=target") == [[], [], ["s1", "s0"]]
    assert await list_ids_by_page(site, attribute="user.id=target", limit=1) == [[], [], ["s1"], ["s0"]]
    page = await site.get_page("/sessions", attribute="user.id=target")
    [refresh] = [attributes["content"] for _, attributes in page.elements if "http-equiv" in attributes]
    assert "attribute=user.id%3Dtarget&cursor=" in refresh


async def test_attribute_search_skips_expired_sessions(site, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_SPANS_PER_SEARCH", 1)
    await site.ingest_traces(build_booking_trace("old-1"), build_booking_trace("old-2"))
    await site.rig.advance_clock(15 * 86400)
    await site.ingest_traces(build_booking_trace("new"))
    assert await list_ids_by_page(site, attribute="session.id") == [["new"]]


async def test_an_open_session_is_shown_before_its_evaluation(site):
    await site.ingest_traces(build_booking_trace("fresh"), wait=1)
    assert "./sessions/fresh" in (await site.get_page("/sessions")).links
    assert "has not gone quiet" in (await site.get_page("/sessions/fresh")).text


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("since=soon", "since: expected a duration"),
        ("since=01/02/2027", "day and month"),
        ("since=2027-01-15&until=2027-01-13", "before `until`"),
        ("since=1h&until=2h", "before `until`"),
        ("severity=grave", "severity: expected"),
        ("sevrity=warn", "did you mean severity?"),
        ("limit=0", "limit:"),
        (f"limit={10**30}", "limit:"),
        ("min_score=nan", "min_score:"),
        ("service=a&service=b", "service: expected text"),
        ("service=a%00b", "NUL"),
        ("attribute==x", "key=value"),
        ("cursor=inf_x", "cursor:"),
    ],
)
async def test_invalid_filter_error_names_parameter(site, query, cause):
    assert cause in (await site.get_json(f"/api/sessions?{query}", 400))["error"]
    assert cause in (await site.get_page(f"/sessions?{query}", 400)).text


async def test_csv_includes_all_sessions_and_escapes_formulas(site, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_PAGE_SIZE", 3)
    names = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", "＝1", 'plain;=1,"x"\n=2']
    await site.ingest_traces(*map(build_booking_trace, names), service="=cmd")
    response = await site.request("/api/sessions.csv")
    rows = list(csv.DictReader(io.StringIO((await response.read()).decode("utf-8-sig"), newline="")))
    assert sorted(row["id"] for row in rows) == sorted([*(f"'{name}" for name in names[:-1]), names[-1]])
    assert {(row["service"], row["spans"]) for row in rows} == {("'=cmd", "4")}
    await site.get_json("/api/sessions.csv?since=1h&until=2h", 400)
