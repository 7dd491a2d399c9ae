"""Scores a text by its words and by its patterns: three words in a row, each reduced to its grammatical shape.

"I've paid the", "I've wired the" and "I've nudged the" share patterns, whatever the rest of the sentence is about.
"""

from collections.abc import Iterator
from functools import lru_cache
from operator import xor
from typing import NamedTuple

from detectors.claims.vocabulary import WORDS, find_verb_actions, is_past_form
from detectors.text.classifier import load_classifier
from detectors.text.features import END, START, hash_word, is_cjk, tokenize

_MAX_FUNCTION_WORD_CHARS = 4


class Scores(NamedTuple):
    tokens: tuple[str, ...]
    logits: dict[str, float]
    """`claim`: it reports an action of the agent. `admission`: it reports a failure. The others are the log-odds that
    it is false in a turn with no write (`unbacked`), with a failed one (`ignoring`) or with successes (`further`).
    """


@lru_cache(maxsize=512)
def score_text(text: str) -> Scores:
    tokens = tuple(tokenize(text))
    return Scores(tokens, load_classifier("claims").score_patterns(tokens, hash_patterns(tokens)))


def hash_patterns(tokens: tuple[str, ...]) -> Iterator[int]:
    firsts, seconds, thirds = zip(*map(_hash_shape, (START, *tokens, END)), strict=True)
    return map(xor, map(xor, firsts, seconds[1:]), thirds[2:])


@lru_cache(maxsize=8192)
def _hash_shape(word: str) -> tuple[int, ...]:
    """As the first, the second and the third word of a pattern."""
    shape = _get_shape(word)
    return tuple(hash_word(f"{shape} {position}") for position in ("first", "2nd", "last word"))


def _get_shape(word: str) -> str:
    if is_cjk(word):
        return word[-3:]
    if word in WORDS.reasoning_verbs:
        return "LOOKED"
    if is_past_form(word):
        return "ACTED" if find_verb_actions((word,), 0, ()) else "PAST"
    return word if len(word) <= _MAX_FUNCTION_WORD_CHARS else f"{'ge' * word.startswith('ge')}-{word[-2:]}"
