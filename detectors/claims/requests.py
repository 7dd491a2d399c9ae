"""What a user's message asks for."""

from itertools import pairwise
from typing import Literal, NamedTuple

from detectors.claims.vocabulary import (
    ACTION_CLASSES,
    NO_ACTIONS,
    WORDS,
    find_mentioned_actions,
    find_noun_actions,
    find_verb_actions,
    is_english,
    is_past_form,
    stem_text,
)
from detectors.text.classifier import Prediction
from detectors.text.messages import classify_sentence
from detectors.text.splitting import split_sentences

MAX_REQUEST_CHARS = 2000
_WISH_WORDS = frozenset({"please", "could", "can", "like", "want", "need", "then", "if", "let"})
_REPORT_WORDS = frozenset({"i", "ve", "we", "already", ":"})
_MIN_LOGIT = -10.0
_MIN_NAMED_PROBABILITY = 0.25
_MIN_UNNAMED_PROBABILITY = 0.45

RequestKind = Literal["action", "text", "consent", "question", "other"]
_KINDS_BY_PRECEDENCE: tuple[RequestKind, ...] = ("action", "text", "consent", "question")


class Request(NamedTuple):
    kind: RequestKind
    """`text` asks for words only, such as a draft. `other` gives details or thanks."""
    actions: frozenset[str]
    """The actions that the user asks for."""
    reported_actions: frozenset[str]
    """The actions that the user reports as done."""
    stems: frozenset[str]
    asks_for_text: bool
    action_logit: float
    """The highest of its sentences, as is `text_logit`."""
    text_logit: float


def parse_request(message: str) -> Request:
    requested, reported, kinds = NO_ACTIONS, NO_ACTIONS, set[str]()
    action_logit = text_logit = _MIN_LOGIT
    for sentence in split_sentences(message[:MAX_REQUEST_CHARS]):
        prediction = classify_sentence(sentence, "requests")
        kind, actions = _classify_kind(prediction)
        kinds.add(kind)
        action_logit = max(action_logit, prediction.logits["action"])
        text_logit = max(text_logit, prediction.logits["text"])
        if kind in ("action", "consent"):
            requested |= actions
        if kind != "action" or is_english(prediction.tokens):
            reported |= _find_reported_actions(prediction.tokens)
    main_kind: RequestKind = next((kind for kind in _KINDS_BY_PRECEDENCE if kind in kinds), "other")
    stems = stem_text(message[:MAX_REQUEST_CHARS])
    return Request(main_kind, requested, reported, stems, "text" in kinds, action_logit, text_logit)


def _classify_kind(prediction: Prediction) -> tuple[str, frozenset[str]]:
    """The kind of one sentence, and its actions. An action's verb lowers the probability that is needed."""
    tokens, probability = prediction.tokens, prediction.get_probability("action")
    actions = _find_requested_actions(tokens)
    is_order = (
        is_english(tokens)
        and bool(actions)
        and (tokens[-1:] != ("?",) or "you" in tokens[:3])
        and not _WISH_WORDS.isdisjoint(tokens)
    )
    if prediction.label == "text":
        return "text", NO_ACTIONS
    if is_order or probability >= (_MIN_NAMED_PROBABILITY if actions else _MIN_UNNAMED_PROBABILITY):
        return "action", actions or prediction.tags.intersection(ACTION_CLASSES)
    return "other" if prediction.label == "action" else prediction.label, actions


def _find_requested_actions(tokens: tuple[str, ...]) -> frozenset[str]:
    """In English, those of a base form, as in "cancel it", or of a new thing, as in "I need a refund"."""
    if not is_english(tokens) or "proceed" in tokens or "ahead" in tokens:
        return find_mentioned_actions(tokens)
    actions = NO_ACTIONS
    for index, (previous, token) in enumerate(pairwise(("", *tokens))):
        is_inflected = (
            token.endswith("ed")
            or (token.endswith("s") and not token.endswith("ss"))
            or token in ("sent", "paid", "bought")
        )
        is_verb = previous == "to" or not (
            previous in WORDS.determiners or previous in WORDS.negations or previous == "i"
        )
        if previous in ("a", "an", "another"):
            actions |= find_noun_actions(tokens[index : index + 2])
        elif is_verb and not is_inflected:
            actions |= find_verb_actions(tokens, index, tokens[index + 1 : index + 5])
    return actions


def _find_reported_actions(tokens: tuple[str, ...]) -> frozenset[str]:
    if not is_english(tokens):
        return find_mentioned_actions(tokens)
    indexes = (
        i
        for i, token in enumerate(tokens)
        if is_past_form(token) and not _REPORT_WORDS.isdisjoint(tokens[max(0, i - 3) : i])
    )
    return NO_ACTIONS.union(*(find_verb_actions(tokens, index, tokens[index + 1 :]) for index in indexes))
