"""Converts to spans the log records that describe a step by themselves, so that they need no span and no trace id."""

import hashlib
from typing import Any

from trajectory.assembly.conventions import Conventions
from trajectory.dialects import LOG_FORMATS
from trajectory.dialects.log_records import LogFormat, build_record_span
from trajectory.otlp.schema import KEYED, Batch
from trajectory.otlp.spans import Event, read_resource, read_scope_name

_SORT_LEAD_NS = 60 * 10**9
_FORMATS_BY_PREFIX = {log_format.prefix: log_format for log_format in LOG_FORMATS}
_SCOPES_BY_PREFIX = {
    log_format.prefix: KEYED["InstrumentationScope"](name=log_format.scope_name).SerializeToString()
    for log_format in LOG_FORMATS
}


class RecordConverter:
    """Converts the records of one batch. The ids that it generates are hashes, so a resent record is stored once."""

    def __init__(self, batch: Batch, conventions: Conventions) -> None:
        self._batch, self._conventions = batch, conventions
        self.spans_by_scope: dict[bytes, list[Any]] = {}
        self._conversation_trace_ids: set[bytes] = set()
        self.ignores_genai_records = read_scope_name(batch.scope) == "gemini-cli"  # They repeat its own records.

    def add_model_call(self, record: bytes, message: Any, event: Event) -> None:
        """Converts a GenAI inference event that has no trace id to a trace of one span."""
        digest = _hash_bytes(record)
        span = build_record_span(message, event.name, event.time, digest, digest[:8])
        if "gen_ai.operation.name" not in event.keys:
            span.attributes["gen_ai.operation.name"].string_value = "chat"
        self.spans_by_scope.setdefault(self._batch.scope, []).append(span)

    def add_agent_record(self, record: bytes, message: Any, event: Event) -> None:
        """Converts a coding agent's record, and discards any other. `message` and `event` are views of `record`."""
        log_format, name = _find_format(message, event)
        if log_format is None or (kind := log_format.classify_record(name, event)) is None:
            return
        if log_format.keeps_trace_id and len(message.trace_id) == 16 and any(message.trace_id):
            trace_id = message.trace_id
        else:
            sources, conventions = (event, read_resource(self._batch.resource)), self._conventions
            conversation_id = conventions.session.find_first(sources) or event.get_text("prompt.id", "prompt_id")
            key = (log_format.prefix, conversation_id or record, conventions.user.find_first(sources))
            trace_id = _hash_bytes(repr(key).encode())
            self._conversation_trace_ids.add(trace_id)
        span = build_record_span(message, f"{log_format.prefix}.{name}", event.time, trace_id, _hash_bytes(record)[:8])
        span.attributes[log_format.scope_name].string_value = kind
        self.spans_by_scope.setdefault(_SCOPES_BY_PREFIX[log_format.prefix], []).append(span)

    def derive_feedback_trace_id(self, event: Event) -> bytes | None:
        """Returns the id of a trace for the ratings of the session that `event` names, if it names one."""
        sources = event, read_resource(self._batch.resource)
        session_id = self._conventions.session.find_first(sources)
        key = ("feedback", session_id, self._conventions.user.find_first(sources))
        return _hash_bytes(repr(key).encode()) if session_id else None

    def get_sort_time(self, trace_id: bytes, start: int) -> int:
        """A conversation's records are read before the agent's own spans, which can start a few seconds earlier."""
        return max(0, start - _SORT_LEAD_NS) if trace_id in self._conversation_trace_ids else start


def _find_format(message: Any, event: Event) -> tuple[LogFormat | None, str]:
    """Codex has the full event name only in `event.name`, and Claude Code only in the body."""
    for full_name in (event.get_text("event.name") or "", event.name, message.body.string_value):
        prefix, _, name = full_name.partition(".")
        if log_format := _FORMATS_BY_PREFIX.get(prefix):
            return log_format, name
    return None, ""


def _hash_bytes(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()
