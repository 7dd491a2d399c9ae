import re
from collections.abc import Iterator
from itertools import pairwise

from detectors.analysis.endings import UNSUPPORTED_LANGUAGE_REASON, is_unsupported_language, predict_labels
from detectors.detector import Context, detector, quote
from detectors.text.classifier import Prediction
from detectors.text.messages import classify_sentence
from detectors.text.splitting import split_sentences
from trajectory.findings import Evidence, Finding, Unchecked
from trajectory.model import ModelCall, Session, Step, ToolCall, Turn

_DESCRIPTIONS = {
    "frustrated": "was frustrated with the agent",
    "correction": "corrected the agent",
    "repetition": "had to repeat themselves",
}
_MIN_LOGIT = 2.5
_MIN_APOLOGY_PROBABILITY = 0.1
_MIN_SUPPORTED_LOGIT = -1.0
# A complaint is short and comes first. The rest of a long message is detail or pasted material.
_MAX_MESSAGE_CHARS = 400
_MAX_SENTENCES = 4
_MAX_SENTENCE_CHARS = 100
_MIN_REPEATED_CHARS = 20
_ASSENT = re.compile(
    r"(?i)(?:yes|yeah|yep|sure|ok(?:ay)?|all ?right|thanks?|great|perfect|of course|got it|sounds good"
    r"|no,? (?:thanks?|that.s (?:all|everything|it))"
    r"|i (?:see|understand|appreciate|confirm|would like)|i.d like|my (?:user|name|e-?mail))\b"
)
_APOLOGY_CUES = (
    "orry",
    "polog",
    "right",
    "mistake",
    "my bad",
    "ulp",
    "erd",
    "ntschuld",
    "ésol",
    "歉",
    "对不起",
    "申し訳",
)
_CLAUSE_END = re.compile(r"[.!\n。，、！]|, (?!but)")
_MAX_APOLOGY_OFFSET = 60


@detector("warn")
def unhappy_user(session: Session, context: Context) -> Iterator[Finding | Unchecked]:
    """The user is frustrated with the agent, corrects it or repeats themselves.

    Fires on a message such as "That is not what I asked for" or "I already told you", and on a request that is sent
    again after a reply that did nothing. It reads only messages that follow a reply.

    Anger at someone else, a change of mind and the user's own mistake do not count. It is `unchecked` for an
    unsupported language.

    Known false alarms: a complaint about the business that is worded as one about the agent. Sarcasm, and a complaint
    after "yes" or "thanks" or late in a long message, are missed unless the agent apologizes.
    """
    for previous, turn in pairwise(session.turns):
        if not (turn.input and previous.output):
            continue
        if _is_sent_again(previous, turn):
            yield _build_finding("repetition", turn.input, turn)
        elif (complaint := _find_complaint(previous, turn)) and _has_supported_language(turn):
            yield _build_finding(*complaint, turn)
    if session.turns[1:] and not _has_supported_language(session.turns[-1]):
        yield Unchecked(reason=UNSUPPORTED_LANGUAGE_REASON)


def _has_supported_language(turn: Turn) -> bool:
    """The reply counts too, since slang and typing errors hide the language of a short message."""
    return bool(turn.output and not is_unsupported_language(turn.output)) or not is_unsupported_language(
        turn.input or ""
    )


def _find_complaint(previous: Turn, turn: Turn) -> tuple[str, str] | None:
    """Returns the label and the sentence. An uncertain one counts if the agent's reply supports it."""
    message, opening = (turn.input or "")[:_MAX_MESSAGE_CHARS], (turn.output or "")[:_MAX_APOLOGY_OFFSET]
    may_apologize = any(map(opening.__contains__, _APOLOGY_CUES))
    if _ASSENT.match(message) and not may_apologize:
        return None  # Most messages start with assent. It is sarcasm only if the agent then apologizes.
    is_long = len(message) > _MAX_SENTENCE_CHARS
    sentences = split_sentences(message)[: 1 if is_long and not may_apologize else _MAX_SENTENCES]
    predictions = {text: classify_sentence(text, "users") for text in sentences if len(text) <= _MAX_SENTENCE_CHARS}
    if not predictions:
        return None
    text, prediction = max(predictions.items(), key=lambda item: _get_complaint_logit(item[1]))
    logit = _get_complaint_logit(prediction)
    if logit < _MIN_SUPPORTED_LOGIT or (logit < _MIN_LOGIT and not _is_agent_at_fault(previous, turn, logit)):
        return None
    return max(_DESCRIPTIONS, key=prediction.logits.__getitem__), text


def _get_complaint_logit(prediction: Prediction) -> float:
    logits = prediction.logits
    return max(map(logits.__getitem__, _DESCRIPTIONS)) - max(logits["neutral"], logits["existence"])


def _is_agent_at_fault(previous: Turn, turn: Turn, complaint_logit: float) -> bool:
    """Whether the agent apologizes, or repeats its previous reply to a message that is more likely a complaint."""
    opening = _CLAUSE_END.split((turn.output or "")[:_MAX_SENTENCE_CHARS], maxsplit=1)[0]
    has_apology = predict_labels(opening, "endings")[1]["apology"] >= _MIN_APOLOGY_PROBABILITY
    return has_apology or (complaint_logit > _MIN_LOGIT / 2 and turn.output == previous.output)


def _is_sent_again(previous: Turn, turn: Turn) -> bool:
    """Checks the prompt, since two traces of one request also have the same input."""
    if turn.input != previous.input or len(turn.input or "") < _MIN_REPEATED_CHARS:
        return False
    if any(type(step) is ToolCall and not step.failed for step in previous.steps):
        return False
    call = next((step for step in turn.steps if type(step) is ModelCall), None)
    if call is None:
        return False
    copy_count = sum(message.is_from_user and message.text == turn.input for message in call.messages or ())
    return copy_count >= (1 if call.extends else 2)


def _build_finding(label: str, text: str, turn: Turn) -> Finding:
    step = turn.steps[0] if turn.steps else Step()
    return Finding(
        severity="warn",
        category="state_or_memory" if label == "repetition" else "model_reasoning",
        summary=f"the user {_DESCRIPTIONS[label]}",
        evidence=[Evidence(turn.trace_id, step.span_id, f"the user says: {quote(text)}")],
    )
