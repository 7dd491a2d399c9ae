"""Accepts a user's rating. It is ingested as an evaluation event, so it is redacted, evaluated and deleted like one."""

from typing import Annotated

import msgspec
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from collector.exporters.forwarding.events import build_attributes
from collector.ingest.receivers.errors import RequestRejectedError
from sidelong.pipeline import Pipeline
from sidelong.web.parameters import RequestError
from sidelong_common.settings import Settings
from storage import feedback, search, traces
from trajectory.feedback import DEFAULT_NAME, EVALUATION_EVENT

_SCOPE_NAME = "sidelong.feedback"


class FeedbackRequest(Settings, frozen=True):
    session_id: Annotated[str, msgspec.Meta(min_length=1)]
    value: Annotated[float, msgspec.Meta(ge=0, le=1)]
    comment: Annotated[str, msgspec.Meta(max_length=10_000)] | None = None


class FeedbackReceipt(msgspec.Struct):
    """If `has_spans` is false, the rating waits for the spans of a session with that id."""

    session_id: str
    has_spans: bool


async def add_feedback(pipeline: Pipeline, request: FeedbackRequest) -> FeedbackReceipt:
    async with pipeline.database.begin_read() as connection:
        session_id = await traces.resolve_session_id(connection, request.session_id) or request.session_id
        trace_id = await feedback.find_last_trace(connection, session_id)
        if trace_id is None and await search.load_session_summary(connection, session_id):
            raise RequestError(409, "retention has deleted the session's spans, so it can no longer be rated")
    attributes = {
        "gen_ai.evaluation.name": DEFAULT_NAME,
        "gen_ai.evaluation.score.value": float(request.value),
        "gen_ai.evaluation.explanation": request.comment or None,
        _get_session_key(pipeline): None if trace_id else request.session_id,
    }
    record = LogRecord(
        trace_id=trace_id or b"",
        time_unix_nano=int(connection.now * 1e9),
        event_name=EVALUATION_EVENT,
        attributes=build_attributes(attributes),
    )
    export_request = ExportLogsServiceRequest()
    export_request.resource_logs.add().scope_logs.add(scope={"name": _SCOPE_NAME}, log_records=[record])
    try:
        rejected = await pipeline.ingest("logs", "protobuf", export_request.SerializeToString())
    except RequestRejectedError as error:
        raise RequestError(error.codes.http, str(error)) from error
    if rejected:
        raise RequestError(409, f"the rating was rejected: {next(iter(rejected))}")
    return FeedbackReceipt(session_id, trace_id is not None)


def _get_session_key(pipeline: Pipeline) -> str:
    """If the spans' session ids are hashed, the rating's must be hashed too."""
    hashed_keys = pipeline.engine.conventions.session.keys.intersection(pipeline.config.redaction.hash_attributes)
    return min(hashed_keys, default="gen_ai.conversation.id")
