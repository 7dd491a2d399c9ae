"""Checks that a later read confirms each write."""

from bisect import bisect_right
from collections.abc import Hashable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal, InvalidOperation
from functools import cache
from typing import Any

from detectors.analysis.masking import is_masked_or_truncated
from detectors.contracts.arguments import get_path_values
from detectors.contracts.outcomes import (
    MISSING_STEPS,
    Outcomes,
    UncheckedRule,
    Violation,
    build_rule_key,
    find_calls,
    has_succeeded,
    list_open_calls,
    matches_tool,
    may_precede_gap,
)
from detectors.contracts.settings import ReadBack, Rules
from detectors.detector import Context, cite, quote
from trajectory.model import ToolCall
from trajectory.values import decode_value, is_known, to_text

MAX_READS = 50  # Compared with each write.
_MAX_DEPTH = 32

_Fields = dict[str, set[Hashable]]


def check_read_back(rules: Rules, context: Context) -> Outcomes:
    for index, requirement in enumerate(rules.read_back):
        key = build_rule_key(rules, "read_back", index)
        if writes := [*list_open_calls(key, context), *filter(has_succeeded, find_calls(requirement.write, context))]:
            yield from _check_writes(requirement, writes, key, context)


def _check_writes(requirement: ReadBack, writes: list[ToolCall], key: str, context: Context) -> Outcomes:
    calls, open_calls = context.session.tool_calls, []
    write_names, read_names = ", ".join(requirement.write), " or ".join(requirement.read)
    rule = f"read_back/{write_names}/{read_names}"
    order = {call: position for position, call in enumerate(calls)}
    reads = [call for call in calls if has_succeeded(call) and matches_tool(call.name, *requirement.read)]
    get_result_fields = cache(lambda read: _collect_fields(read.result) if type(read.result) in (dict, list) else None)
    for write in writes:
        first_index = bisect_right(reads, order.get(write, -1), key=order.__getitem__)
        later_reads, argument_fields = reads[first_index : first_index + MAX_READS], _collect_fields(write.arguments)
        confirmations = {
            _is_confirmed(requirement, write, argument_fields, get_result_fields(read)) for read in later_reads
        }
        if True in confirmations:
            continue
        if may_precede_gap(write, context):
            yield UncheckedRule(rule, MISSING_STEPS)
        elif None in confirmations:
            yield UncheckedRule(rule, "the write's arguments and the read's result have nothing that can be compared")
        elif first_index + MAX_READS < len(reads):
            yield UncheckedRule(rule, f"only the first {MAX_READS} reads after a write are compared")
        else:
            open_calls.append(write)
            note = (
                f"{later_reads[-1].name} returned {quote(later_reads[-1].result)}"
                if later_reads
                else "no successful read follows"
            )
            yield Violation(
                rule, f"no {read_names} confirmed {write_names}", "state_or_memory", "results", cite(write, note)
            )
    if context.scope:
        context.scope.carry_open_calls(key, open_calls)


def _is_confirmed(
    requirement: ReadBack, write: ToolCall, argument_fields: _Fields, result_fields: _Fields | None
) -> bool | None:
    if result_fields is None or (not is_known(write.arguments) and (requirement.same or not requirement.shows)):
        return None
    if not result_fields:  # The read returned an empty result.
        return False
    expected = [(field, {_normalize_value(value)}) for field, value in requirement.shows.items()]
    for path, field in requirement.same.items():
        expected.append((field, {_normalize_value(v) for v in get_path_values(write.arguments, path) if v is not None}))
    expected = expected or [(field, values) for field, values in argument_fields.items() if field in result_fields]
    missing = [
        (values, result_fields.get(field, set()))
        for field, values in expected
        if not values <= result_fields.get(field, set())
    ]
    if any(
        any(map(is_masked_or_truncated, values)) == any(map(is_masked_or_truncated, found)) for values, found in missing
    ):
        return False
    return True if not missing and any(values for _, values in expected) else None


def _collect_fields(value: Any, key: str = "", fields: _Fields | None = None, depth: int = 0) -> _Fields:
    """Returns the values under each key at any depth, including those in JSON strings."""
    fields = {} if fields is None else fields
    structure = decode_value(value) if depth < _MAX_DEPTH else None
    if type(structure) is dict:
        for name, member in structure.items():
            _collect_fields(member, name, fields, depth + 1)
    elif type(structure) is list:
        for item in structure:
            _collect_fields(item, key, fields, depth + 1)
    elif structure is not None:
        fields.setdefault(key, set()).add(_normalize_value(value))
    return fields


def _normalize_value(value: Any) -> Hashable:
    """Returns equal values for 5 and "5.00", and for a time with or without seconds and time zone."""
    text = to_text(value)
    with suppress(InvalidOperation):
        if (number := Decimal(text)).is_finite():
            return number
    with suppress(ValueError):
        return datetime.fromisoformat(text).replace(tzinfo=None)
    return text if is_masked_or_truncated(text) else text.strip().casefold()
