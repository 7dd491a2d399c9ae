"""An id that differs from that of a confirmed call."""

import re

from detectors.analysis.masking import convert_masks_to_ids
from detectors.claims import mentions
from detectors.claims.mentions import get_id_shape, normalize_id, strip_id_prefix
from detectors.claims.values.confirmation import (
    MAX_VALUES,
    Confirmation,
    Field,
    Mismatch,
    is_detail_line,
)
from detectors.claims.vocabulary import split_name
from trajectory.masks import MASK

_IBAN = re.compile(r"(?i)iban[0-9a-f]{12}|[a-z]{2}\d\d[a-z\d]{5}\d{6,26}")


def compare_ids(confirmation: Confirmation, fields: list[Field]) -> Mismatch | None:
    stated = normalize_id(confirmation.text)
    omitted = [field for field in fields if strip_id_prefix(str(field.value)) not in stated]
    if not omitted or any(
        MASK.search(convert_masks_to_ids(text)) for text in confirmation.claims + confirmation.details
    ):
        return None
    ids = [
        (word, *pair) for pair in confirmation.list_statements(omitted[0], True) for word in mentions.find_ids(pair[1])
    ]
    given = {str(field.value) for field in fields if field.is_argument}
    called = normalize_id(" ".join([confirmation.call_text, *confirmation.list_aliases(given)])) if ids else ""
    for word, sentence, text in (found for found in ids[:MAX_VALUES] if strip_id_prefix(found[0]) not in called):
        field = next((field for field in omitted if _is_same_id_kind(field, word, text)), None)
        if field and field.is_argument and (sentence in confirmation.claims or is_detail_line(sentence)):
            return Mismatch("id", field, sentence)
        if field and not field.is_argument and strip_id_prefix(word) not in normalize_id(confirmation.context_text):
            return Mismatch("id", field, sentence)
    return None


def _is_same_id_kind(field: Field, word: str, text: str) -> bool:
    """Whether the ids have one shape, or would with the prefix that one lacks and `text` names the field."""
    value = str(field.value)
    if get_id_shape(word) == get_id_shape(value) or (_IBAN.fullmatch(word) and _IBAN.fullmatch(value)):
        return True
    if not (word.isdigit() or value.isdigit()) or len(strip_id_prefix(word)) != len(strip_id_prefix(value)):
        return False
    return any(f"{noun} {mark}{word}" in text for noun in split_name(field.name) for mark in ("", "#"))
