import json

import anyio
import pytest
from standardwebhooks import Webhook

from testkit.endpoint import SECRET, Endpoint
from testkit.rig import open_rig
from testkit.spans import Trace

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("each_database")]


def build_critical_spans(session, **options):
    trace = Trace(session, **options)
    trace.add_user_message("PRIVATE question")
    for day in range(3):
        trace.add_tool_call("get_slots", {"day": f"PRIVATE {day}"}, {"error": "PRIVATE"}, error="PRIVATE")
    trace.add_reply("Sorry, PRIVATE.")
    return trace.spans


async def send_critical_sessions(rig, count, prefix="s"):
    await rig.send([span for index in range(count) for span in build_critical_spans(f"{prefix}{index}")])


async def test_critical_finding_is_signed_and_omits_evidence(tmp_path, endpoint):
    async with open_rig(tmp_path, webhooks=[{"url": endpoint.url, "secret": SECRET}]) as rig:
        warning_trace = Trace("another")
        warning_trace.add_tool_span("get_slots", error="closed")
        await rig.send(build_critical_spans("a/b") + warning_trace.spans)
        await rig.advance_clock(60)
        assert "PRIVATE" not in rig.render_metrics()
        assert "PRIVATE" in (await rig.load_findings("a/b"))[0].evidence[0].note
    [received] = endpoint.received
    event = Webhook(SECRET).verify(received.body, received.headers)
    assert b"PRIVATE" not in received.body
    assert (event["type"], event["timestamp"]) == ("finding", "2027-01-15T08:01:00+00:00")
    expected = {"detector": "error", "severity": "critical", "count": 3, "service": "clinic", "agent": "scheduler"}
    assert event["data"].items() >= (expected | {"session_id": "a/b"}).items()
    assert event["data"]["url"].endswith("/sessions/a%2Fb")
    assert len(event["data"]["span_ids"]) == 3


@pytest.mark.parametrize(
    ("where", "sent"),
    [
        ({"agent": "sched*", "service": ["shop", "clinic"], "tool": "get_*", "finding": "error"}, 1),
        ({"attributes": {"app.tier": 1, "app.paid": True}}, 1),
        ({"attributes": {"app.tier": [2, 3]}}, 0),
        ({"agent": "sched*", "finding": "retry_loop"}, 0),
    ],
)
async def test_where_scopes_an_endpoint(tmp_path, endpoint, where, sent):
    async with open_rig(tmp_path, webhooks=[{"url": endpoint.url, "where": where}]) as rig:
        await rig.send(build_critical_spans("s", attributes={"app.tier": 1, "app.paid": True}))
        await rig.advance_clock(60)
    assert len(endpoint.events) == sent


async def test_a_late_root_can_make_where_match(tmp_path, endpoint):
    async with open_rig(tmp_path, webhooks=[{"url": endpoint.url, "where": {"agent": "scheduler"}}]) as rig:
        *children, root = build_critical_spans("s")
        for spans, sent in ((children, 0), ([root], 1)):
            await rig.send(spans)
            await rig.advance_clock(60)
            assert len(endpoint.events) == sent


@pytest.mark.parametrize("status", [500, 404, 302])
async def test_a_failure_is_retried_within_seconds_under_the_same_id(tmp_path, endpoint, status):
    endpoint.status, endpoint.headers = status, {"Location": endpoint.url}
    async with open_rig(tmp_path, webhooks=[{"url": endpoint.url, "name": "pager"}]) as rig:
        await send_critical_sessions(rig, 1)
        for seconds, attempts in ((60, 1), (1, 1), (2, 2), (3, 2)):
            await rig.advance_clock(seconds)
            assert len(endpoint.received) == attempts
        endpoint.status = 200
        await rig.advance_clock(3)
        await rig.advance_clock(10**6)
        assert rig.get_metric("webhook_deliveries_total", endpoint="pager", outcome="retried") == 2
        assert rig.get_metric("webhook_deliveries_total", endpoint="pager", outcome="delivered") == 1
    assert len({(received.headers["webhook-id"], received.body) for received in endpoint.received}) == 1


