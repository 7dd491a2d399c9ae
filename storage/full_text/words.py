"""Splits text into normalised words. The databases only store them, so both give the same results. No I/O."""

import re
import unicodedata
from functools import lru_cache
from itertools import filterfalse

MAX_WORD_BYTES = 64
"""A longer word is truncated."""
_MAX_CACHED_CHARACTERS = 2**14

_ASCII_FOLDING = bytes(
    code if code > 127 else ord(chr(code).lower() if chr(code).isalnum() else " ") for code in range(256)
)
_WORD_MASKING = re.sub(rb"[^ ]", b"x", _ASCII_FOLDING)
_LONG_WORD_MASK = b"x" * (MAX_WORD_BYTES + 1)
_UNDECOMPOSED_LETTERS = {"ı": "i", "ł": "l", "ø": "o", "đ": "d", "ð": "d", "ħ": "h", "æ": "ae", "œ": "oe"}
# Accents, Hebrew and Arabic vowel points, and variation selectors. In other scripts a mark distinguishes words.
_OPTIONAL_MARK = re.compile("[\u0300-\u06ed\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe00-\ufe2f\U000e0100-\U000e01ef]")
_ZERO_WIDTH_SPACE, _ARABIC_TATWEEL = "\u200b", "\u0640"
# Scripts whose words are not separated by spaces are indexed as n-grams. A small alphabet needs longer ones.
_BIGRAM_SCRIPTS = "\u3005-\u3007\u3040-\u31ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"  # CJK
_TRIGRAM_SCRIPTS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Myanmar and Khmer
_find_runs = re.compile(
    f"([{_BIGRAM_SCRIPTS}]+)|([{_TRIGRAM_SCRIPTS}]+)|([^ {_BIGRAM_SCRIPTS}{_TRIGRAM_SCRIPTS}]+)"
).findall


def split_document(text: bytes) -> set[bytes]:
    """Return the words under which `text`, in UTF-8, is indexed."""
    words = set(text.translate(_ASCII_FOLDING).split())
    irregular_words = [] if text.isascii() else [*filterfalse(bytes.isascii, words)]
    if _LONG_WORD_MASK in text.translate(_WORD_MASKING):  # Faster than the length of each word.
        irregular_words += [word for word in words if len(word) > MAX_WORD_BYTES]
    if irregular_words:
        words.difference_update(irregular_words)
        words.update(_split_unicode(b" ".join(irregular_words).decode(), is_query=False))
    return words


def split_query(text: str) -> list[str]:
    """Return the words that a document needs in order to match `text`. They have no ASCII punctuation."""
    return sorted(word.decode() for word in _split_unicode(text, is_query=True))


def _split_unicode(text: str, is_query: bool) -> set[bytes]:
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    words: set[str] = set()
    for bigram_run, trigram_run, word in _find_runs(
        unicodedata.normalize("NFC", "".join(map(_fold_character, folded)))
    ):
        if run := bigram_run or trigram_run:
            max_length = min(len(run), 2 if bigram_run else 3)
            for length in range(max_length if is_query else 1, max_length + 1):
                words.update([run[start : start + length] for start in range(len(run) - length + 1)])
        else:
            words.add(word.encode()[:MAX_WORD_BYTES].decode(errors="ignore"))
    return set(map(str.encode, words))


@lru_cache(maxsize=_MAX_CACHED_CHARACTERS)
def _fold_character(character: str) -> str:
    """Return a space for a separator. A symbol, such as an emoji, is a word by itself."""
    category = unicodedata.category(character)
    if character == _ZERO_WIDTH_SPACE:
        return " "
    if category == "Cf" or character == _ARABIC_TATWEEL or (category[0] == "M" and _OPTIONAL_MARK.match(character)):
        return ""
    if category[0] in "LMN":
        return _UNDECOMPOSED_LETTERS.get(character, character)
    return f" {character} " if category == "So" else " "
