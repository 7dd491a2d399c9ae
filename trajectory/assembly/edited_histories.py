"""Finds the new messages of a long history that the agent also edited, so that it is not an extension of the last.

Agents drop the oldest messages, clear old results, update the system prompt, move a cache marker, or end each input
with a message that the next one replaces.
"""

from functools import cached_property
from typing import Any

import msgspec

from trajectory.messages import Message, read_messages

MIN_HISTORY_LENGTH = 32 * 1024
"""A shorter history is kept whole."""
_MIN_ITEM_COUNT = 8
_ANCHOR_ITEM_COUNT = 3

_split_list = msgspec.json.Decoder(list[msgspec.Raw]).decode


def split_messages(prompt: str) -> list[bytes]:
    """Returns the JSON of each item of `prompt`. Empty if it is not a valid list."""
    try:
        return [*map(bytes, _split_list(prompt))]
    except (ValueError, RecursionError):
        return []


def join_items(items: list[bytes]) -> str:
    return f"[{b','.join(items).decode()}]"


class History:
    """A list of messages, or its JSON."""

    def __init__(self, prompt: str | list[Any]) -> None:
        self.prompt = prompt

    @cached_property
    def items(self) -> dict[bytes, Any]:
        """Each distinct message by its key in `keys`."""
        if isinstance(self.prompt, list):
            return dict(zip(self.keys, self.prompt, strict=True))
        return {key: key for key in self.keys}

    @cached_property
    def keys(self) -> list[bytes]:
        """The messages as bytes. Empty if the history is short or invalid."""
        if isinstance(self.prompt, list):
            keys = [repr(item).encode() for item in self.prompt] if len(self.prompt) >= _MIN_ITEM_COUNT else []
            return keys if sum(map(len, keys)) >= MIN_HISTORY_LENGTH else []
        keys = split_messages(self.prompt) if len(self.prompt) >= MIN_HISTORY_LENGTH else []
        return keys if len(keys) >= _MIN_ITEM_COUNT else []

    def build_prompt(self, keys: list[bytes]) -> Any:
        """Returns the messages `keys` in the form of `prompt`."""
        if isinstance(self.prompt, list) or not keys:
            return [self.items[key] for key in keys]
        return join_items(keys)

    def read_item(self, key: bytes) -> list[Message]:
        return read_messages(self.build_prompt([key])) or []


def strip_edited_history(earlier: History, later: History) -> Any:
    """Returns the messages that `later` changes and adds, or None if it does not clearly continue `earlier`."""
    if not later.keys or not earlier.keys or 2 * len(later.items.keys() & earlier.items.keys()) <= len(later.items):
        return None
    removed = {key: earlier.read_item(key) for key in earlier.items.keys() - later.items.keys()}
    added = {key: later.read_item(key) for key in later.items.keys() - earlier.items.keys()}
    # A message that reads the same, as with another cache marker, is the same.
    aliases: dict[bytes, bytes] = {key: repr(messages).encode() for key, messages in (removed | added).items()}
    earlier_ids, later_ids = ([aliases.get(key, key) for key in history.keys] for history in (earlier, later))
    if (end := _find_end(later_ids, earlier_ids)) is None:
        end = _find_end(later_ids, earlier_ids[:-1])
        new_messages = [message for key in later.keys[end:] for message in added.get(key, ())]
        if end is None or not any(message.role == "assistant" for message in new_messages):
            return None
    known_ids = set(earlier_ids)
    changed_keys = [key for key in later.keys[:end] if aliases.get(key, key) not in known_ids]
    removed_messages = [message for messages in removed.values() for message in messages]
    if all(_is_minor_change(message, removed_messages) for key in changed_keys for message in added[key]):
        return later.build_prompt(changed_keys + later.keys[end:])
    return None


def _find_end(later_ids: list[bytes], earlier_ids: list[bytes]) -> int | None:
    """Returns the index in `later_ids` after the last of `earlier_ids`, if there is exactly one such index."""
    anchor = earlier_ids[-_ANCHOR_ITEM_COUNT:]
    ends = [end for end in range(len(anchor), len(later_ids) + 1) if later_ids[end - len(anchor) : end] == anchor]
    return ends[0] if len(ends) == 1 else None


def _is_minor_change(message: Message, removed_messages: list[Message]) -> bool:
    """True for a tool's result, and for a system prompt that is mostly the same. Another one is another agent's."""
    if message.role != "system":
        return not (message.text and message.role != "tool") and not message.requests
    words = set(message.text.split())
    earlier_prompts = (item.text for item in removed_messages if item.role == "system")
    return any(2 * len(words.intersection(text.split())) > len(words) for text in earlier_prompts)
