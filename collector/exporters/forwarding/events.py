"""Findings and scores as `gen_ai.evaluation.result` events.

Each is stored as a log record of the trace that it concerns. So it is forwarded, expired and forgotten with that trace.
"""

from collections.abc import Iterable
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from collector.ingest.intake import EVALUATION_SCOPE
from storage import traces
from storage.chunk_format import SplitBatch, encode_chunk
from storage.chunks import Unpacker
from storage.database import Connection
from storage.score import ANALYST, Citation, Score
from trajectory.assembly.origins import get_trace_origin
from trajectory.feedback import EVALUATION_EVENT
from trajectory.findings import Evidence, Finding
from trajectory.model import Session
from trajectory.otlp.schema import TRACE_ID_LENGTH
from trajectory.otlp.spans import read_spans

_SCOPE = InstrumentationScope(name=EVALUATION_SCOPE).SerializeToString()


async def store_finding(transaction: Connection, session: Session, finding: Finding) -> None:
    attributes = {
        "gen_ai.evaluation.name": finding.detector,
        "gen_ai.evaluation.score.value": 0.0,
        "gen_ai.evaluation.score.label": finding.severity,
        "gen_ai.evaluation.explanation": finding.summary,
        "gen_ai.agent.name": finding.agent,
        "gen_ai.agent.version": finding.agent_version,
        "sidelong.finding.id": finding.id,
        "sidelong.finding.category": finding.category,
    }
    service_evidence = [
        evidence
        for evidence in finding.evidence
        if get_trace_origin(session, evidence.trace_id).service == finding.service
    ]
    await _store_event(transaction, session, attributes, service_evidence, None)


async def store_score(transaction: Connection, session: Session, score: Score) -> None:
    if score.state in ("scored", "error") and score.binding != ANALYST:
        attributes = {
            "gen_ai.evaluation.name": score.binding,
            "gen_ai.evaluation.score.value": None if score.score is None else float(score.score),
            "gen_ai.evaluation.score.label": {True: "pass", False: "fail", None: None}[score.passed],
            "gen_ai.evaluation.explanation": score.reason,
            "error.type": "judge_error" if score.state == "error" else None,
            "sidelong.score.metric": score.metric,
        }
        await _store_event(transaction, session, attributes, score.citations, score.trace_id)


async def _store_event(
    transaction: Connection,
    session: Session,
    attributes: dict[str, Any],
    citations: Iterable[Evidence | Citation],
    trace_id: str | None,
) -> None:
    """Attaches the event to the first cited span, else to the first span of `trace_id` or of the last trace."""
    cited_span = next(((citation.trace_id, citation.span_id) for citation in citations), None)
    if span_reference := cited_span or await _find_first_span(transaction, session, trace_id):
        part_id = bytes.fromhex(span_reference[0])
        record = LogRecord(
            trace_id=part_id[:TRACE_ID_LENGTH],
            span_id=bytes.fromhex(span_reference[1]),
            time_unix_nano=int(transaction.now * 1e9),
            event_name=EVALUATION_EVENT,
            attributes=build_attributes(attributes | {"gen_ai.conversation.id": session.id}),
        )
        resource = Resource(
            attributes=build_attributes({"service.name": get_trace_origin(session, span_reference[0]).service})
        ).SerializeToString()
        chunk = encode_chunk([SplitBatch("logs", resource, _SCOPE, [record.SerializeToString()])])
        await traces.append_chunk(transaction, session.id, part_id, chunk)


async def _find_first_span(connection: Connection, session: Session, trace_id: str | None) -> tuple[str, str] | None:
    for trace in Unpacker()(await traces.load_trace(connection, session.id, trace_id)):
        for span in read_spans(trace.batches):
            return trace.id, span.id
    return None


def build_attributes(attributes: dict[str, Any]) -> list[KeyValue]:
    return [
        KeyValue(key=key, value=AnyValue(double_value=value) if type(value) is float else AnyValue(string_value=value))
        for key, value in attributes.items()
        if value is not None
    ]
