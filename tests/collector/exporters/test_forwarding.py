import gzip

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from storage import erasure
from testkit.judges import ScriptedJudge, build_failed_booking_trace, build_verdict
from testkit.process import Sidecar
from testkit.rig import open_rig
from testkit.spans import Trace, build_critical_trace, build_log_record, build_logs_request, evaluate_sessions
from trajectory.otlp.spans import decode_any_value

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("each_database")]


def list_accepted_bodies(endpoint, signal):
    return [
        gzip.decompress(received.body)
        for received in endpoint.received
        if received.status == 200 and received.path.endswith(signal)
    ]


def list_received_spans(endpoint):
    requests = map(ExportTraceServiceRequest.FromString, list_accepted_bodies(endpoint, "/hook/v1/traces"))
    return [
        span
        for resource_entry in requests
        for resource_spans in resource_entry.resource_spans
        for scope in resource_spans.scope_spans
        for span in scope.spans
    ]


def list_received_events(endpoint):
    requests = map(ExportLogsServiceRequest.FromString, list_accepted_bodies(endpoint, "/hook/v1/logs"))
    return [
        record
        for resource_entry in requests
        for resource_spans in resource_entry.resource_logs
        for scope in resource_spans.scope_logs
        for record in scope.log_records
    ]


async def test_spans_are_forwarded_complete_redacted_and_once(tmp_path, endpoint):
    trace = Trace("s")
    secret = trace.add_span("log in", {"password": "hunter2"})
    plain = trace.add_tool_span("get_slots", {"day": 1}, error="closed")
    async with open_rig(tmp_path, forward={"url": endpoint.url, "headers": {"X-Key": "abc"}}) as rig:
        for _ in range(2):
            await rig.send(trace.spans)
            await rig.advance_clock(1)
        assert rig.get_metric("forwarded_records_total", outcome="sent") == 3
    first, *remaining = list_received_spans(endpoint)
    assert (first.span_id, remaining) == (secret.span_id, [plain, trace.root])
    assert "hunter2" not in str(first)
    assert endpoint.received[0].headers["x-key"] == "abc"
    assert b"clinic" in list_accepted_bodies(endpoint, "traces")[0]


@pytest.mark.parametrize("status", [503, 500, 401, 404])
async def test_forwarder_retries_after_outage_and_restart(tmp_path, endpoint, status):
    endpoint.status, traces = status, [Trace("a"), Trace("b")]
    async with open_rig(tmp_path, forward=[{"url": endpoint.url, "signals": "traces"}]) as rig:
        for trace in traces:
            await rig.send(trace.spans)
            await rig.advance_clock(0)
        await rig.pipeline.metrics.refresh_gauges(rig.database)
        assert (len(endpoint.received), rig.get_metric("forward_backlog")) == (1, 2)
    endpoint.status = 200
    async with open_rig(tmp_path, rig.clock, forward=[{"url": endpoint.url}]) as rig:
        await rig.advance_clock(1)
    assert list_received_spans(endpoint) == [trace.root for trace in traces]


@pytest.mark.parametrize("status", [400, 413])
async def test_permanent_rejection_is_counted_and_does_not_block(tmp_path, endpoint, status):
    endpoint.status = status
    async with open_rig(tmp_path, forward=[{"url": endpoint.url}]) as rig:
        await rig.send(build_critical_trace("s").spans)
        await rig.advance_clock(0)
        assert (len(endpoint.received), rig.get_metric("forwarded_records_total", outcome="dropped")) == (1 + 2 + 4, 4)
        endpoint.status = 200
        await rig.send(Trace("next").spans)
        await rig.advance_clock(0)
    assert len(list_received_spans(endpoint)) == 1


def reject_requests_with(endpoint, marker, status):
    respond = endpoint.respond

    def respond_by_content(path, headers, body):
        endpoint.status = status if marker in gzip.decompress(body) else 200
        return respond(path, headers, body)

    endpoint.respond = respond_by_content


@pytest.mark.parametrize("status", [500, 403, 400])
@pytest.mark.parametrize("bad_indexes", [{0}, {299}, {3, 150, 151}, set(range(12))])
async def test_bad_records_are_isolated_and_valid_records_are_sent(tmp_path, endpoint, status, bad_indexes):
    reject_requests_with(endpoint, b"bad span", status)
    trace = Trace("s")
    names = [f"{'bad' if index in bad_indexes else 'good'} span {index}" for index in range(300)]
    async with open_rig(tmp_path, forward=[{"url": endpoint.url, "signals": "traces"}]) as rig:
        await rig.send([trace.add_span(name) for name in names])
        for _ in range(4):
            await rig.advance_clock(10)
        await rig.send([trace.add_span("good span, later")])
        await rig.advance_clock(0)
        assert rig.get_metric("forwarded_records_total", outcome="dropped") == len(bad_indexes)
        assert rig.get_metric("forwarded_records_total", outcome="sent") == 301 - len(bad_indexes)
    assert {span.name for span in list_received_spans(endpoint)} == {name for name in names if "good" in name} | {
        "good span, later"
    }


async def test_single_bad_record_is_retried_until_another_record_succeeds(tmp_path, endpoint):
    reject_requests_with(endpoint, b"bad span", 500)
    trace = Trace("s")
    async with open_rig(tmp_path, forward=[{"url": endpoint.url, "signals": "traces"}]) as rig:
        await rig.send([trace.add_span("bad span")])
        for _ in range(5):
            await rig.advance_clock(30)
        assert rig.get_metric("forwarded_records_total", outcome="dropped") == 0
        await rig.send([trace.add_span("good span")])
        await rig.advance_clock(30)
        assert rig.get_metric("forwarded_records_total", outcome="dropped") == 1
    assert {span.name for span in list_received_spans(endpoint)} == {"good span"}


