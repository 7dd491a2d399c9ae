"""The workload as traffic with a known outcome, transformations of it, and the exporters that send it."""

import hashlib
import http.client
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

import grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from benchmarks import workload

GRPC_EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"

_SESSION_KEYS = ("session.id", "gen_ai.conversation.id")


def send_http(server, bodies: Iterable[bytes], headers: dict[str, str] | None = None, signal: str = "traces") -> None:
    connection = http.client.HTTPConnection(server.http.removeprefix("http://"))
    for body in bodies:
        connection.request("POST", f"/v1/{signal}", body, {"Content-Type": "application/x-protobuf"} | (headers or {}))
        response = connection.getresponse()
        assert (response.status, response_body := response.read()) in ((200, b""), (200, b"{}")), (
            response.status,
            response_body,
        )
    connection.close()


def send_grpc(server, bodies: Iterable[bytes]) -> None:
    with grpc.insecure_channel(server.grpc.removeprefix("http://")) as channel:
        export = channel.unary_unary(GRPC_EXPORT)
        for body in bodies:
            assert export(body) == b""


@dataclass(frozen=True)
class Traffic:
    bodies: list[bytes] = field(repr=False)
    reference: list[bytes] = field(repr=False)  # The unchanged workload, on which the yardstick is measured.
    spans: int
    sessions: int
    faulty: int | None  # The sessions in which a tool fails, if that is known.
    export: Callable[..., None] = send_http


def build_traffic(sessions: int, spans_per_request: int = 512, seed: int = 1) -> Traffic:
    bodies = list(workload.generate_requests(sessions, spans_per_request, seed))
    faulty = len(range(0, sessions, workload.FAULTY_EVERY))
    return Traffic(bodies, bodies, sessions * workload.SPANS_PER_SESSION, sessions, faulty)


def build_recorded_traffic(requests: Iterable[bytes], sessions: int) -> Traffic:
    """For requests whose faults are not known."""
    bodies = list(requests)
    return Traffic(bodies, bodies, sum(len(parse_spans(body)) for body in bodies), sessions, faulty=None)


def _iterate_spans(request: ExportTraceServiceRequest) -> Iterator[Span]:
    for by_resource in request.resource_spans:
        for by_scope in by_resource.scope_spans:
            yield from by_scope.spans


def parse_spans(body: bytes) -> list[Span]:
    return list(_iterate_spans(ExportTraceServiceRequest.FromString(body)))


def parse_session_ids(body: bytes) -> set[str]:
    return {
        pair.value.string_value for span in parse_spans(body) for pair in span.attributes if pair.key in _SESSION_KEYS
    }


def edit_spans(traffic: Traffic, edit: Callable[[Span], None]) -> Traffic:
    def edit_body(body: bytes) -> bytes:
        request = ExportTraceServiceRequest.FromString(body)
        for span in _iterate_spans(request):
            edit(span)
        return request.SerializeToString()

    return replace(traffic, bodies=list(map(edit_body, traffic.bodies)))


def replace_in_attributes(traffic: Traffic, pattern: str, replacement: Callable[[re.Match], str]) -> Traffic:
    """Applies to every attribute, so that the history that later model calls repeat stays consistent."""

    def rewrite(span: Span) -> None:
        for pair in span.attributes:
            if pair.value.HasField("string_value"):
                pair.value.string_value = re.sub(pattern, replacement, pair.value.string_value)

    return edit_spans(traffic, rewrite)


def _rename_session(span: Span, rename: Callable[[str], str]) -> None:
    if not span.parent_span_id:
        for pair in span.attributes:
            if pair.key in _SESSION_KEYS:
                pair.value.string_value = rename(pair.value.string_value)


def copy_traffic(traffic: Traffic, name: str) -> Traffic:
    """The same conversations under new trace and session ids, which is faster than generating more."""

    def replace_ids(span: Span) -> None:
        span.trace_id = hashlib.blake2b(span.trace_id + name.encode(), digest_size=16).digest()
        _rename_session(span, lambda session_id: f"{name}-{session_id}")

    return edit_spans(traffic, replace_ids)


def join_sessions(traffic: Traffic, conversations: int) -> Traffic:
    """Puts `conversations` conversations in each session. Each starts a new history, so span sizes do not change."""

    def shared_id(session_id: str) -> str:
        return f"joined-{int(session_id.rpartition('-')[2]) // conversations}"

    sessions = {number // conversations for number in range(traffic.sessions)}
    faulty = {number // conversations for number in range(0, traffic.sessions, workload.FAULTY_EVERY)}
    renamed = edit_spans(traffic, lambda span: _rename_session(span, shared_id))
    return replace(renamed, sessions=len(sessions), faulty=len(faulty))
