"""Completes the reader's decision on whether a call failed with what depends on the kind of tool.

It runs before the detectors, so that `ToolCall.failed` means the same to all of them, to the metrics and in the JSON.
"""

import re

from detectors.analysis.causes import format_error
from detectors.analysis.empty_results import NO_RESULTS
from detectors.analysis.tool_catalog import build_tool_catalog
from detectors.claims.outcomes import REFUSAL, Outcome, classify_outcome
from detectors.detector import Context
from trajectory.model import Error, ToolCall
from trajectory.values import to_text

SEARCH_TOOL = re.compile(r"(?i)search|find|look_?up|query|grep|glob|list|retriev")
_NOT_FOUND = re.compile(r"not ?found|no such|(?:not|n't) find|no \w+ available")
_INFRASTRUCTURE = re.compile(
    r"\b(?:tool|function|command|module|index|table|relation|column|collection|database|host|server|endpoint|route"
    r"|model|key|credentials?|token|config\w*|driver|connection|timeout|timed out|404)\b"
)
_QUOTED = re.compile(r"""(?:for|matching)[: ]+["'].*""", re.DOTALL)


def classify_failures(context: Context) -> dict[ToolCall, Outcome]:
    """Updates each call's `error`. Returns the outcome of each call that is not a plain read."""
    if context.session.failures:
        _clear_empty_searches(context)
    outcomes = {}
    for call in context.session.tool_calls:
        tool = context.actions.classify_call(call)
        if tool.effect != "reads" or tool.actions:
            outcome = outcomes[call] = classify_outcome(call, tool)
            if outcome.status == "failed" and outcome.is_certain and call.ran and call.error is None:
                call.error = Error(REFUSAL, to_text(call.result))
    return outcomes


def _clear_empty_searches(context: Context) -> None:
    session = context.session
    empty_searches = {call for call in session.tool_calls if call.error is not None and _is_empty_search(call, context)}
    for call in empty_searches:
        if call.result is None and call.error is not None:
            call.result = format_error(call.error)
        call.error = None
    if empty_searches:
        session.failures = [failure for failure in session.failures if failure.tool_call not in empty_searches]


def _is_empty_search(call: ToolCall, context: Context) -> bool:
    """Whether a tool that does not write reported, as an error, that nothing matched."""
    if call.error is None or context.actions.classify_call(call).effect == "writes":
        return False
    message = _QUOTED.sub("", format_error(call.error).lower().replace("_", " "))
    is_search = SEARCH_TOOL.search(call.name)
    is_empty = NO_RESULTS.search(message) or (is_search and _NOT_FOUND.search(message))
    return (
        bool(is_empty)
        and not _INFRASTRUCTURE.search(message)
        and call not in context.memoize(build_tool_catalog).unknown_calls
    )