async def test_exhausted_retries_are_counted(tmp_path, endpoint):
    endpoint.status = 500
    async with open_rig(tmp_path, webhooks=[{"url": endpoint.url}]) as rig:
        await send_critical_sessions(rig, 1)
        for _ in range(20):
            await rig.advance_clock(2 * 86400)
        assert len(endpoint.received) == 12
        assert rig.get_metric("webhook_deliveries_total", outcome="failed") == 1


async def test_retry_after_pauses_the_endpoint(tmp_path, endpoint):
    endpoint.status, endpoint.headers = 429, {"Retry-After": "100"}
    async with open_rig(tmp_path, webhooks=[{"url": endpoint.url}]) as rig:
        await send_critical_sessions(rig, 1)
        await rig.advance_clock(60)
        endpoint.status = 200
        await send_critical_sessions(rig, 1, "later")
        await rig.advance_clock(99)
        assert endpoint.events == []
        await rig.advance_clock(1)
    assert len(endpoint.events) == 2


async def test_status_410_pauses_endpoint_until_restart(tmp_path, endpoint):
    endpoint.status = 410
    async with open_rig(tmp_path, webhooks=[{"url": endpoint.url}]) as rig:
        await send_critical_sessions(rig, 1)
        await rig.advance_clock(60)
        await rig.advance_clock(10**6)
    endpoint.status = 200
    async with open_rig(tmp_path, rig.clock, webhooks=[{"url": endpoint.url}]) as rig:
        await rig.advance_clock(0)
    assert [received.status for received in endpoint.received] == [410, 200]


async def test_stalled_endpoint_does_not_delay_other_endpoints(tmp_path, endpoint):
    with Endpoint() as stalled:
        stalled.answering.clear()
        async with open_rig(tmp_path, webhooks=[{"url": stalled.url}, {"url": endpoint.url}]) as rig:
            await send_critical_sessions(rig, 3)
            rig.clock.now += 60
            await rig.pipeline.batch_scheduler.step()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(rig.pipeline.senders[0].step)
                await rig.pipeline.senders[1].step()
                assert rig.get_metric("webhook_deliveries_total", outcome="delivered") == len(endpoint.events) == 3
                stalled.answering.set()


async def test_json_has_no_rate_limit_unless_it_is_set(tmp_path, endpoint):
    async with open_rig(tmp_path, webhooks=[{"url": endpoint.url}]) as rig:
        await send_critical_sessions(rig, 70)
        await rig.advance_clock(60)
    assert len({event["data"]["session_id"] for event in endpoint.events}) == len(endpoint.events) == 70


async def test_rate_limited_findings_are_counted_in_digests(tmp_path, endpoint):
    async with open_rig(tmp_path, webhooks=[{"url": endpoint.url, "rate_limit": {"messages": 3, "per": "5m"}}]) as rig:
        await send_critical_sessions(rig, 40)
        await rig.advance_clock(60)
        await send_critical_sessions(rig, 10, "later")
        await rig.advance_clock(299)
        assert len(endpoint.events) == 3
        await rig.advance_clock(1)
        assert rig.get_metric("webhook_deliveries_total", outcome="folded") == 46
    digests = [event["data"] for event in endpoint.events if event["type"] == "digest"]
    assert (len(endpoint.events), [digest["count"] for digest in digests]) == (6, [38, 8])
    assert [group["count"] for group in digests[0]["groups"]] == [38]


async def test_slack_gets_escaped_text_and_a_digest(tmp_path, endpoint):
    async with open_rig(tmp_path, webhooks=[{"url": endpoint.url, "format": "slack", "events": ["finding"]}]) as rig:
        await rig.send(
            [span for index in range(25) for span in build_critical_spans(f"<!here>{index}", agent="<!channel> & co")]
        )
        await rig.advance_clock(60)
    texts = [event["text"] for event in endpoint.events]
    assert len(texts) == 10
    assert sum(text.startswith("16 more findings") for text in texts) == 1
    assert all("&lt;!channel&gt; &amp; co" in text for text in texts)
    assert "<!" not in json.dumps(endpoint.events)
