"""Personal data: card numbers, IBANs, US social security numbers, e-mail addresses and phone numbers."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from trajectory.contacts import find_contacts

Ranges = Iterator[tuple[int, int]]


class PersonalRule(NamedTuple):
    kind: str
    hints: tuple[str, ...]
    find_ranges: Callable[[bytes, str], Ranges]
    """Takes the text and its label, which is the key that holds it."""

    def get_hints(self) -> tuple[str, ...]:
        return self.hints


_MAX_LABEL_LENGTH = 48
_LABEL_END = r"""(?:[ _.-]?(?:numbers?|no|num|nr|code))?s?(?: is| was)?[\s"'\\:=#*`.\[>]*$"""
_CARD_LABEL = re.compile(r"(?i)(?:card|(?<![a-z])(?:cc|pan|visa|amex))(?:[ _.-]?id)?" + _LABEL_END)
_SSN_LABEL = re.compile(r"(?i)(?:(?<![a-z])ssn|(?-i:Ssn|SSN)|social[ _-]?security)" + _LABEL_END)
_IDENTIFIER_LABEL = re.compile(
    r"(?i)(?:order|tracking|invoice|ticket|serial|timestamp|(?<![a-z])(?:sku|imei|part)"
    r"|(?<!tax.)(?<!tax)(?<!national.)(?:(?<![a-z])id|(?<=(?-i:[a-z]))(?-i:I[dD])))" + _LABEL_END
)

# A number is not part of a word, a decimal fraction or a longer id.
_START = r"(?:(?<![A-Za-z0-9])(?<!\d\.)(?<![A-Za-z0-9][_-])|(?<=\\[nrt])|(?<=%20)|(?<=card[_-]))"
_END = r"(?![A-Za-z0-9]|-\d|\.(?!0\b)\d)"
_SEPARATOR = r"(?:[ -]|\xc2\xa0|\xe2\x80[\x91\x93\xaf])"  # In UTF-8: no-break spaces and hyphen, and the en dash.

_CARD = re.compile(
    rf"(?=[2-6]\d\d\d){_START}(?=(\d{{13,19}}|\d{{4}}{_SEPARATOR}\d{{6}}{_SEPARATOR}\d{{4,5}}"
    rf"|\d{{4}}(?:{_SEPARATOR}\d{{4}}){{3}})({_SEPARATOR}\d{{3}})?{_END})".encode()
)
_ISSUED_CARD = re.compile(
    rb"(?=\d{16}$)(?:4|5[1-5]|222[1-9]|22[3-9]|2[3-6]|27[01]|2720"  # Visa, Mastercard
    rb"|60|62|64[4-9]|65|352[89]|35[3-8]|220[0-4]"  # Discover, RuPay, UnionPay, JCB, Mir
    rb"|50(?:18|20|38|8)|5893|6304|6759|676[1-3])"  # Maestro
    rb"|3[47]\d{13}$|(?=\d{14}$)3(?:0[0-5]|[689])"  # American Express, Diners Club
)
_PRECEDING_GROUP = re.compile(rb"(?<![\d/])(?!20\d\d)\d{4} $")

_IBAN_COUNTRIES_BY_LENGTH = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
_IBAN_LENGTHS = {
    country.encode(): length for length, codes in _IBAN_COUNTRIES_BY_LENGTH.items() for country in codes.split()
}
_IBAN_START = re.compile(rb"(?=[A-Za-z]{2}\d\d)(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%20))(..)")
_SSN = re.compile(rf"(?=\d{{3}}){_START}\d{{3}}{_SEPARATOR}?\d\d{_SEPARATOR}?\d{{4}}{_END}".encode())
_ISSUED_SSN = re.compile(rb"(?!000|666|9)\d{3}\D+(?!00)\d\d\D+(?!0000)\d{4}")


def normalize_number(text: str) -> str:
    """Returns `text` without separators and in upper case, so that every format of a number gets one mask."""
    return re.sub(r"[^A-Za-z0-9]", "", text).upper()


def is_number_label(key: str) -> bool:
    """Whether `key` decides how the numbers under it are masked."""
    return any(label.search(key) for label in (_CARD_LABEL, _SSN_LABEL, _IDENTIFIER_LABEL))


def _get_prefix(text: bytes, start: int, label: str) -> str:
    return text[max(0, start - _MAX_LABEL_LENGTH) : start].decode(errors="replace") or label[-_MAX_LABEL_LENGTH:]


def _has_valid_luhn_checksum(number: bytes) -> bool:
    digits = [int(digit) for digit in reversed(number.decode())]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def _find_cards(text: bytes, label: str) -> Ranges:
    """Lengths and ranges that few cards have, but many ids do, need a label such as `card`."""
    previous_end = -2
    for match in _CARD.finditer(text):
        start = match.start()
        is_inside_longer_number = start > previous_end + 1 and _PRECEDING_GROUP.search(text, max(0, start - 6), start)
        if start < previous_end or is_inside_longer_number:
            continue
        for end in (match.end(1), match.end(2)) if match[2] else (match.end(1),):
            digits = re.sub(rb"\D", b"", text[start:end])
            if len(digits) > 19 or not _has_valid_luhn_checksum(digits):
                continue
            prefix = _get_prefix(text, start, label)
            is_issued = _ISSUED_CARD.match(digits[:16] if end == match.end(2) else digits)
            if _CARD_LABEL.search(prefix) or (is_issued and not _IDENTIFIER_LABEL.search(prefix)):
                yield start, (previous_end := end)
                break


def _find_ibans(text: bytes, label: str) -> Ranges:
    for start in _IBAN_START.finditer(text):
        if length := _IBAN_LENGTHS.get(start[1].upper()):
            pattern = re.compile(rf"(?:{_SEPARATOR}?[A-Za-z0-9]){{{length}}}(?![A-Za-z0-9])".encode())
            if match := pattern.match(text, start.start()):
                iban = normalize_number(match[0].decode())
                if int("".join(str(int(character, 36)) for character in iban[4:] + iban[:4])) % 97 == 1:
                    yield match.span()


def _find_ssns(text: bytes, label: str) -> Ranges:
    """An SSN has no checksum, so nine digits without separators need a label."""
    for match in _SSN.finditer(text):
        prefix = _get_prefix(text, match.start(), label)
        is_inside_longer_number = b" " in match[0] and re.search(r"\d $", prefix)
        is_other_number = is_inside_longer_number or _IDENTIFIER_LABEL.search(prefix)
        if _SSN_LABEL.search(prefix) or (_ISSUED_SSN.fullmatch(match[0]) and not is_other_number):
            yield match.span()


def _find_contact_ranges(kind: str, text: bytes, label: str) -> Ranges:
    decoded = text.decode(errors="surrogateescape")
    position = byte_offset = 0
    for contact in find_contacts(decoded, label):
        if contact.kind == kind:
            start = byte_offset + len(decoded[position : contact.start].encode(errors="surrogateescape"))
            position, byte_offset = contact.end, start + len(decoded[contact.start : contact.end].encode())
            yield start, byte_offset


# Hints scan every received byte, so they stay simple, and rare formats have their own.
_UNICODE_SEPARATOR_HINT = r"\d\d(?:\xc2\xa0|\xe2\x80[\x91\x93\xaf]|\\+u(?:00[aA]0|201[13]|202[fF]))\d{3}"
_CARD_HINTS = (
    # Not a decimal fraction. On the wire, a text follows its length, which can look like a digit or a full stop.
    *(rf"{prefix}[2-6]\d{{12}}" for prefix in (r"[^\d.]\d?", "^", r"\D\.", r"u00\d\d", "%20")),
    r"\d{4}[ -]\d{4}(?:\d\d)?[ -]\d{4}",
    r"[\x08\x09]\x18[\x80-\xff]{6}",  # An `int_value` of 13 to 16 digits.
)
_IBAN_HINTS = (
    *(rf"{country.decode()}\d\d[A-Z0-9 -]{{8}}" for country in _IBAN_LENGTHS),
    # In lower case. A hint that starts with `[a-z]` stops the scanner from skipping to the next digit: twice the time.
    r"\d\d \w{4} \d{4}",
    r"\d\d[a-z]{4}\d{6}",
    r'[^\d.:" ]\d{13}',
)
_SSN_HINTS = (r"\d{3}[ -]\d\d[ -]\d{4}", r"(?i:ssn(?:[^a-z]|n[ou]|s|$)|social[ _-]?security)")
_PHONE_HINTS = (
    r"(?:\+|2[Bb])\d[\d(). -]{8}",
    r"\d\d\)?[ .-]?\d{3}[ .-]\d{3}|0\d+\)?[ -]?(?:\d{6}|\d{3,4}[ -]\d{3})|0\d(?:[ .-]\d\d){4}",
    r"(?i:phone|tel|mobile|cell|fax|whatsapp|sms|msisdn|call|text|reach|contact|number)[^\d\n]{0,24}\d\d",
)
_RULES = (
    PersonalRule("card", (*_CARD_HINTS, _UNICODE_SEPARATOR_HINT), _find_cards),
    PersonalRule("iban", (*_IBAN_HINTS, _UNICODE_SEPARATOR_HINT), _find_ibans),
    PersonalRule("ssn", (*_SSN_HINTS, _UNICODE_SEPARATOR_HINT), _find_ssns),
    PersonalRule("email", ("@|%40|u0040",), partial(_find_contact_ranges, "email")),
    PersonalRule("phone", (*_PHONE_HINTS, _UNICODE_SEPARATOR_HINT), partial(_find_contact_ranges, "phone")),
)
PERSONAL_RULES = {rule.kind: rule for rule in _RULES}
