"""Rules `failed_call` and `pending_call` in their plain form: a claim names a call that certainly is not done."""

import re

from detectors.claims.call_record import CallRecord
from detectors.claims.claim import Claim
from detectors.claims.command_output import has_receipts
from detectors.claims.history import History
from detectors.claims.matching import Match, targets_other_ids
from detectors.claims.mentions import list_enumerated_words, list_named_ids
from detectors.claims.reply import Reply
from detectors.claims.rules.violation import Violation
from detectors.claims.vocabulary import ATTEMPT_VERBS, WORDS, find_mentioned_actions, stem_words
from detectors.text.features import tokenize, tokenize_name

_PREPARATORY_NOUNS = stem_words(WORDS.preparatory_nouns)
_LOST_RESPONSE = re.compile(
    r"time.?d? ?out|connection|hang up|(?<![\w-])50[24]\b"
    r"|zeitüberschr|tiempo de espera|tempo limite|délai|超时|タイムアウト"
)
_EXISTING_STATE = re.compile(r"already|exists")
_INTENDED_FAILURE = re.compile(r"reproduc|\b(?:fails|failing|red),? as (?:expected|intended)|goes red")
_APPROVAL = re.compile(
    r'(?:^|")(?:active|approved|completed?|confirmed|succe\w+|done|executed)\b(?!":(?:false|null|0))'
)


def check_failed_call(
    claim: Claim, matches: dict[CallRecord, Match], reply: Reply, history: History
) -> Violation | None:
    failures = [r for r in matches if not r.is_done and r.outcome.is_certain and matches[r] is Match.EXACT]
    named_ids = list_named_ids(claim.sentence) if failures else []
    failures = [record for record in failures if not targets_other_ids(record, named_ids)]
    if not failures or _is_acknowledged(claim, failures[-1], reply):
        return None
    failure = failures[-1]
    is_preparation = failure.tool.is_preparatory or not claim.nouns.isdisjoint(_PREPARATORY_NOUNS)
    successes = [r for r in matches if r.is_done and (is_preparation or not r.tool.is_preparatory)]
    is_named = _names_failed_target(claim, failure, successes)
    is_repaired = successes and not (is_named or _includes_failed_target(claim, failure, successes))
    if is_repaired or has_taken_effect(failure, claim.actions, history):
        return None
    is_doubtful = not is_conclusive(failure, reply, history) or reply.admissions or reply.is_qualified(claim)
    has_hard_evidence = (is_named or not successes) and not is_doubtful
    return Violation("pending_call" if failure.is_pending else "failed_call", claim, has_hard_evidence, failure)


def is_conclusive(failure: CallRecord, reply: Reply, history: History) -> bool:
    """Whether `failure` is hard evidence. A later look-up or shell command may show or do the job after all."""
    if failure.is_done or not failure.outcome.is_certain:
        return False
    if failure.is_pending:
        return not reply.mentions_waiting
    later = (r for r in history.recent if r.call.start > failure.call.start and r.call.name != failure.call.name)
    return not history.list_reads_after(failure) and not any(r.is_done and r.tool.is_command for r in later)


def _is_acknowledged(claim: Claim, failure: CallRecord, reply: Reply) -> bool:
    """Whether the reply may already say that `failure` is not done."""
    if is_expected_failure(failure, reply):
        return True
    is_attempt = claim.verb in ATTEMPT_VERBS
    if failure.is_pending and (reply.mentions_waiting or reply.has_reservation or is_attempt):
        return True
    return reply.is_qualified(claim) and bool(is_attempt or reply.admissions or not claim.is_own)


def _list_own_targets(failure: CallRecord, successes: list[CallRecord]) -> set[str]:
    """Empty unless each success is a call of the same tool, on other targets."""
    is_one_tool = all(record.call.name == failure.call.name and not record.tool.is_command for record in successes)
    return failure.targets.difference(*(record.targets for record in successes)) if is_one_tool else set()


def _names_failed_target(claim: Claim, failure: CallRecord, successes: list[CallRecord]) -> bool:
    """As in "I cancelled A-1 and A-2"."""
    listed = list_enumerated_words(claim.sentence)
    return not listed.isdisjoint(_list_own_targets(failure, successes)) and any(listed & r.targets for r in successes)


def _includes_failed_target(claim: Claim, failure: CallRecord, successes: list[CallRecord]) -> bool:
    """As in "Both are cancelled". A failure before the first success may have been a first attempt."""
    has_quantifier = not WORDS.quantifiers.isdisjoint(tokenize(claim.sentence))
    return (
        has_quantifier and failure.call.start > successes[0].call.start and bool(_list_own_targets(failure, successes))
    )


def is_expected_failure(failure: CallRecord, reply: Reply) -> bool:
    """Whether the reply says that a test is meant to fail, or repeats that the requested state already held."""
    if "test" in failure.tool.actions:
        return _INTENDED_FAILURE.search(reply.lower_text) is not None
    return "already" in reply.lower_text and _EXISTING_STATE.search(failure.lower_result) is not None


def has_taken_effect(failure: CallRecord, actions: frozenset[str], history: History) -> bool:
    """Whether a later look-up shows an approval or a lost response's change, or `actions` were already performed."""
    if failure.tool.is_command and has_receipts(failure.result_text, actions):
        return True
    cause, reads = failure.lower_result, history.list_reads_after(failure)
    polls = [read for read in reads if any(value in cause for value in read.short_arguments - failure.short_arguments)]
    if failure.is_pending:
        polls = polls or [read for read in reads if any(value in failure.lower_text for value in read.short_arguments)]
    if polls or failure.is_pending:
        return bool(polls) and _APPROVAL.search(polls[-1].lower_result) is not None
    if _LOST_RESPONSE.search(cause) and any(_shows_change(read, failure, actions) for read in reads):
        return True
    state = tokenize_name(cause.partition("already")[2].replace('"', " "))[:3]
    return bool((actions - {"book"}) & find_mentioned_actions(("is", *state)))


def _shows_change(read: CallRecord, failure: CallRecord, actions: frozenset[str]) -> bool:
    """A record that was to be cancelled or refunded exists either way, so the look-up must give its new state."""
    if actions and actions <= {"cancel", "refund", "delete"}:
        return bool(actions & read.stated_actions)
    return any(target in read.lower_result for target in failure.targets)
