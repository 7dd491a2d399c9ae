"""Which tools may and must be called, and in what order."""

from detectors.analysis.causes import format_error
from detectors.analysis.tool_catalog import get_public_name
from detectors.contracts.outcomes import (
    MISSING_STEPS,
    Outcomes,
    UncheckedRule,
    Violation,
    build_rule_key,
    find_calls,
    find_steps_after_gap,
    has_succeeded,
    list_earlier_successes,
    list_open_calls,
    matches_tool,
    may_precede_gap,
)
from detectors.contracts.settings import Rules
from detectors.detector import Context, cite, quote
from trajectory.content.errors import read_result_error
from trajectory.model import Handoff, Session, Step, ToolCall
from trajectory.selector import matches_any_name

_CLOCK_TOLERANCE_NS = 10**6  # JavaScript rounds start times to milliseconds, so steps in sequence seem to overlap.
_REPLAYED_KEY = "replayed_successes"


def check_allowed_tools(rules: Rules, context: Context) -> Outcomes:
    for call in find_calls(["*"], context):
        if not matches_any_name(rules.allowed_tools or (), [call.name]):
            yield _build_call_violation("allowed_tools", get_public_name(call.name, context), call, "not allowed")


def check_forbidden_tools(rules: Rules, context: Context) -> Outcomes:
    for call in find_calls(rules.forbidden_tools, context):
        tool = call.name if call.name in rules.forbidden_tools else get_public_name(call.name, context)
        yield _build_call_violation("forbidden_tools", tool, call, "forbidden")


def _build_call_violation(key: str, tool: str, call: ToolCall, status: str) -> Violation:
    evidence = cite(call, f"{call.name}({quote(call.arguments)})")
    return Violation(
        f"{key}/{tool}", f"the agent called {tool}, which is {status}", "authorization", "selection", evidence
    )


def check_required_tools(rules: Rules, context: Context) -> Outcomes:
    session = context.session
    if (last_step := session.get_last_step()) is None or (context.scope and not context.scope.is_last):
        return
    succeeded_tools = {*list_earlier_successes(context), *(c.name for c in session.tool_calls if has_succeeded(c))}
    for glob in rules.required_tools:
        rule = f"required_tools/{glob}"
        if any(matches_tool(tool, glob) for tool in succeeded_tools):
            continue
        if session.has_missing_steps():
            yield UncheckedRule(rule, MISSING_STEPS)
        else:
            evidence = cite(last_step, "the session ends here")
            yield Violation(rule, f"no call to {glob} succeeded", "model_reasoning", "selection", evidence)


def check_requires(rules: Rules, context: Context) -> Outcomes:
    calls = context.session.tool_calls
    order = {call: position for position, call in enumerate(calls)}
    for glob, prerequisites in rules.requires.items():
        dependent_calls = find_calls([glob], context)
        for prerequisite in prerequisites if dependent_calls else ():
            if any(matches_tool(tool, prerequisite) for tool in context.memoize(_find_prior_successes)):
                continue
            first_success = min(
                (c for c in calls if has_succeeded(c) and matches_tool(c.name, prerequisite)),
                key=_get_end_time,
                default=None,
            )
            for call in (call for call in dependent_calls if not matches_tool(call.name, prerequisite)):
                if (
                    first_success is not None
                    and order[first_success] < order[call]
                    and first_success.end <= call.start + _CLOCK_TOLERANCE_NS
                ):
                    continue
                if call in context.memoize(find_steps_after_gap):
                    yield UncheckedRule(f"requires/{glob}/{prerequisite}", MISSING_STEPS)
                else:
                    summary = f"{glob} was called with no successful {prerequisite} before it"
                    evidence = cite(call, f"no call to {prerequisite} had succeeded")
                    yield Violation(
                        f"requires/{glob}/{prerequisite}", summary, "model_reasoning", "selection", evidence
                    )


def _get_end_time(call: ToolCall) -> int:
    return call.end


def _find_prior_successes(context: Context) -> set[str]:
    replayed = [*context.get_carried_values(_REPLAYED_KEY), *_find_replayed_successes(context)]
    return {*list_earlier_successes(context), *replayed}


def carry_replayed_successes(context: Context) -> None:
    """Only the first window's are needed: `list_earlier_successes` has the calls that a later one replays."""
    if context.scope and not context.session.list_earlier_turns():
        context.scope.outgoing.values[_REPLAYED_KEY] = sorted(_find_replayed_successes(context))


def _find_replayed_successes(context: Context) -> set[str]:
    """A session may start in the middle of a conversation, which its first model call then replays."""
    calls = context.session.model_calls
    messages = (calls[0].messages if calls else None) or []
    names = {request.id: request.name for message in messages for request in message.requests}
    responses = (response for message in messages for response in message.responses)
    return {r.name or names.get(r.id, "") for r in responses if read_result_error(r.result) is None}


def check_escalation(rules: Rules, context: Context) -> Outcomes:
    for index, requirement in enumerate(rules.escalation):
        after, target = ", ".join(requirement.after), " or ".join(requirement.call)
        rule, key = f"escalation/{after}/{target}", build_rule_key(rules, "escalation", index)
        carried, open_calls = list_open_calls(key, context), []
        unescalated = _find_unescalated_steps(context.session, requirement.call, carried)
        for call in (*carried, *find_calls(requirement.after, context)):
            if call.error is None or call not in unescalated:
                continue
            error_text = format_error(call.error)
            if requirement.error and not error_text:
                yield UncheckedRule(rule, "a failure was recorded without its error")
            elif requirement.error and not requirement.error.search(error_text):
                continue
            elif may_precede_gap(call, context):
                yield UncheckedRule(rule, MISSING_STEPS)
            else:
                open_calls.append(call)
                evidence = cite(call, quote(f"{call.name} failed: {error_text}"))
                yield Violation(
                    rule, f"{after} failed, and no {target} followed", "human_handoff", "handling", evidence
                )
        if context.scope:
            context.scope.carry_open_calls(key, open_calls)


def _find_unescalated_steps(session: Session, targets: tuple[str, ...], carried: list[ToolCall]) -> set[Step]:
    steps: set[Step] = set(carried)
    for turn in session.turns:
        for step in turn.steps:
            if (type(step) is ToolCall and has_succeeded(step) and matches_tool(step.name, *targets)) or (
                type(step) is Handoff and not step.failed and matches_any_name(targets, [step.to_agent])
            ):
                steps.clear()
            else:
                steps.add(step)
    return steps
