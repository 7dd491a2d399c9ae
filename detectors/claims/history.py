"""The calls and requests of a session up to the reply that is being checked."""

from functools import cached_property
from typing import Any

from msgspec.structs import replace

from detectors.actions import Tool
from detectors.analysis.failures import classify_failures
from detectors.claims.call_record import MAX_CALL_CHARS, CallRecord
from detectors.claims.effects import compute_write_logit
from detectors.claims.outcomes import DONE, classify_outcome
from detectors.claims.reply import Reply
from detectors.claims.requests import Request, parse_request
from detectors.claims.vocabulary import (
    NO_ACTIONS,
    is_past_form,
    stem_words,
)
from detectors.detector import Context
from trajectory.content.errors import read_result_error
from trajectory.messages import Message
from trajectory.model import Handoff, ModelCall, Retrieval, Step, ToolCall, Turn
from trajectory.values import get_member, to_text

MAX_SEARCHED_CALLS = 100
"""How many writes, and how many reads, a claim is compared with. It keeps a session's cost linear."""

_MAX_STATE_CHARS = 2500
_CODE_KEYS = ("otp", "tan", "pin", "code")
_GUEST_KEYS = ("participants", "attendees", "guests", "invitees")
_CLEAR_READ_LOGIT = -3
_MAX_TOOLS = 1000
_MAX_REPLAYED_REPLIES = 10
_HANDOFF = Tool("writes", frozenset({"handoff"}))


