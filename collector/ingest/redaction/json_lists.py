"""Redacts a JSON list item by item. In a history that extends an earlier one, it scans only the new items."""

import re
from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from xxhash import xxh3_128_digest

from trajectory.otlp.long_values import LongValue, hash_value

MAX_CACHE_ENTRIES = 2**15
"""Checkpoints and changed ranges together."""
_ITEMS_PER_SCAN = 32

split_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
_match_separator = re.compile(rb"[\s,]*").match

Range = tuple[int, int]


class _Checkpoint(NamedTuple):
    """What is known of every list that starts with certain blocks. It has none of their text."""

    item_start: int
    item_end: int
    item_digest: bytes
    """Of the last item that begins within those blocks. Another list may continue it differently."""
    changed_ranges: list[Range]
    """The items that redaction changes. The list is shared with later checkpoints, so it has later items too."""


_LIST_START = _Checkpoint(1, 1, b"", [])


class ListRedactor:
    def __init__(self, may_need_redaction: Callable[[bytes], bool], seed: int) -> None:
        self._may_need_redaction, self._seed = may_need_redaction, seed
        self._checkpoints: dict[bytes, _Checkpoint] = {}
        self._entry_count = 0

    def redact_list(self, text: bytes, redact_item: Callable[[bytes], bytes], hashed: LongValue | None) -> bytes:
        """Keeps the bytes between items. Raises ValueError or RecursionError if `text` is not a list in UTF-8."""
        view = memoryview(text)
        hashed = hashed or hash_value(view, 0, len(text), self._seed)
        block_count = known_count = len(hashed.digests) - 1  # The last block has the closing bracket.
        checkpoint = None
        while known_count and not (checkpoint := self._checkpoints.get(hashed.digests[known_count - 1])):
            known_count -= 1
        position, item_end, item_digest, known_changes = checkpoint or _LIST_START
        is_object = text.startswith(b"{", position)  # It ends with its brace, while a number may go on.
        if is_after_item := is_object and xxh3_128_digest(view[position:item_end], self._seed) == item_digest:
            position = item_end
        ranges = _find_item_ranges(text, position, is_after_item)
        candidates = [item for item in known_changes if item[0] < position] if known_changes else []
        candidates += self._scan_items(text, ranges)
        parts, changed_ranges, position = list[bytes | memoryview](), [], 0
        for start, end in candidates:
            if (redacted := redact_item(item := text[start:end])) != item:
                parts += [view[position:start], redacted]
                changed_ranges.append((start, position := end))
        if known_count < block_count:
            self._add_checkpoints(view, hashed, range(known_count, block_count), ranges, changed_ranges)
        return b"".join([*parts, view[position:]]) if parts else text

    def _add_checkpoints(
        self, view: memoryview, hashed: LongValue, indexes: range, ranges: list[Range], changed_ranges: list[Range]
    ) -> None:
        self._entry_count += (added_count := len(indexes) + len(changed_ranges))
        if self._entry_count > MAX_CACHE_ENTRIES:
            self._checkpoints, self._entry_count = {}, added_count
        checkpoint = _LIST_START
        for index in indexes:
            if item_count := bisect_right(ranges, (hashed.block_ends[index],)):
                start, end = ranges[item_count - 1]
                if end != checkpoint.item_end:
                    checkpoint = _Checkpoint(start, end, xxh3_128_digest(view[start:end], self._seed), changed_ranges)
                self._checkpoints[hashed.digests[index]] = checkpoint

    def _scan_items(self, text: bytes, ranges: list[Range]) -> list[Range]:
        """Returns those of `ranges` that may need redaction."""
        found: list[Range] = []
        for index in range(0, len(ranges), _ITEMS_PER_SCAN):
            group = ranges[index : index + _ITEMS_PER_SCAN]
            if len(group) == 1 or self._may_need_redaction(text[group[0][0] : group[-1][1]]):
                found += [(start, end) for start, end in group if self._may_need_redaction(text[start:end])]
        return found


def _find_item_ranges(text: bytes, position: int, is_after_item: bool) -> list[Range]:
    """Returns the offsets of the items from `position` on."""
    remainder = (b"[{}" if is_after_item else b"[") + text[position:]
    remainder.decode()  # `split_list` does not validate the text that it skips.
    ranges = []
    for item in split_list(remainder)[is_after_item:]:
        start = separator.end() if (separator := _match_separator(text, position)) else position
        ranges.append((start, position := start + len(item)))
    return ranges
