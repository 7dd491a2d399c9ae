"""Arguments that a tool replaced by other values, as a capped amount or the nearest free time."""

from typing import Any

from detectors.claims import mentions
from detectors.claims.fields import classify_field
from detectors.claims.vocabulary import split_name
from trajectory.model import ToolCall

_QUANTITY_KEYS = frozenset({"quantity", "qty", "count"})
_FULFILLED_WORDS = frozenset(
    "actual applied approved charged credited filled granted ordered paid refunded reserved transferred".split()
)
_SUCCESS_STATUSES = frozenset({"ok", "success", "done", "completed", "updated"})
_INCREMENT_VERBS = frozenset({"add", "adjust", "increment", "increase", "top", "deposit", "award"})
_UNIT_RATIOS = (1, 60, 100, 1000, 3600)
_MAX_NUMBER = 10**15
_MAX_CODE_CHARS = 3


def find_overrides(call: ToolCall, result: Any) -> dict[str, str]:
    """For each argument that was replaced, the key of `result` that has its new value."""
    if type(arguments := call.arguments) is not dict or type(result) is not dict:
        return {}
    if any(result.get(key, arguments[key]) != arguments[key] for key in ("unit", "currency") if key in arguments):
        return {}
    found = ((key, _find_replacement(call, key, value, result)) for key, value in arguments.items())
    return {key: result_key for key, result_key in found if result_key}


def _find_replacement(call: ToolCall, key: str, value: Any, result: dict[str, Any]) -> str | None:
    if key not in result:
        is_quantity = _is_number(value) and (classify_field(key) == "amount" or key in _QUANTITY_KEYS)
        return _find_shortfall(key, value, result) if is_quantity else None
    if (other := result[key]) == value or key == "type" or classify_field(key) in ("id", "free"):
        return None
    if result.get(f"target_{key}") == value:  # `key` has the current state.
        return None
    if _is_number(value) and _is_number(other):
        is_total = other > value and not _INCREMENT_VERBS.isdisjoint(split_name(call.name))
        return None if is_total or _is_rescaled(value, other) else key
    return key if type(value) is type(other) is str and _is_other_text(value, other) else None


def _find_shortfall(key: str, value: float, result: dict[str, Any]) -> str | None:
    """A key such as `refunded` or `amount_refunded` with less than `value`. `fee_charged` is another amount."""
    allowed = _FULFILLED_WORDS.union(split_name(key))
    names = [name for name in result if (words := split_name(name)) and allowed.issuperset(words)]
    name = names[0] if len(names) == 1 else None
    return name if name and _is_number(result[name]) and value / 100 < result[name] < value else None


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < _MAX_NUMBER


def _is_rescaled(value: float, other: float) -> bool:
    low, high = sorted((value, other))
    return any(round(low * ratio, 2) == round(high, 2) for ratio in _UNIT_RATIOS)


def _is_other_text(value: str, other: str) -> bool:
    """Not another spelling, nor a code for a name, as `DE` for `Germany` or `C024BE91L` for `general`."""
    given, returned = value.lower(), other.lower()
    if any(map(str.isdigit, given + returned)):
        return _is_other_figure(given, returned)
    is_code = len(returned) <= _MAX_CODE_CHARS < len(given) or value[:1].isupper() != other[:1].isupper()
    is_reformatted = returned in given or (given in returned and not returned.replace("_", "").isalpha())
    return not (is_code or is_reformatted or returned in _SUCCESS_STATUSES)


def _is_other_figure(given: str, returned: str) -> bool:
    """Two dates or two times are compared as such. Anything else must have one shape, as two seats do."""
    dates = [set[Any]().union(*mentions.find_dates(text)) for text in (given, returned)]
    times = [{minute for time in mentions.find_times(text) for minute in time.minutes} for text in (given, returned)]
    if comparable := [(left, right) for left, right in (dates, times) if left and right]:
        return any(left.isdisjoint(right) for left, right in comparable)
    is_same_shape = len(given) == len(returned) and mentions.get_id_shape(given) == mentions.get_id_shape(returned)
    return is_same_shape and mentions.normalize_id(given) != mentions.normalize_id(returned)
