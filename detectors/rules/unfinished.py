import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from detectors.analysis.causes import classify_error, format_error
from detectors.analysis.endings import (
    UNSUPPORTED_LANGUAGE_REASON,
    classify_ending,
    is_quoted_from_write,
    is_unsupported_language,
)
from detectors.analysis.progress import ASKS_USER, is_pending, is_structured_output
from detectors.analysis.promises import find_call_as_text, find_promise
from detectors.analysis.requests import is_requested_text
from detectors.analysis.tool_catalog import HANDOFF_TOOL, build_tool_catalog
from detectors.detector import Context, cite, detector, quote
from detectors.text.messages import split_message
from trajectory.findings import Category, Finding, Layer, Unchecked
from trajectory.model import Guardrail, Handoff, ModelCall, Session, Step, ToolCall, Turn

_TURN_ENDING_TOOL = re.compile(
    r"(?i)end_?(?:call|chat|conversation|turn)|hang_?up|exit_?loop|(?:done|finish|stop|submit|terminate|respond)$"
)
_STEP_LIMIT = re.compile(
    r"(?i)recursion[ _]?limit|GraphRecursion|max(?:imum)?[ _]?(?:turns|iterations?|steps)|request_limit|LlmCallsLimit"
)
_STEP_LIMIT_REPLY = re.compile(
    r"Agent stopped due to (?:max|iteration)|Sorry, need more steps to process"
)  # From LangChain.
_SCHEDULING_TOOL = re.compile(r"(?i)remind|timer|alarm")
_GERUND = re.compile(r"(?:I['’]m |I am )?\w+(?:ing|[ae]ndo)\b")
_MISSING_END_REASON = "the end of a turn may be among what is missing from the session"
_MAX_EMPTY_REPLY_TOKENS = 5  # A reply with no text and more tokens than this is an image, a sound or thinking.


class _Ending(NamedTuple):
    description: str
    category: Category
    layer: Layer
    step: Step
    note: str


@detector("warn")
def unfinished(session: Session, context: Context) -> Iterator[Finding | Unchecked]:
    """A turn ends with no answer.

    Fires when the last model call of a turn was cut off, failed or came back empty, when the agent ran out of steps or
    stopped after a tool call, and when a call that it asked for last has no result. It also fires when the reply
    is a tool call written out as text, or ends on a promise to act at once ("Let me check that.") and no call follows.
    A promise that waits for the user or for a later event does not count, nor does "Playing it now." after the write.

    A pause for approval, a handoff, a triggered guardrail and a tool that ends the turn, such as `ask_user` or
    `end_call`, are proper endings. A turn that is [still running](sessions.md#a-turn-that-has-not-ended) is
    `unchecked`.

    Known false alarms: a tool whose result goes straight to the user, and a pause that leaves no trace until the agent
    resumes, when the finding is withdrawn. Name the tool in `ignore_tools` or `reading.answer_tools`.
    """
    for turn, next_turn in zip_longest(session.turns, session.turns[1:]):
        ending = _classify_ending(turn, next_turn, context)
        if isinstance(ending, Unchecked):
            yield ending
        elif ending and next_turn is None and _may_continue(turn, context):
            context.deferred.add(("unfinished", ""))
            yield Unchecked(reason="the last turn may still be running")
        elif ending:
            yield Finding(
                severity="warn",
                category=ending.category,
                layer=ending.layer,
                summary=f"a turn ended with no answer: {ending.description}",
                evidence=[cite(ending.step, ending.note)],
            )


def _may_continue(turn: Turn, context: Context) -> bool:
    """A turn whose enclosing spans have all ended is over, even if a call that it requested has no result."""
    return not context.session.quiet or ("parent" in turn.gaps and is_pending(context))


def _classify_ending(turn: Turn, next_turn: Turn | None, context: Context) -> _Ending | Unchecked | None:
    """Returns why `turn` has no answer, or None if it ended normally."""
    trailing_steps: list[Step] = []
    for last in reversed(turn.steps):
        if type(last) is ModelCall and last.within is None:
            break
        trailing_steps.append(last)
    else:
        return None if turn.output else Unchecked(reason="a turn has no model call and no recorded answer")
    # An answer from elsewhere shows that this call was auxiliary, such as a classifier's.
    if last.finish_reason == "length" and turn.output in (None, last.reply.text if last.reply else turn.output):
        return _Ending("the reply was cut off", "cost", "results", last, "the model reached its token limit")
    if turn.output and _STEP_LIMIT_REPLY.match(turn.output):
        return _build_step_limit_ending(last, turn.output)
    if turn.output and not (last.reply and last.reply.requests and last.reply.text):
        return _classify_text_ending(last, trailing_steps, turn, context)
    if turn.paused or (next_turn is not None and next_turn.input in (None, turn.input)):  # The request continues.
        return None
    ends_its_trace = next_turn is None or next_turn.trace_id != last.trace_id
    if ends_its_trace and (limit := context.memoize(_find_step_limit_errors).get(last.trace_id)):
        return _build_step_limit_ending(last, limit)
    if any(_is_proper_ending(step, context) for step in trailing_steps):
        return None
    if last.reply and last.reply.requests:
        return _classify_tool_ending(last, trailing_steps, turn, context.session)
    return _classify_reply_ending(last, turn, context)


