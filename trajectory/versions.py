"""The order of agent versions."""

import re

_NUMERIC_VERSION = re.compile(
    r"(?i)([a-z_-]*?)v?(\d{1,18}(?:[.-]\d{1,18})+|\d{1,6})"
    r"(?:[-.]?(a|b|alpha|beta|rc|pre|dev)\.?(\d{0,9}))?(?:\+.*)?"
)

VersionKey = tuple[tuple[int, ...], tuple[int, str, int]]


def _parse_version(version: str) -> tuple[str, VersionKey] | None:
    """Returns the prefix and the sort key of a version such as `1.5.0`, `v12`, `app-2.0rc1` or `2026-10-13`."""
    if (match := _NUMERIC_VERSION.fullmatch(version)) is None:
        return None
    prefix, release, stage, stage_number = match.groups()
    if release.isdigit() and (stage or re.fullmatch("(?i)[a-f]+", prefix)):  # It may be a commit hash.
        return None
    numbers = [int(number) for number in re.split("[.-]", release)]
    while numbers and numbers[-1] == 0:
        numbers.pop()
    return prefix, (tuple(numbers), (0, stage.lower(), int(stage_number or 0)) if stage else (1, "", 0))


def compare_versions(left: str, right: str) -> int | None:
    """Negative if `left` is older than `right`. None if their text gives no order, as with commit hashes."""
    left_parsed, right_parsed = _parse_version(left), _parse_version(right)
    if left_parsed is None or right_parsed is None or left_parsed[0] != right_parsed[0]:
        return None
    return (left_parsed > right_parsed) - (left_parsed < right_parsed)
