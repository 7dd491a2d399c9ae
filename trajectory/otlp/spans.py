"""Spans and events as dialects read them. Attribute values are decoded on access."""

import base64
import math
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from operator import attrgetter, eq
from typing import Any, TypeVar

from trajectory.otlp.schema import KEYED, Batch, StoredLogRecord
from trajectory.values import to_count, to_text

parse_span = KEYED["Span"].FromString
parse_log_record = StoredLogRecord.FromString
parse_value = KEYED["AnyValue"].FromString
_parse_resource = KEYED["Resource"].FromString
_SORT_KEY, _TEXT = attrgetter("start", "end", "id"), attrgetter("string_value")
_MAX_CACHED_BYTES = 64 * 1024
MAX_PARSED_BYTES = 2**20
"""How much of a trace stays parsed. Its other records are parsed again when they are read."""

Result = TypeVar("Result")

DecodeCache = dict[str | bytes, Any]
"""Values decoded from earlier spans of the session, which each model call repeats. Never mutate them."""


def decode_any_value(value: Any) -> Any:
    """Returns the JSON value of an `AnyValue`."""
    match value.WhichOneof("value"):
        case "kvlist_value":
            pairs = value.kvlist_value.values[:]  # Iterating a slice is faster than iterating the field.
            return {pair.key: (inner := pair.value).string_value or decode_any_value(inner) for pair in pairs}
        case "array_value":
            return [item.string_value or decode_any_value(item) for item in value.array_value.values[:]]
        case None:
            return None
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
        case "double_value":
            return value.double_value if math.isfinite(value.double_value) else None
        case field:
            return getattr(value, field)


class AttributeSource:
    """A span, event, log record or resource."""

    __slots__ = ("_attributes", "cache", "keys")

    def __init__(self, message: Any, cache: DecodeCache | None = None) -> None:
        self._attributes = attributes = message.attributes
        self.keys: frozenset[str] = frozenset(attributes)
        self.cache = {} if cache is None else cache

    def get(self, key: str, fallback_key: str = "") -> Any:
        """Returns the value of `key`, or else of `fallback_key`, or None."""
        if key not in self.keys:
            if fallback_key not in self.keys:
                return None
            key = fallback_key
        value = self._attributes[key]
        return value.string_value or value.int_value or self._decode_structure(value)

    def _decode_structure(self, value: Any) -> Any:
        if items := value.array_value.values[:]:
            return [item.string_value or self._decode_cached(item.SerializeToString()) for item in items]
        return decode_any_value(value)

    def _decode_cached(self, serialised: bytes) -> Any:
        if serialised not in self.cache:
            self.cache[serialised] = decode_any_value(parse_value(serialised))
        return self.cache[serialised]

    def get_serialised(self, key: str) -> bytes | None:
        """Returns the serialised `AnyValue`, for use as a cache key."""
        return self._attributes[key].SerializeToString() if key in self.keys else None

    def has_texts(self, texts: dict[str, Any]) -> bool:
        """Whether each key of `texts` has the same string value here. Uses `map`, since a history has thousands of
        keys.
        """
        values = map(_TEXT, map(self._attributes.__getitem__, texts))
        return self.keys.issuperset(texts) and all(map(eq, values, texts.values()))

    def get_text(self, key: str, fallback_key: str = "") -> str | None:
        if key not in self.keys:
            if fallback_key not in self.keys:
                return None
            key = fallback_key
        value = self._attributes[key].string_value or self.get(key)
        return value or None if value is None or type(value) is str else str(value)

    def get_count(self, key: str, fallback_key: str = "") -> int | None:
        if key not in self.keys:
            if fallback_key not in self.keys:
                return None
            key = fallback_key
        count: int = self._attributes[key].int_value
        return count if count > 0 else to_count(self.get(key))

    def get_first(self, keys: Iterable[str]) -> Any:
        return next((self.get(key) for key in keys if key in self.keys), None)

    def copy_attributes(self, source: "AttributeSource", keys: frozenset[str]) -> None:
        self._attributes = ChainMap({key: source._attributes[key] for key in keys}, self._attributes)
        self.keys |= keys

    def evict(self, parse_message: Callable[[], Any], evictor: "_Evictor") -> None:
        """Drops the references to the parsed message, which `parse_message` returns again."""
        self._attributes = _EvictedAttributes(parse_message)
        self.keys = evictor.intern_value(self.keys)


class _EvictedAttributes:
    __slots__ = ("_parse_message",)

    def __init__(self, parse_message: Callable[[], Any]) -> None:
        self._parse_message = parse_message

    def __getitem__(self, key: str) -> Any:
        return self._parse_message().attributes[key]


class Event(AttributeSource):
    """A span event, or a log record that belongs to a span."""

    __slots__ = ("_body", "name", "time")

    def __init__(self, message: Any, is_log_record: bool, cache: DecodeCache | None = None) -> None:
        super().__init__(message, cache)
        self._body: bytes | None = message.body if is_log_record else None
        self.name: str = (message.event_name or self.get_text("event.name") or "") if is_log_record else message.name
        self.time: int = message.time_unix_nano or (message.observed_time_unix_nano if is_log_record else 0)

    @property
    def is_log_record(self) -> bool:
        return self._body is not None

    @property
    def body(self) -> Any:
        return None if self._body is None else self._decode_cached(self._body)

    def evict(self, parse_message: Callable[[], Any], evictor: "_Evictor") -> None:
        super().evict(parse_message, evictor)
        self._body = evictor.intern_value(self._body)


