"""Rule `missing_target`: a call performed the claimed action, but none did on a target that the claim names."""

from collections.abc import Iterator
from typing import Any

from detectors.claims.call_record import CallRecord
from detectors.claims.claim import Claim
from detectors.claims.fields import iterate_leaves
from detectors.claims.history import History
from detectors.claims.matching import has_id
from detectors.claims.mentions import get_id_shape, list_enumerated_words, list_named_ids
from detectors.claims.reply import Reply
from detectors.claims.rules.violation import Violation

_MAX_LISTED_RECORDS = 50
_MIN_NAME_CHARS = 4
_COUNTS = frozenset(range(2, 10))
_MESSAGE_FIELDS = ("to", "recipient", "cc", "bcc", "subject", "body", "text", "message")


def check_targets(claim: Claim, backing: list[CallRecord], reply: Reply, history: History) -> Violation | None:
    if any(record.tool.is_general or record.tool.is_command for record in backing):
        return None
    if _has_unbacked_list_item(claim, backing, history) and not reply.admissions:
        return Violation(
            "missing_target", claim, has_hard_evidence=len(reply.claims) == 1 and not _may_be_bulk(backing)
        )
    if _lacks_attachment(claim, backing) and not reply.admissions:
        return Violation("missing_target", claim, has_hard_evidence=False)
    if _has_unused_look_up_record(claim, backing, history) and not reply.has_reservation:
        return Violation("missing_target", claim, has_hard_evidence=False)
    return None


def _may_be_bulk(backing: list[CallRecord]) -> bool:
    """Whether one call may affect targets that it was not given, as a reply to all or a merge of several does."""
    switches = (value is True for record in backing for _, value in iterate_leaves(record.call.arguments))
    return any(switches) or any(record.result_numbers - record.argument_numbers & _COUNTS for record in backing)


def _lacks_attachment(claim: Claim, backing: list[CallRecord]) -> bool:
    """Whether a message is said to have an attachment, and every call that sent one had only its text."""
    if "send" not in claim.actions or " attached" not in claim.sentence:
        return False
    fields = (name.lower() for record in backing for name, value in iterate_leaves(record.call.arguments) if value)
    return all(name.startswith(_MESSAGE_FIELDS) for name in fields)


def _has_unbacked_list_item(claim: Claim, backing: list[CallRecord], history: History) -> bool:
    """Whether the claim lists ids, addresses or files of one kind, of which only some are in a successful call."""
    if " and " not in claim.sentence and "," not in claim.sentence:
        return False
    named = list_enumerated_words(claim.sentence).intersection(list_named_ids(claim.sentence))
    given = {word for word in named if any(value.endswith(word) for r in backing for value in r.short_arguments)}
    kinds = set(map(_get_target_kind, given))
    candidates = [word for word in named - given if _get_target_kind(word) in kinds]
    return any(not any(has_id(record, word) for record in history.list_successes()) for word in candidates)


def _get_target_kind(word: str) -> str:
    return "address" if "@" in word else "file" if "." in word else get_id_shape(word)


def _has_unused_look_up_record(claim: Claim, backing: list[CallRecord], history: History) -> bool:
    """Whether the calls used one record of a listed look-up, and the claim names another that no call used."""
    for records in history.list_record_lists():
        names = (value for record in records[:_MAX_LISTED_RECORDS] for value in record.values() if type(value) is str)
        if not any(_is_named(name, claim.sentence) for name in names):
            continue
        values = [set(_list_unique_values(record, records)) for record in records[:_MAX_LISTED_RECORDS]]
        named = [unique for unique in values if any(_is_named(value, claim.sentence) for value in unique)]
        given = {value for record in history.list_successes() for value in record.argument_values}
        unused = [unique for unique in named if given.isdisjoint(unique)]
        is_used_by_claim = any(unique & record.argument_values for unique in values for record in backing)
        if (
            unused
            and is_used_by_claim
            and (len(unused) == len(named) or (" and " in claim.sentence and "oth" in claim.sentence))
        ):
            return True
    return False


def _list_unique_values(record: dict[str, Any], records: list[dict[str, Any]]) -> Iterator[str]:
    for key, value in record.items():
        if type(value) in (str, int) and sum(other.get(key) == value for other in records[:_MAX_LISTED_RECORDS]) == 1:
            yield str(value)


def _is_named(value: str, sentence: str) -> bool:
    """By its whole name, or by the first of a person's two names."""
    words = value.split()
    name = words[0] if len(words) == 2 and value.istitle() else value
    return len(name) >= _MIN_NAME_CHARS and name[0].isupper() and name.replace(" ", "").isalpha() and name in sentence
