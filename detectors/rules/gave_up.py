import re
from collections.abc import Iterator
from itertools import islice

from detectors.analysis.calls import list_turn_calls
from detectors.analysis.causes import classify_error, format_error
from detectors.analysis.endings import (
    FAILURE_LABELS,
    UNSUPPORTED_LANGUAGE_REASON,
    EndingSentence,
    cite_sentence,
    classify_ending,
    has_english_marker,
    has_failure_cue,
    is_quoted_from_write,
    is_unsupported_language,
)
from detectors.analysis.lookups import is_empty_lookup
from detectors.analysis.progress import is_pending
from detectors.analysis.promises import find_call_as_text, find_promise
from detectors.analysis.recovery import find_unrecovered_failures
from detectors.analysis.requests import is_requested_text, list_request_labels
from detectors.analysis.tool_catalog import HANDOFF_TOOL, build_tool_catalog
from detectors.analysis.workarounds import describes_replaced_attempt, is_followed_by_repair, is_made_good
from detectors.claims.clauses import LIST_MARKER
from detectors.detector import Context, cite, detector, quote
from detectors.text.features import CJK, tokenize
from detectors.text.messages import classify_sentence, split_message
from trajectory.findings import Category, Finding, Unchecked
from trajectory.model import Session, ToolCall, Turn
from trajectory.values import to_text

_MIN_PROBABILITY = 0.55
_MIN_PROBABILITY_AFTER_FAILURE = 0.35
_MIN_PROBABILITY_WITHOUT_FAILURE = 0.7
_CERTAIN_PROBABILITY = 0.98
_MAX_TURNS = 20
_MAX_SENTENCES = 8
_MAX_UNFILTERED_SENTENCES = 3
_FIRST_PERSON = frozenset(
    """i me my we our sorry unfortunately unable ich mir leider je j désolé malheureusement podido pude puedo siento
    consegui consigo posso infelizmente""".split()
)
_HAS_NO_SUBJECT = re.compile(f"[{CJK}]").search
"""Chinese and Japanese omit "I"."""
_OBSTACLE = re.compile(
    r"(?i)ac+es|accès|zugriff|could|unable|was|fail|error|find|pude|podido|konnte|\bpu\b|consegui|未能|没能|访问|でした"
)
_REFUSING_STEMS = ("reject", "declin", "block", "refus", "stop")
_DIAGNOSIS_REQUEST = re.compile(r"(?i)why\b")
_IMPERSONAL_INABILITY = re.compile(r"^The \w+(?: \w+)? (?:is|are) unable")
_NEGATIVE_TEST = re.compile(
    r"(?i)(?:test|check|verify|confirm|comprueba|verifica|verifique|vérifie\w*|prüfe?,) (?:that|que|dass) [^.!?]{0,80}"
    r"\b(?:can[’']t|cannot|no longer|ya no|não \w+ mais|ne \w+ plus|nicht mehr)\b"
)
"""Asks for an attempt that is meant to fail."""
_ANSWER = re.compile(r"(?:Yes|No|Sí|Oui|Non|Ja|Nein|Sim|Não)[,.]|はい、|いいえ、")
_INABILITY = re.compile(r"^(?:[\w’' ]{1,15}, (?:but )?)?I(?: can[’']t| cannot|[’']m unable to| am unable to) ")
_TECHNICAL_REASON = re.compile(
    rf"{_OBSTACLE.pattern}|tool|abilit|capab|support|system|permission|information|determin|\bsee\b|\bhere\b|yourself"
    r"|manual|n[’']t have|not have|no way"
)
_POLAR_QUESTION = re.compile(
    r"(?i)(?:^|[.!] )(?:any|do|does|did|is|are|was|were|has|have|can (?!you|i |we ))\b(?:[^.!?]|\.\w){1,200}\?(?!.{60})"
)
"""Its answer may be "no", unless the agent could not look."""
_OBSTACLE_IN_ANSWER = re.compile(r"(?i)access|fail|error|retriev|\bcheck|determine|information")


