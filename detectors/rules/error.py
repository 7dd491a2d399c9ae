import re
from collections import Counter
from collections.abc import Hashable, Iterator

from detectors.analysis.calls import get_turn, list_turn_calls
from detectors.analysis.causes import classify_error, format_error
from detectors.analysis.endings import APOLOGY, is_answered
from detectors.analysis.progress import is_agent_working
from detectors.analysis.recovery import find_unrecovered_failures
from detectors.analysis.requests import get_request
from detectors.analysis.signatures import MAX_CLASSIFIED_FAILURES, count_signatures
from detectors.analysis.tool_catalog import build_tool_catalog, get_public_name
from detectors.claims.fields import iterate_leaves
from detectors.detector import Context, cite, detector, pluralize, quote
from trajectory.findings import Category, Finding, Layer, Severity
from trajectory.model import Failure, Session, ToolCall, Turn
from trajectory.values import to_text

_MIN_CRITICAL_FAILURES = 3
_MIN_CRITICAL_FAILURES_WHILE_RUNNING = 10
_MAX_NAMED_TOOLS = 5
_PROBE_TOOL = re.compile(r"(?i)probe|(?<![a-z])ping|health_?check|uptime")
_REJECTED_INPUT = re.compile(r"(?i)invalid|incorrect|wrong|expired|not valid|mismatch|(?:not|n't) match")


@detector("info", "warn", "critical")
def error(session: Session, context: Context) -> Iterator[Finding]:
    """Something failed.

    Fires on a span with an error status or `error.type`, and on a tool result that is itself a failure:
    `{"error": …}`, `isError`, `ok: false`, "Error: …". One finding counts all of a session's failures. Its category is
    the commonest cause that the errors name.

    A failure is recovered when a later call to the same tool succeeds, or one to another tool for the same job, or a
    retry of the model call or request. A write to another record id is no recovery, unless the error rejected the id.
    The finding is `info` when all were recovered, `critical` from three that were
    not, and `warn` in between. While the agent is still at work on the turn, `critical` takes ten.

    Ordinary failures do not count towards `critical`:

    - A health check, or a read whose target is not found, if the tool works for other targets or the user named it.
    - A failed read, if another call of the turn succeeded and the reply answers without an apology or giving up.
    - A failing test run, if the turn has a reply with no apology.
    - The rejection of a value that the user typed, such as a one-time code, if the agent replies and does not retry.

    A failure that propagates to its parents counts once. A search that finds nothing is no failure. Nor is control
    flow, such as `GraphInterrupt`; add your own exceptions to `reading.control_flow`.

    Known false alarms: a recovery through a tool with an unrelated name. Name the failing tool in `ignore_tools`.
    """
    failures = [f for f in session.failures if f.tool_call is None or context.watches("error", f.tool_call.name)]
    counted = failures  # Those of the turns before a window count towards the severity only.
    if scope := context.scope:
        failures = [failure for failure in failures if failure.trace_id not in scope.window.foreign_ids]
        counted = [failure for failure in counted if failures and failure.start <= failures[-1].start]
    if failures:
        tools = list(dict.fromkeys(get_public_name(f.tool_call.name, context) for f in failures if f.tool_call))
        sources = f", in {', '.join(tools[:_MAX_NAMED_TOOLS])}" if tools else ""
        has_more = tools and (len(tools) > _MAX_NAMED_TOOLS or any(f.tool_call is None for f in failures))
        causes = Counter(_classify_failure(failure, context) for failure in failures[:MAX_CLASSIFIED_FAILURES])
        category, layer = max(causes, key=lambda cause: (cause[0] != "unknown", causes[cause]))
        unrecovered = find_unrecovered_failures(counted, context)
        yield Finding(
            severity=_get_severity(unrecovered, context),
            count=len(failures),
            category=category,
            layer=layer,
            summary=f"{pluralize(len(failures), 'failure')}{sources}{' and elsewhere' if has_more else ''}",
            evidence=[cite(failure, _describe_failure(failure)) for failure in failures],
            error_signature=count_signatures(unrecovered or failures, context).most_common(1)[0][0],
        )


def _get_severity(unrecovered: list[Failure], context: Context) -> Severity:
    if len(unrecovered) < _MIN_CRITICAL_FAILURES:
        return "warn" if unrecovered else "info"
    if len(unrecovered := _remove_ordinary_failures(unrecovered, context)) < _MIN_CRITICAL_FAILURES:
        return "warn"
    turns, is_working = context.session.turns, is_agent_working(context)
    may_recover = is_working or any("later_spans" in turn.gaps for turn in turns[-1:])
    if may_recover and len(unrecovered) < _MIN_CRITICAL_FAILURES_WHILE_RUNNING:
        turn_start = turns[-1].steps[0].start
        if sum(failure.start < turn_start for failure in unrecovered) < _MIN_CRITICAL_FAILURES:
            if is_working:
                context.deferred.add(("error", ""))
            return "warn"
    return "critical"


def _remove_ordinary_failures(failures: list[Failure], context: Context) -> list[Failure]:
    """Only a test run may be repeated with the same arguments and stay ordinary."""
    working_tools = {call.name for call in context.session.tool_calls if call.ran and not call.failed}
    ordinary: dict[Hashable, Failure] = {}
    for failure in failures[:MAX_CLASSIFIED_FAILURES]:
        if (call := failure.tool_call) is None:
            continue
        turn, tool = get_turn(call, context), context.actions.classify_call(call)
        is_absent = _classify_failure(failure, context)[0] == "retrieval_miss"
        is_probe = _PROBE_TOOL.search(call.name) or (
            is_absent and (call.name in working_tools or _is_named(call, context))
        )
        if turn and turn.output and tool.actions == {"test"} and not APOLOGY.search(turn.output):
            ordinary[call] = failure
        elif (
            (is_probe and tool.effect != "writes")
            or (turn and tool.effect == "reads" and is_answered(turn, context))
            or (turn and _is_rejected_input(call, turn))
        ):
            ordinary.setdefault((call.name, to_text(call.arguments)), failure)
    ordinary_ids = set(map(id, ordinary.values()))
    return [failure for failure in failures if id(failure) not in ordinary_ids]


def _is_named(call: ToolCall, context: Context) -> bool:
    """Whether the user's message has each argument of `call`."""
    values, request = [str(value) for _, value in iterate_leaves(call.arguments)], get_request(call, context)
    return bool(values) and all(value in request for value in values)


def _is_rejected_input(call: ToolCall, turn: Turn) -> bool:
    """Whether `call` passed on a value from the user, such as a one-time code, and the agent replied with no retry."""
    error = call.error
    if not (turn.output and error and _REJECTED_INPUT.search(format_error(error))):
        return False
    has_user_value = any(str(value) in (turn.input or "") for _, value in iterate_leaves(call.arguments) if value)
    is_only_failure = sum(each.failed for each in list_turn_calls(turn)) == 1
    return has_user_value and is_only_failure and classify_error(error) == "unknown"


def _classify_failure(failure: Failure, context: Context) -> tuple[Category, Layer]:
    if failure.tool_call in context.memoize(build_tool_catalog).unknown_calls:
        return "model_reasoning", "selection"
    category = classify_error(failure.error)
    return category, "arguments" if category == "tool_schema" and failure.tool_call else "results"


def _describe_failure(failure: Failure) -> str:
    cause = ": ".join(filter(None, (failure.error.kind, failure.error.message)))
    return quote(f"{failure.name} failed: {cause}" if cause else f"{failure.name} failed")