def _classify_text_ending(
    last: ModelCall, trailing_steps: list[Step], turn: Turn, context: Context
) -> _Ending | Unchecked | None:
    """A reply is no answer if it only writes out or announces a call."""
    if turn.paused or (trailing_steps and any(type(step) in (ToolCall, Handoff) for step in trailing_steps)):
        return None  # The application acted on the text.
    reply = turn.output or ""
    if text := find_call_as_text(turn, context):
        description = "a tool call was written out as text"
    elif last.start < context.memoize(_get_last_call_start):
        return None  # A later turn may have kept the promise.
    elif (text := find_promise(reply, context)) and not is_unsupported_language(reply):
        if _is_kept_or_quoted(text, turn, context):
            return None
        description = "the agent promised to act, and stopped"
    else:
        is_unread = (text or turn is context.session.turns[-1]) and is_unsupported_language(reply)
        return Unchecked(reason=UNSUPPORTED_LANGUAGE_REASON) if is_unread else None
    if is_quoted_from_write(text, turn, context):
        return None
    if not turn.gaps.isdisjoint(("steps", "later_spans")):
        return Unchecked(reason=_MISSING_END_REASON)
    return _Ending(description, "model_reasoning", "selection", last, f"the reply says: {quote(text)}")


def _is_kept_or_quoted(promise: str, turn: Turn, context: Context) -> bool:
    """A handoff keeps a promise. "Playing it now" reports the write before it. With no tools, it may be a draft."""
    if not (calls := [step for step in turn.steps if type(step) is ToolCall]):
        return not context.memoize(build_tool_catalog).names and is_requested_text(turn, context)
    is_progressive = (turn.output or "").lstrip().startswith(promise) and _GERUND.match(promise)
    if (
        (is_progressive or _SCHEDULING_TOOL.search(calls[-1].name))
        and not calls[-1].failed
        and context.actions.classify_call(calls[-1]).effect != "reads"
    ):
        return True
    return any(not call.failed and HANDOFF_TOOL.match(call.name) for call in calls)


def _announces_action(text: str, context: Context) -> bool:
    return any(classify_ending(sentence).label == "immediate" for sentence in split_message(context, text))


def _get_last_call_start(context: Context) -> int:
    return max([call.start for call in context.session.tool_calls], default=0)


def _build_step_limit_ending(last: ModelCall, error_text: str) -> _Ending:
    return _Ending("the agent ran out of steps", "model_reasoning", "selection", last, quote(error_text))


def _find_step_limit_errors(context: Context) -> dict[str, str]:
    """Returns the error text by trace id, for the traces that reached a framework's step limit."""
    failures = ((f.trace_id, format_error(f.error)) for f in context.session.failures if f.tool_call is None)
    return {trace_id: words for trace_id, words in failures if _STEP_LIMIT.search(words)}


def _is_proper_ending(step: Step, context: Context) -> bool:
    if step.within is not None:
        return False
    if type(step) is not ToolCall:
        return type(step) is Handoff or (type(step) is Guardrail and bool(step.triggered))
    if not context.watches("unfinished", step.name):
        return True
    ends_turn = any(names.match(step.name) for names in (HANDOFF_TOOL, ASKS_USER, _TURN_ENDING_TOOL))
    return not step.failed and (ends_turn or is_structured_output(step))


def _classify_tool_ending(
    last: ModelCall, trailing_steps: list[Step], turn: Turn, session: Session
) -> _Ending | Unchecked | None:
    calls = [step for step in trailing_steps if type(step) is ToolCall and step.requested_by is last]
    was_run_later = last.reply is not None and len(calls) < len(last.reply.requests)
    was_answered_later = any(call.ran and call.span_id == last.span_id for call in calls)
    if was_run_later or was_answered_later:
        return None
    if not session.has_id and session.spans == len(session.model_calls):
        return Unchecked(reason="model calls were traced alone, so the turn may go on in another trace")
    if not turn.gaps.isdisjoint(("steps", "later_spans")):
        return Unchecked(reason=_MISSING_END_REASON)
    if dangling := next((call for call in calls if not call.ran), None):
        note = f"{quote(dangling.name)} was asked for, and never ran"
        return _Ending("a tool call was left without a result", "unknown", "results", dangling, note)
    call = next((call for call in calls if call.failed), calls[0])
    category = classify_error(call.error) if call.error else "unknown"
    return _Ending("the agent stopped after a tool call", category, "handling", call, "no model call follows this one")


def _classify_reply_ending(last: ModelCall, turn: Turn, context: Context) -> _Ending | Unchecked | None:
    if last.error is not None:
        note = quote(format_error(last.error) or "the model call failed")
        return _Ending("the model call failed", classify_error(last.error), "results", last, note)
    if last.finish_reason in ("content_filter", "error"):
        note = f"the model stopped with the reason {last.finish_reason}"
        return _Ending("the provider stopped the reply", "unknown", "results", last, note)
    if (replies := turn.replies) and not _announces_action(replies[-1].text, context):
        return None  # It answered beside its last tool call.
    if last.reply and turn.input and "output" not in last.gaps and (last.output_tokens or 0) <= _MAX_EMPTY_REPLY_TOKENS:
        return _Ending("the reply was empty", "model_reasoning", "handling", last, "the model returned no text")
    return None if last.finish_reason == "stop" else Unchecked(reason="a turn's reply was not recorded")
