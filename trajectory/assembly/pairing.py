"""Pairs each tool request of a model with the span that executed it and the result that the model received."""

from collections import deque
from itertools import islice
from typing import Any

from trajectory.assembly.prompts import list_messages_after_user
from trajectory.content.errors import read_result_error
from trajectory.messages import Message, ToolRequest, ToolResponse
from trajectory.model import Error, ModelCall, Step, ToolCall, Turn
from trajectory.otlp.schema import is_later_part
from trajectory.values import is_known, to_name, to_text

_LOOKAHEAD = 64


class CallPairer:
    """A request that has no span becomes a tool call of its own, with the span id of the requesting model call."""

    def __init__(self) -> None:
        self.failed_by_message: list[ToolCall] = []
        """Calls whose failure is recorded only in a model's input."""
        self._unmatched_by_name: dict[str, deque[ToolCall]] = {}
        self._matched_requests: set[Step] = set()
        self._awaiting_result: dict[ToolCall, None] = {}
        self._by_id: dict[str | None, ToolCall] = {}

    def pair_calls(self, turns: list[Turn]) -> None:
        for index, turn in enumerate(turns):
            # The calls that a later part's first prompt replays were read with the previous part.
            is_new_request = turn.input != turns[index - 1].input if index else not is_later_part(turn.trace_id)
            replayed = self._read_replayed_calls(turn.steps[0]) if is_new_request else []
            self._pair_turn(turn)
            turn.steps[:0] = replayed
        for turn in turns if self._matched_requests else ():
            turn.steps = [step for step in turn.steps if step not in self._matched_requests]

    def _read_replayed_calls(self, first: Step) -> list[ToolCall]:
        """Calls between the user's message and a turn's first recorded model call are only in that call's input."""
        calls: list[ToolCall] = []
        for message in list_messages_after_user(first) if type(first) is ModelCall else ():
            new_requests = [item for item in message.requests if item.id is None or item.id not in self._by_id]
            calls += [self._create_call(request, first, first.start) for request in new_requests]
            for response in message.responses:
                self._apply_result(response, self._find_call(response))
        return calls

    def _pair_turn(self, turn: Turn) -> None:
        spans_by_id: dict[str | None, list[ToolCall]] = {}
        for step in reversed(turn.steps):
            if type(step) is ToolCall and step.call_id is not None:
                spans_by_id.setdefault(step.call_id, []).append(step)  # Some models reuse ids.
        steps: list[Step] = []
        for step in turn.steps:
            steps.append(step)
            if type(step) is ToolCall:
                self._add_executed_call(step)
            elif type(step) is ModelCall:
                if step.prompt == [] and step.extends is not None and _omits_result(steps):
                    step.prompt = None
                if self._awaiting_result or (self._by_id and _may_contain_failure(step.prompt)):
                    self._apply_results(step.messages or [])
                if step.reply and step.reply.responses:
                    steps[-1:-1] = self._read_hosted_calls(step, step.reply)
                for request in step.reply.requests if step.reply else ():
                    if spans := spans_by_id.get(request.id):
                        _link_request(spans.pop(), step, request.id, request)
                    else:
                        steps.append(self._add_unmatched_request(step, request))
        turn.steps = steps

    def _read_hosted_calls(self, model_call: ModelCall, reply: Message) -> list[ToolCall]:
        """A call that waited for approval, or across a paused response, was already read from an earlier reply."""
        calls = [
            self._create_call(request, model_call, model_call.start)
            for request in reply.hosted_requests
            if request.id is None or self._by_id.get(request.id) not in self._awaiting_result
        ]
        for response in reply.responses:
            call = self._find_call(response)
            if call in self._awaiting_result:
                call.is_hosted = True
                self._apply_result(response, call)
        return calls

    def _create_call(self, request: ToolRequest, source: Step, time: int) -> ToolCall:
        call = ToolCall(name=to_name(request.name), call_id=request.id, arguments=request.arguments, ran=False)
        call.trace_id, call.span_id, call.within = source.trace_id, source.span_id, source.within
        call.start, call.end, call.agent_run = time, time, source.agent_run
        call.approval = request.approval
        self._awaiting_result[call] = None
        self._by_id[call.call_id] = call
        return call

    def _add_unmatched_request(self, model_call: ModelCall, request: ToolRequest) -> ToolCall:
        call = self._create_call(request, model_call, model_call.end)
        call.requested_by = model_call
        waiting = self._unmatched_by_name.setdefault(call.name, deque())
        if waiting and waiting[0].requested_by is not model_call:  # They belong to an earlier model call.
            waiting.clear()
        waiting.append(call)
        return call

    def _add_executed_call(self, call: ToolCall) -> None:
        if call.requested_by is None and (request := self._find_matching_request(call)) is not None:
            self._unmatched_by_name[call.name].remove(request)
            self._matched_requests.add(request)
            self._awaiting_result.pop(request, None)
            self._by_id[request.call_id] = call
            _link_request(call, request.requested_by, request.call_id, request)
        self._by_id[call.call_id] = call
        if not is_known(call.result):
            self._awaiting_result[call] = None

    def _find_matching_request(self, call: ToolCall) -> ToolCall | None:
        waiting = list(islice(self._unmatched_by_name.get(call.name, ()), _LOOKAHEAD))
        for request in waiting:
            if request.arguments == call.arguments or (call.call_id and request.call_id == call.call_id):
                return request
        return next((request for request in waiting if not request.ran), None)

    def _apply_results(self, messages: list[Message]) -> None:
        """An input replays earlier results, so those before its last request count only for a call that has none."""
        latest = len(messages)
        while latest and not messages[latest - 1].requests:
            latest -= 1
        for message in messages[latest:]:
            for response in message.responses:
                self._apply_result(response, self._find_call(response))
        for message in reversed(messages[:latest]):
            for response in message.responses:
                if response.id and (call := self._by_id.get(response.id)) in self._awaiting_result:
                    self._apply_result(response, call)

    def _apply_result(self, response: ToolResponse, call: ToolCall | None) -> None:
        if call is None:
            return
        if response.approval is not None:
            call.approval, call.result = response.approval, call.result or response.result
            return
        if call in self._awaiting_result:
            del self._awaiting_result[call]
            call.ran = True
            if call.result is None or is_known(response.result):
                call.result = response.result
        if call.error is None:
            call.error = (
                Error(message=to_text(response.result)) if response.failed else read_result_error(response.result)
            )
            if call.error is not None:
                self.failed_by_message.append(call)

    def _find_call(self, response: ToolResponse) -> ToolCall | None:
        """Without ids, results are in the order of the latest model call's requests."""
        if response.id in self._by_id and response.id is not None:
            return self._by_id[response.id]
        latest = list(islice(reversed(self._awaiting_result), _LOOKAHEAD))
        for call in reversed(latest):
            if call.requested_by is latest[0].requested_by and response.name in (None, call.name):
                return None if response.id and call.call_id else call
        return None


def _link_request(
    call: ToolCall, requested_by: ModelCall | None, call_id: str | None, request: ToolRequest | ToolCall
) -> None:
    """The span's arguments have priority over those of `request`, unless they lack parameter names."""
    call.requested_by, call.approval, arguments = requested_by, call.approval or request.approval, request.arguments
    call.call_id = call.call_id or call_id
    if type(call.arguments) is not dict and (call.arguments is None or is_known(arguments)):
        call.arguments = arguments


def _omits_result(steps: list[Step]) -> bool:
    """Whether the last of `steps`, a model call with no new input, follows a tool call. Its input is then partial."""
    return len(steps) > 1 and type(steps[-2]) is ToolCall and steps[-2].ran


def _may_contain_failure(prompt: Any) -> bool:
    """A substring test, which is cheaper than decoding `prompt`."""
    return "rror" in (prompt if type(prompt) is str else repr(prompt))
