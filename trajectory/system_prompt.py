"""The text of a model call's system prompt."""

from trajectory.content.message_formats import decode_parts
from trajectory.messages import read_messages
from trajectory.model import ModelCall
from trajectory.values import PLACEHOLDERS, get_member


def read_system_prompt(call: ModelCall) -> str:
    """Its separate instructions, or else its system messages. Empty if neither was recorded."""
    content = decode_parts(call.instructions)
    if type(content) is str and content:
        return "" if content in PLACEHOLDERS else content
    while call.extends is not None:
        call = call.extends
    content = get_member(content, "parts") or content
    messages = read_messages([{"role": "system", "content": content}]) if content else call.messages
    return "\n".join([message.text for message in messages or () if message.role == "system"])
