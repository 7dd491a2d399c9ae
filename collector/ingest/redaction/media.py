"""Replacing inline images, audio, video and documents by their type, size and hash.

Base64 is replaced in the serialised text, so that megabytes are never parsed, at any depth of JSON escaping.
"""

import binascii
import hashlib
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from collector.ingest.redaction.rewrite_cache import RewriteCache
from collector.ingest.redaction.settings import compile_pattern
from trajectory.masks import format_media_placeholder

MIN_BASE64_LENGTH = 64
MIN_UNTYPED_LENGTH = 4096
"""Data with no declared type and no known signature is media from this length on."""
_CONTEXT_LENGTH = 160
_CHUNK_LENGTH = 2**18
_MIN_SEGMENT_LENGTH = 4096
_UNKNOWN_TYPE = "application/octet-stream"

MEDIA_HINTS = (
    r";base64,|(?:image|audio|video)\\*/|input_audio",
    r"iVBORw0KGg|/9j\\*/|R0lGOD|UklGR|JVBERi0|SUQz[AB]|T2dnUw|ZkxhQw|GZ0eXB|GkXfo",  # `_SIGNATURES` in base64.
    r"x89PNG|xff\\+xd8|GIF8[79]a|RIFF|%PDF-|Buffer\\*.,",  # In a repr of bytes, or a Node.js Buffer.
    rf"[\w+/\\-]{{{MIN_UNTYPED_LENGTH}}}",
    # A `bytes_value` of 128 bytes or more. Its tag is a colon, which is only a rare literal with the next byte.
    *(rf"[\x0a\x12][\x80-\xff]{{1,3}}[\x01-\x7f]\x3a\x{length_byte:02x}" for length_byte in range(128, 256)),
)

_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "audio/wav": rb"RIFF....WAVE",
    "audio/mpeg": rb"ID3[\x02-\x04]",
    "audio/ogg": rb"OggS\x00",
    "audio/flac": rb"fLaC\x00",
    "video/mp4": rb"\x00...ftyp",
    "video/webm": rb"\x1a\x45\xdf\xa3",
    "application/pdf": rb"%PDF-",
}
_CHARACTER = r"(?:[\w+/-]|\\+/|\\+u002[Bb])"
_PADDING = r"(?:=|\\+u003[Dd]){0,2}"
_NEWLINE = r"(?:\r|\\+r)?(?:\n|\\+n)"
_BASE64 = compile_pattern(rf"{_CHARACTER}{{{MIN_BASE64_LENGTH},}}{_PADDING}")
_WRAPPED_LINES = re.compile(
    rf"""(?:{_NEWLINE}[\w+/]{{64,76}}+)++(?:{_NEWLINE}[\w+/]++(?=[="']|\\+["n]|\n|$))?={{0,2}}""".encode()
)
_ESCAPE_TAIL = re.compile(rb"(?<=\\)(?:u[0-9a-fA-F]{4}|[bfnrt])")
_MEDIA_TYPE = r"[a-z]{1,16}\\*/[\w.+-]{1,80}"
_DATA_URI = re.compile(rf"data:({_MEDIA_TYPE})?(?:;[\w.=-]+)*;base64,$".encode())
_DATA_KEYS = ("data", "content", "blob", "bytes", "base64", "b64_json", "file_data", "image", "audio")
_TYPE_KEY = r"(?i:(?:mime|media)_?type)"
_QUOTE = r"""(?:\\*["']|\\+u002[27])"""
_DATA_MEMBER = re.compile(rf"\b(?:{'|'.join(_DATA_KEYS)}){_QUOTE}?\s*[:=]\s*b?{_QUOTE}$".encode())
_TYPE_MEMBER = re.compile(
    rf"{_TYPE_KEY}{_QUOTE}?\s*[:=]\s*{_QUOTE}({_MEDIA_TYPE})"
    rf"|format{_QUOTE}:\s*{_QUOTE}(wav|mp3|flac|opus|pcm16)".encode()
)
_STRING_END = re.compile(rf"{_QUOTE}|$".encode())
_BYTES_REPR_START = re.compile(rb"b'(?=(?:\\++x89PNG|\\++xff\\++xd8|GIF8[79]a|RIFF|%PDF-))")
_NODE_BUFFER = re.compile(rb'\{\\*+"type\\*+":\\*+"Buffer\\*+",\\*+"data(\\*+")' rb":\[([\d,]{128,}+)\]\}")
_OBJECT_BOUNDARY = re.compile(rb'\}, ?\{"')
_URL_SAFE_TO_STANDARD = bytes.maketrans(b"-_", b"+/")


