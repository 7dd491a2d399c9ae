"""The dates, times, amounts and ids in a text, independent of their format."""

import re
from collections.abc import Iterator
from datetime import date
from string import ascii_lowercase
from typing import NamedTuple

from detectors.analysis.masking import convert_masks_to_ids
from detectors.claims.vocabulary import WORDS
from trajectory.masks import MASK

MINUTES_PER_DAY = 24 * 60
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

_WEEKDAYS = {name: index for index, names in enumerate(WORDS.weekdays) for name in names}
_NUMBERS = {name: str(number) for number, names in enumerate(WORDS.numbers, 2) for name in names}
_VALUE_WORDS = frozenset(_WEEKDAYS.keys() | _NUMBERS.keys())
_WORD = re.compile(r"[^\W\d_]+")
_MONTHS = {name: number for number, names in enumerate(WORDS.months, 1) for name in names}
_MONTH = "|".join(sorted(_MONTHS, key=lambda name: (-len(name), name)))
_DAY = r"\d\d?(?:st|nd|rd|th|er)?"
_DAYS = rf"{_DAY}(?: ?(?:[-–&]|to|and|al|au|bis) ?{_DAY})?"
_DATE = re.compile(
    r"(?=\d|\b[^\W\d]++\.? (?:the )?\d)(?:"  # Only for speed: it rejects most positions at once.
    r"(?<![\d/.-])(?:(?P<year>\d{4})[-/.年]|(?=\d\d?月))(?P<month>\d\d?)[-/.月](?P<day>\d\d?)(?!\d)"
    r"|(?<![\w/.-])(?P<first>\d\d?)(?:[/.-](?P<second>\d\d?)[/.-](?:\d{4}|\d\d)|/(?P<short>\d\d?))(?![\w/]|[.-]\d)"
    rf"|(?<![\w:.])(?P<days>{_DAYS})\.?[ -]?(?:of |de )?(?P<name>{_MONTH})\b(?! \d\d?(?![\d:]| ?[ap]\.?m))"
    rf"|\b(?P<leading_name>{_MONTH})\.? (?:the )?(?P<trailing_days>{_DAYS})(?![\w:]))"
)
_TIME = re.compile(
    r"""(?:(?<![\da-z_:.+$€£])|(?<=\dt)) (?P<hour>\d\d?)
    (?: \ ?[:h時点](?P<minute>\d\d)(?::\d\d(?:\.\d{1,9})?)? | \.(?P<dotted>\d\d)(?=\ ?[ap]\.?m\b)
      | (?P<whole>\ ?uhr|[時点](?![間半\d])|(?=\ ?[-–]\ ?\d\d?(?::\d\d)?\ ?[ap]m)) )?
    (?: \ ?(?P<half>[ap])\.?m\b\.? )?
    (?: (?P<utc>z\b|\ ?utc\b|\ ?gmt\b|\+00:?00) | \+\d\d:?\d\d | (?<=:\d\d:\d\d)-\d\d:\d\d )? (?![\da-z])""",
    re.VERBOSE,
)
_CURRENCY = r"[$€£¥₹円元]|\b(?:usd|eur|gbp|chf|cad|aud|jpy|inr|brl|mxn|dollars?|euros?|pounds|reais|pesos|dólares)\b"
_AMOUNT = re.compile(
    rf"(?P<before>(?:{_CURRENCY}) ?)?(?<![\da-z_.,:/])(?<![\da-z]-)"
    r"(?P<whole>\d{1,3}(?:[,.' ]\d{3}){1,4}(?!\d)|\d{1,15})(?:[.,](?P<fraction>\d{1,20}))?(?P<unit>k\b|万)?"
    rf"(?:(?P<after> ?(?:{_CURRENCY})(?!\d))|(?![\da-z_%:]|[-.,/]\d))"
)
_ID = re.compile(r"(?<![\da-z])(?<![\da-z][-_])[\da-z]++(?:[-_][\da-z]++)*+")
_LABELLED_NUMBER = re.compile(r"(?:#|\b(?:id|number|no|ref|reference|ticket|order|case|invoice|issue)\W{1,6})(\d+)")
_ADDRESS_OR_FILE = re.compile(r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+|(?<![\w@./-])[\w/-]{1,64}\.[a-z]{1,4}(?![\w@]|\.\w)")
_ENUMERATED = re.compile(
    r"(?<![\w@./-])([\w@./-]++)(?=,? (?:and|&|y|e|et|und) |, )"
    r"|(?:\b(?:and|y|e|et|und)|&|,) #?([\w@./-]*\w)\b(?![\w-]| is | was )"
)
_ID_CHARACTER = re.compile(r"[\d@]|\.[a-z]")
_NUMBER = re.compile(
    r"([1-9][0-9]{0,2}(?:[,. \xa0\u202f][0-9]{3}){1,4}(?![0-9])|[0-9]{1,15})(?:[.,]([0-9]{1,2})(?![0-9]))?"
)
_SPACED_IBAN = re.compile(r"\b[a-z]{2}\d\d [a-z\d]{4}(?: \d{4}){1,6}(?: \d{1,3})?\b")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_ASCII_NOT_ALPHANUMERIC = bytes(code for code in range(128) if not chr(code).isalnum())
_DIGIT = re.compile(r"\d")
_MIN_ID_LENGTH = 4


class Time(NamedTuple):
    minutes: frozenset[int]
    """Since midnight. There are two if the text may mean morning or afternoon."""
    is_utc: bool


class Amount(NamedTuple):
    value: float
    has_currency: bool


def normalize_text(text: str) -> str:
    """The form that the `find_` functions take: lower case, with no markup or masks."""
    text = MASK.sub("", convert_masks_to_ids(text)).lower().replace("*", "").replace("\\n", "\n")
    return text.replace("\u202f", " ").replace("\xa0", " ").replace("\u2011", "-").replace("noon", "12:00 pm")


def find_dates(text: str) -> Iterator[set[tuple[int, int]]]:
    """For each date, its readings as (month, day): 3/4 is in March or in April."""
    for match in _DATE.finditer(text):
        if match["month"]:
            dates = [{(int(match["month"]), int(match["day"]))}]
        elif match["first"]:
            first, second = int(match["first"]), int(match["second"] or match["short"])
            dates = [{(first, second), (second, first)}]
        else:
            month = _MONTHS[match["name"] or match["leading_name"]]
            dates = [{(month, int(day))} for day in re.findall(r"\d+", match["days"] or match["trailing_days"])]
        yield from filter(None, ({(m, d) for m, d in readings if 0 < m < 13 and 0 < d < 32} for readings in dates))


def find_weekdays(text: str) -> set[int]:
    return {_WEEKDAYS[word] for word in _WORD.findall(text) if word in _WEEKDAYS}


def convert_number_words(text: str) -> str:
    return _WORD.sub(lambda match: _NUMBERS.get(match[0], match[0]), text)


def has_value_word(text: str) -> bool:
    return not _VALUE_WORDS.isdisjoint(_WORD.findall(text.lower()))


def get_iso_weekday(text: str) -> str | None:
    """None unless `text` starts with an ISO date that is not in UTC, where the local day may differ."""
    try:
        return None if text.endswith("Z") else WEEKDAYS[date.fromisoformat(text[:10]).weekday()]
    except ValueError:
        return None


def find_times(text: str) -> Iterator[Time]:
    for match in _TIME.finditer(text):
        hour, minute = int(match["hour"]), int(match["minute"] or match["dotted"] or 0)
        if not (match["minute"] or match["half"] or match["whole"] is not None) or hour > 24 or minute > 59:
            continue
        if match["half"]:
            hours = [hour % 12 + 12 * (match["half"] == "p")]
        else:
            is_24_hour = text[match.start() - 1 : match.start()] == "t" or hour > 12 or match["hour"][0] == "0"
            hours = [hour] if is_24_hour else [hour, hour + 12]
        yield Time(frozenset((hour * 60 + minute) % MINUTES_PER_DAY for hour in hours), bool(match["utc"]))


def find_amounts(text: str) -> Iterator[Amount]:
    for match in _AMOUNT.finditer(_DATE.sub(" ", text)):
        value = float(f"{_NOT_ALPHANUMERIC.sub('', match['whole'])}.{match['fraction'] or 0}")
        value *= {"k": 1000, "万": 10_000}.get(match["unit"], 1)
        yield Amount(round(value, 2), bool(match["before"] or match["after"]))


def list_amounts(text: str) -> list[Amount]:
    """`text` need not be normalized."""
    return list(find_amounts(normalize_text(text)))


def find_ids(text: str) -> list[str]:
    """A short number is more often a year, a sum or a room, so it needs a label such as "order"."""
    text = _SPACED_IBAN.sub(lambda match: match[0].replace(" ", ""), _DATE.sub(" ", text))
    labelled = set(_LABELLED_NUMBER.findall(text))
    return [
        word
        for word in _ID.findall(text)
        if word in labelled or (len(word) >= _MIN_ID_LENGTH + word.isdigit() and _DIGIT.search(word))
    ]


def list_named_ids(text: str) -> list[str]:
    """The ids, e-mail addresses and file names in `text`, which need not be normalized."""
    if not _ID_CHARACTER.search(text):
        return []
    text = normalize_text(text)
    return _ADDRESS_OR_FILE.findall(text) + find_ids(_ADDRESS_OR_FILE.sub(" ", text))


def list_enumerated_words(text: str) -> set[str]:
    """The words before and after a comma or an "and", in lower case."""
    return {left or right for left, right in _ENUMERATED.findall(normalize_text(text).replace("`", ""))}


def find_numbers(text: str) -> set[float]:
    """Every number in `text`, which need not be normalized, also as a word or as a part of a date or an id."""
    numbers = {float(_NUMBERS[word]) for word in _NUMBERS.keys() & text.lower().split()}
    for whole, fraction in _NUMBER.findall(text):
        numbers.add(float(f"{_NOT_ALPHANUMERIC.sub('', whole)}.{fraction or 0}"))
    return numbers


def normalize_id(text: str) -> str:
    """Removes what differs between formats of one id: case, spaces and punctuation."""
    if text.isascii():
        return text.encode().translate(None, _ASCII_NOT_ALPHANUMERIC).decode().lower()
    return _NOT_ALPHANUMERIC.sub("", text).lower()


def strip_id_prefix(identifier: str) -> str:
    """1042 for `ORD-1042`, since people omit the prefix."""
    normalized = normalize_id(identifier)
    digits = normalized.lstrip(ascii_lowercase)
    return digits if digits.isdigit() and len(digits) >= _MIN_ID_LENGTH else normalized


def get_id_shape(identifier: str) -> str:
    """What ids of one kind share: a prefix and a length."""
    normalized = normalize_id(identifier)
    return _DIGIT.sub("0", normalized) if re.fullmatch(r"\D*\d+", normalized) else f"{len(normalized)} mixed"
