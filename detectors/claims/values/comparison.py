"""Values in a confirmation that differ from those of the calls that it confirms.

A mismatch needs both: the reply omits a value of a call, and gives another of the same kind that is in none of the
calls. Extra detail alone is no mismatch, and neither is an omission.
"""

import re

from detectors.claims import mentions
from detectors.claims.call_record import CallRecord
from detectors.claims.fields import classify_field, extract_id
from detectors.claims.mentions import normalize_text
from detectors.claims.overrides import find_overrides
from detectors.claims.values.confirmation import (
    MAX_RECEIPT_FIELDS,
    Confirmation,
    Field,
    Mismatch,
    has_value,
    is_detail_line,
)
from detectors.claims.values.ids import compare_ids
from detectors.claims.values.quantities import QuantityComparison
from detectors.claims.values.schedules import compare_dates, compare_times, compare_weekday_names
from detectors.claims.vocabulary import WORDS

_HAS_DIGIT = re.compile(r"\d").search


def has_only_known_ids(reply: str, records: list[CallRecord]) -> bool:
    """A fast screen: every figure of `reply` is an id among the calls' top-level values."""
    figures = {word.strip(".,!*`") for word in reply.split() if not word.isalpha() and _HAS_DIGIT(word)}
    for record in records:
        for fields in (record.call.arguments, record.call.result):
            if figures and type(fields) is dict:
                figures.difference_update([v for v in fields.values() if type(v) is str and v[:1].isalpha()])
    has_override = any(find_overrides(record.call, record.result) for record in records)
    return not figures and not has_override and not mentions.has_value_word(reply)


def find_mismatch(confirmation: Confirmation) -> Mismatch | None:
    fields, quantities = confirmation.fields, QuantityComparison(confirmation)
    ids = [field for field in fields if extract_id(field.name, field.value)]
    amounts = [field for field in fields if classify_field(field.name) == "amount"]
    texts = [
        field
        for field in fields
        if type(field.value) is str
        and classify_field(field.name) != "amount"
        and not extract_id(field.name, field.value)
    ]
    return (
        compare_ids(confirmation, ids)
        or compare_dates(confirmation, texts)
        or compare_times(confirmation, texts)
        or quantities.compare_amounts(amounts)
        or _compare_overridden_arguments(confirmation)
        or compare_weekday_names(confirmation)
        or quantities.compare_figures([f for f in fields[:MAX_RECEIPT_FIELDS] if f not in amounts and f not in ids])
    )


def _compare_overridden_arguments(confirmation: Confirmation) -> Mismatch | None:
    """The result has another value than the call asked for, and the reply gives the one that it asked for."""
    for record in confirmation.records:
        arguments, result = record.call.arguments, record.result
        for key, result_key in find_overrides(record.call, result).items():
            value, new_value = arguments[key], result[result_key]
            statements = (*confirmation.claims, *filter(is_detail_line, confirmation.details))
            sentence = next((s for s in statements if has_value(normalize_text(s), value)), None)
            if sentence and not has_value(confirmation.text, new_value):
                # Two statuses or two names may be synonyms, and a higher number may be a total or on another scale.
                is_higher = type(value) is not str and new_value > value
                is_certain = not (key in WORDS.outcome_keys or str(value).istitle() or is_higher)
                return Mismatch("value", Field(record, result_key, new_value, False), sentence, is_certain)
    return None
