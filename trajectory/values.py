"""Decoding and conversion of recorded values, such as tool arguments and results."""

import ast
import gc
import hashlib
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

TRUNCATION_MARK = "…[cut by Sidelong]"
TRUNCATION_ATTRIBUTE = "sidelong.cut"
PLACEHOLDERS = ("__REDACTED__", "[REDACTED]", "<REDACTED>", "<elided>")  # Written with content capture off.
MAX_DEPTH = 200
MAX_WRAPPERS = 8  # The maximum number of wrappers removed from one value.
MAX_NAME_LENGTH = 256
_MAX_COUNTED_LENGTH = 4096
_JSON_START_CHARACTERS = frozenset('{["')
MAX_REPR_LENGTH = 200_000  # Python's parser needs about a hundred times that in memory.

_decode_json = msgspec.json.Decoder().decode
_split_at_strings = re.compile(r"""('(?:[^'\\]++|\\[\\nrt])*+'|"(?:[^"\\]++|\\[\\nrt])*+")""").split
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class UnreadableText(str):
    """Text that was truncated, or that starts like JSON and is invalid. It is never treated as equal to another
    value.
    """


def decode_value(value: Any) -> Any:
    """Parses `value` as JSON, JSON within a JSON string, or a Python repr. Returns any other `value` unchanged.

    Returns None for one of `PLACEHOLDERS`.
    """
    while type(value) is str:
        text = value
        if text.lstrip()[:1] not in _JSON_START_CHARACTERS:
            return UnreadableText(text) if text.endswith(TRUNCATION_MARK) else None if text in PLACEHOLDERS else text
        try:
            value = _decode_json(text)
        except (ValueError, RecursionError):
            return _decode_non_json(text)
        if may_be_too_deep(text) and is_too_deep(value):
            return UnreadableText(text)
    return value


def may_be_too_deep(text: str) -> bool:
    """A cheap test of JSON before `is_too_deep`. Counting is slower than that function on a long text."""
    if len(text) <= 2 * MAX_DEPTH:
        return False
    return len(text) > _MAX_COUNTED_LENGTH or text.count("{") + text.count("[") >= MAX_DEPTH - 1


def is_too_deep(value: Any) -> bool:
    """Whether `value` nests deeper than `MAX_DEPTH`, so that recursive code could overflow the stack.

    Only for plain JSON values: other objects refer to their classes, and through them to everything.
    """
    level, depth = [value], 0
    while level and depth < MAX_DEPTH:
        level, depth = gc.get_referents(*level), depth + 1  # Lists the members of every container in C.
    return bool(level)


def _decode_non_json(text: str) -> Any:
    if text in PLACEHOLDERS:
        return None
    if len(text) <= MAX_REPR_LENGTH:
        with suppress(ValueError, RecursionError):
            return UnreadableText(text) if is_too_deep(value := _parse_simple_repr(text)) else value
        with suppress(ValueError):
            return parse_repr(text.strip())
    opening = text.lstrip()[1:].lstrip()[:1]
    starts_like_json = text.lstrip()[0] == "{" or opening in "{[\"'" or text.startswith('"{')
    return UnreadableText(text) if starts_like_json or text.endswith(TRUNCATION_MARK) else text


def _parse_simple_repr(text: str) -> Any:
    """Most reprs differ from JSON only in quotes, True, False and None. Python's parser is ten times slower."""
    segments = _split_at_strings(text)
    unquoted = "'".join(segments[::2])
    if '"' in unquoted or unquoted.count("'") != len(segments) // 2:
        raise ValueError
    segments[::2] = unquoted.replace("True", "true").replace("False", "false").replace("None", "null").split("'")
    segments[1::2] = [quoted[1:-1].replace('"', '\\"') for quoted in segments[1::2]]
    return _decode_json('"'.join(segments))


def parse_repr(text: str, rewrite: Callable[[ast.AST], ast.AST] = lambda tree: tree) -> Any:
    """Returns the JSON value whose Python repr is `text`. Raises ValueError."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return _decode_json(msgspec.json.encode(ast.literal_eval(rewrite(ast.parse(text, mode="eval")))))
    except (SyntaxError, TypeError, MemoryError, RecursionError) as error:
        raise ValueError from error


def is_known(value: Any) -> bool:
    return value is not None and type(value) is not UnreadableText


def to_canonical_bytes(value: Any) -> bytes | None:
    """Returns bytes that are equal for equal values in any key order, or None if `value` is not known."""
    return _encode_sorted(value) if is_known(value) else None


def to_text(value: Any) -> str:
    return str(value) if isinstance(value, str) else msgspec.json.encode(value).decode()


def to_name(text: str) -> str:
    """Returns `text` in a form that is valid as a database key and in a URL. Distinct inputs stay distinct."""
    if len(text) <= MAX_NAME_LENGTH and "\0" not in text:
        return text
    digest = hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
    return f"{text[: MAX_NAME_LENGTH - 17]}~{digest}".replace("\0", "\ufffd")


def to_count(value: Any) -> int | None:
    """Converts a number or numeric string to a non-negative integer, or returns None."""
    if type(value) is int:
        return value if value >= 0 else None
    try:
        return to_count(int(float(value))) if value is not None else None
    except (TypeError, ValueError, OverflowError):
        return None


def get_member(value: Any, *keys: str) -> Any:
    """Returns the first non-null value of `keys` in `value`, or None if there is none or `value` is not a dict."""
    if type(value) is dict:
        for key in keys:
            if key in value and (found := value[key]) is not None:
                return found
    return None


def to_label(value: Any) -> str | None:
    """Converts a name or an id of any type to a string, or an empty value to None."""
    return str(value) if value else None


def to_bool(value: Any) -> bool | None:
    """Converts a boolean or its string form, or returns None."""
    return {"true": True, "false": False}.get(str(value).lower())
