"""Groups steps into turns. A trace is one turn, unless it has several user messages or continues the previous turn."""

from functools import partial
from operator import attrgetter
from typing import Any

from trajectory.assembly.conventions import Conventions
from trajectory.assembly.node import Node
from trajectory.assembly.prompts import find_user_message, list_consecutive_user_texts, list_messages_after_user
from trajectory.assembly.tree import SpanTree
from trajectory.messages import read_messages
from trajectory.model import ModelCall, ToolCall, Turn
from trajectory.otlp.spans import Span
from trajectory.values import MAX_WRAPPERS, decode_value, get_member

_STEP = attrgetter("step")
_TEXT_KEYS_BY_ROLE = {
    "user": ("messages", "inputs", "input", "prompt", "question", "query", "task", "user_msg", "message", "kwargs"),
    "assistant": ("messages", "outputs", "output", "answer", "response", "result", "raw", "text"),
}


class TurnBuilder:
    """Receives a session's traces by start time."""

    def __init__(self, conventions: Conventions) -> None:
        self._paths_by_role = {"user": conventions.inputs, "assistant": conventions.outputs}
        self._turns: list[Turn] = []
        self._find_user_message = partial(find_user_message, cache={})
        self._last_calls: dict[Turn, ModelCall] = {}
        self._requested_names: dict[ModelCall, set[str]] = {}
        self._text_cache: dict[tuple[Span, str], str | None] = {}  # Many turns may have one root span.

    def add_tree(self, tree: SpanTree) -> tuple[int, bool]:
        """Returns the number of new turns, and whether `tree` continues the turn of an earlier one."""
        self._text_cache, earlier_count, has_continued = {}, len(self._turns), False
        for nodes in self._group_by_turn_span(tree) if tree.turn_spans else self._group_by_turn(tree.steps):
            steps = list(map(_STEP, nodes))
            calls = [node.step for node in nodes if type(node.step) is ModelCall and not node.is_nested]
            if self._continues_turn(nodes, calls):
                turn = self._turns[-1]
                turn.steps += steps
                has_continued |= len(self._turns) == earlier_count
            elif calls or any(type(step) in (ToolCall, ModelCall) for step in steps):
                turn = Turn(tree.trace_id, steps)
                if calls:
                    self._set_input(turn, calls[0])
                turn.input = turn.input or self._find_recorded_text(nodes[0], "user")
                self._turns.append(turn)
            else:
                continue
            if calls:
                self._last_calls[turn] = calls[-1]
            answer = _get_reply_text(calls[-1]) if calls else None
            turn.output = answer or self._find_recorded_text(nodes[-1], "assistant")
            turn.paused = tree.paused and (answer is None or _requests_tools(calls[-1]))
        return len(self._turns) - earlier_count, has_continued

    def may_continue_turn(self) -> bool:
        last = self._last_calls.get(self._turns[-1]) if self._turns else None
        return last is not None and _requests_tools(last)

    def build_turns(self) -> list[Turn]:
        for turn, call in self._last_calls.items():
            turn.output = turn.output or _get_reply_text(call)  # A later input may have shown it.
        return self._turns

    def _set_input(self, turn: Turn, first_call: ModelCall) -> None:
        messages = first_call.messages
        if messages and (last := messages[-1]).role == "user" and (len(messages) == 1 or messages[-2].role != "user"):
            turn.input = last.text or self._find_user_message(first_call)  # Most turns.
            return
        texts = list_consecutive_user_texts(first_call, self._turns[-1] if self._turns else None)
        turn.input = "\n\n".join(texts) or self._find_user_message(first_call)
        if len(texts) > 1:
            turn.input_parts = tuple(texts)

    def _continues_turn(self, nodes: list[Node], calls: list[ModelCall]) -> bool:
        """True after a pause for approval, or if no root span groups the calls of one turn."""
        last = self._last_calls.get(self._turns[-1]) if self._turns else None
        if last is None or last.reply is None or not last.reply.requests:
            return False
        if not calls:
            if last not in self._requested_names:
                self._requested_names[last] = {request.name for request in last.reply.requests}
            return type(call := nodes[0].step) is ToolCall and call.name in self._requested_names[last]
        new_messages = [*list_messages_after_user(calls[0]), *filter(None, [calls[0].reply])]
        has_results = any(message.responses for message in new_messages)
        return has_results and self._find_user_message(calls[0]) in (None, self._find_user_message(last))

    def _find_recorded_text(self, node: Node, role: str) -> str | None:
        """Returns the text of `role` that the root span or the agent run above `node` records."""
        for span in filter(None, (node.root, node.outer_run_span)):
            if (span, role) not in self._text_cache:
                found = (
                    _extract_text(path.read(span), role)
                    for path in self._paths_by_role[role]
                    if path.attribute in span.keys
                )
                self._text_cache[span, role] = next(filter(None, found), None)
            if text := self._text_cache[span, role]:
                return text
        return None

    def _group_by_turn_span(self, tree: SpanTree) -> list[list[Node]]:
        """A step stays in its turn span even if it starts after the next one, as a background sub-agent's does."""
        steps_by_root: dict[Span | None, list[Node]] = {}
        current: Span | None = None
        for node in tree.steps:
            if node.root in tree.turn_spans:
                current = node.root
            elif current is not None and current.end < node.span.end:  # Otherwise it only lost its parent.
                current = None
            steps_by_root.setdefault(current, []).append(node)
        groups = [group for steps in steps_by_root.values() for group in self._group_by_turn(steps)]
        return sorted(groups, key=lambda group: group[0].span.start)

    def _group_by_turn(self, steps: list[Node]) -> list[list[Node]]:
        if steps and steps[0].outer_run_span is not None and steps[0].outer_run_span is steps[-1].outer_run_span:
            return [steps]
        groups: list[list[Node]] = []
        for node in steps:
            in_same_run = (
                groups and node.outer_run_span is not None and node.outer_run_span is groups[-1][-1].outer_run_span
            )
            if not in_same_run and (not groups or self._starts_turn(groups[-1][-1], node)):
                groups.append([])
            groups[-1].append(node)
        return groups

    def _starts_turn(self, previous: Node, node: Node) -> bool:
        has_same_root = node.root is not None and node.root is previous.root
        if node.outer_run_span is not None and previous.outer_run_span is not None and not has_same_root:
            return node.outer_run_span.start >= previous.outer_run_span.end
        answer, call = previous.step, node.step
        if type(answer) is not ModelCall or type(call) is not ModelCall or previous.is_nested or node.is_nested:
            return False
        has_final_reply = answer.reply is not None and not answer.reply.requests
        is_same_conversation = call.extends is answer or not has_same_root
        return (
            has_final_reply
            and is_same_conversation
            and bool(call.messages)
            and self._find_user_message(call) != self._find_user_message(answer)
        )


def _requests_tools(call: ModelCall) -> bool:
    return call.reply is not None and bool(call.reply.requests)


def _get_reply_text(call: ModelCall) -> str | None:
    return (call.reply.text or None) if call.reply else None


def _extract_text(value: Any, role: str) -> str | None:
    for _ in range(MAX_WRAPPERS):
        value = decode_value(value)
        if get_member(value, "role") or (inner := get_member(value, *_TEXT_KEYS_BY_ROLE[role])) is None:
            break
        value = inner
    if type(value) is str:
        return value
    messages = read_messages(value) or []
    candidates = reversed(messages) if role == "user" else messages[-1:]  # An earlier answer is an earlier turn's.
    return next((message.text for message in candidates if message.role == role and message.text), None)
