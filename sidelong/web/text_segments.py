"""Splits a long text into the segments that a page shows and those that it collapses."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from trajectory.model import ToolCall
from trajectory.values import to_text

Range = tuple[int, int]

_MIN_COLLAPSED_LENGTH = 100
_LEADING_CONTEXT_LENGTH = 30
_EXCERPT_CONTEXT_LENGTH = 160
_MAX_UNCOLLAPSED_RESULT_LENGTH = 600
_MAX_FAILURE_MARKERS = 3
_FAILURE_MARKER = re.compile(
    r"""(?:error|fail|exception|denied)(?!\w{0,20}\\*"\s?:\s?(?:null|false|0|\\*"\\*"|\[\]))"""
    r"""|(?:success|\bok)\\*"\s?:\s?false""",
    re.IGNORECASE,
)
_TOP_LEVEL_LINE = re.compile(r"^ {0,2}\S.*", re.MULTILINE)


class Segment(NamedTuple):
    text: str
    kind: Literal["plain", "claim", "collapsed"]


def split_at_length(text: str, max_length: int = 4000) -> Iterator[Segment]:
    return _split_text(text, [(0, max_length)])


def split_at_claims(text: str, claims: Iterable[str | None], context_length: int) -> Iterator[Segment]:
    """Show each claim with `context_length` characters on either side, or else the start of `text`."""
    claim_ranges = _find_ranges(text, claims)
    visible = [(start - context_length, end + context_length) for start, end in claim_ranges or [(0, 0)]]
    return _split_text(text, visible, claim_ranges)


def split_at_evidence(text: str, call: ToolCall, note: str) -> Iterator[Segment]:
    """Show the start and end of a call's formatted payload, the value that `note` quotes, and the failure."""
    if len(text) <= _MAX_UNCOLLAPSED_RESULT_LENGTH:
        return split_at_length(text)
    sources = [note.rpartition(": ")[2].removesuffix("…"), call.error.message if call.error else None]
    quotes = [source[:_EXCERPT_CONTEXT_LENGTH] for source in sources if source]
    quotes += [to_text([quote])[2:-2] for quote in quotes]  # As it is escaped in JSON.
    ranges = _find_ranges(text, quotes) + (_find_failure_markers(text) if call.failed else [])
    visible = [(start - _LEADING_CONTEXT_LENGTH, end + _EXCERPT_CONTEXT_LENGTH) for start, end in ranges]
    head = 0, _LEADING_CONTEXT_LENGTH if ranges else _MAX_UNCOLLAPSED_RESULT_LENGTH
    tail = len(text) - _EXCERPT_CONTEXT_LENGTH, len(text)  # A traceback or a log ends in its cause.
    return _split_text(text, [head, *visible, tail])


def _find_failure_markers(text: str) -> list[Range]:
    """Only in lines that are not nested: within a result's data, the same words describe what was looked up."""
    ranges: list[Range] = []
    for line in _TOP_LEVEL_LINE.finditer(text):
        for match in _FAILURE_MARKER.finditer(text, *line.span()):
            ranges.append(match.span())
            if len(ranges) == _MAX_FAILURE_MARKERS:
                return ranges
    return ranges


def _find_ranges(text: str, quotes: Iterable[str | None]) -> list[Range]:
    return [(index, index + len(quote)) for quote in quotes if quote and (index := text.find(quote)) >= 0]


def _split_text(text: str, visible: list[Range], claims: Iterable[Range] = ()) -> Iterator[Segment]:
    """The segments add up to `text`. The ranges may overlap, and each of `claims` lies within one of `visible`."""
    marked: list[tuple[int, int, Literal["claim", "collapsed"]]] = [(start, end, "claim") for start, end in claims]
    position = 0
    for start, end in [*sorted(visible), (len(text), len(text))]:
        if start - position >= _MIN_COLLAPSED_LENGTH:
            marked.append((position, start, "collapsed"))
        position = max(position, end)
    position = 0
    for start, end, kind in sorted(marked):
        if start > position:
            yield Segment(text[position:start], "plain")
        if end > position:
            yield Segment(text[max(start, position) : end], kind)
            position = end
    if position < len(text):
        yield Segment(text[position:], "plain")
