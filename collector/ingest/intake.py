"""Redacts and validates records and groups them by trace. This is the hot path: it runs for every span."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from collector.ingest.filter import FilterSettings, compile_globs
from collector.ingest.log_records import RecordConverter
from collector.ingest.otlp_json import MalformedError
from collector.ingest.redaction.records import Redactor
from storage.chunks import FragmentsByTrace, RankedId, TraceFragment
from storage.record_splitting import LongRecord, hash_record
from trajectory.assembly.conventions import Conventions
from trajectory.dialects import LOG_FORMATS
from trajectory.dialects.genai import DETAILS_EVENT
from trajectory.feedback import EVALUATION_EVENT
from trajectory.otlp.attribute_paths import NameLookup
from trajectory.otlp.long_values import MIN_RECORD_LENGTHS
from trajectory.otlp.schema import KEYED, RECORD_TYPES, Batch
from trajectory.otlp.spans import AttributeSource, Event, cache_small_inputs, read_resource, read_scope_name

ParsedRecords = Iterator[tuple[bytes | LongRecord, Any]]

EVALUATION_SCOPE = "sidelong.evaluation"
"""The scope of the events that Sidelong exports. They are dropped if a pipeline loops them back."""
INVALID_IDS_REASON = "a trace id must be 16 bytes and a span id 8, in JSON as hex, and neither all zero"
UNATTRIBUTED_EVALUATION_REASON = "an evaluation event needs a trace id or a session id"
INVALID_PROTOBUF_REASON = "it is not valid protobuf, or nests more than 100 deep"

_NO_TRACE_ID, _NO_SPAN_ID = bytes(16), bytes(8)
_ROOT, _CHILD, _LOG_RECORD, _RESOURCE = range(4)  # Precedence of session and user ids, highest first.


@dataclass(slots=True)
class IngestBatch:
    fragments: FragmentsByTrace = field(default_factory=dict)
    rejected: Counter[str] = field(default_factory=Counter)
    """Record counts by reason."""
    agents: set[tuple[str | None, str | None]] = field(default_factory=set)
    """The (service, agent) pairs seen, whose metric series are initialised before their first finding."""


class _Origin(NamedTuple):
    """A redacted resource and scope with their derived values. Cached, since every request repeats them."""

    resource: bytes
    scope: bytes
    service: str | None
    agent: str | None
    session: RankedId | None
    user: RankedId | None


class Intake:
    def __init__(
        self, conventions: Conventions, redactor: Redactor, filter_settings: FilterSettings | None = None
    ) -> None:
        self._should_drop_span = compile_globs(filter_settings.drop_spans if filter_settings else ())
        self._should_drop_service = compile_globs(filter_settings.drop_services if filter_settings else ())
        self._conventions, self._redactor = conventions, redactor
        self._id_keys = conventions.session.keys | conventions.agent.keys | conventions.user.keys
        prefixes = (*conventions.event_prefixes, *(f"{log_format.prefix}." for log_format in LOG_FORMATS))
        self._may_be_event = re.compile("|".join(map(re.escape, prefixes)).encode()).search
        self._get_origin = cache_small_inputs(self._read_origin)

    def process_batches(self, batches: Iterable[Batch]) -> IngestBatch:
        """Raises MalformedError."""
        ingest_batch = IngestBatch()
        for batch in batches:
            if (origin := self._get_origin(batch.resource, batch.scope)) is None:
                continue
            batch.resource, batch.scope, agents = origin.resource, origin.scope, {origin.agent}
            if batch.signal == "logs":  # Application logs are dropped before they are redacted.
                batch.records = [record for record in batch.records if self._may_be_event(record)]
            group_records = self._group_spans if batch.signal == "traces" else self._group_log_records
            fragments = group_records(
                batch, self._redact_records(batch, ingest_batch.rejected), ingest_batch.rejected, agents
            )
            for trace_id, fragment in fragments:
                fragment.session = fragment.session or origin.session
                if user := fragment.user or origin.user:
                    fragment.user = user[0], self._redactor.masker.create_mask("hashed", user[1])
                ingest_batch.fragments.setdefault(trace_id, []).append(fragment)
            for agent in agents:
                ingest_batch.agents.add((origin.service, agent))
        return ingest_batch

    def _read_origin(self, resource: bytes, scope: bytes) -> _Origin | None:
        """Returns None if records with this `resource` and `scope` are dropped."""
        try:
            resource = self._redactor.redact_message("Resource", resource)
            scope = self._redactor.redact_message("InstrumentationScope", scope)
            source = read_resource(resource)
        except DecodeError as error:
            raise MalformedError(f"a resource or a scope is unreadable: {INVALID_PROTOBUF_REASON}") from error
        service, agent = self._conventions.service.find_first([source]), self._conventions.agent.find_first([source])
        if read_scope_name(scope) == EVALUATION_SCOPE or (
            self._should_drop_service and self._should_drop_service(service or "")
        ):
            return None
        session = _find_ranked_id(self._conventions.session, source, _RESOURCE, 0)
        return _Origin(
            resource, scope, service, agent, session, _find_ranked_id(self._conventions.user, source, _RESOURCE, 0)
        )

    def _redact_records(self, batch: Batch, rejected: Counter[str]) -> ParsedRecords:
        """Yields each redacted record and its parsed message."""
        signal, type_name, redactor = batch.signal, RECORD_TYPES[batch.signal], self._redactor
        parse, max_size, seed = KEYED[type_name].FromString, redactor.max_value_size, redactor.block_seed
        cleared = redactor.scan_short_records(batch.records, MIN_RECORD_LENGTHS[signal])
        for record, is_cleared in zip(batch.records, cleared, strict=True):
            try:
                if len(record) <= max_size:
                    hashed = record if is_cleared else hash_record(signal, record, seed)
                    if is_cleared or not redactor.may_need_rewrite(hashed):
                        yield hashed, parse(record)
                        continue
            except DecodeError:
                pass
            try:
                message = parse(rewritten := redactor.redact_message(type_name, record))
                yield hash_record(signal, rewritten, seed), message
            except DecodeError:
                rejected[INVALID_PROTOBUF_REASON] += 1

    def _group_spans(
        self, batch: Batch, parsed: ParsedRecords, rejected: Counter[str], agents: set[str | None]
    ) -> Iterable[tuple[bytes, TraceFragment]]:
        fragments: dict[bytes, TraceFragment] = {}
        for record, span in parsed:
            trace_id, span_id, start = span.trace_id, span.span_id, span.start_time_unix_nano
            if not _are_ids_valid(trace_id, span_id):
                rejected[INVALID_IDS_REASON] += 1
                continue
            if self._should_drop_span and self._should_drop_span(span.name):
                continue
            if (fragment := fragments.get(trace_id)) is None:
                fragment = fragments[trace_id] = TraceFragment(batch.signal, batch.resource, batch.scope)
            fragment.records.setdefault(span_id, record)
            if start < fragment.start:
                fragment.start = start
            if not self._id_keys.isdisjoint(span.attributes):
                source = AttributeSource(span)
                self._update_ids(fragment, source, _CHILD if any(span.parent_span_id) else _ROOT, start)
                agents.add(self._conventions.agent.find_first([source]))
        return fragments.items()

    def _group_log_records(
        self, batch: Batch, parsed: ParsedRecords, rejected: Counter[str], agents: set[str | None]
    ) -> Iterable[tuple[bytes, TraceFragment]]:
        fragments: dict[bytes, TraceFragment] = {}
        converter = RecordConverter(batch, self._conventions)
        for hashed, message in parsed:
            record = hashed if isinstance(hashed, bytes) else hashed.data
            event = Event(message, is_log_record=True)
            if not event.name.startswith(self._conventions.event_prefixes):
                converter.add_agent_record(record, message, event)
            elif converter.ignores_genai_records:
                continue
            elif trace_id := _find_trace_id(message, event, converter):
                fragment = fragments.setdefault(trace_id, TraceFragment(batch.signal, batch.resource, batch.scope))
                fragment.records[hashlib.blake2b(record, digest_size=8).digest()] = hashed
                self._update_ids(fragment, event, _LOG_RECORD, event.time)
            elif event.name == DETAILS_EVENT and not any(message.trace_id):
                converter.add_model_call(record, message, event)
            else:
                rejected[UNATTRIBUTED_EVALUATION_REASON if event.name == EVALUATION_EVENT else INVALID_IDS_REASON] += 1
        yield from fragments.items()
        for scope, spans in converter.spans_by_scope.items():
            serialised = (
                (hash_record("traces", span.SerializeToString(), self._redactor.block_seed), span) for span in spans
            )
            span_batch = Batch("traces", batch.resource, scope, [])
            for trace_id, fragment in self._group_spans(span_batch, serialised, rejected, agents):
                fragment.start = converter.get_sort_time(trace_id, fragment.start)
                yield trace_id, fragment

    def _update_ids(self, fragment: TraceFragment, source: AttributeSource, priority: int, time: int) -> None:
        if session := _find_ranked_id(self._conventions.session, source, priority, time):
            fragment.session = min(session, fragment.session or session)
        if user := _find_ranked_id(self._conventions.user, source, priority, time):
            fragment.user = min(user, fragment.user or user)


def _find_ranked_id(lookup: NameLookup, source: AttributeSource, priority: int, time: int) -> RankedId | None:
    """Returns a sort key and the id. Sorts by `priority`, key rank and `time`, so arrival order has no effect."""
    if lookup.keys.isdisjoint(source.keys) or not (found := lookup.find_ranked(source)):
        return None
    return f"{priority}{found[0]:03}{time:020}", found[1]


def _find_trace_id(message: Any, event: Event, converter: RecordConverter) -> bytes | None:
    """A rating is often sent outside any span."""
    if event.name != EVALUATION_EVENT:
        return message.trace_id if _are_ids_valid(message.trace_id, message.span_id) else None
    has_trace_id = len(message.trace_id) == 16 and message.trace_id != _NO_TRACE_ID
    return message.trace_id if has_trace_id else converter.derive_feedback_trace_id(event)


def _are_ids_valid(trace_id: bytes, span_id: bytes) -> bool:
    return len(trace_id) == 16 and len(span_id) == 8 and trace_id != _NO_TRACE_ID and span_id != _NO_SPAN_ID