class History:
    def __init__(self, context: Context) -> None:
        session = self.session = context.session
        self._context, self._actions = context, context.actions
        self._outcomes = context.memoize(classify_failures)
        self.turns: list[Turn] = []
        self.recent: list[CallRecord] = []
        """The calls since the last reply that a claim may be about."""
        self.lacks_earlier_calls = any("input" in call.gaps for call in session.model_calls[:1])
        self.reported_actions = NO_ACTIONS
        """The actions whose claims already have a finding."""
        self._earlier: list[CallRecord] = []
        self._pending: list[CallRecord] = []
        self._reads: list[tuple[ToolCall, int]] = []
        self._read_records: dict[ToolCall, CallRecord] = {}
        self._requests: dict[int, Request] = {}
        self._replies: dict[int, Reply] = {}

    @property
    def turn_index(self) -> int:
        return len(self.turns) - 1

    def add_turn(self, turn: Turn) -> None:
        if self.turns and self.turns[-1].output is not None:
            self._earlier += self.recent
            self.recent = []
        self.turns.append(turn)
        self.lacks_earlier_calls |= not turn.gaps.isdisjoint(("earlier_turns", "steps"))
        for step in turn.steps:
            if type(step) is not ModelCall:
                self._add_step(step)

    def list_record_lists(self) -> list[list[dict[str, Any]]]:
        """The results of the latest look-ups that are lists of several records."""
        results = (call.result for call, _ in self._reads[-_MAX_REPLAYED_REPLIES:] if type(call.result) is list)
        return [result for result in results if len(result) > 1 and all(type(item) is dict for item in result)]

    def _add_step(self, step: Step) -> None:
        if type(step) is ToolCall:
            self._add_call(step, self._actions.classify_call(step))
        elif type(step) is Retrieval:
            self._reads.append((_convert_to_call(step, "search", step.documents), self.turn_index))
        elif type(step) is Handoff:
            self._add_call(_convert_to_call(step, "handoff", ""), _HANDOFF)

    def _add_call(self, call: ToolCall, tool: Tool) -> None:
        is_read = tool.effect == "reads" and not tool.actions
        if is_read and tool.is_presumed and compute_write_logit(call) > 0:
            is_read, tool = False, replace(tool, effect="unknown")
        if is_read:
            self._reads.append((call, self.turn_index))
            if not (self._pending and (tool.is_verification or get_member(call.arguments, *_CODE_KEYS))):
                return
        if "create" in tool.actions and get_member(call.arguments, *_GUEST_KEYS):
            tool = replace(tool, actions=tool.actions | {"invite"})
        record = CallRecord(call, tool, self.turn_index, self._outcomes.get(call) or classify_outcome(call, tool))
        if record.is_pending and not is_read:
            self._pending = [*self._pending[-MAX_SEARCHED_CALLS:], record]
        elif record.is_done and self._pending:
            self._complete_pending_call(record)
        if not is_read:
            self.recent.append(record)
            if len(self.recent) > MAX_SEARCHED_CALLS:
                self._earlier.append(self.recent.pop(0))

    def _complete_pending_call(self, step: CallRecord) -> None:
        """A further step completes the pending call whose action its result names, or else the latest one."""
        if not (step.tool.is_verification or step.tool.is_general or not step.tool.actions):
            self._pending = [record for record in self._pending if record.call.name != step.call.name]
            return
        named = [record for record in self._pending if not record.tool.actions.isdisjoint(step.stated_actions)]
        record = (named or self._pending)[-1]
        self._pending.remove(record)
        record.outcome, record.completion = DONE, step.call
        if record not in self.recent:
            record.turn_index = self.turn_index
            self.recent.append(record)

    def list_earlier_calls(self) -> list[CallRecord]:
        """The calls before the last reply that a claim may be about."""
        replayed = [record for record in self._replayed if record.tool.effect != "reads" or record.tool.actions]
        return replayed[-MAX_SEARCHED_CALLS:] + self._earlier[-MAX_SEARCHED_CALLS:]

    def list_successes(self) -> list[CallRecord]:
        return [record for record in self.list_earlier_calls() + self.recent if record.is_done]

    def list_reads(self) -> list[CallRecord]:
        """The successful look-ups."""
        self._read_records = {
            call: self._read_records.get(call) or CallRecord(call, self._actions.classify_call(call), turn_index)
            for call, turn_index in self._reads[-MAX_SEARCHED_CALLS:]
        }
        replayed = [record for record in self._replayed[-MAX_SEARCHED_CALLS:] if record.tool.effect == "reads"]
        return [record for record in (*replayed, *self._read_records.values()) if record.call.error is None]

    def list_reads_after(self, record: CallRecord) -> list[CallRecord]:
        has_later_read = self._reads and self._reads[-1][0].start > record.call.start
        return [read for read in self.list_reads() if read.call.start > record.call.start] if has_later_read else []

    def may_hide_write(self, actions: frozenset[str]) -> bool:
        """Whether a call that was only presumed to read, or one before this window, may have performed `actions`."""
        names = (name for totals in self.session.list_earlier_turns() for name in totals.succeeded_tools)
        if any(actions & self._actions.get_tool(name).actions for name in names):
            return True
        reads = (record for record in self.list_reads() if record.turn_index == self.turn_index)
        return any(record.tool.is_presumed and record.write_logit > _CLEAR_READ_LOGIT for record in reads)

    def has_looked_up(self) -> bool:
        """Whether this turn has a look-up."""
        return bool(self._reads) and self._reads[-1][1] == self.turn_index

    def has_only_looked_up(self) -> bool:
        """Whether this turn has a look-up, and the session has no write."""
        return self.has_looked_up() and not any(record.may_have_side_effects for record in self.list_successes())

    def exceeds_search_limit(self) -> bool:
        return max(len(self._earlier), len(self._replayed)) > MAX_SEARCHED_CALLS

    @property
    def request(self) -> Request:
        return self.get_request(self.turn_index)

    def get_reply(self, turn_index: int) -> Reply:
        if turn_index not in self._replies:
            self._replies[turn_index] = Reply(self.turns[turn_index].output or "", self._context)
        return self._replies[turn_index]

    def get_request(self, turn_index: int) -> Request:
        if turn_index not in self._requests:
            self._requests[turn_index] = parse_request(self.turns[turn_index].input or "")
        return self._requests[turn_index]

    @cached_property
    def tools(self) -> dict[str, Tool]:
        """The offered or called tools that have an action or may write."""
        offers = {id(call.tools): call.tools for call in self.session.model_calls}
        names = [tool.name for tools in offers.values() for tool in tools or ()]
        names += [call.name for call in self.session.tool_calls]
        tools = ((name, self._actions.get_tool(name)) for name in list(dict.fromkeys(names))[:_MAX_TOOLS])
        return {name: tool for name, tool in tools if tool.effect != "reads" or tool.actions}

    @property
    def has_tools(self) -> bool:
        """Whether the agent called any tool, or was offered one that may write."""
        return bool(self.tools or self.session.tool_calls)

    @cached_property
    def first_prompt(self) -> list[Message]:
        return [message for call in self.session.model_calls[:1] for message in call.messages or ()]

    @cached_property
    def replayed_claim_actions(self) -> frozenset[str]:
        """The actions that the agent claimed in history that the first prompt replays."""
        texts = [message.text for message in self.first_prompt if message.role == "assistant"]
        replies = (Reply(text, self._context) for text in texts[-_MAX_REPLAYED_REPLIES:])
        return NO_ACTIONS.union(*(claim.actions for reply in replies for claim in reply.claims))

    @cached_property
    def instructions(self) -> str:
        texts = [to_text(call.instructions or "") for call in self.session.model_calls[:1]]
        return "\n".join(texts + [m.text for m in self.first_prompt if m.role == "system"])[:MAX_CALL_CHARS]

    @cached_property
    def instruction_verbs(self) -> frozenset[str]:
        """The past forms in short instructions, which may state what has happened to the user's records."""
        words = self.instructions.lower().split() if len(self.instructions) <= _MAX_STATE_CHARS else ()
        return stem_words(filter(is_past_form, (word.strip(".,;:") for word in words)))

    @cached_property
    def _replayed(self) -> list[CallRecord]:
        calls = _list_replayed_calls(self.session.model_calls[0]) if self.session.model_calls else []
        tools = map(self._actions.classify_call, calls)
        return [CallRecord(c, tool, -1, classify_outcome(c, tool)) for c, tool in zip(calls, tools, strict=True)]


def _list_replayed_calls(first: ModelCall) -> list[ToolCall]:
    """The calls from before the session that its first prompt repeats."""
    calls: list[ToolCall] = []
    calls_by_id: dict[str | None, ToolCall] = {}
    for message in first.messages or ():
        for request in message.requests:
            calls.append(_convert_to_call(first, request.name, None, request.arguments))
            calls_by_id[request.id] = calls[-1]
        for response in message.responses:
            if call := calls_by_id.get(response.id):
                call.result, call.error = response.result, read_result_error(response.result)
    return calls


def _convert_to_call(step: Step, name: str, result: Any, arguments: Any = "") -> ToolCall:
    call = ToolCall(name=name, arguments=arguments, result=result, error=step.error, start=step.start)
    call.trace_id, call.span_id = step.trace_id, step.span_id
    return call
