"""An issue's status, and the one message that each webhook gets for each change."""

import pytest

from testkit.spans import move_to_time
from tests.support.issues import (
    DAY,
    HOUR,
    build_failure_trace,
    build_recovery_trace,
    list_event_types,
    open_issue_rig,
)

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("each_database")]


async def test_issue_is_created_resolved_and_regressed_with_one_event_each(tmp_path, endpoint):
    async with open_issue_rig(tmp_path, endpoint) as rig:
        for _ in range(3):
            await rig.ingest_traces(trace := build_failure_trace(), build_failure_trace(), version="1.5.0")
            await rig.advance_clock(DAY)
        [issue] = await rig.list_issues("open")
        await rig.set_status(issue.id, "resolved")
        (harmless_turn := trace.start_next_turn()).add_tool_span("list_doctors", {}, "Novak")
        await rig.ingest_traces(harmless_turn, version="1.5.0")
        await rig.ingest_traces(build_failure_trace(), version="1.5.0", age=5 * DAY)
        assert await rig.list_issues("open") == []
        for _ in range(2):
            await rig.ingest_traces(build_failure_trace(), version="1.5.0")
        [regressed] = await rig.list_issues("open")
        assert (regressed.id, regressed.session_count) == (issue.id, 9) and regressed.regressed_at
        assert rig.get_metric("issue_transitions_total", transition="regressed") == 1
    assert list_event_types(endpoint) == ["created", "resolved", "regressed"]
    assert endpoint.events[0]["data"] | {"title": ""} == {
        "id": issue.id,
        "title": "",
        "status": "open",
        "severity": "critical",
        "reason": "new",
        "detector": "error",
        "subject": "get_slots",
        "service": "clinic",
        "agent": "scheduler",
        "session_count": 2,
        **dict.fromkeys(("first_seen", "last_seen"), "2027-01-15T08:00:00+00:00"),
        "first_version": "1.5.0",
        "last_version": "1.5.0",
        "fixed_version": None,
        "url": f"http://sidelong.test/issues/{issue.id}",
    }


async def test_fault_received_before_the_resolution_is_no_regression(tmp_path):
    async with open_issue_rig(tmp_path) as rig:
        await rig.ingest_traces(build_failure_trace())
        [issue] = await rig.list_issues()
        await rig.send(move_to_time(build_failure_trace().spans, rig.clock.now))
        await rig.advance_clock(10)
        await rig.set_status(issue.id, "resolved")
        await rig.advance_clock(60)
        assert [issue.session_count for issue in await rig.list_issues("resolved")] == [2]


@pytest.mark.parametrize(
    ("faulty", "running", "fixed_version", "older", "recurring"),
    [
        ("1.9.0", "1.10.0", None, ["1.9.0", "1.2"], "1.10.0"),
        ("1.9.0", "1.9.0", "1.10.0", ["1.9.0", "1.10.0rc1"], "1.11.0"),
        ("f3a91c2", "07be4d1", None, ["f3a91c2"], "c0ffee5"),
        ("1.9.0", "1.8.0", None, [], "1.8.0"),  # A rollback
    ],
)
async def test_version_older_than_the_fix_does_not_regress(
    tmp_path, endpoint, faulty, running, fixed_version, older, recurring
):
    async with open_issue_rig(tmp_path, endpoint) as rig:
        await rig.ingest_traces(build_failure_trace(), version=faulty)
        await rig.advance_clock(2 * HOUR)
        await rig.ingest_traces(build_failure_trace(failure_count=0), version=running)
        [issue] = await rig.list_issues()
        await rig.set_status(issue.id, "resolved", fixed_version=fixed_version)
        for version in older:
            await rig.ingest_traces(build_failure_trace(), version=version)
        assert list_event_types(endpoint) == ["created", "resolved"]
        await rig.ingest_traces(build_failure_trace(), version=recurring)
    assert list_event_types(endpoint) == ["created", "resolved", "regressed"]


async def test_regression_that_is_labelled_wrong_is_undone(tmp_path, endpoint):
    async with open_issue_rig(tmp_path, endpoint) as rig:
        await rig.ingest_traces(build_failure_trace())
        [issue] = await rig.list_issues()
        await rig.set_status(issue.id, "resolved")
        await rig.ingest_traces(build_failure_trace("s"))
        await rig.label_finding("s", is_correct=False)
        assert [issue.session_count for issue in await rig.list_issues("resolved")] == [1]
    assert list_event_types(endpoint) == ["created", "resolved", "regressed", "resolved"]


async def test_mute_stops_alerts_until_it_ends_and_keeps_the_findings(tmp_path, endpoint):
    webhooks = [
        {"url": f"{endpoint.url}/{name}", "name": name} | keys
        for name, keys in {"issue": {"events": "issue"}, "program": {}}.items()
    ] + [{"url": f"{endpoint.url}/chat", "format": "slack", "events": "finding"}]
    async with open_issue_rig(tmp_path, webhooks=webhooks) as rig:
        await rig.ingest_traces(build_failure_trace(failure_count=1))
        [issue] = await rig.list_issues()
        await rig.set_status(issue.id, "muted", mute_seconds=2 * DAY)
        await rig.advance_clock(DAY)
        await rig.ingest_traces(build_failure_trace("s"))
        assert [request.path for request in endpoint.received] == ["/hook/program"]
        assert (len(await rig.load_findings("s")), len(await rig.list_issues("muted"))) == (1, 1)
        await rig.advance_clock(DAY)
        assert len(await rig.list_issues("open")) == 1
        await rig.ingest_traces(build_failure_trace())
    assert sorted(request.path[6:] for request in endpoint.received[1:]) == ["chat", "issue", "program"]


