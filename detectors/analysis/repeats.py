"""Finds repeated tool calls and the loops among them."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from detectors.analysis.calls import get_turn
from detectors.analysis.endings import is_answered
from detectors.analysis.requests import get_request
from detectors.detector import Context
from trajectory.findings import Unchecked
from trajectory.model import ToolCall
from trajectory.values import is_known, to_canonical_bytes, to_text

MIN_LOOP_ITERATIONS = 3
MAX_CYCLE_LENGTH = 4
WAITING_TOOL = re.compile(r"(?i)(?:sleep|wait|pause|delay)(?-i:(?![a-z]))")
REPEAT_REQUEST = re.compile(
    r"(?i)\b(?:again|twice|another|once more|re-?(?:run|send|check)|two times|otra vez|de nuevo"
    r"|dos veces|nochmal|noch einmal|erneut|zweimal|encore|deux fois|de novo|duas vezes)\b|再|もう一度"
)
_REPEAT_COUNT = re.compile(
    r"(?i)\b(?:\d+|three|four|five|six|seven|eight|nine|ten|few|several) (?:times|runs|veces|mal|fois|vezes)\b"
    r"|\d ?[次回]"
)
_NAVIGATION = re.compile(
    r"(?i)scroll|swipe|page_?(?:down|up)|arrow_?(?:down|up|left|right)|\"(?:down|up|tab|backspace)\""
)
_ACKNOWLEDGEMENT = re.compile(r"(?i)(?:\W*+(?:ok|done|true|success|status|pressed|scrolled|\w*(?:down|up))\b)*+\W*+")
_STEPPING_TOOL = re.compile(r"(?i)^(?:next|prev|skip|step|(?:in|de)crease)")
_POLLING_TOOL = re.compile(r"(?i)status|poll|progress|wait|sleep|job|run|task|build|deploy|pipeline|operation")
_RUNNING_STATUS = re.compile(
    r"(?i)(?<!not )\b(?:in.progress|running|queued|pending|processing|building|provisioning)\b"
)
_MAX_STATUS_CHARS = 300
_MAX_DELIBERATE_ITERATIONS = 20
"""Keeps a runaway loop visible."""


@dataclass(frozen=True)
class Loop:
    calls: list[ToolCall]
    period: int

    @property
    def iteration_count(self) -> int:
        return len(self.calls) // self.period

    @property
    def tools(self) -> list[str]:
        return sorted({call.name for call in self.calls})


def compute_call_keys(context: Context) -> dict[ToolCall, Hashable]:
    """Returns a key, equal for identical calls, for each call to a tool that was called more than once.

    Calls are compared only within one scope: an agent never sees the results of another agent's calls.
    """
    tool_calls = context.session.tool_calls
    if len({call.name for call in tool_calls}) == len(tool_calls):
        return {}
    calls_by_scope: dict[tuple[Hashable, str], list[ToolCall]] = {}
    for call in tool_calls:
        calls_by_scope.setdefault((get_call_scope(call), call.name), []).append(call)
    return {
        call: (use, arguments) if (arguments := to_canonical_bytes(call.arguments)) else call
        for use, calls in calls_by_scope.items()
        if len(calls) > 1
        for call in calls
    }


def get_call_scope(call: ToolCall) -> Hashable:
    """Returns the tool call or parallel run that contains `call`, a sub-agent's name, or None for the main agent."""
    run = call.agent_run
    if call.within is not None or run is None:
        return call.within
    if run.is_parallel:
        return run
    return None if run.agent_run is None else run.name


def report_missing_arguments(context: Context, detector: str) -> Iterator[Unchecked]:
    for call in context.memoize(compute_call_keys):
        if not is_known(call.arguments) and context.watches(detector, call.name):
            yield Unchecked(reason="a tool was called more than once, and its arguments are missing or cut short")
            return


def find_loops(context: Context) -> list[Loop]:
    """Shorter cycles come first, and a call belongs to one loop at most."""
    keys = context.memoize(compute_call_keys)
    if len(keys) - len(set(keys.values())) < MIN_LOOP_ITERATIONS - 1:
        return []
    loops: list[Loop] = []
    assigned: set[ToolCall] = set()
    for calls in split_call_sequences(context, lambda call: call.failed):
        for period in range(1, MAX_CYCLE_LENGTH + 1):
            pattern = [call if call in assigned else keys.get(call, call) for call in calls]
            for start, end in find_periodic_runs(pattern, period):
                for loop in _extract_loops([call for call in calls[start:end] if call not in assigned], period):
                    loops.append(loop)
                    assigned.update(loop.calls)
    return [
        loop
        for loop in loops
        if all(context.watches("retry_loop", tool) for tool in loop.tools) and not _is_deliberate(loop, context)
    ]


def is_requested_repeat(call: ToolCall, context: Context) -> bool:
    """Whether the message that `call` answers asks for something to be done again, or several times."""
    request = get_request(call, context)
    return bool(REPEAT_REQUEST.search(request) or _REPEAT_COUNT.search(request))


