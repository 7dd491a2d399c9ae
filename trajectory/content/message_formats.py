"""Normalization of provider and framework message formats to that of the GenAI conventions."""

from typing import Any, Literal, get_args

import msgspec
from msgspec.structs import astuple

from trajectory.content.provider_tools import convert_provider_item
from trajectory.masks import MEDIA_PLACEHOLDER
from trajectory.values import MAX_WRAPPERS, decode_value, get_member, is_too_deep, may_be_too_deep, to_text

Json = dict[str, Any]

Approval = Literal["pending", "approved", "rejected"]
"""The state of a person's decision on a tool call."""

# OpenAI's Responses API lists these beside messages, and they have no role.
_REQUEST_TYPES = ("function_call", "custom_tool_call", "tool_use", "tool-call", "tool_call", "mcp_tool_use")
_RESPONSE_TYPES = (
    *("function_call_output", "custom_tool_call_output", "function_result"),
    *("tool_result", "tool-result", "tool-error", "tool_call_response", "mcp_tool_result"),
)
TEXT_TYPES = (None, "text", "input_text", "output_text", "refusal")
_TRANSCRIPT_TYPES = ("transcription", "transcript")
_MEDIA_TYPES = (
    *("blob", "uri", "binary", "media", "image", "audio", "video", "file", "document"),
    *("image_url", "input_image", "input_audio", "output_audio", "input_file"),
)
_TOOL_ROLES = ("tool", "function", "tool-response")
_CALL_ID = ("tool_call_id", "call_id", "toolCallId", "tool_use_id", "toolUseId", "id")
_TOOL_NAME = ("name", "toolName", "tool_name", "tool.name")
_FINISH_REASON = ("finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason")
_DETAILS = ("generation_info", "generationInfo", "response_metadata")
_FINISH_MARKERS = frozenset(_FINISH_REASON + _DETAILS)
_UNTYPED_PARTS = {  # Gemini's and Bedrock's.
    **dict.fromkeys(("function_call", "functionCall", "toolUse"), "tool_call"),
    **dict.fromkeys(("function_response", "functionResponse", "toolResult"), "tool_result"),
}


class TextPart(msgspec.Struct, tag="text", forbid_unknown_fields=True):
    content: Any


class RequestPart(msgspec.Struct, tag="tool_call", forbid_unknown_fields=True):
    id: Any = None
    name: Any = None
    arguments: Any = None
    approval: Approval | None = None


class ResponsePart(msgspec.Struct, tag="tool_call_response", forbid_unknown_fields=True):
    id: Any = None
    name: Any = None
    response: Any = None
    is_error: bool = False
    approval: Approval | None = None


Part = TextPart | RequestPart | ResponsePart


class NormalizedMessage(msgspec.Struct):
    role: str
    parts: list[Part]
    finish_reason: Any = None


_decode_normalized = msgspec.json.Decoder(list[NormalizedMessage]).decode


def try_decode_normalized(recorded: Any) -> list[NormalizedMessage] | None:
    """Fast path: decodes JSON that is exactly in the conventions' format. Returns None for anything else."""
    if type(recorded) is not str or '"parts"' not in recorded:
        return None
    try:
        messages = _decode_normalized(recorded)
    except (ValueError, RecursionError):
        return None
    if may_be_too_deep(recorded) and is_too_deep([astuple(part) for message in messages for part in message.parts]):
        return None
    return messages


def normalize_message(item: Json, default_role: str) -> NormalizedMessage:
    if item.get("role") is not None and type(parts := item.get("parts")) is list:
        return NormalizedMessage(str(item["role"]), _normalize_parts(parts), item.get("finish_reason"))
    finish_reason = None
    for _ in range(MAX_WRAPPERS):
        finish_reason = finish_reason or _get_finish_reason(item)
        if (inner := _unwrap_message(item)) is None:
            break
        item = inner
    kind = item.get("type")
    if kind in _RESPONSE_TYPES:
        return NormalizedMessage("tool", [_build_response_part(item)])
    if kind in _REQUEST_TYPES or ("role" not in item and ("function" in item or "tool.name" in item)):
        return NormalizedMessage("assistant", [_build_request_part(item)])
    if kind in ("reasoning", "mcp_list_tools"):
        return NormalizedMessage("assistant", [])
    if kind is not None and (converted := convert_provider_item(item, kind)) is not None:
        return NormalizedMessage("assistant", _normalize_parts(converted))
    role = item.get("role") or (kind if kind in ("human", "ai", "system", "tool") else default_role)
    return NormalizedMessage(str(role), _extract_parts(item, role), finish_reason)


def _get_finish_reason(item: Json) -> Any:
    if _FINISH_MARKERS.isdisjoint(item):
        return None
    return get_member(item, *_FINISH_REASON) or get_member(get_member(item, *_DETAILS), *_FINISH_REASON)


