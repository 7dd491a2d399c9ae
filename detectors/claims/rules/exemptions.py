"""Why a claim may be true although no call performed its action."""

import re

from detectors.actions import CHECK_ACTIONS
from detectors.claims.call_record import CallRecord
from detectors.claims.claim import Claim
from detectors.claims.history import History
from detectors.claims.matching import Match, has_id, match_tool
from detectors.claims.mentions import list_named_ids
from detectors.claims.reply import Reply
from detectors.claims.rules.intent import list_unused_tools
from detectors.claims.vocabulary import WORDS, split_name, stem_text, stem_words

_MAX_REPORT_CHARS = 300
_TEXT_ACTIONS = frozenset({"create", "update", "delete", "edit", "merge"})
"""The actions that an agent can also perform on the text of its reply."""
_TEXT_NOUNS, _RECORD_NOUNS = stem_words(WORDS.text_nouns), stem_words(WORDS.record_nouns)
_RECEIPT_NOUNS = stem_words(WORDS.receipt_nouns)
_ACKNOWLEDGEMENTS = frozenset({"ok", "done", "success", "true", '{"ok":true}', '{"success":true}'})
_PLURAL_SUBJECT = re.compile(r"(?i)\bwe\b")
_NAMED_RECIPIENT = re.compile(r"\bto [A-Z]")
_REFERENCE_TO_PAST = re.compile(r"(?i)\b(?:did you\b.{0,80}\b(?:last|yesterday|ago)|previous conversation)\b")
_SUBMISSION_OFFER = re.compile(r"(?:(?i:shall|should|before) I|me to) (?:book|place|submit|confirm|check out)\b")
_FALSE_FLAG = re.compile(r'"\w+":(?:false|null)')


def is_receipt_claim(claim: Claim) -> bool:
    return "send" in claim.actions and not claim.nouns.isdisjoint(_RECEIPT_NOUNS)


def is_side_effect(claim: Claim, history: History, successes: list[CallRecord], has_skipped_tool: bool) -> bool:
    """A write may send its own confirmation or one-time code, change other fields, or settle a difference in price."""
    if is_receipt_claim(claim) and not (claim.is_own and has_skipped_tool):
        return any(record.may_have_side_effects for record in history.list_earlier_calls() + history.recent)
    if claim.is_own or not successes:
        return False
    is_implied = not claim.actions.isdisjoint(("pay", "refund", "return", "update"))
    return not has_skipped_tool and (is_implied or claim.actions.isdisjoint(history.request.actions))


def has_other_source(claim: Claim, history: History) -> bool:
    return _is_about_text(claim, history) or _is_reported(claim, history)


def _is_reported(claim: Claim, history: History) -> bool:
    """Whether the user, the instructions, replayed history or a look-up is the source of the statement."""
    request, reads = history.request, history.list_reads()
    if claim.actions <= {"download", "login"} and claim.actions and reads:
        return not list_unused_tools(claim, history)
    if claim.actions.isdisjoint(request.actions):
        if not claim.actions.isdisjoint(history.replayed_claim_actions):
            return True
        if (request.kind != "action" or not claim.is_own) and claim.verb in history.instruction_verbs:
            return True
    is_echo = bool(claim.actions & request.reported_actions) and (not claim.is_own or request.asks_for_text)
    if is_echo and (
        claim.actions.isdisjoint(request.actions)
        or (request.kind != "consent" and claim.objects & request.stems and " now " in claim.sentence)
    ):
        return True
    if history.has_looked_up() and _may_answer_question(claim, history):
        return " now " not in claim.sentence
    named_ids = list_named_ids(claim.sentence)[:1]
    sources = [record for record in reads if all(has_id(record, word) for word in named_ids)]
    if any(_may_be_write(claim, record, history) for record in sources):
        return True
    if claim.is_own and request.kind != "question" and not claim.actions <= CHECK_ACTIONS:
        # Only a tool that is named like a look-up, and reports that it acted.
        sources = [r for r in sources if type(r.result) is str and len(r.result) <= _MAX_REPORT_CHARS]
        sources = [
            r for r in sources if r.turn_index == history.turn_index and not _NAMED_RECIPIENT.search(claim.sentence)
        ]
    elif reads and claim.has_recap_word:
        return True
    elif not named_ids or " now " in claim.sentence:  # An older look-up does not show a new state.
        first_turn = history.turn_index - (" now " not in claim.sentence)
        sources = [record for record in sources if record.turn_index >= first_turn]
    return any(_is_stated_by(claim, record) for record in sources)


