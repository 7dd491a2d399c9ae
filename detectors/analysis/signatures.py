"""Reduces an error to a signature that is equal for every instance of one fault, and that quotes none of its text."""

import hashlib
import re
from collections import Counter
from functools import lru_cache
from http import HTTPStatus

from detectors.analysis.causes import classify_error, format_error
from detectors.analysis.tool_catalog import UNKNOWN_TOOL, build_tool_catalog, get_public_name
from detectors.detector import Context
from trajectory.findings import Category, ErrorSignature
from trajectory.model import Error, Failure

MAX_CLASSIFIED_FAILURES = 100
_MAX_WORDS = 8
_MAX_MESSAGE_CHARS = 1000
_ERROR_STATUSES = "|".join(str(status.value) for status in HTTPStatus if status >= HTTPStatus.BAD_REQUEST)
_HTTP_STATUS = re.compile(rf"(?i)(?:^|(?:error|status|code|http(?:/[\d.]+)?)\W{{1,4}})({_ERROR_STATUSES}|529)(?![\w-])")
_CLASS_NAME = re.compile(r"(?:[\w.]+\.)?([A-Z][A-Za-z]{1,50}(?:Error|Exception|Timeout))(?::|\Z)", re.ASCII)
_JSON_MESSAGE = re.compile(r"""["'](?:message|error|detail|reason|msg)["']: ?(?:"((?:[^"\\]|\\.)*)|'([^']*))""")
_QUOTED = re.compile(r"""(?<!\w)(?:"[^"]*"?|'[^']*'?|`[^`]*`?)|“[^”]*”?|「[^」]*」?|[(\[{<][^)\]}>]*[)\]}>]?""")
_PATH = re.compile(r"(?<![\w./-])[\w.-]*(?:/[\w.-]+|\w\.[a-z]{1,4}\b)[\w./-]*")
_TOKEN = re.compile(r"[!-~À-ɏ]+|[^\s!-~À-ɏ]+")  # Some scripts have no space around an id.
_LETTERS = re.compile(r"[^\W\d_]+(?:['’_][^\W\d_]+)*")
_VARIABLE_WORD = re.compile(r"[a-f]{6,}|[mnµ]?s|(?:sec|second|minute|hour|day|byte|time|item)s?|[ap]m")
_FILLER_WORDS = frozenset({"a", "an", "the", "in", "on", "at", "of", "to", "after", "and"})  # They come with a value.
# What follows these words is usually a value: "no results for red shoes", "unknown city: paris".
_VALUE_START = re.compile(r"(?i)(?<=\w\s)(?:for|named|matching|called)\s|(?<!\S)\w+=")


def count_signatures(failures: list[Failure], context: Context) -> Counter[ErrorSignature]:
    signatures: Counter[ErrorSignature] = Counter()
    for failure in failures[:MAX_CLASSIFIED_FAILURES]:
        if failure.tool_call in context.memoize(build_tool_catalog).unknown_calls:  # Its error quotes a made-up name.
            signatures[ErrorSignature(UNKNOWN_TOOL, "", "")] += 1
        else:
            tool = get_public_name(failure.tool_call.name, context) if failure.tool_call else ""
            signatures[build_error_signature(tool, failure.error)] += 1
    return signatures


def build_error_signature(tool: str, error: Error) -> ErrorSignature:
    """`tool` must be a public name. The error type is a class name, an HTTP status or a root cause."""
    message = (error.message or "").strip()
    if message.startswith("Traceback"):
        message = message.rpartition("\n")[2]
    kind = (error.kind or "")[:_MAX_MESSAGE_CHARS]
    return ErrorSignature(tool, *_compute_digest_and_type(kind, message[:_MAX_MESSAGE_CHARS], format_error(error)))


@lru_cache(maxsize=256)  # The same errors recur across sessions.
def _compute_digest_and_type(kind: str, message: str, error_text: str) -> tuple[str, str]:
    class_name = _CLASS_NAME.match(kind) or _CLASS_NAME.match(message)
    status = _HTTP_STATUS.search(error_text) or _HTTP_STATUS.match(message)
    category = _classify_without_values(kind, message)
    names = [class_name and class_name[1], status and f"HTTP {status[1]}"]
    error_type = ", ".join(filter(None, names)) or ("" if category == "unknown" else category.replace("_", " "))
    text = "\0".join([error_type, re.sub(r"\d+", "", kind), *_list_constant_words(message)])
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=6).hexdigest(), error_type


def _classify_without_values(kind: str | None, message: str) -> Category:
    """A path or a quoted value may name another cause: `schema.sql not found`, `no results for 'timeout'`."""
    message = _PATH.sub(" ", message)
    category = classify_error(Error(kind, _QUOTED.sub(" ", message)))
    return classify_error(Error(kind, message)) if category == "unknown" else category


def _list_constant_words(message: str) -> list[str]:
    """The first words of `message`, without ids, numbers, names, paths and quoted values."""
    if embedded := _JSON_MESSAGE.search(message):
        message = (embedded[1] or embedded[2] or "").replace('\\"', '"')
    words: list[str] = []
    for clause in _QUOTED.sub(" ", message.partition("\n")[0]).split(": "):
        clause_words = _list_clause_words(_VALUE_START.split(clause, maxsplit=1)[0])
        if len(words) < 2 or len(clause_words) > 1:  # A single word after a description is a value.
            words += clause_words
    return words[:_MAX_WORDS]


def _list_clause_words(clause: str) -> list[str]:
    tokens = [token.strip(".,;:!?") for token in _TOKEN.findall(clause)]
    words = [token for token in tokens if _LETTERS.fullmatch(token) and not _VARIABLE_WORD.fullmatch(token.lower())]
    if any(word.islower() for word in words):  # In a sentence, a capital after the first word marks a name.
        words = [word for word in words if word == word.lower() or (word is tokens[0] and not word.isupper())]
    return [word.lower() for word in words if word.lower() not in _FILLER_WORDS]