def replace_inline_media(text: bytes) -> bytes:
    if len(text) <= _MIN_SEGMENT_LENGTH:
        return _replace_media(text)
    return b"".join(map(_replace_media_cached, _split_segments(text)))


def _split_segments(text: bytes) -> Iterator[bytes]:
    """Splits between JSON objects, where no media can be. A history that grows keeps all its segments but the last."""
    start = 0
    while boundary := _OBJECT_BOUNDARY.search(text, start + _MIN_SEGMENT_LENGTH):
        yield text[start : (start := boundary.start() + 1)]
    yield text[start:]


def _replace_media(text: bytes) -> bytes:
    return _replace_base64(_replace_bytes_reprs(_NODE_BUFFER.sub(_describe_node_buffer, text)))


_replace_media_cached = RewriteCache(_replace_media)


def _describe_node_buffer(match: re.Match[bytes]) -> bytes:
    """`JSON.stringify` writes a Buffer as an object with one number for each byte."""
    try:
        data = bytes(msgspec.json.decode(b"[%s]" % match[2]))
    except ValueError:
        return match[0]
    return match[1] + _describe_bytes(data, _detect_type(data) or _UNKNOWN_TYPE).encode() + match[1]


def _replace_bytes_reprs(text: bytes) -> bytes:
    """Instrumentations that serialise with `default=str` record `b'\\x89PNG…'`."""
    parts, position = list[bytes](), 0
    while match := _BYTES_REPR_START.search(text, position):
        start = match.end()
        # Each level of JSON doubles a backslash, so the first byte escape gives the depth.
        escape = re.search(rb"(\\+)x[0-9a-f]{2}", text[start : start + _CONTEXT_LENGTH])
        backslash = escape[1] if escape else b"\\"
        width = len(backslash)
        body_pattern = rb"""(?:[^'"\\]++|\\{%d}(?:\\{%d}|[xnrt'])|\\{%d}")*+""" % (width, width, width - 1)
        body = re.compile(body_pattern).match(text, start)
        end = body.end() if body else start
        if not text.startswith(b"'", end) or end - start < MIN_BASE64_LENGTH or not escape:
            parts.append(text[position:end])
            position = end
            continue
        literal = text[start:end].replace(backslash[1:] + b'"', b'"').replace(backslash, b"\\")
        data = literal.decode("unicode_escape", "replace").encode("latin-1", "replace")
        parts += [text[position : match.start()], _describe_bytes(data, _detect_type(data) or _UNKNOWN_TYPE).encode()]
        position = end + 1
    return b"".join([*parts, text[position:]])


def _replace_base64(text: bytes) -> bytes:
    parts, position = list[bytes](), 0
    while match := _BASE64.search(text, position) if len(text) >= MIN_BASE64_LENGTH else None:
        start, end = match.span()
        if escape := _ESCAPE_TAIL.match(text, start):
            start = escape.end()
        if end - start in (64, 76) and (lines := _WRAPPED_LINES.match(text, end)):
            end = lines.end()
        preceding_text = text[max(position, start - _CONTEXT_LENGTH) : start]
        if uri := _DATA_URI.search(preceding_text):
            placeholder = _describe_base64(text, start, end, _decode_media_type(uri[1]))
            parts += [text[position : start - len(uri[0])], placeholder]
        elif media_type := _find_media_type(text, start, end, preceding_text):
            parts += [text[position:start], _describe_base64(text, start, end, media_type)]
        else:
            parts.append(text[position:end])
        position = end
    return b"".join([*parts, text[position:]])


