"""Holds the prompts of a long trace until their history is stripped, with one copy of what they have in common."""

from collections import deque
from typing import Any

from xxhash import xxh3_128_digest

MAX_UNPOOLED_LENGTH = 2**20
"""Of a trace's first prompts together."""
MIN_SEGMENT_LENGTH = 512
_MAX_SEGMENT_LENGTH = 16384
_MAX_CONVERSATIONS = 8  # How many may interleave, as those of sub-agents do.
_MESSAGE_MARKER = "role"


class _PooledText:
    __slots__ = ("length", "segments")

    def __init__(self, segments: list[str], length: int) -> None:
        self.segments, self.length = segments, length

    def __eq__(self, other: object) -> bool:
        is_comparable = type(other) is _PooledText and other.length == self.length
        return is_comparable and expand_prompt(self) == expand_prompt(other)


class PromptPool:
    def __init__(self) -> None:
        self._latest_texts: deque[_PooledText] = deque(maxlen=_MAX_CONVERSATIONS)
        self._latest_lists: deque[list[Any]] = deque(maxlen=_MAX_CONVERSATIONS)
        self._interned: dict[str | bytes, Any] = {}
        self._total_length = 0

    def compact_prompt(self, prompt: Any) -> Any:
        """Read the result with `expand_prompt`. Equal prompts stay equal."""
        if type(prompt) is str and len(prompt) > 2 * MIN_SEGMENT_LENGTH:
            self._total_length += len(prompt)
            if self._total_length > MAX_UNPOOLED_LENGTH:
                self._latest_texts.appendleft(prompt := self._pool_text(prompt))
        elif type(prompt) is list and prompt:
            self._latest_lists.appendleft(prompt := self._pool_list(prompt))
        return prompt

    def _pool_list(self, items: list[Any]) -> list[Any]:
        for earlier in self._latest_lists:
            if items[: len(earlier)] == earlier:
                return earlier + items[len(earlier) :]
        return [self._interned.setdefault(xxh3_128_digest(repr(item).encode()), item) for item in items]

    def _pool_text(self, text: str) -> _PooledText:
        segments, offset = self._find_shared_segments(text)
        pieces = [text[offset:]]
        if 2 * offset < len(text):  # Its start was edited, but its messages may be known.
            first, *others = pieces[0].split(_MESSAGE_MARKER, len(text) // 256)
            pieces = [first, *(_MESSAGE_MARKER + piece for piece in others)]
        # The next prompt repeats the last segment, and compares each of the others.
        segment_length = min(max(MIN_SEGMENT_LENGTH, len(text) // 8), _MAX_SEGMENT_LENGTH)
        for piece in pieces:
            for start in range(0, len(piece), segment_length):
                segment = piece[start : start + segment_length]
                segments.append(self._interned.setdefault(segment, segment) if len(pieces) > 1 else segment)
        return _PooledText(segments, len(text))

    def _find_shared_segments(self, text: str) -> tuple[list[str], int]:
        """Returns the segments of a recent prompt with which `text` starts, and their length."""
        best: tuple[list[str], int] = [], 0
        for earlier in self._latest_texts:
            count = offset = 0
            for segment in earlier.segments:
                if not text.startswith(segment, offset):
                    break
                count, offset = count + 1, offset + len(segment)
            if offset > best[1]:
                best = earlier.segments[:count], offset
            if count >= len(earlier.segments) - 1 > 0:
                break
        return best


def expand_prompt(prompt: Any) -> Any:
    return "".join(prompt.segments) if type(prompt) is _PooledText else prompt
