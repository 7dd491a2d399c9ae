"""OTLP conformance on every transport, against the real process."""

import base64
import gzip
import http.client
import json
import sqlite3
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import pytest
import trustme
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from collector.ingest.handler import MAX_RECORDS_PER_REQUEST
from collector.ingest.receivers.grpc import MAX_CONCURRENT_READS
from collector.ingest.receivers.service import EXPORT_SERVICES
from testkit.process import Sidecar, fetch_url, wait_until
from testkit.spans import Trace, build_log_record, build_logs_request, build_request, serialize_request, to_otlp_json
from tests.support.transports import TRANSPORTS, GrpcTransport, HttpJsonTransport, HttpTransport
from trajectory.otlp.schema import Batch, pack_request

MIB = 2**20
PROTOBUF = {"Content-Type": "application/x-protobuf"}


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with Sidecar(
        tmp_path_factory.mktemp("otlp"), receiver={"max_request_size": "6MiB"}, redaction={"max_value_size": "4MiB"}
    ) as sidecar:
        yield sidecar


@pytest.fixture(params=TRANSPORTS)
def transport(request, sidecar):
    return request.param(sidecar)


@pytest.fixture
def trace():
    trace = Trace(str(uuid.uuid4()))
    trace.add_tool_span("find_slots", {"day": "Tuesday"}, {"slots": []})
    return trace


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_spans_are_stored_before_response(transport, sidecar, trace, compression):
    response = transport.export(build_request(trace.spans), compression=compression)
    assert response.outcome == "ok"
    assert not response.response.HasField("partial_success")
    session = sidecar.get_session(trace.session)
    assert (session["state"], session["spans"], session["service"]) == ("open", 2, "clinic")


@pytest.mark.parametrize("signal", ["traces", "logs", "metrics"])
def test_an_empty_request_succeeds(transport, signal):
    response = transport.export(ExportMetricsServiceRequest(), signal)
    assert (response.outcome, response.response.HasField("partial_success")) == ("ok", False)


def test_metrics_are_accepted(transport):
    metric = {"name": "tokens", "sum": {"data_points": [{"as_int": 5}]}}
    metrics = ExportMetricsServiceRequest(resource_metrics=[{"scope_metrics": [{"metrics": [metric]}]}])
    assert transport.export(metrics, "metrics").outcome == "ok"


def test_log_records_attach_to_span_and_application_logs_are_accepted(transport, sidecar, trace):
    chat = trace.add_span("chat", {"gen_ai.operation.name": "chat"})
    content = {"gen_ai.output.messages": [{"role": "assistant", "parts": [{"type": "text", "content": "Hello."}]}]}
    application_log = build_log_record(chat, "", body="starting up")
    application_log.trace_id = application_log.span_id = b""
    records = [build_log_record(chat, "gen_ai.client.inference.operation.details", content), application_log]
    assert not transport.export(build_logs_request(records), "logs").response.HasField("partial_success")
    transport.export(build_request(trace.spans))
    assert sidecar.get_session(trace.session)["turns"][0]["output"] == "Hello."


def test_a_resent_span_is_stored_once(transport, sidecar, trace):
    before = sidecar.get_metric("spans_received_total")
    for spans in (trace.spans * 2, trace.spans):
        assert not transport.export(build_request(spans)).response.HasField("partial_success")
    assert sidecar.get_session(trace.session)["spans"] == sidecar.get_metric("spans_received_total") - before == 2


@pytest.mark.parametrize(
    ("field", "value"), [("trace_id", bytes(16)), ("trace_id", b"short"), ("span_id", bytes(8)), ("span_id", b"")]
)
def test_span_with_invalid_ids_yields_partial_success(transport, sidecar, trace, field, value):
    setattr(trace.add_span("bad"), field, value)
    partial = transport.export(build_request(trace.spans)).response.partial_success
    assert partial.rejected_spans == 1
    assert "trace id" in partial.error_message
    assert sidecar.get_session(trace.session)["spans"] == 2


