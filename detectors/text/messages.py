"""Classified sentences of a session's messages."""

import re
from functools import lru_cache

from detectors.detector import Context
from detectors.text.classifier import Prediction, load_classifier
from detectors.text.features import CJK, MAX_SENTENCE_CHARS
from detectors.text.splitting import split_sentences

MAX_SENTENCES = 160
"""Of a longer message, the first and the last half of this number are classified."""

_LANGUAGE_SAMPLE_CHARS = 400
_MIN_KNOWN_WORD_SHARE = 0.5
_HAS_CJK = re.compile(f"[{CJK}]").search
_WORD = re.compile(r"(?<![\w/.@`-])[^\W\d_]{2,}+(?![\w/@`-])")

_ASCII_WORD = re.compile(_WORD.pattern, re.ASCII)  # Faster, and equivalent on ASCII text.


def split_message(context: Context, message: str) -> list[str]:
    """Detectors share the result for the length of one evaluation."""
    cache = context.memoize(_create_message_cache)
    if message not in cache:
        sentences = cache[message] = split_sentences(message)
        del sentences[MAX_SENTENCES // 2 : -MAX_SENTENCES // 2]
    return cache[message]


def classify_sentence(sentence: str, model: str = "replies") -> Prediction:
    return load_classifier(model).predict(sentence[:MAX_SENTENCE_CHARS])


def classify_tokens(tokens: tuple[str, ...], model: str = "replies") -> Prediction:
    return load_classifier(model).predict_tokens(tokens)


def is_supported_language(message: str) -> bool:
    """Whether the corpus contains at least half of the words. Capitalized words may be names, so they count last."""
    return _is_supported_sample(message[:_LANGUAGE_SAMPLE_CHARS])


@lru_cache(maxsize=64)  # Several detectors check the same reply.
def _is_supported_sample(sample: str) -> bool:
    if not sample.isascii() and _HAS_CJK(sample):
        return True
    words = (_ASCII_WORD if sample.isascii() else _WORD).findall(sample)
    words = [word for word in words if not word[0].isupper()] or [word.lower() for word in words]
    return sum(map(_is_known_word, words)) >= _MIN_KNOWN_WORD_SHARE * len(words)


@lru_cache(maxsize=4096)
def _is_known_word(word: str) -> bool:
    return load_classifier("replies").has_word(word)


def _create_message_cache(context: Context) -> dict[str, list[str]]:
    return {}
