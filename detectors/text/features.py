"""The word and character n-grams of a sentence. Training and inference share them."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from zlib import crc32

MAX_SENTENCE_CHARS = 600
MAX_WORD_CHARS = 40
START, END = "^", "$"
_HASH_MASK = 2**30 - 1  # CPython's fastest integers.

WORD_WEIGHT = 6
"""The value of a word's or a word pair's feature. Those of a word's character n-grams are lower, being many."""
PATTERN_NORM = 36
_CHARACTER_WEIGHT = 2
_CJK_WEIGHT = 4

CJK = "\u3040-\u30ff\u3400-\u9fff"
is_cjk = re.compile(f"[{CJK}]").match
# Quoted text, links and numbers are data, not wording: each becomes one placeholder token.
_TOKEN = re.compile(
    rf"""(?!https?:)([^\W\d_{CJK}]++(?![\d@])|[{CJK}]++|[?:,\u2600-\u27bf\U0001f300-\U0001faff])"""
    rf"""|"[^"]{{4,}}"|“[^”]{{4,}}”|「[^」]{{4,}}」|[^\W_{CJK}][!#-'+\-./:=@0-9a-z_]*+"""
)
_ASCII_TOKEN = re.compile(_TOKEN.pattern, re.ASCII)  # Faster, and equivalent on ASCII text.
_WORD_BOUNDARY = re.compile(r"(?=[_A-Z./-])(?:_|(?<=[a-z])(?:(?=[A-Z])|[./-](?=[a-zA-Z])))")
_MARKUP = re.compile(r"</\w[^<>]{0,100}>|https?://\S+")
_EMPTY_VALUE = re.compile(r'\[\]|\{\}|(?<=:) ?""')
_EMPTY_FIELD = re.compile(r"""\b([^\W\d]\w*+)["']? ?[:=] ?(?:(?i:false|null|none)|0(?![.,]?\d)|\[\]|\{\}|"")""")
_NUMBER = re.compile(r"(?=\d)(?<![\w.$€£#-])(?:(0+)|([45][0-2]\d|55\d)|\d+)(?![\w-]|[.,:]\d)")
_SEPARATORS = re.compile(r'["=:,]')


def tokenize(sentence: str) -> list[str]:
    """Lower-case words and significant punctuation. A placeholder is the empty string."""
    if (text := sentence[:MAX_SENTENCE_CHARS]).isascii():
        return _ASCII_TOKEN.findall(text.lower())
    return _TOKEN.findall(unicodedata.normalize("NFKC", text).lower())


def tokenize_name(name: str) -> list[str]:
    """The words of an identifier in any case style."""
    return tokenize(_WORD_BOUNDARY.sub(" ", name))


def tokenize_result(text: str) -> list[str]:
    """Of a tool's output. The name of an empty, zero or false field is in upper case, since it means the opposite."""
    tokens: list[str] = []
    for index, part in enumerate(_EMPTY_FIELD.split(text)):
        tokens += [*map(str.upper, tokenize_name(part)), "null"] if index % 2 else _tokenize_output(part)
    return tokens


def _tokenize_output(text: str) -> list[str]:
    """Zero, an empty value and an HTTP failure matter, and quotes do not."""
    text = _EMPTY_VALUE.sub(" null ", _WORD_BOUNDARY.sub(" ", _MARKUP.sub(" ", text)))
    text = _NUMBER.sub(lambda match: " zero " if match[1] else " failurecode " if match[2] else " 1 ", text)
    return tokenize(_SEPARATORS.sub(" ", text))


def hash_pairs(tokens: Sequence[str]) -> Iterator[int]:
    return (hash_first(first) ^ hash_word(second) for first, second in pairwise([START, *tokens, END]))


def hash_first(word: str) -> int:
    """The hash of a pair is this, for its first word, XOR `hash_word` of its second. So both can be cached by word."""
    return hash_word(word) * 0x9E3779B1 >> 7 & _HASH_MASK


def hash_word(word: str) -> int:
    return crc32(f"={word}".encode()) & _HASH_MASK


def hash_ngrams(word: str) -> tuple[Iterator[int], int]:
    """The hashes and their common value. Chinese and Japanese have no spaces, so their n-grams stand for words."""
    if is_cjk(word):
        padded, sizes, weight = f"<{word}>", (1, 2, 3), _CJK_WEIGHT
    else:
        padded, sizes, weight = f"<{word[:MAX_WORD_CHARS]}>", (3, 4, 5), _CHARACTER_WEIGHT
    ngrams = [padded[start : start + size] for size in sizes for start in range(len(padded) - size + 1)]
    return map(crc32, map(str.encode, ngrams)), weight


def compute_norm(tokens: Sequence[str]) -> float:
    """The divisor of a sentence's feature values, so that long and short sentences score on one scale."""
    length = len(tokens) if "".join(tokens).isascii() else sum(len(token) if is_cjk(token) else 1 for token in tokens)
    return 2 * WORD_WEIGHT * math.sqrt(length + 1)