@pytest.mark.parametrize("successful_request", [None, 3])
@pytest.mark.slow
async def test_a_long_outage_with_status_500_drops_nothing(tmp_path, endpoint, successful_request):
    respond, is_down = endpoint.respond, True

    def respond_during_outage(*request):
        endpoint.status = 500 if is_down and len(endpoint.received) != successful_request else 200
        return respond(*request)

    endpoint.respond, trace = respond_during_outage, Trace("s")
    names = {f"span {index}" for index in range(100)}
    async with open_rig(tmp_path, forward=[{"url": endpoint.url, "signals": "traces"}]) as rig:
        await rig.send([trace.add_span(name) for name in names])
        for _ in range(3):
            await rig.advance_clock(30)
        request_count = len(endpoint.received)
        await rig.advance_clock(30)
        assert len(endpoint.received) - request_count == 1 + 32
        is_down = False
        await rig.advance_clock(30)
        assert rig.get_metric("forwarded_records_total", outcome="dropped") == 0
    assert {span.name for span in list_received_spans(endpoint)} == names


async def test_spans_that_expire_before_they_could_be_sent_are_counted(tmp_path, endpoint):
    async with open_rig(tmp_path, forward=[{"url": endpoint.url}], retention={"content": "1h"}) as rig:
        for session, status in (("sent", 200), ("unsent", 503)):
            endpoint.status = status
            await rig.send(build_critical_trace(session).spans)
            await rig.advance_clock(60)
        await rig.advance_clock(3601)
        assert rig.get_metric("forwarded_records_total", outcome="dropped", signal="traces") == 4


async def test_forwarding_starts_now_and_survives_erasing_the_latest_session(tmp_path, endpoint):
    async with open_rig(tmp_path) as rig:
        await rig.send(Trace("past").spans)
    traces = [Trace("erased"), Trace("next")]
    async with open_rig(tmp_path, forward=[{"url": endpoint.url}]) as rig:
        for trace in traces:
            await rig.send(trace.spans)
            await rig.advance_clock(0)
            async with rig.database.begin_transaction() as transaction:
                await erasure.erase_sessions(transaction, ["erased"])
    assert list_received_spans(endpoint) == [trace.root for trace in traces]


@pytest.mark.parametrize("steps", [[2], []])
async def test_evaluation_events_are_exported_once_and_not_reingested(tmp_path, endpoint, steps):
    with ScriptedJudge() as judge:
        judge.default_response = build_verdict(0.2, steps=steps)
        config = judge.build_config({"name": "booking", "metric": "tools_error"}, forward=[{"url": endpoint.url}])
        async with open_rig(tmp_path, **config) as rig:
            await rig.send((trace := build_failed_booking_trace()).spans)
            await rig.advance_clock(60)
            before = await rig.load_findings("c-1")
            await rig.pipeline.ingest("logs", "protobuf", list_accepted_bodies(endpoint, "logs")[0])
            assert not await rig.is_open("c-1")
            await rig.send([trace.add_span("late")])
            await rig.advance_clock(60)
            assert await rig.load_findings("c-1") == before
    events = {}
    for record in list_received_events(endpoint):
        attributes = {
            pair.key.removeprefix("gen_ai.evaluation."): decode_any_value(pair.value) for pair in record.attributes
        }
        assert (record.event_name, record.trace_id) == ("gen_ai.evaluation.result", trace.id)
        assert attributes["name"] not in events
        events[attributes["name"]] = (record.span_id, attributes["score.value"], attributes["score.label"])
    assert events == {
        "error": (trace.booked.span_id, 0, "warn"),
        "ignored_error": (trace.answered.span_id, 0, "critical"),
        "booking": ((trace.booked if steps else trace.root).span_id, 0.2, "fail"),
    }


@pytest.mark.parametrize("protocol", ["http", "grpc"])
@pytest.mark.slow
async def test_second_sidecar_ingests_forwarded_records(tmp_path, protocol):
    (directory := tmp_path / "next").mkdir()
    trace = Trace("s")
    chat = trace.add_span("chat", {"gen_ai.operation.name": "chat"})
    genai_record = build_log_record(chat, "gen_ai.choice", body={"message": {"role": "assistant", "content": "Hello."}})
    with Sidecar(directory, receiver={"token": "abc"}) as other:
        destination = {
            "url": getattr(other, protocol),
            "protocol": protocol,
            "headers": {"Authorization": "Bearer abc"},
        }
        async with open_rig(tmp_path, forward=[destination]) as rig:
            await rig.send(trace.spans)
            await rig.pipeline.ingest("logs", "protobuf", build_logs_request([genai_record]).SerializeToString())
            await rig.advance_clock(0)
        assert other.get_session("s")["turns"][0]["output"] == "Hello."


async def test_the_filter_drops_spans_and_leaves_other_traffic_unevaluated_but_forwarded(tmp_path, endpoint):
    agent, other = build_critical_trace("s"), Trace()
    agent.add_span("GET /healthz", error="down")
    del other.root.attributes[:]
    other.add_span("SELECT", error="down")
    assert len(evaluate_sessions(agent, other)) == 2
    filter_settings = {"drop_spans": ["GET /health*"], "drop_services": ["proxy"], "agents_only": True}
    async with open_rig(tmp_path, filter=filter_settings, forward=[{"url": endpoint.url}]) as rig:
        assert not await rig.send(agent.spans + other.spans)
        assert not await rig.send(build_critical_trace("from the proxy").spans, service="proxy")
        await rig.advance_clock(60)
        assert await rig.query_rows("SELECT id, spans FROM sessions") == [("s", 4)]
    assert len(list_received_spans(endpoint)) == 6
