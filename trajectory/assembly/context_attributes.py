"""Selects the attributes that say how an agent was deployed and called, as opposed to ids, content and outcomes."""

import re
from collections.abc import Iterable
from functools import lru_cache

from trajectory.model import ContextAttributes
from trajectory.otlp.spans import AttributeSource, Span
from trajectory.values import to_text

MAX_ATTRIBUTES = 32
"""For each of a trace's resources, its top span, and its other spans."""
_MAX_VALUE_LENGTH = 64
_MAX_CACHED_KEYS = 20_000

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_ID_WORDS = "id ids uid uuid guid token secret password hash email phone ip address username login pid port url path"
_CONTENT_WORDS = """input inputs output outputs message messages msg content contents completion text query question
    answer arguments args argv body data instructions definitions documents description summary title comment note
    statement command task goal headers"""
_OUTCOME_WORDS = """status error errors exception result results outcome success succeeded failed failure response
    finish reason score decision triggered interrupted retry retries attempt attempts usage tokens count duration
    latency elapsed wait time timestamp date created ms size length cost metrics"""
_STRUCTURE_WORDS = """operation kind step turn index iteration sequence node checkpoint span trace event thread code
    tool tools function handoff handoffs logfire sidelong"""
_EXCLUDED_WORDS = frozenset(f"{_ID_WORDS} {_CONTENT_WORDS} {_OUTCOME_WORDS} {_STRUCTURE_WORDS}".split())
_PERSON_WORDS = frozenset("user enduser customer patient client account member person session conversation".split())
_SEGMENT_WORDS = frozenset("tier plan role segment type group locale language country region platform version".split())
_EXCLUDED_VALUE = re.compile(r"(?i)(?:error|failed|failure|ok|success)$|.*@.*\.[a-z]|(?!\{)(?:\S+\s){3}")
"""An outcome, an email address or prose."""
_NAME_KEYS = ("service.name", "gen_ai.request.model", "llm.model_name")  # They have fields of their own.


class ContextAttributeReader:
    def __init__(self, excluded_keys: Iterable[str]) -> None:
        self._excluded_keys = frozenset((*excluded_keys, *_NAME_KEYS))
        self._rejected_keys: set[str] = set()
        self._read_resource = lru_cache(maxsize=128)(lambda resource: self._read_attributes([resource]))

    def read_trace(self, top_span: Span, spans: list[Span]) -> ContextAttributes:
        of_other_spans = self._read_attributes(spans, top_span.keys)
        return ContextAttributes(
            self._read_resource(top_span.resource), self._read_attributes([top_span]), of_other_spans
        )

    def _read_attributes(self, sources: Iterable[AttributeSource], skipped_keys: Iterable[str] = ()) -> dict[str, str]:
        """Each key's value in the first source that has it. Most sources are passed over by one set operation."""
        attributes: dict[str, str] = {}
        read_keys = set(skipped_keys)
        for source in sources:
            if source.keys <= self._rejected_keys:
                continue
            for key in sorted(source.keys - self._rejected_keys - read_keys):
                read_keys.add(key)
                if key in self._excluded_keys or not is_context_key(key):
                    self._reject_key(key)
                elif len(attributes) < MAX_ATTRIBUTES and (text := _format_value(source.get(key))):
                    attributes[key] = text
        return attributes

    def _reject_key(self, key: str) -> None:
        if len(self._rejected_keys) >= _MAX_CACHED_KEYS:
            self._rejected_keys = set()
        self._rejected_keys.add(key)


def _format_value(value: object) -> str:
    """Empty if `value` is not a short scalar that could be a setting."""
    text = value if type(value) is str else to_text(value) if type(value) in (bool, int, float) else ""
    return text if len(text) <= _MAX_VALUE_LENGTH and not _EXCLUDED_VALUE.match(text) else ""


@lru_cache(maxsize=1024)
def is_context_key(key: str) -> bool:
    words = [word.lower() for word in _WORD.findall(key[:200])] or [key]
    if any(segment.isdigit() for segment in key.split(".")):  # An item of a flattened list.
        return False
    if "max" in words or "flag" in words or words[-1] in ("version", "effort", "variant", "timeout"):
        return words[-1] not in _ID_WORDS.split() and "response" not in words
    if not _PERSON_WORDS.isdisjoint(words) and words[-1] not in _SEGMENT_WORDS:
        return False
    return words[-1] not in ("prompt", "key", "metadata") and _EXCLUDED_WORDS.isdisjoint(words)