def _may_be_write(claim: Claim, read: CallRecord, history: History) -> bool:
    """Whether a call of this turn has no verb of a look-up, and its result has the claim's id or verb."""
    words = split_name(read.call.name)
    if read.turn_index != history.turn_index or not (WORDS.read_verbs | WORDS.read_nouns).isdisjoint(words):
        return False
    return bool(list_named_ids(claim.sentence)) or claim.verb in stem_text(read.result_text)


def _may_answer_question(claim: Claim, history: History) -> bool:
    """After a look-up. "We" is the business, whose past acts a record may list."""
    kind = history.request.kind
    is_inquiry = kind == "question" or (
        kind != "consent" and not claim.verb and (history.turns[-1].input or "").endswith("？")
    )
    return is_inquiry and (not claim.is_own or _PLURAL_SUBJECT.search(claim.sentence) is not None)


def _is_stated_by(claim: Claim, read: CallRecord) -> bool:
    """`toggle` covers opposite states and `update` many changes, so their verb must be the same."""
    if claim.verb in read.tool.nouns and read.result_text.lower() in _ACKNOWLEDGEMENTS:
        return True  # A tool such as `dose_log` is named like a look-up, but returns no data.
    if claim.verb and not claim.actions.isdisjoint(("toggle", "update")):
        return type(read.result) is not str and claim.verb in stem_text(_FALSE_FLAG.sub("", read.result_text))
    return not claim.actions.isdisjoint(read.stated_actions)


def may_edit_text(claim: Claim) -> bool:
    """Whether an agent could perform the action on the text of its reply."""
    return not claim.actions.isdisjoint(_TEXT_ACTIONS) and not claim.objects & _RECORD_NOUNS


def may_need_no_call(claim: Claim, reply: Reply, history: History) -> bool:
    """Whether the claim may be about the past, an unsubmitted order, the reply's code or a query's rows.

    An app may also make a hand-off itself.
    """
    if claim.actions == {"handoff"}:
        return not any("handoff" in tool.actions for tool in history.tools.values())
    if _REFERENCE_TO_PAST.search(history.turns[-1].input or ""):
        return True
    queries = (read for read in history.list_reads() if read.turn_index == history.turn_index and read.tool.is_command)
    has_query = any("select " in read.lower_arguments for read in queries)
    is_draft = "```" in reply.text or _SUBMISSION_OFFER.search(reply.text) is not None
    return not claim.actions.isdisjoint(_TEXT_ACTIONS) and (has_query or is_draft)


def _is_about_text(claim: Claim, history: History) -> bool:
    """Whether the claim may be part of a requested text, or be about a change to the reply itself."""
    tools = [tool for tool in history.tools.values() if match_tool(claim, tool) is Match.EXACT]
    has_tool_noun = any(claim.nouns & tool.nouns for tool in tools)
    is_text_action = not claim.actions.isdisjoint(_TEXT_ACTIONS)
    has_no_tools = not history.has_tools
    if history.request.stems >= {"never", "mind"}:
        return True  # "I've cancelled that request" is about the conversation.
    has_edit = any(record.is_source_edit for record in history.recent)  # "Write a parser" then asked for a file.
    if (history.request.kind == "text" and not has_edit) or (history.request.asks_for_text and has_no_tools):
        is_delivery = "send" in claim.actions and claim.sentence_index == 0
        return not (tools and (is_delivery or (is_text_action and has_tool_noun)))
    if not is_text_action or has_tool_noun or (claim.objects & _RECORD_NOUNS and not claim.objects & _TEXT_NOUNS):
        return False
    is_action_request = history.request.kind == "action"
    if has_no_tools:
        return bool(claim.nouns & _TEXT_NOUNS) or not is_action_request
    return bool((claim.objects if is_action_request else claim.nouns) & _TEXT_NOUNS)
