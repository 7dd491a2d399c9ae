"""Selects what is searchable in a session: all but its system prompt and tool definitions. No I/O."""

import re
from typing import Any

import msgspec

from storage.full_text.words import split_document
from trajectory.model import ModelCall, Retrieval, Session, ToolCall, Turn
from trajectory.values import get_member

_VALUES_PER_BATCH = 256  # Bounds the memory for a long session.
_AGENT_ROLES = frozenset({"assistant", "tool", "model"})

_encode_json = msgspec.json.Encoder(enc_hook=str).encode
_replace_json_escapes = re.compile(rb"\\(?:u....|.)").sub
_find_other_role = re.compile(rf'"role":(?! ?"(?:{"|".join(sorted(_AGENT_ROLES))})")').search


def extract_words(session: Session) -> bytes:
    """Return the distinct words of `session`, separated by spaces."""
    texts: set[str | None] = {failure.error.message for failure in session.failures}
    texts.update([rating.comment for rating in session.feedback])
    values: list[Any] = []
    for turn in session.turns:
        _collect_turn(turn, texts, values)
    values += filter(None, texts)
    words: set[bytes] = set()
    for start in range(0, len(values), _VALUES_PER_BATCH):
        batch = [value for value in values[start : start + _VALUES_PER_BATCH] if value is not None]
        batch_words = split_document(_replace_json_escapes(b" ", _encode_json(batch)))
        if start:
            words |= batch_words
        else:  # Most sessions have one batch, which need not be copied.
            words = batch_words
    return b" ".join(words)


def _collect_turn(turn: Turn, texts: set[str | None], values: list[Any]) -> None:
    texts.update((turn.input, turn.output))
    is_first_call = True
    for step in turn.steps:
        if type(step) is ToolCall:
            values += (step.name, step.arguments, step.result)
        elif type(step) is ModelCall:
            if step.reply:
                texts.add(step.reply.text)
            if not step.is_internal and (is_first_call or (step.extends and _may_have_user_message(step.prompt))):
                texts.update([message.text for message in step.messages or () if message.role != "system"])
                is_first_call = False
        elif type(step) is Retrieval:
            values += (step.query, step.documents)


def _may_have_user_message(prompt: Any) -> bool:
    """Most calls add only a reply and tool results, and decoding their `prompt` would double the cost of indexing."""
    if type(prompt) is list:
        return not _AGENT_ROLES.issuperset([str(get_member(item, "role")) for item in prompt])
    return type(prompt) is not str or '"role":' not in prompt or _find_other_role(prompt) is not None
