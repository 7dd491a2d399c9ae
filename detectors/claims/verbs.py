"""Splits an English clause into one claim for each verb. The classifier labels it, and the verbs name its actions."""

import re
from collections.abc import Iterator
from itertools import pairwise

from detectors.claims.claim import Claim
from detectors.claims.vocabulary import (
    NO_ACTIONS,
    WORDS,
    find_verb_actions,
    is_past_form,
    stem_content_words,
    stem_word,
)

Tokens = tuple[str, ...]

# A long clause dilutes its verbs, so an action's verb has a confidence of its own.
_OWN_VERB_CONFIDENCE = 0.9
_PASSIVE_CONFIDENCE = 0.7
_MIN_SUPPORTING_CONFIDENCE = 0.2
_MAX_SHORT_CLAUSE_TOKENS = 9
_MAX_OBJECT_TOKENS = 3
_CONJUNCTIONS = frozenset({"and", "then", ",", ":"})
_AUXILIARIES = frozenset({"ve", "have", "was", "able", "managed", "to"})
_COPULAS = frozenset({"is", "are", "s", "re", "was", "were"})
_OTHER_SUBJECTS = frozenset({"you", "he", "she", "they", "someone", "who"})
_CURRENCY_SIGN = re.compile(r"[$€£]")
_SENT_MONEY = re.compile(r"[Ss]ent (?:\w+ )?\W{0,2}[$€£]")


def is_affirmative(tokens: Tokens) -> bool:
    return WORDS.negations.isdisjoint(tokens) and WORDS.subordinators.isdisjoint(tokens)


def split_by_verb(clause: Claim, tokens: Tokens) -> Iterator[Claim]:
    """Each verb has the words up to the conjunction before the next."""
    candidates = (index for index, token in enumerate(tokens) if is_past_form(token) or tokens[index - 1] == "to")
    indexes = [index for index in candidates if _is_asserted(tokens, index)]
    boundaries = [
        next((i for i in range(right, left, -1) if tokens[i] in _CONJUNCTIONS), right)
        for left, right in pairwise(indexes)
    ]
    previous = 0
    for index, (start, end) in zip(indexes, pairwise([0, *boundaries, len(tokens)]), strict=False):
        if start == index and index and "i" in tokens[previous:index]:
            start = previous + 1
        previous, before = index, [word for word in tokens[start:index] if word and word not in WORDS.adverbs]
        if start and not before:
            continue  # A participle: "I sent the file attached to it".
        subject = next((word for word in reversed(before) if word not in _AUXILIARIES), "")
        is_own = subject in WORDS.first_person_words or (subject in _CONJUNCTIONS and _has_own_act(tokens[:index]))
        is_own |= clause.is_own and not before
        is_fragment = not clause.sentence_index and (not before or len(tokens) == index + 1 == 2)
        has_emphasis = "successfully" in tokens[start : index + 2] or "now" in tokens[start : index + 2]
        is_active = is_own or not before or subject in _CONJUNCTIONS
        objects = tokens[index + 1 : end][:_MAX_OBJECT_TOKENS] if is_active else tokens[start:index]
        head = objects[: _MAX_OBJECT_TOKENS + 1]
        claim = clause._replace(
            actions=(find_verb_actions(tokens, index, objects) - {"test"}) | _find_payment(clause, tokens[index]),
            verb=stem_word(tokens[index]),
            nouns=stem_content_words(tokens[start:index] + tokens[index + 1 : end]),
            objects=stem_content_words(head),
            is_own=is_own,
            is_assertion=is_own or is_fragment or has_emphasis or "been" in before[-2:],
        )
        yield claim._replace(confidence=max(claim.confidence, _get_verb_confidence(claim, tokens, index, subject)))


def _find_payment(clause: Claim, verb: str) -> frozenset[str]:
    """Money that is sent is a payment, and money that is returned is a refund."""
    if verb == "returned" and _CURRENCY_SIGN.search(clause.sentence):
        return frozenset({"refund"})
    return frozenset({"pay"}) if verb == "sent" and _SENT_MONEY.search(clause.sentence) else NO_ACTIONS


def _is_asserted(tokens: Tokens, index: int) -> bool:
    """Whether the word is a past form that is not negated, an adjective, or somebody else's act."""
    word, before, after = tokens[index], tokens[max(0, index - 3) : index], tokens[index + 1 : index + 2]
    if not WORDS.negations.isdisjoint(before) or after in (("by",), ("nothing",), ("❌",)):
        return False
    if before[-2:] in (("able", "to"), ("managed", "to")):
        return True
    is_idiom = (word, *after) in (("booked", "up"), ("added", "up")) or (*before[-1:], word) == ("all", "set")
    is_adjective = not WORDS.determiners.isdisjoint(before[-1:]) or (not before and tokens[2:3] in (("is",), ("are",)))
    is_relative = before[-1:] == ("i",) and (tokens[max(0, index - 4) : index - 2] == ("of", "the") or "why" in before)
    is_others = not _OTHER_SUBJECTS.isdisjoint(before[-1:]) and before[-2:-1] not in (("have",), ("got",))
    is_base_form = not any(before[-1:]) and word in ("set", "reset", "put", "let")
    return is_past_form(word) and not (is_idiom or is_adjective or is_relative or is_others or is_base_form)


def _has_own_act(tokens: Tokens) -> bool:
    """Whether the agent is the subject of an earlier past form."""
    pairs = pairwise(word for word in tokens if word not in WORDS.adverbs)
    verbs = [verb for subject, verb in pairs if subject in WORDS.first_person_words]
    return "ll" not in verbs and any(v in _AUXILIARIES or v in ("found", "and") or is_past_form(v) for v in verbs)


def _get_verb_confidence(claim: Claim, tokens: Tokens, index: int, subject: str) -> float:
    is_supported = claim.confidence >= _MIN_SUPPORTING_CONFIDENCE
    start = max(0, index - 2 * _MAX_OBJECT_TOKENS) if claim.is_own else 0
    if not claim.actions or not is_affirmative(tokens[start:index]):
        return 0
    if claim.is_own:
        return _OWN_VERB_CONFIDENCE if is_supported or len(tokens) > max(index + 1, _MAX_SHORT_CLAUSE_TOKENS) else 0
    is_passive = claim.is_assertion or (
        not _COPULAS.isdisjoint(tokens[max(0, index - 2) : index]) and subject != "being"
    )
    is_plain = (
        (is_supported or not (index or claim.sentence_index))
        and not claim.is_list_item
        and WORDS.negations.isdisjoint(tokens)
    )
    return _PASSIVE_CONFIDENCE if subject == "been" or (is_passive and is_plain) else 0