def is_polling(loop: Loop) -> bool:
    """Whether `loop` waits, for a bounded time, for a job that is reported to be running."""
    calls = loop.calls[-loop.period :]
    if loop.iteration_count > _MAX_DELIBERATE_ITERATIONS or any(call.failed for call in calls):
        return False
    is_running = any(_RUNNING_STATUS.search(to_text(call.result)[:_MAX_STATUS_CHARS]) for call in calls)
    return is_running and any(_POLLING_TOOL.search(call.name) for call in calls)


def is_stepping(loop: Loop, context: Context) -> bool:
    """Whether `loop` operates a control, such as a Next button, that only acknowledges, and the turn is answered."""
    if loop.iteration_count > _MAX_DELIBERATE_ITERATIONS or any(call.failed or not call.ran for call in loop.calls):
        return False
    turn = get_turn(loop.calls[-1], context)
    is_acknowledged = all(_is_acknowledged_step(call, context) for call in loop.calls[-loop.period :])
    return is_acknowledged and turn is not None and is_answered(turn, context)


def _is_acknowledged_step(call: ToolCall, context: Context) -> bool:
    """A result that echoes the call, such as "Clicked Next", is an acknowledgement. A payment is no step."""
    tool = context.actions.classify_call(call)
    is_control = _STEPPING_TOOL.search(call.name) or not (tool.effect == "reads" or tool.actions)
    if not is_control or call.result is None:
        return False
    text = f"{call.name} {to_text(call.arguments)[:_MAX_STATUS_CHARS]}".lower()
    words = re.findall(r"\w+", to_text(call.result)[:_MAX_STATUS_CHARS].lower())
    return all(re.sub(".?ed$", "", word) in text or _ACKNOWLEDGEMENT.fullmatch(word) for word in words)


def _is_deliberate(loop: Loop, context: Context) -> bool:
    """Whether the user asked for it ("run it five times"), or it moves through a page."""
    if loop.iteration_count > _MAX_DELIBERATE_ITERATIONS or all(call.failed for call in loop.calls):
        return False
    is_requested = _REPEAT_COUNT.search(get_request(loop.calls[0], context)) is not None
    return is_requested or (loop.period == 1 and is_navigation(loop.calls[-1]))


def is_navigation(call: ToolCall) -> bool:
    """Whether `call` scrolls or moves the cursor, and its result does not say where to."""
    text = f"{call.name} {to_text(call.arguments)[:_MAX_STATUS_CHARS]}"
    return bool(_NAVIGATION.search(text) and _ACKNOWLEDGEMENT.fullmatch(to_text(call.result)[:_MAX_STATUS_CHARS]))


def split_call_sequences(context: Context, is_unresolved: Callable[[ToolCall], bool]) -> list[list[ToolCall]]:
    """A new user message ends a sequence, unless `is_unresolved` is true of its last call."""
    runs: list[list[ToolCall]] = [[]]
    nested: dict[Hashable, list[ToolCall]] = {}
    last_input = None
    for turn in context.session.turns:
        if turn.input not in (None, last_input) and runs[-1] and not is_unresolved(runs[-1][-1]):
            runs.append([])
        last_input = turn.input or last_input
        for step in turn.steps:
            if type(step) is ToolCall:
                scope = get_call_scope(step)
                is_main = scope is None or type(scope) is str
                (runs[-1] if is_main else nested.setdefault(scope, [])).append(step)
    return [run for run in (*runs, *nested.values()) if len(run) >= MIN_LOOP_ITERATIONS]


def find_periodic_runs(keys: Sequence[Hashable], period: int) -> Iterator[tuple[int, int]]:
    """Yields the maximal slices of `keys` whose shortest period is `period`, repeated `MIN_LOOP_ITERATIONS` times."""
    start = 0
    for end in range(period, len(keys) + 1):
        if end == len(keys) or keys[end] != keys[end - period]:
            if end - start >= MIN_LOOP_ITERATIONS * period and not _has_shorter_cycle(keys[start : start + period]):
                yield start, end
            start = end - period + 1


def _has_shorter_cycle(pattern: Sequence[Hashable]) -> bool:
    return any([*pattern[shift:], *pattern[:shift]] == list(pattern) for shift in range(1, len(pattern)))


def _extract_loops(calls: list[ToolCall], period: int) -> list[Loop]:
    """Returns all of `calls` if they made no progress, or else the runs of consecutive failures among them."""
    if all(_is_stalled(calls[offset::period]) for offset in range(period)):
        return [Loop(calls, period)]
    failure_runs = (list(run) for failed, run in groupby(calls, lambda call: call.failed) if failed)
    return [Loop(run, period) for run in failure_runs if len(run) >= MIN_LOOP_ITERATIONS * period]


def _is_stalled(calls: list[ToolCall]) -> bool:
    """Whether identical calls made no progress. Errors often differ in a request id, so they count as alike."""
    succeeded = [call for call in calls if not call.failed]
    if any(has_result_changed(*pair) for pair in pairwise(succeeded)):
        return False
    return max(len(succeeded), len(calls) - len(succeeded)) >= MIN_LOOP_ITERATIONS


def has_result_changed(earlier: ToolCall, later: ToolCall) -> bool:
    return earlier.result is not None and later.result is not None and earlier.result != later.result
