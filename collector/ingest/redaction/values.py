"""Masks secrets in text and in structured values."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw

from collector.ingest.redaction.json_lists import ListRedactor, split_list
from collector.ingest.redaction.keys import MAX_KEY_LENGTH, SCHEME, SensitiveKeys, is_header_value
from collector.ingest.redaction.media import MEDIA_HINTS, replace_inline_media
from collector.ingest.redaction.personal import PERSONAL_RULES, PersonalRule, is_number_label, normalize_number
from collector.ingest.redaction.rewrite_cache import HASH_SEED, RewriteCache
from collector.ingest.redaction.rules import SECRET_RULES, Rule, load_token_rules
from collector.ingest.redaction.scanner import SecretScanner, derive_hint
from collector.ingest.redaction.settings import RedactionSettings
from trajectory.masks import ACCOUNT_NUMBER_KINDS, MASK, build_keyed_mask_function
from trajectory.otlp.long_values import LongValue
from trajectory.values import to_text

_RAW_MASK = re.compile(MASK.pattern.encode())
_SINGLE_MASK = re.compile(rf"(?:{SCHEME})?{MASK.pattern}")
_SCHEME = re.compile(SCHEME)
_OBJECT_LIST = re.compile(rb"\[\s*\{")
_MAX_UNSPLIT_BYTES = 8192
_MAX_LABELLED_LENGTH = 64
_MAX_SPLIT_DEPTH = 6  # Each level is another pass over the text.
_NAME_KEYS, _VALUE_KEYS = ("name", "Name", "key", "Key"), ("value", "Value")

_decode, _encode = msgspec.json.decode, msgspec.json.encode
_split_object = msgspec.json.Decoder(dict[str, Raw]).decode


class Masker:
    def __init__(self, settings: RedactionSettings, hash_key: str, block_seed: int = HASH_SEED) -> None:
        self._create_keyed_mask = build_keyed_mask_function(hash_key)
        self._hashed_keys: frozenset[str] = frozenset(settings.hash_attributes)
        self._keys = SensitiveKeys(settings.keys, settings.keep_keys)
        personal = {*ACCOUNT_NUMBER_KINDS}.difference(settings.keep_personal).union(settings.personal)
        self._built_in_rules: list[Rule | PersonalRule] = [
            *load_token_rules(),
            *SECRET_RULES,
            *(rule for kind, rule in PERSONAL_RULES.items() if kind in personal),
        ]
        self._custom_rules = [Rule(kind, str(pattern)) for kind, pattern in settings.patterns.items()]
        self._mask_document_cached = RewriteCache(self._mask_document)
        self._redact_item_cached = RewriteCache(self._redact_item)
        self._lists = ListRedactor(self.may_need_redaction, block_seed)
        custom_hints = [derive_hint(rule.pattern) for rule in self._custom_rules]
        other_hints = (*self._keys.hints, *map(re.escape, self._hashed_keys), *MEDIA_HINTS, *filter(None, custom_hints))
        self._scanner = SecretScanner((*(rule.get_hints() for rule in self._built_in_rules), other_hints))
        # A name outside ASCII, too, may be hidden by JSON's escapes.
        self._can_prefilter = all(custom_hints) and all(name.isascii() for name in (*settings.keys, *self._hashed_keys))

    def compile_scanner(self) -> None:
        """Saves the first scan of any masker with these settings a third of a second. It releases the GIL."""
        self._scanner.has_match(b"")

    def may_need_redaction(self, serialised: bytes) -> bool:
        """Returns False only if nothing in `serialised` needs redaction."""
        return not self._can_prefilter or self._scanner.has_match(serialised)

    def create_mask(self, kind: str, secret: str) -> str:
        return self._create_keyed_mask(kind, normalize_number(secret) if kind in ACCOUNT_NUMBER_KINDS else secret)

    def redact_object_list(self, key: str, text: bytes, hashed: LongValue | None = None) -> bytes | None:
        """Masks a history without decoding it, and replaces its media. Returns None if `text` is another value."""
        if _OBJECT_LIST.match(text) and not self._is_special_key(key):
            try:
                return self._mask_list(text, _MAX_SPLIT_DEPTH - 1, hashed)
            except (ValueError, RecursionError):
                return None
        return None

    def mask_member(self, key: str, value: Any) -> Any:
        """Returns `value` with its secrets masked, taking the sensitivity of `key` into account."""
        if key in self._hashed_keys:
            return self._mask_all("hashed", value)
        if sensitivity := self._keys.get_sensitivity(key[-MAX_KEY_LENGTH:]):
            is_text = isinstance(value, str)
            if self._keys.is_secret(key, value) if is_text else sensitivity == "always":
                return self._mask_all("secret", value)
        if key == "properties" and type(value) is dict:  # In a JSON Schema, `password` holds a subschema.
            return {
                self._mask_text(name): self.mask_value(member)
                if type(member) is dict
                else self.mask_member(name, member)
                for name, member in value.items()
            }
        return self.mask_value(value, key)

    def mask_value(self, value: Any, label: str = "") -> Any:
        """`label` is the key that holds `value`, which distinguishes an order number from a card number."""
        match value:
            case str():
                has_candidates = self.may_need_redaction(_prepend_label(label, value.encode()))
                return self._mask_string(value, label) if has_candidates else value
            case dict():
                return self._mask_members(value)
            case [str(name), str(member)] if self._keys.is_secret(name, member) and is_header_value(member):
                return [name, self.mask_member(name, member)]
            case list():
                return [self.mask_value(item, label) for item in value]
            case bytes():
                return self._mask_bytes(value)
            case int() | float() if value > 10**6 and value % 1 == 0:
                return value if (masked := self.mask_value(digits := str(int(value)), label)) == digits else masked
        return value

    def _mask_members(self, value: dict[str, Any]) -> dict[str, Any]:
        """In `{"name": "password", "value": …}`, the name is treated as the value's key."""
        name = next((value[key] for key in _NAME_KEYS if type(value.get(key)) is str), None)
        return {
            self.mask_value(key): self.mask_member(name if name and key in _VALUE_KEYS else key, member)
            for key, member in value.items()
        }

    def _mask_all(self, kind: str, value: Any) -> Any:
        match value:
            case dict():
                return {self.mask_value(key): self._mask_all(kind, member) for key, member in value.items()}
            case list():
                return [self._mask_all(kind, item) for item in value]
            case None | bool() | "":
                return value
        text = to_text(value)
        if _SINGLE_MASK.fullmatch(masked := self._mask_text(text)):  # A known token has one mask in every context.
            return masked
        scheme = match.end() if (match := _SCHEME.match(text)) else 0
        return text[:scheme] + self.create_mask(kind, text[scheme:])

    def _mask_string(self, text: str, label: str) -> str:
        """JSON is masked as a structure, so that it stays valid and escape sequences cannot conceal a secret."""
        if (stripped := text.lstrip())[:1] in ("{", "[", '"'):
            with suppress(ValueError, RecursionError):
                masked = self._mask_json(encoded := stripped.encode(), _MAX_SPLIT_DEPTH)
                return text if masked == encoded else masked.decode()
        return self._mask_text(text, label)

    def _mask_json(self, text: bytes, remaining_depth: int) -> bytes:
        """Splits message lists and long documents, and decodes only the parts that match the prefilter."""
        is_long = len(text) > _MAX_UNSPLIT_BYTES
        # Two values may be a name and its value, which are not independent.
        is_list = _OBJECT_LIST.match(text) or (is_long and text.startswith(b"[") and len(split_list(text)) != 2)
        if remaining_depth and is_list:
            return self._mask_list(text, remaining_depth - 1)
        if remaining_depth and is_long and text.startswith(b"{"):
            return self._mask_object(text, remaining_depth - 1)
        return self._mask_document_cached(text)

    def _mask_document(self, text: bytes) -> bytes:
        masked = self.mask_value(structure := _decode(text))
        return text if masked == structure else _encode(masked)

    def _mask_list(self, text: bytes, remaining_depth: int, hashed: LongValue | None = None) -> bytes:
        return self._lists.redact_list(text, lambda item: self._redact_item_cached(item, remaining_depth), hashed)

    def _redact_item(self, text: bytes, remaining_depth: int) -> bytes:
        return self._mask_json(replace_inline_media(text), remaining_depth)

    def _mask_object(self, text: bytes, remaining_depth: int) -> bytes:
        members = {
            key: member if self._is_independent_fragment(key, member) else _decode(member)
            for key, member in _split_object(text).items()
        }
        masked = {
            key: self._mask_fragment(member, remaining_depth) if type(member) is Raw else member
            for key, member in self.mask_value(members).items()
        }
        return text if masked == members else _encode(masked)

    def _mask_fragment(self, fragment: Raw, remaining_depth: int) -> Raw:
        text = bytes(fragment)
        is_candidate = _OBJECT_LIST.match(text) or self.may_need_redaction(text)
        return Raw(self._mask_json(text, remaining_depth)) if is_candidate else fragment

    def _is_independent_fragment(self, key: str, value: Raw) -> bool:
        """Whether `value` is long and can be masked without regard to `key`."""
        if len(value) <= _MAX_UNSPLIT_BYTES or key in ("properties", *_NAME_KEYS, *_VALUE_KEYS):
            return False
        return not self._is_special_key(key) and not is_number_label(key[-MAX_KEY_LENGTH:])

    def _is_special_key(self, key: str) -> bool:
        return key in self._hashed_keys or self._keys.get_sensitivity(key[-MAX_KEY_LENGTH:]) is not None

    def _mask_text(self, text: str, label: str = "") -> str:
        return self._mask_bytes(text.encode(), label).decode(errors="replace")

    def _mask_bytes(self, text: bytes, label: str = "") -> bytes:
        """All rules see the original text. Where their matches overlap, one mask covers both."""
        merged_ranges: list[tuple[int, int, str | None]] = []
        for start, end, kind in sorted(self._find_matches(text, label), key=lambda match: (match[0], -match[1])):
            if not merged_ranges or start >= merged_ranges[-1][1]:
                merged_ranges.append((start, end, kind))
            elif end > merged_ranges[-1][1]:
                merged_ranges[-1] = (merged_ranges[-1][0], end, merged_ranges[-1][2] or kind)
        parts, position = [], 0
        for start, end, kind in merged_ranges:
            if kind is not None:
                mask = self.create_mask(kind, text[start:end].decode(errors="replace"))
                parts += [text[position:start], mask.encode()]
                position = end
        return b"".join([*parts, text[position:]])

    def _find_matches(self, text: bytes, label: str) -> Iterator[tuple[int, int, str | None]]:
        """Yields the start, end and kind of each secret. The kind of an existing mask is None."""
        yield from ((*match.span(), None) for match in _RAW_MASK.finditer(text))
        indexes = sorted(self._scanner.find_matching_indexes(_prepend_label(label, text)))
        hinted_rules = [self._built_in_rules[index] for index in indexes if index < len(self._built_in_rules)]
        for rule in hinted_rules + self._custom_rules:
            yield from ((start, end, rule.kind) for start, end in rule.find_ranges(text, label))
        if indexes:
            yield from ((start, end, "secret") for start, end in self._keys.find_secret_ranges(text))


def _prepend_label(label: str, text: bytes) -> bytes:
    """Returns the scanner's input. Only a short value can be a number that its label alone identifies."""
    return b"%s\0%s" % (label.encode(), text) if label and len(text) <= _MAX_LABELLED_LENGTH else text
