"""Reads other producers' `gen_ai.evaluation.result` events, from log records and span events."""

import math
import re
from contextlib import suppress
from typing import Any

from trajectory.assembly.node import Node
from trajectory.feedback import DEFAULT_NAME, EVALUATION_EVENT, Feedback, Outcome
from trajectory.otlp.schema import Batch
from trajectory.otlp.spans import Event, Span, parse_log_record
from trajectory.values import to_name

_MIN_POSITIVE_VALUE = 0.5
_ENCODED_EVENT_NAME = EVALUATION_EVENT.encode()
_OWN_EVENT_KEYS = frozenset({"sidelong.finding.id", "sidelong.score.metric"})
_NEGATIVE_LABELS = "negative thumbsdown down dislike bad fail failed incorrect unhelpful nothelpful notrelevant 👎"
_POSITIVE_LABELS = "positive thumbsup up like good pass passed correct helpful relevant 👍"
_OUTCOMES_BY_LABEL: dict[str, Outcome] = {
    **dict.fromkeys(_NEGATIVE_LABELS.split(), "negative"),
    **dict.fromkeys(_POSITIVE_LABELS.split(), "positive"),
}


def read_log_feedback(trace_id: str, batches: list[Batch]) -> list[Feedback]:
    """Reads the records themselves, since the span that one refers to need not be stored."""
    ratings = []
    for batch in batches:
        for record in batch.records if batch.signal == "logs" else ():
            if _ENCODED_EVENT_NAME in record:
                message = parse_log_record(record)
                ratings.append(_read_event(Event(message, True), trace_id, message.span_id))
    return list(filter(None, ratings))


def read_span_feedback(trace_id: str, spans: list[Span]) -> list[Feedback]:
    return [
        feedback
        for span in spans
        for event in span.events
        if not event.is_log_record and (feedback := _read_event(event, trace_id, bytes.fromhex(span.id)))
    ]


def find_end_before_feedback(spans: list[Span], steps: list[Node]) -> int | None:
    """Returns the end of a rated trace without the spans that only report a rating. None if it has no others."""
    last_step_end = max((node.span.end for node in steps), default=-1)
    return max((span.end for span in spans if span.start <= last_step_end), default=None)


def _read_event(event: Event, trace_id: str, span_id: bytes) -> Feedback | None:
    if event.name != EVALUATION_EVENT or not _OWN_EVENT_KEYS.isdisjoint(event.keys):
        return None
    value, label = (
        _to_number(event.get("gen_ai.evaluation.score.value")),
        event.get_text("gen_ai.evaluation.score.label"),
    )
    comment = event.get_text("gen_ai.evaluation.explanation")
    if "error.type" in event.keys or (value, label, comment) == (None, None, None):  # The evaluation failed.
        return None
    return Feedback(
        name=to_name(event.get_text("gen_ai.evaluation.name") or DEFAULT_NAME),
        time=event.time,
        trace_id=trace_id,
        target=to_name(event.get_text("gen_ai.response.id") or (span_id.hex() if any(span_id) else "")),
        value=value,
        outcome=_classify_rating(value, label),
        label=label,
        comment=comment,
    )


def _to_number(value: Any) -> float | None:
    with suppress(TypeError, ValueError):
        return number if math.isfinite(number := float(value)) else None
    return None


def _classify_rating(value: float | None, label: str | None) -> Outcome | None:
    """The label comes first, since a low value is good on some scales."""
    if label and (outcome := _OUTCOMES_BY_LABEL.get(re.sub(r"[\s_-]", "", label.casefold()))):
        return outcome
    if value is None or not 0 <= value <= 1:
        return None
    return "positive" if value >= _MIN_POSITIVE_VALUE else "negative"