class Span(AttributeSource):
    __slots__ = ("end", "events", "id", "message", "parent_id", "resource", "start")

    def __init__(self, message: Any, resource: AttributeSource, cache: DecodeCache) -> None:
        self._attributes = attributes = message.attributes
        self.keys = frozenset(attributes)
        self.cache = cache
        self.message = message
        self.resource = resource
        self.id: str = message.span_id.hex()
        self.parent_id: str = message.parent_span_id.hex()
        self.start: int = message.start_time_unix_nano
        self.end: int = message.end_time_unix_nano
        self.events: Sequence[Event] = _read_events(message, cache) if message.events else ()

    @property
    def name(self) -> str:
        return str(self.message.name)

    def find_event(self, name: str) -> Event | None:
        """Returns the last event named `name`."""
        for event in reversed(self.events):
            if event.name == name:
                return event
        return None

    def evict(self, parse_message: Callable[[], Any], evictor: "_Evictor") -> None:
        super().evict(parse_message, evictor)
        for index, event in enumerate(self.events):
            event.evict(partial(_parse_event, parse_message, index), evictor)
        self.message = evictor.copy_header(self.message)


def _parse_event(parse_message: Callable[[], Any], index: int) -> Any:
    return parse_message().events[index]


def _read_events(span: Any, cache: DecodeCache) -> list[Event]:
    return [Event(event, False, cache) for event in span.events[:]]


def cache_small_inputs(read: Callable[..., Result]) -> Callable[..., Result]:
    """Caches `read` for resources and scopes, which every request repeats, up to `_MAX_CACHED_BYTES` each."""
    cached = lru_cache(maxsize=128)(read)
    return lambda *parts: (cached if sum(map(len, parts)) <= _MAX_CACHED_BYTES else read)(*parts)


@cache_small_inputs
def read_resource(resource: bytes) -> AttributeSource:
    return AttributeSource(_parse_resource(resource))


@cache_small_inputs
def read_scope_name(scope: bytes) -> str:
    return str(KEYED["InstrumentationScope"].FromString(scope).name)


class _Evictor:
    """Holds what the evicted records of one trace share."""

    def __init__(self, batches: Sequence[Batch]) -> None:
        self._interned: dict[Any, Any] = {}
        self._headers = KEYED["ScopeSpans"]().spans  # One arena, since each has a kilobyte of overhead.
        # A span's attributes are read together.
        self._parse_cached = lru_cache(maxsize=2)(partial(_parse_record, batches))

    def evict_source(self, source: AttributeSource, batch_index: int, record_index: int) -> None:
        source.evict(partial(self._parse_cached, batch_index, record_index), self)

    def intern_value(self, value: Any) -> Any:
        return self._interned.setdefault(value, value)

    def copy_header(self, span: Any) -> Any:
        """Clears the attributes and events of `span`. They stay in its arena, so it returns a copy."""
        span.ClearField("attributes")
        span.ClearField("events")
        (header := self._headers.add()).MergeFromString(span.SerializeToString())
        return header


def _parse_record(batches: Sequence[Batch], batch_index: int, record_index: int) -> Any:
    batch = batches[batch_index]
    return (parse_span if batch.signal == "traces" else parse_log_record)(batch.records[record_index])


def read_spans(batches: Iterable[Batch], cache: DecodeCache | None = None) -> list[Span]:
    """Returns the spans of one trace by start time. A span's log records are appended to its events."""
    batches, cache = [*batches], {} if cache is None else cache
    spans: list[Span] = []
    logs: dict[str, list[Event]] = {}
    evictor, byte_count = None, 0
    for batch_index, batch in enumerate(batches):
        resource, is_span = read_resource(batch.resource), batch.signal == "traces"
        source: AttributeSource
        for index, record in enumerate(batch.records):
            if is_span:
                spans.append(source := Span(parse_span(record), resource, cache))
            else:
                message = parse_log_record(record)
                logs.setdefault(message.span_id.hex(), []).append(source := Event(message, True, cache))
            if (byte_count := byte_count + len(record)) > MAX_PARSED_BYTES:
                evictor = evictor or _Evictor(batches)
                evictor.evict_source(source, batch_index, index)
    if logs:
        for span in spans:
            span.events = [*span.events, *sorted(logs.get(span.id, ()), key=attrgetter("time"))]
    spans.sort(key=_SORT_KEY)
    return spans


def find_attributes(batches: Iterable[Batch], keys: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield each of `keys` with each of its values as text, from every resource, span and log record."""
    encoded_keys = [key.encode() for key in keys]
    for batch in batches:
        parse = parse_span if batch.signal == "traces" else parse_log_record
        # Only a record whose bytes contain a key is parsed.
        candidates = (record for record in batch.records if any(map(record.__contains__, encoded_keys)))
        for source in chain([read_resource(batch.resource)], map(AttributeSource, map(parse, candidates))):
            for key in source.keys.intersection(keys):
                values = value if type(value := source.get(key)) is list else [value]
                yield from ((key, to_text(item)) for item in values if item is not None)
