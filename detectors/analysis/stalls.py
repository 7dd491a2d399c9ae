"""Finds runs of tool calls that vary in their arguments and return nothing new."""

import re
from collections import Counter, deque
from collections.abc import Collection, Hashable, Iterable, Iterator
from itertools import islice
from typing import Literal

from detectors.analysis.calls import ResultTexts
from detectors.analysis.empty_results import is_empty_result
from detectors.analysis.repeats import WAITING_TOOL, compute_call_keys, find_loops, get_call_scope, split_call_sequences
from detectors.analysis.requests import carry_requests
from detectors.claims.fields import classify_field, iterate_leaves
from detectors.claims.vocabulary import WORDS
from detectors.detector import Context
from trajectory.model import ToolCall
from trajectory.values import is_known

MIN_STALLED_CALLS = 4
MIN_STALLED_CALLS_BEFORE_SUCCESS = 5
MIN_STALLED_CALLS_ACROSS_TOOLS = 5

_MAX_INTERLEAVED_CALLS = 2
_MAX_SHORT_RESULT_CHARS = 300
_MAX_VALUE_COUNT = 16
_MAX_SOURCE_COUNT, _MAX_SOURCE_CHARS = 8, 50_000
_DURATION = re.compile(r"\b[\d.]{1,12} ?m?s\b")
_NUMBERED_ITEM = re.compile(r"[^\s\d]*\d\S*")
_SINGLE_VALUE = re.compile(r"(?i)[1-9][\d.,]{0,12}|ok|done|true|success")
_TUNING_KEY = re.compile(r"(?i)limit|max|top_?k|timeout|retr[iy]|delay|speed|radius|threshold|depth|pixels|^d[xy]$")

_Effect = Literal["progress", "stalled", "neutral"]


def find_stalls(context: Context) -> list[list[ToolCall]]:
    """Returns each stalled run that is not already reported as a loop of identical calls."""
    carry_requests(context)
    calls = context.session.tool_calls
    if len(calls) < MIN_STALLED_CALLS or len(calls) - len({call.name for call in calls}) < MIN_STALLED_CALLS - 1:
        return []
    if _count_possibly_stalled(calls, context.memoize(ResultTexts)) < MIN_STALLED_CALLS - 1:
        return []
    loop_calls = {call for loop in context.memoize(find_loops) for call in loop.calls}
    inputs = [*context.get_carried_values("inputs"), *(turn.input for turn in context.session.turns)]
    requests = "\n".join(filter(None, inputs))[-_MAX_SOURCE_CHARS:]
    tracker, stalls = _NoveltyTracker(context, requests), []
    for sequence in _split_by_agent(context):
        tracker.forget_results()
        for run, is_recovered in _split_runs(sequence, tracker):
            if _is_stall(run, is_recovered, context) and loop_calls.isdisjoint(run):
                stalls.append(run)
    return stalls


def _count_possibly_stalled(calls: list[ToolCall], texts: ResultTexts) -> int:
    """A cheap upper bound: the calls less those with a long result of a length that no other has, and less those to a
    tool that was called once.
    """
    counts = Counter([call.name for call in calls])
    repeated = [call for call in calls if counts[call.name] > 1]
    lengths = {len(texts[call]) for call in repeated if not call.failed}
    return len(repeated) - sum(length > _MAX_SHORT_RESULT_CHARS for length in lengths)


def _split_by_agent(context: Context) -> Iterator[list[ToolCall]]:
    """A result is new to each sub-agent that has not seen it."""
    for sequence in split_call_sequences(context, lambda call: call.failed or call.result in ([], {})):
        calls_by_scope: dict[Hashable, list[ToolCall]] = {}
        for call in sequence:
            calls_by_scope.setdefault(get_call_scope(call), []).append(call)
        yield from (calls for calls in calls_by_scope.values() if len(calls) >= MIN_STALLED_CALLS)


def _split_runs(calls: list[ToolCall], tracker: "_NoveltyTracker") -> Iterator[tuple[list[ToolCall], bool]]:
    """Yields each run of stalled calls, and whether one of its tools then made progress."""
    run: list[ToolCall] = []
    tool_names: set[str] = set()
    interleaved_count = 0
    for call in calls:
        effect, original = tracker.classify_call(call)
        if effect == "stalled":
            run += [original, call] if original is not None and call.name not in tool_names else [call]
            tool_names.add(call.name)
            interleaved_count = 0
        elif effect == "progress" and run:
            interleaved_count += 1
            if call.name in tool_names or interleaved_count > _MAX_INTERLEAVED_CALLS:
                yield run, call.name in tool_names
                run, tool_names = [], set()
    yield run, False


