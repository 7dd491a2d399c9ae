"""Detection of two spans that record one execution, as stacked instrumentations produce."""

from msgspec.structs import astuple

from trajectory.assembly.prompt_pool import expand_prompt
from trajectory.messages import read_messages
from trajectory.model import ModelCall, Step, ToolCall
from trajectory.values import is_known

CLOCK_RESOLUTION_NS = 10**6  # JavaScript rounds start times to milliseconds, so sequential spans can overlap.
_MAX_CANDIDATES = 64
_POSITION_FIELDS = ("within", "agent_run")


class DuplicateFinder:
    """Receives a trace's steps by start time, and finds the earlier step that records the same execution."""

    def __init__(self) -> None:
        self.has_overlapping_model_calls = False
        self._running: list[ToolCall] = []
        self._busy_until = -1
        self._by_call_id: dict[tuple[str, str], ToolCall] = {}
        self._last_model_call: ModelCall | None = None
        self._calls_without_reply: list[ModelCall] = []

    def find_model_call(self, call: ModelCall) -> ModelCall | None:
        last = self._last_model_call
        self._by_call_id.clear()  # Some models reuse call ids from one reply to the next.
        if last is not None and last.end >= call.start:
            if _are_overlapping(last, call) and _is_same_exchange(last, call):
                return last
            self.has_overlapping_model_calls = True
        if call.start == call.end and (streamed := self._find_stream_start(call)) is not None:
            return streamed
        self._last_model_call = call
        if call.reply is None and call.prompt is not None and call.error is None and not call.output_tokens:
            self._calls_without_reply = [*self._calls_without_reply[-_MAX_CANDIDATES:], call]
        return None

    def _find_stream_start(self, end_call: ModelCall) -> ModelCall | None:
        """A streamed call's span may end with the request. A zero-length span then repeats the input and has the
        reply.
        """
        for call in self._calls_without_reply if end_call.reply or end_call.output_tokens else ():
            if call.reply is None and call.prompt == end_call.prompt:
                self._calls_without_reply.remove(call)
                call.end = end_call.end
                return call
        return None

    def find_tool_call(self, call: ToolCall) -> ToolCall | None:
        if call.call_id is not None:
            first = self._by_call_id.setdefault((call.name, call.call_id), call)
            if (
                first is not call
                and first.failed == call.failed
                and not _are_different(first.arguments, call.arguments)
            ):
                return first
        if call.start > self._busy_until:
            self._running, self._busy_until = [call], call.end
            return None
        for candidate in self._running[-_MAX_CANDIDATES:]:
            if candidate.name == call.name and _are_overlapping(candidate, call) and _is_same_request(candidate, call):
                return candidate
        self._running.append(call)
        self._busy_until = max(self._busy_until, call.end)
        return None


def _are_overlapping(first: Step, second: Step) -> bool:
    if (first.start, first.end) == (second.start, second.end):
        return first.end > first.start
    shared = min(first.end, second.end) - second.start
    return shared > CLOCK_RESOLUTION_NS and 2 * shared > min(first.end - first.start, second.end - second.start)


def _are_different(first: object, second: object) -> bool:
    return is_known(first) and is_known(second) and first != second


def _is_same_request(first: ToolCall, second: ToolCall) -> bool:
    if first.call_id and second.call_id:
        return first.call_id == second.call_id and not _are_different(first.arguments, second.arguments)
    return is_known(first.arguments) and first.arguments == second.arguments


def _is_same_exchange(first: ModelCall, second: ModelCall) -> bool:
    if first.reply is None or second.reply is None:  # Parallel calls with no content look alike too.
        if first.response_id and second.response_id:
            return first.response_id == second.response_id
        return (first.start, first.end, first.reply, first.prompt) == (
            second.start,
            second.end,
            second.reply,
            second.prompt,
        )
    if (first.reply.text, first.reply.requests) != (second.reply.text, second.reply.requests):
        return False
    # Two instrumentations can serialise one input differently.
    return first.prompt == second.prompt or _summarize_input(first) == _summarize_input(second) != []


def _summarize_input(call: ModelCall) -> list[tuple[str, int]]:
    return [(message.text, len(message.responses)) for message in read_messages(expand_prompt(call.prompt)) or ()]


def fill_missing_fields(target: Step, source: Step) -> None:
    """Copies into `target` each field that is None there and set in `source`, except `_POSITION_FIELDS`."""
    for field, target_value, source_value in zip(
        target.__struct_fields__, astuple(target), astuple(source), strict=True
    ):
        if target_value is None and source_value is not None and field not in _POSITION_FIELDS:
            setattr(target, field, source_value)