@pytest.mark.parametrize("signal", ["traces", "logs", "metrics"])
@pytest.mark.parametrize("garbage", [b"\xff\xff\xff", b'{"resourceSpans": [', b"[" * 100_000])
def test_malformed_input_is_rejected_with_cause(transport, signal, garbage):
    response = transport.export(garbage, signal)
    assert (response.outcome, response.sets_retry_delay) == ("malformed", False)
    assert "not an OTLP request" in response.message


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_oversized_body_is_rejected_permanently(transport, sidecar, trace, compression):
    trace.add_tool_span("read_file", {}, "x" * 7 * MIB)
    response = transport.export(build_request(trace.spans), compression=compression)
    assert (response.outcome, response.sets_retry_delay) == ("too large", False)
    assert sidecar.get_session(trace.session) is None


@pytest.mark.parametrize("transport_class", [HttpTransport, GrpcTransport])
def test_invalid_utf8_is_repaired(transport_class, sidecar, trace):
    trace.add_tool_span("echo", {}, "aXXXb\0")
    assert (
        transport_class(sidecar).export(serialize_request(trace.spans).replace(b"XXX", b"\xed\xa0\x80")).outcome == "ok"
    )
    assert sidecar.get_session(trace.session)["tool_calls"][1]["result"] == "a\ufffd\ufffd\ufffdb\0"


def test_storage_failure_is_retryable(sidecar, trace):
    with closing(sqlite3.connect(sidecar.db)) as lock_connection:
        lock_connection.execute("ALTER TABLE chunks RENAME TO elsewhere")
        responses = [transport_class(sidecar).export(build_request(trace.spans)) for transport_class in TRANSPORTS]
        assert lock_connection.execute("SELECT count(*) FROM traces WHERE trace_id = ?", [trace.id]).fetchone() == (0,)
        lock_connection.execute("ALTER TABLE elsewhere RENAME TO chunks")
    assert {(response.outcome, response.sets_retry_delay) for response in responses} == {("unavailable", False)}
    assert HttpTransport(sidecar).export(build_request(trace.spans)).outcome == "ok"
    assert sidecar.get_session(trace.session)["spans"] == 2


def test_overload_is_retryable(tmp_path, trace):
    with Sidecar(tmp_path, receiver={"max_pending_size": "1b"}) as sidecar, ThreadPoolExecutor(4) as pool:
        with closing(sqlite3.connect(sidecar.db)) as lock_connection:
            lock_connection.execute("BEGIN IMMEDIATE")  # The first request waits for this lock, and so fills the queue.
            responses = list(
                pool.map(
                    lambda transport_class: transport_class(sidecar).export(build_request(trace.spans)),
                    [*TRANSPORTS, GrpcTransport],
                )
            )
        assert {(response.outcome, response.sets_retry_delay) for response in responses} == {("unavailable", False)}
        assert sidecar.get_metric("requests_rejected_total", reason="overload") >= 1
        assert HttpTransport(sidecar).export(build_request(trace.spans)).outcome == "ok"


def test_stalled_and_empty_grpc_calls_do_not_block_others(sidecar, trace):
    resume_event = threading.Event()

    def generate_stalled_stream():
        resume_event.wait(60)
        yield from ()

    with GrpcTransport(sidecar).connect() as channel:
        export = channel.stream_unary(f"/{EXPORT_SERVICES['traces'].service_name}/Export")
        stalled_calls, *empty = [export.future(generate_stalled_stream()) for _ in range(MAX_CONCURRENT_READS)]
        wait_until(lambda: GrpcTransport(sidecar).export(build_request(trace.spans)).outcome == "ok")
        stalled_calls.cancel()
        resume_event.set()
        assert {call.code() for call in empty} == {grpc.StatusCode.INVALID_ARGUMENT}
    assert "Traceback" not in sidecar.log.read_text()


@pytest.mark.parametrize("transport_class", [HttpTransport, GrpcTransport])
def test_excess_record_count_is_rejected_permanently(transport_class, sidecar):
    response = transport_class(sidecar).export(
        pack_request([Batch("traces", b"", b"", [b""] * (MAX_RECORDS_PER_REQUEST + 1))])
    )
    assert (response.outcome, response.sets_retry_delay, "smaller batches" in response.message) == (
        "too large",
        False,
        True,
    )