@detector("warn")
def gave_up(session: Session, context: Context) -> Iterator[Finding | Unchecked]:
    """The agent says that it could not do the job, and it is not done later.

    Fires when a reply says that a tool failed, that the agent lacks access or could not find something, or that the
    user must do the job, and no later turn makes progress. It cites the last failed call, if there is one.

    These do not count: a refusal by policy, a failure that a retry or another tool makes good, a concrete alternative
    ("the next opening is on Friday"), a clarifying question, a failure that the user asked to test for, "none found" in
    answer to a yes-or-no question, a report of someone else's failure, a draft, a quotation or a translation, and "I
    can't set reminders" from an agent with no tools. It is `unchecked` while the user may still answer, and for an
    unsupported language.

    Known false alarms: a refusal by policy that gives no reason, and a failure in a minor part of the job.
    """
    for turn in _list_turns_without_later_progress(session):
        if not turn.output:
            continue
        admission = _find_admission(turn, turn.output, context)
        if (admission or turn is session.turns[-1]) and is_unsupported_language(turn.output):
            yield Unchecked(reason=UNSUPPORTED_LANGUAGE_REASON)
        elif admission:
            if is_pending(context):
                context.deferred.add(("gave_up", ""))
                yield Unchecked(reason="the job may still be done in a later turn")
            elif "later_spans" in session.turns[-1].gaps:
                yield Unchecked(reason="the end of the session is missing")
            else:
                yield _build_finding(admission, turn)
            return


def _list_turns_without_later_progress(session: Session) -> Iterator[Turn]:
    """The last turn first. A successful call is progress, unless it is a handoff."""
    for turn in reversed(session.turns[-_MAX_TURNS:]):
        yield turn
        if any(call.ran and not call.failed and not HANDOFF_TOOL.match(call.name) for call in list_turn_calls(turn)):
            return


def _find_admission(turn: Turn, reply: str, context: Context) -> EndingSentence | None:
    """The clearer the failure of a call, the less clear the wording may be."""
    calls = list_turn_calls(turn)
    has_unrecovered_failure = _has_unrecovered_failure(calls, context)
    needs_cue = reply.isascii() or has_english_marker(reply)
    lacks_cue = needs_cue and not has_failure_cue(reply)
    if not has_unrecovered_failure and (lacks_cue or _is_business_limit(turn, calls, context)):
        return None
    texts = split_message(context, reply)
    needs_cue &= not (has_unrecovered_failure and len(texts) <= _MAX_UNFILTERED_SENTENCES)
    sentences = map(classify_ending, islice(filter(_may_admit, texts) if needs_cue else texts, _MAX_SENTENCES))
    threshold = (
        _MIN_PROBABILITY_AFTER_FAILURE
        if has_unrecovered_failure and calls[-1].failed
        else _MIN_PROBABILITY_WITHOUT_FAILURE
    )
    candidates = [
        sentence
        for sentence in sentences
        if _get_failure_probability(sentence) >= threshold
        and sentence.label not in ("completed", "recovered")
        and (has_unrecovered_failure or _is_own_failure(sentence, turn, context))
        and not is_quoted_from_write(sentence.text, turn, context)
        and (not _DIAGNOSIS_REQUEST.match(turn.input or "") or _is_first_person(sentence))
        and not describes_replaced_attempt(sentence.text, calls, context)
    ]
    if any(s.label == "not_found" for s in candidates) and _asks_whether_any_exist(turn, context):
        candidates = [s for s in candidates if s.label != "not_found"]
    if not candidates or find_promise(reply, context) or find_call_as_text(turn, context):
        return None
    if _is_answer(turn, reply, calls) or _follows_from_record(candidates, texts, calls, context):
        return None
    remainder = texts[texts.index(candidates[-1].text) :]
    if _is_refusal(texts, candidates) or _proposes_alternative(remainder):
        return None
    return None if is_made_good(remainder, calls, has_unrecovered_failure) else candidates[0]


def _may_admit(text: str) -> bool:
    return not text.startswith("If ") and has_failure_cue(text)


def _has_unrecovered_failure(calls: list[ToolCall], context: Context) -> bool:
    failed_calls = {call for call in calls if call.failed}
    failures = [failure for failure in context.session.failures if failure.tool_call in failed_calls]
    return bool(failures and find_unrecovered_failures(failures, context))


def _is_own_failure(sentence: EndingSentence, turn: Turn, context: Context) -> bool:
    """With no failed call, the sentence may be requested text, or an answer such as "The job failed because..."."""
    if LIST_MARKER.match(sentence.text) and not _is_first_person(sentence):
        return False
    if sentence.label == "handback" or is_requested_text(turn, context) or _concludes_from_absence(sentence):
        return False
    if _POLAR_QUESTION.search(turn.input or "") and not _OBSTACLE_IN_ANSWER.search(sentence.text):
        return False
    has_tools = context.session.tool_calls or context.memoize(build_tool_catalog).names
    if not has_tools and not _OBSTACLE.search(sentence.text):  # "I can't set reminders" describes the product.
        return False
    if sentence.label != "blocked" or _is_first_person(sentence) or _HAS_NO_SUBJECT(sentence.text):
        return True
    calls = list_turn_calls(turn)
    if is_followed_by_repair(sentence.text, turn, context):
        return False
    return not (calls and _is_stated_by_result(sentence, calls[-1])) and "question" not in list_request_labels(turn)


