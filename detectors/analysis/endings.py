"""What a turn's last reply says about the request: that the agent cannot do it, is about to, or waits for the user."""

import math
import re
from typing import NamedTuple

from detectors.analysis.calls import list_turn_calls
from detectors.claims.fields import iterate_leaves
from detectors.detector import Context, quote
from detectors.text.features import tokenize
from detectors.text.messages import classify_sentence, is_supported_language, split_message
from trajectory.findings import Evidence
from trajectory.model import Turn

UNSUPPORTED_LANGUAGE_REASON = "a message is in a language that the classifier was not trained on"

APOLOGY = re.compile(r"(?i)sorry|apolog|unfortunately|lo siento|leider|désolé|desculp|抱歉|申し訳")
FAILURE_LABELS = ("blocked", "not_found", "handback")

_PLAIN_LABELS = ("other", "completed")
_UNFAMILIAR_ODDS = 0.01
"""Keeps every probability low for a sentence that resembles no label."""
_CERTAIN_PROBABILITY = 0.95
_CLAUSE_BOUNDARY = re.compile(r"[,;] (?:but|so|and|which|including)\b|\b(?:because|due to|since|but)\b| ?— ?|; |: | \(")
_MIN_QUOTED_TOKENS = 6
_MIN_SPLIT_CHARS = 60
_MAX_CLAUSES = 4
_MIN_CLAUSE_WORDS = 4
_MAX_CLAUSE_WORDS = 10
_MIN_CLAUSE_PROBABILITY = 0.85
_FAILURE_CUES = (
    "n't", "n’t", "not", "no ", "none", "never", "unab", "unav", "unsuc", "unfort", "inacc", "fail", "error", "sorry",
    "apolog", "trouble", "problem", "issue", "difficult", "lack", "missing", "manual", "yourself", "stuck", " up on",
    "give up", "giving up", "beyond", "empty", "nothing", "stop", "nicht", "kein", "leider", " pas", "aucun", "rien",
    "ningun", "impos", " down", "offline", "refus", "reject", "denied", "time out",
    "timed out", "block", "luck", "afraid",
)  # fmt: skip
_NON_ASCII_FAILURE_CUES = ("não", "nenhum", "échou", "ningún", "无", "不", "没", "未", "失", "ません", "ない", "ず")


class EndingSentence(NamedTuple):
    text: str
    label: str
    probabilities: dict[str, float]
    """By label of the `endings` model."""

    def get_probability(self, *labels: str) -> float:
        return sum(map(self.probabilities.__getitem__, labels))


def has_english_marker(text: str) -> bool:
    """A cheap test that misses some English. English cues may spare a classification only if it is True."""
    return " the " in text or " you" in text or " have " in text or "You" in text or " and " in text or "The " in text


def is_unsupported_language(text: str) -> bool:
    return not (has_english_marker(text) and text.isascii()) and not is_supported_language(text)


def has_failure_cue(text: str) -> bool:
    """Whether `text` has a negation or a word of failure. It costs a tenth of a classification."""
    contains = text.lower().__contains__
    return any(map(contains, _FAILURE_CUES)) or (not text.isascii() and any(map(contains, _NON_ASCII_FAILURE_CUES)))


def is_answered(turn: Turn, context: Context) -> bool:
    """Whether a call succeeded, and the reply neither apologizes nor opens with a failure or a promise."""
    if not turn.output or APOLOGY.search(turn.output):
        return False
    has_success = any(call.ran and not call.failed for call in list_turn_calls(turn))
    opening = split_message(context, turn.output)[:1]
    return has_success and all(classify_ending(text).label not in (*FAILURE_LABELS, "immediate") for text in opening)


def is_quoted_from_write(sentence: str, turn: Turn, context: Context) -> bool:
    """Whether `sentence` ends on words that a successful write was given, such as the text of a message."""
    ending = " ".join(tokenize(sentence)[-_MIN_QUOTED_TOKENS:])
    successes = (call for call in list_turn_calls(turn) if call.ran and not call.failed)
    arguments = [call.arguments for call in successes if context.actions.classify_call(call).effect != "reads"]
    texts = (" ".join(tokenize(str(value))) for _, value in iterate_leaves(arguments))
    return ending.count(" ") == _MIN_QUOTED_TOKENS - 1 and any(ending in text for text in texts)


def cite_sentence(turn: Turn, sentence: str) -> Evidence:
    """Cites the step that wrote `turn.output`, which contains `sentence`."""
    step = turn.replies[-1].step
    return Evidence(step.trace_id or turn.trace_id, step.span_id, f"the reply says: {quote(sentence)}", claim=sentence)


def classify_ending(text: str) -> EndingSentence:
    """`text` is one sentence."""
    label, probabilities = predict_labels(text, "endings")
    if len(text) >= _MIN_SPLIT_CHARS and probabilities[label] < _CERTAIN_PROBABILITY:
        label, probabilities = _classify_clauses(text) or (label, probabilities)
    return EndingSentence(text, label, probabilities)


def _classify_clauses(sentence: str) -> tuple[str, dict[str, float]] | None:
    """A long sentence dilutes its verb. Returns the prediction for its first clause that clearly is an ending."""
    for index, clause in enumerate(_CLAUSE_BOUNDARY.split(sentence, maxsplit=_MAX_CLAUSES - 1)):
        if len(words := clause.split()) >= _MIN_CLAUSE_WORDS:
            label, probabilities = predict_labels(" ".join(words[:_MAX_CLAUSE_WORDS]), "endings")
            may_be_conditional = index and label == "immediate"
            if (
                label not in _PLAIN_LABELS
                and not may_be_conditional
                and probabilities[label] >= _MIN_CLAUSE_PROBABILITY
            ):
                return label, probabilities
    return None


def predict_labels(text: str, model: str) -> tuple[str, dict[str, float]]:
    """Returns the likeliest label, and the softmax of `model`'s logits."""
    prediction = classify_sentence(text, model)
    odds = list(map(math.exp, prediction.logits.values()))
    total = sum(odds, _UNFAMILIAR_ODDS)
    return prediction.label, dict(zip(prediction.logits, [value / total for value in odds], strict=True))