@pytest.mark.parametrize(
    ("min_severity", "expected"),
    [
        ("critical", [("created", "critical", "new"), ("resolved", "critical", "withdrawn")]),
        ("warn", [("created", "warn", "new"), ("escalated", "critical", "severity")]),
    ],
)
async def test_webhook_follows_a_severity_that_rises_and_falls(tmp_path, endpoint, min_severity, expected):
    async with open_issue_rig(tmp_path, endpoint, {"min_severity": min_severity}) as rig:
        await rig.ingest_traces(build_failure_trace(failure_count=1))
        await rig.ingest_traces(critical := build_failure_trace())
        await rig.ingest_traces(build_recovery_trace(critical))
        assert [(issue.status, issue.severity) for issue in await rig.list_issues()] == [("open", "warn")]
    events = [(event["type"][6:], event["data"]["severity"], event["data"]["reason"]) for event in endpoint.events]
    assert events == expected


async def test_webhook_is_told_at_the_first_session_that_it_selects(tmp_path, endpoint):
    webhook = {"where": {"not": {"attributes": {"app.stage": "test"}}}}
    async with open_issue_rig(tmp_path, endpoint, webhook) as rig:
        await rig.ingest_traces(build_failure_trace(attributes={"app.stage": "test"}))
        assert endpoint.events == []
        await rig.ingest_traces(build_failure_trace("s", attributes={"app.stage": "live"}))
        await rig.label_finding("s", is_correct=False)
    assert list_event_types(endpoint) == ["created", "resolved"]


async def test_pagerduty_gets_trigger_and_resolve_in_order_after_an_outage(tmp_path, endpoint):
    endpoint.status = 503
    webhook = {"format": "pagerduty", "routing_key": "k" * 32, "events": None}
    async with open_issue_rig(tmp_path, endpoint, webhook) as rig:
        await rig.ingest_traces(build_failure_trace(agent="a" * 200))
        [issue] = await rig.list_issues()
        await rig.advance_clock(10)
        await rig.advance_clock(10)
        endpoint.status = 202
        await rig.set_status(issue.id, "resolved")
        assert all(request.status == 503 for request in endpoint.received)
        await rig.advance_clock(60)
        assert "kkk" not in str(await rig.query_rows("SELECT event FROM outbox"))
    trigger, resolve = (request.json for request in endpoint.received if request.status == 202)
    assert resolve == {"routing_key": "k" * 32, "dedup_key": issue.id, "event_action": "resolve"}
    assert (trigger["event_action"], trigger["dedup_key"]) == ("trigger", issue.id)
    assert (trigger["payload"]["severity"], trigger["payload"]["source"]) == ("critical", "clinic")
    assert issue.title in trigger["payload"]["summary"] and trigger["links"][0]["href"].endswith(issue.id)


async def test_rejected_pagerduty_event_is_not_retried_and_the_next_fault_alerts(tmp_path, endpoint):
    endpoint.status = 400
    async with open_issue_rig(tmp_path, endpoint, {"format": "pagerduty", "routing_key": "k"}) as rig:
        await rig.ingest_traces(build_failure_trace())
        endpoint.status = 202
        await rig.advance_clock(HOUR)
        assert len(endpoint.received) == 1
        await rig.ingest_traces(build_failure_trace())
    assert [request.status for request in endpoint.received] == [400, 202]


async def test_critical_issue_is_not_held_by_the_rate_limit(tmp_path, endpoint):
    webhook = {"format": "slack", "events": None, "min_severity": "warn", "rate_limit": {"messages": 1, "per": "1h"}}
    async with open_issue_rig(tmp_path, endpoint, webhook) as rig:
        await rig.ingest_traces(*(build_failure_trace(tool=f"get_{name}", failure_count=1) for name in "ab"))
        await rig.ingest_traces(build_failure_trace(agent="<!channel>"), version="1.5.0")
        assert [event["text"].split(":")[0] for event in endpoint.events] == ["New warn issue", "New critical issue"]
        await rig.advance_clock(HOUR)
    assert len(endpoint.events) == 3
    text = endpoint.events[1]["blocks"][0]["text"]["text"]
    assert "clinic / &lt;!channel&gt;" in text and "First seen in version 1.5.0" in text


@pytest.mark.parametrize("options", [{"mute_seconds": 60}, {"fixed_version": "2.0"}])
async def test_status_rejects_an_option_of_another_status(tmp_path, options):
    async with open_issue_rig(tmp_path) as rig:
        with pytest.raises(ValueError, match="needs the status"):
            await rig.set_status("x", "open", **options)


async def test_new_fault_of_a_partly_expired_finding_regresses_its_issue(tmp_path, endpoint):
    async with open_issue_rig(tmp_path, endpoint) as rig:
        for delay in (10 * DAY, 5 * DAY):
            await rig.ingest_traces(build_failure_trace("s"))
            await rig.advance_clock(delay)
        [issue] = [issue for issue in await rig.list_issues("open") if issue.detector == "error"]
        await rig.set_status(issue.id, "resolved")
        await rig.ingest_traces(build_failure_trace("s", "list_doctors", failure_count=0))
        assert list_event_types(endpoint) == ["created", "resolved"]
        await rig.ingest_traces(build_failure_trace("s"))
        assert list_event_types(endpoint) == ["created", "resolved", "regressed"]