def _is_stall(run: list[ToolCall], is_recovered: bool, context: Context) -> bool:
    if len(run) < MIN_STALLED_CALLS:
        return False
    counts = Counter(call.name for call in run).values()
    if len({context.memoize(compute_call_keys).get(call, call) for call in run}) == len(counts):
        # No call was reworded, so this may be polling, or a test run that is repeated after each edit.
        is_polling = len(counts) == 1 and not run[-1].failed
        if is_recovered or is_polling:
            return False
    minimum = MIN_STALLED_CALLS_BEFORE_SUCCESS if is_recovered else MIN_STALLED_CALLS
    return max(counts) >= minimum or sum(n for n in counts if n > 1) >= MIN_STALLED_CALLS_ACROSS_TOOLS


class _NoveltyTracker:
    """Remembers the results and arguments seen so far, to decide whether a call returned anything new."""

    def __init__(self, context: Context, requests: str) -> None:
        self._context, self._requests = context, requests
        self._sources: deque[str] = deque(maxlen=_MAX_SOURCE_COUNT)
        self.forget_results()

    def forget_results(self) -> None:
        self._first_calls: dict[str, ToolCall] = {}
        self._write_count = 0
        self._last_failures: dict[str, tuple[int, str]] = {}
        self._used_values: dict[str, set[str]] = {}

    def classify_call(self, call: ToolCall) -> tuple[_Effect, ToolCall | None]:
        """Also returns the earlier call whose result a stalled call repeats."""
        is_recorded = is_known(call.arguments) and (call.failed or call.result is not None)
        if not is_recorded or WAITING_TOOL.match(call.name) or not self._context.watches("retry_loop", call.name):
            return "neutral", None
        has_failed = call.failed
        if not has_failed and self._context.actions.classify_call(call).effect == "writes":
            self._write_count += 1
            self._first_calls.clear()  # Reading again after a write is no repetition.
            return "progress", None
        text = (call.error.message or "") if call.error else self._context.memoize(ResultTexts)[call]
        if has_failed and self._is_changed_failure(call, text):
            return "progress", None
        is_short = len(text) <= _MAX_SHORT_RESULT_CHARS
        keys = {
            str(value): key
            for key, value in islice(iterate_leaves(call.arguments), _MAX_VALUE_COUNT)
            if value is not None
        }
        new_values = self._record_values(call.name, keys)
        original = None
        if not has_failed and not is_empty_result(text):
            original = self._first_calls.setdefault(_remove_echoes(text, keys) if is_short else text, call)
            if original is call:
                self._sources.append(text[:_MAX_SOURCE_CHARS])
                return "progress", None
            if new_values and _SINGLE_VALUE.fullmatch(text):  # Different items may have one price or status.
                return "neutral", None
        may_be_item = new_values and (is_short or has_failed)
        if may_be_item and all(self._is_list_item(value, keys[value], has_failed) for value in new_values):
            return "neutral", None
        return "stalled", original if original and original.name == call.name else None

    def _is_changed_failure(self, call: ToolCall, text: str) -> bool:
        """Whether a write changed how the tool fails, as an edit does for a test run."""
        failure = self._write_count, _DURATION.sub("", text[-_MAX_SOURCE_CHARS:])
        write_count, previous_text = self._last_failures.get(call.name, failure)
        self._last_failures[call.name] = failure
        return write_count != failure[0] and previous_text != failure[1]

    def _record_values(self, tool_name: str, values: Collection[str]) -> list[str]:
        """Returns the values that no earlier call to the tool had, or none for its first call."""
        used = self._used_values.setdefault(tool_name, set())
        new_values = [value for value in values if value not in used] if used else []
        used.update(values)
        return new_values

    def _is_list_item(self, value: str, key: str, has_failed: bool) -> bool:
        """Whether `value` is the next id, date or named item of a list, as opposed to a rewording."""
        if _TUNING_KEY.search(key):
            return False
        if _NUMBERED_ITEM.fullmatch(value) and (not has_failed or classify_field(key) == "id"):
            return True
        if any(value.lower() in names for names in (*WORDS.months, *WORDS.weekdays)):
            return True
        return any(value in source for source in (self._requests, *self._sources))


def _remove_echoes(result: str, arguments: Iterable[str]) -> str:
    for argument in arguments:
        result = result.replace(argument, "") if len(argument) > 3 else result
    return result
