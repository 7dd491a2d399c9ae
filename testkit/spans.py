"""Span builders for tests, and helpers that run the engine on spans without a database."""

import base64
import itertools
import json
import random
from string import ascii_lowercase

from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from collector.ingest.intake import Intake
from collector.ingest.redaction.records import Redactor
from detectors.engine import Engine
from sidelong.config import Config
from sidelong_common.validation import convert_settings
from storage.spool import Spool
from trajectory.otlp.schema import unpack_request

TICK = 10**7

# In 2100, so that on any clock a session is dated by its evaluation. `move_to_time` gives it another date.
_clock = itertools.count(4_103_683_200 * 10**9, TICK)
_ids = random.Random(0)


def to_any_value(value):
    match value:
        case list():
            return AnyValue(array_value={"values": [to_any_value(item) for item in value]})
        case dict():
            return AnyValue(kvlist_value={"values": to_key_values(value)})
    field = {str: "string", bool: "bool", int: "int", float: "double", bytes: "bytes"}.get(type(value))
    return AnyValue(**{f"{field}_value": value}) if field else AnyValue()


def to_key_values(attributes):
    return [KeyValue(key=key, value=to_any_value(value)) for key, value in attributes.items() if value is not None]


def _encode_json(value):
    return value if value is None or isinstance(value, str) else json.dumps(value)


class Trace:
    """A root span and its children, in the order in which they are added. Each `add_` method returns its span."""

    def __init__(self, session=None, agent="scheduler", attributes=None, history=None):
        self.id = _ids.randbytes(16)
        self.session, self.agent = session, agent
        self.history = history if history is not None else []
        self.children = []
        identity = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": agent, "session.id": session}
        self.root = self._build_span("invoke_agent", identity | (attributes or {}))

    @property
    def spans(self):
        """As an exporter sends them: the root last."""
        return [*self.children, self.root]

    def start_next_turn(self):
        return Trace(self.session, self.agent, history=self.history)

    def _build_span(self, name, attributes):
        times = {"start_time_unix_nano": next(_clock), "end_time_unix_nano": next(_clock)}
        return Span(
            trace_id=self.id, span_id=_ids.randbytes(8), name=name, attributes=to_key_values(attributes), **times
        )

    def add_span(self, name, attributes=None, parent=None, error=None):
        span = self._build_span(name, attributes or {})
        span.parent_span_id = (parent or self.root).span_id
        if error is not None:
            span.status.CopyFrom(Status(code=Status.STATUS_CODE_ERROR, message=error))
        self.root.end_time_unix_nano = span.end_time_unix_nano + 1
        self.children.append(span)
        return span

    def add_tool_span(self, name, arguments=None, result=None, call_id=None, attributes=None, **options):
        """A tool span alone."""
        known = {
            "name": name,
            "call.id": call_id,
            "call.arguments": _encode_json(arguments),
            "call.result": _encode_json(result),
        }
        recorded = {"gen_ai.operation.name": "execute_tool"} | {f"gen_ai.tool.{k}": v for k, v in known.items()}
        return self.add_span(f"execute_tool {name}", recorded | (attributes or {}), **options)

    def add_model_call(self, *parts, attributes=None, **options):
        """A model call that is shown the history, and adds its reply to it."""
        reply = [{"role": "assistant", "parts": list(parts)}] if parts else []
        recorded = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "model-a",
            "gen_ai.input.messages": json.dumps(self.history),
            "gen_ai.output.messages": json.dumps(reply) if reply else None,
            "gen_ai.usage.input_tokens": 100,
            "gen_ai.usage.output_tokens": 20,
        }
        self.history += reply
        return self.add_span("chat", recorded | (attributes or {}), **options)

    def add_user_message(self, text, role="user"):
        self.history.append({"role": role, "parts": [{"type": "text", "content": text}]})

    def add_reply(self, text, **options):
        return self.add_model_call({"type": "text", "content": text}, **options)

    def add_tool_call(self, name, arguments, result, with_span=True, **options):
        """The model asks for a tool, it runs, and the model is shown the result."""
        call_id = "call_" + "".join(_ids.choices(ascii_lowercase, k=8))  # Digits would ground a reply's figures.
        span = self.add_model_call({"type": "tool_call", "id": call_id, "name": name, "arguments": arguments})
        response = {"type": "tool_call_response", "id": call_id, "response": result}
        self.history.append({"role": "tool", "parts": [response]})
        return self.add_tool_span(name, arguments, result, call_id, **options) if with_span else span


def build_critical_trace(session, **options):
    """A trace with three failed calls, which give one critical finding."""
    trace = Trace(session, **options)
    for day in range(3):
        trace.add_tool_span("get_slots", {"day": day}, error="closed")
    return trace


def move_to_time(spans, timestamp):
    """Returns `spans`, shifted in place so that the first starts at `timestamp`, in Unix seconds."""
    offset = int(timestamp * 10**9) - min(span.start_time_unix_nano for span in spans)
    for span in spans:
        span.start_time_unix_nano += offset
        span.end_time_unix_nano += offset
    return spans


def build_log_record(span, event_name, attributes=None, body=None):
    ids = {"trace_id": span.trace_id, "span_id": span.span_id, "time_unix_nano": next(_clock)}
    return LogRecord(event_name=event_name, attributes=to_key_values(attributes or {}), body=to_any_value(body), **ids)


def build_request(spans, service="clinic", resource=None):
    by_resource = {"resource": {"attributes": to_key_values({"service.name": service} | (resource or {}))}}
    return ExportTraceServiceRequest(resource_spans=[by_resource | {"scope_spans": [{"spans": spans}]}])


def build_logs_request(records):
    return ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": records}]}])


def serialize_request(spans, **options):
    return build_request(spans, **options).SerializeToString()


def to_otlp_json(message):
    """OTLP/JSON has ids in hex and enums as numbers."""

    def convert_ids_to_hex(item):
        ids = {key: base64.b64decode(item[key]).hex() for key in item.keys() & {"traceId", "spanId", "parentSpanId"}}
        return item | ids

    return json.loads(json_format.MessageToJson(message, use_integers_for_enums=True), object_hook=convert_ids_to_hex)


def evaluate_sessions(*traces, logs=(), **config):
    """Each session's evaluation by id. `traces` are Traces, lists of spans or requests; `config` is as in the file."""
    settings = convert_settings(config, Config)
    redactor = Redactor(settings.redaction, "key")
    engine = Engine(settings, redactor.masker.create_mask)
    intake = Intake(engine.conventions, redactor)
    with Spool(settings.reading.max_spans) as spool:
        for trace in traces:
            sent = (
                trace if isinstance(trace, ExportTraceServiceRequest) else build_request(getattr(trace, "spans", trace))
            )
            spool.add(intake.process_batches(unpack_request("traces", sent.SerializeToString())).fragments)
        spool.add(
            intake.process_batches(unpack_request("logs", build_logs_request(logs).SerializeToString())).fragments
        )
        return {session_id: engine.evaluate(session_id, stored) for session_id, stored in spool.iter_sessions()}


def evaluate_session(*traces, **options):
    [evaluation] = evaluate_sessions(*traces, **options).values()
    assert not evaluation.crashed
    return evaluation


def summarize_findings(evaluation, detector):
    """The findings of `detector`, as (severity, count)."""
    return [(finding.severity, finding.count) for finding in evaluation.findings if finding.detector == detector]
