"""A date, weekday or time that differs from that of a confirmed call."""

import re
from collections.abc import Iterable
from itertools import islice

from detectors.claims import mentions
from detectors.claims.call_record import CallRecord
from detectors.claims.fields import classify_field, iterate_leaves
from detectors.claims.mentions import normalize_text
from detectors.claims.values.confirmation import (
    MAX_RECEIPT_FIELDS,
    Confirmation,
    Field,
    Mismatch,
    is_detail_line,
    select_binding,
)
from detectors.claims.vocabulary import split_name

_MAX_DAY_CHARS = 20
_TIME_ZONE = re.compile(
    r"\b(?:UTC|GMT|[ECMP][SD]?T|CES?T|BST|IST|JST|(?i:eastern|central|pacific|local))\b|(?<=[\dmM] )\(?\w+ time\b"
)
_OFFSET = re.compile(r":\d\d[+-](?!00:?00)\d\d:?\d\d$")
_RELATIVE_DAY = re.compile(r"\b(?:today|tomorrow|tonight)\b(?![,(]| \(| the | \d| \w{3,9} \d)")
"""Not followed by its date."""
_SCHEDULE_KEYS = frozenset({"start", "starts", "date", "day", "time", "datetime", "when", "slot", "eta", "scheduled"})


def compare_dates(confirmation: Confirmation, fields: list[Field]) -> Mismatch | None:
    dated = [(field, day) for field in fields for day in mentions.find_dates(normalize_text(field.value))]
    if not dated:
        return None
    stated = _list_dates(confirmation.text)
    if not stated:
        return _compare_weekdays(confirmation, [field for field, _ in dated if field.is_argument])
    for field, readings in select_binding(dated, _is_schedule_field):
        # In another time zone, or as the last day before an end, the day may be one off.
        is_flexible = classify_field(field.name) == "end" or any(
            t.is_utc for t in mentions.find_times(field.value.lower())
        )
        if any(m == month and abs(d - day) <= is_flexible for m, d in readings for month, day in stated):
            continue
        known = _list_dates(confirmation.get_known_text(field))
        requested = _list_dates(normalize_text(confirmation.history.turns[-1].input or ""))
        for sentence, text in _list_absolute_statements(confirmation, field, include_details=True):
            is_confirming = sentence in confirmation.claims or is_detail_line(sentence)
            if any(known.isdisjoint(day) and (is_confirming or day & requested) for day in mentions.find_dates(text)):
                return Mismatch("date", field, sentence, is_certain=not _OFFSET.search(field.value))
    return None


def compare_times(confirmation: Confirmation, fields: list[Field]) -> Mismatch | None:
    timed = [(field, time) for field in fields for time in mentions.find_times(normalize_text(field.value))]
    for field, time in select_binding(timed, _is_schedule_field):
        if (
            classify_field(field.name) == "end"
            or time.minutes == {0}
            or _has_time(confirmation, [time], mentions.find_times(confirmation.text))
        ):
            continue
        known = list(mentions.find_times(confirmation.get_known_text(field)))
        for sentence, text in confirmation.list_statements(field):
            if not all(_has_time(confirmation, known, [stated]) for stated in mentions.find_times(text)):
                return Mismatch("time", field, sentence, is_certain=not _OFFSET.search(field.value))
    return None


def compare_weekday_names(confirmation: Confirmation) -> Mismatch | None:
    """For a tool that is given or returns the day's name."""
    sentence = next((text for text in confirmation.claims if mentions.find_weekdays(text.lower())), None)
    fields = [field for record in confirmation.records for field in _list_weekday_fields(record)] if sentence else []
    called = {weekday for field in fields for weekday in mentions.find_weekdays(field.value.lower())}
    is_different = called and called.isdisjoint(mentions.find_weekdays(confirmation.text))
    return Mismatch("date", fields[0], sentence) if sentence and is_different else None


def _list_weekday_fields(record: CallRecord) -> list[Field]:
    """The result's, or else the arguments'."""
    for content in (record.result, record.call.arguments):
        fields = [
            Field(record, name, value, False)
            for name, value in islice(iterate_leaves(content), MAX_RECEIPT_FIELDS)
            if type(value) is str and len(value) <= _MAX_DAY_CHARS and classify_field(name) != "free"
        ]
        if fields := [field for field in fields if mentions.find_weekdays(field.value.lower())]:
            return fields
    return []


def _compare_weekdays(confirmation: Confirmation, fields: list[Field]) -> Mismatch | None:
    called = {weekday for field in fields if (weekday := mentions.get_iso_weekday(field.value))}
    if not called or any(weekday in confirmation.text for weekday in called):
        return None
    statements = _list_absolute_statements(confirmation, fields[0], include_details=False)
    sentence = next((s for s, text in statements if any(day in text for day in mentions.WEEKDAYS)), None)
    return Mismatch("date", fields[0], sentence) if sentence else None


def _list_absolute_statements(confirmation: Confirmation, field: Field, include_details: bool) -> list[tuple[str, str]]:
    """In "tomorrow, for the concert on 14 June", the call's day is the relative one."""
    return [pair for pair in confirmation.list_statements(field, include_details) if not _RELATIVE_DAY.search(pair[1])]


def _has_time(confirmation: Confirmation, called: list[mentions.Time], stated: Iterable[mentions.Time]) -> bool:
    """Where the two may be in different time zones, only the minutes are compared."""
    has_zone = any(map(_TIME_ZONE.search, confirmation.claims + confirmation.details))
    return any(
        (left - right) % (30 if a.is_utc != b.is_utc or (has_zone and not b.is_utc) else mentions.MINUTES_PER_DAY) == 0
        for b in stated
        for a in called
        for left in a.minutes
        for right in b.minutes
    )


def _is_schedule_field(field: Field) -> bool:
    return not _SCHEDULE_KEYS.isdisjoint(split_name(field.name))


def _list_dates(text: str) -> set[tuple[int, int]]:
    return {reading for readings in mentions.find_dates(text) for reading in readings}
