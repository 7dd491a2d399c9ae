"""Each model call repeats the conversation so far. Storing only the new messages keeps memory linear in its length."""

from collections import deque
from itertools import takewhile
from typing import Any

from trajectory.assembly.edited_histories import History, join_items, split_messages, strip_edited_history
from trajectory.assembly.prompt_pool import expand_prompt
from trajectory.messages import Message, join_messages, read_messages
from trajectory.model import ModelCall, Turn

_MAX_CONVERSATIONS = 8  # How many may interleave, as those of sub-agents do.
MAX_RECENT_MESSAGES = 48
_MAX_LEADING_MESSAGES = 4


class PromptDeduplicator:
    """Receives a session's model calls by start time."""

    def __init__(self) -> None:
        self._latest: deque[tuple[History, ModelCall]] = deque(maxlen=_MAX_CONVERSATIONS)
        self._last_text = ""

    def strip_history(self, call: ModelCall) -> None:
        call.prompt = prompt = expand_prompt(call.prompt)
        if not prompt or not (type(prompt) is list or (type(prompt) is str and prompt[0] == "[" and prompt[-1] == "]")):
            if type(prompt) is str:  # Every call has the same truncated history.
                call.prompt = self._last_text = self._last_text if prompt == self._last_text else prompt
            return
        if match := self._find_earlier_call(history := History(prompt)):
            index, call.prompt = match
            call.extends = earlier_call = self._latest[index][1]
            del self._latest[index]
            if earlier_call.reply is None and not earlier_call.failed:
                _recover_reply(earlier_call, call)
            elif earlier_call.reply is not None and not earlier_call.reply.requests:
                _recover_requests(earlier_call, (call.messages or [])[:1])
            if call.instructions == earlier_call.instructions:
                call.instructions = earlier_call.instructions  # One copy in memory.
        else:
            previous = self._latest[0][1] if self._latest else None
            if previous and previous.finish_reason == "tool_calls" and not (previous.reply and previous.reply.requests):
                _recover_requests(previous, [item for item in list_messages_after_user(call) if item.requests][-1:])
        self._latest.appendleft((history, call))

    def _find_earlier_call(self, history: History) -> tuple[int, Any] | None:
        """Returns the index in `_latest` of the call that `history` continues, and the messages that it adds."""
        for index, (earlier, _) in enumerate(self._latest):
            if (added := _strip_prefix(earlier.prompt, history.prompt)) is not None:
                return index, added
        for index, (earlier, _) in enumerate(self._latest):
            if (added := strip_edited_history(earlier, history)) is not None:
                return index, added
        return None


def _strip_prefix(earlier: Any, later: Any) -> Any:
    """Returns the list, or its JSON, that follows `earlier` in `later`, or None if `earlier` is not a prefix."""
    if type(earlier) is not type(later):
        return None
    if type(later) is list:
        return later[len(earlier) :] if later[: len(earlier)] == earlier else None
    shared = earlier[:-1].rstrip()
    if not later.startswith(shared):
        return None
    rest = later[len(shared) :].lstrip()
    return f"[{rest[1:]}" if rest[0] == "," else [] if rest == "]" else None


def _recover_reply(earlier: ModelCall, later: ModelCall) -> None:
    """Reads an output that was not recorded from the next call's input."""
    added = takewhile(lambda message: not message.is_from_user, later.messages or ())
    # Pipecat replays parallel calls as one message each, with their results between them.
    if messages := [message for message in added if message.role == "assistant"]:
        earlier.reply = join_messages(messages)


def _recover_requests(earlier: ModelCall, replayed: list[Message]) -> None:
    """Reads tool calls that the output of `earlier` omits from `replayed`, its reply as the next input has it."""
    reply = earlier.reply or Message("assistant")
    for message in replayed:
        is_same_reply = earlier.finish_reason == "tool_calls" or message.text == reply.text
        if is_same_reply and message.requests and not (message.responses or reply.requests or reply.responses):
            earlier.reply, reply.requests = reply, message.requests


def decode_recent_messages(call: ModelCall) -> None:
    """Limits `call.messages` to the leading system messages and the latest ones. `call.prompt` stays whole."""
    is_json = type(call.prompt) is str
    items = split_messages(call.prompt) if is_json else call.prompt
    if type(items) is list and len(items) > _MAX_LEADING_MESSAGES + MAX_RECENT_MESSAGES:
        parts = items[:_MAX_LEADING_MESSAGES], items[-MAX_RECENT_MESSAGES:]
        leading, recent = (read_messages(join_items(part) if is_json else part) for part in parts)
        call.messages = recent and [*(message for message in leading or () if message.role == "system"), *recent]


def find_user_message(call: ModelCall, cache: dict[ModelCall, str | None] | None = None) -> str | None:
    """Returns the text of the last user message in the input of `call`. `cache` keeps repeated lookups linear."""
    cache = {} if cache is None else cache
    visited: list[ModelCall] = []
    current: ModelCall | None = call
    text = None
    while current is not None and text is None:
        if current in cache:
            text = cache[current]
            break
        visited.append(current)
        text = next((item.text for item in reversed(current.messages or ()) if item.role == "user" and item.text), None)
        current = current.extends
    cache.update(dict.fromkeys(visited, text))
    return text


def list_consecutive_user_texts(call: ModelCall, previous_turn: Turn | None) -> list[str]:
    """Returns the last user message in the new input of `call`, with those that directly precede it."""
    messages = call.messages or []
    end = len(messages) - len(list_messages_after_user(call))
    start = end
    while start and messages[start - 1].role == "user":
        start -= 1
    if end - start < 2:
        return []
    texts = [message.text for message in messages[start:end] if message.is_from_user]
    if call.extends is None and previous_turn is not None and previous_turn.input:
        # A turn that ended without a reply leaves its messages directly before the new ones.
        last_text = (previous_turn.input_parts or [previous_turn.input])[-1]
        if last_text in texts[:-1]:
            return texts[texts.index(last_text) + 1 :]
    return texts


def list_messages_after_user(call: ModelCall) -> list[Message]:
    """Returns the new input messages of `call` that follow the last user message."""
    messages = call.messages or []
    start = len(messages)
    while start and not (messages[start - 1].role == "user" and messages[start - 1].text):
        start -= 1
    return messages[start:]
