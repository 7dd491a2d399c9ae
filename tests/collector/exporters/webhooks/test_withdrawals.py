"""Webhook messages when a finding is withdrawn or raised again."""

import anyio
import pytest

from testkit.rig import open_rig
from testkit.spans import Trace

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("each_database")]

RULES = {"contracts": [{"name": "c", "requires": {"refund_*": ["verify"]}}]}


class Conversation:
    """A refund whose prerequisite arrives late."""

    def __init__(self, session_id):
        self.trace = Trace(session_id)
        verification = self.trace.add_tool_span("verify", result="ok")
        self.breach = [self.trace.add_tool_span("refund_order", result="ok"), self.trace.root]
        self.repair = [verification]
        earlier = Trace(session_id)
        self.second_breach = [earlier.add_tool_span("refund_fee", result="ok"), earlier.root]
        for span in self.second_breach:
            span.start_time_unix_nano -= 10**12
            span.end_time_unix_nano -= 10**12


async def send_and_evaluate(rig, *span_lists):
    for spans in span_lists:
        await rig.send(spans)
        await rig.advance_clock(60)


def list_types(endpoint):
    return [event["type"] for event in endpoint.events]


async def test_a_withdrawal_and_a_return_are_each_sent_once(tmp_path, endpoint):
    conversation = Conversation("s")
    async with open_rig(tmp_path, webhooks=[{"url": endpoint.url}], **RULES) as rig:
        await send_and_evaluate(rig, conversation.breach, conversation.repair, Trace("s").spans)
        assert list_types(endpoint) == ["finding", "finding.withdrawn"]
        await send_and_evaluate(rig, conversation.second_breach, Trace("s").spans)
        assert rig.get_metric("findings_total", detector="contract") == 1
    assert list_types(endpoint) == ["finding", "finding.withdrawn", "finding"]
    assert endpoint.events[0]["data"] == endpoint.events[1]["data"]
    assert len({event["data"]["id"] for event in endpoint.events}) == 1
    assert len({received.headers["webhook-id"] for received in endpoint.received}) == 3


async def test_a_downgrade_is_withdrawn_only_from_webhooks_above_its_severity(tmp_path, endpoint):
    def build_turn(*errors):
        trace = Trace("s")
        for index, error in enumerate(errors):
            trace.add_tool_span("get_slots", {"day": index}, None if error else [1], error=error)
        return trace.spans

    def list_messages(name):
        events = (request.json for request in endpoint.received if request.path.endswith(name))
        return [(event["type"], event["data"]["severity"]) for event in events if event["data"]["detector"] == "error"]

    webhooks = [{"url": f"{endpoint.url}/{level}", "min_severity": level} for level in ("critical", "info")]
    async with open_rig(tmp_path, webhooks=webhooks) as rig:
        await send_and_evaluate(rig, build_turn("a", "b", "c"), build_turn(None), Trace("s").spans)
        assert list_messages("critical") == [("finding", "critical"), ("finding.withdrawn", "info")]
        assert list_messages("info") == [("finding", "critical")]
        await send_and_evaluate(rig, build_turn("d", "e", "f"))
        assert list_messages("critical")[2:] == [("finding", "critical")]
        assert rig.get_metric("findings_total", detector="error") == 1


async def test_a_finding_withdrawn_before_its_delivery_sends_nothing(tmp_path, endpoint):
    conversation, endpoint.status = Conversation("s"), 500
    async with open_rig(tmp_path, webhooks=[{"url": endpoint.url}], **RULES) as rig:
        await send_and_evaluate(rig, conversation.breach, conversation.repair)
        endpoint.status = 200
        await rig.advance_clock(3600)
        assert endpoint.events == []
        await send_and_evaluate(rig, conversation.second_breach)
    assert list_types(endpoint) == ["finding"]


async def test_an_undelivered_withdrawal_does_not_follow_the_return(tmp_path, endpoint):
    conversation = Conversation("s")
    async with open_rig(tmp_path, webhooks=[{"url": endpoint.url}], **RULES) as rig:
        await send_and_evaluate(rig, conversation.breach)
        endpoint.status = 500
        await send_and_evaluate(rig, conversation.repair, conversation.second_breach)
        endpoint.status = 200
        await rig.advance_clock(3600)
    assert set(list_types(endpoint)) == {"finding"}


async def test_a_finding_in_flight_is_withdrawn_after_it_arrives(tmp_path, endpoint):
    conversation = Conversation("s")
    endpoint.answering.clear()
    async with open_rig(tmp_path, webhooks=[{"url": endpoint.url}], **RULES) as rig:
        await rig.send(conversation.breach)
        rig.clock.now += 60
        await rig.pipeline.batch_scheduler.step()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(rig.pipeline.senders[0].step)
            with anyio.fail_after(20):
                while not endpoint.received:
                    await anyio.lowlevel.checkpoint()
            await rig.send(conversation.repair)
            rig.clock.now += 60
            await rig.pipeline.batch_scheduler.step()
            endpoint.answering.set()
        await rig.advance_clock(60)
    assert list_types(endpoint) == ["finding", "finding.withdrawn"]


@pytest.mark.parametrize("body_format", ["json", "slack"])
async def test_findings_of_a_digest_are_withdrawn_in_a_digest(tmp_path, endpoint, body_format):
    conversations = [Conversation(f"s{index}") for index in range(3)]
    webhook = {"url": endpoint.url, "format": body_format, "rate_limit": {"messages": 1, "per": "30s"}}
    async with open_rig(tmp_path, webhooks=[webhook | {"events": "finding"}], **RULES) as rig:
        await send_and_evaluate(rig, [span for conversation in conversations for span in conversation.breach])
        await send_and_evaluate(rig, conversations[0].repair + conversations[1].repair, conversations[2].repair)
    first, second, third = endpoint.events
    if body_format == "slack":
        assert first["text"].startswith("3 more findings, folded")
        assert second["text"].startswith("2 withdrawn, folded")
        assert third["text"].startswith("Withdrawn")
    else:
        assert list_types(endpoint) == ["digest", "digest.withdrawn", "finding.withdrawn"]
        withdrawn_ids = {*second["data"]["withdrawn_ids"], third["data"]["id"]}
        assert withdrawn_ids == {finding["id"] for finding in first["data"]["findings"]}


async def test_withdrawn_finding_is_removed_from_undelivered_digest(tmp_path, endpoint):
    conversations, endpoint.status = [Conversation(f"s{index}") for index in range(3)], 500
    webhook = {"url": endpoint.url, "rate_limit": {"messages": 1, "per": "30s"}}
    async with open_rig(tmp_path, webhooks=[webhook], **RULES) as rig:
        await send_and_evaluate(
            rig, [span for conversation in conversations for span in conversation.breach], conversations[0].repair
        )
        endpoint.status = 200
        await rig.advance_clock(3600)
    [digest] = endpoint.events
    assert sorted(finding["session_id"] for finding in digest["data"]["findings"]) == ["s1", "s2"]
