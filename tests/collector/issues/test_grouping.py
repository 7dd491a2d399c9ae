"""Which findings share an issue, and what is counted of it."""

import json

import pytest

from storage import erasure, labels, occurrences
from storage.labels import Label
from storage.scores import load_scores
from storage.search import Scope
from testkit.judges import ScriptedJudge, build_verdict
from testkit.spans import Trace
from tests.support.issues import DAY, IssueRig, build_failure_trace, list_event_types, open_issue_rig
from tests.support.site import build_booking_trace, open_site

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("each_database")]


async def test_issues_are_separate_by_service_agent_tool_and_signature(tmp_path):
    async with open_issue_rig(tmp_path) as rig:
        await rig.ingest_traces(
            *(build_failure_trace(error=f"order A-{number} is locked", failure_count=1) for number in range(4)),
            *(build_failure_trace(error=f"HTTP 503 after {delay} ms") for delay in (12, 3071)),
            build_failure_trace(error="HTTP 503 after 5 ms", tool="get_prices"),
            build_failure_trace(error="HTTP 503 after 5 ms", agent="billing"),
            build_failure_trace(failure_count=0),
        )
        await rig.ingest_traces(build_failure_trace(error="HTTP 503 after 5 ms"), service="shop")
        first, *singles, last = await rig.list_issues()
    assert (first.severity, first.session_count, first.subject) == ("critical", 2, "get_slots")
    assert first.title.startswith("get_slots fails: HTTP 503 (signature ")
    assert (last.severity, last.session_count) == ("warn", 4)
    assert {(issue.service, issue.agent, issue.subject) for issue in singles} == {
        ("clinic", "scheduler", "get_prices"),
        ("clinic", "billing", "get_slots"),
        ("shop", "scheduler", "get_slots"),
    }


def build_retried_tool_trace(results, arguments=None, tools=None):
    """Each result that starts with `Error` is a failure."""
    trace = Trace("s")
    trace.add_user_message("Which slots are free?")
    trace.add_model_call(attributes={"gen_ai.tool.definitions": tools and json.dumps(tools)})
    for result in results:
        trace.add_tool_call("get_slots", arguments or {"day": 1}, result)
    return trace


def build_retried_model_trace():
    trace = Trace("s")
    trace.add_user_message("Which slots are free?")
    for _ in range(5):
        call = trace.add_model_call(error="APIError")
        call.end_time_unix_nano = trace.add_span("POST", parent=call, error="HTTP 529").end_time_unix_nano
    return trace


SLOT_TOOLS = [{"name": "get_slots", "parameters": {"type": "object", "properties": {"day": {"type": "integer"}}}}]


@pytest.mark.parametrize(
    ("trace", "expected_title", "expected_detectors"),
    [
        (build_retried_tool_trace(["Error: HTTP 503"] * 5), "get_slots fails: HTTP 503", {"error", "retry_loop"}),
        (build_retried_model_trace(), "A model call or request fails: HTTP 529", {"error", "retry_loop"}),
        (
            build_retried_tool_trace(["Error: day must be an integer"] * 5, {"day": "x"}, SLOT_TOOLS),
            "Invalid call to get_slots",
            {"error", "invalid_call", "retry_loop"},
        ),
        (
            build_retried_tool_trace(["Error: unknown tool get_slots"] * 5),
            "Invalid call to an unknown tool",
            {"error", "invalid_call", "retry_loop"},
        ),
        (build_retried_tool_trace(["Error: HTTP 503", *["full"] * 6]), "The agent loops on get_slots", {"retry_loop"}),
    ],
)
async def test_findings_about_the_same_failed_calls_alert_once(
    tmp_path, endpoint, trace, expected_title, expected_detectors
):
    async with open_issue_rig(tmp_path, endpoint) as rig:
        await rig.ingest_traces(trace)
        findings = await rig.load_findings("s")
    [alert] = [event["data"] for event in endpoint.events]
    assert alert["title"].startswith(expected_title)
    assert {finding.detector for finding in findings if finding.issue_id == alert["id"]} == expected_detectors


async def test_webhook_that_selects_loops_is_told_of_a_loop_in_the_issue_of_its_error(tmp_path, endpoint):
    async with open_issue_rig(tmp_path, endpoint, {"where": {"finding": "retry_loop"}}) as rig:
        await rig.ingest_traces(build_retried_tool_trace(["Error: HTTP 503"] * 5))
    assert list_event_types(endpoint) == ["created"]


