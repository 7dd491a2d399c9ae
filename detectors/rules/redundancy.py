from collections.abc import Hashable, Iterator
from itertools import accumulate, pairwise

from detectors.analysis.repeats import (
    WAITING_TOOL,
    compute_call_keys,
    find_loops,
    has_result_changed,
    is_navigation,
    is_requested_repeat,
    report_missing_arguments,
)
from detectors.analysis.stalls import find_stalls
from detectors.analysis.tool_catalog import get_public_name
from detectors.detector import Context, cite, detector, quote
from trajectory.findings import Finding, Unchecked
from trajectory.model import Session, ToolCall

Repeat = tuple[ToolCall, ToolCall, str | None]  # A call, the next identical call, and the reason for repeating it.


@detector("info", "warn")
def redundancy(session: Session, context: Context) -> Iterator[Finding | Unchecked]:
    """The agent asks again for what it already has.

    Fires when a tool is called with the same arguments more than once in a session, outside a reported loop. It is
    `warn` when that was waste, and `info` when a failure, a changed result, a write in between, scrolling or the user's
    request explains it. Tools that only wait, such as `sleep`, are left alone.

    Known false alarms: a write whose name does not look like one. Name it in `actions.writes`.
    """
    keys = context.memoize(compute_call_keys)
    if len(set(keys.values())) == len(keys):
        yield from report_missing_arguments(context, "redundancy")
        return
    in_loops = {call for loop in context.memoize(find_loops) for call in loop.calls}
    in_loops.update(*context.memoize(find_stalls))
    calls_by_key: dict[Hashable, list[ToolCall]] = {}
    for call, key in keys.items():
        if call.ran and call not in in_loops and context.watches("redundancy", call.name):
            calls_by_key.setdefault(key, []).append(call)
    repeated = [calls for calls in calls_by_key.values() if len(calls) > 1 and not WAITING_TOOL.match(calls[0].name)]
    writes = (_may_change_state(call, context) for call in session.tool_calls)
    writes_before = dict(zip(session.tool_calls, accumulate(writes, initial=0), strict=False))
    by_tool: dict[str, list[Repeat]] = {}
    for calls in repeated:
        for repeat in _explain_repeats(calls, writes_before, context):
            by_tool.setdefault(get_public_name(calls[0].name, context), []).append(repeat)
    for tool, repeats in by_tool.items():
        yield _build_finding(tool, repeats)
    yield from report_missing_arguments(context, "redundancy")


def _may_change_state(call: ToolCall, context: Context) -> bool:
    return not call.failed and context.actions.classify_call(call).effect == "writes"


def _explain_repeats(calls: list[ToolCall], writes_before: dict[ToolCall, int], context: Context) -> Iterator[Repeat]:
    pairs = list(pairwise(calls))
    last_change = max((index for index, pair in enumerate(pairs) if has_result_changed(*pair)), default=-1)
    for index, (earlier, later) in enumerate(pairs):
        if earlier.failed:
            yield earlier, later, "after a failure"
        elif index <= last_change:
            yield earlier, later, "and its result changed"
        elif writes_before[later] - writes_before[earlier] > _may_change_state(earlier, context):
            yield earlier, later, "after a write"
        elif is_navigation(later):
            yield earlier, later, "to move through a page"
        elif is_requested_repeat(later, context):
            yield earlier, later, "at the user's request"
        else:
            yield earlier, later, None


def _build_finding(tool: str, repeats: list[Repeat]) -> Finding:
    reasons = [reason for _, _, reason in repeats]
    calls = dict.fromkeys(call for earlier, later, _ in repeats for call in (earlier, later))
    explanation = "with nothing to explain it" if None in reasons else reasons[0]
    arguments_description = "the same arguments" if len(calls) == len(repeats) + 1 else "arguments that repeat"
    return Finding(
        subject=tool,
        severity="warn" if None in reasons else "info",
        count=len(calls),
        category="retry" if explanation == "after a failure" else "state_or_memory",
        layer="selection",
        summary=f"{tool} was called {len(calls)} times with {arguments_description}, {explanation}",
        evidence=[cite(call, f"{call.name}({quote(call.arguments)})") for call in calls],
    )
