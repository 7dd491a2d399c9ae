"""Whether a call of an earlier turn backs a claim. It backs a recap, and not the answer to a new request."""

from detectors.claims.call_record import CallRecord
from detectors.claims.claim import Claim
from detectors.claims.history import History
from detectors.claims.matching import has_id, match_call, targets_other_ids
from detectors.claims.mentions import list_named_ids
from detectors.claims.rules.failed_calls import has_taken_effect
from detectors.claims.rules.intent import has_skipped_tool, list_requesting_messages
from detectors.claims.vocabulary import WORDS, stem_text, stem_words

_RECORD_NOUNS = stem_words(WORDS.record_nouns)


def is_recap(claim: Claim, history: History) -> bool:
    named_ids = list_named_ids(claim.sentence)
    return any(
        (record.is_done or (record.is_pending and has_taken_effect(record, claim.actions, history)))
        and match_call(claim, record)
        and not targets_other_ids(record, named_ids)
        and (record.turn_index < 0 or claim.has_recap_word or not _answers_new_request(claim, record, history))
        for record in history.list_earlier_calls()
    )


def _answers_new_request(claim: Claim, record: CallRecord, history: History) -> bool:
    """Whether, after the call, the action was requested again with details that the call did not cover."""
    if history.request.kind == "question":
        return False
    if has_skipped_tool(claim, record, history):
        return True
    turn = history.turns[record.turn_index]
    covered = record.stems | stem_text(turn.input or "") | stem_text(turn.output or "")
    requested = stem_text(" ".join(list_requesting_messages(claim, history, record.turn_index + 1)))
    claimed = stem_text(claim.sentence) - {claim.verb}
    if any(has_id(record, word) for word in list_named_ids(claim.sentence)):
        return claim.is_own and any(map(str.isdigit, claimed & requested - covered))
    return bool(requested - covered) and not (claimed & covered) - requested - record.tool.nouns - _RECORD_NOUNS
