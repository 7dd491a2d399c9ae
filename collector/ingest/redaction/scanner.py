"""The Hyperscan prefilter that scans every received byte, in a quarter of RE2's time.

Patterns that contain a rare literal share one pass over the data and are almost free. A pattern of character classes
alone needs an automaton that makes another pass, so enumerate its rarest part as literals where possible.
"""

import re
import threading
from collections.abc import Callable
from functools import cached_property, lru_cache, partial

import hyperscan

PatternGroups = tuple[tuple[str, ...], ...]

_ESCAPE_FREE_PATTERN = re.compile(r"(?:[A-Za-z0-9_#:@, |?*+(){}\[\]-]|\\[dwb.-])+")
_WIDE_CLASS = re.compile(r"\[:|\[[^\]]*(?:[^\w\[]-[^\]]|[^a-z\[]-[a-z_]|\+)")  # As [[:punct:]], [ -z], [A-z] and [+].
_compile_lock = threading.Lock()


class SecretScanner(threading.local):
    """Thread-local, since each concurrent scan needs its own scratch space. The first scan waits for compilation."""

    def __init__(self, pattern_groups: PatternGroups) -> None:
        self._pattern_groups = pattern_groups

    @cached_property
    def _scan(self) -> Callable[[bytes, Callable[..., object]], None]:
        with _compile_lock:  # So that a compilation in progress is not repeated.
            database = _compile_database(self._pattern_groups)
        return partial(database.scan, scratch=hyperscan.Scratch(database))

    def has_match(self, data: bytes) -> bool:
        try:
            self._scan(data, _stop_scan)
        except hyperscan.ScanTerminated:
            return True
        return False

    def find_matching_indexes(self, data: bytes) -> set[int]:
        """Returns the indexes in `pattern_groups` of the groups that match `data`."""
        indexes: set[int] = set()
        self._scan(data, lambda index, *_: indexes.add(index))
        return indexes


def derive_hint(pattern: str) -> str | None:
    """Returns a prefilter for the user's `pattern`, or None if it can match characters that JSON may escape."""
    unanchored = pattern.removeprefix("^").removesuffix("$")
    if not _ESCAPE_FREE_PATTERN.fullmatch(unanchored) or _WIDE_CLASS.search(unanchored):
        return None
    try:
        _compile_database(((hint := unanchored.replace(r"\b", ""),),))  # A boundary may not hold on the wire.
    except hyperscan.error:
        return None
    return hint


@lru_cache(maxsize=16)
def _compile_database(pattern_groups: PatternGroups) -> hyperscan.Database:
    database = hyperscan.Database()
    expressions = [pattern.encode() for group in pattern_groups for pattern in group]
    group_indexes = [index for index, group in enumerate(pattern_groups) for _ in group]
    database.compile(expressions, ids=group_indexes, flags=hyperscan.HS_FLAG_SINGLEMATCH)
    return database


def _stop_scan(*match: object) -> bool:
    return True