def replace_media_members(members: dict[str, Any]) -> dict[str, Any]:
    """For a structured attribute, in which the type and the data are separate values."""
    declared = next((value for key, value in members.items() if re.fullmatch(_TYPE_KEY, key)), None)
    if not (isinstance(declared, str) and re.fullmatch(_MEDIA_TYPE, declared)) or declared.startswith("text/"):
        return members
    for key in _DATA_KEYS:
        if isinstance(value := members.get(key), bytes):
            members[key] = _describe_bytes(value, declared)
        elif isinstance(value, str) and _BASE64.fullmatch(encoded := value.encode()):
            members[key] = _describe_base64(encoded, 0, len(encoded), declared).decode()
    return members


def replace_binary_media(data: bytes) -> bytes | str:
    """Returns a placeholder for media. Text and short values stay bytes."""
    media_type = _detect_type(data)
    if media_type or (len(data) >= MIN_UNTYPED_LENGTH and re.search(rb"[\x00-\x08]", data[:MIN_UNTYPED_LENGTH])):
        return _describe_bytes(data, media_type or _UNKNOWN_TYPE)
    return replace_inline_media(data)


def _find_media_type(text: bytes, start: int, end: int, preceding_text: bytes) -> str | None:
    """Returns None if `text[start:end]` is not media."""
    if detected := _detect_type(_decode_base64(_unescape_base64(text[start : start + MIN_BASE64_LENGTH]))):
        return detected
    if not _STRING_END.match(text, end):
        return None
    if _DATA_MEMBER.search(preceding_text):
        same_object = preceding_text.rpartition(b"{")[2] + text[end : end + _CONTEXT_LENGTH].partition(b"}")[0]
        if (declared := _TYPE_MEMBER.search(same_object)) and not (declared[1] or b"").startswith(b"text"):
            return _decode_media_type(declared[1] or b"audio/" + declared[2])
    if end - start < MIN_UNTYPED_LENGTH or not (start == 0 or preceding_text.endswith((b'"', b"'", b"u0022"))):
        return None
    # Hex, a DNA sequence and a repeated character are in the alphabet too, but use little of it.
    return _UNKNOWN_TYPE if len(set(text[start : end : (end - start) // 1024])) > 40 else None


def _decode_media_type(declared: bytes | None) -> str | None:
    return declared.replace(b"\\", b"").decode() if declared else None


def _detect_type(data: bytes) -> str | None:
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, data, re.DOTALL)), None)


def _unescape_base64(encoded: bytes) -> bytes:
    if b"\\" in encoded:
        encoded = re.sub(rb"\\+(?:[nr]|u003[Dd])", b"", re.sub(rb"\\+u002[Bb]", b"+", encoded))
    return encoded.translate(_URL_SAFE_TO_STANDARD, b"\\\r\n=")


def _decode_base64(encoded: bytes) -> bytes:
    """`encoded` has no padding, and an exporter's length limit may have truncated it at any character."""
    return binascii.a2b_base64((encoded[:-1] if len(encoded) % 4 == 1 else encoded) + b"==")


def _describe_base64(text: bytes, start: int, end: int, media_type: str | None) -> bytes:
    encoded, digest, size = _unescape_base64(text[start:end]), hashlib.sha256(), 0
    for offset in range(0, len(encoded), _CHUNK_LENGTH):
        digest.update(data := _decode_base64(encoded[offset : offset + _CHUNK_LENGTH]))
        size += len(data)
    return format_media_placeholder(media_type or _UNKNOWN_TYPE, size, digest.hexdigest()).encode()


def _describe_bytes(data: bytes, media_type: str) -> str:
    return format_media_placeholder(media_type, len(data), hashlib.sha256(data).hexdigest())