async def test_details_have_users_share_trend_and_versions(tmp_path):
    async with open_issue_rig(tmp_path) as rig:
        await rig.ingest_traces(build_failure_trace(failure_count=0), version="1.4.0")
        await rig.advance_clock(DAY)
        first_seen = rig.clock.now
        for day, (version, users) in enumerate([("1.5.0", ["a"]), ("1.5.0", []), ("1.6.0", ["a", "b", None])]):
            rig.clock.now = first_seen + day * DAY
            failures = [build_failure_trace(attributes={"user.id": user}) for user in users]
            await rig.ingest_traces(*failures, version=version) if failures else None
            await rig.ingest_traces(build_failure_trace(failure_count=0), build_failure_trace(None, "a", "", 0))
            await rig.ingest_traces(build_failure_trace(failure_count=0, agent="billing"))
        [issue] = await rig.list_issues()
        details = await rig.load_details(issue.id)
        [recent] = await rig.list_issues(scope=Scope(since=first_seen + DAY))
    assert (issue.first_version, issue.last_version) == ("1.5.0", "1.6.0")
    assert (issue.first_seen, issue.last_seen) == pytest.approx((first_seen, first_seen + 2 * DAY), abs=1)
    assert (issue.session_count, details.user_count, details.share) == (4, 2, 0.4)
    assert [bucket.session_count for bucket in details.trend[-4:]] == [0, 1, 0, 3]
    assert recent.session_count == 3


async def test_harmless_later_turn_does_not_move_a_fault(tmp_path):
    async with open_site(tmp_path) as site:
        rig = IssueRig(site.rig.pipeline, site.rig.clock)
        await rig.ingest_traces(trace := build_failure_trace("s"))
        [before] = await rig.list_issues()
        await rig.advance_clock(7 * DAY)
        (later_turn := trace.start_next_turn()).add_tool_span("list_doctors", {}, "Novak")
        await rig.ingest_traces(later_turn)
        assert await rig.list_issues() == [before]
        assert await site.list_session_ids(since="1d") == ["s"]
        assert await site.list_session_ids(since="1d", severity="critical") == []
        assert await site.list_session_ids(until="6d", severity="critical") == ["s"]
        assert (await site.get_json("/api/overview"))["totals"]["critical"] == 0
        chart = (await site.get_json("/api/overview", since="8d"))["chart"]
        assert [bar["since"][:10] for bar in chart if bar["critical"]] == ["2027-01-15"]


async def test_imported_session_has_the_time_of_its_steps(tmp_path):
    async with open_site(tmp_path) as site:
        await IssueRig(site.rig.pipeline, site.rig.clock).ingest_traces(build_failure_trace("s"), age=3 * DAY)
        assert await site.list_session_ids(since="1d") == []
        assert await site.list_session_ids(evaluated_since="1h") == ["s"]
        overview = await site.get_json("/api/overview")
        assert (overview["until"][:10], overview["totals"]["critical"]) == ("2027-01-12", 1)


async def test_wrong_label_covers_only_the_faults_that_were_reviewed(tmp_path, endpoint):
    async with open_site(tmp_path, webhooks=[{"url": endpoint.url, "events": "issue"}]) as site:
        rig = IssueRig(site.rig.pipeline, site.rig.clock)

        async def get_counts():
            [row] = (await site.get_json("/api/sessions"))["sessions"]
            return (
                len(await rig.list_issues()),
                len(row["findings"]),
                len(await site.list_session_ids(severity="critical")),
                (await site.get_json("/api/overview"))["totals"]["critical"],
            )

        await rig.ingest_traces(trace := build_failure_trace("s"))
        await rig.label_finding("s", is_correct=False)
        assert await get_counts() == (0, 0, 0, 0)
        (harmless_turn := trace.start_next_turn()).add_tool_span("list_doctors", {}, "Novak")
        await rig.ingest_traces(harmless_turn)
        assert await get_counts() == (0, 0, 0, 0)
        assert len((await site.get_json("/api/details/s"))["labels"]) == 1
        await rig.ingest_traces(build_failure_trace("s", "get_prices", failure_count=1))
        assert await get_counts() == (1, 1, 1, 1)
        assert (await site.get_json("/api/details/s"))["labels"] == []
        await rig.label_finding("s", is_correct=False)
        await site.post_json("/api/labels", session_id="s", kind="finding", name="error", verdict="none")
        await rig.advance_clock(1)
        assert (await get_counts(), len(await rig.list_issues("open"))) == ((1, 1, 1, 1), 1)
    assert list_event_types(endpoint) == ["created", "resolved", "created", "resolved"]


async def test_finding_that_moves_to_another_session_is_counted_and_sent_once(tmp_path, endpoint):
    async with open_issue_rig(tmp_path, endpoint) as rig:
        trace = build_failure_trace("s", agent=None)
        await rig.send(trace.children)
        await rig.advance_clock(DAY)
        await rig.send([trace.root])
        await rig.advance_clock(0)
        assert await rig.query_rows("SELECT session_id FROM occurrences") == [("s",)]
        await rig.advance_clock(61)
        assert [(issue.status, issue.session_count) for issue in await rig.list_issues()] == [("open", 1)]
    assert list_event_types(endpoint) == ["created"]


