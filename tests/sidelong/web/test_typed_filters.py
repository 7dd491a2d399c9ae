"""Filters as people type them, and as links carry them."""

import pytest

from sidelong.times import format_iso_time
from sidelong.web.time_parameter import TimeParameter
from testkit.rig import FakeClock
from tests.support.site import build_booking_trace, build_failed_booking_trace, open_site

pytestmark = pytest.mark.anyio

SPELLINGS_BY_TIME = {  # Now is 2027-01-15T08:00Z.
    "2027-01-15T08:00:00Z": ["now", "1800000000", "1800000000000"],
    "2027-01-15T00:00:00Z": ["today", "Today "],
    "2027-01-14T00:00:00Z": [
        *("yesterday", " YESTERDAY", "2027-01-14", "2027-1-14", "2027/01/14", "14.01.2027", "20270114"),
        *("14 Jan", "14 jan 2027", "14 January 2027", "Jan 14", "January 14, 2027", "14\u00a0Jan\u00a02027"),
    ],
    "2027-01-14T15:04:00Z": [
        *("14 Jan 15:04", "14 Jan 15:04 UTC", "yesterday 15:04", "2027-01-14 15:04", "2027-01-14t15:04z"),
        *("Jan 14, 2027, 3:04 PM", "2027-01-14T17:04+02:00", "2027-01-14T17:04 02:00", "2027-01-14 10:04-05:00"),
    ],
    "2027-01-04T15:04:05Z": ["4 Jan 15:04:05", "4 Jan 2027, 15:04:05", "2027-01-04T15:04:05.123Z"],
    "2027-01-13T08:00:00Z": ["2d", "2D", "48 h", "2 days ago", "last 2 days", "now-2d", "-2d"],
    "2026-12-31T23:00:00Z": ["31 Dec 23:00"],
    "2024-02-29T00:00:00Z": ["29 Feb"],
}


@pytest.mark.parametrize(("expected", "spellings"), SPELLINGS_BY_TIME.items())
def test_time_spellings_give_the_same_time(expected, spellings):
    times = {text: format_iso_time(TimeParameter.parse(text).to_timestamp(FakeClock.now)) for text in spellings}
    assert times == dict.fromkeys(spellings, expected)


@pytest.mark.parametrize("text", ["01/02/2027", "1-2-27", "15", "3M", "30 Feb", "soon", "0h", "24:61"])
def test_ambiguous_or_invalid_time_is_rejected(text):
    with pytest.raises(ValueError, match=r"ambiguous|expected"):
        TimeParameter.parse(text)


async def test_same_time_in_both_fields_selects_that_whole_day_or_second(site):
    await site.ingest_traces(build_booking_trace("first"))
    await site.rig.advance_clock(86400)
    await site.ingest_traces(build_booking_trace("second"))
    for text in ("2027-01-15", "yesterday", "15 Jan", "15 Jan 08:01:01"):
        assert await site.list_session_ids(since=text, until=text) == ["first"]
        assert (await site.get_json("/api/overview", since=text, until=text))["totals"]["sessions"] == 1
    assert await site.list_session_ids(since="2027-01-15", until="2027-01-16") == ["first"]


@pytest.mark.parametrize("path", ["/", "/sessions", "/runs", "/cases", "/setup", "/status", "/sessions/c-1"])
async def test_page_ignores_keys_added_to_a_link_and_its_links_work(site, path):
    await site.ingest_traces(build_booking_trace())
    page = await site.get_page(path, utm_source="slack", fbclid="x", orgId="1")
    assert [link for link in page.links if "fbclid" in link] == []
    await site.get_json("/api/sessions", utm_source="slack")
    await site.get_json("/api/sessions", 400, colour="red")


async def test_names_match_in_any_letter_case_and_with_spaces(tmp_path, each_database):
    async with open_site(tmp_path) as site:
        await site.ingest_traces(build_booking_trace("other", tool="look_up", reply="Hello."), service="desk")
        trace = build_failed_booking_trace("Ward-3", agent="Ärztin", tool="Book_slot", attributes={"app.flow": "New"})
        await site.ingest_traces(trace, service="Clinic", resource={"service.version": "1.5-RC"})
        names = {"service": "Clinic", "agent": "Ärztin", "version": "1.5-RC", "tool": "Book_slot", "id_part": "Ward"}
        names |= {"failed_tool": "Book_slot", "detector": "error", "severity": "warn", "attribute": "app.flow=New"}
        for key, name in names.items():
            for text in (name.upper(), name.lower(), f" {name} ", f"{name}\u00a0", f"{name}\t"):
                assert await site.list_session_ids(**{key: text}) == ["Ward-3"], (key, text)
            assert await site.list_session_ids(**{key: " "}) == ["Ward-3", "other"]
        assert (await site.get_json("/api/overview", agent="A\u0308RZTIN "))["totals"]["sessions"] == 1

        await site.ingest_traces(build_booking_trace("lower"), service="clinic")
        assert await site.list_session_ids(service="clinic ") == ["lower"]
        assert "could be" in (await site.get_json("/api/sessions", 400, service="CLINIC"))["error"]


async def test_each_version_row_opens_its_own_sessions(tmp_path, each_database):
    origins = [("clinic", "a", "1"), ("clinic", "a", None), ("clinic", None, "1"), ("clinic", None, None), (None,) * 3]
    async with open_site(tmp_path) as site:
        for count, (service, agent, version) in enumerate(origins, 1):
            traces = [build_failed_booking_trace(f"{count}-{index}", agent=agent) for index in range(count)]
            await site.ingest_traces(*traces, service=service, resource={"service.version": version})
        rows = (await site.get_json("/api/overview"))["versions"]
        links = [link for link in (await site.get_page("/")).links if "version=" in link]
        assert sorted(row["sessions"] for row in rows) == [1, 2, 3, 4, 5]
        for suffix in ("", "&severity=critical"):
            totals = [(await site.get_json(f"/api{link[1:]}{suffix}&limit=1"))["total"] for link in links]
            assert totals == [row["sessions"] for row in rows]


async def test_precision_follows_the_filters(tmp_path, each_database):
    async with open_site(tmp_path) as site:
        for session_id, service, verdict in (("old", "desk", "wrong"), ("a", "desk", "right"), ("b", "shop", "wrong")):
            traces = map(build_failed_booking_trace, (session_id, f"{session_id}-unlabelled"))
            await site.ingest_traces(*traces, service=service)
            label = {"kind": "finding", "name": "ignored_error", "subject": "book_slot", "verdict": verdict}
            await site.post_json("/api/labels", session_id=session_id, **label)
            await site.rig.advance_clock(2 * 86400 * (session_id == "old"))
        for scope, expected in [({"since": "7d"}, (1, 3)), ({}, (1, 2)), ({"service": "shop"}, (0, 1))]:
            rows = (await site.get_json("/api/overview", **scope))["detectors"]
            assert [(row["right"], row["labelled"]) for row in rows if row["name"] == "ignored_error"] == [expected]


async def test_session_list_shows_the_total_on_every_page(site):
    await site.ingest_traces(*(build_booking_trace(f"c-{index}") for index in range(3)))
    first = await site.get_json("/api/sessions", limit=2)
    assert [first["total"], (await site.get_json("/api/sessions", cursor=first["next"]))["total"]] == [3, 3]
    assert "3 sessions" in (await site.get_page("/sessions", limit=2)).text
    assert (await site.get_json("/api/sessions", limit=1, attribute="session.id"))["total"] is None