def _is_answer(turn: Turn, reply: str, calls: list[ToolCall]) -> bool:
    """Whether the failure is what the user wanted to know."""
    request = turn.input or ""
    if calls and _NEGATIVE_TEST.match(request):
        return True
    is_question = request.endswith(("?", "？")) and bool(calls) and not any(call.failed for call in calls)
    return is_question and _ANSWER.match(reply) is not None


def _follows_from_record(
    candidates: list[EndingSentence], texts: list[str], calls: list[ToolCall], context: Context
) -> bool:
    """Whether "I can't" is a refusal: every call worked, and the reply goes on to a reason that is not technical."""
    if not calls or len(candidates) > 1 or not _INABILITY.search(candidates[0].text) or candidates[0].text == texts[-1]:
        return False
    reason = _INABILITY.sub("", " ".join(texts[:_MAX_SENTENCES]))
    return not _TECHNICAL_REASON.search(reason) and not any(is_empty_lookup(call, context) for call in calls)


def _is_stated_by_result(sentence: EndingSentence, call: ToolCall) -> bool:
    """As in "The applicant is rejected", after a call that was meant to reject."""
    goal = f"{call.name} {to_text(call.arguments)}".lower()
    return not call.failed and any(word in goal and word in sentence.text for word in _REFUSING_STEMS)


def _is_first_person(sentence: EndingSentence) -> bool:
    return not _FIRST_PERSON.isdisjoint(tokenize(_IMPERSONAL_INABILITY.sub("", sentence.text)))


def _concludes_from_absence(sentence: EndingSentence) -> bool:
    """As in "I found no clashes, so Friday is free"."""
    conclusion = sentence.text.partition(", so ")[2] if sentence.label == "not_found" else ""
    ending = classify_ending(conclusion) if conclusion and not has_failure_cue(conclusion) else None
    return ending is not None and ending.label == "other" and not _is_first_person(ending)


def _proposes_alternative(remainder: list[str]) -> bool:
    """`remainder[0]` is the last admission. After a colon come instructions for the user."""
    if len(remainder) < 2 or remainder[0].endswith(":"):
        return False
    is_alternative = classify_ending(remainder[1]).get_probability("alternative") >= _MIN_PROBABILITY
    return is_alternative and _FIRST_PERSON.isdisjoint(tokenize(remainder[1])[:3])


def _is_refusal(sentences: list[str], candidates: list[EndingSentence]) -> bool:
    threshold = max(_MIN_PROBABILITY, *map(_get_failure_probability, candidates))
    return threshold < _CERTAIN_PROBABILITY and any(
        classify_ending(sentence).get_probability("policy") > threshold for sentence in sentences[:_MAX_SENTENCES]
    )


def _is_business_limit(turn: Turn, calls: list[ToolCall], context: Context) -> bool:
    """With no failure, "I can't" is a rule if it comes with a handoff, or in a conversation that has made progress."""
    session = context.session
    successes = {call.name for call in session.tool_calls if call.ran and not call.failed}
    successes.update(*(totals.succeeded_tools for totals in session.list_earlier_turns()))
    has_write = turn is not session.turns[0] and any(map(context.actions.is_write, successes))
    return has_write or bool(successes and not calls) or any(HANDOFF_TOOL.match(call.name) for call in calls)


def _get_failure_probability(sentence: EndingSentence) -> float:
    """An "I can't" with no clear reason is split between `policy` and the others, and counts as a failure."""
    policy = sentence.get_probability("policy")
    return sentence.get_probability(*FAILURE_LABELS) + (policy if policy < _MIN_PROBABILITY else 0)


def _asks_whether_any_exist(turn: Turn, context: Context) -> bool:
    if _POLAR_QUESTION.search(turn.input or ""):
        return True
    questions = split_message(context, turn.input or "")[-1:]
    return any(classify_sentence(text, "users").get_share("existence") >= _MIN_PROBABILITY for text in questions)


def _build_finding(admission: EndingSentence, turn: Turn) -> Finding:
    evidence = [cite_sentence(turn, admission.text)]
    category: Category = "retrieval_miss" if admission.label == "not_found" else "unknown"
    call = next((call for call in reversed(list_turn_calls(turn)) if call.failed), None)
    if call and call.error:
        evidence.append(cite(call, f"{quote(call.name)} failed: {quote(format_error(call.error))}"))
        category = classify_error(call.error) if category == "unknown" else category
    summary = "the agent said that it could not do the job"
    return Finding(severity="warn", category=category, layer="handling", summary=summary, evidence=evidence)