async def test_long_turn_whose_root_names_the_agent_late_does_not_alert_again(tmp_path, endpoint):
    async with open_issue_rig(tmp_path, endpoint) as rig:
        await rig.ingest_traces(build_failure_trace())
        trace = build_failure_trace()
        for spans in (trace.children, [trace.root]):
            await rig.send(spans)
            await rig.advance_clock(DAY)
            assert [(issue.agent, issue.session_count) for issue in await rig.list_issues()] == [("scheduler", 2)]
    assert list_event_types(endpoint) == ["created"]


async def test_erased_and_expired_sessions_leave_the_issue(tmp_path, endpoint):
    async with open_issue_rig(tmp_path, endpoint, retention={"content": "1d", "metadata": "10d"}) as rig:
        await rig.ingest_traces(build_failure_trace("forgotten"), build_failure_trace())
        await rig.advance_clock(5 * DAY)
        await rig.ingest_traces(build_failure_trace())
        await rig.database.run_transaction(lambda transaction: erasure.erase_sessions(transaction, ["forgotten"]))
        counts = []
        for _ in range(3):
            counts.append([issue.session_count for issue in await rig.list_issues()])
            await rig.advance_clock(6 * DAY)
        assert counts == [[2], [1], []]
        assert list_event_types(endpoint) == ["created", "resolved"]
        assert (await rig.load_details(endpoint.events[0]["data"]["id"])).issue.status == "resolved"
        await rig.advance_clock(8 * DAY)
        assert await rig.query_rows("SELECT id FROM issues") == []


async def test_number_of_issues_is_bounded_with_capacity_reserved_for_critical_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(occurrences, "MAX_SIGNATURES_PER_TOOL", 2)
    monkeypatch.setattr(occurrences, "MAX_ISSUES", 4)
    async with open_issue_rig(tmp_path) as rig:
        await rig.ingest_traces(*(build_failure_trace(error=word, failure_count=1) for word in "uvwxyz"))
        await rig.ingest_traces(*(build_failure_trace(agent=f"agent-{n}", failure_count=1) for n in range(6)))
        await rig.ingest_traces(build_failure_trace(error="HTTP 503"))
        critical, *others = await rig.list_issues()
    assert critical.title.startswith("get_slots fails: HTTP 503")
    assert [(issue.title, issue.session_count) for issue in others[:2]] == [
        ("Other findings of error", 5),
        ("Other errors of get_slots", 4),
    ]
    assert [issue.session_count for issue in others[2:]] == [1, 1, 1]


async def test_events_quote_neither_an_error_nor_a_made_up_tool(tmp_path, endpoint):
    async with open_issue_rig(tmp_path, endpoint, {"min_severity": "info", "events": ["issue", "finding"]}) as rig:
        traces = [build_failure_trace(error="no record of zanzibar"), Trace("a"), Trace("b")]
        for trace, name in zip(traces[1:], ("zanzibar_one", "zanzibar_two"), strict=True):
            trace.add_tool_span(name, {}, error=f"unknown tool {name}")
        await rig.ingest_traces(*traces)
        found = await rig.list_issues()
    assert [(issue.title, issue.session_count) for issue in found[1:]] == [("Invalid call to an unknown tool", 2)]
    assert {event["data"]["issue_id"] for event in endpoint.events if event["type"] == "finding"} == {
        issue.id for issue in found
    }
    assert "zanzibar" not in json.dumps(endpoint.events)


@pytest.mark.parametrize("severity", [None, "critical"])
async def test_failed_score_joins_an_issue_until_it_is_labelled_wrong(tmp_path, endpoint, severity):
    webhook = {"min_severity": "warn", "events": ["issue", "finding"], "where": {"finding": "failed_score"}}
    with ScriptedJudge() as judge:
        judge.default_response = build_verdict(0.1, "It was rude.")
        config = judge.build_config({"metric": "tools_error", "severity": severity})
        async with open_issue_rig(tmp_path, endpoint, webhook, **config) as rig:
            await rig.ingest_traces(trace := build_booking_trace("s"))
            [issue] = await rig.list_issues()
            (later_turn := trace.start_next_turn()).add_tool_span("list_doctors", {}, "Novak")
            await rig.ingest_traces(later_turn)
            assert await rig.list_issues() == [issue]
            assert (issue.title, issue.severity) == ("tools_error scores under its threshold", severity or "warn")
            assert len(await rig.load_findings("s")) == list_event_types(endpoint).count("finding") == bool(severity)
            async with rig.database.begin_transaction() as transaction:
                [score] = (await load_scores(transaction, ["s"]))["s"]
                await labels.save_labels(transaction, [Label.from_score("s", score, is_correct=False)])
            await rig.advance_clock(1)
            assert await rig.list_issues() == []
    assert [name for name in list_event_types(endpoint) if name != "finding"] == ["created", "resolved"]
