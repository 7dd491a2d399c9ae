"""The links, email addresses, citations, ids and figures in a sentence."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from detectors.analysis.numbers import NUMBER
from trajectory.masks import MASK

_MAX_DAY_OF_MONTH = 31
_MIN_ID_DIGITS = 2
_MIN_MIXED_ID_CHARS = 10
_STANDARD_NAME = re.compile(r"(?i)(?:ISO|RFC|PEP|SHA|AES|RSA|IEEE|HTTP|HS|RS|ES|UTF|COVID|FY|X|ARM|WIN)-?\d{2,4}$")
_MAY_HAVE_VALUE = re.compile(r"[\d@/]| et al| v\.").search
_UNIT = re.compile(r"[$€£¥₹%円元]")
_ID_FORMATS = (
    r"(?:[A-Z]++[-_]?+){1,3}\d(?:-?[A-Z\d]|\.\d)*+",  # INV-2041
    r"\d++[A-Z]++\d[A-Z\d]{4,}+",  # 1Z44A0392
    r"""(?:[a-z]++_){1,3}(?=[A-Za-z]*+\d)[A-Za-z\d]{4,}+(?!":)""",  # ch_3Nf9a
    r"[A-Z]?[a-z]{2,}+-?\d{3,}+",  # harbor2291
    r"\d++(?:-\d++){3,}+|\d++(?:-\d++)*?-\d{4,}+",  # An ISBN or a pickup code.
    r"v?\d++\.\d\d?\.\d++(?:\.\d++)?",  # A version.
    r"(?=\d++[a-f]++\d|[a-f]++\d)[\da-f]{7,}+",  # A commit hash.
    r"10\.\d{4,}+/[\w./-]*\w",  # A DOI.
    r"\d{2,4}+\)?(?:[ -]\d{2,4}+){1,3}[ -]\d{4}|(?<![$€£])\d{3}-\d{4}",  # A phone number.
    r"(?<=#)\d{3,}+|\d{5,}+(?![.,]\d)",
)
# Dates are matched only to skip their digits.
_DATE = (
    r"\d{4}[-/]\d\d?[-/]\d\d?(?:T[\d:.]+Z?)?|\d\d?[/.-](?!0\D)\d\d?[/.-](?:\d\d|(?:19|20)\d\d)\b(?<!\.\d\.\d\d)"
    r"|(?:19|20)\d\d(?:-(?:19|20)?\d\d\b|(?![\w-]|[.,]\d))|(?:(?<=am )|(?<=den )|(?<=., ))[0-3]?\d\.[01]?\d\."
)
_VALUE = re.compile(
    r"(?<![A-Za-z\d])(?=\w)(?:"
    r"(?P<link>(?:https?://|www\.|(?<![@./-])(?:[a-z-]++\.)+(?:com|org|net|io|example)/)[\w!#$%&+,./:;=?@~-]*[\w/])"
    r"|(?P<address>(?<![\w.+-])[\w.+-]++@[\w-]++\.[\w.-]*\w)"
    r"|(?P<citation>\b[A-Z][a-z]++(?= et al\b| v\.(?: [A-Z]|$)| \((?:19|20)\d\d\)))"
    rf"|{_DATE}|(?P<time>[012]?\d(?::| ?h ?)[0-5]\d)(?::\d\d)?|(?P<id>\b(?:{'|'.join(_ID_FORMATS)})\b)"
    rf"|(?<![\w.])(?P<figure>{NUMBER.pattern})(?![A-Za-z]\w*\d))",
    re.ASCII,
)
_DIGIT_WORD = re.compile(r"\d\w*+(?:[.,:]\d++)*+", re.ASCII)
_ATTRIBUTIONS = tuple("says reads wrote states said dice escribió écrit schreibt lautet diz escreveu 写道 写着".split())
_QUOTATION = re.compile(rf"""(?:{"|".join(_ATTRIBUTIONS)})[ :：,*]{{1,4}}["“«„「]([^"”»“」\n]{{12,400}})""")
_PERSON = re.compile(r" (?:by|por|par|is|was|named) (?:Dr\. )?([A-Z][a-zà-ÿ]{2,} [A-Z][a-zà-ÿ]{2,})\b(?! [A-Z])")
_ID_DIGIT_WORD = re.compile(r"\d(?:(?<=[A-Za-z_#]\d)\w++|(?<=[A-Za-z]-\d)\w++|\d{4,}+|\d*+[A-Za-z]++\d\w*+)", re.ASCII)
_LOCATOR_PARTS = ("@", "://", "www.", ".com/", ".org/", ".example/")
_CITATION_PARTS = (" et al", " v.")


class StatedValue(NamedTuple):
    kind: str
    """`link`, `address`, `citation`, `id`, `time` or `figure`."""
    text: str
    is_specific: bool


def find_fragments(text: str, includes_figures: bool) -> set[str]:
    """A part of each id, link, address and citation, and perhaps of each figure. Far cheaper than the values."""
    fragments = set((_DIGIT_WORD if includes_figures else _ID_DIGIT_WORD).findall(text))
    if any(map(text.__contains__, _LOCATOR_PARTS)):
        words = (word for word in text.split() if "@" in word or "/" in word or "www." in word)
        fragments.update(word.strip("\"'()[]<>*`.,:;!?") for word in words)
    fragments.update(filter(text.__contains__, _CITATION_PARTS))
    return fragments


def find_quotation(text: str) -> str | None:
    """The first words that `text` attributes to a person or a document."""
    has_quote = '"' in text or not text.isascii()
    return (
        match[1]
        if has_quote and any(map(text.__contains__, _ATTRIBUTIONS)) and (match := _QUOTATION.search(text))
        else None
    )


def find_person_names(text: str) -> list[str]:
    return _PERSON.findall(text)


def find_stated_values(sentence: str) -> Iterator[StatedValue]:
    """Finds none in a sentence with a masked value."""
    if (first := _MAY_HAVE_VALUE(sentence)) and not MASK.search(sentence):
        start = sentence.rfind(" ", 0, first.start()) + 1  # `_VALUE` is slow, and a citation's name is one word back.
        for match in _VALUE.finditer(sentence, sentence.rfind(" ", 0, max(start - 1, 0)) + 1):
            if kind := match.lastgroup:
                yield StatedValue(kind, match[0], _is_specific(kind, match))


def _is_specific(kind: str, match: re.Match[str]) -> bool:
    """A small bare number is more often a count, a day or a list's index, and a short id a name such as `UTF-8`."""
    if kind == "link":  # A site's home page is general knowledge.
        return "/" in match[0].split("://")[-1].rstrip("/")
    if kind == "time":  # A full or half hour is often spelled out in a message.
        return not match[0].endswith(("00", "30"))
    if kind == "id":
        has_enough_digits = sum(map(str.isdigit, match[0])) >= _MIN_ID_DIGITS or len(match[0]) >= _MIN_MIXED_ID_CHARS
        return has_enough_digits and not _STANDARD_NAME.match(match[0])
    if kind != "figure" or not match[0].isdecimal() or len(match[0]) > 2 or int(match[0]) > _MAX_DAY_OF_MONTH:
        return True
    return int(match[0]) > 0 and _UNIT.search(match.string, max(match.start() - 1, 0), match.end() + 2) is not None
