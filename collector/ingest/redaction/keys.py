"""Finds the values of sensitive keys in plain text, such as `password=…`, a repr or truncated JSON."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Literal

from collector.ingest.redaction.rules import decode_base64_prefix, is_placeholder, looks_random
from collector.ingest.redaction.settings import compile_pattern

Sensitivity = Literal["always", "if_random", "if_long", "if_basic_credentials"]

SCHEME = r"(?i:bearer|basic|token|api-?key|digest|negotiate|key) "
MAX_KEY_LENGTH = 128

_PASSWORDS = r"password|passwd|passphrase|passcode|pwd|(?:db|user|admin|root|smtp|mysql|pg|redis|mail)[_.-]?pass"
_WORDS = (
    rf"{_PASSWORDS}|secret|credential|cookie|(?:access|refresh|auth|api|session|bearer)[_. -]?token"
    r"|(?:api|secret|access|private|signing|encryption|account|subscription)[_. -]?key"
    r"|client-key-data|dockerconfigjson"
)
_SUFFIX = r"(?:s|\d|[_.-]?(?:confirm|confirmation|base|string|value|hash|new|old))?"
_PAGING = r"page|paging|next|prev|previous|continuation|sync|cursor|resume|first|last|per|eos|bos|pad|stop|progress"
_AUTHORIZATION = r"(?:(?:proxy|http|x)[_-])?authorization"

_ALWAYS = r"(?i:(?:{words}){suffix}|(?:^|\.){authorization})$"
_IF_RANDOM = re.compile(rf"^(?!.*(?i:{_PAGING})[_.-]?(?i:token)$).*(?i:token)$|[A-Z]_PASS$")
_IF_BASIC_CREDENTIALS = ("auth", "_auth")  # Docker's config.json and .npmrc hold `user:password` in base64.
_IF_LONG = re.compile(r"[A-Z]_KEY$")

_QUOTE = r"""\\*+["']"""
_SPACE = r"(?:\s|\\++[nt]){0,40}+"
_ASSIGNED = rf"(?:{_QUOTE})?\]?\**(?:: ?\w{{1,20}}(?= =))?{_SPACE}(?P<sign>=>|:=|=(?!=)|:)"
_THEN_VALUE = rf"(?:{_QUOTE})?,?{_SPACE}(?:{_QUOTE})?(?i:value)(?:{_QUOTE})?:"  # As in {"name": …, "value": …}
_KEY_VALUE_SEPARATOR = re.compile(
    rf"(?:{_ASSIGNED}|{_THEN_VALUE}|(?P<element>>)|(?P<pair>{_QUOTE},)|(?P<prose> is:?(?= ))|(?P<space>(?= )))"
    rf"(?:{_SPACE}(?={_QUOTE})|[ \t*`]*+)(?:(?:\w{{1,20}}\(|[br])(?={_QUOTE}))?".encode()
)
_QUOTED = re.compile(
    rf"""(?:"(?:{SCHEME})?((?:[^"\\]|\\.)++)|'(?:{SCHEME})?((?:[^'\\]|\\.)++)"""
    rf"""|\\++"(?:{SCHEME})?((?:[^"\\]|\\++[^"\\])++))""".encode()
)
_BARE = re.compile(rf"""(?:{SCHEME})?((?![{{\[(<=>&])(?:[^\s"'\\&]|&(?![\w.-]*=))++)""".encode())
_TO_LINE_END = re.compile(rb"""([^\r\n"'\\]++)""")
_TO_TAG = re.compile(rb"([^<]++)(?=</)")
_LINE_END = re.compile(rb"[ \t]*(?:$|[\r\n]|\\n)")
_CODE = re.compile(r"(?i:none|null)\).*|[A-Za-z_][A-Za-z_.]*[(\[].*|(?:self|this|config|settings|args|process)\.[\w.]+")
_STATES = frozenset("required optional incorrect invalid missing changed reset updated expired unchanged".split())


class SensitiveKeys:
    def __init__(self, extra_keys: Iterable[str], exempt_keys: Iterable[str]) -> None:
        words = "|".join([_WORDS, *map(re.escape, extra_keys)])
        self._always_pattern = re.compile(_ALWAYS.format(words=words, suffix=_SUFFIX, authorization=_AUTHORIZATION))
        self._exempt_keys = frozenset(key.lower() for key in exempt_keys)
        self.get_sensitivity = lru_cache(maxsize=1024)(self._classify_key)
        key_pattern = f"(?i:(?:{words}){_SUFFIX}|authorization)|[A-Z]_(?:KEY|PASS)"
        self._key_pattern = compile_pattern(rf"[\w.-]*(?:{key_pattern}|(?i:token)|auth)\b")
        self.hints = (
            rf"""(?:{key_pattern}|(?i:token))(?:\\*["'])?(?:[\]*,\s]|\\+[nt])*(?:[:=>"'\\]|value:)""",
            rf"(?i:{_PASSWORDS}) is|--[\w-]*(?:{key_pattern}|(?i:token)) ",
            r"""auth(?:\\*["']|\\+u0022)?\s*(?:[:=]|\\+u003[dD])\s*(?:\\*["']|\\+u0022)?\w{8}""",
            # After an attribute's key comes the tag of its value. Many spans have a `time_to_first_token`.
            rf"(?:{key_pattern}|(?i:(?:[^_]|[^t]_|[^s]t_|[^r]st_)token)|[\x04_]auth)\x12",
            # In a structured value: a name before the next string of its array, and a member that another one names.
            rf"(?:{key_pattern}|(?i:token)|auth)\x0a[\x80-\xff]{{0,3}}[\x01-\x7f]\x0a",
            r"\x0a\x05[Vv]alue\x12",
        )

    def _classify_key(self, key: str) -> Sensitivity | None:
        if key.lower() in self._exempt_keys:
            return None
        if self._always_pattern.search(key):
            return "always"
        if key in _IF_BASIC_CREDENTIALS:
            return "if_basic_credentials"
        return "if_random" if _IF_RANDOM.search(key) else "if_long" if _IF_LONG.search(key) else None

    def is_secret(self, key: str, value: str) -> bool:
        """Whether `value` is a secret under `key`. The value of `token` may also be a currency or a word."""
        match self.get_sensitivity(key[-MAX_KEY_LENGTH:]):
            case "always":
                return not (key.lower().endswith("pwd") and value.startswith("/"))  # The working directory.
            case "if_random":
                return looks_random(value)
            case "if_long":
                return len(value) >= 16 and " " not in value
            case "if_basic_credentials":
                return re.fullmatch(rb"[!-~]+:[ -~]+", decode_base64_prefix(value)) is not None
        return False

    def find_secret_ranges(self, text: bytes) -> Iterator[tuple[int, int]]:
        """Yields the start and end offsets of each secret in `text`."""
        scanned_end = 0
        for key_match in self._key_pattern.finditer(text):
            key = key_match[0].decode(errors="replace")[-MAX_KEY_LENGTH:]
            is_inside_mask = text.endswith(b"[REDACTED:", 0, key_match.start())
            if key_match.end() < scanned_end or is_inside_mask or not self.get_sensitivity(key.lstrip("-")):
                continue
            if (separator := _KEY_VALUE_SEPARATOR.match(text, key_match.end())) and (
                value := _find_value_range(key, separator, text)
            ):
                start, scanned_end, is_secret = value
                if is_secret and self.is_secret(key.lstrip("-"), text[start:scanned_end].decode(errors="replace")):
                    yield start, scanned_end


def _find_value_range(key: str, separator: re.Match[bytes], text: bytes) -> tuple[int, int, bool] | None:
    """Returns the start and end of the value after `separator`, and whether it is data rather than prose or code."""
    is_password = re.search(rf"(?i:{_PASSWORDS})$", key) is not None
    is_tag = text.endswith((b"<", b":"), 0, separator.start() - len(key))
    if (separator["prose"] and not is_password) or (separator["element"] and not is_tag):
        return None
    if quoted := _QUOTED.match(text, separator.end()):
        value = quoted[quoted.lastindex or 0].decode(errors="replace")
        is_ambiguous = separator["pair"] or (
            separator["space"] is not None and not (key.startswith("--") or key == "PASSWORD")
        )
        is_secret = is_header_value(value) if is_ambiguous else not is_placeholder(value)
        return (*quoted.span(quoted.lastindex or 0), True) if is_secret else None
    if separator["pair"] or (separator["space"] is not None and not key.startswith("--")):
        return None
    is_cookie = separator["sign"] == b":" and key.lower().endswith("cookie")
    bare_pattern = _TO_TAG if separator["element"] else _TO_LINE_END if is_cookie else _BARE
    if not (bare := bare_pattern.match(text, separator.end())):
        return None
    untrimmed = bare[1].decode(errors="replace")
    end = bare.start(1) + len(trimmed := bare[1].rstrip(b",;.:)]}`* "))
    value = trimmed.decode(errors="replace")
    if is_cookie:
        return (bare.start(1), end, True) if "=" in value else None
    is_assignment = separator["sign"] not in (b":", None) or separator["element"] or separator["space"] is not None
    is_at_line_end = (
        is_password and not separator["prose"] and _LINE_END.match(text, end) and value.lower() not in _STATES
    )
    is_data = not (
        is_placeholder(value) or _CODE.fullmatch(untrimmed) or value.startswith(("http://", "https://", "--"))
    )
    return bare.start(1), end, is_data and bool(is_assignment or is_at_line_end or looks_random(value))


def is_header_value(value: str) -> bool:
    """Whether `value` looks like a credential rather than the next name in a list like `["password", "user_id"]`."""
    return (
        len(value) >= 8
        and looks_random(value)
        and not re.fullmatch(r"[a-z_. -]+\d?|(?:[A-Z]?[a-z]+-?)+|[A-Z_]+", value)
    )