def _unwrap_message(item: Json) -> Json | None:
    """Returns the message inside a choice, a candidate or a LangChain serialisation."""
    if "role" in item:
        return None
    if "lc" in item and type(fields := item.get("kwargs")) is dict and type(path := item.get("id")) is list and path:
        return fields | {"type": str(path[-1]).removesuffix("Chunk").removesuffix("Message").lower()}
    if type(inner := get_member(item, "message", "data")) is dict:
        return inner
    return inner if type(inner := item.get("content")) is dict and "parts" in inner else None


def _extract_parts(item: Json, role: Any) -> list[Part]:
    content = get_member(item, "parts", "content", "contents", "blocks", "text", "message", "refusal")
    if "audio" in item and not content:
        content = get_member(item["audio"], "transcript")
    parts = _normalize_parts(content if type(content) is list else [content])
    extra = item.get("additional_kwargs")
    if (role in _TOOL_ROLES or item.get("tool_call_id")) and ResponsePart not in map(type, parts):
        # LangChain's `id` is the message's own, but it gives `tool_call_id` too, which comes first.
        return [_build_response_part(item | (extra if type(extra) is dict else {}) | {"result": content})]
    requests = item.get("tool_calls") or get_member(extra, "tool_calls") or item.get("function_call")
    if requests and RequestPart not in map(type, parts):
        requests = list(map(decode_value, requests)) if type(requests) is list else decode_value(requests)
        parts += map(_build_request_part, list_objects(requests))
    return parts


def list_objects(value: Any) -> list[Json]:
    """Returns the dicts in the list `value`, or `[value]` if it is a dict."""
    return [item for item in (value if type(value) is list else [value]) if type(item) is dict]


def _normalize_parts(parts: list[Any]) -> list[Part]:
    normalized: list[Part] = []
    for part in filter(None, parts):
        if (item := _normalize_part(part) if type(part) is dict else TextPart(part)) is not None:
            normalized += item if isinstance(item, list) else (item,)
    return normalized


def _normalize_part(part: Json) -> Part | list[Part] | None:
    """Returns no part for other part types, such as reasoning or an image link."""
    if type(inner := part.get("message_content")) is dict:
        part = part | inner  # OpenInference's, with any `tool_call` beside it.
    kind = part.get("type") or part.get("block_type")
    if kind is None:
        for key, untyped_kind in _UNTYPED_PARTS.items():
            if type(part.get(key)) is dict:
                part, kind = part[key], untyped_kind
                break
    if kind in TEXT_TYPES:
        if part.get("thought"):
            return None
        return TextPart(get_member(part, "text", "content", "refusal") or _find_media_placeholder(part))
    if kind in _REQUEST_TYPES:
        return _build_request_part(part)
    if kind in _RESPONSE_TYPES:
        return _build_response_part(part)
    if kind in _TRANSCRIPT_TYPES:
        return TextPart(get_member(part, "content", "text", *_TRANSCRIPT_TYPES))
    if kind in _MEDIA_TYPES:
        return TextPart(text) if (text := part.get("transcript") or _find_media_placeholder(part)) else None
    return _normalize_parts(convert_provider_item(part, kind) or [])


def _find_media_placeholder(part: Json) -> str | None:
    return match[0] if (match := MEDIA_PLACEHOLDER.search(to_text(part))) else None


def _build_request_part(part: Json) -> RequestPart:
    call = inner if type(inner := part.get("tool_call")) is dict else part
    function = inner if type(inner := call.get("function")) is dict else call
    arguments = get_member(function, "arguments", "args", "input", "tool_kwargs", "tool.args")
    return RequestPart(get_member(call, *_CALL_ID), get_member(function, *_TOOL_NAME), arguments, _get_approval(part))


def _build_response_part(part: Json) -> ResponsePart:
    response = get_member(part, "response", "result", "output", "content", "error")
    failed = part.get("type") == "tool-error" or has_error_flag(part)
    return ResponsePart(
        get_member(part, *_CALL_ID), get_member(part, *_TOOL_NAME), response, failed, _get_approval(part)
    )


def _get_approval(part: Json) -> Approval | None:
    return part["approval"] if "approval" in part and part["approval"] in get_args(Approval) else None


def has_error_flag(wrapper: Json) -> bool:
    """Whether `wrapper`, the object around a tool result, flags it as a failure."""
    return get_member(wrapper, "is_error", "isError") is True or wrapper.get("status") == "error"


def decode_parts(content: Any) -> Any:
    """Decodes `content` if it is a JSON list of parts. Returns any other content unchanged, JSON or not."""
    parts = decode_value(content) if type(content) is str and content[:1] == "[" else None
    if type(parts) is list and all(type(part) is dict for part in parts):
        is_known = (type(plain) is not TextPart or plain.content for plain in _normalize_parts(parts))
        return parts if any(is_known) else content
    return content