def test_token_and_tls_apply_to_every_transport(tmp_path, trace):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
    receiver = {"token": "${TOKEN}", "tls": {"certificate": "cert.pem", "key": "key.pem"}}
    with Sidecar(tmp_path, env={"TOKEN": "open-sesame"}, receiver=receiver) as sidecar:
        transports = [transport_class(sidecar, authority.cert_pem.bytes()) for transport_class in TRANSPORTS]
        rejected_responses = {
            transport.export(build_request(trace.spans), token=token).outcome
            for transport in transports
            for token in (None, "open")
        }
        assert (rejected_responses, sidecar.get_session(trace.session)) == ({"unauthorized"}, None)
        assert {
            transport.export(build_request(trace.spans), token="open-sesame").outcome for transport in transports
        } == {"ok"}
        assert GrpcTransport(sidecar).export(build_request(trace.spans), token="open-sesame").outcome == "unavailable"
    assert "open-sesame" not in sidecar.log.read_text()


@pytest.mark.parametrize(
    ("path", "headers", "content", "status"),
    [
        ("/v1/traces", {"Content-Type": "text/plain"}, b"", 415),
        ("/v1/traces", PROTOBUF | {"Content-Encoding": "br"}, b"", 415),
        ("/v1/traces", PROTOBUF | {"Content-Encoding": "gzip"}, b"not gzip", 400),
        ("/v1/traces", PROTOBUF | {"Content-Encoding": "gzip"}, gzip.compress(bytes(999))[:-9], 400),
        ("/v1/traces", PROTOBUF | {"Content-Encoding": "deflate"}, b"x\x9c", 400),
        ("/v1/traces", {"Content-Type": "application/json"}, b"[]", 400),
        ("/v1/traces", {"Content-Type": "application/json"}, b'{"resourceSpans": 5}', 400),
        ("/api/public/otel/v1/traces", PROTOBUF, b"", 200),
        ("/v1/spans", PROTOBUF, b"", 404),
        ("/v1/traces", PROTOBUF, None, 405),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_http_errors_have_expected_status(sidecar, path, headers, content, status):
    assert fetch_url(sidecar.http + path, content, headers)[0] == status


def test_a_chunked_body_is_read(sidecar, trace):
    content = serialize_request(trace.spans)
    with closing(http.client.HTTPConnection(sidecar.http.removeprefix("http://"))) as connection:
        connection.request("POST", "/v1/traces", iter([content[:9], content[9:]]), PROTOBUF)
        assert connection.getresponse().status == 200
    assert sidecar.get_session(trace.session)["spans"] == 2


def test_json_variants_of_real_exporters_are_accepted(sidecar, trace):
    trace.add_model_call()
    trace.add_span("bad")
    document = to_otlp_json(build_request(trace.spans))
    tool, chat, invalid_span, root = document["resourceSpans"][0]["scopeSpans"][0]["spans"]
    tool |= {"traceId": tool["traceId"].upper(), "futureField": {}, "startTimeUnixNano": int(tool["startTimeUnixNano"])}
    tool["attributes"][-1]["value"]["stringValue"] = "lone \ud83d surrogate"
    root["traceId"] = base64.b64encode(trace.id).decode()
    chat["attributes"][-1]["value"]["intValue"] = 20
    invalid_span["endTimeUnixNano"] = "soon"
    response = HttpJsonTransport(sidecar).export(json.dumps(document).encode())
    session = sidecar.get_session(trace.session)
    assert response.response.partial_success.rejected_spans == 1
    assert (session["spans"], session["input_tokens"], session["output_tokens"]) == (3, 100, 20)
    assert session["tool_calls"][0]["result"].startswith("lone \ufffd")


def test_large_value_is_accepted_and_marked_truncated(transport, sidecar, trace):
    trace.add_tool_span("read_file", {}, "x" * 5 * MIB)
    assert transport.export(build_request(trace.spans)).outcome == "ok"
    session = sidecar.get_session(trace.session)
    assert session["tool_calls"][1]["result"] == "x" * 4 * MIB + "…[cut by Sidelong]"
    assert "over the size limit" in session["incomplete"][0]
