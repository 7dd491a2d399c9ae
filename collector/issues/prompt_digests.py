"""Digests of a prompt's sentences and of tool definitions, which ignore the dates and ids that fill a template."""

import re
import zlib
from array import array
from collections.abc import Iterable
from functools import lru_cache

import msgspec

from trajectory.messages import ToolDefinition

MAX_PROMPT_LENGTH = 64_000
_MAX_DIGESTS = 512
_MAX_CACHED_PROMPT_LENGTH = 32_000
_MAX_CACHED_SENTENCE_LENGTH = 1000

_SENTENCE_BOUNDARY = re.compile(r"\n|(?<=[.!?])[ \t]+|(?<=[。！？])")
_MAY_HAVE_DATE_OR_ID = re.compile(r"[\d@]|day")  # Saves the slower patterns on most sentences.
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DATE = re.compile(
    rf"(?<![\d$€£])20[2-9]\d(?!\d)|\d:\d\d:\d\d|\d/\d\d?/\d|\b{_MONTH} \d\d?\b|\d {_MONTH}(?!\w)"
    r"|\b(?:today|now|current(?:ly)?|time|it is|it's)\b.{0,20}(?:\d:\d\d|(?:mon|tues|wednes|thurs|fri|satur|sun)day)",
    re.IGNORECASE,
)
_DATE_PART = re.compile(
    rf"\d+(?:st|nd|rd|th)?(?: de \w+)?|\b(?:{_MONTH}|\w{{3,6}}(?:day|tag|di)|[ap]m)\b|星期.|.曜日"
    r"|\b(?:lunes|martes|miércoles|jueves|viernes|sábado|domingo|mittwoch|dimanche|\w+-feira)\b|\b\w+(?= 20\d\d\b)",
    re.IGNORECASE,
)
_ID = re.compile(r"(?<!\S)\S{1,64}@\S+|(?<![\w$€£-])(?=[\w-]{0,40}\d{3}|[\da-f-]{16})[\w-]{6,}", re.ASCII)
_NAMES = re.compile(r"(?<=\S )(?:[A-ZÀ-ÞА-Я][\w'’-]+ ?)+")

_tool_digests: dict[int, tuple[tuple[ToolDefinition, ...], bytes]] = {}


def compute_digest(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def pack_digests(digests: Iterable[int]) -> bytes:
    return array("I", sorted(set(digests))[:_MAX_DIGESTS]).tobytes()


def unpack_digests(data: bytes) -> "array[int]":
    return array("I", data)


def split_sentences(prompt: str) -> list[str]:
    return [sentence for part in _SENTENCE_BOUNDARY.split(prompt[:MAX_PROMPT_LENGTH]) if (sentence := part.strip())]


def digest_sentence(sentence: str) -> tuple[int, int]:
    """One digest with the names that a template may have filled in, and one without."""
    if _MAY_HAVE_DATE_OR_ID.search(sentence):
        has_date, sentence = _DATE.search(sentence), _ID.sub("#", sentence)
        sentence = _DATE_PART.sub("#", sentence) if has_date else sentence
    return compute_digest(sentence), compute_digest(_NAMES.sub("#", sentence))


_digest_sentence_cached = lru_cache(maxsize=4096)(digest_sentence)


def _digest_prompt(prompt: str) -> bytes:
    digests: list[int] = []
    for sentence in split_sentences(prompt):
        is_short = len(sentence) <= _MAX_CACHED_SENTENCE_LENGTH
        digests += _digest_sentence_cached(sentence) if is_short else digest_sentence(sentence)
    return pack_digests(digests)


_digest_prompt_cached = lru_cache(maxsize=32)(_digest_prompt)


def digest_prompt(prompt: str) -> bytes:
    return (_digest_prompt_cached if len(prompt) <= _MAX_CACHED_PROMPT_LENGTH else _digest_prompt)(prompt)


def format_tool(tool: ToolDefinition) -> str:
    """Indented JSON, in which the parameters' keys are sorted."""
    parameters = msgspec.json.encode(tool.parameters, order="sorted", enc_hook=str)
    definition = {"name": tool.name, "description": tool.description, "parameters": msgspec.Raw(parameters)}
    return msgspec.json.format(msgspec.json.encode(definition, enc_hook=str)).decode()


def digest_tool(tool: ToolDefinition) -> int:
    """A description may be a template too."""
    description = [digest_sentence(sentence)[0] for sentence in split_sentences(tool.description or "")]
    return zlib.crc32(msgspec.json.encode([tool.name, description, tool.parameters], order="sorted", enc_hook=str))


def digest_tools(tools: tuple[ToolDefinition, ...]) -> bytes:
    """Cached by identity: the reader returns one tuple for equal definitions, and a schema is not hashable."""
    if (entry := _tool_digests.get(id(tools))) is None:
        if len(_tool_digests) >= 32:
            _tool_digests.clear()
        entry = _tool_digests[id(tools)] = tools, pack_digests(map(digest_tool, tools))
    return entry[1]
